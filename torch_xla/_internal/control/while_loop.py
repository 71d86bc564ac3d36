"""A loop whose length depends on data, which the device runs without the host."""

import itertools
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
    is_traced: bool = True,
) -> tuple[Any, ...]:
    """`torch.while_loop`. The host runs the loop only if the graph cannot hold it."""
    try:
        return while_loop_in_graph(goes_on, body, carried, others, is_traced)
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
    is_traced: bool = True,
) -> tuple[Any, ...]:
    """It raises NotImplementedError if the graph cannot hold the loop.

    The backward pass calls `body` again. Unless that is traced, it may do something else by then.
    """
    initial = bodies.expect_tensors(carried)
    if not initial:
        raise NotImplementedError("it carries no tensor")
    device = initial[0].device
    sources = bodies.Sources(others, device)

    def test(state: Tensors) -> torch.Tensor:
        with torch.no_grad():
            return bodies.as_predicate(goes_on(*state, *others))

    def advance(state: Tensors) -> Tensors:
        _, count, *before = state
        draws = rng.generator(device).get_offset()
        after = bodies.expect_tensors(_flat(body(*before, *sources.detached()), len(before)))
        sources.note(after)
        needs_gradient = sources.tensors() or any(x.requires_grad for x in initial)
        is_repeatable = is_traced and draws == rng.generator(device).get_offset()
        if needs_gradient and torch.is_grad_enabled() and not is_repeatable:
            raise NotImplementedError("its gradient would need the same ops and random numbers")
        if any(x._version > 0 for x in before if not x.is_inference()):
            raise NotImplementedError("it writes to what it carries")
        return [test(after), count + 1, *after]

    with bodies.recording(device):
        zero = torch.zeros((), dtype=torch.int64, device=device)
        _, count, *results = _lazuli.while_loop(advance, [test(initial), zero, *initial])
    gradient = _Gradient(body, initial, sources, count)
    inputs = [*filter(_is_float, initial), *sources.tensors()]
    return tuple(bodies.with_gradient(results, inputs, gradient, [*initial, *others]))


def _flat(results: Any, count: int) -> list[Any]:
    leaves = pytree.tree_leaves(results)
    if len(leaves) != count:
        raise ValueError(f"A loop carries {count} values, but its body has given {len(leaves)}.")
    return leaves


def _is_float(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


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
        self, body: Function, initial: Tensors, sources: bodies.Sources, count: torch.Tensor
    ) -> None:
        self._body, self._sources, self._count = body, sources, count
        self._initial = [x.detach() for x in initial]

    def __call__(self, given: Tensors) -> Tensors:
        given = [grad for grad, x in zip(given, self._initial, strict=True) if _is_float(x)]
        grads = [*given, *map(torch.zeros_like, self._sources.tensors())]
        try:
            with bodies.recording(self._count.device):
                return self._in_graph(grads)
        except NotImplementedError:
            return self._on_host(grads)

    def _in_graph(self, grads: Tensors) -> Tensors:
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

    def _on_host(self, grads: Tensors) -> Tensors:
        _lazuli.increment_counter("WhileLoopsOnHost", 1)
        states = [self._initial]
        for _ in range(int(self._count)):
            states.append(self._next(states[-1]))
        for state in reversed(states[:-1]):
            grads = self._before(state, grads)
        return grads

    def _next(self, state: Tensors) -> Tensors:
        with torch.no_grad():
            return pytree.tree_leaves(self._body(*state, *self._sources.detached()))

    def _after(self, steps: torch.Tensor, state: Tensors) -> Tensors:
        return _repeat(steps, lambda _, each: self._next(each), state)

    def _before(self, state: Tensors, grads: Tensors) -> Tensors:
        """From the gradients after the iteration that starts from `state`, those before it."""
        state = [x.detach().requires_grad_(_is_float(x)) for x in state]
        floats = [x for x in state if x.requires_grad]
        others, leaves = self._sources.leaves()
        results = pytree.tree_leaves(self._body(*(x.clone() for x in state), *others))
        given, sums = grads[: len(floats)], grads[len(floats) :]
        found = bodies.gradients(list(filter(_is_float, results)), [*floats, *leaves], given)
        return [*found[: len(floats)], *map(torch.add, sums, found[len(floats) :])]
