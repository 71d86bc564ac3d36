"""What happens at the first use of the device, and at exit."""

import atexit
import os

from torch_xla import _lazuli
from torch_xla._internal import plugin


def install() -> None:
    """Hooks into the core and the interpreter. Starts nothing, so that the caller may fork."""
    _lazuli.set_plugin_finder(_prepare_start)
    atexit.register(_lazuli.shut_down)


def _prepare_start() -> str:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # Keeps the plugin's INFO lines off stderr.
    return plugin.find()
