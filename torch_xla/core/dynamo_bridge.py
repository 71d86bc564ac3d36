"""What PyTorch's `torch.compile` backends "openxla" and "openxla_eval" call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal import replays
from torch_xla._internal.control import iterations


def extract_compiled_graph(graph: torch.fx.GraphModule, args: Sequence[Any]) -> Callable[..., Any]:
    """A function like `graph` that records its ops once per signature, and then replays them."""
    _lazuli.increment_counter("DynamoExtractCompiledGraph", 1)
    module = iterations.restored(graph)
    run = replays.ReplayedGraph(module) if replays.can_replay(graph) else module
    return lambda *args: run(*map(_without_subclass, args))


def _without_subclass(value: Any) -> Any:
    """AOTAutograd checks a graph's first run in a mode that refuses an `XLAShardedTensor`."""
    if not hasattr(type(value), "global_tensor"):
        return value
    with torch._C._DisableTorchDispatch():
        return value.as_subclass(torch.Tensor)
