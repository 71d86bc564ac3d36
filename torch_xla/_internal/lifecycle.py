"""What happens on import, at the first use of the device, and at exit."""

import atexit
import contextlib
import functools
import sys

from torch._C._distributed_c10d import PrefixStore

from torch_xla import _lazuli
from torch_xla._internal import (
    autocast_rules,
    closures,
    devices,
    distribution,
    dumps,
    environment,
    figures,
    narrowing,
    optimizers,
    plugin,
    spmd_mode,
    unsupported,
)
from torch_xla._internal.replicas import job


@functools.cache  # The package may be reloaded.
def install() -> None:
    """Hooks into the core and the interpreter. Starts nothing, so that the caller may fork."""
    _lazuli.set_plugin_finder(_prepare_start)
    _lazuli.set_autocast_rule_runner(autocast_rules.run)
    sys.meta_path.append(unsupported.ModuleFinder())
    distribution.install()
    with contextlib.suppress(ValueError):  # The first use reports a bad variable.
        devices.name_by_local_rank()
    atexit.register(_lazuli.shut_down)
    atexit.register(closures.finish)  # Exit handlers run last to first.


def _prepare_start() -> _lazuli.Plugin:
    setup = plugin.prepare()
    environment.apply()
    spmd_mode.follow_variable()
    narrowing.follow_variables()
    dumps.follow_variables()
    figures.start_saving()
    optimizers.watch()
    store = PrefixStore("plugin", job.current().store) if plugin.joins_replicas() else None
    return _lazuli.Plugin(store=store, **setup._asdict())
