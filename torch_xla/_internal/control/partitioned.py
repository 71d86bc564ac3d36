"""A scan of a pure function, which AOTAutograd traces once into a graph for each pass."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal import rng
from torch_xla._internal.control import iterations

Step = Callable[[Any, Any], tuple[Any, Any]]


class Passes(NamedTuple):
    """See `value_and_grad_partitioned`."""

    forward: Callable[[Any, Any], tuple[Any, tuple[Any, tuple[torch.Tensor, ...]]]]
    alias_input: Callable[[Iterable[torch.Tensor], Any], tuple[torch.Tensor, ...]]
    backward: Callable[[Any, tuple[Any, Iterable[torch.Tensor]]], tuple[Any, Any]]


class Trace(Passes):
    code: str
    """Of both passes. It differs if the function has done something else."""


def tree_flatten_none(tree: Any) -> tuple[list[Any], Callable[[Iterable[Any]], Any]]:
    """The leaves that are not None, and a function that puts others in their places."""
    leaves, structure = pytree.tree_flatten(tree)
    gaps = [leaf is None for leaf in leaves]

    def unflatten(values: Iterable[Any]) -> Any:
        rest = iter(values)
        return pytree.tree_unflatten([None if gap else next(rest) for gap in gaps], structure)

    return [leaf for leaf in leaves if leaf is not None], unflatten


def signature_of(tree: Any) -> Any:
    """The structure of a nest of tensors, with their shapes and dtypes."""
    leaves, structure = pytree.tree_flatten(tree)
    return structure, tuple((x.shape, x.dtype, x.device) for x in leaves)


def trace(step: Step, init: Any, xs: Any, partition: Callable[..., Any] | None) -> Trace:
    from torch._functorch.aot_autograd import aot_export_joint_simple  # These import Dynamo.
    from torch._functorch.partitioners import default_partition

    # A gradient flows through the carry also if the first one needs none.
    carry = pytree.tree_map(lambda x: _example(x, x.is_floating_point()), init)
    examples, unflatten_inputs = tree_flatten_none(
        (carry, pytree.tree_map(lambda x: _example(x[0], x.requires_grad), xs))
    )
    unflatten_outputs: Any = None
    differentiable: list[bool] = []

    def flat_step(*inputs: torch.Tensor) -> list[torch.Tensor]:
        nonlocal unflatten_outputs, differentiable
        before, x = unflatten_inputs(inputs)
        after, y = step(before, x)
        if signature_of(after) != signature_of(before):
            raise ValueError(
                "The function must give a carry of the shapes and dtypes it was given."
            )
        outputs, unflatten_outputs = tree_flatten_none((after, y))
        differentiable = [output.requires_grad for output in outputs]
        return [output.clone(memory_format=torch.contiguous_format) for output in outputs]

    with torch.enable_grad():
        joint: Any = aot_export_joint_simple(flat_step, tuple(examples), trace_joint=True)
    code, count = joint.code, len(differentiable)
    placeholders = joint.graph.find_nodes(op="placeholder")
    values = [node.meta["val"] for node in placeholders]
    forward_graph, backward_graph = (partition or default_partition)(
        joint, (values[: len(examples)], values[len(examples) :]), num_fwd_outputs=count
    )
    tangents = [node.name for node in placeholders[len(examples) :]]
    slices = forward_graph.graph.find_nodes(op="placeholder")[len(pytree.tree_leaves(carry)) :]
    returned: Any = forward_graph.graph.output_node().args[0]
    saved = returned[count:]
    names = [node.name for node in saved]
    aliases = [slices.index(node) if node in slices else None for node in saved]
    taken = [node.name for node in backward_graph.graph.find_nodes(op="placeholder")]

    def forward(carry: Any, x: Any) -> Any:
        results = _run(
            forward_graph, [each.contiguous() for each in pytree.tree_leaves((carry, x))]
        )
        carry, y = unflatten_outputs(results[:count])
        own = itertools.compress(results[count:], (alias is None for alias in aliases))
        return carry, (y, tuple(own))

    def alias_input(activations: Iterable[torch.Tensor], x: Any) -> tuple[torch.Tensor, ...]:
        own, leaves = iter(activations), pytree.tree_leaves(x)
        return tuple(next(own) if i is None else leaves[i].contiguous() for i in aliases)

    def backward(grad_carry: Any, rest: Any) -> Any:
        grad_y, activations = rest
        grads = itertools.compress(tree_flatten_none((grad_carry, grad_y))[0], differentiable)
        known = dict(zip(names, activations, strict=True))
        known.update(zip(tangents, (grad.contiguous() for grad in grads), strict=True))
        return unflatten_inputs(_run(backward_graph, [known[name] for name in taken]))

    passes = Trace(forward, alias_input, backward)
    passes.code = code
    return passes


def _example(x: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    return torch.empty(x.shape, dtype=x.dtype, device=x.device, requires_grad=requires_grad)


def _run(graph: Callable[..., Any], inputs: list[torch.Tensor]) -> Any:
    with torch.autocast("xla", enabled=False):  # Its casts are in the graph.
        return graph(*inputs)


def scan(passes: Trace, step: Step, init: Any, xs: Any) -> tuple[Any, Any]:
    """The scan of `step`, whose passes these are."""
    run = _Run(passes, step, init, xs)
    outputs = _Scan.apply(run, *pytree.tree_leaves((init, xs)))  # type: ignore[no-untyped-call]
    carry, ys = run.unflatten_outputs(outputs)
    return carry, ys


class _Run:
    """What the backward pass of one scan needs, besides tensors."""

    def __init__(self, passes: Trace, step: Step, init: Any, xs: Any) -> None:
        self.passes, self.step = passes, step
        self.inputs = pytree.tree_structure((init, xs))
        self.device = pytree.tree_leaves(xs)[0].device
        self.draws = rng.generator(self.device).get_state()
        self.unflatten_outputs: Any = None


class _Scan(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="xla")  # type: ignore[untyped-decorator]
    def forward(ctx: Any, run: _Run, *inputs: torch.Tensor) -> Any:
        init, xs = pytree.tree_unflatten(inputs, run.inputs)
        carry, results = iterations.scan(run.passes.forward, init, iterations.slices_of(xs))
        ys, activations = zip(*results, strict=True)
        outputs, run.unflatten_outputs = tree_flatten_none((carry, iterations.stacked(ys)))
        saved, ctx.structure = pytree.tree_flatten((inputs, activations))
        ctx.run = run
        ctx.save_for_backward(*saved)
        return tuple(outputs)

    @staticmethod
    @torch.amp.custom_bwd(device_type="xla")  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *given: torch.Tensor) -> Any:
        run = ctx.run
        inputs, activations = pytree.tree_unflatten(ctx.saved_tensors, ctx.structure)
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(run, inputs, given)
        _, xs = pytree.tree_unflatten(inputs, run.inputs)
        grad_carry, grad_ys = run.unflatten_outputs(given)

        def step_back(grad_after: Any, own: Any) -> Any:
            x, grad_y, kept = own
            activations = run.passes.alias_input(kept, x)
            grad_before, grad_x = run.passes.backward(grad_after, (grad_y, activations))
            return pytree.tree_map(_or_zeros, grad_after, grad_before), grad_x

        rows = iterations.slices_of((xs, grad_ys))
        steps = [(*row, kept) for row, kept in zip(rows, activations, strict=True)]
        grad_init, grad_xs = iterations.scan(step_back, grad_carry, reversed(steps))
        return None, *pytree.tree_leaves((grad_init, iterations.stacked(grad_xs[::-1])))


def _or_zeros(model: torch.Tensor, grad: torch.Tensor | None) -> torch.Tensor:
    return torch.zeros_like(model) if grad is None else grad


def _differentiable_gradients(run: _Run, inputs: Any, given: Any) -> list[torch.Tensor | None]:
    """For `create_graph=True`, which the backward graph cannot serve: it scans again."""
    inputs = [x.view_as(x) for x in inputs]
    init, xs = pytree.tree_unflatten(inputs, run.inputs)
    if trace(run.step, init, xs, None).code != run.passes.code:
        raise RuntimeError(
            "create_graph=True has to call the function of a scan again, but that does not do what "
            "it did when it was traced. Do not declare it pure."
        )
    with rng.fork_rng(run.device):
        rng.generator(run.device).set_state(run.draws)
        carry, ys = iterations.scan(run.step, init, iterations.slices_of(xs))
    outputs = tree_flatten_none((carry, iterations.stacked(ys)))[0]
    pairs = [pair for pair in zip(outputs, given, strict=True) if pair[0].requires_grad]
    outputs, grads = zip(*pairs, strict=True)  # type: ignore[assignment]
    wanted = [x for x in inputs if x.requires_grad]
    found = iter(torch.autograd.grad(outputs, wanted, grads, create_graph=True, allow_unused=True))
    return [next(found) if x.requires_grad else None for x in inputs]
