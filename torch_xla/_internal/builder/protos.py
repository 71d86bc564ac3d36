"""Reads the signature of an `HloModuleProto`, and gives it one that PJRT can call."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from torch_xla._internal.builder import shapes
from torch_xla._internal.builder.shapes import Shape
from torch_xla._internal.protobuf import field, integer, integers, messages

# Field numbers and values, from xla/service/hlo.proto and xla/xla_data.proto.
_NAME = 1
_ENTRY_NAME, _COMPUTATIONS, _SIGNATURE, _ENTRY_ID, _STACK_FRAMES = 2, 3, 4, 6, 17  # of a module
_INSTRUCTIONS, _COMPUTATION_ID, _ROOT_ID = 2, 5, 6  # of a computation, with _SIGNATURE
_OPCODE, _SHAPE, _NUMBER, _TUPLE_INDEX, _DIMENSIONS = 2, 3, 9, 13, 14  # of an instruction
_ID, _OPERANDS, _CALLED = 35, 36, 38
_PARAMETERS, _RESULT, _PARAMETER_NAMES = 1, 2, 3  # of a signature
_TYPE, _SIZES, _ELEMENTS, _LAYOUT, _IS_DYNAMIC = 2, 3, 4, 5, 6  # of a shape
_MINOR_TO_MAJOR = 1  # of a layout
_TYPES = "invalid pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128"
_TYPE_NUMBERS = {name: number for number, name in enumerate(_TYPES.split())}
_PARTS = {"c64": "f32", "c128": "f64"}


def signature_of(module: bytes) -> tuple[tuple[Shape, ...], Shape]:
    """The shapes of its parameters, and of its result."""
    signature = _only(module, _SIGNATURE, "signature")
    parameters = tuple(map(_read_shape, messages(signature, _PARAMETERS)))
    return parameters, _read_shape(_only(signature, _RESULT, "result"))


def flattened(module: bytes, name: str, sizes: Sequence[int] | None = None) -> bytes:
    """The same function, but it takes arrays and gives one tuple of arrays, all in row-major order.

    A complex array is passed as its real and its imaginary part. With `sizes`, the function is
    mapped over arrays of those in place of its scalars.
    """
    parameters, result = signature_of(module)
    inputs = shapes.arrays_of(shapes.tuple_of(parameters))
    computations = messages(module, _COMPUTATIONS)
    instructions = (x for each in computations for x in messages(each, _INSTRUCTIONS))
    taken = [integer(x, _COMPUTATION_ID) for x in computations]
    taken += [integer(x, _ID) % 2**32 for x in instructions]  # The rest may be its computation's.
    ids = itertools.count(max(taken, default=0) + 1)

    def call(writer: _Writer) -> list[_Instruction]:
        arguments = shapes.nested(writer.inputs, shapes.tuple_of(parameters))
        operands = list(map(writer.pack, arguments))
        entry = field(_CALLED, integer(module, _ENTRY_ID))
        return writer.unpack(writer.emit("call", result, operands, entry))

    if sizes is None:
        outputs = call(main := _Writer(inputs, ids))
    else:
        main, outputs = _Writer([Shape.create(x.dtype, sizes) for x in inputs], ids), []
        for index, scalar in enumerate(shapes.arrays_of(result)):
            each = _Writer(inputs, ids, splits=False)
            computations.append(each.finish(call(each)[index]))
            attributes = field(_CALLED, each.id) + _repeated(_DIMENSIONS, range(len(sizes)))
            shape = Shape.create(scalar.dtype, sizes)
            outputs.append(main.emit("map", shape, main.inputs, attributes))
    root = main.pack([part for x in outputs for part in main.parts(x)])
    return (
        field(_NAME, name)
        + field(_ENTRY_NAME, main.name)
        + field(_ENTRY_ID, main.id)
        + field(_SIGNATURE, main.signature(root))
        + _repeated(_COMPUTATIONS, [*computations, main.finish(root)])
        + _repeated(_STACK_FRAMES, messages(module, _STACK_FRAMES))
    )


@dataclasses.dataclass
class _Instruction:
    id: int
    shape: Shape


class _Writer:
    """Writes an `HloComputationProto`. If it `splits`, a complex input is two parameters."""

    def __init__(self, inputs: Sequence[Shape], ids: Iterator[int], splits: bool = True) -> None:
        self.id, self._ids = next(ids), ids
        self.name = f"flat.{self.id}"
        self._instructions: list[bytes] = []
        self._parameters: list[Shape] = []
        self.inputs = [self._input(shape, splits) for shape in inputs]

    def _input(self, shape: Shape, splits: bool) -> _Instruction:
        if splits and shape.dtype in _PARTS:
            part = Shape.create(_PARTS[shape.dtype], shape.sizes)
            return self.emit("complex", shape, [self._input(part, splits) for _ in range(2)])
        self._parameters.append(shape)
        return self.emit("parameter", shape, [], field(_NUMBER, len(self._parameters) - 1))

    def parts(self, x: _Instruction) -> list[_Instruction]:
        if x.shape.dtype not in _PARTS:
            return [x]
        part = Shape.create(_PARTS[x.shape.dtype], x.shape.sizes)
        return [self.emit(opcode, part, [x]) for opcode in ("real", "imag")]

    def emit(
        self, opcode: str, shape: Shape, operands: Sequence[_Instruction], attributes: bytes = b""
    ) -> _Instruction:
        made = _Instruction(next(self._ids), shape)
        self._instructions.append(
            field(_NAME, f"{opcode}.{made.id}")
            + field(_OPCODE, opcode)
            + field(_SHAPE, _write_shape(shape))
            + field(_ID, made.id)
            + _repeated(_OPERANDS, [x.id for x in operands])
            + attributes
        )
        return made

    def pack(self, nest: Any) -> _Instruction:
        if isinstance(nest, _Instruction):
            return nest
        elements = list(map(self.pack, nest))
        return self.emit("tuple", shapes.tuple_of([x.shape for x in elements]), elements)

    def unpack(self, x: _Instruction) -> list[_Instruction]:
        if not x.shape.is_tuple():
            return [x]
        elements = [
            self.emit("get-tuple-element", shape, [x], field(_TUPLE_INDEX, index))
            for index, shape in enumerate(shapes.elements_of(x.shape))
        ]
        return [array for element in elements for array in self.unpack(element)]

    def signature(self, root: _Instruction) -> bytes:
        return (
            _repeated(_PARAMETERS, list(map(_write_shape, self._parameters)))
            + _repeated(_PARAMETER_NAMES, [f"p{i}" for i in range(len(self._parameters))])
            + field(_RESULT, _write_shape(root.shape))
        )

    def finish(self, root: _Instruction) -> bytes:
        return (
            field(_NAME, self.name)
            + _repeated(_INSTRUCTIONS, self._instructions)
            + field(_SIGNATURE, self.signature(root))
            + field(_COMPUTATION_ID, self.id)
            + field(_ROOT_ID, root.id)
        )


def _read_shape(message: bytes) -> Shape:
    number = integer(message, _TYPE)
    if number == _TYPE_NUMBERS["tuple"]:
        return shapes.tuple_of(list(map(_read_shape, messages(message, _ELEMENTS))))
    names = [name for name in shapes.DTYPES if _TYPE_NUMBERS[name] == number]
    if not names:
        raise ValueError(f"It takes or gives XLA's element type {number}, which is no `Type`.")
    if any(integers(message, _IS_DYNAMIC)):
        raise ValueError("It takes or gives a dynamic dimension.")
    return Shape.create(names[0], integers(message, _SIZES))


def _write_shape(shape: Shape) -> bytes:
    if shape.is_tuple():
        elements = list(map(_write_shape, shapes.elements_of(shape)))
        return field(_TYPE, _TYPE_NUMBERS["tuple"]) + _repeated(_ELEMENTS, elements)
    return (
        field(_TYPE, _TYPE_NUMBERS[shape.dtype])
        + _repeated(_SIZES, shape.sizes)
        + _repeated(_IS_DYNAMIC, [0] * shape.rank)
        + field(_LAYOUT, _repeated(_MINOR_TO_MAJOR, range(shape.rank)[::-1]))
    )


def _repeated(number: int, values: Sequence[int | str | bytes]) -> bytes:
    return b"".join(field(number, value) for value in values)


def _only(message: bytes, number: int, what: str) -> bytes:
    if len(found := messages(message, number)) != 1:
        raise ValueError(f"It has no {what}.")
    return found[0]
