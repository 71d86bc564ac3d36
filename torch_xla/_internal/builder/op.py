"""`Op`, whose methods add XLA's operations to a builder."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal.builder import graph, shapes
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.nodes import Builder, Call, Node
from torch_xla._internal.builder.shapes import Shape
from torch_xla._internal.builder.windows import Padding, Sizes

Function = Callable[..., Any]
Body = Computation | Function


def _method(name: str) -> Callable[..., Any]:
    """It has the arguments of that operation in `operations.py`."""
    return lambda *args, **kwargs: _apply(name, args, kwargs)


class Op:
    """An array or a tuple within a computation. The methods are XLA's operations of those names."""

    def __init__(self, op: Node) -> None:
        self.op = op

    def shape(self) -> Shape:
        return self.op.shape

    def builder(self) -> Builder:
        return self.op.builder

    def build(self, name: str) -> Computation:
        """The computation of this result from all of its builder's parameters."""
        return graph.build(name, self.op)

    def __bool__(self) -> bool:
        raise TypeError("An Op has no value yet. Branch on it with select or conditional.")

    __add__ = _method("Add")
    __sub__ = _method("Sub")
    __mul__ = _method("Mul")
    __truediv__ = _method("Div")
    __mod__ = _method("Rem")
    __pow__ = _method("Pow")
    __matmul__ = _method("Dot")
    __neg__ = _method("Neg")
    __not__ = _method("Not")
    __and__ = _method("And")
    __or__ = _method("Or")
    __xor__ = _method("Xor")
    __lshift__ = _method("ShiftLeft")
    __rshift__ = _method("ShiftRight")
    __eq__ = _method("Eq")
    __ne__ = _method("Ne")
    __lt__ = _method("Lt")
    __le__ = _method("Le")
    __gt__ = _method("Gt")
    __ge__ = _method("Ge")

    acos = _method("Acos")
    asin = _method("Asin")
    atan = _method("Atan")
    atan2 = _method("Atan2")
    bitcast = _method("BitcastConvert")
    cast = _method("Convert")
    ceil = _method("Ceil")
    clamp = _method("Clamp")
    clz = _method("Clz")
    conj = _method("Conj")
    cos = _method("Cos")
    cosh = _method("Cosh")
    erf = _method("Erf")
    erfc = _method("Erfc")
    erfinf = _method("ErfInv")  # PyTorch/XLA's spelling.
    exp = _method("Exp")
    expm1 = _method("Expm1")
    floor = _method("Floor")
    imag = _method("Imag")
    log = _method("Log")
    log1p = _method("Log1p")
    max = _method("Max")
    min = _method("Min")
    real = _method("Real")
    rsqrt = _method("Rsqrt")
    select = _method("Select")
    sin = _method("Sin")
    sinh = _method("Sinh")
    sqrt = _method("Sqrt")
    tan = _method("Tan")
    tanh = _method("Tanh")

    broadcast = _method("Broadcast")
    broadcast_in_dim = _method("BroadcastInDim")
    conv = _method("Conv")
    conv_general = _method("ConvGeneral")
    conv_general_dilated = _method("ConvGeneralDilated")
    conv_with_general_dimensions = _method("ConvWithGeneralDimensions")
    conv_with_general_padding = _method("ConvWithGeneralPadding")
    dynamic_reshape = _method("DynamicReshape")
    dynamic_slice = _method("DynamicSlice")
    dynamic_update_slice = _method("DynamicUpdateSlice")
    gather = _method("Gather")
    get_dimension_size = _method("GetDimensionSize")
    get_tuple_element = _method("GetTupleElement")
    max_pool = _method("MaxPool")
    pad = _method("Pad")
    reshape = _method("Reshape")
    rev = _method("Rev")
    set_dimension_size = _method("SetDimensionSize")
    slice = _method("Slice")
    slice_in_dim = _method("SliceInDim")
    transpose = _method("Transpose")
    triangualr_solve = _method("TriangularSolve")  # PyTorch/XLA's spelling.

    to_torch_type = staticmethod(shapes.to_torch_type)
    from_torch_type = staticmethod(shapes.from_torch_type)

    def scalar_like(self, value: float) -> "Op":
        scalar = Op.scalar(self.builder(), value, self.shape().dtype)
        return _apply("Broadcast", [scalar, self.shape().sizes])

    def zeros_like(self) -> "Op":
        return self.scalar_like(0)

    def ones_like(self) -> "Op":
        return self.scalar_like(1)

    def reduce(self, init_value: "Op", computation: Body, dimensions: Sizes) -> "Op":
        return _apply("Reduce", [self, init_value, _on_pairs(computation, self), dimensions])

    def reduce_all(self, init_value: "Op", computation: Body) -> "Op":
        return _apply("ReduceAll", [self, init_value, _on_pairs(computation, self)])

    def reduce_window(
        self,
        init_value: "Op",
        computation: Body,
        window_dimensions: Sizes,
        window_strides: Sizes,
        padding: Padding = "valid",
    ) -> "Op":
        window = window_dimensions, window_strides, padding
        return _apply("ReduceWindow", [self, init_value, _on_pairs(computation, self), *window])

    def select_and_scatter(
        self,
        source: "Op",
        init_value: "Op",
        window_dimensions: Sizes,
        window_strides: Sizes,
        select_computation: Body,
        scatter_computation: Body,
        padding: Padding = "valid",
    ) -> "Op":
        window = window_dimensions, window_strides
        bodies = _on_pairs(select_computation, self), _on_pairs(scatter_computation, self)
        return _apply("SelectAndScatter", [self, source, init_value, *window, *bodies, padding])

    select_and_scatter_with_general_padding = select_and_scatter

    def scatter(
        self, scatter_indices: "Op", updates: "Op", computation: Body, *args: Any, **kwargs: Any
    ) -> "Op":
        combine = _on_pairs(computation, self)
        return _apply("Scatter", [self, scatter_indices, updates, combine, *args], kwargs)

    def conditional(
        self,
        true_operand: "Op",
        false_operand: "Op",
        true_computation: Body,
        false_computation: Body,
    ) -> "Op":
        """Runs one of the computations on its operand."""
        if_true = Op.make_computation("true_branch", true_computation, [true_operand])
        if_false = Op.make_computation("false_branch", false_computation, [false_operand])
        return _apply("Conditional", [self, true_operand, false_operand, if_true, if_false])

    def mkconditional(self, ops: Sequence["Op"], true_fn: Body, false_fn: Body) -> "Op":
        return self.conditional(Op.tuple(ops), Op.tuple(ops), true_fn, false_fn)

    def while_loop(self, condition_computation: Body, body_computation: Body) -> "Op":
        """Applies the body to this state for as long as the condition holds."""
        condition = Op.make_computation("condition", condition_computation, [self])
        body = Op.make_computation("body", body_computation, [self])
        return _apply("While", [self, condition, body])

    @staticmethod
    def mkwhile(ops: Sequence["Op"], condition_fn: Body, body_fn: Body) -> "Op":
        return Op.tuple(ops).while_loop(condition_fn, body_fn)

    @staticmethod
    def wrap_function(fn: Function) -> Callable[..., "Op"]:
        """`fn` gets the elements of a lone tuple apart, and may give a list for a tuple."""

        def wrapped(*ops: Op, **kwargs: Any) -> Op:
            if len(ops) == 1 and ops[0].shape().is_tuple():
                count = ops[0].shape().tuple_size()
                return _as_op(fn(*builtins.map(ops[0].get_tuple_element, range(count)), **kwargs))
            return _as_op(fn(*ops, **kwargs))

        return wrapped

    @staticmethod
    def make_computation(
        name: str, computation: Body, args_or_shapes: Sequence["Op | Shape"], **kwargs: Any
    ) -> Computation:
        """Builds a function, by way of `wrap_function`. A computation stays as it is."""
        if isinstance(computation, Computation):
            return computation
        given = [x if isinstance(x, Shape) else _as_op(x).shape() for x in args_or_shapes]
        return create_computation(name, Op.wrap_function(computation), given, **kwargs)

    @staticmethod
    def call(computation: Body, ops: Sequence["Op"], builder: Builder | None = None) -> "Op":
        callee = Op.make_computation("call", computation, ops)
        return _apply("Call", ops, {"computation": callee}, builder)

    @staticmethod
    def map(
        ops: Sequence["Op"],
        computation: Body,
        dimensions: Sizes,
        static_operands: Sequence["Op"] = (),
        builder: Builder | None = None,
    ) -> "Op":
        scalars = [op.shape().as_scalar() for op in (*ops, *static_operands)]
        each = Op.make_computation("map", computation, scalars)
        return mkop(
            "Map", ops, computation=each, dimensions=dimensions, static_operands=static_operands
        )

    @staticmethod
    def sort(
        ops: Sequence["Op"],
        comparator: Body,
        dimension: int | None = None,
        is_stable: bool | None = None,
    ) -> "Op":
        """It is always stable. Several arrays give a tuple."""
        return mkop("Sort", ops, comparator=_on_pairs(comparator, *ops), dimension=dimension)

    @staticmethod
    def concat_in_dim(ops: Sequence["Op"], dimension: int, builder: Builder | None = None) -> "Op":
        return _apply("ConcatInDim", ops, {"dimension": dimension}, builder)

    @staticmethod
    def constant(builder: Builder, value: torch.Tensor) -> "Op":
        return mkleaf("Constant", builder, value=value)

    @staticmethod
    def scalar(builder: Builder, value: float, dtype: str | None = None) -> "Op":
        number = torch.tensor(value, dtype=Op.to_torch_type(dtype), device="cpu")
        return Op.constant(builder, number)

    @staticmethod
    def zero(builder: Builder, dtype: str | None = None) -> "Op":
        return Op.scalar(builder, 0, dtype)

    @staticmethod
    def one(builder: Builder, dtype: str | None = None) -> "Op":
        return Op.scalar(builder, 1, dtype)

    @staticmethod
    def iota(builder: Builder, shape: Shape, iota_dimension: int) -> "Op":
        return mkleaf("Iota", builder, shape=shape.shape, iota_dimension=iota_dimension)

    @staticmethod
    def tuple(ops: Sequence["Op"], builder: Builder | None = None) -> "Op":
        return _apply("Tuple", [_as_op(op) for op in ops], {}, builder)


