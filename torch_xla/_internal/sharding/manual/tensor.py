"""The tensor that stands for one tensor on each device.

It is the first row of a stack, and reaches the others through its storage. So a view of it is the
same view of every row, and autograd, which sees only one device's shapes, needs to know nothing.
A step may end anywhere, because below this class there are only ordinary sharded tensors.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._mode_utils import no_dispatch

from torch_xla._internal.nested import is_on_device
from torch_xla._internal.sharding.manual import batching, stacks
from torch_xla._internal.sharding.manual.stacks import Order
from torch_xla._internal.sharding.marks import is_manual
from torch_xla._internal.sharding.shards import XLAShard, device_names
from torch_xla._internal.sharding.tiling import ShardingType
from torch_xla._internal.untraced import untraced

aten = torch.ops.aten

_READS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__dlpack__)
BACKWARD_PASSES = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_WRITING_OPERATORS = ("__setitem__", "__iand__", "__ior__", "__ixor__")


class ManualTensor(torch.Tensor):
    """One tensor on each device, all of this shape. An op on it runs on each device's own."""

    order: Order
    sharding_spec = "{manual}"
    sharding_type = ShardingType.MANUAL

    @property
    def global_tensor(self) -> "ManualTensor":
        """Itself, for code that expects an `XLAShardedTensor`."""
        return self

    @property
    def local_shards(self) -> list[XLAShard]:
        """Computes the tensors, and copies them to the CPU, in the order of the devices."""
        rows = _rows(self).cpu()
        names = enumerate(device_names())
        return [XLAShard(rows[self.order.index(i)], ..., name, 0) for i, name in names]

    @classmethod
    @untraced
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Makes manual those ordinary operands that the call writes, or gives a gradient."""
        if func in _READS:
            _refuse_read(func.__name__)
        call = args, kwargs or {}
        if func in BACKWARD_PASSES:
            return run_backward_pass(func, types, *call)
        with torch._C.DisableTorchFunctionSubclass():
            manual = next(filter(is_manual, pytree.tree_leaves(call)), None)
            if manual is not None:
                if args and _writes_first_argument(func):
                    _convert_if_unshared(args[0], manual.order)
                if torch.is_grad_enabled():
                    call = _with_manual_parameters(func, call, manual.order)
            return func(*call[0], **call[1])

    @classmethod
    @untraced
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # These arrive whole only in inference mode.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if op.name().startswith("aten::_foreach_"):  # This kernel goes tensor by tensor.
            return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        _check(op, args, kwargs)
        if op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags:
            with no_dispatch():
                views = op(*args, **kwargs)
            return pytree.tree_map(lambda view: _wrap(view, args[0].order), views)
        if op is aten.new_empty_strided.default:
            like, sizes, strides = args
            length = torch.empty_strided(sizes, strides, dtype=torch.uint8, device="meta")
            memory = like.new_empty(length.untyped_storage().nbytes(), dtype=kwargs.get("dtype"))
            return memory.as_strided(sizes, strides)
        return _run(op, args, kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        shards = (f"{shard.shard_device}: {shard.data!r}" for shard in self.local_shards)
        return "ManualTensor(" + ",\n".join(shards) + ")"

    def __format__(self, format_spec: str) -> str:
        return format(repr(self), format_spec)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        _refuse_read("Saving")


def run_backward_pass(func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
    """Leaves `__torch_function__` on for the forward code that a checkpoint runs in the pass."""
    if hasattr(torch.overrides, "redispatch_function"):
        return torch.overrides.redispatch_function(func, types, args, kwargs)
    with torch._C.DisableTorchFunctionSubclass():
        return func(*args, **kwargs)


def expect_manual(x: torch.Tensor) -> ManualTensor:
    if not isinstance(x, ManualTensor):
        raise RuntimeError("This takes a manually sharded tensor. See enable_manual_sharding.")
    return x


@untraced
def from_stack(stack: torch.Tensor, order: Order) -> ManualTensor:
    """A differentiable copy, of which each device has one row."""
    result: ManualTensor = _FromStack.apply(stack, order)  # type: ignore[no-untyped-call]
    return result


@untraced
def to_stack(x: torch.Tensor, order: Order) -> torch.Tensor:
    """A differentiable copy of what each device has. Of an ordinary tensor, each has all."""
    if not isinstance(x, ManualTensor):
        return x.expand(len(order), *x.shape)
    stack = _ToStack.apply(x)  # type: ignore[no-untyped-call]
    return stacks.reorder(stack, x.order, order)


def as_manual(x: torch.Tensor, order: Order) -> ManualTensor:
    """`x`, or else a copy on each device. The gradient of `x` is the sum of theirs."""
    return x if isinstance(x, ManualTensor) else from_stack(to_stack(x, order), order)


class _FromStack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: torch.Tensor, order: Order) -> ManualTensor:
        ctx.order = order
        return _wrap(stacks.place(stack, order)[0], order)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return to_stack(gradient, ctx.order), None


class _ToStack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: ManualTensor) -> torch.Tensor:
        ctx.order = x.order
        return stacks.place(_rows(x), x.order)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> ManualTensor:
        return from_stack(gradient, ctx.order)


def _wrap(first_row: torch.Tensor, order: Order) -> ManualTensor:
    if isinstance(first_row, ManualTensor):
        return first_row
    manual = torch.Tensor._make_subclass(ManualTensor, first_row)
    manual.order = order
    return manual


def _rows(x: ManualTensor) -> torch.Tensor:
    """An alias of all devices' tensors, without autograd's history."""
    with torch._C.DisableTorchFunctionSubclass(), no_dispatch(), torch.no_grad():
        count = len(x.order)
        step = x.untyped_storage().nbytes() // (count * x.element_size())
        return x.as_strided((count, *x.shape), (step, *x.stride())).detach()


def _run(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    written = _written(op, args, kwargs)
    operands = list(filter(is_manual, pytree.tree_leaves((written, args, kwargs))))
    order = operands[0].order
    if not all(is_manual(x) and x.order == order for x in pytree.tree_leaves(written)):
        raise RuntimeError(
            f"{op} would write each device's own values into a tensor that all devices share. "
            "Make that tensor from a manually sharded one, as with x.new_zeros(shape), or call "
            "disable_manual_sharding first."
        )
    rows = {id(x): stacks.reorder(_rows(x), x.order, order) for x in operands}
    kwargs = {name: value for name, value in kwargs.items() if name != "memory_format"}
    call = pytree.tree_map_only(ManualTensor, lambda x: rows[id(x)], (args, kwargs))
    results = batching.run(op, call, lambda leaf: any(leaf is stack for stack in rows.values()))
    if any(result.alias_info for result in op._schema.returns):
        return written[0] if len(written) == 1 else tuple(written)
    return pytree.tree_map_only(
        torch.Tensor, lambda stack: _wrap(stacks.claim(stack, order)[0], order), results
    )


def _written(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [
        args[i] if i < len(args) else kwargs[parameter.name]
        for i, parameter in enumerate(op._schema.arguments)
        if parameter.alias_info and parameter.alias_info.is_write
    ]


def _check(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> None:
    target = args[0].device if op is aten.copy_.default else kwargs.get("device")
    if torch.Tag.data_dependent_output in op.tags or (target and target.type != "xla"):
        _refuse_read(f"Reading ({op})")
    if torch.Tag.dynamic_output_shape in op.tags and op is not aten.index.Tensor:
        raise RuntimeError(
            f"{op} gives a shape that depends on the data, but under manual sharding all devices' "
            "tensors have one shape. Use torch.where, sort or topk."
        )
    if op.overloadpacket in (aten.resize_, aten.resize_as_, aten.set_):
        raise RuntimeError(f"{op} cannot change the storage of a manually sharded tensor.")


def _refuse_read(action: str) -> NoReturn:
    raise RuntimeError(
        f"{action} needs one value, but a manually sharded tensor has one on each device. "
        "Call disable_manual_sharding first, or look at its local_shards."
    )


def _writes_first_argument(func: Callable[..., Any]) -> bool:
    name = getattr(func, "__name__", "")
    return name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))


def _convert_if_unshared(x: Any, order: Order) -> None:
    """Lets `torch.zeros(...)` be filled with each device's values, if no alias would miss that."""
    if type(x) is not torch.Tensor or not is_on_device(x) or x._use_count() > 1:  # type: ignore[attr-defined]
        return
    holders = torch._C._storage_Use_Count(x.untyped_storage()._cdata)
    if holders == 2 and not x.requires_grad:  # The second is the storage's Python object.
        torch.utils.swap_tensors(x, as_manual(x, order))


def _with_manual_parameters(func: Callable[..., Any], call: Any, order: Order) -> Any:
    """Otherwise an ordinary tensor would get each device's gradient, and not their sum."""
    target = call[0][0] if call[0] and _writes_first_argument(func) else None

    def convert(x: torch.Tensor) -> torch.Tensor:
        is_parameter = x.requires_grad and is_on_device(x) and x is not target
        return as_manual(x, order) if is_parameter else x

    return pytree.tree_map_only(torch.Tensor, convert, call)
