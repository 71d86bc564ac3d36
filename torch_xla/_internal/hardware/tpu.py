"""Google's TPUs. The PCI bus and the environment tell all: no metadata service is asked."""

import math
import os
from pathlib import Path

from torch_lazuli import plugins
from torch_xla._internal import environment, place
from torch_xla._internal.hardware.base import DevicePlugin

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
_GENERATIONS = {"0x0027": 3, "0x005e": 4, "0x0062": 5, "0x0063": 5, "0x006f": 6, "0x0076": 7}
_SECOND_GENERATION = "0x004e"  # Only this subsystem tells it from the third.
_GRIDS = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}  # How a host's chips are wired, by their number.
_FIRST_PORT = 8476


def chips() -> list[int]:
    """The generation of each chip of this host. The seventh shows each half as a chip."""

    def read(device: Path, name: str) -> str:
        try:
            return (device / name).read_text().strip()
        except OSError:
            return ""

    return [
        2 if read(device, "subsystem_device") == _SECOND_GENERATION else generation
        for device in _PCI_DEVICES.glob("*")
        if read(device, "vendor") == _GOOGLE
        and (generation := _GENERATIONS.get(read(device, "device")))
    ]


def require_chips() -> None:
    if not chips():
        raise RuntimeError(
            "There is no TPU on this machine's PCI bus. libtpu was not loaded, since it would ask "
            "a cloud's metadata service for one. Set PJRT_DEVICE=CPU."
        )


class TpuPlugin(DevicePlugin):
    """libtpu, which reads its share of the chips from variables. The user's own values stay."""

    def library_path(self) -> str:
        if library := environment.file("TPU_LIBRARY_PATH") or plugins.libtpu():
            return str(library)
        raise RuntimeError(
            "libtpu is not installed. Run `pip install libtpu`, or set TPU_LIBRARY_PATH to it."
        )

    def physical_chip_count(self) -> int:
        require_chips()
        if not os.environ.get("TPU_PROCESS_BOUNDS"):
            return len(chips())
        return min(len(chips()), math.prod(_bounds("TPU_PROCESS_BOUNDS")))

    def configure_single_process(self) -> None:
        _set_defaults(
            TPU_VISIBLE_CHIPS=0, TPU_CHIPS_PER_PROCESS_BOUNDS="1,1,1", TPU_PROCESS_BOUNDS="1,1,1"
        )

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        here = place.of_process()
        if local_world_size > len(chips()):
            raise RuntimeError(
                f"Each of this host's {local_world_size} replicas needs a TPU chip of its own, but "
                f"it has {len(chips())}."
            )
        hosts = _hosts(here.size // local_world_size)
        ports = range(_FIRST_PORT, _FIRST_PORT + local_world_size)
        host = int(os.environ.get("TPU_WORKER_ID") or here.host) if len(hosts) > 1 else 0
        _set_defaults(
            TPU_PROCESS_BOUNDS=os.environ.get("TPU_PROCESS_BOUNDS") or _grid_of(here.size),
            TPU_CHIPS_PER_PROCESS_BOUNDS="1,1,1",
            TPU_VISIBLE_CHIPS=local_rank,
            TPU_PROCESS_ADDRESSES=",".join(f"{each}:{port}" for each in hosts for port in ports),
            TPU_PROCESS_PORT=ports[local_rank],
            CLOUD_TPU_TASK_ID=host * local_world_size + local_rank,
            ALLOW_MULTIPLE_LIBTPU_LOAD=1,
        )

    def advice(self) -> str:
        return "A chip serves one process at a time: check that no other program holds it."


def _hosts(count: int) -> list[str]:
    if count == 1:
        return ["localhost"]
    hosts = os.environ.get("TPU_WORKER_HOSTNAMES", "").split(",")
    if len(hosts) != count:
        raise RuntimeError(
            f"The job has {count} hosts. Name them in TPU_WORKER_HOSTNAMES, with commas between, "
            "in the order of TPU_WORKER_ID."
        )
    return hosts


def _grid_of(replicas: int) -> str:
    """The grid of all chips of the job, of which each replica has one."""
    halves = [2] if chips()[0] == 7 else []
    usual = _GRIDS.get(len(chips()) // math.prod(halves), "1,1,1")
    of_host, of_hosts = _bounds("TPU_CHIPS_PER_HOST_BOUNDS", usual), _bounds("TPU_HOST_BOUNDS")
    grid = [a * b for a, b in zip(of_host, of_hosts, strict=False)] + halves
    if math.prod(grid) != replicas:
        raise RuntimeError(
            f"The chips form a grid of {' x '.join(map(str, grid))}, but there are {replicas} "
            "replicas. Start one for each chip, or describe their grid in TPU_PROCESS_BOUNDS."
        )
    return ",".join(map(str, grid))


def _bounds(name: str, default: str = "1,1,1") -> list[int]:
    sizes = (os.environ.get(name) or default).split(",")
    if len(sizes) < 3 or not all(size.isdecimal() and int(size) for size in sizes):
        raise ValueError(f"{name}={os.environ[name]} is not a grid such as 2,2,1.")
    return list(map(int, sizes))


def _set_defaults(**variables: object) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, str(value))
