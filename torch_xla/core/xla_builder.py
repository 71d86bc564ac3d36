"""XLA's operations, for writing a computation by hand. Usually imported as `xb`.

An `Op` holds a tensor, and each operation records the PyTorch ops that mean the same. So a
computation joins the step that calls it, and its function runs again at each call.
"""

import builtins
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, overload

import torch
from torch import Tensor
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch.utils import _pytree as pytree

from torch_xla._internal import devices, unsupported, xla_semantics, xla_windows
from torch_xla._internal.nested import is_on_device
from torch_xla._internal.xla_windows import Padding, Sizes

__getattr__ = unsupported.placeholders(
    __name__,
    "call_jax",
    "computation_from_module_proto",
    "create_builder",
    "create_placeholder_tensor",
    "get_computation_hlo",
    "mkleaf",
    "mkop",
    "mkparam",
)


class Type:
    """XLA's names of the element types."""

    PRED = "pred"
    S8, S16, S32, S64 = "s8", "s16", "s32", "s64"
    U8, U16, U32, U64 = "u8", "u16", "u32", "u64"
    BF16, F16, F32, F64 = "bf16", "f16", "f32", "f64"
    C64, C128 = "c64", "c128"


_XLA_PT_TYPE_MAP: dict[str, torch.dtype] = {
    Type.PRED: torch.bool,
    Type.BF16: torch.bfloat16,
    **{f"s{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"c{bits}": getattr(torch, f"complex{bits}") for bits in (64, 128)},
}


@dataclasses.dataclass(frozen=True)
class Shape:
    """An array's element type and sizes, or else the shapes of a tuple's `elements`."""

    dtype: str = ""
    sizes: tuple[int, ...] = ()
    elements: tuple["Shape", ...] | None = None

    @classmethod
    def create(cls, dtype: str, sizes: Sequence[int], dynamic_dimensions: None = None) -> "Shape":
        if dynamic_dimensions is not None:
            unsupported.refuse("A shape with dynamic dimensions", "Pad to the largest size.")
        Op.to_torch_type(dtype)
        return cls(dtype, tuple(sizes))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def as_scalar(self) -> "Shape":
        return Shape(self.dtype)

    def is_dynamic(self) -> bool:
        return False

    def is_tuple(self) -> bool:
        return self.elements is not None

    def tuple_size(self) -> int:
        return len(self.elements or ())

    def tuple_shape(self, index: int) -> "Shape":
        return (self.elements or ())[index]

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.sizes)}" if self.elements is None else str(self.elements)


mkshape = Shape.create


@dataclasses.dataclass(frozen=True)
class Computation:
    """A function of `Op`s, and the shapes that it takes."""

    name: str
    function: Callable[..., "Op"]
    shapes: tuple[Shape, ...]

    def __call__(self, *ops: "Op") -> "Op":
        if (given := tuple(op.shape() for op in ops)) != self.shapes:
            raise RuntimeError(f"The computation {self.name} takes {self.shapes}, but got {given}.")
        return self.function(*ops)


Function = Callable[..., Any]


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[["Op"], "Op"]:
    return lambda self: Op(function(self.tensor))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[["Op", Any], Any]:
    return lambda self, other: Op(function(*_of_one_type(self, other)))


