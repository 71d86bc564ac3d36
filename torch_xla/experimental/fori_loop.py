"""Loops whose length the device decides."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal.control import while_loop as loops
from torch_xla._internal.control.bodies import copies
from torch_xla._internal.devices import device


def fori_loop(
    lower: int | torch.Tensor,
    upper: int | torch.Tensor,
    body_fun: Callable[..., Any],
    *input_value: torch.Tensor,
) -> tuple[torch.Tensor, ...]:
    """Replaces the values by `body_fun(*values)`, `upper - lower` times or else not at all.

    It gives what is left of that count, and then the values.
    """
    home = next((x.device for x in input_value if isinstance(x, torch.Tensor)), device())
    count = upper - lower
    left = count.to(home) if isinstance(count, torch.Tensor) else torch.full((), count, device=home)

    def goes_on(left: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        return left > 0

    def body(left: torch.Tensor, *values: torch.Tensor) -> Any:
        return left - 1, *pytree.tree_leaves(body_fun(*values))

    carried = (left, *input_value)
    if isinstance(count, torch.Tensor) or torch.compiler.is_compiling():
        return while_loop(goes_on, body, carried)
    with contextlib.suppress(NotImplementedError):
        return loops.while_loop_in_graph(goes_on, body, carried, (), is_length_known=True)
    done = itertools.count()  # The host knows the length, and need not read it.
    return loops.while_loop_on_host(lambda *_: next(done) < count, body, carried, ())


def while_loop(
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Any],
    carried_inputs: Sequence[torch.Tensor],
    additional_inputs: Sequence[Any] | None = None,
) -> tuple[torch.Tensor, ...]:
    """`torch.while_loop` without Dynamo. Its functions take the carried inputs, then the others."""
    others = additional_inputs or ()
    if not torch.compiler.is_compiling():
        return loops.while_loop(cond_fn, body_fn, carried_inputs, others)

    def body(*carried: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return copies(body_fn(*carried, *others))

    return tuple(torch.while_loop(lambda *x: cond_fn(*x, *others), body, copies(carried_inputs)))
