"""Defines `torch.ops.xla.write_mlir_debuginfo(x, data)`, which returns a copy of `x`.

In an export, `data` becomes the location of the op that gives `x`.
"""

import torch

from torch_xla._internal.export import marks
from torch_xla.core.xla_model import XLA_LIB

XLA_LIB.define("write_mlir_debuginfo(Tensor x, str data) -> Tensor")
XLA_LIB.impl(
    "write_mlir_debuginfo",
    lambda x, data: marks.marked(x, location=data),
    "CompositeExplicitAutograd",
)
torch.library.register_fake("xla::write_mlir_debuginfo", lambda x, data: torch.empty_like(x))
torch.library.register_autograd("xla::write_mlir_debuginfo", lambda _, gradient: (gradient, None))
