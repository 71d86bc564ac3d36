"""A branch on a tensor, of which the device runs one side."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal import rng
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
    device = holds.device
    sources = bodies.Sources(operands, device)
    draws = rng.generator(device).get_state()
    structures = []

    def run(side: Side) -> Tensors:
        results, structure = pytree.tree_flatten(side(*sources.detached()))
        structures.append(structure)
        if structure != structures[0]:
            raise NotImplementedError("its sides give nests of different structures")
        sources.note(bodies.expect_tensors(results))
        return results

    def backward(given: Tensors) -> Tensors:
        """Runs the side again, with the same random numbers."""

        def differentiate(side: Side) -> Tensors:
            arguments, leaves = sources.leaves()
            return bodies.gradients(pytree.tree_leaves(side(*arguments)), leaves, given)

        with rng.fork_rng(device):
            rng.generator(device).set_state(draws)
            return list(
                cond(holds, lambda: differentiate(if_true), lambda: differentiate(if_false), ())
            )

    with bodies.recording(device):
        results = _lazuli.cond(holds, lambda: run(if_true), lambda: run(if_false))
    attached = bodies.with_gradient(results, sources.tensors(), backward, operands)
    return pytree.tree_unflatten(attached, structures[0])
