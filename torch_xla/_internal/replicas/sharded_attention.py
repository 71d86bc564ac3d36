"""Attention on DTensors. PyTorch can shard the ops of CUDA, but we record those of the CPU.

`register_sharding` would not do: it leaves the mask, a keyword argument, as it is.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_CUDAS = torch.ops.aten._scaled_dot_product_flash_attention.default
_BY_BATCH, _BY_HEAD, _BY_POSITION = Shard(0), Shard(1), Shard(2)


def register() -> None:
    for op in _FORWARD, _BACKWARD:
        DTensor._op_dispatcher._custom_op_handlers.setdefault(op, _attend)


def _attend(op_call: Any, args: Any, kwargs: Any) -> tuple[DTensor, ...]:
    query, key, value = args[:3] if op_call is _FORWARD else args[1:4]
    mask = kwargs.get("attn_mask")
    if not all(isinstance(x, DTensor) for x in (*args, mask) if isinstance(x, Tensor)):
        raise RuntimeError("Attention got mixed torch.Tensor and DTensor. Distribute all of them.")
    is_ring = _is_context_parallel() and query.placements == (_BY_POSITION,)
    placements: list[Placement] = [_BY_POSITION] if is_ring else _placements(query, key)
    if mask is not None:
        if is_ring:
            raise NotImplementedError("Under context_parallel, attention takes no attn_mask.")
        of_mask = [p if _varies(mask, p) else Replicate() for p in placements]
        kwargs = kwargs | {"attn_mask": _local(mask, of_mask)}
    operands = [_local(x, placements) if isinstance(x, Tensor) else x for x in args]
    if is_ring:
        results = _attend_in_a_ring(op_call, query.device_mesh.get_group(), operands, kwargs)
    else:
        results = op_call(*operands, **kwargs)
    if op_call is _FORWARD:
        shapes = [(*query.shape[:3], value.size(3)), query.shape[:3]]
    else:
        shapes = [query.shape, key.shape, value.shape]
    return tuple(
        _distributed(local, shape, query.device_mesh, placements)
        for local, shape in zip(results, shapes, strict=True)
    )


def _is_context_parallel() -> bool:
    """Its shards hold the positions in an order of their own, so they cannot just be gathered."""
    return _CUDAS in DTensor._op_dispatcher._custom_op_handlers


def _attend_in_a_ring(op_call: Any, group: Any, operands: list[Any], options: Any) -> Any:
    from torch.distributed.tensor.experimental._context_parallel import _attention as ring

    names = (argument.name for argument in op_call._schema.arguments)
    named = dict(zip(names, operands, strict=False)) | options
    if op_call is _FORWARD:
        return ring._templated_ring_attention(group, _BY_POSITION.dim, op_call, **named)
    return ring._templated_ring_attention_backward(
        group, _BY_POSITION.dim, op_call, grad_out_name="grad_out", **named
    )


def _placements(query: DTensor, key: DTensor) -> list[Placement]:
    """The query's, where they cut the batch or the key's heads evenly."""
    placements: list[Placement] = []
    sizes: dict[Placement, int] = {_BY_BATCH: key.size(0), _BY_HEAD: key.size(1)}
    for placement, count in zip(query.placements, query.device_mesh.shape, strict=True):
        is_kept = placement in sizes and sizes[placement] % count == 0
        if is_kept:
            sizes[placement] //= count
        placements.append(placement if is_kept else Replicate())
    return placements


def _varies(mask: Tensor, placement: Placement) -> bool:
    return isinstance(placement, Shard) and mask.dim() == 4 and mask.size(placement.dim) > 1


def _local(x: Any, placements: list[Placement]) -> Any:
    return x.redistribute(placements=placements).to_local()


def _distributed(local: Tensor, shape: Any, mesh: Any, placements: list[Placement]) -> DTensor:
    order = sorted(range(local.dim()), key=local.stride, reverse=True)
    whole = torch.empty_permuted(shape, order, device="meta")
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())
