"""Export to StableHLO: a model as one pure function, which runs without PyTorch."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.devices import device
from torch_xla._internal.export import conversion, custom_calls, folder, templates, trees
from torch_xla._internal.export.bundle import Bundle, dynamic_shapes
from torch_xla._internal.export.bytecode import to_bytecode
from torch_xla._internal.export.conversion import functionalize as _run_decompositions

__all__ = [
    "StableHLOExportOptions",
    "StableHLOGraphModule",
    "exported_program_to_stablehlo",
    "save_as_stablehlo",
    "save_torch_model_as_stablehlo",
]

_KEPT_PROGRAMS = 64  # Each set of dynamic sizes is compiled by itself.


@dataclasses.dataclass
class StableHLOExportOptions:
    """PyTorch/XLA's options.

    Attributes:
        export_weights: Whether the module gets a copy of the model's weights.
        save_weights: Whether its folder does.
        inline_all_constant: If false, finite numbers other than 0 and 1 are saved arguments.
        override_tracing_arguments: Inputs that the program must accept. Exporting needs no data.
        override_tracing_kwargs: Their keyword arguments.
        include_human_readable_text: If false, `get_stablehlo_text` gives None.
        custom_ops_allowed_in_graph: The namespaces whose ops become custom calls.
        export_node_metadata: Whether each op's location is the metadata of its FX node, as JSON.
    """

    include_human_readable_text: bool = True
    override_tracing_arguments: Sequence[Any] | None = None
    override_tracing_kwargs: Mapping[str, Any] | None = None
    save_weights: bool = True
    inline_all_constant: bool = True
    export_weights: bool = True
    custom_ops_allowed_in_graph: set[str] = dataclasses.field(default_factory=set)
    export_node_metadata: bool = False


class StableHLOGraphModule:
    """An exported model. Call it as the model, on tensors of the types it was exported for.

    It runs on the current device, and its results are there. They have no gradients.
    """

    def __init__(
        self, bundle: Bundle, out_spec: pytree.TreeSpec | None = None, shows_text: bool = True
    ) -> None:
        self._bundle = bundle
        self._shows_text = shows_text
        self._out_spec = out_spec  # It knows the outputs' classes, which a folder does not.
        self._compiled: dict[tuple[int, ...], _lazuli.Module] = {}  # by sizes, the last used last

    @classmethod
    def load(cls, directory_path: str | os.PathLike[str]) -> "StableHLOGraphModule":
        """Opens a folder that `save` wrote. It runs no code from there."""
        return cls(folder.load(Path(directory_path)))

    def save(
        self, directory_path: str | os.PathLike[str], options: StableHLOExportOptions | None = None
    ) -> None:
        """Writes the program and its weights to a folder, in place of any earlier export there."""
        folder.save(self._bundle, Path(directory_path), options is None or options.save_weights)

    def load_state_dict(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        """Copies its weights from a model's `state_dict()`, whose other entries it ignores."""
        slots = [slot for slot in self._bundle.arguments if slot.kind == "weight"]
        if missing := [slot.name for slot in slots if slot.name not in state_dict]:
            raise ValueError(f"The state dict lacks {', '.join(missing)}.")
        self._bundle.state_dict = {
            slot.name: slot.checked(state_dict[slot.name]).detach().clone() for slot in slots
        }

    def get_stablehlo_text(self, method_name: str | None = None) -> str | None:
        """The module as text, unless the options said not. Its one public function is `@main`."""
        _check_method(method_name)
        return self._bundle.text if self._shows_text else None

    def get_stablehlo_bytecode(self, method_name: str | None = None) -> bytes:
        """The module as a portable artifact. This needs JAX to be installed."""
        _check_method(method_name)
        return to_bytecode(self._bundle.text)

    def evaluate(self, method_name: str, args: Sequence[Any]) -> Any:
        """Calls the method of that name, which must be "forward"."""
        _check_method(method_name)
        return self(*args)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bundle = self._bundle
        inputs = _checked_inputs(bundle, args, kwargs)
        sizes = _checked_sizes(bundle, inputs)
        tensors = self._state_on_device() | {
            name: x.detach().to(device()) for name, x in inputs.items()
        }
        values = self._compiled_for(sizes)([tensors[slot.name] for slot in bundle.arguments])
        results = list(zip(bundle.results, values, strict=True))
        if not all(value.item() for slot, value in results if slot.kind == "check"):
            raise RuntimeError(
                "The model would have raised on these inputs: an index is out of range, an integer "
                "is divided by zero, or an assertion fails. Run it in PyTorch to see which."
            )
        written = tensors | inputs
        with torch.no_grad():
            for slot, value in results:
                if slot.kind == "update":
                    written[slot.name].copy_(value)
        outputs = trees.fill(bundle.returns, (x for slot, x in results if slot.kind == "output"))
        if self._out_spec is None:
            return outputs
        return pytree.tree_unflatten(pytree.tree_leaves(outputs), self._out_spec)

    def _compiled_for(self, sizes: Mapping[str, int]) -> _lazuli.Module:
        key, dynamism = tuple(sizes.values()), self._bundle.dynamism
        module = self._compiled.pop(key, None) or _lazuli.Module(
            custom_calls.without_placements(
                templates.fill(dynamism.template, sizes) if dynamism else self._bundle.text
            )
        )
        self._compiled = dict([*self._compiled.items(), (key, module)][-_KEPT_PROGRAMS:])
        return module

    def _state_on_device(self) -> dict[str, torch.Tensor]:
        bundle = self._bundle
        with torch.inference_mode(False):  # They outlive this call, and later ones may write them.
            for tensors in (bundle.state_dict, bundle.constants):
                tensors.update({name: x.to(device()) for name, x in tensors.items()})
        return bundle.all_state()


