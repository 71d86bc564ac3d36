"""What `while_loop` and `cond` share: their functions are called once, on tensors with no data."""

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal import rng
from torch_xla._internal.control.iterations import iterate

Tensors = list[torch.Tensor]
Function = Callable[..., Sequence[Any]]

_drawn_iterations = contextvars.ContextVar[tuple[int, ...]]("drawn_iterations", default=())


def is_plain(x: Any) -> bool:
    """Whether it is a tensor on the device, and of no subclass."""
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_xla


def is_under_transform() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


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


class Body:
    """The ops of a function and of its gradient, which stand for it from then on.

    So the backward pass calls no Python of the user's, which might do something else by then. Only
    a second derivative does, through `call_again`.

    Attributes:
        forward: From the tensors that it carries to its results.
        backward: From those tensors and a gradient for each result, to the gradients of those that
            are `wanted` and then of `sources`. None if there are no such tensors.
        sources: The others that its gradient goes to: among its arguments, or in its closure.
        differentiable: For each result, whether it has a gradient.
    """

    def __init__(
        self,
        function: Function,
        carried: Tensors,
        wanted: Sequence[bool],
        others: Sequence[Any],
        device: torch.device,
    ) -> None:
        if is_under_transform():
            raise NotImplementedError("it is called under a transform")
        self._function, self._wanted, self._others = function, wanted, others
        self._device, self._intercepts = device, False
        self._surroundings = _Surroundings(device)
        try:
            with recording(device):
                call, routines = self._capture(carried)
        except _ClosesOverResult:
            self._intercepts = True
            call, routines = self._capture(carried)
        self.forward, self.backward = routines
        self.sources = [source for source, _ in call.reached]
        self.differentiable = call.differentiable

    def _call_of(self, function: Function) -> "_Call":
        return _Call(function, self._wanted, self._others, self._device, self._intercepts)

    def _capture(self, carried: Tensors) -> tuple["_Call", Any]:
        call = self._call_of(self._function)
        try:
            with _without_saving_hooks():
                index = self._device.index
                return call, _lazuli.Routine.capture(index, carried, call.forward, call.backward)
        except RuntimeError as error:
            if isinstance(error, NotImplementedError) or not call.has_leaves():
                raise
            # On the host this is raised again if it is the function's own fault, and only if due.
            raise NotImplementedError(f"its gradient cannot be recorded: {error}") from error

    def call_again(
        self, carried: Tensors, count: int | None = None
    ) -> tuple[Tensors, Tensors, dict[torch.Tensor, torch.Tensor]]:
        """Runs the function under autograd: once, or as `count` iterations of a loop.

        It gives the results, the leaves among what is carried, and the leaf for each source.
        """
        self._expect_unchanged(carried)

        def loop(*arguments: Any) -> Sequence[Any]:
            state, others = arguments[: len(carried)], arguments[len(carried) :]
            for index in range(count or 0):
                packed = [x.clone(memory_format=torch.contiguous_format) for x in state]
                with self._surroundings.drawing(index):
                    state = tuple(iterate(index, self._function, *packed, *others))
            return state

        call = self._call_of(self._function if count is None else loop)
        initial = [x.detach() for x in carried]
        with self._surroundings.restored(), _without_saving_hooks():
            results = call.forward(initial)
        return results, list(itertools.compress(initial, self._wanted)), dict(call.reached)

    def _expect_unchanged(self, carried: Tensors) -> None:
        with self._surroundings.restored(), recording(self._device):
            call, routines = self._capture(carried)
        pairs = zip(routines, (self.forward, self.backward), strict=True)
        if [id(source) for source, _ in call.reached] != list(map(id, self.sources)) or not all(
            new.equals(old) for new, old in pairs if new and old
        ):
            raise RuntimeError(
                "A second derivative has to call the function of a while_loop or a cond again, "
                "but that no longer does what it did: something that it closes over has changed. "
                "Bind that to the function, as a default argument or with functools.partial."
            )


