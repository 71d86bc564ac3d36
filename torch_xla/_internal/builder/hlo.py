"""Programs as HLO. PJRT has no call that converts or prints one, but a compile can dump it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from torch_xla import _lazuli
from torch_xla._internal import protobuf
from torch_xla._internal.export import custom_calls, mlir, rewriting

Tensors = list[torch.Tensor]


def stablehlo_of(name: str, function: Callable[[Tensors], Tensors], examples: Tensors) -> str:
    token = custom_calls.is_exporting.set(True)
    try:
        with torch.no_grad(), torch.autocast("xla", enabled=False):
            text, has_checks = _lazuli.export_function(function, examples)
    except NotImplementedError as reason:
        raise NotImplementedError(f"{name} cannot be written as HLO: {reason}.") from reason
    finally:
        custom_calls.is_exporting.reset(token)
    module = {"main": mlir.parse(text)}
    if has_checks:
        module["main"].results.pop()
    rewriting.resolve_marks(module)
    return mlir.to_text(module).replace("module", f"module @{mlir.quoted(name)}", 1)


def text_of(program: str | bytes) -> str:
    """Of StableHLO, or of a serialized `HloModuleProto`."""
    return _dump(program, "xla_dump_hlo_as_text", "txt").decode(errors="replace")


def module_of(stablehlo: str) -> bytes:
    """A serialized `HloModuleProto`."""
    (module,) = protobuf.messages(_dump(stablehlo, "xla_dump_hlo_as_proto", "hlo.pb"), 1)
    return module


def _dump(program: str | bytes, flag: str, suffix: str) -> bytes:
    """The program before XLA's passes. They may refuse it later, as one for another platform."""
    with tempfile.TemporaryDirectory() as folder:
        refusal = None
        try:
            _lazuli.compile_uncached(program, {"xla_dump_to": folder, flag: "true"})
        except RuntimeError as error:
            refusal = error
        dumps = sorted(Path(folder).glob(f"*.before_optimizations.{suffix}"))
        if not dumps:
            raise refusal or RuntimeError("The PJRT plugin has not dumped the program.")
        return dumps[0].read_bytes()
