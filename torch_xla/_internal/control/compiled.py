"""A `while_loop` that needs a gradient, as `torch.compile` traces it.

PyTorch's own gradient stacks all states, and so reads the loop's length on the host. Here each pass
is one node of the graph, which runs the loop as if nothing were compiled.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, track_tensor_tree
from torch.utils import _pytree as pytree

from torch_xla._internal import rng
from torch_xla._internal.control import bodies, while_loop
from torch_xla._internal.control.bodies import Tensors

_STATE_SHAPE = (16,)  # Of a generator's state.


def takes(goes_on: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> bool:
    """The backward pass calls the functions again, so they must be graphs."""
    return (
        not torch.compiler.is_exporting()
        and all(isinstance(each, torch.fx.GraphModule) for each in (goes_on, body))
        and all(isinstance(x, torch.Tensor) and is_fake(x) for x in carried)
        and any(map(bodies.needs_gradient, [*carried, *others]))
    )


def run(goes_on: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    arguments = [*carried, *others]
    loop = _Loop(goes_on, body, len(carried), list(map(bodies.needs_gradient, arguments)))
    return _Differentiated.apply(loop, *arguments)  # type: ignore[no-untyped-call]


class _Loop(torch.nn.Module):
    """Its forward pass also gives the generator's state, from which its backward pass reruns it."""

    def __init__(self, goes_on: Any, body: Any, size: int, wanted: list[bool]) -> None:
        super().__init__()
        self._functions, self._size, self.wanted = (goes_on, body), size, wanted
        self._autocast = torch.get_autocast_dtype("xla"), torch.is_autocast_enabled("xla")

    def forward(self, arguments: Sequence[Any], draws: Any, given: Tensors) -> Any:
        device = arguments[0].device
        if draws is None:
            draws = rng.generator(device).get_state()
            return *(x.detach().contiguous() for x in self._run(arguments)[0]), draws
        with rng.fork_rng(device):
            rng.generator(device).set_state(draws)
            results, leaves = self._run(arguments)
        pairs = [pair for pair in zip(results, given, strict=True) if pair[0].requires_grad]
        if not pairs:
            return tuple(x.new_zeros(x.shape) for x in leaves)
        outputs, grads = zip(*pairs, strict=True)
        found = torch.autograd.grad(outputs, leaves, grads, materialize_grads=True)
        return bodies.copies(found)

    def _run(self, arguments: Sequence[Any]) -> tuple[Any, Tensors]:
        """Both passes want gradients, so that both run on the host if one has to."""
        arguments = pytree.tree_map_only(torch.Tensor, torch.detach, list(arguments))
        leaves = [x.requires_grad_() for x in itertools.compress(arguments, self.wanted)]
        carried, others = arguments[: self._size], arguments[self._size :]
        with torch.enable_grad(), torch.autocast("xla", *self._autocast):
            return while_loop.while_loop(*self._functions, carried, others), leaves

    def stand_ins(self, arguments: Sequence[Any], draws: Any, _: Tensors) -> Any:
        if draws is not None:
            return tuple(x.new_empty(x.shape) for x in itertools.compress(arguments, self.wanted))
        state = torch.empty(_STATE_SHAPE, dtype=torch.uint8, device="cpu")
        return *(x.new_empty(x.shape) for x in arguments[: self._size]), state


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: _Loop, *arguments: Any) -> Any:
        *results, draws = _call(loop, list(arguments), None, [])
        ctx.loop = loop
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in arguments]
        ctx.save_for_backward(draws, *filter(torch.is_tensor, arguments))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor) -> Any:
        saved = iter(ctx.saved_tensors)
        draws = next(saved)
        arguments = [next(saved) if x is None else x for x in ctx.numbers]
        found = iter(_call(ctx.loop, arguments, draws, list(given)))
        return None, *(next(found) if wants else None for wants in ctx.loop.wanted)


class _Call(HigherOrderOperator):
    """Calls a `_Loop`, which no tracer looks into."""

    def __call__(self, /, *args: Any) -> Any:
        return super().__call__(*args)  # type: ignore[no-untyped-call]


_call: Any = _Call("lazuli_while_loop")  # type: ignore[no-untyped-call]
_call.py_impl(DispatchKey.CompositeExplicitAutograd)(lambda loop, *args: loop(*args))
for _key in ("AutogradCPU", "AutogradXLA", "AutocastXLA"):
    _call.fallthrough(torch._C._parse_dispatch_key(_key))


@_call.py_impl(FakeTensorMode)  # type: ignore[untyped-decorator]
def _fake(mode: FakeTensorMode, loop: _Loop, *args: Any) -> Any:
    with mode:
        return loop.stand_ins(*args)


@_call.py_functionalize_impl  # type: ignore[untyped-decorator]
def _functionalize(ctx: Any, loop: _Loop, *args: Any) -> Any:
    unwrapped = ctx.unwrap_tensors(args)
    with ctx.redispatch_to_next():
        return ctx.wrap_tensors(_call(loop, *unwrapped))


@_call.py_impl(ProxyTorchDispatchMode)  # type: ignore[untyped-decorator]
def _trace(mode: Any, loop: _Loop, *args: Any) -> Any:
    tracer = mode.tracer
    if loop not in tracer.root.children():
        tracer.root.register_module(tracer.get_fresh_qualname("while_loop"), loop)
    proxies = pytree.tree_map(tracer.unwrap_proxy, (loop, *args))
    proxy = tracer.create_proxy("call_function", _call, proxies, {})
    return track_tensor_tree(_call(loop, *args), proxy, constant=None, tracer=tracer)
