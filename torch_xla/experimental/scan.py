"""A loop over the leading dimension of tensors."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal.control import bodies, iterations, partitioned
from torch_xla._internal.control.partitioned import Passes, Trace
from torch_xla._internal.control.partitioned import tree_flatten_none as tree_flatten_none

Carry = TypeVar("Carry")

# For each pure function, its passes by their arguments; None where it could not be traced.
_SCAN_COMPUTATION_CACHE: weakref.WeakKeyDictionary[Any, dict[Any, Trace | None]]
_SCAN_COMPUTATION_CACHE = weakref.WeakKeyDictionary()


def scan(
    fn: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any,
    partition_fn: Callable[..., Any] | None = None,
    is_fn_pure: bool = False,
) -> tuple[Carry, Any]:
    """Runs `carry, y = fn(carry, x)` for each slice `x` of `xs`; gives the last carry and all `y`s.

    `xs` and `y` may be nested. Python calls `fn` for each slice, and the iterations that turn out
    equal are compiled as one loop. With `is_fn_pure`, AOTAutograd traces `fn` once for all calls,
    and `partition_fn` chooses what it keeps for the backward pass.
    """
    if not callable(fn):
        raise ValueError(f"`fn` must be callable, but it is {fn!r}.")
    lengths = {len(tensor) for tensor in pytree.tree_leaves(xs)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"`xs` must hold tensors of one positive length, but the lengths are {sorted(lengths)}."
        )
    may_trace = is_fn_pure and not torch.compiler.is_compiling()  # Dynamo cannot follow `inspect`.
    wants_trace = may_trace and (partition_fn is not None or not _sees_variables(fn))
    if wants_trace and (passes := _cached_passes(fn, init, xs, partition_fn)):
        return partitioned.scan(passes, fn, init, xs)
    carry, ys = iterations.scan(fn, init, iterations.slices_of(xs))
    return carry, iterations.stacked(ys)


def value_and_grad_partitioned(
    fn: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any,
    partition_fn: Callable[..., Any] | None = None,
    is_fn_pure: bool = True,
) -> Passes:
    """Traces one iteration of a scan, and gives three functions.

    `forward(carry, x)` gives `carry, (y, kept)`, where `kept` is what the backward pass needs
    besides `x`. `alias_input(kept, x)` gives all that it needs, the activations. And
    `backward(grad_carry, (grad_y, activations))` gives `grad_carry, grad_x`.
    """
    passes = _cached_passes(fn, init, xs, partition_fn) if is_fn_pure else None
    return passes or partitioned.trace(fn, init, xs, partition_fn)


def _sees_variables(fn: Any) -> bool:
    """Whether it names something from outside that could change, and so outdate a trace."""
    if not inspect.isfunction(fn):
        return True
    try:
        outside = inspect.getclosurevars(fn)
    except ValueError:  # One of them has no value yet.
        return True
    values = [*outside.nonlocals.values(), *outside.globals.values()]
    return not all(inspect.ismodule(x) or inspect.isbuiltin(x) for x in values)


def _cached_passes(fn: Any, init: Any, xs: Any, partition_fn: Any) -> Trace | None:
    """None if there is no backward pass to prepare, or if `fn` cannot be traced."""
    if torch.compiler.is_compiling() or not inspect.isfunction(fn):  # A method has state.
        return None
    if not all(map(bodies.is_plain, pytree.tree_leaves((init, xs)))) or not torch.is_grad_enabled():
        return None
    if bodies.is_under_transform():
        return None
    key = (
        partition_fn,
        partitioned.signature_of((init, pytree.tree_map(lambda x: x.detach()[0], xs))),
        tuple(x.requires_grad for x in pytree.tree_leaves(xs)),
        torch.is_autocast_enabled("xla") and torch.get_autocast_dtype("xla"),
    )
    known = _SCAN_COMPUTATION_CACHE.setdefault(fn, {})
    if key not in known:
        try:
            known[key] = partitioned.trace(fn, init, xs, partition_fn)
        except Exception:  # It closes over a tensor, reads one, or is wrong, as a call will show.
            known[key] = None
    return known[key]
