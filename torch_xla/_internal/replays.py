"""Runs the graphs of `torch.compile` without recording their ops at each call."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla import _lazuli

# With dynamic shapes, one graph sees any number of signatures.
_MAX_REPLAYS = 64
_MAX_ATTEMPTS = 3
_PLAIN = frozenset([torch.Tensor, torch.nn.Parameter])
_NUMBERS = (int, float, type(None))
_HOLE = object()

# The modes and the numbers, and then the shapes.
_Signature = tuple[Hashable, Hashable]
_Replay = Callable[[list[torch.Tensor]], Any]


def examples_of(nodes: Iterable[torch.fx.Node]) -> list[torch.Tensor]:
    """The stand-ins for their tensors, with which they were traced."""
    examples = [node.meta.get("val", node.meta.get("example_value")) for node in nodes]
    return [x for x in pytree.tree_leaves(examples) if isinstance(x, torch.Tensor)]


def can_replay(graph: torch.fx.GraphModule) -> bool:
    """A replay skips work on the CPU, and its results are dense tensors that need no gradient."""
    results = examples_of(graph.graph.output_node().all_input_nodes)
    tensors = examples_of(graph.graph.nodes)
    return all(x.device.type == "xla" and x.layout == torch.strided for x in tensors) and all(
        isinstance(x, torch._subclasses.FakeTensor) and not x.requires_grad for x in results
    )


class ReplayedGraph:
    """Records a graph once per signature, and then replays it.

    A capture is planned for its own sizes. So one that `is_patient` waits until a signature has
    come twice in a row, and sizes that keep changing go on sharing one plan.
    """

    def __init__(self, graph: torch.nn.Module, is_patient: bool = False) -> None:
        self._graph, self._is_patient = graph, is_patient
        self._own = [*graph.parameters(), *graph.buffers()]
        self._replays: dict[Hashable, _Replay] = {}
        self._attempts: collections.Counter[Hashable] = collections.Counter()
        self._last_signature: _Signature = None, None

    def __call__(self, *args: Any) -> Any:
        is_plain = _PLAIN.issuperset(map(type, args))
        tensors = [*args, *self._own] if is_plain else _plain_tensors([*args, *self._own])
        if tensors is None or _is_differentiated(tensors):
            return self._graph(*args)  # Autograd has to see each op.
        # A replay checks the layouts itself, faster than a model's shapes can be listed here.
        key = modes(), () if is_plain else tuple(x for x in args if isinstance(x, _NUMBERS))
        results = self._replay(self._last_signature, key, tensors)
        if results is None:
            signature = key, tuple(x.shape for x in tensors)
            results = self._replay(signature, key, tensors)
            if results is None:
                return self._record(signature, args, tensors)
        _lazuli.increment_counter("DynamoReplay", 1)
        return results

    def _replay(self, signature: _Signature, key: Hashable, tensors: list[torch.Tensor]) -> Any:
        replay = self._replays.get(signature) if signature[0] == key else None
        results = replay(tensors) if replay else None
        if results is not None:
            self._last_signature = signature
        return results

    def _record(
        self, signature: _Signature, args: Sequence[Any], tensors: list[torch.Tensor]
    ) -> Any:
        if self._is_patient:
            is_new, self._last_signature = signature != self._last_signature, signature
            if is_new or self._attempts[signature] == _MAX_ATTEMPTS:
                return self._graph(*args)
        if max(len(self._replays), len(self._attempts)) >= _MAX_REPLAYS:
            self._replays.clear()
            self._attempts.clear()
        self._attempts[signature] += 1
        template: list[Any] = []  # The graph's results, with a hole for each tensor.

        def run(_: list[torch.Tensor]) -> list[torch.Tensor]:
            results = self._graph(*args)
            template.extend(_HOLE if isinstance(x, torch.Tensor) else x for x in results)
            return [x for x in results if isinstance(x, torch.Tensor)]

        def replay(inputs: list[torch.Tensor]) -> tuple[Any, ...] | None:
            outputs = ops(inputs) if ops else None
            return None if outputs is None else _fill(template, outputs)

        before = modes()
        outputs, ops = _lazuli.Replay.capture(run, tensors)
        if ops is not None and modes() == before:
            if not self._replays:
                _lazuli.release_idle_memory()  # Tracing leaves much with malloc.
            self._replays[signature] = replay
        return _fill(template, outputs)


def _is_differentiated(tensors: list[torch.Tensor]) -> bool:
    if torch.autograd.forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def modes() -> Hashable:
    """What decides the ops beside the arguments. An op may name just "xla"."""
    casts_to = torch.is_autocast_enabled("xla") and torch.get_autocast_dtype("xla")
    return _lazuli.current_device(), torch.is_grad_enabled(), casts_to


def _plain_tensors(values: Sequence[Any]) -> list[torch.Tensor] | None:
    """Those among `values`, and inside their wrappers. None if a value may hide others."""
    tensors = []
    for x in values:
        if type(x) in _PLAIN:
            tensors.append(x)
        elif not isinstance(x, _NUMBERS):
            if not hasattr(x, "__tensor_flatten__"):
                return None
            inner = _plain_tensors([getattr(x, name) for name in x.__tensor_flatten__()[0]])
            if inner is None:
                return None
            tensors += inner
    return tensors


def _fill(template: list[Any], tensors: list[torch.Tensor]) -> tuple[Any, ...]:
    remaining = iter(tensors)
    return tuple(next(remaining) if value is _HOLE else value for value in template)
