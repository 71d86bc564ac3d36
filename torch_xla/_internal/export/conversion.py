"""Turns a program of `torch.export` into a bundle."""

import contextlib
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.export import (
    custom_calls,
    interpreter,
    literals,
    locations,
    marks,
    mlir,
    rewriting,
    stitching,
    symbolic,
    trees,
    unbounded,
)
from torch_xla._internal.export.bundle import ELEMENT_TYPES, Bundle, Dynamism, Slot, dynamic_shapes
from torch_xla._internal.export.generalization import Generalizer
from torch_xla._internal.export.sizes import Domain

_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_CHECK = Slot("check", "check", torch.bool, ())


@contextlib.contextmanager
def _plain_modes() -> Iterator[None]:
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("xla", enabled=False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns itself.
        yield


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """This decomposes nothing, but turns writes into outputs, and inlines autocast regions."""
    with _plain_modes():
        functional: ExportedProgram = program.run_decompositions({})
    # It finds its guards anew, and so lacks those of a program that was saved and loaded.
    functional._guards_code = [*program._guards_code, *functional._guards_code]
    return functional


def annotate(program: ExportedProgram, namespaces: Collection[str], with_metadata: bool) -> None:
    """Notes on its nodes what `convert` is to do. The ops of `namespaces` become custom calls."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if isinstance(node.target, torch._ops.OpOverload):
                node.meta[custom_calls.REQUEST] = node.target.namespace in namespaces
                if with_metadata:
                    locations.note_metadata(node)


def convert(program: ExportedProgram, with_weights: bool, inlines_numbers: bool) -> Bundle:
    """`program` must be functional."""
    token = custom_calls.is_exporting.set(True)
    try:
        with _plain_modes():
            return _Conversion(program).bundle(with_weights, inlines_numbers)
    finally:
        custom_calls.is_exporting.reset(token)


def _examples_of(program: ExportedProgram) -> dict[str, Any]:
    return {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}


def _slot(kind: str, name: str, tensor: torch.Tensor) -> Slot:
    return Slot(kind, name, tensor.dtype, symbolic.shape_of(tensor))


class _Conversion:
    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._examples = _examples_of(program)
        self._arguments: dict[str, Slot] = {}  # by the name of their placeholder
        self._fixed_inputs: dict[str, str] = {}
        self._results: list[Slot] = []
        self._returns: Any = None

        specs = program.graph_signature.input_specs
        for spec in specs:
            if spec.kind != InputKind.USER_INPUT:
                self._add_state(spec)
        self._add_inputs([spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT])

    def bundle(self, with_weights: bool, inlines_numbers: bool) -> Bundle:
        arguments, constants = list(self._arguments.values()), self._copies("constant")
        shapes = dynamic_shapes(arguments)
        domain = symbolic.domain_of(self._program, shapes) if shapes else None
        if domain:
            module = {"main": self._lower_dynamic(domain)}
        else:
            text = self._lower_static()
            needs_passes = marks.ATTRIBUTE in text or not inlines_numbers
            module = {"main": mlir.parse(text)} if needs_passes else {}

        dynamism = None
        if module:
            rewriting.resolve_marks(module)
            for i, number in enumerate([] if inlines_numbers else literals.hoist(module["main"])):
                arguments.append(_slot("constant", f"numbers[{i}]", number))
                constants[arguments[-1].name] = number
            text = mlir.to_text(module)
        if domain:
            dynamism = Dynamism(domain, template=text)
            text = mlir.to_text(unbounded.convert(module, [x.name for x in arguments], domain))
        return Bundle(
            text=text,
            arguments=arguments,
            results=self._results,
            fixed_inputs=self._fixed_inputs,
            returns=self._returns,
            state_dict=self._copies("weight") if with_weights else {},
            constants=constants,
            dynamism=dynamism,
        )

    def _lower_static(self) -> str:
        layouts = [torch.empty_like(_on_meta(self._examples[name])) for name in self._arguments]
        text, has_checks = _lazuli.export_function(self._run, layouts)
        if has_checks:
            self._results.append(_CHECK)
        return text

    def _lower_dynamic(self, domain: Domain) -> mlir.Block:
        graph = self._program.graph
        nodes: Any = graph.output_node().args[0]
        examples: Any = torch.fx.map_arg(nodes, lambda node: node.meta["val"])
        outputs = [nodes[place] for place in self._add_results(examples)]
        for slot, node in zip(self._results, outputs, strict=True):
            if slot != _slot(slot.kind, slot.name, node.meta["val"]):
                raise interpreter.refusal(node, f"its result does not have the type of {slot.name}")
        generalizer = Generalizer(domain, dynamic_shapes(self._arguments.values()))
        function = stitching.stitch(graph, list(self._arguments), outputs, generalizer)
        if len(function.results) > len(outputs):
            self._results.append(_CHECK)
        return function

    def _add_argument(self, placeholder: str, kind: str, name: str) -> None:
        example = self._examples[placeholder]
        if example.dtype not in ELEMENT_TYPES or example.layout != torch.strided:
            raise NotImplementedError(
                f"{name} cannot be exported: it has {example.dtype} and {example.layout}, and only "
                "dense tensors of bools, integers and floats of 16 bits or more are offered."
            )
        self._arguments[placeholder] = _slot(kind, name, example)

    def _add_state(self, spec: InputSpec) -> None:
        if spec.kind not in _STATE or spec.target is None:
            raise NotImplementedError(
                f"The program cannot be exported: {spec.target or spec.arg.name} is no tensor, but "
                "an object or the token of an op with effects."
            )
        (node,) = self._program.graph.find_nodes(op="placeholder", target=spec.arg.name)
        outputs = self._program.graph_signature.output_specs
        if node.users or any(output.target == spec.target for output in outputs):
            kind = "weight" if spec.target in self._program.state_dict else "constant"
            self._add_argument(spec.arg.name, kind, spec.target)

    def _add_inputs(self, placeholders: list[str]) -> None:
        examples = [self._examples[placeholder] for placeholder in placeholders]
        inputs = trees.named_inputs(
            *pytree.tree_unflatten(examples, self._program.call_spec.in_spec)
        )
        for placeholder, (name, example) in zip(placeholders, inputs.items(), strict=True):
            if isinstance(example, torch.Tensor):
                self._add_argument(placeholder, "input", name)
            elif isinstance(example, torch.types.py_sym_types):
                raise NotImplementedError(
                    f"{name} cannot be exported: it is a number that varies. Pass it as a tensor, "
                    "or take it from a tensor's shape."
                )
            else:
                self._fixed_inputs[name] = repr(example)

    def _run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """The outputs, and then the new values of what the program writes to."""
        given = dict(zip(self._arguments, tensors, strict=True))
        repacked = [x for name, x in given.items() if not _lies_alike(x, self._examples[name])]
        values = interpreter.run(self._program.graph, self._examples | given, repacked)
        places = self._add_results(values)
        return [
            values[place].to(slot.dtype).expand(slot.shape)
            for place, slot in zip(places, self._results, strict=True)
        ]

    def _add_results(self, values: list[Any]) -> list[int]:
        """Given what the graph returns, it gives the place there of each result."""
        outputs, updates = {}, {}
        for place, spec in enumerate(self._program.graph_signature.output_specs):
            if spec.kind == OutputKind.USER_OUTPUT:
                outputs[place] = values[place]
            elif spec.kind.name.endswith("MUTATION"):
                updates[self._written_by(spec.kind, spec.target)] = place
            else:
                raise NotImplementedError("A program with a backward pass cannot be exported.")

        tree = pytree.tree_unflatten(outputs.values(), self._program.call_spec.out_spec)
        self._returns = trees.outline(tree)
        self._results += [
            _slot("output", f"output{pytree.keystr(path)}", leaf)
            for path, leaf in pytree.tree_flatten_with_path(tree)[0]
            if isinstance(leaf, torch.Tensor)
        ]
        self._results += [Slot("update", x.name, x.dtype, x.shape) for x in updates]
        tensors = [place for place, x in outputs.items() if isinstance(x, torch.Tensor)]
        return [*tensors, *updates.values()]

    def _written_by(self, kind: OutputKind, target: str | None) -> Slot:
        if kind == OutputKind.USER_INPUT_MUTATION:
            return self._arguments[str(target)]
        return next(slot for slot in self._arguments.values() if slot.name == target)

    def _copies(self, kind: str) -> dict[str, torch.Tensor]:
        """Copies, so that the model may go on training."""
        state: dict[str, Any] = {**self._program.constants, **self._program.state_dict}
        names = [slot.name for slot in self._arguments.values() if slot.kind == kind]
        if missing := [name for name in names if state[name].is_meta]:
            raise ValueError(f"{missing[0]} has no data to export: it is on the device 'meta'.")
        return {name: state[name].detach().to("cpu", copy=True) for name in names}


def _on_meta(example: torch.Tensor) -> torch.Tensor:
    shape, strides = (list(map(int, each)) for each in (example.shape, example.stride()))
    return torch.empty_strided(shape, strides, dtype=example.dtype, device="meta")


def _lies_alike(tensor: torch.Tensor, example: torch.Tensor) -> bool:
    return tensor.stride() == example.stride() and example.storage_offset() == 0
