"""A computation that came as an HLO module."""

import dataclasses

import torch
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.builder import hlo, protos, shapes
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.shapes import Value


def computation_from_module_proto(name: str, proto: bytes) -> Computation:
    """Of a serialized `HloModuleProto`. XLA compiles it at its first call."""
    if not isinstance(proto, bytes):
        raise TypeError(f"{name} must be a serialized HloModuleProto, not {type(proto).__name__}.")
    try:
        return Module(name, *protos.signature_of(proto), proto)
    except ValueError as error:
        raise ValueError(f"{name} cannot be used as an HloModuleProto. {error}") from None


@dataclasses.dataclass(eq=False, repr=False)
class Module(Computation):
    """It is a program of its own, so each run ends the step that gives its arguments."""

    proto: bytes
    # By the sizes over which it is mapped.
    _compiled: dict[torch.Size | None, _lazuli.Module] = dataclasses.field(default_factory=dict)

    def run(self, *arguments: Value) -> Value:
        arrays, sizes = pytree.tree_leaves(arguments), None
        if self.is_elementwise() and any(x.dim() > 0 for x in arrays):
            arrays = list(torch.broadcast_tensors(*arrays))
            sizes = arrays[0].shape
        else:  # They may be short of their bounds.
            self.check_takes([shapes.shape_of(x) for x in arguments])
        examples = shapes.example_of(self.result)
        if any(x.is_meta for x in arrays):
            return pytree.tree_map(lambda x: x.expand(sizes or x.shape), examples)
        if sizes not in self._compiled:
            self._compiled[sizes] = _lazuli.Module(protos.flattened(self.proto, self.name, sizes))
        parts = [part for x in arrays for part in ((x.real, x.imag) if x.is_complex() else (x,))]
        take = iter(self._compiled[sizes](parts)).__next__
        return pytree.tree_map(
            lambda x: torch.complex(take(), take()) if x.is_complex() else take(), examples
        )

    def is_elementwise(self) -> bool:
        signature = shapes.tuple_of([*self.parameters, self.result])
        return all(array.rank == 0 for array in shapes.arrays_of(signature))

    def to_hlo(self) -> str:
        return hlo.text_of(self.proto)
