"""A loop over the layers of a model."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from torch_xla._internal.control import iterations
from torch_xla.experimental.scan import scan

T = TypeVar("T")

# By the ids of a partition function and a first layer: how that layer was set up, and the function
# that runs it with another's parameters. `scan` keeps its trace for as long as it lives.
_ONE_LAYER_CACHE: dict[tuple[int, int], tuple[Any, Callable[..., Any]]] = {}


def scan_layers(
    layers: Iterable[torch.nn.Module],
    input_data: T,
    partition_fn: Callable[..., Any] | None = None,
    is_layer_pure: bool = False,
) -> T:
    """Applies the layers one after another. Those that turn out equal are compiled as one loop.

    A tuple is unpacked for a `forward` that takes several arguments. `partition_fn` chooses what
    is kept for the backward pass, if `is_layer_pure` allows the first layer to be traced for all.
    """
    layers = list(layers)
    if is_layer_pure and partition_fn is not None and _are_alike(layers):
        states = [_state_of(layer) for layer in layers]
        step = _step_of(layers[0], partition_fn)
        return scan(step, input_data, iterations.stacked(states), partition_fn, is_fn_pure=True)[0]
    for index, layer in enumerate(layers):
        input_data = iterations.iterate(index, layer, *_arguments(layer, input_data))
    return input_data


def _arguments(layer: Any, data: Any) -> tuple[Any, ...]:
    if not isinstance(data, tuple):
        return (data,)
    parameters = list(inspect.signature(getattr(layer, "forward", layer)).parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    takes_several = len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty
        or positional[0].annotation in (torch.Tensor, "torch.Tensor", "Tensor")
    )
    return data if takes_several else (data,)


def _state_of(layer: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(layer.named_parameters())


def _setup_of(layer: torch.nn.Module) -> list[Any] | None:
    """All that may matter of a layer but its parameters' values; None if a trace misses some."""
    setup: list[Any] = [
        (name, x.shape, x.dtype, x.requires_grad) for name, x in _state_of(layer).items()
    ]
    for module in layer.modules():
        hooks = [each for name, each in vars(module).items() if name.endswith("hooks")]
        public = {name: each for name, each in vars(module).items() if not name.startswith("_")}
        if any(hooks) or module._buffers or any(map(torch.is_tensor, public.values())):
            return None
        setup.append((type(module), public))
    return setup


def _are_alike(layers: Sequence[Any]) -> bool:
    if not layers or not all(isinstance(each, torch.nn.Module) for each in layers):
        return False
    first = _setup_of(layers[0])
    return bool(first and _state_of(layers[0])) and all(_setup_of(x) == first for x in layers[1:])


def _step_of(layer: torch.nn.Module, partition_fn: Callable[..., Any]) -> Callable[..., Any]:
    key, setup, template = (id(partition_fn), id(layer)), _setup_of(layer), weakref.ref(layer)

    def step(data: Any, state: dict[str, torch.Tensor]) -> tuple[Any, None]:
        module: Any = template()
        return torch.func.functional_call(module, state, _arguments(module, data)), None

    if key not in _ONE_LAYER_CACHE:
        weakref.finalize(layer, _ONE_LAYER_CACHE.pop, key, None)
    if key not in _ONE_LAYER_CACHE or _ONE_LAYER_CACHE[key][0] != setup:
        _ONE_LAYER_CACHE[key] = setup, step
    return _ONE_LAYER_CACHE[key][1]
