"""Loaders that copy batches to the device ahead of time, usually imported as `pl`."""

import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from torch_xla import _lazuli
from torch_xla._internal import nested
from torch_xla._internal.devices import DeviceLike, resolve
from torch_xla._internal.prefetch import Prefetcher
from torch_xla._internal.steps import sync_for_loader
from torch_xla._internal.unsupported import ONE_REPLICA, refuse


def _tells_position(loader: object) -> bool:
    """Checkpoints ask a stateful loader where it stands, and accelerate asks its own."""
    return hasattr(loader, "state_dict") or hasattr(loader, "end_of_dataloader")


class ParallelLoader:
    """One pass over `cpu_loader`, read and copied to the device by a thread that starts at once.

    The thread stays up to `loader_prefetch_size + device_prefetch_size` batches ahead. It ends with
    the data, on `close()`, or when the loader is dropped. `batchdim` and
    `host_to_device_transfer_threads` matter only with several devices.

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
        input_sharding: None = None,
    ) -> None:
        if len(devices) != 1:
            refuse(f"A loader for {len(devices)} devices", ONE_REPLICA)
        if input_sharding is not None:
            refuse("input_sharding", ONE_REPLICA)
        if batches_per_execution < 1:
            raise ValueError(f"batches_per_execution is {batches_per_execution}, but must be >= 1.")
        device = resolve(devices[0])
        self._cpu_loader = cpu_loader
        self._batches_per_execution = batches_per_execution
        # A generator expression calls iter() here, so a DataLoader forks from the caller's thread.
        batches = (nested.to_device(batch, device) for batch in cpu_loader)
        depth = loader_prefetch_size + device_prefetch_size
        self._batches = batches if _tells_position(cpu_loader) else Prefetcher(batches, depth)
        weakref.finalize(self, self._batches.close)

    def per_device_loader(self, device: DeviceLike) -> "PerDeviceLoader":
        """The iterator over a device's batches."""
        resolve(device)
        return PerDeviceLoader(self)

    def close(self) -> None:
        """Stops reading, and drops the batches that were read ahead."""
        self._batches.close()


class PerDeviceLoader:
    """Yields batches. Syncs before every `batches_per_execution`-th one, and after the last."""

    def __init__(self, loader: ParallelLoader) -> None:
        self._loader = loader
        self._requests = 0

    def __iter__(self) -> "PerDeviceLoader":
        return self

    def __len__(self) -> int:
        return len(self._loader._cpu_loader)  # type: ignore[arg-type]

    def __next__(self) -> Any:
        step_is_over = self._requests % self._loader._batches_per_execution == 0
        self._requests += 1
        if step_is_over:
            sync_for_loader()
        start = time.monotonic()
        try:
            batch = next(self._loader._batches)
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
