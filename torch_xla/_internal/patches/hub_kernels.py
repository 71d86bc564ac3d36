"""Tells Hugging Face's `kernels` of the device.

At each `train()` and `eval()` of a pretrained model, transformers asks that package for special
kernels. It keeps a model's own code where it has none, but raises for a device it does not know.
"""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType

_MODULE = "kernels._internals.layer.kernelize"
_CHECK = "_validate_device_type"


def install() -> None:
    """Acts now or, so as to import nothing, when the package is imported."""
    if _MODULE in sys.modules:
        _admit_device(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _Finder())


def _admit_device(module: ModuleType) -> None:
    if check := getattr(module, _CHECK, None):
        setattr(module, _CHECK, lambda kind: None if kind == "xla" else check(kind))


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _admit_device(module)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec
