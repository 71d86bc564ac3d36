"""XLA's operations on tensors, by the names that `mkop` takes.

Each takes its operands and then its attributes, which have the names that PyTorch/XLA gives them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_xla._internal.builder import control, convolutions, semantics, windows
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.semantics import of_one_type
from torch_xla._internal.builder.shapes import Shape, Value, shape_of, to_torch_type
from torch_xla._internal.builder.windows import Padding, Sizes
from torch_xla._internal.export import constants

Operation = Callable[..., Value]


def constant(device: torch.device, value: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"A constant is made of a tensor, not of {value!r}. See Op.scalar.")
    if value.dim() == 0:
        return torch.full((), value.item(), dtype=value.dtype, device=device)
    return constants.on_device(value, device)


def iota(device: torch.device, shape: Any, iota_dimension: int) -> Tensor:
    array = Shape(shape)
    line = torch.arange(array.sizes[iota_dimension], device=device).to(to_torch_type(array.dtype))
    return semantics.broadcast_in_dim(line, array.sizes, [iota_dimension])


def dot(x: Tensor, rhs: Tensor, precision_config: object = None) -> Tensor:
    return torch.matmul(*of_one_type(x, rhs))


def select(x: Tensor, true_value: Tensor, false_value: Tensor) -> Tensor:
    of_one_type(true_value, false_value)
    return torch.where(x, true_value, false_value)


def reshape(
    x: Tensor, sizes: Sizes, dimensions: Sizes | None = None, inferred_dimension: int | None = None
) -> Tensor:
    return (x if dimensions is None else x.permute(list(dimensions))).reshape(sizes)


def slice_all(
    x: Tensor, start_indices: Sizes, limit_indices: Sizes, strides: Sizes | None = None
) -> Tensor:
    steps = strides or [1] * x.dim()
    for bounds in zip(start_indices, limit_indices, range(x.dim()), steps, strict=True):
        x = slice_in_dim(x, *bounds)
    return x


def slice_in_dim(
    x: Tensor, start_index: int, limit_index: int, dimno: int, stride: int = 1
) -> Tensor:
    if not 0 <= start_index <= limit_index <= x.size(dimno):
        raise IndexError(
            f"Dimension {dimno} of {shape_of(x)} has no slice {start_index}:{limit_index}."
        )
    part: Tensor = torch.ops.aten.slice(x, dimno, start_index, limit_index, stride)
    return part


def dynamic_slice(x: Tensor, start_indices: Sequence[Tensor], slice_sizes: Sizes) -> Tensor:
    return x[semantics.window(x, of_one_type(*start_indices), slice_sizes)]


def dynamic_update_slice(x: Tensor, update: Tensor, start_indices: Sequence[Tensor]) -> Tensor:
    of_one_type(x, update)
    index = semantics.window(x, of_one_type(*start_indices), update.shape)
    return x.index_put(index, update) if index else update


def pad(x: Tensor, value: Tensor, config: Sequence[Sizes]) -> Tensor:
    """`config` has, for each dimension, the padding before, after and between its elements."""
    of_one_type(x, value)
    return semantics.pad(x, value, config)


def reduce(x: Tensor, init_value: Tensor, computation: Computation, dimensions: Sizes) -> Tensor:
    of_one_type(x, init_value)
    return semantics.reduce(x, init_value, computation.on_elements, dimensions)


def reduce_all(x: Tensor, init_value: Tensor, computation: Computation) -> Tensor:
    return reduce(x, init_value, computation, range(x.dim()))


def reduce_window(
    x: Tensor,
    init_value: Tensor,
    computation: Computation,
    window_dimensions: Sizes,
    window_strides: Sizes,
    padding: Padding = "valid",
) -> Tensor:
    of_one_type(x, init_value)
    window = window_dimensions, window_strides, padding
    return windows.reduce_window(x, init_value, computation.on_elements, *window)


def max_pool(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    batch_dimension: int,
    feature_dimension: int,
    spatial_dimensions: Sizes,
    padding: Padding = "valid",
) -> Tensor:
    """`kernel_size` and `stride` have an entry for every dimension."""
    least = x.new_full((), -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
    return windows.reduce_window(x, least, torch.maximum, kernel_size, stride, padding)


def select_and_scatter(
    x: Tensor,
    source: Tensor,
    init_value: Tensor,
    window_dimensions: Sizes,
    window_strides: Sizes,
    select_computation: Computation,
    scatter_computation: Computation,
    padding: Padding = "valid",
) -> Tensor:
    of_one_type(x, source, init_value)
    keeps, window = select_computation.on_elements, (window_dimensions, window_strides, padding)
    return windows.select_and_scatter(x, source, init_value, keeps, scatter_computation, window)


def gather(
    x: Tensor,
    start_indices: Tensor,
    offset_dims: Sizes,
    collapsed_slice_dims: Sizes,
    start_index_map: Sizes,
    index_vector_dim: int,
    indices_are_sorted: bool | None = None,
    *,
    slice_sizes: Sizes,
) -> Tensor:
    starts = _index_vectors(start_indices, index_vector_dim)
    dims = start_index_map, slice_sizes, collapsed_slice_dims, offset_dims
    return windows.gather(x, starts, *dims)


def scatter(
    x: Tensor,
    scatter_indices: Tensor,
    updates: Tensor,
    computation: Computation,
    update_window_dims: Sizes,
    inserted_window_dims: Sizes,
    scatter_dims_to_operand_dims: Sizes,
    index_vector_dim: int,
    indices_are_sorted: bool | None = None,
    unique_indices: bool | None = None,
) -> Tensor:
    of_one_type(x, updates)
    starts = _index_vectors(scatter_indices, index_vector_dim), scatter_dims_to_operand_dims
    dims = inserted_window_dims, update_window_dims
    return windows.scatter(x, *starts, updates, computation, *dims)


def _index_vectors(indices: Tensor, dim: int) -> Tensor:
    """With the vectors along the last dimension."""
    return indices.unsqueeze(-1) if dim == indices.dim() else indices.movedim(dim, -1)


def triangular_solve(
    x: Tensor,
    b: Tensor,
    left_side: bool | None = None,
    lower: bool | None = None,
    unit_diagonal: bool | None = None,
    transpose_a: bool | None = None,
) -> Tensor:
    of_one_type(x, b)
    solution: Tensor = torch.linalg.solve_triangular(
        x.mT if transpose_a else x,
        b,
        upper=bool(lower) == bool(transpose_a),
        left=left_side is None or left_side,
        unitriangular=bool(unit_diagonal),
    )
    return solution


def map_elements(
    *arrays: Tensor,
    computation: Computation,
    dimensions: Sizes,
    static_operands: Sequence[Tensor] = (),
) -> Tensor:
    return computation.on_elements(*arrays, *static_operands)


def sort(
    *arrays: Tensor,
    comparator: Computation,
    dimension: int | None = None,
    is_stable: bool | None = None,
) -> Value:
    if len({x.shape for x in arrays}) != 1:
        raise RuntimeError(f"Arrays to sort need equal sizes: {shape_of(arrays)}.")
    results = semantics.sort(arrays, comparator.on_elements, -1 if dimension is None else dimension)
    return results[0] if len(results) == 1 else tuple(results)


def set_dimension_size(x: Tensor, size: Tensor, dimension: int) -> Tensor:
    """The host reads `size`."""
    if not 0 <= (length := int(size)) <= x.size(dimension):
        raise IndexError(f"Dimension {dimension} of {shape_of(x)} cannot get the size {length}.")
    return x.narrow(dimension, 0, length)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Operation:
    return lambda x, other: function(*of_one_type(x, other))


_SAME_IN_TORCH = """Abs Acos Asin Atan Ceil Cos Cosh Erf Erfc ErfInv Exp Expm1 Floor Log Log1p Neg
Real Rsqrt Sin Sinh Sqrt Square Tan Tanh"""
_BINARY_AND_SAME_IN_TORCH = "Add Atan2 Eq Ge Gt Le Lt Mul Ne Pow Sub"

ELEMENTWISE: dict[str, Operation] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_IN_TORCH.split()},
    **{name: _binary(getattr(torch, name.lower())) for name in _BINARY_AND_SAME_IN_TORCH.split()},
    "And": _binary(torch.bitwise_and),
    "Clamp": lambda x, min_value, max_value: torch.clamp(*of_one_type(x, min_value, max_value)),
    "Clz": semantics.count_leading_zeros,
    "Conj": torch.conj_physical,
    "Convert": lambda x, to_type: x.to(to_torch_type(to_type)),
    "Div": _binary(semantics.divide),
    "Imag": lambda x: x.imag if x.is_complex() else torch.zeros_like(x),
    "Map": map_elements,
    "Max": _binary(torch.maximum),
    "Min": _binary(torch.minimum),
    "Not": torch.bitwise_not,
    "Or": _binary(torch.bitwise_or),
    "Rem": _binary(semantics.remainder),
    "Select": select,
    "ShiftLeft": _binary(torch.bitwise_left_shift),
    "ShiftRight": _binary(torch.bitwise_right_shift),
    "ShifRight": _binary(torch.bitwise_right_shift),  # PyTorch/XLA's spelling.
    "Xor": _binary(torch.bitwise_xor),
}
LEAVES: dict[str, Operation] = {"Constant": constant, "Iota": iota}
"""These take a device in place of operands."""
ON_TUPLES: dict[str, Operation] = {
    "Call": lambda *arguments, computation: computation.run(*arguments),
    "Conditional": control.conditional,
    "GetTupleElement": lambda x, index: x[index],
    "Tuple": lambda *elements: elements,
    "While": control.while_loop,
}
OPERATIONS: dict[str, Operation] = {
    **ELEMENTWISE,
    **LEAVES,
    **ON_TUPLES,
    "BitcastConvert": lambda x, to_type: semantics.bitcast(x, to_torch_type(to_type)),
    "Broadcast": lambda x, sizes: x.expand((*sizes, *x.shape)),
    "BroadcastInDim": semantics.broadcast_in_dim,
    "ConcatInDim": lambda *arrays, dimension: torch.cat(of_one_type(*arrays), dimension),
    "Conv": convolutions.conv,
    "ConvGeneral": convolutions.general,
    "ConvGeneralDilated": convolutions.general_dilated,
    "ConvWithGeneralDimensions": convolutions.with_general_dimensions,
    "ConvWithGeneralPadding": convolutions.with_general_padding,
    "Dot": dot,
    "DynamicReshape": reshape,
    "DynamicSlice": dynamic_slice,
    "DynamicUpdateSlice": dynamic_update_slice,
    "Gather": gather,
    "GetDimensionSize": lambda x, dimension: x.new_full((), x.size(dimension), dtype=torch.int32),
    "MaxPool": max_pool,
    "Pad": pad,
    "Reduce": reduce,
    "ReduceAll": reduce_all,
    "ReduceWindow": reduce_window,
    "Reshape": reshape,
    "Rev": lambda x, dimensions: x.flip(list(dimensions)),
    "Scatter": scatter,
    "SelectAndScatter": select_and_scatter,
    "SelectAndScatterWithGeneralPadding": select_and_scatter,
    "SetDimensionSize": set_dimension_size,
    "Slice": slice_all,
    "SliceInDim": slice_in_dim,
    "Sort": sort,
    "Transpose": lambda x, permutation: x.permute(list(permutation)),
    "TriangularSolve": triangular_solve,
}
