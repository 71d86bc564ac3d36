"""What a graph of operations and an HLO module have in common."""

import abc
import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_xla._internal.builder.shapes import Shape, Value, bounds_of, shape_of


@dataclasses.dataclass(eq=False)
class Computation(abc.ABC):
    """A function from the shapes of its `parameters` to that of its `result`."""

    name: str
    parameters: tuple[Shape, ...]
    result: Shape

    @abc.abstractmethod
    def run(self, *arguments: Value) -> Value:
        """The caller checks the shapes."""

    @abc.abstractmethod
    def is_elementwise(self) -> bool:
        """Whether `run` can take arrays in place of its scalars, and work on each element."""

    def is_associative(self) -> bool:
        """Whether it is known to be, as a function of two scalars."""
        return False

    @abc.abstractmethod
    def to_hlo(self) -> str:
        """As XLA prints it."""

    def check_takes(self, shapes: Sequence[Shape]) -> None:
        if list(map(bounds_of, shapes)) != list(map(bounds_of, self.parameters)):
            raise RuntimeError(
                f"The computation {self.name} takes {self.parameters}, but got {tuple(shapes)}."
            )

    def on_elements(self, *arrays: Tensor) -> Tensor:
        self.check_takes([shape_of(x).as_scalar() for x in arrays])
        if self.result.is_tuple() or not self.is_elementwise():
            raise RuntimeError(
                f"The computation {self.name} is given many elements at once. So it must give one "
                "scalar, and can hold no array, no reduction, no loop and no branch but select."
            )
        return torch.broadcast_tensors(self.run(*arrays), *arrays)[0]  # type: ignore[no-any-return]
