"""Runs another package's autocast rule for the CPU on tensors of the device.

Such a rule is code, which casts only what is on the CPU. So it is given stand-ins that claim to be
there, and each op that it calls on them is done to the real tensors.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

AsCaller = Callable[[Callable[[], Any]], Any]


class _StandIn(torch.Tensor):
    original: torch.Tensor
    as_caller: AsCaller

    def __new__(cls, original: torch.Tensor, as_caller: AsCaller) -> Self:
        is_strided = original.layout == torch.strided
        self = cls._make_wrapper_subclass(
            cls,
            original.shape,
            original.stride() if is_strided else None,
            dtype=original.dtype,
            device=torch.device("cpu") if original.device.type == "xla" else original.device,
        )
        self.original, self.as_caller = original, as_caller
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        call = (args, kwargs or {})
        first = next(x for x in tree_leaves(call) if isinstance(x, cls))
        home = first.original.device
        call = tree_map_only(torch.device, lambda x: home if x == first.device else x, call)
        args, kwargs = _originals(call)

        def work() -> Any:
            with torch._C.DisableTorchFunction():  # Its turn came before the dispatcher's.
                return op(*args, **kwargs)

        return _stand_ins(first.as_caller(work), first.as_caller)


def run(name: str, overload: str, arguments: list[Any], as_caller: AsCaller) -> Any:
    """Calls an op under the CPU's autocast, which the core has set up.

    `as_caller(work)` does `work` with the autograd and the modes of the op's caller.
    """
    namespace, _, short_name = name.partition("::")
    op = getattr(getattr(getattr(torch.ops, namespace), short_name), overload or "default")
    with torch._C.DisableTorchFunction():
        pairs = list(zip(op._schema.arguments, _stand_ins(arguments, as_caller), strict=True))
        args = [value for argument, value in pairs if not argument.kwarg_only]
        kwargs = {argument.name: value for argument, value in pairs if argument.kwarg_only}
        return _originals(op(*args, **kwargs))


def _stand_ins(tree: Any, as_caller: AsCaller) -> Any:
    return tree_map_only(torch.Tensor, lambda x: _StandIn(x, as_caller), tree)


def _originals(tree: Any) -> Any:
    return tree_map_only(_StandIn, lambda x: x.original, tree)
