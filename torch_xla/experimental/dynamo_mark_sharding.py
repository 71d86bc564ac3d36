"""Defines `torch.ops.xla.dynamo_mark_sharding`: `mark_sharding` with plain arguments.

Inside `torch.compile` only its result is sharded, as by `mark_sharding_with_gradients`.
"""

import ast

import torch
from torch._subclasses.fake_tensor import is_fake

from torch_xla.core.xla_model import XLA_LIB, is_xla_tensor


def _mark(
    input: torch.Tensor, device_ids: list[int], mesh_shape: list[int], axis_names: str, spec: str
) -> torch.Tensor:
    from torch_xla.distributed import spmd  # It loads DTensor, which takes a second.

    if not is_xla_tensor(input):
        return input
    mesh = spmd.Mesh(device_ids, tuple(mesh_shape), ast.literal_eval(axis_names))
    if is_fake(input):
        return spmd.mark_sharding_with_gradients(input, mesh, ast.literal_eval(spec))
    spmd.mark_sharding(input, mesh, ast.literal_eval(spec))
    return input


XLA_LIB.define(
    "dynamo_mark_sharding(Tensor input, int[] device_ids, int[] mesh_shape, str axis_names, "
    "str partition_spec) -> Tensor"
)
XLA_LIB.impl("dynamo_mark_sharding", _mark, "CompositeImplicitAutograd")
