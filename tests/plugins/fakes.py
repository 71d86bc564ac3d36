"""Packages, drivers and buses that stand in for real ones."""

import os
import subprocess
from pathlib import Path

import xla_plugins.xla_cpu_pjrt

CPU_PLUGIN = Path(xla_plugins.xla_cpu_pjrt.__path__[0])

_DRIVER = """
#include <cstdlib>
extern "C" {
int cuDriverGetVersion(int* version) { *version = atoi(getenv("FAKE_VERSION")); return 0; }
int cuInit(unsigned) { return atoi(getenv("FAKE_STATUS")); }
int cuDeviceGetCount(int* count) { *count = atoi(getenv("FAKE_GPUS")); return 0; }
}
"""


def compile_library(source, library, *flags):
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "-xc++", "-", "-ldl"]
    subprocess.run([*command, *flags, "-o", library], input=source, text=True, check=True)
    return library


def make_shim(folder):
    return compile_library(
        Path(__file__).with_name("shim.cpp").read_text(),
        folder / "shim.so",
        f"-I{CPU_PLUGIN / 'include'}",
        f'-DREAL_PLUGIN="{CPU_PLUGIN / "xla_cpu_pjrt.so"}"',
    )


def make_driver(folder):
    """The variables with which new processes find a driver for CUDA 13.1 with two GPUs."""
    driver = compile_library(_DRIVER, folder / "libcuda.so.1")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    facts = {"FAKE_VERSION": "13010", "FAKE_STATUS": "0", "FAKE_GPUS": "2"}
    return {"LD_LIBRARY_PATH": path, "FAKE_DRIVER": str(driver), **facts}


def write(folder, files):
    """`files` maps a relative path to its text, or to a file that it is to link to."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, Path) else path.write_text(content)


def install(site, distribution, group, entry, files):
    info = f"{distribution.replace('-', '_')}-1.0.dist-info"
    metadata = {
        f"{info}/METADATA": f"Name: {distribution}\nVersion: 1.0\n",
        f"{info}/entry_points.txt": f"[{group}]\n{entry}\n",
    }
    write(site, metadata | files)


def install_for_jax(site, name, library="GetPjrtApi"):
    """A package laid out as JAX's are. Gives the path of its library."""
    package = f"jax_plugins/{name}"
    files = {f"{package}/__init__.py": "raise SystemExit", f"{package}/plugin.so": library}
    install(site, f"jax-{name}", "jax_plugins", f"{name} = jax_plugins.{name}", files)
    return str(site / package / "plugin.so")


def install_cuda_libraries(site, release, library):
    """NVIDIA's wheels, with `library` under each name."""
    names = [f"cu{release}/lib/lib{it}.so.{release}" for it in ("cudart", "cublas", "cublasLt")]
    write(site / "nvidia", dict.fromkeys([*names, "cudnn/lib/libcudnn.so.9"], library))
