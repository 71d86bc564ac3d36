"""Operations on arrays that are smaller than their shapes' bounds.

Such an array is a tensor of its true sizes, so most operations need nothing more. The others have a
rule here, since they relate it to an array or an attribute that was written for the bounds.
"""

import bisect
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from torch_xla._internal.builder import semantics
from torch_xla._internal.builder.operations import ELEMENTWISE, OPERATIONS
from torch_xla._internal.builder.shapes import Value
from torch_xla._internal.builder.windows import Sizes

# A rule changes an operation's arguments, which it gets by name. It also gets each one's bounds.
Arguments = dict[str, Any]
Bounds = Callable[[Tensor], Sizes]


def run(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], bounds: Bounds) -> Value:
    operation = OPERATIONS[name]
    rule = _trim_alike if name in ELEMENTWISE and len(args) + len(kwargs) > 1 else _RULES.get(name)
    if rule is None:
        return operation(*args, **kwargs)
    call = inspect.signature(operation).bind(*args, **kwargs)
    rule(call.arguments, bounds)
    return operation(*call.args, **call.kwargs)


def _trim(arguments: Arguments, label: Callable[[Tensor, int], Hashable]) -> None:
    """Cuts the dimensions that have the same label, unless it is None, to the shortest of them."""
    sizes: dict[Hashable, int] = {}
    for x in filter(lambda x: isinstance(x, Tensor), pytree.tree_leaves(arguments)):
        for dim, size in enumerate(x.shape):
            sizes[label(x, dim)] = min(size, sizes.get(label(x, dim), size))
    sizes.pop(None, None)

    def trimmed(x: Tensor) -> Tensor:
        return x[tuple(slice(sizes.get(label(x, dim))) for dim in range(x.dim()))]

    arguments.update(pytree.tree_map_only(Tensor, trimmed, dict(arguments)))


def _trim_alike(arguments: Arguments, bounds: Bounds) -> None:
    _trim(arguments, lambda x, dim: (dim - x.dim(), bounds(x)[dim]))


def _concatenate(arguments: Arguments, _: Bounds) -> None:
    _trim(arguments, lambda x, dim: None if dim == arguments["dimension"] % x.dim() else dim)


def _dot(arguments: Arguments, _: Bounds) -> None:
    x, rhs = arguments["x"], arguments["rhs"]
    inner = max(rhs.dim() - 2, 0)
    terms = min(x.size(-1), rhs.size(inner))
    arguments.update(x=x.narrow(-1, 0, terms), rhs=rhs.narrow(inner, 0, terms))


def _broadcast_in_dim(arguments: Arguments, bounds: Bounds) -> None:
    x, sizes = arguments["x"], list(arguments["sizes"])
    for dim, size, bound in zip(arguments["dimensions"], x.shape, bounds(x), strict=True):
        sizes[dim] = size if size < bound else sizes[dim]
    arguments["sizes"] = sizes


def _reshape(arguments: Arguments, bounds: Bounds) -> None:
    """A short dimension shortens the outermost one that it becomes, or the inferred one."""
    x, sizes = arguments["x"], list(arguments["sizes"])
    ends = list(itertools.accumulate(sizes, operator.mul))
    order = list(arguments.get("dimensions") or range(x.dim()))
    for place, dim in enumerate(order):
        if x.size(dim) == (bound := bounds(x)[dim]):
            continue
        start = math.prod(bounds(x)[each] for each in order[:place])
        target = arguments.get("inferred_dimension")
        if target is None or target < 0:
            ones = [i for i, end in enumerate(ends) if end == start and sizes[i] == bound == 1]
            target = min([*ones, bisect.bisect_right(ends, start), len(ends) - 1])
        if not sizes or sizes[target] * x.size(dim) % bound:
            raise RuntimeError(
                f"The sizes {list(x.shape)}, with the bounds {list(bounds(x))}, cannot be reshaped "
                f"within {list(arguments['sizes'])}."
            )
        sizes[target] = sizes[target] * x.size(dim) // bound
    arguments["sizes"] = sizes


def _clamp(*names: str) -> Callable[[Arguments, Bounds], None]:
    """These attributes have an index or a size for each dimension."""
    return lambda arguments, _: arguments.update(
        {name: list(map(min, arguments[name], arguments["x"].shape)) for name in names}
    )


def _slice_in_dim(arguments: Arguments, _: Bounds) -> None:
    size = arguments["x"].size(arguments["dimno"])
    arguments.update({name: min(arguments[name], size) for name in ("start_index", "limit_index")})


def _update_slice(arguments: Arguments, _: Bounds) -> None:
    arguments["update"] = arguments["update"][tuple(map(slice, arguments["x"].shape))]


def _scatter(arguments: Arguments, _: Bounds) -> None:
    indices, updates = arguments["scatter_indices"], arguments["updates"]
    batch = [dim for dim in range(indices.dim()) if dim != arguments["index_vector_dim"]]
    scattered = [dim for dim in range(updates.dim()) if dim not in arguments["update_window_dims"]]
    for own, other in zip(batch, scattered, strict=True):
        size = min(indices.size(own), updates.size(other))
        indices, updates = indices.narrow(own, 0, size), updates.narrow(other, 0, size)
    arguments.update(scatter_indices=indices, updates=updates)


def _set_dimension_size(arguments: Arguments, bounds: Bounds) -> None:
    """It may grow again, by zeros."""
    x, dim = arguments["x"], arguments["dimension"]
    config = [(0, 0, 0)] * x.dim()
    config[dim] = (0, bounds(x)[dim] - x.size(dim), 0)
    arguments["x"] = semantics.pad(x, x.new_zeros(()), config)


_RULES: dict[str, Callable[[Arguments, Bounds], None]] = {
    "BroadcastInDim": _broadcast_in_dim,
    "ConcatInDim": _concatenate,
    "Dot": _dot,
    "DynamicReshape": _reshape,
    "DynamicSlice": _clamp("slice_sizes"),
    "DynamicUpdateSlice": _update_slice,
    "Gather": _clamp("slice_sizes"),
    "Reshape": _reshape,
    "Scatter": _scatter,
    "SetDimensionSize": _set_dimension_size,
    "Slice": _clamp("start_indices", "limit_indices"),
    "SliceInDim": _slice_in_dim,
    "Sort": _trim_alike,
}
