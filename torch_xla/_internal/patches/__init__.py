"""Every change that importing makes to another package. `docs/patches.md` gives the reasons."""

import functools

from torch_xla._internal.patches import (
    accelerate_autocast,
    devices,
    encoder,
    hub_kernels,
    recomputation,
    seeding,
    serialization,
    type_names,
)


@functools.cache  # The package may be reloaded.
def install() -> None:
    for patch in (devices, seeding, serialization, type_names, encoder, recomputation):
        patch.install()
    for patch in (hub_kernels, accelerate_autocast):
        patch.install()