class _Surroundings:
    """What a function's ops depend on, besides the function."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._draws = device, rng.generator(device).get_state()
        self._iterations = _drawn_iterations.get()
        self._autocast = torch.get_autocast_dtype("xla"), torch.is_autocast_enabled("xla")
        self._modes = _get_current_function_mode_stack()

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.autocast("xla", *self._autocast, cache_enabled=False))
            stack.enter_context(self.drawing())
            for mode in self._modes:
                torch._C._push_on_torch_function_stack(mode)
                stack.callback(torch._C._pop_torch_function_stack)
            yield

    @contextlib.contextmanager
    def drawing(self, *iteration: int) -> Iterator[None]:
        """With the random numbers that the function got, in that iteration if it is a loop's."""
        token = _drawn_iterations.set((*self._iterations, *iteration))
        try:
            with rng.fork_rng(self._device):
                rng.generator(self._device).set_state(self._draws)
                _lazuli.draw_as_in(list(_drawn_iterations.get()))
                yield
        finally:
            _drawn_iterations.reset(token)
            _lazuli.draw_as_in(list(_drawn_iterations.get()))


class _ClosesOverResult(NotImplementedError):
    pass


class _Call(TorchFunctionMode):
    """One call of a function, which is shown leaves, so that its autograd graph ends there.

    As a mode it also puts leaves in the place of the results that the function closes over. That
    slows each op and hinders Dynamo, so it `intercepts` only where there are such results.
    """

    def __init__(
        self,
        function: Function,
        wanted: Sequence[bool],
        others: Sequence[Any],
        device: torch.device,
        intercepts: bool,
    ) -> None:
        super().__init__()
        self._function, self._wanted, self._others = function, wanted, others
        self._intercepts = intercepts
        self._first_node = torch._C._autograd._get_sequence_nr()
        self._first_storage = _lazuli.tensor_id(torch.empty(1, device=device))
        self._leaves: dict[torch.Tensor, torch.Tensor] = {}  # by what they stand for
        self._carried: Tensors = []
        self._results: Tensors = []
        self.reached: list[tuple[torch.Tensor, torch.Tensor]] = []  # sources, with their leaves
        self.differentiable: list[bool] = []

    def has_leaves(self) -> bool:
        return bool(self._carried or self._leaves or self.reached)

    def forward(self, carried: Tensors) -> Tensors:
        self._carried = [x.requires_grad_() for x in itertools.compress(carried, self._wanted)]
        others = [self._leaf_for(x) if needs_gradient(x) else x for x in self._others]
        with self if self._intercepts else contextlib.nullcontext():
            results = expect_tensors(self._function(*carried, *others))
        self._results = [self._seen_inside(x) for x in results]
        self.differentiable = list(map(needs_gradient, self._results))
        self._find_sources()
        return self._results

    def backward(self, given: Tensors) -> Tensors:
        leaves = [*self._carried, *(leaf for _, leaf in self.reached)]
        if not any(self.differentiable) or not leaves:
            return [torch.zeros_like(leaf) for leaf in leaves]
        results, given = (
            list(itertools.compress(each, self.differentiable)) for each in (self._results, given)
        )
        with torch.autocast("xla", enabled=False):
            return expect_tensors(
                torch.autograd.grad(results, leaves, given, materialize_grads=True)
            )

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._seen_inside, (args, kwargs or {}))
        return func(*args, **kwargs or {})

    def _seen_inside(self, x: torch.Tensor) -> torch.Tensor:
        return self._leaf_for(x) if x.grad_fn and self._is_older(x.grad_fn) else x

    def _is_older(self, node: Any) -> bool:
        return bool(node._sequence_nr() < self._first_node)

    def _leaf_for(self, source: torch.Tensor) -> torch.Tensor:
        if source not in self._leaves:
            self._leaves[source] = expect_tensors([source])[0].detach().requires_grad_()
        return self._leaves[source]

    def _find_sources(self) -> None:
        sources = {leaf: source for source, leaf in self._leaves.items()}
        results = itertools.compress(self._results, self.differentiable)
        nodes: list[Any] = list(dict.fromkeys(get_gradient_edge(x).node for x in results))
        seen = set(nodes)
        for node in nodes:
            if not hasattr(node, "variable"):
                if self._is_older(node):
                    raise _ClosesOverResult("it closes over a result that needs a gradient")
            elif (leaf := expect_tensors([node.variable])[0]) in sources:
                self.reached.append((sources[leaf], leaf))
            elif _lazuli.tensor_id(leaf) < self._first_storage:
                if leaf._backward_hooks:
                    raise NotImplementedError("it closes over a parameter that has a hook")
                self.reached.append((leaf, leaf))
            unseen = {each: None for each, _ in node.next_functions if each and each not in seen}
            seen.update(unseen)
            nodes.extend(unseen)


