import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, assert_same_as_cpu, fallbacks, new_graphs
from torch import nn

import torch_xla
import torch_xla.core.xla_builder as xb
import torch_xla.debug.metrics as met
import torch_xla.distributed.spmd as xs

spec_of = torch_xla._XLAC._get_xla_sharding_spec
ROWS, COLUMNS = "{devices=[4,1]0,1,2,3}", "{devices=[1,4]0,1,2,3}"
ALL = ("x", "y")


def numbers(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape)


def assert_holds(sharded, whole, shard_shape):
    """Each device has its block of `whole`, and then zeros."""
    for shard in sharded.local_shards:
        block = whole if shard.indices is ... else whole[tuple(shard.indices)]
        assert shard.data.shape == shard_shape
        assert torch.equal(shard.unpadded_data, block)
        assert shard.data.count_nonzero() == block.count_nonzero()
    assert torch.equal(sharded.cpu(), whole)


@pytest.mark.parametrize(
    ("shape", "view", "spec", "shard_shape"),
    [
        ((4, 6), lambda x: x, ("x", "y"), (2, 3)),
        ((5, 3), lambda x: x, (ALL, None), (2, 3)),
        ((1, 3), lambda x: x, ("y", "x"), (1, 2)),
        ((), lambda x: x, (), ()),
        ((4, 6), lambda x: x.t(), ("x", None), (3, 4)),
        ((24,), lambda x: x.view(2, 3, 4), (None, "y", "x"), (2, 2, 2)),
        ((2, 3, 1, 4), lambda x: x.permute(0, 3, 1, 2), ("y", "x", None, None), (1, 2, 3, 1)),
        ((4, 6), lambda x: x.view(torch.int16), (None, ALL), (4, 3)),
    ],
)
@pytest.mark.parametrize("is_pending", [False, True])
def test_each_device_holds_its_block(mesh, device, shape, view, spec, shard_shape, is_pending):
    x = (numbers(*shape) - 1).to(device) + 1 if is_pending else numbers(*shape).to(device)
    assert_holds(xs.mark_sharding(view(x), mesh, spec), view(numbers(*shape)), shard_shape)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float64]
)
def test_dtypes(mesh, device, dtype):
    whole = numbers(3, 4).to(dtype)
    x = xs.mark_sharding(whole.to(device), mesh, ("x", "y"))
    assert_holds(x.mul_(x.clone()), whole * whole, (2, 2))


def test_a_dtype_that_stays_on_the_host_is_refused(mesh, device):
    with pytest.raises(TypeError, match="ComplexFloat cannot be sharded"):
        xs.mark_sharding(torch.ones(2, dtype=torch.complex64, device=device), mesh, ("x",))


def test_a_module_is_traced_on_a_marked_placeholder(mesh, device):
    placeholder = xb.create_placeholder_tensor((4, 2), torch.float32)
    xs.mark_sharding(placeholder, mesh, (ALL, None))
    proto = torch_xla._XLAC._get_xla_tensors_hlo_proto([placeholder * 2])
    double = xb.xla_computation_as_func(xb.computation_from_module_proto("double", proto))
    x = xs.mark_sharding(numbers(4, 2).to(device), mesh, (ALL, None))
    assert spec_of(placeholder) == ROWS
    assert_close(double([x])[0] + x, numbers(4, 2) * 3)


def test_replicas_and_devices(mesh, device):
    shards = xs.mark_sharding(numbers(4).to(device), mesh, ("y",)).local_shards
    assert [(s.shard_device, s.replica_id, s.data.tolist()) for s in shards] == [
        ("CPU:0", 0, [1, 2]),
        ("CPU:1", 0, [3, 4]),
        ("CPU:2", 1, [1, 2]),
        ("CPU:3", 1, [3, 4]),
    ]


def test_marking_an_upload_sends_each_device_only_its_shard(mesh, device):
    xs.mark_sharding(numbers(8, 8).to(device), mesh, ("x", "y")).sum().item()
    assert 256 <= met.counter_value("BytesToDevice") < 2 * 256


