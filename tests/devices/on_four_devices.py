"""The API of a lone process with four devices."""

import copy
import io
import os
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from helpers import assert_close, new_graphs, using_plan
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from torch_xla import amp
from torch_xla.distributed.data_parallel import DataParallel
from torch_xla.distributed.fsdp.utils import BucketizedReduceScatter
from torch_xla.distributed.zero_redundancy_optimizer import ZeroRedundancyOptimizer

DEVICES = [torch.device("xla", index) for index in range(4)]


def on_threads(function, indices=range(4)):
    """Plain threads, which are no replicas. Each makes a device its current one."""
    with ThreadPoolExecutor(len(indices)) as pool:
        return list(pool.map(lambda index: function(torch_xla.device(index)), indices))


def make_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


def train(model, device, steps, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(6, 4, generator=generator).to(device)).square().mean().backward()
        optimizer.step()
        torch_xla.sync()
    return optimizer


def test_names_and_counts():
    assert torch_xla.devices() == DEVICES
    assert torch_xla.real_devices() == ["CPU:0", "CPU:1", "CPU:2", "CPU:3"]
    assert xm.get_xla_supported_devices(2) == ["xla:0", "xla:1"]
    assert xm.xla_real_devices(["xla:3", 1]) == ["CPU:3", "CPU:1"]
    assert torch.xla.device_count() == xr.local_device_count() == xr.global_device_count() == 4
    assert xr.world_size() == xr.process_count() == 1
    described = xr.global_runtime_device_attributes()
    assert [each["name"] for each in described] == torch_xla.real_devices()
    assert len({each["id"] for each in described}) == 4
    assert xr.runtime_device_attributes("xla:2").items() <= described[2].items()


def test_the_current_device_is_the_threads():
    def where():
        return (
            torch_xla.device(),
            torch.ones(1, device="xla").device,
            torch.ones(1).to("xla").device,
        )

    assert torch_xla.device(2) == DEVICES[2]
    assert on_threads(lambda _: where()) == [(device,) * 3 for device in DEVICES]
    with pytest.raises(ZeroDivisionError), torch.xla.device("xla:1"):
        assert where() == (DEVICES[1],) * 3
        raise ZeroDivisionError
    assert where() == (DEVICES[2],) * 3
    torch.xla.set_device(3)
    assert torch.xla.current_device() == 3
    assert torch.ones(1, device="xla:1").type("torch.xla.IntTensor").device == DEVICES[1]


@pytest.mark.parametrize(
    "call",
    [
        torch_xla.device,
        torch.xla.set_device,
        torch.xla.synchronize,
        xm.get_memory_info,
        xm.get_rng_state,
        xr.runtime_device_attributes,
        lambda index: xm.wait_device_ops([index]),
        lambda index: xm.set_replication(0, [0, index]),
        lambda index: pl.ParallelLoader([], [0, index]),
    ],
)
def test_a_bad_index_is_refused(call):
    for index in 4, -1, 256, "xla:4":
        with pytest.raises(IndexError, match="this process has 'xla:0' to 'xla:3'"):
            call(index)
    with pytest.raises(ValueError, match="Expected an XLA device"):
        call("cpu")
    assert torch_xla.device() == DEVICES[0]


def test_tensors_refuse_bad_and_mixed_devices():
    x = torch.ones(2, device="xla:1")
    for call in lambda: x.to("xla:4"), lambda: torch.ones(2, device="xla:4"):
        with pytest.raises((IndexError, RuntimeError), match="xla:4"):
            call()
    with pytest.raises(RuntimeError, match=r"xla:1.*xla:2"):
        x + x.to("xla:2")
    assert x.tolist() == [1, 1]


def test_a_thread_on_another_device_is_still_a_lone_replica(capsys):
    def act(device):
        xm.save({"x": torch.ones(2, device=device)}, file := io.BytesIO())
        xm.master_print("printed")
        assert xm.all_gather(torch.ones(2, device="xla:1")).device == DEVICES[1]
        return xr.global_ordinal(), xr.local_ordinal(), xr.world_size(), file.tell() > 0

    assert on_threads(act, [3]) == [(0, 0, 1, True)]
    assert capsys.readouterr().out == "printed\n"


