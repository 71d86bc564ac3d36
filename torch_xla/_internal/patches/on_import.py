"""Patches a module of another package, without importing that."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Patch = Callable[[ModuleType], None]


def apply(name: str, patch: Patch) -> None:
    """Now if the module is there, and else when it has been imported."""
    module = sys.modules.get(name)
    if module is None:
        sys.meta_path.insert(0, _Finder(name, patch))
    elif getattr(module.__spec__, "_initializing", False):
        _when_complete(module, patch)
    else:
        patch(module)


def _when_complete(module: ModuleType, patch: Patch) -> None:
    """For a module whose own imports have led here, as transformers' do through accelerate.

    All that the import system does once its code has run is to clear a flag on its spec.
    """
    spec: Any = module.__spec__
    plain = type(spec)

    def set_attribute(_: object, name: str, value: object) -> None:
        vars(spec)[name] = value
        if name == "_initializing":
            object.__setattr__(spec, "__class__", plain)
            if sys.modules.get(spec.name) is module:  # Else its import has failed.
                patch(module)

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": set_attribute})


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, patch: Patch) -> None:
        self._name, self._patch = name, patch

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == self._name else None
        patch = self._patch

        class Loader(importlib.machinery.SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                patch(module)

        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec
