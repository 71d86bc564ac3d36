"""Tells Hugging Face's `kernels` of the device.

At each `train()` and `eval()` of a pretrained model, transformers asks that package for special
kernels. It keeps a model's own code where it has none, but raises for a device it does not know.
"""

from types import ModuleType

from torch_xla._internal.patches import on_import

_MODULE = "kernels._internals.layer.kernelize"
_CHECK = "_validate_device_type"


def install() -> None:
    on_import.apply(_MODULE, _admit_device)


def _admit_device(module: ModuleType) -> None:
    if check := getattr(module, _CHECK, None):
        setattr(module, _CHECK, lambda kind: None if kind == "xla" else check(kind))
