"""A branch on a tensor, of which the device runs one side."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.control import bodies
from torch_xla._internal.control.bodies import Tensors

Side = Callable[..., Any]


def cond(predicate: Any, if_true: Side, if_false: Side, operands: Sequence[Any]) -> Any:
    """`torch.cond`. The host chooses the side only if the graph cannot hold both."""
    if isinstance(predicate, torch.Tensor) and predicate.device.type == "xla":
        try:
            return cond_in_graph(predicate, if_true, if_false, operands)
        except NotImplementedError:
            _lazuli.increment_counter("BranchesOnHost", 1)
    return (if_true if predicate else if_false)(*operands)


def cond_in_graph(predicate: Any, if_true: Side, if_false: Side, operands: Sequence[Any]) -> Any:
    """The same, but it raises NotImplementedError then."""
    holds = bodies.as_predicate(predicate).clone()
    structures = []

    def capture(side: Side) -> bodies.Body:
        def run(*arguments: Any) -> list[Any]:
            results, structure = pytree.tree_flatten(side(*arguments))
            structures.append(structure)
            if structure != structures[0]:
                raise NotImplementedError("its sides give nests of different structures")
            return results

        return bodies.Body(run, [], [], operands, holds.device)

    with bodies.recording(holds.device):
        false, true = capture(if_false), capture(if_true)
        results = _lazuli.cond(holds, lambda: true.forward([]), lambda: false.forward([]))
    if sources := list(dict.fromkeys([*true.sources, *false.sources])):

        def backward(given: Tensors) -> Tensors:
            sides = (functools.partial(_gradients, x, sources, given) for x in (true, false))
            return _lazuli.cond(holds, *sides)

        def rerun() -> tuple[Tensors, Tensors]:
            taken, _, leaves = (true if holds else false).call_again([])
            return taken, [leaves.get(x, x.detach()) for x in sources]

        differentiable = list(map(operator.or_, true.differentiable, false.differentiable))
        results = bodies.with_gradient(results, differentiable, sources, backward, rerun)
    return pytree.tree_unflatten(results, structures[0])


def _gradients(side: bodies.Body, sources: Tensors, given: Tensors) -> Tensors:
    """It runs the side again, with the same random numbers."""
    found = dict(zip(side.sources, side.backward(given) if side.backward else [], strict=True))
    return [found[x] if x in found else torch.zeros_like(x) for x in sources]
