"""Runs an exported model with JAX and NumPy alone.

    python run_with_jax.py FOLDER OUTPUTS.npz INPUT.npy ...

The inputs are the model's tensors, in order. Each result is saved under its name in the manifest.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend, mlir


def fits(entry: tuple[str, str, list[int | str]], x: Any) -> bool:
    _, dtype, shape = entry
    pairs = zip(shape, x.shape, strict=False)
    has_sizes = all(isinstance(wanted, str) or wanted == size for wanted, size in pairs)
    return (x.dtype.name, x.ndim) == (dtype, len(shape)) and has_sizes


def specialized(text: str, arguments: list[Any]) -> bytes:
    """A module with dynamic sizes, refined for these arguments. That checks their sizes too."""
    head, declared, results = re.findall(r"(func\.func @main\((.*?)\) -> (\(.*\)))", text)[0]
    types, count = re.findall(r"tensor<.*?>", declared), results.count("tensor<")
    fixed = [
        f"tensor<{''.join(f'{size}x' for size in x.shape)}{re.sub(r'.*[<x]', '', declared_type)}"
        for x, declared_type in zip(arguments, types, strict=True)
    ]
    indices, returned = range(len(types)), ", ".join(f"%y{i}" for i in range(count))
    caller = [
        f"func.func @main({', '.join(f'%a{i}: {fixed[i]}' for i in indices)}) -> {results} {{",
        *(f"%x{i} = stablehlo.convert %a{i} : ({fixed[i]}) -> {types[i]}" for i in indices),
        f"{returned} = call @model({', '.join(f'%x{i}' for i in indices)})",
        f"  : ({', '.join(types)}) -> {results}",
        f"return {returned} : {results[1:-1]} }}",
        head.replace("@main", "private @model"),
    ]
    composite = r'stablehlo\.composite "[^"]*" ([^{]*)\{.*decomposition = (@[^}]*)\}'
    text = re.sub(composite, r"func.call \2(\1)", text)  # Calls are refined, but composites not.
    module = text.replace(head, "\n".join(caller)).encode()
    return bytes(mlir.refine_polymorphic_shapes(module, True, True, False))


def run(folder: Path, inputs: list[Any]) -> dict[str, Any]:
    manifest = json.loads((folder / "manifest.json").read_bytes())
    if manifest["format"] != "lazuli-stablehlo" or manifest["version"] not in (1, 2):
        raise ValueError(f"{folder} is not an export of format 1 or 2.")
    weights = (folder / "weights.bin").read_bytes()

    entries = manifest["arguments"]
    wanted = [(x["name"], x["dtype"], x["shape"]) for x in entries if "offset" not in x]
    given = [(x.dtype.name, list(x.shape)) for x in inputs]
    if len(given) != len(wanted) or not all(map(fits, wanted, inputs)):
        raise ValueError(f"The model takes {wanted}, but got {given}.")
    remaining = iter(inputs)
    arguments = [  # Importing JAX has taught NumPy the dtype bfloat16.
        np.ndarray(x["shape"], x["dtype"], weights, x["offset"])
        if "offset" in x
        else next(remaining)
        for x in entries
    ]

    device = jax.devices()[0]
    text = (folder / "forward.mlir").read_text()
    module = specialized(text, arguments) if manifest["version"] == 2 else text
    program = device.client.compile_and_load(module, [device], backend.get_compile_options(1, 1))
    with jax.enable_x64(True):  # Or else JAX would narrow int64 and float64.
        values = program.execute([jax.device_put(x, device) for x in arguments])
    results = {x["name"]: np.asarray(y) for x, y in zip(manifest["results"], values, strict=True)}
    if not results.pop("check", True):
        raise ValueError("The model would have raised on these inputs, as for a bad index.")
    return results


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, destination, *files = sys.argv[1:]
    np.savez(destination, **run(Path(folder), [np.load(file) for file in files]))
