"""The GPUs that XLA can compile for without one, described as its `GpuTargetConfigProto`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class UnknownTargetError(ValueError):
    """The message says what is wrong with a target's name or file."""


class _Chip(NamedTuple):
    capability: str
    cores: int
    fpus_per_core: int
    gigahertz: float
    shared_bytes_per_core: int
    cache_bytes: int


_HOPPER = _Chip(
    "major: 9 feature_extension: ACCELERATED_FEATURES", 132, 128, 1.98, 233472, 50 << 20
)
_AMPERE = _Chip("major: 8", 108, 64, 1.41, 167936, 40 << 20)

# With bytes of memory, and bytes a second. The figures are those that XLA has for the SXM boards.
_BOARDS = {
    "h100": ("NVIDIA H100 80GB HBM3", _HOPPER, 84_942_979_072, 3_352_320_000_000),
    "h200": ("NVIDIA H200 141GB HBM3e", _HOPPER, 151_397_597_184, 4_800_000_000_000),
    "a100": ("NVIDIA A100-SXM4-80GB", _AMPERE, 85_100_068_864, 2_039_040_000_000),
    "a100-40gb": ("NVIDIA A100-SXM4-40GB", _AMPERE, 42_331_013_120, 1_555_200_000_000),
}
NAMES = tuple(_BOARDS)
_LARGEST_FILE = 1 << 20
# XLA divides by these, or tests a kernel against them.
_NEEDED = (
    "device_memory_size",
    "core_count",
    "fpus_per_core",
    "threads_per_warp",
    "threads_per_block_limit",
    "threads_per_core_limit",
    "block_dim_limit_x",
    "memory_bandwidth",
    "clock_rate_ghz",
    "major",
)


@dataclass(frozen=True)
class Target:
    description: str
    memory: int
    config: str

    def topology(self, devices: int, hosts: int = 1) -> dict[str, str]:
        """The CUDA plugin's options for so many in each host. NVLink joins only those of one."""
        return {"topology": f"{hosts}x1x{devices}", "target_config": self.config}


def find(name_or_file: str) -> Target:
    if board := _BOARDS.get(name_or_file.lower()):
        return Target(board[0], board[2], _config(*board))
    path = Path(name_or_file)
    try:
        if not path.is_file():
            raise UnknownTargetError(
                f"The target {path} is no file, nor one of {', '.join(NAMES)}."
            )
        if path.stat().st_size > _LARGEST_FILE:
            raise UnknownTargetError(f"The target {path} has over 1 MB, and so describes no GPU.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UnknownTargetError(f"Cannot read the target {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UnknownTargetError(f"The target {path} is not text in UTF-8.") from None
    fields = dict(re.findall(r'#.*|(\w+)\s*:\s*("[^"\n]*"|[\w.]+)', text))
    if missing := [
        name for name in _NEEDED if not re.fullmatch(r"0?\.?0*[1-9][\d.]*", fields.get(name, ""))
    ]:
        raise UnknownTargetError(
            f"The target {path} gives no {missing[0]}. It must describe an NVIDIA GPU, as XLA's "
            "GpuTargetConfigProto in text form."
        )
    description = fields.get("device_description_str", path.stem).strip('"')
    return Target(description, int(float(fields["device_memory_size"])), text)


def _config(description: str, chip: _Chip, memory: int, bandwidth: int) -> str:
    return f"""
gpu_device_info {{
  cuda_compute_capability {{ {chip.capability} }}
  core_count: {chip.cores} fpus_per_core: {chip.fpus_per_core} clock_rate_ghz: {chip.gigahertz}
  device_memory_size: {memory} memory_bandwidth: {bandwidth} l2_cache_size: {chip.cache_bytes}
  shared_memory_per_core: {chip.shared_bytes_per_core} shared_memory_per_block: 49152
  shared_memory_per_block_optin: {chip.shared_bytes_per_core - 1024}
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}}
platform_name: "CUDA"
dnn_version_info {{ major: 9 minor: 19 }}
device_description_str: "{description}"
"""
