"""PyTorch's own `fully_shard`, with tensor parallelism and checkpoints, against one CPU process."""

import copy
import re

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from helpers import assert_close, fallbacks
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.debug import CommDebugMode

import torch_xla
import torch_xla.debug.metrics as met

from . import hosts, llama
from .jobs import in_replicas


def _train_llama(tensor_parallel, checkpoint):
    return llama.train(llama.make_trainer(tensor_parallel), checkpoint)


def test_a_llama_trains_on_two_hosts_until_a_rank_is_killed_and_resumes_on_fewer(tmp_path):
    with hosts.two_hosts() as pair:
        survivor, _ = (host.torchrun("replicas.llama", tmp_path) for host in pair)
        _, errors = survivor.communicate(timeout=600)
    # Its `torchrun` then ends rank 2, which may be missed first.
    assert survivor.returncode != 0 and re.search("rank [23] .* does not answer", errors), errors
    for rank in range(4):
        llama.check(torch.load(tmp_path / f"{rank}.pt"), first_step=0)
    for result in in_replicas(_train_llama, 2, 1, tmp_path / "checkpoint", plan="wait"):
        llama.check(result, first_step=llama.STEPS)


def _model():
    """No size is a multiple of the number of replicas but one, which may be sharded instead."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 7), nn.Linear(7, 1))


def _sharded(model, mesh, **options):
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh, **options)
    return model


def _compare(mesh, factor=None, syncs=True, tolerance=None, **options):
    """Two steps of two batches each."""
    whole, model = _model(), _sharded(_model(), mesh, **options)
    for module in (model[0], model[2], model) if factor else ():
        module.set_gradient_divide_factor(factor)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (whole, model)]
    for is_last in [False, True] * 2:
        x = torch.randn(mesh.size(), 3, 5)
        (whole(x).square().mean() * mesh.size() / (factor or mesh.size())).backward()
        model.set_requires_gradient_sync(syncs or is_last)
        model(x[dist.get_rank()]).square().mean().backward()  # The root moves its input.
        for optimizer in optimizers if is_last else ():
            optimizer.step()
            optimizer.zero_grad()
    got = {name: p.to("xla").full_tensor().cpu() for name, p in model.state_dict().items()}
    torch.testing.assert_close(got, whole.state_dict(), atol=tolerance, rtol=tolerance)


def _use_options():
    line = init_device_mesh("xla", (2,))
    _compare(line, syncs=False, reshard_after_forward=False)
    _compare(line, factor=3.0)
    _compare(line, shard_placement_fn=lambda p: Shard(1) if p.shape == (7, 6) else None)
    _compare(line, offload_policy=CPUOffloadPolicy(pin_memory=False))
    _compare(line, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32), tolerance=1e-2)
    _compare(init_device_mesh("xla", (2, 1), mesh_dim_names=("replicate", "shard")))
    model = _sharded(_model(), line)
    model[0].set_modules_to_backward_prefetch([model[2]])  # In vain, since that is done by then.
    model(torch.ones(1, 5)).sum().backward()
    return fallbacks()


def test_options_match_one_process():
    assert in_replicas(_use_options, 2) == [[], []]


def _count_collectives():
    mesh = init_device_mesh("xla", (2,))
    _compare(mesh)
    model = _sharded(_model(), mesh, reshard_after_forward=True)
    with CommDebugMode() as mode:
        model(torch.ones(1, 5, device="xla", requires_grad=True)).sum().backward()
    return {str(op): count for op, count in mode.get_comm_counts().items()}, fallbacks()


def test_device_memory_and_the_count_of_collectives():
    for counts, on_the_host in in_replicas(_count_collectives, 2, plan="device"):
        assert (counts["c10d._allgather_base_"], counts["c10d._reduce_scatter_base_"]) == (6, 3)
        assert on_the_host == []


def _save_in_the_background(folder):
    mesh = init_device_mesh("xla", (2,))
    with torch.device("meta"):
        model = _sharded(_model(), mesh)
    model.to_empty(device="xla")
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    weights = _model().state_dict()
    set_model_state_dict(model, {} if dist.get_rank() else copy.copy(weights), options=options)
    assert_close(get_model_state_dict(model, options=options), weights)
    saved = dcp.async_save(model.state_dict(), checkpoint_id=folder)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        model(torch.ones(1, 5, device="xla")).sum().backward()
        optimizer.step()
    saved.result()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_model_from_the_meta_device_is_saved_while_it_trains(tmp_path):
    in_replicas(_save_in_the_background, 2, tmp_path)
    loaded = {name: torch.zeros_like(x) for name, x in _model().state_dict().items()}
    dcp.load(loaded, checkpoint_id=tmp_path)
    assert_close(loaded, _model().state_dict())


class _Slow(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        for _ in range(300):
            y = (y @ x).tanh()
        return y


def _gather_during_forward():
    """Whether the second layer's weights had arrived while the first was still running."""
    mesh = init_device_mesh("xla", (2,))
    model = nn.Sequential(_Slow(300, 300), nn.Linear(300, 1))
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    x = torch.randn(300, 300).to("xla")
    torch_xla.sync(wait=True)
    met.clear_all()
    with torch.no_grad():
        model(x).cpu()
    _, (gathered, _) = met.metric_data("CollectiveTime")[2]
    computed, _ = max(met.metric_data("ExecuteTime")[2], key=lambda sample: sample[1])
    return gathered < computed


def test_weights_are_gathered_while_the_layer_before_computes():
    assert any(in_replicas(_gather_during_forward, 2, plan="aten"))
