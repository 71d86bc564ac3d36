"""Turns a program of `torch.export` into a bundle."""

import warnings
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.export import interpreter, trees
from torch_xla._internal.export.bundle import ELEMENT_TYPES, Bundle, Slot

_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def convert(program: ExportedProgram, with_weights: bool) -> Bundle:
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("xla", enabled=False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns itself.
        _check_is_static(program)
        # This decomposes nothing, but turns writes into outputs, and inlines autocast regions.
        return _Conversion(program.run_decompositions({})).bundle(with_weights)


def _examples_of(program: ExportedProgram) -> dict[str, Any]:
    return {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}


def _check_is_static(program: ExportedProgram) -> None:
    for name, example in _examples_of(program).items():
        sizes = example.shape if isinstance(example, torch.Tensor) else [example]
        if any(isinstance(size, torch.SymInt) and size.node.expr.free_symbols for size in sizes):
            raise NotImplementedError(
                f"The input {name} has a dynamic size, and only static shapes can be exported. "
                "Leave out dynamic_shapes, and export once for each shape."
            )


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

    def bundle(self, with_weights: bool) -> Bundle:
        layouts = [torch.empty_like(_on_meta(self._examples[name])) for name in self._arguments]
        text, has_checks = _lazuli.export_function(self._run, layouts)
        if has_checks:
            self._results.append(Slot("check", "check", torch.bool, ()))
        return Bundle(
            text=text,
            arguments=list(self._arguments.values()),
            results=self._results,
            fixed_inputs=self._fixed_inputs,
            returns=self._returns,
            state_dict=self._copies("weight") if with_weights else {},
            constants=self._copies("constant"),
        )

    def _add_argument(self, placeholder: str, kind: str, name: str) -> None:
        example = self._examples[placeholder]
        if example.dtype not in ELEMENT_TYPES or example.layout != torch.strided:
            raise NotImplementedError(
                f"{name} cannot be exported: it has {example.dtype} and {example.layout}, and only "
                "dense tensors of bools, integers and floats of 16 bits or more are offered."
            )
        self._arguments[placeholder] = Slot.of(kind, name, example)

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
            else:
                self._fixed_inputs[name] = repr(example)

    def _run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """The outputs, and then the new values of what the program writes to."""
        given = dict(zip(self._arguments, tensors, strict=True))
        repacked = [x for name, x in given.items() if not _lies_alike(x, self._examples[name])]
        values = interpreter.run(self._program.graph, self._examples | given, repacked)

        outputs, updates = [], {}
        for spec, value in zip(self._program.graph_signature.output_specs, values, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                outputs.append(value)
            elif spec.kind.name.endswith("MUTATION"):
                slot = self._written_by(spec.kind, spec.target)
                updates[slot.name] = value.to(slot.dtype).expand(slot.shape)
            else:
                raise NotImplementedError("A program with a backward pass cannot be exported.")

        tree = pytree.tree_unflatten(outputs, self._program.call_spec.out_spec)
        self._returns = trees.outline(tree)
        named = {
            f"output{pytree.keystr(path)}": leaf
            for path, leaf in pytree.tree_flatten_with_path(tree)[0]
            if isinstance(leaf, torch.Tensor)
        }
        self._results += [Slot.of("output", name, x) for name, x in named.items()]
        self._results += [Slot.of("update", name, x) for name, x in updates.items()]
        return [*named.values(), *updates.values()]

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
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device="meta")


def _lies_alike(tensor: torch.Tensor, example: torch.Tensor) -> bool:
    return tensor.stride() == example.stride() and example.storage_offset() == 0
