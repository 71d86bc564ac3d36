"""The parts of PyTorch/XLA's API that Lazuli does not offer. They import, and raise on use."""

import importlib.abc
import importlib.machinery
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

MARK_SHARDINGS = "Call use_spmd(), and shard tensors with mark_sharding."
_SEE_DOCS = "docs/api.md lists what is offered."

_MODULES = frozenset(
    f"torch_xla.{name}"
    for name in (
        "experimental.pallas_kernels",
        "experimental.pallas_kernels.multi_queries_paged_attention_kernel",
        "experimental.pallas_kernels.quantized_matmul_kernel",
        "experimental.pallas_kernels.ragged_paged_attention_kernel",
        "experimental.pallas_kernels.ragged_paged_attention_v2",
        "experimental.splash_attention",
    )
)


def refuse(what: str, reason: str = _SEE_DOCS) -> NoReturn:
    """Raises the error for something that is not offered."""
    raise NotImplementedError(f"{what} is not supported. {reason}")


class _Placeholder(type):
    """A class, so that it can also stand in annotations, base lists and isinstance()."""

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        refuse(cls.__name__)

    def __getattr__(cls, name: str) -> type:
        return placeholders(cls.__name__)(name)


def placeholders(module: str, *names: str) -> Callable[[str], type]:
    """A module's `__getattr__` that refuses calls of these names or, given none, of public ones."""

    def lookup(name: str) -> type:
        if name in names or not (names or name.startswith("_")):
            return _Placeholder(f"{module}.{name}", (), {})
        raise AttributeError(f"module '{module}' has no attribute '{name}'")

    return lookup


class ModuleFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules that are not offered at all, as modules of placeholders."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in _MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = placeholders(module.__name__)
