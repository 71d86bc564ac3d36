"""Custom calls in StableHLO, and offloading to the host's memory."""

from collections.abc import Mapping, Sequence

import torch

from torch_xla._internal import custom_calls as steps
from torch_xla._internal.export import custom_calls, marks

__all__ = ["place_to_device", "place_to_host", "stablehlo_custom_call"]

_MEMORY, _HOST, _DEVICE = "_xla_buffer_placement", "pinned_host", "device"


def stablehlo_custom_call(
    args: Sequence[torch.Tensor],
    call_target: str,
    output_shapes: Sequence[Sequence[int]],
    output_dtypes: Sequence[torch.dtype],
    has_side_effect: bool = False,
    backend_config: str = "",
    api_version: int = 0,
    frontend_attributes: Mapping[str, str] | None = None,
) -> torch.Tensor | list[torch.Tensor]:
    """The call's result, or a list of several.

    If the plugin does not know the target, they can be exported, and raise when they are computed.
    """
    if not all(isinstance(x, torch.Tensor) and x.device.type == "xla" for x in args):
        raise ValueError(f"The arguments of {call_target} must be tensors on device xla.")
    if len(output_shapes) != len(output_dtypes):
        raise ValueError(f"{call_target} needs one dtype for each of its output shapes.")
    memory = (frontend_attributes or {}).get(_MEMORY, "")
    if call_target == custom_calls.PLACEMENT and len(args) == 1 and memory in (_HOST, _DEVICE):
        return _placed(args[0], memory)
    call = custom_calls.attributes(
        call_target, has_side_effect, backend_config, api_version, frontend_attributes
    )
    examples = [
        torch.empty(tuple(shape), dtype=dtype, device="meta")
        for shape, dtype in zip(output_shapes, output_dtypes, strict=True)
    ]
    if custom_calls.is_exporting.get():
        results = custom_calls.record(call, args, examples)
    else:
        results = steps.record(call_target, call, args, examples)
    return results[0] if len(results) == 1 else results


def _placed(t: torch.Tensor, memory: str) -> torch.Tensor:
    if t.device.type == "xla" and not custom_calls.is_exporting.get():
        # Gradients are off in here, so to read a weight twice would look like a loop of inference.
        copy: torch.Tensor = torch.ops.lazuli.placed_copy(t.detach(), memory == _HOST)
        return copy
    call = custom_calls.attributes(
        custom_calls.PLACEMENT, True, frontend_attributes={_MEMORY: memory}
    )
    return marks.marked(t, in_place_of=call)


@torch.library.custom_op("xla::place_to_host", mutates_args=())
def place_to_host(t: torch.Tensor) -> torch.Tensor:
    """A copy, which a GPU keeps in the host's memory if only `place_to_device` reads it."""
    return _placed(t, _HOST)


@torch.library.custom_op("xla::place_to_device", mutates_args=())
def place_to_device(t: torch.Tensor) -> torch.Tensor:
    """A copy in the device's memory."""
    return _placed(t, _DEVICE)


for _op in (place_to_host, place_to_device):
    _op.register_fake(lambda t: torch.empty_like(t))
    _op.register_autograd(lambda _, gradient: gradient)
