"""Records a function once for each kind of arguments, and replays it from then on."""

import enum
import functools
import numbers
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from functorch.compile import aot_function, make_boxed_func  # type: ignore[import-untyped]
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from torch_xla._internal import replays, rng, unsupported
from torch_xla.core.dynamo_bridge import extract_compiled_graph

__getattr__ = unsupported.placeholders(__name__, "j2t_autograd")

_MAX_SIGNATURES = 64
# Results that can hide no tensor.
_CONSTANTS = (numbers.Number, str, bytes, enum.Enum, torch.Size, torch.dtype, torch.device)


def assume_pure(fn: Callable[..., Any], *, add_rng_seed_argument: bool = False) -> Any:
    """`fn`, whose results must depend on its arguments alone, without the time of recording it.

    Its Python runs only for new shapes, dtypes or other arguments than tensors. Its forward and
    backward passes are each a step of their own. Random ops draw afresh at each call or, with
    `add_rng_seed_argument`, from the seed that is passed as `rng_seed`.
    """
    known: dict[Hashable, _Specialized] = {}

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = pytree.tree_flatten((args, kwargs))
        tensors = list({id(x): x for x in leaves if isinstance(x, Tensor)}.values())
        if not tensors or not all(map(_is_plain, tensors)) or torch.compiler.is_compiling():
            return fn(*args, **kwargs)
        places = {id(x): _Place(i) for i, x in enumerate(tensors)}
        template = tuple(places.get(id(x), x) for x in leaves)
        kinds = tuple((x.shape, x.stride(), x.dtype, x.device, x.requires_grad) for x in tensors)
        # Equal values may still differ, as 1 and True do, or 0.0 and -0.0.
        details = tuple(repr(x) if isinstance(x, float | complex) else type(x) for x in template)
        key: Any = spec, template, details, kinds, replays.modes()
        try:
            specialized = known.get(key)
        except TypeError as error:
            raise TypeError(f"assume_pure needs tensors and hashable arguments: {error}") from None
        if specialized is None:
            if len(known) == _MAX_SIGNATURES:
                del known[next(iter(known))]
            specialized = known[key] = _Specialized(fn, spec, template)
        return specialized.run(tensors)

    @functools.wraps(fn)
    def call_with_seed(*args: Any, rng_seed: int, **kwargs: Any) -> Any:
        with rng.fork_rng():
            rng.manual_seed(rng_seed)
            return call(*args, **kwargs)

    return call_with_seed if add_rng_seed_argument else call


def assume_pure_torch(func: Callable[..., Any], use_cache: bool = False) -> Any:
    """`assume_pure` with `use_cache`. Without it, `func` is recorded at each call, as usual."""
    return assume_pure(func) if use_cache else func


class PureModule(nn.Module):
    """Wraps a module whose results depend only on its arguments, weights, buffers and mode."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module
        state = dict(module.named_parameters()) | dict(module.named_buffers())
        modes = tuple(each.training for each in module.modules())
        return self._pure_call(state, modes, args, kwargs)

    @functools.cached_property
    def _pure_call(self) -> Any:
        return assume_pure(
            lambda state, _, *call: torch.func.functional_call(self._module, state, *call)
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not call the original."""
        return {name: value for name, value in vars(self).items() if name != "_pure_call"}


def _is_plain(x: Tensor) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(x)
    is_dense = x.layout == torch.strided and not is_wrapped
    return type(x) in (Tensor, nn.Parameter) and x.device.type == "xla" and is_dense


class _Place(int):
    """Stands for a tensor, by its index."""


def _fill(spec: pytree.TreeSpec, template: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
    return spec.unflatten([tensors[x] if isinstance(x, _Place) else x for x in template])


def _call(
    fn: Callable[..., Any],
    spec: pytree.TreeSpec,
    template: Sequence[Any],
    tensors: Sequence[Tensor],
) -> Any:
    args, kwargs = _fill(spec, template, tensors)
    return fn(*args, **kwargs)


class _Specialized(nn.Module):
    """The function for one kind of arguments, from their tensors to those of its results."""

    def __init__(self, fn: Callable[..., Any], spec: pytree.TreeSpec, template: Sequence[Any]):
        super().__init__()
        self._call = functools.partial(_call, fn, spec, template)
        self._traced: Callable[..., Any] | None = None

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        leaves, spec = pytree.tree_flatten(self._call(tensors))
        results = [x for x in leaves if isinstance(x, Tensor)]
        places = map(_Place, range(len(results)))
        self._results = spec, [next(places) if isinstance(x, Tensor) else x for x in leaves]
        return results

    def run(self, tensors: list[Tensor]) -> Any:
        results = self._traced(*tensors) if self._traced else self._trace(tensors)
        return _fill(*self._results, results)

    def _trace(self, tensors: list[Tensor]) -> Any:
        if not torch.is_grad_enabled():
            replayed = replays.ReplayedGraph(self)
            results = replayed(*tensors)
            obstacle = self._opaque_result()
            self._traced = self._untraced(obstacle) if obstacle else replayed
            return results
        is_traced = False

        def forward(*examples: Tensor) -> list[Tensor]:
            results = self.forward(*examples)
            if obstacle := self._opaque_result():
                raise TypeError(obstacle)
            return results

        def compile_graph(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Any:
            nonlocal is_traced
            is_traced = True
            return make_boxed_func(extract_compiled_graph(graph, examples))

        traced = aot_function(forward, compile_graph)
        try:
            results = traced(*tensors)
        except Exception as error:
            if is_traced:
                raise
            results = self.forward(*tensors)  # Its own errors come from here.
            traced = self._untraced(str(error))
        self._traced = traced
        return results

    def _opaque_result(self) -> str:
        """A replay would give such an object again, with the first call's tensors in it."""
        for x in self._results[1]:
            if not (x is None or isinstance(x, _CONSTANTS)):
                return f"Its result of type {type(x).__name__} is not registered as a pytree."
        return ""

    def _untraced(self, reason: str) -> Callable[..., Any]:
        warnings.warn(
            "assume_pure records this function at each call, since it cannot be traced. Pass "
            f"all its tensors as arguments, and read none. {reason:.200}",
            stacklevel=5,
        )
        return self.forward