def test_a_mark_outlasts_writes_and_can_be_changed_or_cleared(mesh, device):
    x, whole = numbers(4, 4).to(device), numbers(4, 4)
    sharded = xs.mark_sharding(x, mesh, (ALL, None))
    for write in [lambda t: t.mul_(2), lambda t: t[1].zero_(), lambda t: t.copy_(numbers(4))]:
        write(x), write(whole)
        assert_holds(sharded, whole, (1, 4))
    assert spec_of(x.clone()) == spec_of(copy.deepcopy(x)) == ROWS
    assert spec_of(x.t()) == COLUMNS
    assert_holds(xs.mark_sharding(x, mesh, (None, ALL)), whole, (4, 1))
    assert xs.clear_sharding(sharded) is x
    assert_holds(sharded, whole, (4, 4))
    assert_holds(sharded[1:, 2], whole[1:, 2], (3,))


def test_the_partitioners_choice_shows_in_the_tensors_dimensions(mesh, device):
    whole, weight = numbers(4, 3, 2), numbers(6, 2)
    y = F.linear(xs.mark_sharding(whole.to(device), mesh, (ALL, None, None)), weight.to(device))
    assert (y.sharding_spec, y.sharding_type) == ("", xs.ShardingType.UNKNOWN)
    assert_holds(y, F.linear(whole, weight), (1, 3, 6))
    assert y.sharding_type == xs.ShardingType.TILED
    assert_holds(y.permute(2, 0, 1), F.linear(whole, weight).permute(2, 0, 1), (6, 1, 3))
    for view in (y[1:], y.view(3, 24)):
        with pytest.raises(RuntimeError, match="mark a clone"):
            _ = view.local_shards


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:, ::2],
        lambda x: x.split(2)[1],
        lambda x: x[0].expand(4, 6),
        lambda x: x.view(1, 24).expand(4, 24),
        lambda x: x.view(24).unfold(0, 4, 2),
        lambda x: x[:0],
    ],
)
def test_marking_a_view_keeps_values_aliasing_and_gradients(mesh, view):
    def function(x):
        base = x.tanh()  # Its backward checks that the result has not been written to.
        copy = base.clone()
        parts = view(base), view(copy)
        if x.is_xla:
            parts = [xs.mark_sharding(part, mesh, ("x", "y")) for part in parts]
        with torch.no_grad():
            copy += 1
        return parts[0] * 2, parts[1].detach() + 0, base

    assert_same_as_cpu(function, torch.randn(4, 6, requires_grad=True))


def test_a_marked_view_guides_what_follows(mesh, device):
    x = numbers(8, 4).to(device) + 1
    assert_holds(xs.mark_sharding(x[:4], mesh, (None, ALL)) * 2, numbers(4, 4) * 2 + 2, (4, 1))


def test_what_cannot_be_marked(mesh, device):
    with pytest.raises(RuntimeError, match=r"on 'cpu'. Move it"):
        xs.mark_sharding(torch.ones(2), mesh, ("x",))
    with pytest.raises(TypeError, match="is a Linear"):
        xs.mark_sharding(nn.Linear(1, 1), mesh, ("x",))
    with pytest.raises(TypeError, match="Mesh, but got None"):
        xs.mark_sharding(torch.ones(2).to(device), xs.get_global_mesh(), ("x",))
    empty = xs.mark_sharding(torch.ones(0, 2).to(device), mesh, ("x", None))
    assert_holds(empty, torch.ones(0, 2), (0, 2))


