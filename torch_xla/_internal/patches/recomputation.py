"""Lets a compiled backward pass repeat the random draws of a checkpointed forward pass.

AOTAutograd wraps each such draw in two ops, which save and restore the generator of the few devices
that they know.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._prims import rng_prims

from torch_xla._internal import rng


def install() -> None:
    stock: Callable[..., str | None] = rng_prims.get_device
    _take_over(rng_prims.run_and_save_rng_state, _run_and_save)
    _take_over(rng_prims.run_with_rng_state, _run_with)
    # While they are traced nothing is drawn, so any device that they know will do.
    rng_prims.get_device = lambda args, kwargs: (
        "cpu" if _is_ours(args, kwargs) else stock(args, kwargs)
    )


def _take_over(op: Any, ours: Callable[..., Any]) -> None:
    key = torch._C.DispatchKey.BackendSelect
    stock = op.py_kernels.pop(key)

    @op.py_impl(key)  # type: ignore[untyped-decorator]
    def choose(*args: Any, **kwargs: Any) -> Any:
        drawn = args[1:] if callable(args[0]) else args[2:]
        return (ours if _is_ours(drawn, kwargs) else stock)(*args, **kwargs)


def _device_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    devices = (x.device for x in args if isinstance(x, torch.Tensor))
    return kwargs.get("device") or next(devices, "cpu")


def _is_ours(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return torch.device(_device_of(args, kwargs)).type == "xla"


def _run_and_save(draw: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[torch.Tensor, Any]:
    return rng.generator(_device_of(args, kwargs)).get_state(), draw(*args, **kwargs)


def _run_with(state: torch.Tensor, draw: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    device = _device_of(args, kwargs)
    with rng.fork_rng(device):
        rng.generator(device).set_state(state)
        return draw(*args, **kwargs)
