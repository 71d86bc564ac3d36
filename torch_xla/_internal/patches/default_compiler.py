"""Makes plain `torch.compile(model)` work, with any `mode`.

Its backend is Inductor, which writes code for the devices that it knows. A graph that involves
"xla" needs none written: it is recorded like any other code, and without gradients it is replayed.
"""

from collections.abc import Callable
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal import replays
from torch_xla._internal.control import iterations

# A replay is a step of its own, which costs as much as recording this many ops.
_WORTH_REPLAYING = 16


def install() -> None:
    wrapper: Any = torch._TorchCompileInductorWrapper
    stock = wrapper.__call__

    def compile_graph(self: Any, graph: torch.fx.GraphModule, *args: Any, **options: Any) -> Any:
        if any(x.device.type == "xla" for x in replays.examples_of(graph.graph.nodes)):
            return _function_for(graph)
        return stock(self, graph, *args, **options)

    wrapper.__call__ = compile_graph


def _function_for(graph: torch.fx.GraphModule) -> Callable[..., Any]:
    _lazuli.increment_counter("DynamoExtractCompiledGraph", 1)
    calls = [node.target for node in graph.graph.nodes if node.op.startswith("call")]
    module = iterations.restored(graph)
    if len(calls) < _WORTH_REPLAYING or any(map(_is_custom, calls)):
        return module.forward
    if replays.can_replay(graph):
        return replays.ReplayedGraph(module, is_patient=True)
    return module.forward


def _is_custom(target: Any) -> bool:
    """Inductor calls such an op each time, so it may depend on Python's state."""
    op = getattr(target, "overloadpacket", target)
    is_op = isinstance(op, torch._ops.OpOverloadPacket)
    return is_op and not op._qualified_op_name.startswith(("aten::", "prims::", "lazuli::"))
