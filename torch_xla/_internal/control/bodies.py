"""What `while_loop` and `cond` share: their functions are called once, on tensors with no data."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal import rng

Tensors = list[torch.Tensor]

_once_differentiable: Any = torch.autograd.function.once_differentiable


def is_plain(x: Any) -> bool:
    """Whether it is a tensor on the device, and of no subclass."""
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_xla


def expect_tensors(values: Sequence[Any]) -> Tensors:
    """Like the core, this raises NotImplementedError for what a body cannot pass on."""
    if not all(map(is_plain, values)):
        raise NotImplementedError("it passes on what is no plain tensor on the device")
    return list(values)


def as_predicate(value: Any) -> torch.Tensor:
    (tensor,) = expect_tensors([value])
    if tensor.numel() != 1:
        raise RuntimeError(f"A condition must be one value, but its shape is {list(tensor.shape)}.")
    return tensor.detach().reshape(()).bool()


@contextlib.contextmanager
def recording(device: torch.device) -> Iterator[None]:
    """Leaves no trace of a body that is refused, and none of its tensors in autocast's cache."""
    state, caches = rng.generator(device).get_state(), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    except NotImplementedError:
        rng.generator(device).set_state(state)
        raise
    finally:
        torch.set_autocast_cache_enabled(caches)


class Sources:
    """The tensors that a function's gradient goes to: among its arguments, or in its closure.

    They are shown to it as leaves, so that its autograd graph ends there.
    """

    def __init__(self, arguments: Sequence[Any], device: torch.device) -> None:
        self._arguments = list(arguments)
        self._places = [
            place
            for place, x in enumerate(arguments)
            if isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled()
        ]
        expect_tensors([arguments[place] for place in self._places])
        self._closed: dict[int, torch.Tensor] = {}
        self._first_node = torch._C._autograd._get_sequence_nr()
        self._first_storage = _lazuli.tensor_id(torch.empty(1, device=device))

    def tensors(self) -> Tensors:
        return [*(self._arguments[place] for place in self._places), *self._closed.values()]

    def detached(self) -> list[Any]:
        """The arguments, for a call whose results go to `note`."""
        return [x.detach() if isinstance(x, torch.Tensor) else x for x in self._arguments]

    def leaves(self) -> tuple[list[Any], Tensors]:
        """The arguments for a call that is differentiated, and what stands for `tensors` in it."""
        arguments = self.detached()
        leaves = [arguments[place].requires_grad_() for place in self._places]
        return arguments, [*leaves, *self._closed.values()]

    def note(self, results: Sequence[torch.Tensor]) -> None:
        """Finds the parameters that the function closes over."""
        nodes: list[Any] = [
            torch.autograd.graph.get_gradient_edge(x).node for x in results if x.requires_grad
        ]
        seen = set(nodes)
        for node in nodes:
            if hasattr(node, "variable"):
                self._note_leaf(node.variable)
            elif node._sequence_nr() < self._first_node:
                raise NotImplementedError("it closes over a result that needs a gradient")
            unseen = {each: None for each, _ in node.next_functions if each and each not in seen}
            seen.update(unseen)
            nodes.extend(unseen)

    def _note_leaf(self, leaf: torch.Tensor) -> None:
        expect_tensors([leaf])
        if leaf._backward_hooks:
            raise NotImplementedError("it closes over a parameter that has a hook")
        if _lazuli.tensor_id(leaf) < self._first_storage:
            self._closed[id(leaf)] = leaf


def gradients(results: Sequence[torch.Tensor], leaves: Tensors, given: Sequence[Any]) -> Tensors:
    """Those of `leaves`, with zeros for the unused, from those `given` for `results`."""
    pairs = [(x, grad) for x, grad in zip(results, given, strict=True) if x.requires_grad]
    if not pairs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    outputs, grads = zip(*pairs, strict=True)
    return [x.detach() for x in torch.autograd.grad(outputs, leaves, grads, materialize_grads=True)]


class _Attach(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="xla")  # type: ignore[untyped-decorator]
    def forward(
        ctx: Any, results: Tensors, backward: Any, read: Tensors, *inputs: torch.Tensor
    ) -> Any:
        ctx.differentiate = backward
        ctx.save_for_backward(*inputs, *read)
        return tuple(results)

    @staticmethod
    @_once_differentiable  # type: ignore[untyped-decorator]
    @torch.amp.custom_bwd(device_type="xla")  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *given: torch.Tensor) -> Any:
        _ = ctx.saved_tensors  # This raises if one has been written to since.
        with torch.enable_grad():
            return None, None, None, *ctx.differentiate([grad.detach() for grad in given])


def with_gradient(
    results: Tensors, inputs: Tensors, backward: Callable[[Tensors], Tensors], read: Sequence[Any]
) -> Any:
    """`results`, from whose gradients `backward` gives those of `inputs`. It also reads `read`."""
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)):
        return tuple(results)
    tensors = list(filter(torch.is_tensor, read))
    return _Attach.apply(results, backward, tensors, *inputs)  # type: ignore[no-untyped-call]
