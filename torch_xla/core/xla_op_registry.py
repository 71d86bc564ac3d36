"""Functions of tensors that are written with `xla_builder`. Usually imported as `xor`."""

from typing import Any

import torch

from torch_xla.core import xla_builder


class Op:
    """Calls `opfn` with an `xla_builder.Op` for each tensor, and with the keyword arguments."""

    def __init__(self, name: str, opfn: xla_builder.Function) -> None:
        self._name = name
        self._opfn = opfn

    def __call__(self, *args: torch.Tensor, **kwargs: Any) -> torch.Tensor | list[torch.Tensor]:
        """Gives a tensor, or a list of several. None has a gradient."""
        shapes = xla_builder.tensor_shape(args)
        computation = xla_builder.create_computation(self._name, self._opfn, shapes, **kwargs)
        results = xla_builder.xla_computation_as_func(computation)(args)
        return results[0] if len(results) == 1 else results


def register(name: str, opfn: xla_builder.Function) -> Op:
    """The function of tensors that `opfn` describes. Errors call it `name`."""
    return Op(name, opfn)
