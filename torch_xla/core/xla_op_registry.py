"""Functions of tensors that are written with `xla_builder`. Usually imported as `xor`."""

import pickle
from collections.abc import Callable
from typing import Any

import torch

from torch_xla._internal.untraced import untraced
from torch_xla.core import xla_builder


class Op:
    """Calls `opfn` with an `xla_builder.Op` for each tensor, and with the keyword arguments.

    It does so once for each set of shapes and of those arguments.
    """

    def __init__(self, name: str, opfn: Callable[..., Any]) -> None:
        self._name = name
        self._opfn = opfn
        self._built: dict[object, xla_builder.Computation] = {}

    @untraced
    def __call__(self, *args: torch.Tensor, **kwargs: Any) -> torch.Tensor | list[torch.Tensor]:
        """Gives a tensor, or a list of several. None has a gradient."""
        shapes = xla_builder.tensor_shape(args)
        if (key := (*shapes, pickle.dumps(kwargs))) not in self._built:
            built = xla_builder.create_computation(self._name, self._opfn, shapes, **kwargs)
            self._built[key] = built
        results = xla_builder.xla_computation_as_func(self._built[key])(args)
        return results[0] if len(results) == 1 else results


def register(name: str, opfn: Callable[..., Any]) -> Op:
    """The function of tensors that `opfn` describes. Errors call it `name`."""
    return Op(name, opfn)
