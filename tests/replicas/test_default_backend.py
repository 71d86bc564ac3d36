"""`init_process_group()` with no backend named, while the accelerator is "xla"."""

import torch
import torch.distributed as dist
from helpers import fallbacks, run_python
from torch.nn.parallel import DistributedDataParallel

from replicas.jobs import in_replicas
from torch_xla import _lazuli


def _gradient(device, rank):
    model = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False).to(device))
    model(torch.full((1, 2), rank * 2.0, device=device)).sum().backward()
    return model.module.weight.grad.tolist()


def _use_both():
    dist.init_process_group()
    rank, first, second = dist.get_rank(), torch.zeros(1), torch.zeros(1)
    if rank == 0:  # Only Gloo takes any source, and tags out of order.
        assert dist.recv(second, tag=2) == 1
        dist.recv(first, 1, tag=1)
        assert (first.item(), second.item()) == (1, 2)
    else:
        for work in [dist.isend(torch.full((1,), tag * 1.0), 0, tag=tag) for tag in (1, 2)]:
            work.wait()
    names, joined = [None, None], torch.empty(2)
    dist.all_gather_object(names, str(rank), dist.new_group([0, 1]))
    dist.all_gather_into_tensor(joined, torch.full((1,), rank * 1.0))
    dist.barrier()
    assert (names, joined.tolist(), _gradient("cpu", rank)) == (["0", "1"], [0, 1], [[1, 1]])
    assert not _lazuli.is_started()

    total = torch.ones(3, device="xla")
    dist.all_reduce(total)
    outcome = total.tolist(), fallbacks(), _gradient("xla", rank)
    dist.destroy_process_group()
    return outcome


def test_each_tensor_goes_to_the_backend_of_its_device():
    assert in_replicas(_use_both, 2, PJRT_DEVICE="CPU") == [([2] * 3, [], [[1, 1]])] * 2


def test_under_spmd_it_is_gloo(tmp_path):
    run_python(
        f"""
        import torch, torch.distributed as dist, torch_xla.runtime as xr
        xr.use_spmd()
        dist.init_process_group(init_method="{tmp_path.as_uri()}/store", rank=0, world_size=1)
        dist.all_reduce(torch.ones(1))
        assert dist.group.WORLD.name() == "gloo"
    """,
        PJRT_DEVICE="CPU",
        GLOO_SOCKET_IFNAME="lo",
    )