def test_loading_shards(mesh, device):
    x = xs.mark_sharding(numbers(4, 3).to(device).t(), mesh, ("y", None))
    shards = x.local_shards
    for shard in shards:
        shard.unpadded_data = -shard.unpadded_data
    x.load_local_shards_(shards[::-1])
    assert_holds(x, -numbers(4, 3).t(), (2, 4))

    def changed(data):
        return [*shards[:3], xs.XLAShard(data, ..., "CPU:3", 0)]

    for bad, message in [
        (shards[:3], "one shard for each"),
        (changed(torch.ones(1, 4)), r"device 3 should be .* \(2, 4\), padding included"),
        (changed(shards[3].data.double()), "but is torch.float64"),
        (changed(torch.ones(2, 4)), "Devices 1 and 3 hold the same block"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            x.load_local_shards_(bad)
    assert_holds(x, -numbers(4, 3).t(), (2, 4))
    with pytest.raises(RuntimeError, match="copy_"):
        xs.mark_sharding(x, mesh, (None, None)).load_local_shards_(shards)


@pytest.mark.parametrize("compiled", [False, True])
def test_marking_with_gradients(mesh, device, compiled):
    def function(x):
        return xs.mark_sharding_with_gradients(x.sin(), mesh, (None, ALL))

    call = torch.compile(function, backend="openxla", fullgraph=True) if compiled else function
    for _ in range(3):
        x = numbers(4, 4).to(device).requires_grad_()
        y = call(x)
        y.sum().backward()
        assert_close([y, x.grad], [numbers(4, 4).sin(), numbers(4, 4).cos()])
        assert spec_of(y) == spec_of(x.grad) == COLUMNS


def test_marks_and_barriers_reach_the_compiler(mesh, device):
    layer = nn.Linear(4, 4).to(device)
    xs.apply_backward_optimization_barrier(layer)
    y = layer(numbers(4, 4).to(device).requires_grad_())
    xs.mark_sharding_with_gradients(y, mesh, (None, ALL)).square().sum().backward()
    text = torch_xla._XLAC._get_xla_tensors_hlo([layer.weight.grad])
    assert text.count(f'mhlo.sharding = "{COLUMNS}"') == 2
    assert "optimization_barrier" in text


def test_a_result_of_the_host_has_no_sharding(mesh, device):
    x = xs.mark_sharding(numbers(4, 4).to(device), mesh, (ALL, None)).global_tensor
    values = torch.linalg.svdvals(x)
    assert_close(values, torch.linalg.svdvals(numbers(4, 4)))
    assert (spec_of(x), spec_of(values)) == (ROWS, "")


def test_shard_as(mesh, device):
    marked, other = numbers(4, 4).to(device), numbers(4, 4).long().to(device)
    xs.mark_sharding(marked, mesh, (ALL, None))
    a, b = xs.shard_as([other, marked + 1, None], [marked, other, None])
    assert_close([a[:2], b[:2]], [[other.cpu(), marked.cpu() + 1], [marked.cpu(), other.cpu()]])
    assert [spec_of(x) for x in a[:2] + b[:2]] == [ROWS] * 4
    for bad in ([marked], marked[1:], None):
        with pytest.raises(ValueError, match="shard_as"):
            xs.shard_as(marked, bad)


def test_training_follows_eager_and_keeps_the_optimizers_state_sharded(mesh, device):
    def train(model, place):
        optimizer, graphs = torch.optim.AdamW(model.parameters(), 0.01), []
        for x in torch.randn(5, 6, 3, 8, generator=torch.Generator().manual_seed(0)):
            optimizer.zero_grad()
            model(place(x)).square().mean().backward()
            optimizer.step()
            torch_xla.sync()
            graphs.append(new_graphs())
        assert graphs[2] == graphs[-1]
        return optimizer.state[model[0].weight]["exp_avg"]

    eager = nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 2))
    model = copy.deepcopy(eager).to(device)
    xs.mark_sharding(model[0].weight, mesh, ("y", None))
    xs.mark_sharding(model[2].weight, mesh, (None, "y"))
    xs.apply_backward_optimization_barrier(model[2])
    moment = train(model, lambda x: xs.mark_sharding(x.to(device), mesh, ("x", None, None)))
    assert_close([moment, *model.parameters()], [train(eager, lambda x: x), *eager.parameters()])
    assert xs.wrap_if_sharded(moment).local_shards[0].data.shape == (6, 8)
    assert fallbacks() == []


def test_the_op_for_torch_compile_marks_too():
    def mark(x):
        return torch.ops.xla.dynamo_mark_sharding(x, [0, 1, 2, 3], [4], "('x',)", "('x', None)")

    x = numbers(8, 4).to("xla")
    y = torch.compile(lambda x: mark(x * 2), backend="openxla", fullgraph=True)(x)
    assert (spec_of(y), spec_of(x) == ROWS) == (ROWS, False)
    mark(x)
    assert spec_of(x) == ROWS
    assert_close([x, y], [numbers(8, 4), numbers(8, 4) * 2])
