"""Finds the torch that the user has installed, even from inside an isolated build.

It provides the wheel's dependencies to scikit-build-core. Run as a script, by CMake, it prints the
package's folder.
"""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

DEFAULT_TORCH = "torch==2.13.0"
OLDEST_RELEASE = (2, 11)
OLDEST_TORCH = "torch>={}.{}".format(*OLDEST_RELEASE)

_PROBE = """
import importlib.metadata, importlib.util, sysconfig
print(sysconfig.get_config_var("EXT_SUFFIX"))
print(importlib.metadata.version("torch"))
print(importlib.util.find_spec("torch").submodule_search_locations[0])
print(*(each.version for each in importlib.metadata.distributions(name="torch_xla")))
"""


class Torch(NamedTuple):
    version: str
    folder: str
    torch_xla_versions: list[str]
    """Of the distributions named torch_xla beside it."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")[:2]))


def find() -> Torch | None:
    """The torch of the interpreter in LAZULI_BUILD_PYTHON, or else of the one being built for."""
    if named := os.environ.get("LAZULI_BUILD_PYTHON"):
        if torch := _ask(named, _unisolated_environment()):
            return torch
        raise RuntimeError(
            f"LAZULI_BUILD_PYTHON={named} is not a Python {sys.version.split()[0]} with torch."
        )
    return next(filter(None, (_ask(*candidate) for candidate in _candidates())), None)


def _candidates() -> Iterator[tuple[str, Mapping[str, str]]]:
    yield sys.executable, os.environ
    # pip runs the target's own interpreter, and hides its packages by two variables.
    yield sys.executable, _unisolated_environment()
    if "pip-build-env" not in os.environ.get("PYTHONPATH", ""):
        for folder in _likely_targets():
            yield str(folder / "python"), _unisolated_environment()


def _likely_targets() -> Iterator[Path]:
    """The bin folders that uv would install into, in its order.

    It builds in an environment of its own and points VIRTUAL_ENV there, so only PATH still shows
    the active one.
    """
    on_path = [Path(folder) for folder in os.get_exec_path()]
    yield from (folder for folder in on_path if (folder.parent / "pyvenv.cfg").is_file())
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "bin")
    yield Path(os.environ.get("PWD", ""), ".venv", "bin")


def _unisolated_environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}


def _ask(python: str, environment: Mapping[str, str]) -> Torch | None:
    try:
        answer = subprocess.run(
            [python, "-c", _PROBE], env=environment, capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    abi, version, folder, others = answer.stdout.splitlines()[-4:]
    if abi != sysconfig.get_config_var("EXT_SUFFIX"):
        return None
    return Torch(version, folder, others.split())


def _check(torch: Torch) -> None:
    """Ends the build before it has cost minutes, if its result could not work."""
    if torch.release < OLDEST_RELEASE:
        sys.exit(f"Lazuli needs {OLDEST_TORCH}, but torch {torch.version} is installed.")
    for version in torch.torch_xla_versions:
        if not version.endswith("+lazuli"):
            sys.exit(
                f"PyTorch/XLA {version} is installed, and Lazuli would overwrite its package "
                "torch_xla. Run `pip uninstall torch_xla` first, or use another environment."
            )


class Provider:
    """Adds the torch release that the wheel is built against to the `requirements` setting."""

    _is_sdist = False

    def build_state(self, state: str) -> None:
        self._is_sdist = state == "sdist"

    def get_requires_for_dynamic_metadata(self, settings: Mapping[str, Any]) -> list[str]:
        return [] if find() else [DEFAULT_TORCH]

    def dynamic_metadata(
        self, settings: Mapping[str, Any], project: Mapping[str, Any]
    ) -> dict[str, list[str]]:
        torch = None if self._is_sdist else find()
        if torch:
            _check(torch)
        pin = ",=={}.{}.*".format(*torch.release) if torch else ""
        return {"dependencies": [OLDEST_TORCH + pin, *settings["requirements"]]}

    def dynamic_wheel(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}


if __name__ == "__main__":
    found = find()
    if found is None:
        sys.exit("Lazuli needs the Python package torch to build: install it first.")
    print(found.folder)
