"""Replicas train as one process does, stay bit-identical, and keep out of each other's way."""

import pytest
import torch
from helpers import new_graphs
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr

from . import training
from .jobs import in_replicas, wait_until


@pytest.mark.parametrize(
    ("count", "plan", "with_ddp"),
    [(2, "xla", False), (2, "auto", True), (3, "wait", False), (8, "auto", False)],
)
def test_training_matches_one_process(count, plan, with_ddp):
    training.check(in_replicas(training.as_replica, count, with_ddp, plan=plan))


def _settle():
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 1)).to("xla")
    optimizer = torch.optim.Adam(model.parameters())
    counts = []
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.randn(2, 4).to("xla")).square().mean().backward()
        xm.optimizer_step(optimizer)
        torch_xla.sync(wait=True)
        counts.append((new_graphs(), met.counter_value("LoopsExecuted")))
    return counts[9], counts[19], met.metric_data("CollectiveWaitTime")[0]


def test_a_loop_settles_into_known_graphs_that_are_tuned():
    for (graphs, loops), (later_graphs, later_loops), waits in in_replicas(_settle, 2, plan="wait"):
        assert later_graphs == graphs and later_loops >= loops + 10
        assert waits == 20


def _block_on_the_host(folder):
    """Rank 0 does not wait in its collective, and rank 1's does not wait for rank 0 to sync."""
    called, done = folder / "called", folder / "done"
    if xr.global_ordinal() == 1:
        wait_until(called.exists)
    total = xm.all_reduce("sum", torch.ones(2, device="xla") * 2)
    if xr.global_ordinal() == 0:
        called.touch()
        wait_until(done.exists)
    else:
        assert total.tolist() == [4, 4]
        done.touch()


def test_a_collective_neither_blocks_its_caller_nor_stays_pending(tmp_path):
    in_replicas(_block_on_the_host, 2, tmp_path)


def _exchange_during_backward():
    """Whether a bucket had arrived while its step, which has a long tail, was still running."""
    x = torch.randn(300, 300).to("xla")
    torch_xla.sync(wait=True)
    early, late = x.double(), x
    for _ in range(300):
        late = (late @ x).tanh()
    xm.all_reduce("sum", [late, early])
    torch_xla.sync(wait=True)
    (first_bucket_done, _), _ = met.metric_data("CollectiveTime")[2]
    step_done, _ = max(met.metric_data("ExecuteTime")[2], key=lambda sample: sample[1])
    return first_bucket_done < step_done


def test_buckets_travel_while_the_step_goes_on():
    assert any(in_replicas(_exchange_during_backward, 2, plan="aten"))


def _update_by_hand():
    """Rank 0's read would keep XLA from fusing the product with the sum, which rounds otherwise."""
    torch.manual_seed(0)
    weight = torch.randn(4096, device="xla", requires_grad=True)
    weight.sin().sum().backward()
    xm.all_reduce("sum", [weight.grad])
    change = weight.grad * 0.3
    if xr.global_ordinal() == 0:
        change.cpu()
    weight.data += change
    del change
    return weight.detach().cpu()


def test_a_read_on_one_replica_does_not_change_its_rounding():
    assert torch.equal(*in_replicas(_update_by_hand, 2, plan="xla"))
