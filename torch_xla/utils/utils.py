"""Small helpers, usually imported as `xu`."""

import abc
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import torch

from torch_xla._internal import unsupported

T = TypeVar("T")

__getattr__ = unsupported.placeholders(
    __name__,
    "FnDataGenerator",
    "TimedScope",
    "as_list",
    "eprint",
    "for_each_instance",
    "for_each_instance_rewrite",
    "get_free_tcp_ports",
    "parallel_work",
)


class SampleGenerator(Generic[T]):
    """A loader of fake data, which yields the same batch `sample_count` times on every pass."""

    def __init__(self, data: T, sample_count: int) -> None:
        self._data = data
        self._sample_count = sample_count

    def __iter__(self) -> Iterator[T]:
        return itertools.repeat(self._data, self._sample_count)

    def __len__(self) -> int:
        return self._sample_count


class DataWrapper(abc.ABC):
    """A batch type that tells the loaders where its tensors are."""

    @abc.abstractmethod
    def get_tensors(self) -> list[torch.Tensor]:
        """The tensors to move."""

    @abc.abstractmethod
    def from_tensors(self, tensors: list[torch.Tensor]) -> Any:
        """A batch like this one, with the moved tensors."""


def getenv_as(name: str, type: Callable[[Any], T], defval: T | None = None) -> T | None:
    """An environment variable as `type`, or `defval` if it is unset. A bool is read as an int."""
    if (text := os.environ.get(name)) is None:
        return defval
    try:
        return type(int(text) if type is bool else text)
    except ValueError as error:
        raise ValueError(f"Cannot read the environment variable {name}: {error}") from None


def check_env_flag(name: str, default: str = "") -> bool:
    """Whether an environment variable is 1, on, true, y or yes."""
    return os.environ.get(name, default).lower() in ("1", "on", "true", "y", "yes")
