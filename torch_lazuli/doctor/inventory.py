"""What is installed and set. Nothing is imported or loaded to find that out."""

import os
import platform
import sys
from importlib import metadata

from torch_lazuli.variables import VARIABLES

_COMPANIONS = ("numpy", "lightning", "pytorch-lightning", "transformers", "accelerate", "jax")
_PLUGIN_GROUPS = ("xla_plugins", "jax_plugins", "torch_xla.plugins")
_VARIABLE_STARTS = ("LAZULI_", "PJRT_", "PT_XLA_", "XLA_")


def lazuli_version() -> str:
    return _version("torch-lazuli") or "(not installed as a package)"


def versions() -> dict[str, str]:
    return {
        "Lazuli": lazuli_version(),
        "torch": _version("torch") or "not installed",
        **{name: version for name in _COMPANIONS if (version := _version(name))},
        "Python": f"{platform.python_version()} ({sys.executable})",
        "System": f"{platform.platform()}, {os.cpu_count()} cores",
    }


def plugins() -> dict[str, str]:
    """The PJRT plugins that packages or the environment offer."""
    found = {
        entry.name: f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
        for group in _PLUGIN_GROUPS
        for entry in metadata.entry_points(group=group)
    }
    if path := os.environ.get("PJRT_LIBRARY_PATH"):
        found["PJRT_LIBRARY_PATH"] = path if os.path.isfile(path) else f"{path} (no such file)"
    return found


def variables() -> dict[str, str]:
    """The environment variables that bear on Lazuli, and no others: this gets pasted in public."""
    known = {variable.name for variable in VARIABLES}
    names = [name for name in os.environ if name in known or name.startswith(_VARIABLE_STARTS)]
    return {name: os.environ[name] for name in sorted(names)}


def conflicts() -> list[str]:
    return [
        f"PyTorch/XLA {other.version} is installed too, and both provide the package torch_xla. "
        "Uninstall both, and install Lazuli again."
        for other in metadata.distributions(name="torch_xla")
        if "lazuli" not in other.version
    ]


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
