"""XLA's CUDA plugin, as JAX and OpenXLA publish it."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

from torch_lazuli import targets
from torch_lazuli.plugins import Installed, folders_of
from torch_xla._internal import environment, place
from torch_xla._internal.hardware.base import Option, PackagedPlugin

_COMPILER_COMMAND = "`pip install jax-cuda13-pjrt nvidia-cuda-nvcc nvidia-nvvm`"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_ASK_DRIVER = """
import ctypes, sys
try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    sys.exit(str(error))
version, count = ctypes.c_int(), ctypes.c_int()
driver.cuDriverGetVersion(ctypes.byref(version))
status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(status, version.value // 1000, count.value)
"""


class CudaPlugin(PackagedPlugin):
    def how_to_install(self) -> str:
        return f"XLA's CUDA plugin is not installed. Run {_pip_command(self._release() or 13)}"

    def client_create_options(self) -> Mapping[str, Option | None]:
        here = place.of_process()
        options = dict(super().client_create_options())
        if here.size > 1:
            options["visible_devices"] = [here.local_rank]
        if environment.is_on("PJRT_ALLOCATOR_CUDA_ASYNC"):
            options["allocator"] = "cuda_async"
        if os.environ.get("PJRT_ALLOCATOR_PREALLOCATE"):
            options["preallocate"] = environment.is_on("PJRT_ALLOCATOR_PREALLOCATE")
        if os.environ.get("PJRT_ALLOCATOR_FRACTION"):
            options["memory_fraction"] = environment.fraction("PJRT_ALLOCATOR_FRACTION")
        return options

    def physical_chip_count(self) -> int:
        gpus = _ask_driver().gpus
        if not os.environ.get("GPU_NUM_DEVICES"):
            return gpus
        if (wanted := environment.count("GPU_NUM_DEVICES")) > gpus:
            raise RuntimeError(f"GPU_NUM_DEVICES={wanted}, but the driver shows {gpus} GPUs.")
        return wanted

    def prepare(self) -> None:
        driver, here, release = _ask_driver(), place.of_process(), self._release()
        if here.size > 1 and here.local_rank >= driver.gpus:
            raise RuntimeError(
                f"Each of this host's {here.local_size} replicas needs a GPU of its own, but the "
                f"driver shows {driver.gpus}."
            )
        if release is None:
            return
        if release > driver.release:
            raise RuntimeError(
                f"The plugin needs CUDA {release}, but NVIDIA's driver offers only CUDA "
                f"{driver.release}. Update the driver or, if it offers 12, run {_pip_command(12)} "
                "and set PJRT_DEVICE=CUDA12."
            )
        _load_libraries(release)

    def compile_flags(self) -> Mapping[str, str]:
        """Left to itself, the plugin prefers the system's toolkit, which may be older."""
        name = "cuda_nvcc" if self._release() == 12 else f"cu{self._release()}"
        for folder in (root / name for root in folders_of("nvidia")):
            if (folder / "bin/ptxas").exists() and (folder / "nvvm/libdevice").exists():
                return {"xla_gpu_cuda_data_dir": str(folder)}
        return {}

    def topology(self) -> Mapping[str, Option]:
        return targets.find("h100").topology(1)

    def advice(self) -> str:
        return (
            "Check that nvidia-smi shows the GPU with free memory. PJRT_ALLOCATOR_PREALLOCATE=0 "
            "lets programs share one, and TF_CPP_MIN_LOG_LEVEL=0 shows the plugin's log. "
            f"{_pip_command(self._release() or 13)} brings ptxas and libdevice."
        )

    def _release(self) -> int | None:
        """CUDA's major version, if the plugin's name tells it."""
        name = self.package.name if self.package else os.environ["PJRT_DEVICE"].upper()
        digits = name.removeprefix("CUDA")
        return int(digits) if digits.isdecimal() else None


class AbsentGpus(CudaPlugin):
    """The plugin in a dry run, where it needs no driver and none of NVIDIA's libraries."""

    def __init__(
        self, package: Installed | None, target: targets.Target, count: int, hosts: int
    ) -> None:
        super().__init__(package)
        self._target, self._count, self.hosts = target, count, hosts

    def how_to_install(self) -> str:
        return f"XLA's CUDA plugin is not installed. Run {_COMPILER_COMMAND}"

    def client_create_options(self) -> Mapping[str, Option | None]:
        return self.topology()

    def physical_chip_count(self) -> int:
        return 1

    def prepare(self) -> None:
        pass

    def compile_flags(self) -> Mapping[str, str]:
        """To size the scratch memory of CUB's sort, it would ask the driver."""
        return {**super().compile_flags(), "xla_gpu_deviceless_cub_mode": "DEVICELESS_CUB_DISABLED"}

    def topology(self) -> Mapping[str, Option]:
        return self._target.topology(self._count, self.hosts)

    def advice(self) -> str:
        return f"Check the target, and that {_COMPILER_COMMAND} has brought ptxas and libdevice."


class _Driver(NamedTuple):
    release: int
    gpus: int


def _ask_driver() -> _Driver:
    """Asks in another process: one that has started CUDA cannot fork replicas."""
    answer = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _ASK_DRIVER], capture_output=True, text=True
    )
    if answer.returncode:
        raise RuntimeError(
            f"NVIDIA's driver is missing ({answer.stderr.strip()}). Install it, give the container "
            "its GPUs if this is one, or set PJRT_DEVICE=CPU."
        )
    status, release, gpus = map(int, answer.stdout.split()[-3:])
    if status not in (0, _NO_DEVICE):
        raise RuntimeError(f"NVIDIA's driver fails with CUDA error {status}. Try nvidia-smi.")
    if gpus == 0:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        reason = "" if visible is None else f', with CUDA_VISIBLE_DEVICES="{visible}"'
        raise RuntimeError(f"NVIDIA's driver finds no GPU{reason}.")
    return _Driver(release, gpus)


def _load_libraries(release: int) -> None:
    """The plugin looks them up by name at their first use, and so gets the ones loaded here."""
    # Not every program needs these.
    for name in (f"libnvrtc.so.{release}", f"libcupti.so.{release}", "libnccl.so.2"):
        _load(name)
    needed = [f"lib{name}.so.{release}" for name in ("cudart", "cublasLt", "cublas")]
    if missing := [name for name in (*needed, "libcudnn.so.9") if not _load(name)]:
        raise RuntimeError(
            f"The CUDA plugin needs {', '.join(missing)}. Run {_pip_command(release)}, or add "
            "their folder to LD_LIBRARY_PATH."
        )


def _load(name: str) -> bool:
    """Prefers the copy in NVIDIA's wheels to the system's, as JAX does."""
    in_wheels = [file for folder in folders_of("nvidia") for file in folder.glob(f"*/lib/{name}")]
    for library in (*in_wheels, name):
        try:
            ctypes.CDLL(str(library))
        except OSError:
            continue
        return True
    return False


def _pip_command(release: int) -> str:
    return f'`pip install "jax-cuda{release}-plugin[with-cuda]"`'
