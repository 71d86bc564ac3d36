"""Shows collectives, as the ops of `c10d`, to dispatch modes and to tensors that wrap others.

A process group in Python is called directly. So where `CommDebugMode` or an `AsyncCollectiveTensor`
has to see a call, ours takes a detour through the dispatcher, whose kernel carries on with it.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Method = Callable[..., Any]

_thread = threading.local()


def as_op(name: str, operands: int) -> Callable[[Method], Method]:
    """For a group's method whose first arguments are, like the op's, tensors or lists of them."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def dispatch(group: Any, *args: Any, **kwargs: Any) -> Any:
            tensors, rest = args[:operands], args[operands:]
            if not _is_watched(tree_leaves(tensors)):
                return method(group, *args, **kwargs)
            works = []
            _thread.carry_on = lambda *plain: works.append(method(group, *plain, *rest, **kwargs))
            try:
                _call(_op(name, operands), tensors, group, rest)
            finally:
                _thread.carry_on = None
            return works[-1] if works else None

        return dispatch

    return decorate


def _is_watched(tensors: list[Any]) -> bool:
    wraps = any(type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__ for x in tensors)
    is_watched = wraps or torch._C._len_torch_dispatch_stack() > 0
    return is_watched and bool(tensors) and all(x.is_xla for x in tensors)


def _call(op: Any, tensors: tuple[Any, ...], group: Any, rest: tuple[Any, ...]) -> None:
    """The kernel has no use for the other arguments. Python cannot make a reduction but the sum."""
    others = {
        "process_group": group.boxed(),
        "reduce_op": torch.classes.c10d.ReduceOp(),
        "sparse_indices": None,
        "root_rank": getattr(rest[-1], "rootRank", 0) if rest else 0,
        "root_tensor": 0,
        "output_split_sizes": [],
        "input_split_sizes": [],
    }
    first, *arguments = op._schema.arguments
    if isinstance(tensors[0], Tensor) and isinstance(first.type, torch.ListType):
        tensors = ([tensors[0]], *tensors[1:])
    op(*tensors, *(others[each.name] for each in arguments if each.name in others))


@functools.cache
def _op(name: str, operands: int) -> Any:
    op = getattr(torch.ops.c10d, name).default

    @torch.library.impl(f"c10d::{name}", "XLA")
    def carry_on(*args: Any) -> Any:
        _thread.carry_on(*args[:operands])
        work = torch.classes.c10d.Work()
        return (args[0], work) if len(op._schema.returns) == 2 else work

    return op
