"""Defines the ops `torch.ops.quantized_decomposed.*`, whose own formulas run on "xla"."""

import torch.ao.quantization.fx._decomposed  # noqa: F401
