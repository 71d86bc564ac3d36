"""Every change that importing makes to another package. `docs/patches.md` gives the reasons."""

import functools

from torch_xla._internal.patches import (
    accelerate_autocast,
    accelerator,
    async_save,
    benchmark,
    control_flow,
    default_backend,
    default_compiler,
    device_maps,
    device_mesh,
    devices,
    dlpack,
    dtensor_random,
    encoder,
    fake_tensors,
    flex_attention,
    fully_shard,
    hub_kernels,
    lightning_precision,
    local_rank,
    nested_tensors,
    recomputation,
    seeding,
    serialization,
    sparse_optimizers,
    stop_check,
    torchao_products,
    type_names,
)


@functools.cache  # The package may be reloaded.
def install() -> None:
    for patch in (
        devices,
        accelerator,
        dlpack,
        seeding,
        serialization,
        sparse_optimizers,
        type_names,
        encoder,
        flex_attention,
        control_flow,
        nested_tensors,
        recomputation,
        default_compiler,
        fake_tensors,
        default_backend,
        local_rank,
        device_mesh,
        dtensor_random,
        fully_shard,
        async_save,
        hub_kernels,
        accelerate_autocast,
        torchao_products,
        benchmark,
        device_maps,
        stop_check,
        lightning_precision,
    ):
        patch.install()
