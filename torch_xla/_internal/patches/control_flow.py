"""Gives `torch.cond`, `torch.while_loop` and PyTorch's `scan` kernels for the device."""

import functools
from types import ModuleType
from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils import _pytree as pytree

from torch_xla._internal.control.operators import KERNELS
from torch_xla._internal.patches import on_import


def install() -> None:
    for name in KERNELS:
        on_import.apply(f"torch._higher_order_ops.{name}", functools.partial(_register, name))


def _register(name: str, module: ModuleType) -> None:
    op, kernel = getattr(module, f"{name}_op"), KERNELS[name]
    stock = op.py_kernels[DispatchKey.Autograd]

    def differentiate(*args: Any, **kwargs: Any) -> Any:
        """Our kernels take care of gradients. A tracer still has to see the op."""
        if not _is_traced(args):
            return kernel(*args, **kwargs)
        from torch_xla._internal.control import compiled  # It imports PyTorch's tracers.

        if name == "while_loop" and not kwargs and compiled.takes(*args):
            return compiled.run(*args)
        return stock(*args, **kwargs)

    op.py_impl(DispatchKey.XLA)(kernel)
    op.py_impl(DispatchKey.AutogradXLA)(differentiate)
    op.fallthrough(torch._C._parse_dispatch_key("AutocastXLA"))


def _is_traced(args: Any) -> bool:
    return torch._C._len_torch_dispatch_stack() > 0 or any(
        isinstance(x, torch.Tensor) and type(x) not in (torch.Tensor, torch.nn.Parameter)
        for x in pytree.tree_leaves(args)
    )
