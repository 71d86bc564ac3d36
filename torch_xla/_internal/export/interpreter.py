"""Runs a functional FX graph on the tensors of an export, which have no data."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from torch_xla import _lazuli
from torch_xla._internal.control import iterations, operators
from torch_xla._internal.devices import device
from torch_xla._internal.export import custom_calls, locations

aten = torch.ops.aten

# Whether a view is possible depends on strides, which tracing does not always get right.
_VIEWS = (aten.view.default, aten._unsafe_view.default)
_BY_STRIDES = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)


class _Decomposing(TorchDispatchMode):
    """Replaces an op that the core refuses by PyTorch's decomposition of it, if there is one."""

    def __init__(self, repacked: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._repacked = {_lazuli.tensor_id(tensor) for tensor in repacked}
        self._open: list[Any] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.overloadpacket in _BY_STRIDES and _lazuli.tensor_id(args[0]) in self._repacked:
            raise NotImplementedError("it addresses the memory around an input")
        try:
            return func(*args, **kwargs or {})
        except NotImplementedError:
            if func not in decomposition_table or func in self._open:
                raise
            self._open.append(func)
            try:
                with self:
                    result = decomposition_table[func](*args, **kwargs or {})
            finally:
                self._open.pop()
            if result is NotImplemented:
                raise
            return result


def run(graph: torch.fx.Graph, inputs: dict[str, Any], repacked: Sequence[torch.Tensor]) -> Any:
    """The graph's outputs, given its placeholders by name.

    The `repacked` inputs stand for tensors that had an offset, gaps or overlap in their storage.
    """
    values = dict(inputs)
    for node in graph.find_nodes(op="get_attr"):
        values[node.name] = _as_function(getattr(graph.owning_module, str(node.target)))
    with _Decomposing(repacked), iterations.following() as move_to:
        for node in graph.nodes:
            if node.op != "call_function":
                continue
            move_to(iterations.indices_of(node))
            try:
                values[node.name] = locations.with_metadata(node, _call(node, values))
            except NotImplementedError as reason:
                raise refusal(node, str(reason)) from None
    return torch.fx.map_arg(graph.output_node().args[0], lambda node: values[node.name])


def _as_function(body: torch.fx.GraphModule) -> Callable[..., Any]:
    names = [node.name for node in body.graph.find_nodes(op="placeholder")]
    return lambda *args: run(body.graph, dict(zip(names, args, strict=True)), ())


def _call(node: torch.fx.Node, values: dict[str, Any]) -> Any:
    target: Any = node.target
    if isinstance(target, torch._ops.HigherOrderOperator):
        if target.name() not in operators.IN_GRAPH:
            raise NotImplementedError(
                "of the higher-order ops, only cond, while_loop and scan are offered"
            )
        target = operators.IN_GRAPH[target.name()]
    arguments: Any = torch.fx.map_arg((node.args, node.kwargs), lambda x: values[x.name])
    args, kwargs = arguments
    if node.meta.get(custom_calls.REQUEST):
        return custom_calls.record_op(node, args, kwargs)
    if target == aten._assert_tensor_metadata.default:
        return None
    if target == aten._assert_async.msg:
        return torch.ops.lazuli.checked_within(args[0].ne(0).float(), 1, 1, args[1])
    if target in _VIEWS:
        return args[0].reshape(args[1])
    if isinstance(target, torch._ops.OpOverload):
        if any(each.name == "device" and each.kwarg_only for each in target._schema.arguments):
            kwargs = {**kwargs, "device": device()}
        if target.namespace not in ("aten", "lazuli") and not _is_composite(target):
            raise NotImplementedError(
                "it is a custom op, with no formula in PyTorch's ops, and its namespace is not in "
                "custom_ops_allowed_in_graph"
            )
    return target(*args, **kwargs)


def _is_composite(op: Any) -> bool:
    keys = torch._C.DispatchKey
    kernels = (keys.CompositeExplicitAutograd, keys.CompositeImplicitAutograd, keys.XLA)
    return op in decomposition_table or any(op.has_kernel_for_dispatch_key(key) for key in kernels)


def refusal(node: torch.fx.Node, reason: str) -> NotImplementedError:
    return NotImplementedError(f"{describe(node)} cannot be exported: {reason}.")


def describe(node: torch.fx.Node) -> str:
    return f"{node.target}{_place_of(node)}"


def _place_of(node: torch.fx.Node) -> str:
    """The innermost line that led to a node, outside PyTorch if there is one."""
    frames = re.findall(r'File "(.+)", line (\d+)', node.stack_trace or "")
    own = [each for each in frames if not Path(each[0]).is_relative_to(torch.__path__[0])]
    return " at {}:{}".format(*(own or frames)[-1]) if frames else ""
