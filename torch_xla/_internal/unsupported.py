"""The parts of PyTorch/XLA's API that Lazuli does not offer. They import, and raise on use."""

import importlib.abc
import importlib.machinery
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

ONE_REPLICA = "Lazuli runs one replica, on one device."
_SEE_DOCS = "docs/api.md lists what is offered."

_MODULES = frozenset(
    f"torch_xla.{name}"
    for name in (
        "backends",
        "core.xla_builder",
        "debug.metrics_compare_utils",
        "distributed.data_parallel",
        "distributed.fsdp",
        "distributed.fsdp.utils",
        "distributed.fsdp.wrap",
        "distributed.spmd",
        "distributed.spmd.debugging",
        "distributed.zero_redundancy_optimizer",
        "experimental.assume_pure",
        "experimental.callback",
        "experimental.custom_kernel",
        "experimental.distributed_checkpoint",
        "experimental.fori_loop",
        "experimental.gradient_accumulation",
        "experimental.pjrt",
        "experimental.pjrt_backend",
        "experimental.plugins",
        "experimental.scan",
        "experimental.scan_layers",
        "experimental.spmd_fully_sharded_data_parallel",
        "experimental.xla_sharding",
        "stablehlo",
        "utils.dlpack",
        "utils.serialization",
    )
)


def refuse(what: str, reason: str = _SEE_DOCS) -> NoReturn:
    """Raises the error for something that is not offered."""
    raise NotImplementedError(f"{what} is not supported. {reason}")


def placeholders(module: str, *names: str) -> Callable[[str], type]:
    """A module's `__getattr__` that refuses calls of these names or, given none, of any name."""

    def lookup(name: str) -> type:
        if name.startswith("_") or (names and name not in names):
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        # A class, so that it can also stand in annotations, base lists and isinstance().
        return type(name, (), {"__new__": lambda *_, **__: refuse(f"{module}.{name}")})

    return lookup


class ModuleFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules that are not offered at all, as modules of placeholders."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in _MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = placeholders(module.__name__)
