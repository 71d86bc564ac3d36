"""Moves the tensors inside nested data between the CPU and the device."""

import abc
import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

from torch_xla import _lazuli

Selector = Callable[[Any], bool]


class DataWrapper(abc.ABC):
    """A batch type that tells the loaders where its tensors are."""

    @abc.abstractmethod
    def get_tensors(self) -> list[torch.Tensor]:
        """The tensors to move."""

    @abc.abstractmethod
    def from_tensors(self, tensors: list[torch.Tensor]) -> Any:
        """A batch like this one, with the moved tensors."""


def find(data: Any, select: Selector) -> Iterator[Any]:
    """The items in `data` that `select` accepts, each once."""
    seen: dict[int, Any] = {}  # The item is kept, so that its id is too.
    waiting = [data]
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if select(item):
            yield item
        else:
            waiting.extend(reversed(list(_children(item))))


def rewrite(data: Any, select: Selector, convert: Callable[[Any], Any]) -> Any:
    """`data` with the items that `select` accepts converted, each once."""
    return _Rewriter(select, convert)(data)


class ToXlaTensorArena:
    """Converts the items of nested data that `select_fn` accepts, in one call of `convert_fn`."""

    def __init__(self, convert_fn: Callable[[list[Any]], list[Any]], select_fn: Selector) -> None:
        self._convert, self._select = convert_fn, select_fn

    def transform(self, inputs: Any) -> Any:
        """`inputs` with those items replaced."""
        items = list(find(inputs, self._select))
        converted = dict(zip(map(id, items), self._convert(items) if items else [], strict=True))
        return rewrite(inputs, self._select, lambda item: converted[id(item)])


def to_device(data: Any, device: torch.device) -> Any:
    """`data` with its CPU tensors copied to the device."""
    return rewrite(data, _is_tensor_on("cpu"), lambda tensor: _copy(tensor, device))


def to_cpu(data: Any, then: Callable[[torch.Tensor], Any] = lambda copy: copy) -> Any:
    """`data` with its XLA tensors copied to the CPU, and given to `then`. Ties are kept."""
    copies: dict[Hashable, Any] = {}

    def fetch(tensor: torch.Tensor) -> Any:
        key = _identity(tensor)
        if key not in copies:
            copies[key] = then(_copy(tensor, torch.device("cpu")))
        return copies[key]

    return rewrite(data, is_on_device, fetch)


def _is_tensor_on(device_type: str) -> Selector:
    return lambda item: isinstance(item, torch.Tensor) and item.device.type == device_type


is_on_device = _is_tensor_on("xla")


def _copy(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    moved = tensor.detach().to(device)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(moved, tensor.requires_grad)
    return moved.requires_grad_(tensor.requires_grad)


def _identity(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that differ only as Python objects, as in a tied model's state_dict()."""
    if tensor.layout != torch.strided:
        return id(tensor)
    place = _lazuli.tensor_id(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()
    reading = tensor.dtype, tensor.is_conj(), tensor.is_neg()
    return place, reading, type(tensor), tensor.requires_grad


def _children(data: Any) -> Iterable[Any]:
    if isinstance(data, dict):
        return [part for item in data.items() for part in item]
    if isinstance(data, (list, tuple, set, frozenset)):
        return data
    if isinstance(data, DataWrapper):
        return data.get_tensors()
    if isinstance(data, (torch.Tensor, type, FunctionType, ModuleType)):
        return ()
    return getattr(data, "__dict__", {}).values()


class _Rewriter:
    """Copies the containers that lead to a selected item, each once, and shares all else."""

    def __init__(self, select: Selector, convert: Callable[[Any], Any]) -> None:
        self._select = select
        self._convert = convert
        self._done: dict[int, tuple[Any, Any]] = {}  # The original is kept, so that its id is too.

    def __call__(self, data: Any) -> Any:
        if id(data) in self._done:
            return self._done[id(data)][1]
        if self._select(data):
            return self._remember(data, self._convert(data))
        if not any(True for _ in find(data, self._select)):
            return data
        if isinstance(data, DataWrapper):
            return self._remember(data, data.from_tensors([self(t) for t in data.get_tensors()]))
        if isinstance(data, (tuple, set, frozenset)):
            make = getattr(data, "_make", type(data))  # A named tuple has `_make`.
            return self._remember(data, make([self(item) for item in data]))
        return self._rewrite_mutable(data)

    def _rewrite_mutable(self, data: Any) -> Any:
        result = self._remember(data, copy.copy(data))  # Before its items, which may refer to it.
        if isinstance(data, list):
            result[:] = map(self, data)
        elif isinstance(data, dict):
            result.clear()
            for key, value in data.items():
                new_key = self(key)
                result[new_key] = self(value)
        else:
            vars(result).update({name: self(value) for name, value in vars(data).items()})
        return result

    def _remember(self, original: Any, result: Any) -> Any:
        self._done[id(original)] = original, result
        return result
