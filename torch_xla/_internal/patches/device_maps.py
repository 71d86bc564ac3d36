"""Names the devices in transformers' `device_map`, where an integer means the accelerator.

transformers hands those integers to `Tensor.to`, whose compiled code never takes "xla" for that.
"""

import functools
from types import ModuleType
from typing import Any

from torch_xla._internal import plugin
from torch_xla._internal.patches import on_import


def install() -> None:
    on_import.apply("transformers.modeling_utils", _patch)


def _patch(module: ModuleType) -> None:
    if not (stock := getattr(module, "_get_device_map", None)):
        return

    @functools.wraps(stock)
    def with_names(*args: Any, **kwargs: Any) -> Any:
        places = stock(*args, **kwargs)
        if not plugin.is_asked_for():
            return places
        return {part: f"xla:{x}" if isinstance(x, int) else x for part, x in places.items()}

    vars(module)["_get_device_map"] = with_names