def _check_method(name: str | None) -> None:
    if name not in (None, "forward"):
        raise ValueError(f"An exported module has the one method 'forward', and no {name!r}.")


def _checked_inputs(
    bundle: Bundle, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    """The tensors among the inputs, by name."""
    given = trees.named_inputs(args, kwargs)
    slots = [slot for slot in bundle.arguments if slot.kind == "input"]
    wanted = [*(slot.name for slot in slots), *bundle.fixed_inputs]
    if set(given) != set(wanted):
        raise TypeError(
            f"The program was exported for the inputs ({', '.join(wanted)}), but got "
            f"({', '.join(given)})."
        )
    for name, value in bundle.fixed_inputs.items():
        if repr(given[name]) != value:
            raise ValueError(
                f"{name} was {value} when the program was exported, and is compiled in, but is "
                f"now {given[name]!r}."
            )
    tensors = {slot.name: slot.checked(given[slot.name]) for slot in slots}
    for written in {slot.name for slot in bundle.results if slot.kind == "update"} & set(tensors):
        for name, other in tensors.items():
            if name != written and other.untyped_storage() is tensors[written].untyped_storage():
                raise ValueError(f"{name} shares memory with {written}, which the program writes.")
    return tensors


def _checked_sizes(bundle: Bundle, inputs: Mapping[str, torch.Tensor]) -> dict[str, int]:
    if bundle.dynamism is None:
        return {}
    shapes = dynamic_shapes(bundle.arguments)
    return bundle.dynamism.domain.point_of(shapes, {name: inputs[name].shape for name in shapes})


def exported_program_to_stablehlo(
    exported_model: ExportedProgram, options: StableHLOExportOptions | None = None
) -> StableHLOGraphModule:
    """Converts what `torch.export.export` returned. The model is not run.

    Raises:
        NotImplementedError: For an op or a dtype that cannot be exported, at all or at its sizes.
    """
    options = options or StableHLOExportOptions()
    if not isinstance(exported_model, ExportedProgram):
        raise TypeError(
            f"Expected what torch.export.export returns, but got a {type(exported_model).__name__}."
        )
    program = _run_decompositions(exported_model)
    namespaces = set(options.custom_ops_allowed_in_graph)
    conversion.annotate(program, namespaces, options.export_node_metadata)
    bundle = conversion.convert(program, options.export_weights, options.inline_all_constant)
    args, kwargs = options.override_tracing_arguments, options.override_tracing_kwargs
    if args is not None or kwargs is not None:
        _checked_sizes(bundle, _checked_inputs(bundle, args or (), kwargs or {}))
    return StableHLOGraphModule(
        bundle, exported_model.call_spec.out_spec, options.include_human_readable_text
    )


def save_as_stablehlo(
    exported_model: ExportedProgram,
    stablehlo_dir: str | os.PathLike[str],
    options: StableHLOExportOptions | None = None,
) -> None:
    """Converts what `torch.export.export` returned, and saves it to a folder."""
    exported_program_to_stablehlo(exported_model, options).save(stablehlo_dir, options)


def save_torch_model_as_stablehlo(
    torchmodel: torch.nn.Module,
    args: tuple[Any, ...],
    path: str | os.PathLike[str],
    options: StableHLOExportOptions | None = None,
) -> None:
    """Exports a model for inputs like `args`, and saves it to a folder."""
    save_as_stablehlo(torch.export.export(torchmodel, args), path, options)
