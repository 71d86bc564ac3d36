"""XLA's operations, for writing a computation by hand. Usually imported as `xb`."""

from torch_xla._internal import unsupported
from torch_xla._internal.builder.calls import (
    FlattenedInputFunc,
    XlaCallable,
    xla_computation_as_func,
)
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.foreign import computation_from_module_proto
from torch_xla._internal.builder.lowering import create_placeholder_tensor
from torch_xla._internal.builder.op import (
    Op,
    create_builder,
    create_computation,
    mkleaf,
    mkop,
    mkparam,
)
from torch_xla._internal.builder.shapes import DTYPES, Shape, Type, tensor_shape

__all__ = [
    "Computation",
    "FlattenedInputFunc",
    "Op",
    "Shape",
    "Type",
    "XlaCallable",
    "computation_from_module_proto",
    "create_builder",
    "create_computation",
    "create_placeholder_tensor",
    "get_computation_hlo",
    "mkleaf",
    "mkop",
    "mkparam",
    "mkshape",
    "tensor_shape",
    "xla_computation_as_func",
]
__getattr__ = unsupported.placeholders(__name__, "call_jax")

_XLA_PT_TYPE_MAP = DTYPES
mkshape = Shape.create


def get_computation_hlo(computation: Computation) -> str:
    """The HLO that XLA is given for it, as text. This costs a compile."""
    return computation.to_hlo()
