"""A sharded training step, compiled for two hosts of eight GPUs."""

from h100.dry_runs import QUICKLY, dry_run

SCRIPT = """
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr
    from torch_xla.distributed.parallel_loader import MpDeviceLoader

    assert (torch_xla.device_count(), xr.global_device_count()) == (8, 16)
    xr.use_spmd()
    assert (xr.process_count(), xr.process_index(), xr.world_size()) == (2, 0, 1)
    assert (xr.addressable_runtime_device_count(), xr.global_runtime_device_count()) == (8, 16)
    assert [
        (each["id"], each["process_index"], each["slice_index"], each["compute_capability"])
        for each in xr.global_runtime_device_attributes()
    ] == [(i, i // 8, i // 8, "9.0") for i in range(16)]
    across = xs.HybridMesh(ici_mesh_shape=(8, 1), dcn_mesh_shape=(1, 2))
    assert across.get_logical_mesh().tolist() == [[i, i + 8] for i in range(8)]
    mesh = xs.HybridMesh(ici_mesh_shape=(1, 8), dcn_mesh_shape=(2, 1), axis_names=("host", "gpu"))

    model = nn.Sequential(nn.Linear(4096, 4096, bias=False), nn.GELU()).to("xla")
    xs.mark_sharding(model[0].weight, mesh, ("gpu", None))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rows = xs.ShardingSpec(mesh, (("host", "gpu"), None), minibatch=True)
    batches = [{"x": torch.randn(8, 4096), "weights": torch.ones(3)}] * 3
    sharding = {"x": rows, "weights": None}
    for batch in MpDeviceLoader(batches, torch_xla.device(), input_sharding=sharding):
        assert (len(batch["x"]), len(batch["weights"])) == (16, 3)
        optimizer.zero_grad()
        model(batch["x"]).square().mean().backward()
        optimizer.step()
"""


def test_a_step_compiles_for_two_hosts(tmp_path):
    report = dry_run(tmp_path, SCRIPT, "--hosts=2", "--devices=8", "--steps=2", XLA_FLAGS=QUICKLY)
    assert (report["hosts"], report["devices"], report["steps"]) == (2, 8, 2)
    share = 4096 * 4096 * 4 // 8  # Each host has all the weights, and each GPU an eighth.
    step = report["programs"][0]
    assert share <= step["resident_bytes"] < 1.1 * share and "all-gather" in step["collectives"]
    assert any("not run" in note and "fully_shard" in note for note in report["notes"])
