"""Computations as functions of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torch_xla._internal.builder import shapes
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.op import Function, create_computation
from torch_xla._internal.builder.shapes import Shape
from torch_xla._internal.control.bodies import copies
from torch_xla._internal.nested import is_on_device
from torch_xla._internal.untraced import untraced


def xla_computation_as_func(
    computation: Computation, name: str | None = None
) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """A function from a list of tensors on the device to a list of new ones, with no gradients."""

    @untraced
    def run(tensors: Sequence[Tensor]) -> list[Tensor]:
        if not all(map(is_on_device, tensors)):
            raise RuntimeError(f"{name or computation.name} takes only tensors on 'xla'.")
        given = shapes.tensor_shape(tensors)
        widened = list(map(_widened, given, computation.parameters))
        computation.check_takes(widened + given[len(widened) :])
        with torch.no_grad(), torch.autocast("xla", enabled=False):
            return list(copies(computation.run(*tensors)))

    return run


def _widened(given: Shape, parameter: Shape) -> Shape:
    """With the parameter's size wherever that is a bound which it keeps."""
    if parameter.is_tuple() or parameter.rank != given.rank:
        return given
    pairs = zip(given.sizes, shapes.dimensions_of(parameter), strict=True)
    sizes = [max(size, bound) if is_dynamic else size for size, (bound, is_dynamic) in pairs]
    return Shape.create(given.dtype, sizes)


class FlattenedInputFunc:
    """Splits a call in three, of which `flat_call` takes and gives only lists of tensors."""

    def __init__(self, orig_func: Function) -> None:
        self.orig_func = orig_func

    def preprocess(self, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> list[Tensor]:
        self._leaves, self._arguments = pytree.tree_flatten((args, kwargs or {}))
        return [x for x in self._leaves if isinstance(x, Tensor)]

    def flat_call(self, flat_input: Sequence[Any]) -> list[Any]:
        given = iter(flat_input)
        leaves = [next(given) if isinstance(x, Tensor) else x for x in self._leaves]
        args, kwargs = self._arguments.unflatten(leaves)
        results, self._results = pytree.tree_flatten(self.orig_func(*args, **kwargs))
        return results

    def postprocess(self, res_flattened: Sequence[Any]) -> Any:
        return self._results.unflatten(res_flattened)


class XlaCallable:
    """Makes a function of tensors from one of `Op`s. Its arguments and results may be nested.

    It is built once for each set of shapes and other arguments, which must be hashable.
    """

    def __init__(self, xla_func: Function) -> None:
        self._function = xla_func
        self._built: dict[object, tuple[Computation, pytree.TreeSpec]] = {}

    @untraced
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        flat = FlattenedInputFunc(self._function)
        tensors = flat.preprocess(args, kwargs)
        leaves = [shapes.shape_of(x) if torch.is_tensor(x) else _identity(x) for x in flat._leaves]
        if (key := (flat._arguments, *leaves)) not in self._built:
            given = shapes.tensor_shape(tensors)
            computation = create_computation("XlaCallable", lambda *ops: flat.flat_call(ops), given)
            self._built[key] = computation, flat._results
        computation, results = self._built[key]
        return results.unflatten(xla_computation_as_func(computation)(tensors))


def _identity(x: object) -> object:
    """Python takes 1 and True for equal, and also 0.0 and -0.0, but not a NaN and another."""
    return type(x), repr(x) if isinstance(x, (float, complex)) else x
