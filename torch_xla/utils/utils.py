"""Small helpers, usually imported as `xu`."""

import contextlib
import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from torch_xla._internal import nested, unsupported
from torch_xla._internal.nested import DataWrapper as DataWrapper

T = TypeVar("T")

__getattr__ = unsupported.placeholders(
    __name__,
    "Cleaner",
    "LazyProperty",
    "TmpFolder",
    "flatten_nested_tuple",
    "get_free_tcp_ports",
    "get_print_fn",
    "list_copy_append",
    "null_print",
    "shape",
    "timed",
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


class FnDataGenerator:
    """A loader of `count` pairs `(x, func(x))`, where `x = gen_tensor(batch_size, *dims)`."""

    def __init__(
        self,
        func: Callable[[Any], Any],
        batch_size: int,
        gen_tensor: Callable[..., Any],
        dims: Sequence[int] | None = None,
        count: int = 1,
    ) -> None:
        self._make_input = functools.partial(gen_tensor, batch_size, *(dims or [1]))
        self._make_target = func
        self._count = count

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        inputs = (self._make_input() for _ in range(self._count))
        return ((x, self._make_target(x)) for x in inputs)

    def __len__(self) -> int:
        return self._count


def as_list(t: Any) -> list[Any] | tuple[Any, ...]:
    """A list or a tuple as it is, and anything else in a list."""
    return t if isinstance(t, (list, tuple)) else [t]


def for_each_instance(value: Any, select_fn: nested.Selector, fn: Callable[[Any], object]) -> None:
    """Calls `fn` once on each item in nested data that `select_fn` accepts."""
    for item in nested.find(value, select_fn):
        fn(item)


def for_each_instance_rewrite(
    value: Any, select_fn: nested.Selector, fn: Callable[[Any], Any]
) -> Any:
    """Nested data with `fn(item)` in place of each item that `select_fn` accepts."""
    return nested.rewrite(value, select_fn, fn)


def parallel_work(num_workers: int, fn: Callable[..., T], *args: Iterable[Any]) -> list[T]:
    """`list(map(fn, *args))`, on that many threads."""
    with ThreadPoolExecutor(num_workers) as pool:
        return list(pool.map(fn, *args))


def eprint(*args: object, **kwargs: Any) -> None:
    """`print`, to stderr."""
    print(*args, file=sys.stderr, **kwargs)


@contextlib.contextmanager
def TimedScope(msg: str = "", printfn: Callable[[str], object] | None = eprint) -> Iterator[None]:
    """Prints `msg` and the milliseconds that a block took. It does not wait for the device."""
    start = time.perf_counter()
    yield
    if printfn is not None:
        printfn(f"{msg}{(time.perf_counter() - start) * 1e3:.3f}ms")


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