def create_builder(name: str) -> Builder:
    """Where the `Op`s of one computation are collected."""
    return Builder(name)


def mkparam(builder: Builder, param_no: int, shape: Shape) -> Op:
    """The computation's parameter of this number. They count from 0."""
    if not isinstance(shape, Shape):
        raise TypeError(f"Expected a Shape, but got {shape!r}. See mkshape and tensor_shape.")
    return Op(graph.add_parameter(builder, param_no, shape))


def mkop(name: str, ops: Sequence[Node | Op], builder: Builder | None = None, **kwargs: Any) -> Op:
    """XLA's operation of this name, such as "Reshape". `kwargs` are its attributes."""
    return _apply(name, ops, kwargs, builder)


def mkleaf(name: str, builder: Builder, **kwargs: Any) -> Op:
    """An operation without operands: "Constant" or "Iota"."""
    return _apply(name, (), kwargs, builder)


def create_computation(
    name: str, fn: Function, shapes: Sequence[Shape], **kwargs: Any
) -> Computation:
    """Calls `fn` once, with a parameter for each shape and with `kwargs`, and builds its result."""
    builder = create_builder(name)
    root = _as_op(fn(*(mkparam(builder, *each) for each in enumerate(shapes)), **kwargs))
    if root.builder() is not builder:
        raise RuntimeError(f"{name} gives an Op of another builder, {root.builder().name}.")
    return root.build(name)


def _apply(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    builder: Builder | None = None,
) -> Op:
    call = Call(name, *pytree.tree_map_only(Op, lambda x: x.op, (list(args), kwargs or {})))
    builder = builder or next((x.builder for x in call.operands()), None)
    if not isinstance(builder, Builder):
        raise TypeError(f"{name} needs an Op or a builder, but got {builder!r}.")
    return Op(graph.add_node(builder, call))


def _as_op(result: Any) -> Op:
    if isinstance(result, (tuple, list)):
        return Op.tuple(result)
    if not isinstance(result, Op):
        raise TypeError(f"Expected an Op, but got {type(result).__name__}. See Op.scalar.")
    return result


def _on_pairs(body: Body, *ops: Op) -> Computation:
    """It takes two elements of the first array, two of the next, and so on."""
    scalars = [op.shape().as_scalar() for op in ops for _ in range(2)]
    return Op.make_computation(getattr(body, "__name__", "function"), body, scalars)
