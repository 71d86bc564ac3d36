"""Pending ops as an HLO module, and tensors without data to record them on."""

from collections.abc import Sequence

import torch

from torch_xla import _lazuli
from torch_xla._internal.builder import hlo, protos
from torch_xla._internal.export import pending


def create_placeholder_tensor(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A tensor on the device that has no data. Reading it, or what is computed from it, raises."""
    return _lazuli.placeholder(torch.empty(tuple(shape), dtype=dtype, device="meta"))


class LoweringContext:
    """The pending ops behind some tensors. Its parameters are the other tensors that they read."""

    def __init__(self, name: str = "LoweringContext") -> None:
        self._name = name
        self._stablehlo = ""
        self._parameters: list[torch.Tensor] = []

    def set_name_string(self, name: str) -> None:
        self._name = name

    def get_name_string(self) -> str:
        return self._name

    def build(self, tensors: Sequence[torch.Tensor]) -> None:
        if len(tensors) == 0:
            raise ValueError(f"{self._name} needs a tensor to compute.")
        self._stablehlo, self._parameters = pending.export(tensors)

    def hlo(self) -> bytes:
        """A serialized `HloModuleProto`, which gives a tuple."""
        if not self._stablehlo:
            raise RuntimeError(f"{self._name} has no HLO until build() is called.")
        return protos.flattened(hlo.module_of(self._stablehlo), self._name)

    def device_parameter_id_tensor_mapping(self) -> dict[int, torch.Tensor]:
        return dict(enumerate(self._parameters))

    def parameter_id_tensor_mapping(self) -> dict[int, torch.Tensor]:
        return {number: x.cpu() for number, x in enumerate(self._parameters)}

    def tensor_parameter_id(self, tensor: torch.Tensor) -> int:
        """It is -1 for a tensor that is no parameter."""
        if tensor.device.type != "xla":
            return -1
        known = list(map(_identity, self._parameters))
        return known.index(_identity(tensor)) if _identity(tensor) in known else -1


def _identity(x: torch.Tensor) -> object:
    return _lazuli.value_id(x), x.dtype, x.shape, x.stride()
