"""XLA's CPU plugin, which makes as many devices as it is asked for."""

import os
from collections.abc import Mapping

from torch_xla._internal import environment, place
from torch_xla._internal.hardware.base import Option, PackagedPlugin


def device_count() -> int:
    """Those of this process. A replica has one, since `spawn` starts a replica for each."""
    count = environment.count("CPU_NUM_DEVICES")
    return count if place.of_process().size == 1 else 1


class CpuPlugin(PackagedPlugin):
    def how_to_install(self) -> str:
        return "XLA's CPU plugin is not installed. Run `pip install --force-reinstall xla-cpu-pjrt`"

    def client_create_options(self) -> Mapping[str, Option]:
        return {"cpu_device_count": device_count()}

    def physical_chip_count(self) -> int:
        return environment.count("CPU_NUM_DEVICES")

    def advice(self) -> str:
        if os.environ.get("PJRT_LIBRARY_PATH"):
            return (
                "The plugin in PJRT_LIBRARY_PATH was given the CPU's options. If it is for other "
                "hardware, set PJRT_DEVICE to that, or to LIBRARY for no options."
            )
        return "Run `pip install --force-reinstall xla-cpu-pjrt`."