def test_set_replication_makes_no_replicas():
    with mock.patch.dict(os.environ):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            xm.set_replication(torch_xla.device(), xm.get_xla_supported_devices())  # As accelerate.
        with pytest.warns(UserWarning, match="spawn_threads"):
            xm.set_replication("xla:1", DEVICES)
    assert (torch_xla.device(), xr.world_size()) == (DEVICES[1], 1)


def test_each_thread_trains_its_own_model(memory):
    references = [make_model(seed) for seed in range(4)]
    models = copy.deepcopy(references)
    optimizers = on_threads(lambda device: train(models[device.index].to(device), "xla", 4))
    before = new_graphs()
    on_threads(lambda device: train(models[device.index], "xla", 8, optimizers[device.index]))
    assert new_graphs() == before > 0
    for model, reference, device in zip(models, references, DEVICES, strict=True):
        train(reference, "cpu", 8, train(reference, "cpu", 4))
        assert model[0].weight.device == device
        assert_close(model.state_dict(), reference.state_dict())


class Split(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        model = make_model()
        self.front, self.back = model[:2].to(first), model[2].to(second)

    def forward(self, x):
        return self.back(self.front(x).to(self.back.weight.device))


def test_a_model_split_over_two_devices_trains(memory):
    model, reference = Split("xla:1", "xla:2"), Split("cpu", "cpu")
    optimizer = train(model, "xla:1", 4)
    before = new_graphs()
    train(model, "xla:1", 8, optimizer)
    assert new_graphs() == before
    train(reference, "cpu", 8, train(reference, "cpu", 4))
    assert [p.grad.device.index for p in model.parameters()] == [1, 1, 2, 2]
    assert_close(model.state_dict(), reference.state_dict())
    assert_close(*(nn.utils.clip_grad_norm_(m.parameters(), 1e-3) for m in (model, reference)))


def test_an_error_stays_with_its_device(memory):
    def look_up(device):
        index = torch.full((1,), 7 if device.index == 1 else 2, device=device) + 0
        return torch.arange(4.0, device=device)[index]

    results = on_threads(look_up)
    for index in 0, 2, 3:
        torch.xla.synchronize(index)
        xm.wait_device_ops([f"xla:{index}"])
        assert results[index].item() == 2
    with pytest.raises(IndexError, match="out of bounds"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The thread that recorded it has gone.
        xm.unlazy([results[1]])
    assert torch.ones(2, device="xla:1").sum().item() == 2


def test_memory_is_counted_by_device():
    with using_plan("device"):
        before = [xm.get_memory_info(device)["bytes_used"] for device in DEVICES]
        xm.unlazy([tensor := torch.ones(2**18, device="xla:2")])
        after = [xm.get_memory_info(name)["bytes_used"] for name in torch_xla.real_devices()]
    assert [new - old >= tensor.nbytes for old, new in zip(before, after, strict=True)] == [
        index == 2 for index in range(4)
    ]


def test_each_device_has_its_own_random_state():
    def draw(index):
        return torch.rand(4, device=DEVICES[index]).tolist()

    torch.manual_seed(1)
    first, second = draw(0), draw(0)
    assert draw(3) == first != second
    torch_xla.device(3)
    torch_xla.manual_seed(2)
    assert draw(1) == first and draw(3) != second
    with xm.fork_rng("xla:1"), torch.random.fork_rng([2], device_type="xla"):
        assert [draw(1), draw(2)] == [second, first]
    assert [draw(1), draw(2)] == [second, first]
    xm.set_rng_state(xm.get_rng_state("xla:2"), "xla:3")
    assert draw(3) == second
    torch.xla.manual_seed_all(1)
    assert draw(0) == draw(2) == first


def test_step_closures_belong_to_the_current_device():
    seen, has_run = [], threading.Event()
    for index in 1, 2:
        torch_xla.device(index)
        xm.add_step_closure(lambda: seen.append(torch_xla.device()))
    xm.add_step_closure(lambda: (seen.append(torch_xla.device()), has_run.set()), run_async=True)
    torch_xla.sync()
    assert has_run.wait(60) and seen == [DEVICES[2]] * 2
    torch.xla.synchronize(1)
    assert seen[2:] == [DEVICES[1]]


def test_a_loader_deals_batches_in_turn(memory):
    def take_all(device):
        batches = loader.per_device_loader(device)
        return len(batches), [(batch.device, batch.item()) for batch in batches]

    data = [torch.tensor(i) for i in range(22)]
    want = [(5, [(d, i) for i in range(d.index, 20, 4)]) for d in DEVICES]
    for run in on_threads, lambda function: list(map(function, DEVICES)):
        loader = pl.ParallelLoader(data, DEVICES, loader_prefetch_size=1, device_prefetch_size=1)
        assert run(take_all) == want
    with pytest.raises(ValueError, match="xla:2 is not among"):
        pl.ParallelLoader([], DEVICES[:2]).per_device_loader("xla:2")


def test_a_loaders_error_reaches_every_device():
    def source():
        yield from map(torch.tensor, range(3))
        raise FileNotFoundError("shard 4")

    loader = pl.ParallelLoader(source(), [3, 1])
    for first, index in enumerate([3, 1]):
        batches = loader.per_device_loader(index)
        assert next(batches).item() == first
        with pytest.raises(FileNotFoundError, match="shard 4"):
            next(batches)


def test_saved_and_copied_tensors_keep_their_devices(memory):
    whole = torch.arange(4.0).to("xla:2")
    tensors = [whole, whole[2:], torch.ones(2, device="xla:3")]
    torch.save(tensors, file := io.BytesIO())

    def load(location=None):
        return torch.load(io.BytesIO(file.getvalue()), map_location=location)

    torch_xla.device(1)
    assert [t.device.index for t in pickle.loads(pickle.dumps(tensors))] == [2, 2, 3]
    for copies, indices in [
        (load(), [2, 2, 3]),
        (copy.deepcopy(tensors), [2, 2, 3]),
        (load("xla"), [1, 1, 1]),
        (load(DEVICES[3]), [3, 3, 3]),
        (load({"xla:2": "xla:0"}), [0, 0, 3]),
    ]:
        assert [t.device.index for t in copies] == indices
        copies[0].add_(1)
        assert [t.tolist() for t in copies] == [[1, 2, 3, 4], [3, 4], [1, 1]]
    with pytest.raises(IndexError, match=r"xla:7.*map_location"):
        load({"xla:2": "xla:7"})


@pytest.mark.parametrize(
    ("make_optimizer", "use_zero_grad"),
    [(torch.optim.SGD, False), (torch.optim.SGD, True), (amp.syncfree.Adam, False)],
)
def test_an_overflow_on_one_device_cancels_the_update_on_both(make_optimizer, use_zero_grad):
    model, scaler = Split("xla:1", "xla:2"), amp.GradScaler(8, use_zero_grad=use_zero_grad)
    optimizer = make_optimizer(model.parameters(), lr=0.1)
    for overflows in True, False:
        before = [p.detach().cpu() for p in model.parameters()]
        optimizer.zero_grad()
        with amp.autocast("xla:1", dtype=torch.float16):
            output = model(torch.ones(2, 4, device="xla:1"))
        assert output.dtype == torch.float16
        scaler.scale(output.float().sum()).backward()
        if overflows:
            model.back.bias.grad.fill_(torch.inf)
        scaler.step(optimizer)
        scaler.update()
        after = [p.detach().cpu() for p in model.parameters()]
        assert list(map(torch.equal, before, after)) == [overflows] * 4
    assert scaler.get_scale() == 4


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpointing_replays_the_devices_dropout(use_reentrant):
    x = torch.ones(64, device="xla:2", requires_grad=True)
    y = checkpoint(nn.Dropout(), x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y) and 0 < y.count_nonzero() < 64


def test_torch_compile_follows_the_device(memory):
    def function(x):
        return x.sin() + torch.ones(3, device=torch_xla.device()) / xr.world_size()

    torch.compiler.reset()
    compiled, x = torch.compile(function, backend="openxla", fullgraph=True), torch.randn(3)
    for index in 1, 2, 1, 2:
        result = compiled(x.to(torch_xla.device(index)))
        assert result.device == DEVICES[index]
        assert_close(result, x.sin() + 1)
    assert met.counter_value("DynamoReplay") == 2

    model, reference = Split("xla:3", "xla:1"), Split("cpu", "cpu")
    train(torch.compile(model, backend="openxla"), "xla:3", 3)
    train(reference, "cpu", 3)
    assert_close(model.state_dict(), reference.state_dict())


def test_under_spmd_there_is_one_device_and_no_replicas():
    earlier = [torch.ones(2, device=device) * 2 for device in DEVICES[:2]]
    torch_xla.device(1)
    with mock.patch.dict(os.environ):
        xr.use_spmd()
        assert xr.is_spmd() and torch_xla.devices() == [torch_xla.device()] == DEVICES[:1]
        assert torch_xla.device(3) == DEVICES[0]
        assert xr.global_device_count() == xr.addressable_device_count() == xr.world_size() == 1
        assert xr.global_runtime_device_count() == xr.addressable_runtime_device_count() == 4
        assert len(xr.global_runtime_device_attributes()) == 4
        assert (earlier[0] + 1).tolist() == [3, 3] and earlier[1].tolist() == [2, 2]
        with pytest.raises(IndexError, match="stands for all devices"):
            xm.get_rng_state("xla:1")
        for start in torch_xla.launch, xmp.spawn, torch_xla.lazuli.spawn_threads:
            with pytest.raises(NotImplementedError, match="under SPMD"):
                start(print)
        with pytest.raises(AssertionError, match="under SPMD"):
            dist.init_process_group("xla", init_method="xla://")
    assert not xr.is_spmd() and torch_xla.devices() == DEVICES
    assert [(x + 1).tolist() for x in earlier] == [[3, 3]] * 2


def test_stablehlo_is_that_of_the_tensors_device():
    x = torch.ones(2, device="xla:1").tanh()
    assert "stablehlo.tanh" in xm.get_stablehlo([x])
    with pytest.raises(ValueError, match="both xla:1 and xla:0"):
        xm.get_stablehlo([x, torch.ones(2, device="xla:0")])


def test_data_parallel_trains_one_model_on_all_devices():
    def epoch(model, batches, device, context):
        optimizer = context.getattr_or(
            "optimizer", lambda: torch.optim.SGD(model.parameters(), 0.1)
        )
        for x in batches:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            xm.optimizer_step(optimizer)
        return optimizer

    data, alone = torch.randn(8, 3, 4), DataParallel(make_model, device_ids=[])
    parallel = DataParallel(make_model)
    assert parallel(epoch, list(data)) == parallel(epoch, list(data))
    for _ in range(2):
        alone(epoch, data.view(2, 12, 4))
    for model, device in zip(parallel.models, DEVICES, strict=True):
        assert model[0].weight.device == device
        assert_close(list(model.parameters()), list(alone.models[0].parameters()))


def test_zero_takes_a_scheme_of_stages():
    def stage(groups, scale=1.0):
        return {"sharding_group": groups, "group_size": 2, "scale_factor": scale}

    def replica(rank):
        weight = nn.Parameter(torch.zeros(6, device="xla"))
        optimizer = ZeroRedundancyOptimizer([weight], torch.optim.SGD, grad_clipping=False, lr=1)
        weight.grad = torch.full_like(weight, rank)
        within, across = stage([[0, 1], [2, 3]]), stage([[0, 2], [1, 3]], scale=2)
        with pytest.raises(ValueError, match="joins the replicas"):
            optimizer.step(sharding_scheme=[within, within])
        optimizer.step(sharding_scheme=[within, across])
        return weight.tolist()

    assert torch_xla.lazuli.spawn_threads(replica) == [[-3] * 6] * 4


def test_the_parts_for_wrappers_of_one_s_own_exchange_what_they_say():
    def replica(rank):
        x, shards = (torch.arange(4.0) + rank).to("xla").requires_grad_(), []
        total = xf.AllReduceSumLayer.apply(x)
        (total * rank).sum().backward()
        scatter = BucketizedReduceScatter(1, shard_count=4, groups=None, pin_layout=True)
        for tensor in (x.detach(), x.grad):
            scatter(tensor, shards.append)
        assert not shards
        scatter.flush()
        return total.tolist(), torch.cat(shards).tolist()

    sums = [6, 10, 14, 18]
    assert torch_xla.lazuli.spawn_threads(replica) == [(sums, [each, 24]) for each in sums]
