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
    is_length_known: bool = False,
) -> tuple[Any, ...]:
    """It raises NotImplementedError if the graph cannot hold the loop.

    It also does for a gradient of a loop if `is_length_known`, since the host then
    reads nothing and recomputes nothing. Random numbers stay here, to be those of `no_grad`.
    """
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
        step, wanted = _capture(body, initial, others, is_length_known)
        zero = torch.zeros((), dtype=torch.int64, device=device)
        _, count, *results = _lazuli.while_loop(advance, [holds, zero, *initial], True)
    if step.backward is None:
        return tuple(results)
    inputs = [*itertools.compress(initial, wanted), *step.sources]
    start = [x.detach().clone() for x in initial]

    def rerun() -> tuple[Tensors, Tensors]:
        last, carried, leaves = step.call_again(start, int(count))
        return last, [*carried, *(leaves.get(x, x.detach()) for x in step.sources)]

    gradient = _Gradient(step.forward, step.backward, start, wanted, step.sources, count)
    return tuple(bodies.with_gradient(results, wanted, inputs, gradient, rerun))


def _capture(
    body: Function, initial: Tensors, others: Sequence[Any], is_length_known: bool
) -> tuple[bodies.Body, list[bool]]:
    """Also tells which of the carried tensors need a gradient in some iteration."""
    device, size = initial[0].device, len(initial)
    generator = rng.generator(device)
    draws, offset = generator.get_state(), generator.get_offset()

    def run(*arguments: Any) -> list[Any]:
        after = _flat(body(*arguments), size)
        if any(x._version > 0 for x in arguments[:size] if not x.is_inference()):
            raise NotImplementedError("it writes to what it carries")
        has_drawn = generator.get_offset() != offset
        if is_length_known and not has_drawn and any(map(bodies.needs_gradient, initial + after)):
            raise NotImplementedError("the host has a better gradient")
        return after

    wanted = list(map(bodies.needs_gradient, initial))
    while True:
        step = bodies.Body(run, initial, wanted, others, device)
        widened = list(map(operator.or_, wanted, step.differentiable))
        if widened == wanted:
            return step, wanted
        wanted = widened
        generator.set_state(draws)  # A checkpoint's first pass, without gradients, draws once.


def _flat(results: Any, count: int) -> list[Any]:
    leaves = pytree.tree_leaves(results)
    if len(leaves) != count:
        raise ValueError(f"A loop carries {count} values, but its body has given {len(leaves)}.")
    return leaves


def _repeat(
    first: torch.Tensor,
    end: torch.Tensor,
    step: Callable[[torch.Tensor, Tensors], Tensors],
    state: Tensors,
    varies_draws: bool = False,
) -> Tensors:
    """Replaces `state` by `step(i, state)` for each `i` from `first` until before `end`."""

    def advance(carried: Tensors) -> Tensors:
        _, i, *before = carried
        return [i + 1 < end, i + 1, *step(i, before)]

    return _lazuli.while_loop(advance, [first < end, first, *state], varies_draws)[2:]


class _Gradient:
    """The backward pass, in a fixed amount of memory, since only the device knows the length.

    It runs the loop again and keeps states at even distances, and recomputes those between them.
    Only the innermost loops vary the draws, by the iteration's number, as the forward pass did.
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
        self._forward, self._backward, self._initial = forward, backward, initial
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
            first = k * distance
            return [*self._after(first, count.minimum(first + distance), state), *stacks]

        def step_back(done: torch.Tensor, grads: Tensors) -> Tensors:
            i = count - 1 - done
            state = [stack.index_select(0, (i // distance)[None])[0] for stack in kept]
            state = self._after(i - i % distance, i, state)
            if not self._backward.may_draw:
                return self._before(state, grads)
            return _repeat(i, i + 1, lambda _, each: self._before(state, each), grads, True)

        empty = [x.new_zeros(room, *x.shape) for x in self._initial]
        zero, stretches = torch.zeros_like(count), (count + distance - 1) // distance
        kept = _repeat(zero, stretches, keep, [*self._initial, *empty])[size:]
        return _repeat(zero, count, step_back, grads)

    def _after(self, first: torch.Tensor, end: torch.Tensor, state: Tensors) -> Tensors:
        return _repeat(first, end, lambda _, each: self._forward(each), state, True)

    def _before(self, state: Tensors, grads: Tensors) -> Tensors:
        """From the gradients after the iteration that starts from `state`, those before it."""
        rest = iter(grads)
        # A result that has no gradient takes any tensor like it.
        given = [next(rest) if wants else x for x, wants in zip(state, self._wanted, strict=True)]
        found, size = self._backward([*state, *given]), sum(self._wanted)
        return [*found[:size], *map(torch.add, rest, found[size:])]
