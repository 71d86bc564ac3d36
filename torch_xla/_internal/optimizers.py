"""Keeps an optimizer usable after an error in its first step.

In eager PyTorch the error comes before `step()`, which then makes no state. Here it may be raised
afterwards, and state that was made from the failed gradients would hold the error for good.
"""

import functools
import weakref

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from torch_xla import _lazuli

_errors_at_last_step: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()


@functools.cache  # A start of the device may fail, and be tried again.
def watch() -> None:
    register_optimizer_step_pre_hook(_drop_failed_state)


def _drop_failed_state(optimizer: Optimizer, *_: object) -> None:
    if torch.compiler.is_compiling():
        return
    errors = _lazuli.errors_raised()
    if errors == 0 or errors == _errors_at_last_step.get(optimizer):
        return
    _errors_at_last_step[optimizer] = errors
    for parameter, state in list(optimizer.state.items()):
        tensors = (
            x for x in tree_leaves(state) if type(x) is torch.Tensor and x.device.type == "xla"
        )
        if any(_lazuli.holds_error(x._values() if x.is_sparse else x) for x in tensors):
            del optimizer.state[parameter]
