import copy
import io

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import (
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)

import torch_xla
import torch_xla.distributed.spmd as xs


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: x * 2)


def test_gradients_flow_through_it(mesh):
    def function(x):
        y = xs.mark_sharding(x, mesh, ("x", "y")) if x.is_xla else x
        return Doubled.apply(y), (y @ y).relu_().max(1), torch.cat([y, x]).unbind(1)[0]

    assert_same_as_cpu(function, torch.randn(4, 4, requires_grad=True))


def test_it_is_a_view_of_the_tensor_that_was_marked(mesh, device):
    weight = nn.Parameter(torch.ones(4, 2).to(device))
    with torch.no_grad():
        x = xs.mark_sharding(weight, mesh, ("x", None))
        assert weight.add_(x) is weight
        assert x.mul_(3) is x
    x.sum().backward()
    assert x.global_tensor is weight
    assert_close([weight, weight.grad], [torch.full((4, 2), 6.0), torch.ones(4, 2)])
    assert type(x + 1) is xs.XLAShardedTensor
    assert type(x.cpu()) is type((x + 1).global_tensor) is torch.Tensor
    assert f"{x.sum():.1f}" == "48.0"
    assert repr(x.detach()).startswith("XLAShardedTensor(tensor([[6., 6.],")


def test_copying_and_saving(mesh, device):
    x = xs.mark_sharding(torch.eye(4).to(device), mesh, ("x", None))
    twin, file = copy.deepcopy(x), io.BytesIO()
    torch.save(x, file)
    x.zero_()
    assert (twin.sharding_spec, twin.placements) == (x.sharding_spec, (Shard(0), Replicate()))
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert_close([twin, loaded], [torch.eye(4)] * 2)


def test_it_passes_through_torch_compile(mesh, device):
    def function(x):
        y = x * 2
        xs.mark_sharding(y, mesh, (None, "y"))
        return y, y + 1

    x = xs.mark_sharding(torch.eye(4).to(device), mesh, ("x", None))
    results = torch.compile(function, backend="openxla")(x + 0)
    assert_close(results, [torch.eye(4) * 2, torch.eye(4) * 2 + 1])
    assert xs.wrap_if_sharded(results[0]).local_shards[0].data.shape == (4, 2)


@pytest.mark.parametrize(
    ("placements", "first_shard"),
    [
        ([Shard(0), Shard(1)], (slice(2, 4, 1), slice(4, 8, 1))),
        ([Shard(1), Shard(1)], (slice(0, 4, 1), slice(6, 8, 1))),
        ([Replicate(), Shard(0)], (slice(2, 4, 1), slice(0, 8, 1))),
    ],
)
def test_placements(placements, first_shard):
    mesh, whole = DeviceMesh("xla", [[3, 2], [1, 0]], mesh_dim_names=("x", "y")), torch.randn(4, 8)
    replicated = distribute_tensor(whole, mesh)
    for x in (
        distribute_tensor(whole, mesh, placements),
        replicated.redistribute(mesh, placements),
    ):
        assert (x.device_mesh, x.placements) == (mesh, tuple(placements))
        assert torch.equal(x.local_shards[0].data, whole[first_shard])
        assert torch.equal(x.full_tensor().cpu(), whole)
    assert replicated.sharding_type == xs.ShardingType.REPLICATED


def test_what_dtensor_cannot_ask():
    mesh, x = init_device_mesh("xla", (4,)), torch.ones(4)
    for error, message, call in [
        (ValueError, "a placement for each axis", lambda: distribute_tensor(x, mesh, [])),
        (IndexError, "out of range", lambda: distribute_tensor(x, mesh, [Shard(1)])),
        (NotImplementedError, "Partial", lambda: distribute_tensor(x, mesh, [Partial()])),
        (
            ValueError,
            "number of devices, 4",
            lambda: distribute_tensor(x, DeviceMesh("xla", [0, 1])),
        ),
        (ValueError, "mark_sharding", lambda: (distribute_tensor(x, mesh) + 1).placements),
        (ValueError, "see sharding_spec", lambda: (distribute_tensor(x, mesh) + 1).device_mesh),
        (NotImplementedError, "local_shards", lambda: distribute_tensor(x, mesh).to_local()),
        (NotImplementedError, "Auto", lambda: distribute_module(nn.ReLU(), mesh, xs.auto_policy)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_distributed_module_trains_as_eager_does():
    def partition(_, module, mesh):
        module.weight = nn.Parameter(distribute_tensor(module.weight, mesh, [Shard(0)]))

    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.eye(4)).square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            torch_xla.sync()
        return model.state_dict()

    eager = nn.Linear(4, 8)
    model = distribute_module(
        copy.deepcopy(eager),
        init_device_mesh("xla", (4,)),
        partition,
        input_fn=lambda _, inputs, mesh: distribute_tensor(inputs[0], mesh),
        output_fn=lambda outputs, _: outputs.cpu(),
    )
    assert_close(train(model.to("xla")), train(eager))
    assert model.weight.placements == (Shard(0),)
    assert model.weight.local_shards[0].data.shape == (2, 4)


def test_the_patched_linear_layer():
    layer, x = nn.Linear(3, 2), torch.randn(4, 5, 3)
    on_device = copy.deepcopy(layer).to("xla")
    assert_close(xs.xla_patched_nn_linear_forward(on_device, x.to("xla")), layer(x))
    assert_close(xs.XLAPatchedLinear.apply(x.to("xla"), *on_device.parameters()), layer(x))
