"""Leaves a model's large weights on the host unwritten, so that they take no memory there."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from torch_xla import _lazuli

READS = "reads weights on the host, as a save does"
_LARGE_BYTES = 1 << 20

_blank: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()


def install(end: Callable[[str], NoReturn]) -> None:
    nn.modules.module.register_module_parameter_registration_hook(_note_parameter)
    for name in ("uniform_", "normal_", "fill_", "zero_", "copy_"):
        setattr(Tensor, name, _unless_blank(getattr(Tensor, name)))
    nn.init._no_grad_trunc_normal_ = _unless_blank(nn.init._no_grad_trunc_normal_)
    for name in ("to", "half", "bfloat16", "float"):
        setattr(Tensor, name, _keeping_blank(getattr(Tensor, name)))
    for name in ("numpy", "tolist", "__reduce_ex__"):
        setattr(Tensor, name, _unless_blank(getattr(Tensor, name), lambda _: end(READS)))
    nn.Parameter.__reduce_ex__ = _unless_blank(nn.Parameter.__reduce_ex__, lambda _: end(READS))  # type: ignore[method-assign]


def is_weight(tensor: Tensor) -> bool:
    """Whether a tensor on the device shares its storage with a parameter."""
    return any(
        _lazuli.tensor_id(parameter) == _lazuli.tensor_id(tensor)
        for module in list(_modules.values())
        for parameter in module.parameters(recurse=False)
        if type(parameter) is nn.Parameter and parameter.device.type == "xla"
    )


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided
    )


def _is_blank(tensor: Tensor) -> bool:
    return (
        _is_plain(tensor) and torch._C._has_storage(tensor) and tensor.untyped_storage() in _blank
    )


def _note_parameter(module: nn.Module, _: str, parameter: nn.Parameter) -> None:
    _modules[id(module)] = module
    if _is_plain(parameter) and parameter.is_floating_point() and parameter.nbytes >= _LARGE_BYTES:
        _blank.add(parameter.untyped_storage())


def _unless_blank(
    method: Callable[..., Any], instead: Callable[[Tensor], Tensor] = lambda tensor: tensor
) -> Callable[..., Any]:
    @functools.wraps(method)
    def patched(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return instead(tensor) if _is_blank(tensor) else method(tensor, *args, **kwargs)

    return patched


def _keeping_blank(convert: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(convert)
    def patched(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if _is_blank(tensor) and not (tensor.requires_grad and torch.is_grad_enabled()):
            like = convert(tensor.new_empty([0] * tensor.dim()), *args, **kwargs)
            if like.is_cpu and like.is_floating_point() and like.dtype != tensor.dtype:
                result = torch.empty_like(tensor, dtype=like.dtype)
                _blank.add(result.untyped_storage())
                return result
        return convert(tensor, *args, **kwargs)

    return patched
