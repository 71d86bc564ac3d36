"""Chooses the PJRT plugin. Nothing here loads it."""

import os
from typing import NamedTuple

from torch_lazuli import plugins, targets
from torch_xla import _lazuli
from torch_xla._internal import environment, place, xla_flags
from torch_xla._internal.hardware import cpu, cuda, tpu
from torch_xla._internal.hardware.base import DevicePlugin, Option, PackagedPlugin

_registered: dict[str, DevicePlugin] = {}
_DRY_RUN = "CUDA_DRY_RUN"


class Setup(NamedTuple):
    path: str
    options: dict[str, Option]
    advice: str
    flags: dict[str, str]
    parsed_flags: str
    is_deviceless: bool


def device_type() -> str | None:
    """The hardware that `PJRT_DEVICE` names. Unset, it is "CPU" unless defaults are off."""
    name = _name()
    return name and plugins.device_type(name)


def is_asked_for() -> bool:
    """Whether the user has set `PJRT_DEVICE`. Only then may a library choose the device."""
    return bool(os.environ.get("PJRT_DEVICE"))


def register(name: str, plugin: DevicePlugin) -> None:
    if not isinstance(plugin, DevicePlugin):
        raise TypeError(f"Expected an instance of DevicePlugin, but got {plugin!r}.")
    if _lazuli.is_started() and plugins.short_name(name) == _name():
        raise RuntimeError(f"Cannot register a plugin for {name}: one is already in use.")
    _registered[plugins.short_name(name)] = plugin


def compile_for(target: targets.Target, count: int, hosts: int = 1) -> None:
    """Makes this process a dry run for so many GPUs in each host, whatever `PJRT_DEVICE` says."""
    package = next((each for each in plugins.installed() if each.answers_to("CUDA")), None)
    _registered[_DRY_RUN] = cuda.AbsentGpus(package, target, count, hosts)


def imagined_hosts() -> int:
    """How many hosts the plugin's devices lie in: 1, except in a dry run, which is the first."""
    gpus = _registered.get(_DRY_RUN)
    return gpus.hosts if isinstance(gpus, cuda.AbsentGpus) else 1


def chosen() -> DevicePlugin:
    """The plugin that `PJRT_DEVICE` names."""
    if (name := _name()) is None:
        raise RuntimeError(
            "PJRT_DEVICE is not set, and PJRT_SELECT_DEFAULT_DEVICE=0 forbids a default. "
            "Set PJRT_DEVICE=CPU."
        )
    if name in _registered:
        return _registered[name]
    installed = plugins.installed()
    if device_type() == "CPU":  # As in PyTorch/XLA, no other package can take its place.
        own = (each for each in installed if each.entry.name == "xla_cpu_pjrt")
        return cpu.CpuPlugin(next(own, None))
    package = next((each for each in installed if each.answers_to(name)), None)
    if package and package.entry.group == plugins.CLASS_GROUP:
        return _registered.setdefault(name, _instantiate(package))
    if device_type() == "CUDA":
        return cuda.CudaPlugin(package)
    if device_type() == "TPU":
        return tpu.TpuPlugin()
    if package:
        return PackagedPlugin(package)
    if os.environ.get("PJRT_LIBRARY_PATH"):
        return DevicePlugin()
    names = dict.fromkeys(["CPU", "CUDA", "TPU", *_registered, *(each.name for each in installed)])
    raise RuntimeError(
        f"PJRT_DEVICE={os.environ['PJRT_DEVICE']} names no plugin. Choose one of "
        f"{', '.join(names)}, install the plugin's package, or set PJRT_LIBRARY_PATH to its "
        "shared library."
    )


def prepare() -> Setup:
    """Readies this process for the chosen plugin, or raises an error that says what it lacks."""
    is_dry_run = _DRY_RUN in _registered
    if os.environ.get("LAZULI_DRY_RUN") and not is_dry_run:
        raise RuntimeError(
            'Under `lazuli compile`, only the script\'s own process has device "xla".'
        )
    if device_type() == "TPU":
        tpu.require_chips()
    plugin, here = chosen(), place.of_process()
    path = environment.file("PJRT_LIBRARY_PATH") or os.fspath(plugin.library_path())
    if any("libtpu" in os.path.basename(each) for each in (path, os.path.realpath(path))):
        tpu.require_chips()
    if here.size > 1:
        plugin.configure_multiprocess(here.local_rank, here.local_size)
    options = _options_of(plugin)
    plugin.prepare()
    overrides, parsed = xla_flags.read()
    flags = {**plugin.compile_flags(), **overrides}
    setup = Setup(path, options, plugin.advice(), flags, parsed, is_dry_run)
    if parsed:
        topology = dict(plugin.topology())
        alone = {name: options[name] for name in options.keys() - {"node_id", "num_nodes"}}
        trial = setup._replace(options=topology or alone, is_deviceless=bool(topology))
        xla_flags.check(store=None, **trial._asdict())
    return setup


def expected_device_count() -> int | None:
    """How many devices this process will have; None if only the started plugin can tell."""
    if device_type() == "CPU" and _name() not in _registered:
        return cpu.device_count()
    return 1 if place.of_process().size > 1 else None


def default_replica_count() -> int:
    """How many replicas `spawn` starts unless it is told: one for each device of this host."""
    return (chosen() if is_accelerator() else cpu.CpuPlugin(None)).physical_chip_count()


def confine_to_one_device() -> None:
    """For a lone replica. It comes too late once the plugin has started."""
    if is_accelerator() and not _lazuli.is_started() and place.of_process().size == 1:
        chosen().configure_single_process()


def is_accelerator() -> bool:
    return device_type() not in ("CPU", None)


def joins_replicas() -> bool:
    """Whether the plugin is to connect this replica's device to those of the others."""
    return is_accelerator() and place.of_process().size > 1


def _name() -> str | None:
    if _DRY_RUN in _registered:
        return _DRY_RUN
    if name := os.environ.get("PJRT_DEVICE"):
        return plugins.short_name(name)
    return None if os.environ.get("PJRT_SELECT_DEFAULT_DEVICE") == "0" else "CPU"


def _instantiate(package: plugins.Installed) -> DevicePlugin:
    what = f"The plugin {package.entry.value} of {package.distribution}"
    try:
        plugin = package.entry.load()()
    except Exception as error:
        raise RuntimeError(f"{what} fails to load: {error!r}") from error
    if not isinstance(plugin, DevicePlugin):
        raise RuntimeError(f"{what} is not a DevicePlugin.")
    return plugin


def _options_of(plugin: DevicePlugin) -> dict[str, Option]:
    given = plugin.client_create_options()
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        is_list = isinstance(value, list | tuple) and all(isinstance(x, int) for x in value)
        if not (isinstance(name, str) and (is_list or isinstance(value, int | float | str))):
            raise TypeError(
                f"{type(plugin).__name__} gives the option {name!r} as {value!r}, but PJRT takes "
                "only a bool, an int, a float, a string or a list of ints, under a string."
            )
    return options