def copies(nest: Any) -> tuple[torch.Tensor, ...]:
    """PyTorch's loops and branches take no aliases, and need each layout to stay the same."""
    return tuple(x.clone(memory_format=torch.contiguous_format) for x in pytree.tree_leaves(nest))


def needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled()


@contextlib.contextmanager
def _without_saving_hooks() -> Iterator[None]:
    """A `checkpoint` around a body would start to recompute as its gradient is recorded."""
    autograd: Any = torch._C._autograd
    with contextlib.ExitStack() as stack:
        while hooks := autograd._top_saved_tensors_default_hooks(True):
            autograd._pop_saved_tensors_default_hooks()
            stack.callback(autograd._push_saved_tensors_default_hooks, *hooks)
        yield


Rerun = Callable[[], tuple[Tensors, Tensors]]
"""Computes some results again under autograd. It also gives a leaf for each of their inputs."""


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, results: Tensors, differentiable: list[bool], ways: Any, *inputs: torch.Tensor
    ) -> Any:
        (ctx.differentiate, ctx.rerun), ctx.inputs = ways, inputs
        pairs = zip(results, differentiable, strict=True)
        ctx.mark_non_differentiable(*(x for x, has_gradient in pairs if not has_gradient))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor) -> Any:
        _ = ctx.saved_tensors  # This raises if the graph has been freed.
        is_batched = any(map(_is_batched, given))
        if is_batched and torch.is_grad_enabled():  # Autograd would silently drop the graph.
            raise NotImplementedError(
                "Through a while_loop or a cond, batched gradients cannot have create_graph=True. "
                "Pass vectorize=False."
            )
        if ctx.differentiate is None or is_batched:
            results, leaves = ctx.rerun()
            gradients = _gradients(results, leaves, given, create_graph=False)
        else:
            with torch.no_grad():
                gradients = ctx.differentiate(list(given))
        if torch.is_grad_enabled():
            rerun = functools.partial(_rerun_gradients, ctx.rerun, given)
            everywhere = [x.is_floating_point() or x.is_complex() for x in gradients]
            gradients = with_gradient(gradients, everywhere, [*ctx.inputs, *given], None, rerun)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            # An update would copy the weights that they hold.
            del ctx.differentiate, ctx.rerun, ctx.inputs
        return None, None, None, *gradients


def _is_batched(x: torch.Tensor) -> bool:
    """As under `is_grads_batched`, or in a `jacobian` or a `hessian` that is vectorized."""
    functorch: Any = torch._C._functorch
    return bool(functorch.is_legacy_batchedtensor(x) or functorch.is_batchedtensor(x))


def _gradients(
    results: Tensors, leaves: Tensors, given: Sequence[torch.Tensor], create_graph: bool
) -> Tensors:
    """Zeros for a leaf that has none."""
    pairs = [pair for pair in zip(results, given, strict=True) if pair[0].requires_grad]
    wanted, found = [x for x in leaves if x.requires_grad], {}
    if pairs and wanted:
        outputs, grads = zip(*pairs, strict=True)
        with torch.autocast("xla", enabled=False):
            each = torch.autograd.grad(
                outputs, wanted, grads, create_graph=create_graph, allow_unused=True
            )
        found = {leaf: x for leaf, x in zip(wanted, each, strict=True) if x is not None}
    return [found[x] if x in found else torch.zeros_like(x) for x in leaves]


def _rerun_gradients(rerun: Rerun, given: Sequence[torch.Tensor]) -> tuple[Tensors, Tensors]:
    results, leaves = rerun()
    grads = [x.detach().requires_grad_(x.requires_grad) for x in given]
    return _gradients(results, leaves, grads, create_graph=True), [*leaves, *grads]


def with_gradient(
    results: Tensors,
    differentiable: list[bool],
    inputs: Tensors,
    backward: Callable[[Tensors], Tensors] | None,
    rerun: Rerun,
) -> Any:
    """`results`, from whose gradients `backward` gives those of `inputs`.

    `rerun` serves where that cannot, as for a second derivative.
    """
    return _Attach.apply(results, differentiable, (backward, rerun), *inputs)  # type: ignore[no-untyped-call]
