"""Which devices, processes and replicas there are."""

import os

from torch_xla import _lazuli
from torch_xla._internal import devices, place, plugin, spmd_mode
from torch_xla._internal.plugin import device_type as device_type
from torch_xla._internal.replicas import network
from torch_xla._internal.spmd_mode import is_spmd as is_spmd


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


def get_num_cached_compilation_graph() -> int:
    """How many of XLA's programs are kept in memory. Few steps need one under the default plan."""
    return _lazuli.cached_programs()


def world_size() -> int:
    """The number of replicas. It is 1 in a lone process, however many devices that has."""
    return place.current().size


def global_ordinal() -> int:
    """This replica's index among all. It does not depend on the current device."""
    return place.current().rank


def local_ordinal() -> int:
    """This replica's index on its host."""
    return place.current().local_rank


def process_count() -> int:
    """The number of processes on all hosts."""
    return place.of_process().size * plugin.imagined_hosts()


def local_process_count() -> int:
    """The number of processes on this host."""
    return place.of_process().local_size


def process_index() -> int:
    """This process's index among all."""
    return place.of_process().rank


def host_index() -> int:
    """This host's index among all."""
    return place.current().host


def get_master_ip() -> str:
    """The address at which the replicas meet."""
    return network.master_address()[0]


def addressable_device_count() -> int:
    """The number of devices of this process. Under SPMD, this and the next two are 1."""
    return devices.device_count()


def local_device_count() -> int:
    """The number of devices on this host."""
    return local_process_count() * devices.device_count()


def global_device_count() -> int:
    """The number of devices on all hosts."""
    return 1 if is_spmd() else process_count() * devices.device_count()


def addressable_runtime_device_count() -> int:
    """The number of real devices of this process, under SPMD too."""
    return devices.real_count()


def global_runtime_device_count() -> int:
    """The number of real devices on all hosts, under SPMD too."""
    return process_count() * devices.real_count()


def runtime_device_attributes(device: devices.DeviceLike) -> dict[str, object]:
    """What the plugin says about a real device of this process, and its "process_index"."""
    attributes = _lazuli.device_attributes(devices.real_index(device))
    return {**attributes, "process_index": process_index()}


def global_runtime_device_attributes() -> list[dict[str, object]]:
    """The attributes of all real devices, each with a "name" such as "CPU:0".

    Of other processes' devices, only "name" and "process_index" are known, except in a dry run.
    """
    described = []
    for ordinal in range(global_runtime_device_count()):
        process, index = divmod(ordinal, devices.real_count())
        known: dict[str, object]
        if plugin.imagined_hosts() > 1:
            # A client gives each host a slice, but a topology calls all of them 0.
            slices = {"slice_index": process, "partition_index": process}
            known = {**_lazuli.device_attributes(ordinal), **slices}
        else:
            known = runtime_device_attributes(index) if process == process_index() else {}
        described.append({**known, "name": devices.real_name(ordinal), "process_index": process})
    return described


def use_spmd(auto: bool | None = False) -> None:
    """Makes xla:0 stand for all devices of this process, over which tensors can then be sharded.

    Tensors that exist already are kept. `auto`, PyTorch/XLA's automatic sharding, is refused.
    """
    spmd_mode.turn_on(auto)
    devices.device(0)


def is_bf16_supported() -> bool:
    """Whether the device computes in bfloat16."""
    return True


def using_pjrt() -> bool:
    """Whether the runtime is PJRT rather than its predecessor XRT."""
    return True
