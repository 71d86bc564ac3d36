"""Data parallelism over the devices of one process, with a thread for each."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from torch_xla._internal import devices as _devices
from torch_xla._internal.replicas.threads import spawn_threads
from torch_xla.distributed.parallel_loader import ParallelLoader

R = TypeVar("R")


class Context:
    """Holds what a replica keeps from epoch to epoch, such as its optimizer."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def getattr_or(self, name: str, defval: Any) -> Any:
        """The attribute. If there is none, it is set to `defval`, or to what that returns."""
        if getattr(self, name, None) is None:
            setattr(self, name, defval() if callable(defval) else defval)
        return getattr(self, name)


class DataParallel:
    """Copies a model, or the one that `network()` makes, to each device.

    `device_ids` names one device, or all. If it is empty, the model itself runs, where it is.
    `kwargs` go to the `ParallelLoader`.
    """

    def __init__(
        self,
        network: nn.Module | Callable[[], nn.Module],
        device_ids: Iterable[_devices.DeviceLike] | None = None,
        **kwargs: Any,
    ) -> None:
        model = network if isinstance(network, nn.Module) else network()
        every = _devices.devices()
        targets = every if device_ids is None else [_devices.resolve(d) for d in device_ids]
        if len(targets) > 1 and targets != every:
            raise ValueError(
                f"DataParallel takes one device, or all {len(every)} in order, but got {targets}."
            )
        self._is_on_xla, self._loader_options = bool(targets), kwargs
        self.models = [copy.deepcopy(model).to(target) for target in targets] or [model]
        targets = targets or [next(model.parameters(), torch.empty(0)).device]
        self.devices = [str(target) for target in targets]
        self._contexts = [Context(target) for target in targets]

    def __call__(
        self, loop_fn: Callable[..., R], loader: Iterable[Any], batchdim: int = 0, **kwargs: Any
    ) -> list[R]:
        """One epoch: gives each replica's `loop_fn(model, batches, device, context, **kwargs)`."""

        def run(index: int, batches: Iterable[Any]) -> R:
            context = self._contexts[index]
            return loop_fn(self.models[index], batches, context.device, context, **kwargs)

        if not self._is_on_xla:
            return [run(0, loader)]
        dealer = ParallelLoader(loader, self.devices, batchdim, **self._loader_options)
        shares = [dealer.per_device_loader(device) for device in self.devices]
        try:
            if len(shares) > 1:
                return spawn_threads(lambda index: run(index, shares[index]))
            with _devices.using(self._contexts[0].device):
                return [run(0, shares[0])]
        finally:
            dealer.close()
