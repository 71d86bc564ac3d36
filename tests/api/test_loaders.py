"""ParallelLoader and MpDeviceLoader."""

import itertools
import multiprocessing
import threading

import pytest
import torch
from helpers import new_graphs, using_plan
from torch.utils.data import DataLoader, TensorDataset

import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.utils.utils as xu
from torch_xla.lazuli import Buckets


def numbers(count=None):
    return (torch.tensor([i]) for i in itertools.islice(itertools.count(), count))


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert "prefetch" not in [thread.name for thread in threading.enumerate()]


def test_every_pass_yields_every_batch_on_the_device(device):
    batches = [{"x": torch.full((2,), i), "name": str(i)} for i in range(40)]
    loader = pl.MpDeviceLoader(batches, device)
    assert len(loader) == 40
    for _ in range(2):
        seen = [(b["x"].device, b["x"].tolist(), b["name"]) for b in loader]
        assert seen == [(device, [i, i], str(i)) for i in range(40)]


@pytest.mark.parametrize(("per_execution", "syncs"), [(1, 7), (3, 3), (4, 3)])
def test_it_syncs_between_batches_and_at_the_end(device, per_execution, syncs):
    met.clear_all()
    source = xu.SampleGenerator(torch.ones(2), sample_count=6)
    assert len(list(pl.MpDeviceLoader(source, device, batches_per_execution=per_execution))) == 6
    assert met.counter_value("MarkStep") == syncs


def test_it_reads_ahead_unasked_but_only_so_far(device):
    read, full = [], threading.Event()

    def source():
        for batch in numbers():
            read.append(batch)
            if len(read) == 5:
                full.set()
            yield batch

    loader = pl.ParallelLoader(source(), [device], loader_prefetch_size=3, device_prefetch_size=2)
    assert full.wait(60)
    batches = loader.per_device_loader(device)
    assert batches.next().item() == 0
    loader.close()
    assert len(read) <= 6
    assert list(batches) == []


def test_an_exception_arrives_after_the_batches_before_it(device):
    def source():
        yield from numbers(3)
        raise FileNotFoundError("shard 4")

    seen = []
    with pytest.raises(FileNotFoundError, match="shard 4"):
        for batch in pl.MpDeviceLoader(source(), device):
            seen.append(batch.item())
    assert seen == [0, 1, 2]


def test_leaving_early_ends_the_thread(device):
    for batch in pl.MpDeviceLoader(numbers(), device):
        if batch.item() == 2:
            break
    assert "prefetch" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_fork_while_the_device_is_in_use(device, persistent):
    total = torch.zeros((), device=device) + 0
    data = TensorDataset(torch.arange(200.0))
    source = DataLoader(data, batch_size=4, num_workers=1, persistent_workers=persistent)
    loader = pl.MpDeviceLoader(source, device)
    assert next(iter(loader))[0].tolist() == [0, 1, 2, 3]  # An abandoned pass.
    assert len(multiprocessing.active_children()) == persistent
    for (batch,) in loader:
        total += batch.sum()
    assert total.item() == sum(range(200))


def test_bad_arguments(device):
    with pytest.raises(ValueError, match="different devices"):
        pl.ParallelLoader([], [device, device])
    with pytest.raises(ValueError, match="XLA device"):
        pl.MpDeviceLoader([], "cpu")
    with pytest.raises(ValueError, match="batches_per_execution"):
        pl.ParallelLoader([], [device], batches_per_execution=0)
    with pytest.raises(TypeError, match="not iterable"):
        pl.ParallelLoader(None, [device])


def test_buckets_keep_the_compiles_few_and_the_losses_the_same(device):
    table = torch.nn.Embedding(20, 20)
    batches = [{"ids": torch.randint(20, (4, n)), "name": "x"} for n in range(3, 30, 2)]
    for batch in batches:
        batch["labels"] = batch["ids"].flip(1)

    def loss_of(batch):
        return torch.nn.functional.cross_entropy(table(batch["ids"]).mT, batch["labels"]).item()

    want = [loss_of(batch) for batch in batches]
    buckets = Buckets([32, 16], {"ids": 0, "labels": -100})
    with using_plan("device"):
        table.to(device)
        got = [loss_of(batch) for batch in pl.MpDeviceLoader(batches, device, buckets=buckets)]
        assert new_graphs() == 2
    assert got == pytest.approx(want, rel=1e-5)
    assert batches[0]["ids"].shape == (4, 3)


def test_buckets_follow_the_form_of_a_batch():
    x, y = torch.ones(2, 3, dtype=torch.bool), torch.ones(2)
    left, same = Buckets([4], 0, left=True)((x, y))
    assert left.tolist() == [[False, True, True, True]] * 2 and same is y
    same, longer = Buckets([2, 5], [None, 7], dim=-1)([x, torch.ones(3)])
    assert same is x and longer.tolist() == [1, 1, 1, 7, 7]
    for buckets, batch, error, message in [
        (Buckets([2], 0), {"x": x}, ValueError, r"batch\['x'\] has 3 elements.*holds 2"),
        (Buckets([4], {"lables": 0}), {"labels": x}, KeyError, "lables"),
        (Buckets([4], [0]), (x, x), ValueError, "1 fills, but batch has 2"),
        (Buckets([4], {"x": 0}), (x,), TypeError, "which is a tuple"),
    ]:
        with pytest.raises(error, match=message):
            buckets(batch)
