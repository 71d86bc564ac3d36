"""The interface that describes a plugin, and what serves one that has no class of its own."""

import os
from collections.abc import Mapping

from torch_lazuli.plugins import Installed
from torch_xla._internal import place

Option = bool | int | float | str | list[int]


class DevicePlugin:
    """Describes a PJRT plugin. Only `library_path` has to be overridden."""

    def library_path(self) -> str:
        """The plugin's shared library. `PJRT_LIBRARY_PATH` outranks it."""
        raise NotImplementedError(f"{type(self).__name__} does not define library_path.")

    def client_create_options(self) -> Mapping[str, Option | None]:
        """The options for `PJRT_Client_Create`. Those that are None are left out."""
        return {}

    def physical_chip_count(self) -> int:
        """How many replicas `spawn` starts on this host. It must not start the hardware."""
        return 1

    def configure_single_process(self) -> None:
        """Called when `spawn` runs a lone replica, if the plugin has not been loaded yet."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        """Called in each of several replicas before the plugin is loaded, to choose its device."""

    def prepare(self) -> None:
        """Called just before the plugin is loaded, to check for a driver. PyTorch/XLA lacks it."""

    def compile_flags(self) -> Mapping[str, str]:
        """XLA's flags for each compile, which `XLA_FLAGS` outranks. PyTorch/XLA lacks it."""
        return {}

    def topology(self) -> Mapping[str, Option]:
        """The options with which it compiles without a device, if it can. PyTorch/XLA lacks it."""
        return {}

    def advice(self) -> str:
        """Ends the error if the plugin does not load or finds no device. PyTorch/XLA lacks it."""
        return "Check that the device and its driver are there, and that the plugin suits them."


class PackagedPlugin(DevicePlugin):
    """A library in a package for JAX or OpenXLA. `package` is None if none is installed."""

    def __init__(self, package: Installed | None) -> None:
        self.package = package

    def library_path(self) -> str:
        if self.package is None:
            raise RuntimeError(
                f"{self.how_to_install()}, or set PJRT_LIBRARY_PATH to a plugin's shared library."
            )
        return str(self.package.library())

    def how_to_install(self) -> str:
        return f"There is no plugin for PJRT_DEVICE={os.environ['PJRT_DEVICE']}. Install one"

    def client_create_options(self) -> Mapping[str, Option | None]:
        """Among several replicas, the two options that JAX gives to every plugin."""
        here = place.of_process()
        return {"node_id": here.rank, "num_nodes": here.size} if here.size > 1 else {}
