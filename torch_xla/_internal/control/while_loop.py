"""A loop whose length depends on data, which the device runs without the host."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal import rng
from torch_xla._internal.control import bodies
from torch_xla._internal.control.bodies import Tensors
from torch_xla._internal.control.iterations import iterate

Function = Callable[..., Any]

# The backward pass keeps as many states as fit in these bytes, within these limits.
_KEPT_BYTES, _FEWEST_KEPT, _MOST_KEPT = 64 << 20, 8, 1024


def while_loop(
    goes_on: Function,
    body: Function,
    carried: Sequence[Any],
    others: Sequence[Any] = (),
) -> tuple[Any, ...]:
    """`torch.while_loop`. The host runs the loop only if the graph cannot hold it."""
    try:
        return while_loop_in_graph(goes_on, body, carried, others)
    except NotImplementedError:
        pass
    return while_loop_on_host(goes_on, body, carried, others)


def while_loop_on_host(
    goes_on: Function, body: Function, carried: Sequence[Any], others: Sequence[Any]
) -> tuple[Any, ...]:
    _lazuli.increment_counter("WhileLoopsOnHost", 1)
    for index in itertools.count():
        if not goes_on(*carried, *others):
            break
        carried = _flat(iterate(index, body, *carried, *others), len(carried))
    return tuple(x.clone() if index == 0 and isinstance(x, torch.Tensor) else x for x in carried)


def while_loop_in_graph(
    goes_on: Function,
    body: Function,
    carried: Sequence[Any],
    others: Sequence[Any],
    allows_gradient: bool = True,
) -> tuple[Any, ...]:
    """It raises NotImplementedError if the graph cannot hold the loop."""
    initial = bodies.expect_tensors(carried)
    if not initial:
        raise NotImplementedError("it carries no tensor")
    device = initial[0].device

    def test(state: Tensors) -> torch.Tensor:
        with torch.no_grad():
            return bodies.as_predicate(goes_on(*state, *others))

    def advance(state: Tensors) -> Tensors:
        _, count, *before = state
        after = step.forward(before)
        return [test(after), count + 1, *after]

    with bodies.recording(device):
        holds = test(initial)
        step, wanted = _capture(body, initial, others, allows_gradient)
        zero = torch.zeros((), dtype=torch.int64, device=device)
        _, count, *results = _lazuli.while_loop(advance, [holds, zero, *initial])
    if step.backward is None:
        return tuple(results)
    inputs = [*itertools.compress(initial, wanted), *step.sources]
    gradient = _Gradient(step.forward, step.backward, initial, wanted, step.sources, count)
    return tuple(bodies.with_gradient(results, wanted, inputs, gradient))


def _capture(
    body: Function, initial: Tensors, others: Sequence[Any], allows_gradient: bool
) -> tuple[bodies.Body, list[bool]]:
    """Also tells which of the carried tensors need a gradient in some iteration."""
    device, size = initial[0].device, len(initial)

    def run(*arguments: Any) -> list[Any]:
        draws = rng.generator(device).get_offset()
        after = _flat(body(*arguments), size)
        if any(x._version > 0 for x in arguments[:size] if not x.is_inference()):
            raise NotImplementedError("it writes to what it carries")
        if any(map(bodies.needs_gradient, [*initial, *after])):
            if not allows_gradient:
                raise NotImplementedError("it needs a gradient")
            if draws != rng.generator(device).get_offset():
                raise NotImplementedError("its gradient would need the same random numbers")
        return after

    wanted = list(map(bodies.needs_gradient, initial))
    while True:
        step = bodies.Body(run, initial, wanted, others, device)
        widened = list(map(operator.or_, wanted, step.differentiable))
        if widened == wanted:
            return step, wanted
        wanted = widened


def _flat(results: Any, count: int) -> list[Any]:
    leaves = pytree.tree_leaves(results)
    if len(leaves) != count:
        raise ValueError(f"A loop carries {count} values, but its body has given {len(leaves)}.")
    return leaves


def _repeat(
    count: torch.Tensor, step: Callable[[torch.Tensor, Tensors], Tensors], state: Tensors
) -> Tensors:
    """Replaces `state` by `step(i, state)` for each `i` below `count`."""

    def advance(carried: Tensors) -> Tensors:
        _, i, *before = carried
        return [i + 1 < count, i + 1, *step(i, before)]

    return _lazuli.while_loop(advance, [count > 0, torch.zeros_like(count), *state])[2:]


class _Gradient:
    """The backward pass, in a fixed amount of memory, since only the device knows the length.

    It runs the loop again and keeps states at even distances, and recomputes those between them.
    """

    def __init__(
        self,
        forward: _lazuli.Routine,
        backward: _lazuli.Routine,
        initial: Tensors,
        wanted: list[bool],
        sources: Tensors,
        count: torch.Tensor,
    ) -> None:
        self._forward, self._backward = forward, backward
        self._initial = [x.detach().clone() for x in initial]
        self._wanted, self._sources, self._count = wanted, sources, count

    def __call__(self, given: Tensors) -> Tensors:
        grads = [*itertools.compress(given, self._wanted), *map(torch.zeros_like, self._sources)]
        count, size = self._count, len(self._initial)
        fitting = _KEPT_BYTES // sum(x.nbytes for x in self._initial)
        room = min(max(fitting, _FEWEST_KEPT), _MOST_KEPT)
        distance = count // room + 1

        def keep(k: torch.Tensor, carried: Tensors) -> Tensors:
            state, stacks = carried[:size], carried[size:]
            for stack, x in zip(stacks, state, strict=True):
                stack.index_copy_(0, k[None], x[None])
            return [*self._after(distance.minimum(count - k * distance), state), *stacks]

        def step_back(done: torch.Tensor, grads: Tensors) -> Tensors:
            i = count - 1 - done
            state = [stack.index_select(0, (i // distance)[None])[0] for stack in kept]
            return self._before(self._after(i % distance, state), grads)

        empty = [x.new_zeros(room, *x.shape) for x in self._initial]
        kept = _repeat((count + distance - 1) // distance, keep, [*self._initial, *empty])[size:]
        return _repeat(count, step_back, grads)

    def _after(self, steps: torch.Tensor, state: Tensors) -> Tensors:
        return _repeat(steps, lambda _, each: self._forward(each), state)

    def _before(self, state: Tensors, grads: Tensors) -> Tensors:
        """From the gradients after the iteration that starts from `state`, those before it."""
        rest = iter(grads)
        # A result that has no gradient takes any tensor like it.
        given = [next(rest) if wants else x for x, wants in zip(state, self._wanted, strict=True)]
        found, size = self._backward([*state, *given]), sum(self._wanted)
        return [*found[:size], *map(torch.add, rest, found[size:])]
