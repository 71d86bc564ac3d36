"""Which devices and processes there are. Each replica is a process with one device."""

import os

from torch_xla import _lazuli
from torch_xla._internal import unsupported
from torch_xla._internal.devices import device_count
from torch_xla._internal.plugin import device_type as device_type
from torch_xla._internal.replicas import network, place

__getattr__ = unsupported.placeholders(
    __name__,
    "get_num_cached_compilation_graph",
    "global_runtime_device_attributes",
    "runtime_device_attributes",
    "use_spmd",
)


def set_device_type(pjrt_device: str) -> None:
    """Sets `PJRT_DEVICE`, which cannot change once the device has been used."""
    if _lazuli.is_started() and pjrt_device.split("_")[0] != device_type():
        raise RuntimeError(
            f"Cannot change the device type to {pjrt_device}: {device_type()} is already in use."
        )
    os.environ["PJRT_DEVICE"] = pjrt_device


def initialize_cache(path: str | os.PathLike[str], readonly: bool = False) -> None:
    """Keeps compiled programs in a folder, for later runs. Call it before the first compile."""
    folder = os.path.abspath(path)
    _lazuli.use_disk_cache(folder, readonly)
    # The call outranks the variables, and child processes inherit it.
    os.environ["XLA_PERSISTENT_CACHE_PATH"] = folder
    os.environ["XLA_PERSISTENT_CACHE_READ_ONLY"] = str(int(readonly))


def world_size() -> int:
    """The number of replicas."""
    return place.current().size


def global_ordinal() -> int:
    """This replica's index among all."""
    return place.current().rank


def local_ordinal() -> int:
    """This replica's index on its host."""
    return place.current().local_rank


def process_count() -> int:
    """The number of processes on all hosts."""
    return place.current().size


def local_process_count() -> int:
    """The number of processes on this host."""
    return place.current().local_size


def process_index() -> int:
    """This process's index among all."""
    return place.current().rank


def host_index() -> int:
    """This host's index among all."""
    return place.current().host


def get_master_ip() -> str:
    """The address at which the replicas meet."""
    return network.master_address()[0]


def addressable_device_count() -> int:
    """The number of devices of this process."""
    return device_count()


def local_device_count() -> int:
    """The number of devices on this host."""
    return local_process_count() * device_count()


def global_device_count() -> int:
    """The number of devices on all hosts."""
    return process_count() * device_count()


# Physical and visible devices differ only under SPMD.
addressable_runtime_device_count = addressable_device_count
global_runtime_device_count = global_device_count


def is_spmd() -> bool:
    """Whether tensors are sharded over devices, which Lazuli does not support."""
    return False


def is_bf16_supported() -> bool:
    """Whether the device computes in bfloat16."""
    return True


def using_pjrt() -> bool:
    """Whether the runtime is PJRT rather than its predecessor XRT."""
    return True
