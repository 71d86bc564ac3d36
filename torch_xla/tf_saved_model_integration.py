"""An exported model as a TensorFlow function or SavedModel. Using it needs TensorFlow."""

import ast
import importlib
import os
import re
from collections.abc import Callable
from typing import Any

import torch

from torch_xla import stablehlo
from torch_xla._internal.export import composites
from torch_xla._internal.export.bundle import Bundle, Slot

__all__ = ["make_tf_function", "save_stablehlo_graph_as_tf", "save_torch_module_as_tf_saved_model"]

_CALLING_CONVENTION = 9  # of XlaCallModule: it checks shape assertions, and has no tokens here.


def make_tf_function(stablehlo_program: stablehlo.StableHLOGraphModule) -> Callable[..., Any]:
    """A `tf.function` from the model's tensors to a list of its outputs, on a copy of its weights.

    It also takes each positional number that is compiled in, which must have its old value.
    """
    return _as_tf_module(stablehlo_program._bundle).f  # type: ignore[no-any-return]


def save_stablehlo_graph_as_tf(
    stablehlo_program: stablehlo.StableHLOGraphModule,
    path: str | os.PathLike[str],
    serving_key: str = "serving_default",
    function_alias: str = "",
) -> None:
    """Writes a SavedModel, whose attribute `f` and whose signature are `make_tf_function`'s."""
    tf, module = _imported("tensorflow"), _as_tf_module(stablehlo_program._bundle)
    aliases = {function_alias: module.f} if function_alias else {}
    tf.saved_model.save(
        module,
        os.fspath(path),
        signatures={serving_key: module.f.get_concrete_function()},
        options=tf.saved_model.SaveOptions(function_aliases=aliases),
    )


def save_torch_module_as_tf_saved_model(
    torch_model: torch.nn.Module,
    args: tuple[Any, ...],
    saved_model_dir: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    serving_key: str = "serving_default",
    function_alias: str = "",
) -> None:
    """Exports a model for inputs like `args`, and writes it as a SavedModel."""
    program = torch.export.export(torch_model, args, dynamic_shapes=dynamic_shapes)
    exported = stablehlo.exported_program_to_stablehlo(program)
    save_stablehlo_graph_as_tf(exported, saved_model_dir, serving_key, function_alias)


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            "A SavedModel is written by TensorFlow: pip install tensorflow."
        ) from error


def _as_tf_module(bundle: Bundle) -> Any:
    tf, xla = _imported("tensorflow"), _imported("tensorflow.compiler.tf2xla.python.xla")
    state = _variables_of(bundle)
    for slot in bundle.results:
        if slot.kind == "update" and slot.name not in state:
            raise NotImplementedError(
                f"The model writes its input {slot.name}, which a TensorFlow function cannot."
            )
    inputs, text = _inputs_of(bundle), _text_of(bundle)
    types = [_spec_of(slot) for slot in bundle.results]

    def run(*args: Any) -> list[Any]:
        given = dict(zip(inputs, args, strict=True))
        for name in given.keys() & bundle.fixed_inputs.keys():
            value = bundle.fixed_inputs[name]
            wanted = tf.constant(ast.literal_eval(value), given[name].dtype)
            tf.debugging.assert_equal(given[name], wanted, f"{name} is compiled in as {value}.")
        values = xla.call_module(
            [(state | given)[slot.name] for slot in bundle.arguments],
            version=_CALLING_CONVENTION,
            module=text.encode(),
            Tout=[each.dtype for each in types],
            Sout=[each.shape for each in types],
            platforms=["CPU"],  # The program suits any, so the check of this is turned off.
            disabled_checks=[xla.call_module_disable_check_platform()],
        )
        results = list(zip(bundle.results, values, strict=True))
        complaint = ["The model would have raised on these inputs, as for a bad index."]
        checks = [tf.debugging.Assert(x, complaint) for slot, x in results if slot.kind == "check"]
        with tf.control_dependencies(checks):
            for slot, x in results:
                if slot.kind == "update":
                    state[slot.name].assign(x)
        return [x for slot, x in results if slot.kind == "output"]

    module = tf.Module()
    module.state = list(state.values())
    signature = [
        tf.TensorSpec(x.shape, x.dtype, f"args_{i}") for i, x in enumerate(inputs.values())
    ]
    module.f = tf.function(run, input_signature=signature, autograph=False)
    return module


def _text_of(bundle: Bundle) -> str:
    """TensorFlow's writer of bytecode knows no CHLO, such as `erf`. Its reader takes text too."""
    if bundle.dynamism is None:
        return bundle.text
    header = "module attributes {jax.uses_shape_polymorphism = true}"  # It asks for refinement.
    return composites.as_calls(bundle.text).replace("module", header, 1)


def _variables_of(bundle: Bundle) -> dict[str, Any]:
    tf, tensors = _imported("tensorflow"), bundle.all_state()
    variables = {}
    for slot in bundle.arguments:
        if slot.kind != "input":  # NumPy has no bfloat16, so the bytes are passed.
            data = tensors[slot.name].cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            value = data.view(_spec_of(slot).dtype.as_numpy_dtype).reshape(slot.shape)
            name = re.sub(r"\W", "_", f"state.{slot.name}", flags=re.ASCII)
            variables[slot.name] = tf.Variable(value, trainable=False, name=name)
    return variables


def _inputs_of(bundle: Bundle) -> dict[str, Any]:
    """The specifications of the function's inputs, by the bundle's names for them."""
    tf = _imported("tensorflow")
    specs = {slot.name: _spec_of(slot) for slot in bundle.arguments if slot.kind == "input"}
    for name, value in bundle.fixed_inputs.items():
        if re.fullmatch(r"args\[\d+\]", name) and re.fullmatch(r"True|False|-?\d[\d.e+-]*", value):
            specs[name] = tf.TensorSpec.from_tensor(tf.constant(ast.literal_eval(value)))

    def position(name: str) -> float:
        match = re.match(r"args\[(\d+)\]", name)
        return float(match[1] if match else "inf")

    return {name: specs[name] for name in sorted(specs, key=position)}


def _spec_of(slot: Slot) -> Any:
    shape = [size if isinstance(size, int) else None for size in slot.shape]
    return _imported("tensorflow").TensorSpec(shape, str(slot.dtype).removeprefix("torch."))
