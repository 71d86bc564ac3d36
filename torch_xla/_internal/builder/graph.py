"""Adds nodes to a builder, and makes a computation of them."""

import dataclasses

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal import devices
from torch_xla._internal.builder import hlo, shapes
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.inference import infer_shape
from torch_xla._internal.builder.nodes import Builder, Call, Node
from torch_xla._internal.builder.operations import ELEMENTWISE, LEAVES, ON_TUPLES, OPERATIONS
from torch_xla._internal.builder.shapes import Shape, Value

# Given a scalar and giving one, these change nothing.
_KEEP_A_SCALAR = [
    "Broadcast",
    "BroadcastInDim",
    "DynamicReshape",
    "DynamicSlice",
    "Reshape",
    "Rev",
    "Slice",
    "Transpose",
]
_ON_EACH_ELEMENT = {*ELEMENTWISE, *LEAVES, "BitcastConvert", "Call", "GetTupleElement", "Tuple"}
_ASSOCIATIVE = {"Add", "And", "Max", "Min", "Mul", "Or", "Xor"}


def add_parameter(builder: Builder, number: int, shape: Shape) -> Node:
    if number in builder.parameters:
        raise ValueError(f"{builder.name} has a parameter {number} already.")
    builder.parameters[number] = Node(builder, Call("Parameter"), shape)
    return builder.parameters[number]


def add_node(builder: Builder, call: Call) -> Node:
    if call.name not in OPERATIONS:
        raise ValueError(f"{call.name!r} is no operation. Use one of {sorted(OPERATIONS)}.")
    for x in call.operands():
        if x.builder is not builder:
            raise RuntimeError(
                f"{call.name} in {builder.name} uses an Op of another builder, {x.builder.name}. "
                "Pass it as an operand of the loop, the branch or the call."
            )
        if x.shape.is_tuple() and call.name not in ON_TUPLES:
            raise TypeError(f"{call.name} takes arrays, but got the tuple {x.shape}.")
    if call.name != "Constant" and any(map(torch.is_tensor, call.leaves())):
        raise TypeError(f"{call.name} takes Ops, but got a tensor. See Op.constant.")
    if any(map(callable, call.leaves())):
        raise TypeError(f"{call.name} takes no function. See create_computation.")
    # These are copies, so that the caller can go on to change its lists and its tensor.
    call.args, call.kwargs = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().to("cpu", copy=True), (call.args, call.kwargs)
    )
    shape = infer_shape(call)
    if call.name in _KEEP_A_SCALAR and shape.rank == call.operands()[0].shape.rank == 0:
        return call.operands()[0]
    builder.nodes.append(Node(builder, call, shape))
    return builder.nodes[-1]


def build(name: str, root: Node) -> Computation:
    numbers = sorted(root.builder.parameters)
    if numbers != list(range(len(numbers))):
        raise ValueError(f"The parameters of {name} must count up from 0, but are {numbers}.")
    inputs = [root.builder.parameters[number] for number in numbers]
    needed = {root}
    for node in reversed(root.builder.nodes):
        if node in needed:
            needed.update(node.call.operands())
    nodes = [node for node in root.builder.nodes if node in needed]
    return Graph(name, tuple(x.shape for x in inputs), root.shape, inputs, nodes, root)


@dataclasses.dataclass(eq=False, repr=False)
class Graph(Computation):
    """Each run records PyTorch's ops for its nodes, so it joins the step that calls it."""

    inputs: list[Node]
    nodes: list[Node]
    root: Node

    def run(self, *arguments: Value) -> Value:
        tensors = pytree.tree_leaves(arguments)
        device = tensors[0].device if tensors else devices.device()
        values = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            if device.type == "meta" and not node.call.operands():  # A call would use the device.
                values[node] = shapes.example_of(node.shape)
            else:
                values[node] = node.call.run(values, device)
        return values[self.root]

    def is_elementwise(self) -> bool:
        return all(
            node.call.name in _ON_EACH_ELEMENT
            and all(array.rank == 0 for array in shapes.arrays_of(node.shape))
            and all(x.is_elementwise() for x in node.call.leaves() if isinstance(x, Computation))
            for node in self.nodes
        )

    def is_associative(self) -> bool:
        call = self.root.call
        is_plain = call.name in _ASSOCIATIVE and set(call.operands()) == set(self.inputs)
        return is_plain or self.root in self.inputs

    def to_hlo(self) -> str:
        signature = shapes.tuple_of(self.parameters)

        def flat(arrays: list[torch.Tensor]) -> list[torch.Tensor]:
            return pytree.tree_leaves(self.run(*shapes.nested(arrays, signature)))

        if signature.is_dynamic():
            raise NotImplementedError(f"{self.name} cannot be written as HLO: it is dynamic.")
        examples = pytree.tree_leaves(shapes.example_of(signature))
        return hlo.text_of(hlo.stablehlo_of(self.name, flat, examples))
