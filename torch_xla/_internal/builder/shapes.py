"""XLA's element types and shapes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import torch
from torch import Tensor

Value = Any
"""What has a shape: a tensor, or a nest of tuples of them."""


class Type:
    """XLA's names of the element types."""

    PRED = "pred"
    S8, S16, S32, S64 = "s8", "s16", "s32", "s64"
    U8, U16, U32, U64 = "u8", "u16", "u32", "u64"
    BF16, F16, F32, F64 = "bf16", "f16", "f32", "f64"
    C64, C128 = "c64", "c128"


DTYPES: dict[str, torch.dtype] = {
    Type.PRED: torch.bool,
    Type.BF16: torch.bfloat16,
    **{f"s{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"c{bits}": getattr(torch, f"complex{bits}") for bits in (64, 128)},
}


def to_torch_type(dtype: str | None) -> torch.dtype:
    if dtype is not None and dtype not in DTYPES:
        raise ValueError(f"{dtype!r} is no element type. Use one of {list(DTYPES)}.")
    return DTYPES[dtype or Type.F32]


def from_torch_type(dtype: torch.dtype) -> str:
    for name, known in DTYPES.items():
        if known == dtype:
            return name
    raise ValueError(f"xla_builder has no element type for {dtype}.")


class Shape:
    """An array's element type and sizes, or a tuple's shapes. A dynamic size is an upper bound.

    Attributes:
        shape: A dict of "type", "sizes" and perhaps "dynamic_dimensions", or a tuple of such.
    """

    def __init__(self, shape: Any) -> None:
        self.shape = shape

    @classmethod
    def create(
        cls, dtype: str, sizes: Sequence[int], dynamic_dimensions: Sequence[bool] | None = None
    ) -> "Shape":
        """`dynamic_dimensions` has a bool for each dimension."""
        to_torch_type(dtype)
        if any(size < 0 for size in sizes):
            raise ValueError(f"A shape cannot have the sizes {list(sizes)}.")
        shape = {"type": dtype, "sizes": tuple(sizes)}
        if dynamic_dimensions is None:
            return cls(shape)
        if len(dynamic_dimensions) != len(sizes):
            raise ValueError(
                f"dynamic_dimensions needs a bool for each of {list(sizes)}, but is "
                f"{list(dynamic_dimensions)}."
            )
        return cls(shape | {"dynamic_dimensions": tuple(map(bool, dynamic_dimensions))})

    @property
    def dtype(self) -> str:
        return str(self._array["type"])

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self._array["sizes"])

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def dynamic_dimensions(self) -> tuple[bool, ...] | None:
        return self._array.get("dynamic_dimensions")

    def is_dynamic(self) -> bool:
        return any(any(array.dynamic_dimensions or ()) for array in arrays_of(self))

    def as_scalar(self) -> "Shape":
        return Shape.create(self.dtype, ())

    def is_tuple(self) -> bool:
        return isinstance(self.shape, (list, tuple))

    def tuple_size(self) -> int:
        return len(elements_of(self))

    def tuple_shape(self, index: int) -> Any:
        """An element's `shape`."""
        return elements_of(self)[index].shape

    @property
    def _array(self) -> dict[str, Any]:
        if self.is_tuple():
            raise TypeError(f"Expected an array, but got the tuple {self}.")
        return dict(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        if self.is_tuple():
            return str(elements_of(self))
        sizes = (f"{'<=' * is_dynamic}{size}" for size, is_dynamic in dimensions_of(self))
        return f"{self.dtype}[{', '.join(sizes)}]"


def tuple_of(shapes: Sequence[Shape]) -> Shape:
    return Shape(tuple(each.shape for each in shapes))


def elements_of(shape: Shape) -> tuple[Shape, ...]:
    if not shape.is_tuple():
        raise TypeError(f"Only a tuple has elements, but this is the array {shape}.")
    return tuple(map(Shape, shape.shape))


def arrays_of(shape: Shape) -> list[Shape]:
    """The leaves of a nest of tuples."""
    if not shape.is_tuple():
        return [shape]
    return [array for element in elements_of(shape) for array in arrays_of(element)]


def dimensions_of(array: Shape) -> list[tuple[int, bool]]:
    """Each size, and whether it is dynamic."""
    return list(zip(array.sizes, array.dynamic_dimensions or [False] * array.rank, strict=True))


def nest_like(shape: Shape, make: Callable[[Shape], Any]) -> Any:
    """Tuples where the shape has them, around what `make` gives for each array in turn."""
    if not shape.is_tuple():
        return make(shape)
    return tuple(nest_like(element, make) for element in elements_of(shape))


def nested(leaves: Iterable[Any], shape: Shape) -> Any:
    """The leaves, in the shape's tuples."""
    remaining = iter(leaves)
    return nest_like(shape, lambda _: next(remaining))


def bounds_of(shape: Shape) -> Shape:
    """The static shape of the largest sizes. Shapes with equal bounds can stand for one another."""
    return Shape(nest_like(shape, lambda array: Shape.create(array.dtype, array.sizes).shape))


def example_of(shape: Shape, shrink: Callable[[int], int] = int) -> Value:
    """On the device "meta". `shrink` gives a dynamic size from its bound."""

    def make(array: Shape) -> Tensor:
        sizes = [shrink(size) if is_dynamic else size for size, is_dynamic in dimensions_of(array)]
        return torch.empty(sizes, dtype=to_torch_type(array.dtype), device="meta")

    return nest_like(shape, make)


def shape_of(value: Value) -> Shape:
    if isinstance(value, Tensor):
        return Shape.create(from_torch_type(value.dtype), value.shape)
    return tuple_of([shape_of(element) for element in value])


@overload
def tensor_shape(tensor: Tensor, device: str = "") -> Shape: ...
@overload
def tensor_shape(tensor: Sequence[Tensor], device: str = "") -> list[Shape]: ...
def tensor_shape(tensor: Tensor | Sequence[Tensor], device: str = "") -> Shape | list[Shape]:
    """The shape of a tensor, or those of several."""
    if isinstance(tensor, Tensor):
        return shape_of(tensor)
    if not isinstance(tensor, (list, tuple)):
        raise TypeError(f"Expected a tensor, but got {tensor!r}. Pass other values by keyword.")
    return [tensor_shape(each) for each in tensor]
