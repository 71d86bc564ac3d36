"""Loaders that copy batches to devices ahead of time, usually imported as `pl`."""

import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from torch_xla import _lazuli
from torch_xla._internal.buckets import Buckets
from torch_xla._internal.dealer import Dealer
from torch_xla._internal.devices import DeviceLike, resolve
from torch_xla._internal.prefetch import Prefetcher
from torch_xla._internal.sharding import inputs
from torch_xla._internal.steps import sync_for_loader


def _tells_position(loader: object) -> bool:
    """Checkpoints ask a stateful loader where it stands, and accelerate asks its own."""
    return hasattr(loader, "state_dict") or hasattr(loader, "end_of_dataloader")


class ParallelLoader:
    """One pass over `cpu_loader`, read and copied to `devices` by a thread that starts at once.

    The devices get batches in turn, and an incomplete last round is dropped. The thread stays up to
    `loader_prefetch_size + device_prefetch_size` rounds ahead of the fastest device; the others'
    batches wait for them. It ends with the data, on `close()`, or when the loader is dropped.
    `batchdim` and `host_to_device_transfer_threads` have no bearing on any batch.
    `input_sharding` is a `ShardingSpec` for all tensors of its rank, or for a dict a dict of them.
    `buckets`, which PyTorch/XLA lacks, is a `torch_xla.lazuli.Buckets` that pads each batch first.

    A loader that tells its position, by `state_dict()` or as accelerate's do, is not read ahead.
    """

    def __init__(
        self,
        cpu_loader: Iterable[Any],
        devices: Sequence[DeviceLike],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        loader_prefetch_size: int = 16,
        device_prefetch_size: int = 8,
        host_to_device_transfer_threads: int = 1,
        input_sharding: inputs.InputSharding = None,
        buckets: Buckets | None = None,
    ) -> None:
        if buckets is not None and not callable(buckets):
            raise TypeError(f"buckets must be a torch_xla.lazuli.Buckets, but is {buckets!r}.")
        inputs.check(input_sharding)
        if batches_per_execution < 1:
            raise ValueError(f"batches_per_execution is {batches_per_execution}, but must be >= 1.")
        targets = [resolve(device) for device in devices]
        if not targets or len(set(targets)) < len(targets):
            raise ValueError(f"A loader needs one or more different devices, but got {devices}.")
        self._cpu_loader = cpu_loader
        self._batches_per_execution = batches_per_execution
        # A generator expression calls iter() here, so a DataLoader forks from the caller's thread.
        batches = (buckets(batch) if buckets else batch for batch in cpu_loader)
        rounds = (
            [inputs.send_batch(*dealt, input_sharding) for dealt in zip(each, targets, strict=True)]
            for each in zip(*[batches] * len(targets), strict=False)
        )
        depth = loader_prefetch_size + device_prefetch_size
        source = rounds if _tells_position(cpu_loader) else Prefetcher(rounds, depth)
        self._dealer = Dealer(source, len(targets))
        self._devices = targets
        weakref.finalize(self, self._dealer.close)

    def per_device_loader(self, device: DeviceLike) -> "PerDeviceLoader":
        """The iterator over a device's batches."""
        if (device := resolve(device)) not in self._devices:
            raise ValueError(f"{device} is not among the devices of this loader.")
        return PerDeviceLoader(self, self._devices.index(device))

    def per_device_samples(self) -> int:
        """How many batches each device gets."""
        return len(self._cpu_loader) // len(self._devices)  # type: ignore[arg-type]

    def close(self) -> None:
        """Stops reading, and drops the batches that were read ahead."""
        self._dealer.close()


class PerDeviceLoader:
    """Yields batches. Syncs before every `batches_per_execution`-th one, and after the last."""

    def __init__(self, loader: ParallelLoader, seat: int) -> None:
        self._loader = loader
        self._seat = seat
        self._requests = 0

    def __iter__(self) -> "PerDeviceLoader":
        return self

    def __len__(self) -> int:
        return self._loader.per_device_samples()

    def __next__(self) -> Any:
        step_is_over = self._requests % self._loader._batches_per_execution == 0
        self._requests += 1
        if step_is_over:
            sync_for_loader()
        start = time.monotonic()
        try:
            batch = self._loader._dealer.take(self._seat)
        except StopIteration:
            if not step_is_over:
                sync_for_loader()
            raise
        _lazuli.note_loader_wait(start)
        return batch

    next = __next__


class MpDeviceLoader:
    """Wraps a loader so that each pass goes through a new `ParallelLoader`, made with `kwargs`.

    The loader's public attributes, such as `dataset` and `sampler`, show through.
    """

    def __init__(self, loader: Iterable[Any], device: DeviceLike, **kwargs: Any) -> None:
        self._loader = loader
        self._device = resolve(device)
        self._parallel_loader_kwargs = kwargs

    def __iter__(self) -> PerDeviceLoader:
        loader = ParallelLoader(self._loader, [self._device], **self._parallel_loader_kwargs)
        return loader.per_device_loader(self._device)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return object.__getattribute__(self, name)
        return getattr(self._loader, name)
