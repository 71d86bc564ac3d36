"""What a script reads in a dry run: stand-ins that it may log, but that end the run in a branch."""

import functools
import math
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import numpy
import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from torch_xla import _lazuli
from torch_xla._dry_run import branches, weights

_BRANCHES = "branches on a value that is not computed"
_COUNTS = "needs a value that is not computed"
# These look at a value only to write it, to summarize it, or to see whether it has overflowed.
_ONLOOKERS = re.compile(
    r"(json|logging|rich|statistics|tensorboardX?|torchmetrics|tqdm|wandb|yaml)(\..*)?|"
    r"torch(_xla)?\.amp\.grad_scaler"
)
_WRAPPERS = (__name__, "torch._compile", "torch._dynamo.eval_frame")
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive"}

_end: Callable[[str], NoReturn]
_note_read: Callable[[], None]


class Unknown(float):
    """What `item()` gives. Arithmetic and comparisons give another."""

    def __new__(cls, *_: object) -> "Unknown":
        return super().__new__(cls, math.nan)

    def __bool__(self) -> bool:
        return bool(_zero_for(_BRANCHES))

    def __index__(self) -> int:
        return _zero_for(_COUNTS)

    __int__ = __index__
    __hash__ = object.__hash__

    def __float__(self) -> float:
        _hand_out()
        return math.nan

    def __format__(self, _: str) -> str:
        return "nan"

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        plain = [math.nan if isinstance(x, Unknown) else x for x in inputs]
        result = getattr(ufunc, method)(*plain, **kwargs)
        return self if numpy.ndim(result) == 0 else result

    def _combine(self, other: object = None) -> Any:
        return self if other is None or isinstance(other, int | float) else NotImplemented


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or"):
    setattr(Unknown, f"__{_name}__", Unknown._combine)
    setattr(Unknown, f"__r{_name}__", Unknown._combine)
for _name in ("neg", "pos", "abs", "round", "floor", "ceil", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Unknown, f"__{_name}__", Unknown._combine)


class UnknownArray(numpy.ndarray[Any, Any]):
    """What `numpy()` gives."""

    def __bool__(self) -> bool:
        _end(_BRANCHES)

    def item(self, *_: Any) -> Any:
        return Unknown()


class UnknownTensor(Tensor):
    """What `cpu()` gives."""

    def __deepcopy__(self, _: object) -> Tensor:
        return self.clone()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_masked = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        if name in ("__bool__", "is_nonzero", "equal", "allclose", "__contains__"):
            _end(_BRANCHES)
        if name in ("__int__", "__index__", *_SIZED_BY_VALUES) or is_masked:
            _end(_COUNTS)
        result = super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if isinstance(result, numpy.ndarray):
            _hand_out()
            return result.view(UnknownArray)
        if isinstance(result, cls) and name in ("to", "copy_") and not result.is_cpu:
            _end(_COUNTS)
        return result


def install(end: Callable[[str], NoReturn], note_read: Callable[[], None]) -> None:
    global _end, _note_read
    _end, _note_read = end, note_read
    _read_as("item", lambda x: _number() if x.numel() == 1 else torch.empty(x.shape).item())
    _read_as("__bool__", lambda _: bool(_zero_for(_BRANCHES)))
    _read_as("tolist", lambda x: _nested(x.shape))
    _read_as("__float__", lambda x: float(x.item()))
    _read_as("__format__", lambda x, _: repr(x) if x.dim() else "nan")
    _read_as("__repr__", lambda x, **_: f"tensor(?, device='{x.device}', size={tuple(x.shape)})")
    for name in ("cpu", "to"):
        setattr(Tensor, name, _fetching(getattr(Tensor, name)))
    to_array, assign = Tensor.numpy, Tensor.__setitem__

    def array(tensor: Tensor, *, force: bool = False) -> Any:
        return to_array(tensor.detach().cpu() if force else tensor, force=force)

    def set_item(tensor: Tensor, index: Any, value: Any) -> None:
        assign(tensor, index, value.cpu() if tensor.is_cpu and _is_on_device(value) else value)

    Tensor.numpy, Tensor.__setitem__ = array, set_item  # type: ignore[method-assign,assignment]
    for name in ("isnan", "isinf", "isfinite", "isclose", "exp", "log", "log2", "log10", "sqrt"):
        setattr(math, name, _passing_unknowns(getattr(math, name)))


def _caller() -> FrameType:
    """The innermost frame that is neither this module's nor a wrapper of dynamo's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _WRAPPERS:
        frame = frame.f_back
    return frame


def _number() -> float:
    """Dynamo can guard on a NaN only if that is a plain float."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return math.nan if dynamo and _caller().f_code in dynamo.orig_code_map else Unknown()


def _zero_for(deed: str) -> int:
    """Ends the run, unless the code that asks is only logging."""
    frame = _caller()
    if not _ONLOOKERS.fullmatch(frame.f_globals.get("__name__", "")) and not branches.is_formatting(
        frame
    ):
        _end(deed)
    return 0


def _nested(shape: tuple[int, ...]) -> Any:
    return [_nested(shape[1:]) for _ in range(shape[0])] if shape else _number()


def _is_on_device(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and tensor.device.type == "xla"


def _is_unknown(tensor: Tensor) -> bool:
    if isinstance(tensor, UnknownTensor):
        return True
    return _is_on_device(tensor) and tensor.numel() > 0 and not _lazuli.is_known(tensor)


def _read_as(name: str, stand_in: Callable[..., Any]) -> None:
    stock = getattr(Tensor, name)

    @functools.wraps(stock)
    def patched(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not _is_unknown(tensor):
            return stock(tensor, *args, **kwargs)
        _note_read()
        branches.watch(_caller(), lambda: _end(_BRANCHES))
        return stand_in(tensor, *args, **kwargs)

    setattr(Tensor, name, _disable_dynamo(patched))


def _fetching(move: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(move)
    def patched(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not _is_on_device(tensor):
            return move(tensor, *args, **kwargs)
        like = move(tensor.new_empty([0] * max(tensor.dim(), 1)), *args, **kwargs)
        if not like.is_cpu or not _is_unknown(tensor):
            return move(tensor, *args, **kwargs)
        if weights.is_weight(tensor):
            _end(weights.READS)
        _note_read()
        fill = math.nan if like.is_floating_point() else 0
        return like.new_full(tensor.shape, fill).as_subclass(UnknownTensor)

    return patched


def _passing_unknowns(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return Unknown() if any(isinstance(x, Unknown) for x in args) else function(*args, **kwargs)

    return patched


def _hand_out() -> None:
    """The script is about to get plain NaNs, which cannot tell how they are used."""
    if branches.is_in_condition(_caller()):
        _end(_BRANCHES)
    branches.watch(_caller(), lambda: _end(_BRANCHES))
