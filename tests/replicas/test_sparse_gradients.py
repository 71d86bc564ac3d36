"""Replicas add up sparse gradients, however many entries each has."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

from .jobs import in_replicas

IDS = [[1, 4, 1], [4]]  # by replica


def _train(device, batches, wrap=lambda model: model, step=lambda optimizer: optimizer.step()):
    torch.manual_seed(0)
    table = nn.Embedding(6, 3, sparse=True).to(device)
    model, optimizer = wrap(table), torch.optim.Adagrad(table.parameters(), 0.1, 0, 0, 1)
    for _ in range(2):
        optimizer.zero_grad()
        losses = [model(torch.tensor(ids).to(device)).square().sum() for ids in batches]
        torch.stack(losses).mean().backward()
        step(optimizer)
    return table.weight.detach().cpu()


def _train_as_replica():
    dist.init_process_group("xla", init_method="xla://")
    nothing = torch.zeros(2, 2).to_sparse().to("xla")
    assert xm.all_reduce("sum", nothing)._nnz() == 0
    with pytest.raises(TypeError, match="sparse"):
        xm.all_reduce("max", nothing)
    mine = [IDS[xr.global_ordinal()]]
    return [
        _train("xla", mine, step=xm.optimizer_step),
        _train("xla", mine, wrap=nn.parallel.DistributedDataParallel),
    ]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_training_matches_one_process():
    first, second = in_replicas(_train_as_replica, 2)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, [_train("cpu", IDS)] * 2)
