"""Lets an `autograd.Function` take and return tensors inside lists, tuples and dicts."""

from typing import Any

from torch.autograd import Function
from torch.utils import _pytree as pytree


def pytreeify(cls: type[Function]) -> type[Function]:
    """A class decorator. `backward` gets and gives gradients that are nested as the values were."""

    class Flat(Function):
        @staticmethod
        def forward(ctx: Any, specs: list[pytree.TreeSpec], *leaves: Any) -> tuple[Any, ...]:
            results, spec = pytree.tree_flatten(cls.forward(ctx, *specs[0].unflatten(leaves)))
            specs.append(spec)
            ctx._specs = specs
            return tuple(results)

        @staticmethod
        def backward(ctx: Any, *leaves: Any) -> tuple[Any, ...]:
            inputs, results = ctx._specs
            given = cls.backward(ctx, *_as_tuple(results.unflatten(leaves)))
            return None, *inputs.flatten_up_to(_as_tuple(given))

    def apply(*args: Any) -> Any:
        leaves, spec = pytree.tree_flatten(args)
        specs = [spec]  # `forward` adds that of the results.
        results = Flat.apply(specs, *leaves)  # type: ignore[no-untyped-call]
        return specs[1].unflatten(results)

    cls.apply = staticmethod(apply)  # type: ignore[method-assign]
    return cls


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
