"""Small helpers, usually imported as `xu`."""

import contextlib
import functools
import itertools
import os
import shutil
import socket
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from torch_xla._internal import nested
from torch_xla._internal.nested import DataWrapper as DataWrapper

T = TypeVar("T")


class Cleaner:
    """Calls `func` when it is dropped, or else at exit."""

    def __init__(self, func: Callable[[], object]) -> None:
        weakref.finalize(self, func)


class LazyProperty(Generic[T]):
    """Its `value` is what `gen_fn()` gives when it is first asked for."""

    def __init__(self, gen_fn: Callable[[], T]) -> None:
        self._make = gen_fn

    @functools.cached_property
    def value(self) -> T:
        return self._make()


class TmpFolder:
    """A new folder, at `name`, that is removed when this is dropped."""

    def __init__(self) -> None:
        self.name = tempfile.mkdtemp()
        self.cleaner = Cleaner(functools.partial(shutil.rmtree, self.name, ignore_errors=True))


class SampleGenerator(Generic[T]):
    """A loader of fake data, which yields the same batch `sample_count` times on every pass."""

    def __init__(self, data: T, sample_count: int) -> None:
        self._data = data
        self._sample_count = sample_count
        self._taken = 0

    def __next__(self) -> T:
        if self._taken == self._sample_count:
            raise StopIteration
        self._taken += 1
        return self._data

    next = __next__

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


def shape(inputs: Any) -> list[int]:
    """The lengths of nested lists or tuples, from the outermost in."""
    if not isinstance(inputs, (list, tuple)):
        return []
    first, *others = [shape(item) for item in inputs] or [[]]
    if any(other != first for other in others):
        raise ValueError(f"The items have different shapes: {[first, *others]}.")
    return [len(inputs), *first]


def flatten_nested_tuple(inputs: Any) -> tuple[Any, ...]:
    """The items inside nested lists or tuples."""
    if not isinstance(inputs, (list, tuple)):
        return (inputs,)
    return tuple(leaf for item in inputs for leaf in flatten_nested_tuple(item))


def list_copy_append(ilist: Iterable[T], item: T) -> list[T]:
    """A new list, with one more item."""
    return [*ilist, item]


def get_free_tcp_ports(n: int = 1) -> list[int]:
    """Different ports on which nothing listens now."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(n)]
        for each in sockets:
            each.bind(("", 0))
        return [each.getsockname()[1] for each in sockets]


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


def null_print(*args: object, **kwargs: Any) -> None:
    """Prints nothing."""


def get_print_fn(debug: object = None) -> Callable[..., None]:
    """`eprint` if `debug`, or else the variable `DEBUG`, is on; otherwise `null_print`."""
    return eprint if (check_env_flag("DEBUG") if debug is None else debug) else null_print


def timed(
    fn: Callable[[], T], msg: str = "", printfn: Callable[[str], object] | None = eprint
) -> T:
    """`fn()`, inside a `TimedScope`."""
    with TimedScope(msg, printfn):
        return fn()


@contextlib.contextmanager
def TimedScope(msg: str = "", printfn: Callable[[str], object] | None = eprint) -> Iterator[None]:
    """Prints `msg` and the milliseconds that a block took. It does not wait for the device."""
    start = time.perf_counter()
    yield
    (printfn or get_print_fn())(f"{msg}{(time.perf_counter() - start) * 1e3:.3f}ms")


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
