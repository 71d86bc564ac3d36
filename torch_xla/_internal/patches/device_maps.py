"""Has transformers and accelerate place a model on "xla" as they do on the devices they list."""

import functools
from types import ModuleType
from typing import Any

from torch_xla._internal import plugin
from torch_xla._internal.devices import resolve
from torch_xla._internal.patches import on_import


def install() -> None:
    on_import.apply("transformers.modeling_utils", _name_indices)
    on_import.apply("transformers.pipelines.base", _place_pipelines)
    on_import.apply("transformers.distributed.utils", _name_the_backend)
    on_import.apply("accelerate.accelerator", _train_across_devices)


def _name_indices(module: ModuleType) -> None:
    """They go to `Tensor.to`, whose compiled code never takes an index for "xla"."""
    if not (stock := getattr(module, "_get_device_map", None)):
        return

    @functools.wraps(stock)
    def with_names(*args: Any, **kwargs: Any) -> Any:
        places = stock(*args, **kwargs)
        if not plugin.is_asked_for():
            return places
        return {part: f"xla:{x}" if isinstance(x, int) else x for part, x in places.items()}

    vars(module)["_get_device_map"] = with_names


def _place_pipelines(module: ModuleType) -> None:
    """Given an index or no device, a pipeline would move its model to the CPU."""
    stock = module.Pipeline.__init__

    @functools.wraps(stock)
    def init(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        device = kwargs.get("device")
        if getattr(model, "hf_device_map", None) is None:
            if device is None and model.device.type == "xla":
                kwargs["device"] = model.device
            elif plugin.is_asked_for() and (
                device is None or (type(device) is int and device >= 0)
            ):
                kwargs["device"] = resolve(device)
        stock(self, model, *args, **kwargs)

    module.Pipeline.__init__ = init


def _name_the_backend(module: ModuleType) -> None:
    """For the process group that `from_pretrained` starts when it shards a model."""
    getattr(module, "DISTRIBUTED_BACKEND_MAP", {}).setdefault("xla", "xla")


def _train_across_devices(module: ModuleType) -> None:
    """accelerate takes any use of XLA for a distributed job, where it refuses a `device_map`."""
    from accelerate.utils import patch_environment

    stock = module.Accelerator.prepare

    @functools.wraps(stock)
    def prepare(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.device.type != "xla" or self.num_processes > 1:
            return stock(self, *args, **kwargs)
        with patch_environment(ACCELERATE_BYPASS_DEVICE_MAP="true"):
            return stock(self, *args, **kwargs)

    module.Accelerator.prepare = prepare