class Op:
    """An array or a tuple within a computation. The methods are XLA's operations of those names."""

    def __init__(self, op: Any) -> None:
        self.op = op  # A tensor, or a nest of tuples of them.

    @property
    def tensor(self) -> Tensor:
        if not isinstance(self.op, Tensor):
            raise TypeError(f"This operation takes an array, but got the tuple {self.shape()}.")
        return self.op

    def shape(self) -> Shape:
        if isinstance(self.op, Tensor):
            return tensor_shape(self.op)
        return Shape(elements=tuple(Op(element).shape() for element in self.op))

    def builder(self) -> torch.device:
        """Where `scalar`, `constant` and `iota` are to make their arrays."""
        return next((x.device for x in pytree.tree_leaves(self.op)), devices.device())

    def __bool__(self) -> bool:
        raise TypeError("An Op has no value yet. Branch on it with select or conditional.")

    __add__ = _binary(torch.add)
    __sub__ = _binary(torch.sub)
    __mul__ = _binary(torch.mul)
    __truediv__ = _binary(xla_semantics.divide)
    __mod__ = _binary(torch.fmod)
    __pow__ = _binary(torch.pow)
    __matmul__ = _binary(torch.matmul)
    __and__ = _binary(torch.bitwise_and)
    __or__ = _binary(torch.bitwise_or)
    __xor__ = _binary(torch.bitwise_xor)
    __lshift__ = _binary(torch.bitwise_left_shift)
    __eq__ = _binary(torch.eq)
    __ne__ = _binary(torch.ne)
    __lt__ = _binary(torch.lt)
    __le__ = _binary(torch.le)
    __gt__ = _binary(torch.gt)
    __ge__ = _binary(torch.ge)
    atan2 = _binary(torch.atan2)
    max = _binary(torch.maximum)
    min = _binary(torch.minimum)

    __neg__ = _unary(torch.neg)
    __not__ = _unary(torch.bitwise_not)
    acos = _unary(torch.acos)
    asin = _unary(torch.asin)
    atan = _unary(torch.atan)
    ceil = _unary(torch.ceil)
    clz = _unary(xla_semantics.count_leading_zeros)
    conj = _unary(torch.conj_physical)
    cos = _unary(torch.cos)
    cosh = _unary(torch.cosh)
    erf = _unary(torch.erf)
    erfc = _unary(torch.erfc)
    erfinf = _unary(torch.erfinv)  # PyTorch/XLA's spelling.
    exp = _unary(torch.exp)
    expm1 = _unary(torch.expm1)
    floor = _unary(torch.floor)
    imag = _unary(lambda x: x.imag if x.is_complex() else torch.zeros_like(x))
    log = _unary(torch.log)
    log1p = _unary(torch.log1p)
    ones_like = _unary(torch.ones_like)
    real = _unary(torch.real)
    rsqrt = _unary(torch.rsqrt)
    sin = _unary(torch.sin)
    sinh = _unary(torch.sinh)
    sqrt = _unary(torch.sqrt)
    tan = _unary(torch.tan)
    tanh = _unary(torch.tanh)
    zeros_like = _unary(torch.zeros_like)

    def scalar_like(self, value: float) -> "Op":
        return Op(torch.full_like(self.tensor, value))

    def cast(self, to_type: str) -> "Op":
        return Op(self.tensor.to(Op.to_torch_type(to_type)))

    def bitcast(self, to_type: str) -> "Op":
        return Op(xla_semantics.bitcast(self.tensor, Op.to_torch_type(to_type)))

    def clamp(self, min_value: "Op", max_value: "Op") -> "Op":
        return Op(torch.clamp(*_of_one_type(self, min_value, max_value)))

    def select(self, true_value: "Op", false_value: "Op") -> "Op":
        return Op(torch.where(self.tensor, *_of_one_type(true_value, false_value)))

    def reshape(
        self,
        sizes: Sequence[int],
        dimensions: Sequence[int] | None = None,
        inferred_dimension: int | None = None,
    ) -> "Op":
        source = self if dimensions is None else self.transpose(dimensions)
        return Op(source.tensor.reshape(sizes))

    dynamic_reshape = reshape

    def transpose(self, permutation: Sequence[int]) -> "Op":
        return Op(self.tensor.permute(list(permutation)))

    def rev(self, dimensions: Sequence[int]) -> "Op":
        return Op(self.tensor.flip(list(dimensions)))

    def broadcast(self, sizes: Sequence[int]) -> "Op":
        return Op(self.tensor.expand((*sizes, *self.tensor.shape)))

    def broadcast_in_dim(self, sizes: Sequence[int], dimensions: Sequence[int]) -> "Op":
        return Op(xla_semantics.broadcast_in_dim(self.tensor, sizes, dimensions))

    def slice(
        self,
        start_indices: Sequence[int],
        limit_indices: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> "Op":
        dims, result = range(self.tensor.dim()), self
        steps = strides or [1] * len(dims)
        for bounds in zip(start_indices, limit_indices, dims, steps, strict=True):
            result = result.slice_in_dim(*bounds)
        return result

    def slice_in_dim(self, start_index: int, limit_index: int, dimno: int, stride: int = 1) -> "Op":
        if not 0 <= start_index <= limit_index <= self.tensor.size(dimno):
            raise IndexError(
                f"Dimension {dimno} of {self.shape()} has no slice {start_index}:{limit_index}."
            )
        return Op(torch.ops.aten.slice(self.tensor, dimno, start_index, limit_index, stride))

    def dynamic_slice(self, start_indices: Sequence["Op"], slice_sizes: Sequence[int]) -> "Op":
        starts = [start.tensor for start in start_indices]
        return Op(self.tensor[xla_semantics.window(self.tensor, starts, slice_sizes)])

    def dynamic_update_slice(self, update: "Op", start_indices: Sequence["Op"]) -> "Op":
        x, values = _of_one_type(self, update)
        starts = [start.tensor for start in start_indices]
        return Op(x.index_put(xla_semantics.window(x, starts, values.shape), values))

    def pad(self, value: "Op", config: Sequence[Sequence[int]]) -> "Op":
        """`config` has, for each dimension, the padding before, after and between its elements."""
        x, filler = _of_one_type(self, value)
        return Op(xla_semantics.pad(x, filler, config))

    def reduce(self, init_value: "Op", computation: Function, dimensions: Sequence[int]) -> "Op":
        x, first = _of_one_type(self, init_value)
        return Op(xla_semantics.reduce(x, first, _elementwise(computation), dimensions))

    def reduce_all(self, init_value: "Op", computation: Function) -> "Op":
        return self.reduce(init_value, computation, range(self.tensor.dim()))

    def reduce_window(
        self,
        init_value: "Op",
        computation: Function,
        window_dimensions: Sizes,
        window_strides: Sizes,
        padding: Padding = "valid",
    ) -> "Op":
        x, first = _of_one_type(self, init_value)
        window = window_dimensions, window_strides, padding
        return Op(xla_windows.reduce_window(x, first, _elementwise(computation), *window))

    def max_pool(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        batch_dimension: int,
        feature_dimension: int,
        spatial_dimensions: Sizes,
        padding: Padding = "valid",
    ) -> "Op":
        """`kernel_size` and `stride` have an entry for every dimension."""
        x = self.tensor
        least = x.new_full((), -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
        return self.reduce_window(Op(least), Op.max, kernel_size, stride, padding)

    def select_and_scatter(
        self,
        source: "Op",
        init_value: "Op",
        window_dimensions: Sizes,
        window_strides: Sizes,
        select_computation: Function,
        scatter_computation: Function,
        padding: Padding = "valid",
    ) -> "Op":
        x, values, first = _of_one_type(self, source, init_value)
        keeps, combine = _elementwise(select_computation), _elementwise(scatter_computation)
        window = window_dimensions, window_strides, padding
        return Op(xla_windows.select_and_scatter(x, values, first, keeps, combine, window))

    select_and_scatter_with_general_padding = select_and_scatter

    def gather(
        self,
        start_indices: "Op",
        offset_dims: Sizes,
        collapsed_slice_dims: Sizes,
        start_index_map: Sizes,
        index_vector_dim: int,
        indices_are_sorted: bool | None = None,
        *,
        slice_sizes: Sizes,
    ) -> "Op":
        starts = _index_vectors(start_indices, index_vector_dim)
        dims = start_index_map, slice_sizes, collapsed_slice_dims, offset_dims
        return Op(xla_windows.gather(self.tensor, starts, *dims))

    def scatter(
        self,
        scatter_indices: "Op",
        updates: "Op",
        computation: Function,
        update_window_dims: Sizes,
        inserted_window_dims: Sizes,
        scatter_dims_to_operand_dims: Sizes,
        index_vector_dim: int,
        indices_are_sorted: bool | None = None,
        unique_indices: bool | None = None,
    ) -> "Op":
        x, values = _of_one_type(self, updates)
        starts = _index_vectors(scatter_indices, index_vector_dim), scatter_dims_to_operand_dims
        dims = inserted_window_dims, update_window_dims
        return Op(xla_windows.scatter(x, *starts, values, _elementwise(computation), *dims))

    def conv(
        self,
        kernel: "Op",
        window_strides: Sizes,
        feature_group_count: int = 1,
        batch_group_count: int = 1,
        padding: Padding = "valid",
        precision_config: object = None,
    ) -> "Op":
        x, weights = _of_one_type(self, kernel)
        groups = feature_group_count, batch_group_count
        return Op(xla_windows.convolve(x, weights, window_strides, padding, (None, None), *groups))

    def conv_with_general_padding(
        self,
        kernel: "Op",
        window_strides: Sizes,
        padding: Padding,
        feature_group_count: int = 1,
        batch_group_count: int = 1,
        precision_config: object = None,
    ) -> "Op":
        return self.conv(kernel, window_strides, feature_group_count, batch_group_count, padding)

    def conv_with_general_dimensions(
        self, kernel: "Op", window_strides: Sizes, *args: Any, **kwargs: Any
    ) -> "Op":
        """`conv_general`, with the padding after the nine arguments that name dimensions."""
        padding = args[9] if len(args) > 9 else kwargs.pop("padding", "valid")
        return self.conv_general(kernel, window_strides, padding, *args[:9], *args[10:], **kwargs)

    def conv_general(
        self, kernel: "Op", window_strides: Sizes, padding: Padding, *args: Any, **kwargs: Any
    ) -> "Op":
        """`conv_general_dilated`, without the dilations."""
        return self.conv_general_dilated(
            kernel, window_strides, padding, None, None, *args, **kwargs
        )

    def conv_general_dilated(
        self,
        kernel: "Op",
        window_strides: Sizes,
        padding: Padding,
        lhs_dilation: Sizes | None,
        rhs_dilation: Sizes | None,
        input_batch_dimension: int,
        input_feature_dimension: int,
        kernel_input_feature_dimension: int,
        kernel_output_feature_dimension: int,
        output_batch_dimension: int,
        output_feature_dimension: int,
        input_spatial_dimensions: Sizes,
        kernel_spatial_dimensions: Sizes,
        output_spatial_dimensions: Sizes,
        feature_group_count: int = 1,
        batch_group_count: int = 1,
        precision_config: object = None,
    ) -> "Op":
        x, weights = _of_one_type(self, kernel)
        features = kernel_output_feature_dimension, kernel_input_feature_dimension
        result = xla_windows.convolve(
            x.permute(input_batch_dimension, input_feature_dimension, *input_spatial_dimensions),
            weights.permute(*features, *kernel_spatial_dimensions),
            window_strides,
            padding,
            (lhs_dilation, rhs_dilation),
            feature_group_count,
            batch_group_count,
        )
        places = [output_batch_dimension, output_feature_dimension, *output_spatial_dimensions]
        return Op(result.movedim(list(range(result.dim())), places))

    def triangualr_solve(  # PyTorch/XLA's spelling.
        self,
        b: "Op",
        left_side: bool | None = None,
        lower: bool | None = None,
        unit_diagonal: bool | None = None,
        transpose_a: bool | None = None,
    ) -> "Op":
        a, right = _of_one_type(self, b)
        solution = torch.linalg.solve_triangular(
            a.mT if transpose_a else a,
            right,
            upper=bool(lower) == bool(transpose_a),
            left=left_side is None or left_side,
            unitriangular=bool(unit_diagonal),
        )
        return Op(solution)

    def get_dimension_size(self, dimension: int) -> "Op":
        return Op.scalar(self.builder(), self.tensor.size(dimension), Type.S32)

    def get_tuple_element(self, index: int) -> "Op":
        if isinstance(self.op, Tensor):
            raise TypeError(f"Only a tuple has elements, but this is the array {self.shape()}.")
        return Op(self.op[index])

    def conditional(
        self,
        true_operand: "Op",
        false_operand: "Op",
        true_computation: Function,
        false_computation: Function,
    ) -> "Op":
        """Runs one of the computations on its operand. A tuple's elements are passed apart."""
        leaves, structure = pytree.tree_flatten((true_operand.op, false_operand.op))
        outcomes: list[Op] = []

        def branch(index: int, computation: Function) -> Function:
            def run(*arrays: Tensor) -> builtins.tuple[Tensor, ...]:
                operand = Op(pytree.tree_unflatten(arrays, structure)[index])
                outcomes.append(Op.call(computation, [operand]))
                _check_same_shape("The branches of a conditional", outcomes[0], outcomes[-1])
                return _copies(pytree.tree_leaves(outcomes[-1].op))

            return run

        _check_is_predicate("A conditional", self)
        branches = branch(0, true_computation), branch(1, false_computation)
        results = cond_op(self.tensor, *branches, _copies(leaves))
        return _arranged_as(results, outcomes[0])

    def mkconditional(self, ops: Sequence["Op"], true_fn: Function, false_fn: Function) -> "Op":
        return self.conditional(Op.tuple(ops), Op.tuple(ops), true_fn, false_fn)

    def while_loop(self, condition_computation: Function, body_computation: Function) -> "Op":
        """Applies the body to this state for as long as the condition holds."""

        def goes_on(*arrays: Tensor) -> Tensor:
            verdict = Op.call(condition_computation, [_arranged_as(arrays, self)])
            _check_is_predicate("A while loop", verdict)
            return verdict.tensor.clone()

        def advance(*arrays: Tensor) -> builtins.tuple[Tensor, ...]:
            state = Op.call(body_computation, [_arranged_as(arrays, self)])
            _check_same_shape("A loop's state and the result of its body", self, state)
            return _copies(pytree.tree_leaves(state.op))

        first: Any = _copies(pytree.tree_leaves(self.op))
        return _arranged_as(while_loop_op(goes_on, advance, first, ()), self)

    @staticmethod
    def mkwhile(ops: Sequence["Op"], condition_fn: Function, body_fn: Function) -> "Op":
        return Op.tuple(ops).while_loop(condition_fn, body_fn)

    @staticmethod
    def call(computation: Function, ops: Sequence["Op"], builder: object = None) -> "Op":
        """A function, unlike a `Computation`, gets the elements of a lone tuple apart."""
        if not isinstance(computation, Computation) and len(ops) == 1 and ops[0].shape().is_tuple():
            ops = [Op(element) for element in ops[0].op]
        return _as_op(computation(*ops))

    @staticmethod
    def map(
        ops: Sequence["Op"],
        computation: Function,
        dimensions: Sizes,
        static_operands: Sequence["Op"] = (),
        builder: object = None,
    ) -> "Op":
        result = _elementwise(computation)(*(op.tensor for op in (*ops, *static_operands)))
        return Op(result.expand(ops[0].tensor.shape))

    @staticmethod
    def sort(
        ops: Sequence["Op"],
        comparator: Function,
        dimension: int | None = None,
        is_stable: bool | None = None,
    ) -> "Op":
        """It is always stable. Several arrays give a tuple."""
        if len({op.tensor.shape for op in ops}) != 1:
            raise RuntimeError(f"Arrays to sort need equal sizes: {Op.tuple(ops).shape()}.")
        dim = -1 if dimension is None else dimension
        arrays = xla_semantics.sort([op.tensor for op in ops], _elementwise(comparator), dim)
        return Op(arrays[0] if len(arrays) == 1 else tuple(arrays))

    @staticmethod
    def concat_in_dim(ops: Sequence["Op"], dimension: int, builder: object = None) -> "Op":
        return Op(torch.cat(_of_one_type(*ops), dimension))

    @staticmethod
    def constant(builder: torch.device, value: Tensor) -> "Op":
        return Op(value.to(builder))

    @staticmethod
    def scalar(builder: torch.device, value: float, dtype: str | None = None) -> "Op":
        return Op(torch.full((), value, dtype=Op.to_torch_type(dtype), device=builder))

    @staticmethod
    def zero(builder: torch.device, dtype: str | None = None) -> "Op":
        return Op.scalar(builder, 0, dtype)

    @staticmethod
    def one(builder: torch.device, dtype: str | None = None) -> "Op":
        return Op.scalar(builder, 1, dtype)

    @staticmethod
    def iota(builder: torch.device, shape: Shape, iota_dimension: int) -> "Op":
        line = Op(torch.arange(shape.sizes[iota_dimension], device=builder)).cast(shape.dtype)
        return line.broadcast_in_dim(shape.sizes, [iota_dimension])

    @staticmethod
    def to_torch_type(dtype: str | None) -> torch.dtype:
        if dtype is not None and dtype not in _XLA_PT_TYPE_MAP:
            raise ValueError(f"{dtype!r} is no element type. Use one of {list(_XLA_PT_TYPE_MAP)}.")
        return _XLA_PT_TYPE_MAP[dtype or Type.F32]

    @staticmethod
    def from_torch_type(dtype: torch.dtype) -> str:
        for name, known in _XLA_PT_TYPE_MAP.items():
            if known == dtype:
                return name
        raise ValueError(f"xla_builder has no element type for {dtype}.")

    @staticmethod
    def tuple(ops: Sequence["Op"], builder: object = None) -> "Op":
        return Op(tuple(_as_op(op).op for op in ops))

    def build(self, *_: object, **__: object) -> NoReturn:
        unsupported.refuse("Op.build", "Use create_computation.")

    def set_dimension_size(self, size: "Op", dimension: int) -> NoReturn:
        unsupported.refuse("Op.set_dimension_size", "Pad to the largest size, and mask.")


@overload
def tensor_shape(tensor: Tensor, device: str = "") -> Shape: ...
@overload
def tensor_shape(tensor: Sequence[Tensor], device: str = "") -> list[Shape]: ...
def tensor_shape(tensor: Tensor | Sequence[Tensor], device: str = "") -> Shape | list[Shape]:
    """The shape of a tensor, or those of several."""
    if isinstance(tensor, Tensor):
        return Shape(Op.from_torch_type(tensor.dtype), tuple(tensor.shape))
    if not isinstance(tensor, (list, tuple)):
        raise TypeError(f"Expected a tensor, but got {tensor!r}. Pass other values by keyword.")
    return [tensor_shape(each) for each in tensor]


def create_computation(
    name: str, fn: Function, shapes: Sequence[Shape], **kwargs: Any
) -> Computation:
    """`fn`, for `Op`s of these shapes. It also gets `kwargs`."""
    return Computation(name, lambda *ops: _as_op(fn(*ops, **kwargs)), tuple(shapes))


def xla_computation_as_func(
    computation: Computation, name: str | None = None
) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """A function from a list of tensors on the device to a list of new ones, with no gradients."""

    def run(tensors: Sequence[Tensor]) -> list[Tensor]:
        if not tensors or not all(map(is_on_device, tensors)):
            raise RuntimeError(f"{name or computation.name} takes one or more tensors on 'xla'.")
        with torch.no_grad(), torch.autocast("xla", enabled=False):
            return list(_copies(pytree.tree_leaves(computation(*map(Op, tensors)).op)))

    return run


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
    """Makes a function of tensors from one of `Op`s. Its arguments and results may be nested."""

    def __init__(self, xla_func: Function) -> None:
        self._function = xla_func

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        flat = FlattenedInputFunc(self._function)
        tensors = flat.preprocess(args, kwargs)
        shapes = tensor_shape(tensors)
        computation = create_computation("XlaCallable", lambda *ops: flat.flat_call(ops), shapes)
        return flat.postprocess(xla_computation_as_func(computation)(tensors))


def _as_op(result: Any) -> Op:
    if isinstance(result, (tuple, list)):
        return Op.tuple(result)
    if not isinstance(result, Op):
        raise TypeError(f"Expected an Op, but got {type(result).__name__}. See Op.scalar.")
    return result


def _elementwise(computation: Function) -> Callable[..., Tensor]:
    """A computation on scalars, which is given many elements at once."""
    function = computation.function if isinstance(computation, Computation) else computation
    return lambda *arrays: _as_op(function(*map(Op, arrays))).tensor


def _index_vectors(indices: Op, dim: int) -> Tensor:
    """With the vectors along the last dimension."""
    x = indices.tensor
    return x.unsqueeze(-1) if dim == x.dim() else x.movedim(dim, -1)


def _of_one_type(*ops: Op) -> list[Tensor]:
    tensors = [_as_op(op).tensor for op in ops]
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise RuntimeError(
            f"The operands {tensor_shape(tensors)} differ in element type. Convert them with cast."
        )
    return tensors


def _copies(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """PyTorch's loops and branches take no aliases, and need each layout to stay the same."""
    return tuple(x.clone(memory_format=torch.contiguous_format) for x in tensors)


def _arranged_as(arrays: Sequence[Tensor], model: Op) -> Op:
    return Op(pytree.tree_unflatten(arrays, pytree.tree_structure(model.op)))


def _check_is_predicate(user: str, op: Op) -> None:
    if op.shape() != Shape(Type.PRED):
        raise RuntimeError(f"{user} needs a condition of shape pred[], but got {op.shape()}.")


def _check_same_shape(what: str, a: Op, b: Op) -> None:
    if a.shape() != b.shape():
        raise RuntimeError(f"{what} must have one shape, but have {a.shape()} and {b.shape()}.")
