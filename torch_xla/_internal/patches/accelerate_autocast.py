"""On XLA's GPUs accelerate opens `autocast("cuda")`, which does not apply to device "xla"."""

from types import FunctionType, ModuleType

from torch_xla._internal.patches import on_import

_FUNCTION = "get_mixed_precision_context_manager"


def install() -> None:
    on_import.apply("accelerate.utils.modeling", _hide_the_gpu)


def _hide_the_gpu(module: ModuleType) -> None:
    """Only from that function. The module's choice of a gradient scaler is right as it is."""
    if stock := getattr(module, _FUNCTION, None):
        names = vars(module) | {"is_torch_xla_available": lambda **_: False}
        setattr(module, _FUNCTION, FunctionType(stock.__code__, names, argdefs=stock.__defaults__))
