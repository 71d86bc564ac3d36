"""Every change that importing makes to another package. `docs/patches.md` gives the reasons."""

import functools

from torch_xla._internal.patches import (
    accelerate_autocast,
    default_compiler,
    devices,
    encoder,
    fake_tensors,
    hub_kernels,
    recomputation,
    seeding,
    serialization,
    torchao_products,
    type_names,
)


@functools.cache  # The package may be reloaded.
def install() -> None:
    for patch in (
        devices,
        seeding,
        serialization,
        type_names,
        encoder,
        recomputation,
        default_compiler,
        fake_tensors,
    ):
        patch.install()
    for patch in (hub_kernels, accelerate_autocast, torchao_products):
        patch.install()
