"""The shape of an operation's result. Most are found by running it on the device "meta"."""

import contextlib
from collections.abc import Callable

import torch

from torch_xla._internal.builder import shapes
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.nodes import Call
from torch_xla._internal.builder.shapes import Shape, Type

# Not every operation takes each of these sizes, and a stride may hide a small change.
_SHRINKS: list[Callable[[int], int]] = [lambda n: max(n - 1, 0), lambda n: n // 2, lambda _: 0]


def infer_shape(call: Call) -> Shape:
    """A dimension is dynamic if it changes with those of the operands."""
    if call.name in _RULES:
        args, kwargs = call.arguments(lambda node: node.shape)
        return _RULES[call.name](*args, **kwargs)

    def result(shrink: Callable[[int], int]) -> Shape:
        examples = {x: shapes.example_of(x.shape, shrink) for x in call.operands()}
        return shapes.shape_of(call.run(examples, torch.device("meta")))

    shape = result(int)
    if any(x.shape.is_dynamic() for x in call.operands()):
        for shrink in _SHRINKS:
            with contextlib.suppress(RuntimeError, IndexError):
                shape = _covering(shape, result(shrink))
    return shape


def _covering(shape: Shape, other: Shape) -> Shape:
    """The first, but dynamic wherever the other is, or has another size."""
    if shape.is_tuple():
        pairs = shapes.elements_of(shape), shapes.elements_of(other)
        return shapes.tuple_of(list(map(_covering, *pairs)))
    dimensions = zip(shapes.dimensions_of(shape), shapes.dimensions_of(other), strict=True)
    flags = [own[1] or own != others for own, others in dimensions]
    return Shape.create(shape.dtype, shape.sizes, flags if any(flags) else None)


def _call(*arguments: Shape, computation: Computation) -> Shape:
    computation.check_takes(arguments)
    return computation.result


def _conditional(
    predicate: Shape,
    true_operand: Shape,
    false_operand: Shape,
    true_computation: Computation,
    false_computation: Computation,
) -> Shape:
    _check_is_predicate("A conditional", predicate)
    return _common(
        "The branches of a conditional",
        _call(true_operand, computation=true_computation),
        _call(false_operand, computation=false_computation),
    )


def _while(
    state: Shape, condition_computation: Computation, body_computation: Computation
) -> Shape:
    _check_is_predicate("A while loop", _call(state, computation=condition_computation))
    after = _call(state, computation=body_computation)
    return _common("A loop's state and the result of its body", state, after)


def _set_dimension_size(x: Shape, size: Shape, dimension: int) -> Shape:
    if size != Shape.create(Type.S32, ()):
        raise RuntimeError(f"The size of a dimension must have the shape s32[], not {size}.")
    if not 0 <= dimension < x.rank:
        raise IndexError(f"{x} has no dimension {dimension}.")
    return _covering(x, Shape.create(x.dtype, x.sizes, [dim == dimension for dim in range(x.rank)]))


def _check_is_predicate(user: str, shape: Shape) -> None:
    if shape != Shape.create(Type.PRED, ()):
        raise RuntimeError(f"{user} needs a condition of shape pred[], but got {shape}.")


def _common(what: str, a: Shape, b: Shape) -> Shape:
    if shapes.bounds_of(a) != shapes.bounds_of(b):
        raise RuntimeError(f"{what} must have one shape, but have {a} and {b}.")
    return _covering(a, b)


_RULES: dict[str, Callable[..., Shape]] = {
    "Call": _call,
    "Conditional": _conditional,
    "GetTupleElement": lambda x, index: shapes.elements_of(x)[index],
    "SetDimensionSize": _set_dimension_size,
    "Tuple": lambda *elements: shapes.tuple_of(elements),
    "While": _while,
}
