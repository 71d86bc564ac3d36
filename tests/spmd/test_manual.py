"""Manual sharding. The oracle is eager PyTorch, run once for each device."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiles, fallbacks
from torch.utils.checkpoint import checkpoint

import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs

from .manual import COLLECTIVES, LOCAL_OPS, by_device, inputs_for, spread

ORDERS = [[0, 1, 2, 3], [2, 0, 3, 1]]


def assert_same_on_each_device(function, oracle, inputs, order=ORDERS[0]):
    """`oracle` takes and gives stacks, of one row for each device."""
    mesh = xs.Mesh(order, (2, 2))
    manual = [spread(x, mesh) for x in inputs]
    got, want = function(*manual), oracle(*inputs)
    results = [(got, want)]
    if want.requires_grad:
        seed = torch.randn(want.shape)
        gradients = [
            torch.autograd.grad(y, [x for x in leaves if x.requires_grad], start)
            for y, leaves, start in [(got, manual, spread(seed, mesh)), (want, inputs, seed)]
        ]
        results += zip(*gradients, strict=True)
    torch_xla.sync()
    for got, want in results:
        assert_close(by_device(got), want)
    assert fallbacks() == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LOCAL_OPS)
def test_an_op_runs_on_each_devices_own(name):
    function, *shapes = LOCAL_OPS[name]

    def oracle(*stacks):
        return torch.stack([function(*rows) for rows in zip(*stacks, strict=True)])

    assert_same_on_each_device(function, oracle, inputs_for(shapes))


@pytest.mark.parametrize("name", COLLECTIVES)
@pytest.mark.parametrize(
    ("order", "groups"),
    [(ORDERS[0], None), (ORDERS[0], [[0, 2], [1, 3]]), (ORDERS[1], [[3, 0], [2, 1]])],
)
def test_a_collective_and_its_gradient(name, order, groups):
    collective, formula, _ = COLLECTIVES[name]

    def oracle(stack):
        results = {}
        for group in groups or [range(4)]:
            rows = [stack[device] for device in group]
            results |= {device: formula(rows, i) for i, device in enumerate(group)}
        return torch.stack([results[device] for device in range(4)])

    assert_same_on_each_device(lambda x: collective(x, groups), oracle, inputs_for([(4, 8)]), order)


@pytest.mark.parametrize("order", ORDERS)
def test_permute_and_broadcast(order):
    def permuted(stack):
        return torch.stack([stack[3], stack[0], torch.zeros(3), stack[1]])

    def broadcast(x):
        xm.collective_broadcast([x], 3, groups=[[0, 2], [1, 3]])
        return x

    pairs, stack = [[0, 1], [1, 3], [3, 0]], torch.randn(4, 3)
    assert_same_on_each_device(
        lambda x: xm.collective_permute(x, pairs), permuted, inputs_for([(3,)]), order
    )
    assert_same_on_each_device(broadcast, lambda x: x[[0, 3, 2, 3]], [stack], order)


def test_the_other_reductions_and_lists(mesh):
    stack = torch.randint(1, 8, (4, 5), dtype=torch.int32)
    a, b, c, d = stack
    wanted = {"mul": a * b * c * d, "min": stack.amin(0), "and": a & b & c & d, "or": a | b | c | d}
    got = {kind: [spread(stack, mesh)] for kind in wanted}
    for kind, tensors in got.items():
        xm.all_reduce(kind, tensors)
    for kind, want in wanted.items():
        assert_close(by_device(got[kind][0]), want.expand(4, 5))


@pytest.mark.parametrize(
    ("spec", "shape", "order"),
    [
        (("y", "x"), (4, 6), ORDERS[0]),
        (("x", None), (5, 3), ORDERS[1]),
        ((None, ("y", "x")), (2, 6), ORDERS[1]),
        ((), (), ORDERS[0]),
        (("x", None), (0, 3), ORDERS[0]),
    ],
)
def test_there_and_back(spec, shape, order, device):
    mesh, whole = xs.Mesh(order, (2, 2), ("x", "y")), torch.randn(shape)
    x = whole.to(device).requires_grad_()
    shards = xs.enable_manual_sharding(x, spec, mesh=mesh).global_tensor
    back = xs.disable_manual_sharding(shards.square(), spec, shape, mesh=mesh)
    back.sum().backward()
    assert_close([back, x.grad], [whole.square(), 2 * whole])
    assert (shards.sharding_spec, shards.sharding_type) == ("{manual}", xs.ShardingType.MANUAL)
    if whole.numel():
        marked = xs.wrap_if_sharded(x)
        assert back.sharding_spec == marked.sharding_spec == str(mesh.get_op_sharding(spec))
        assert_close(by_device(shards), by_device(marked))


def test_a_mark_stays_and_the_first_replica_counts(mesh, device):
    x = xs.mark_sharding(torch.arange(4.0).to(device), mesh, ("y",))
    shards = xs.enable_manual_sharding(x, (("x", "y"),), mesh=mesh)
    assert x.local_shards[1].data.tolist() == [2, 3]
    assert xs.disable_manual_sharding(shards, ("x",), [2], mesh=mesh).tolist() == [0, 2]


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile], ids=["lazy", "compiled"])
def test_a_tensor_parallel_layer_trains_as_eager_does(mesh, device, wrap):
    def by_hand(x, up, down, gain):
        x = xs.enable_manual_sharding(x, ("x", None), mesh=mesh)
        up = xs.enable_manual_sharding(up, ("y", None), mesh=mesh)
        down = xs.enable_manual_sharding(down, (None, "y"), mesh=mesh)
        hidden = checkpoint(lambda x: F.gelu(F.linear(x * gain, up)), x, use_reentrant=False)
        y = xm.all_reduce("sum", F.linear(hidden, down), groups=mesh.get_logical_mesh().tolist())
        return xs.disable_manual_sharding(y, ("x", None), (8, 16), mesh=mesh).global_tensor

    def whole(x, up, down, gain):
        return F.linear(F.gelu(F.linear(x * gain, up)), down)

    def train(layer, where):
        torch.manual_seed(0)
        shapes = [(32, 16), (16, 32), (16,)]
        weights = [(torch.randn(shape) / 4).to(where).requires_grad_() for shape in shapes]
        optimizer, counts = torch.optim.SGD(weights, lr=0.1), []
        for x in torch.randn(4, 8, 16):
            optimizer.zero_grad()
            layer(x.to(where), *weights).square().mean().backward()
            optimizer.step()
            torch_xla.sync(wait=True)
            counts.append(compiles())
        assert counts[-1] == counts[1]
        return weights

    assert_close(train(wrap(by_hand), device), train(whole, "cpu"))
    assert fallbacks() == []


def test_views_share_across_steps_and_orders(mesh):
    stack = torch.randn(4, 3, 4)
    x, other = spread(stack, mesh), spread(stack, xs.Mesh(ORDERS[1], (4,)))
    column, twin = x.t()[1], copy.deepcopy(x)
    torch_xla.sync()
    column.mul_(other[:, 2]).unsqueeze_(0)
    assert_close(by_device(twin), stack)
    stack[:, :, 1] *= stack[:, :, 2]
    assert_close([by_device(x), by_device(column)], [stack, stack[:, None, :, 1]])
    assert f"CPU:3: {stack[3]!r}" in f"{x}"


def test_modes_dropout_and_an_op_on_the_host(mesh):
    stack = torch.randn(4, 8, 8)
    x = spread(stack, mesh)
    with torch.inference_mode():
        assert_close(by_device(F.linear(x.t().reshape(8, 8), x)), stack.mT @ stack.mT)
    with torch.autocast("xla", torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16
    masks = by_device(F.dropout(torch.ones_like(x)))
    assert set(masks.unique().tolist()) == {0, 2}
    assert len(masks.unique(dim=0)) == 4
    assert_close(by_device(torch.linalg.det(x)), torch.linalg.det(stack))


def test_ops_on_lists_clip_and_update_each_devices_own(mesh):
    def update(x):
        x = x.detach().clone().requires_grad_()
        x.square().sum().backward()
        torch.nn.utils.clip_grad_norm_([x], 1.0, foreach=True)
        torch.optim.SGD([x], lr=0.5, weight_decay=0.1, foreach=True).step()
        return x.detach()

    stack = torch.randn(4, 3)
    assert_close(by_device(update(spread(stack, mesh))), torch.stack([*map(update, stack)]))


def test_a_scalar_yields_its_dtype(mesh):
    def limit(x):
        assert torch.where(x[0] > 0, x[1].half(), x.new_ones(())).dtype == torch.float32
        return torch.where(x > 0, x.half(), x[0]).clamp(max=x[1]) * (x.half() > x[2])

    assert_same_on_each_device(limit, lambda x: torch.stack([*map(limit, x)]), [torch.randn(4, 3)])


@pytest.mark.skipif(
    not hasattr(torch.overrides, "redispatch_function"), reason="needs a newer torch"
)
@pytest.mark.parametrize("leaves", [False, True])
def test_a_reentrant_checkpoint_sums_an_ordinary_weights_gradient(leaves, mesh, device):
    stack, weight = torch.randn(4, 3), torch.ones(3, device=device, requires_grad=True)
    x = spread(stack.requires_grad_(), mesh)
    y = checkpoint(lambda x: x * weight, x, use_reentrant=True)
    if leaves:
        y = xs.disable_manual_sharding(y, ((0, 1),), (12,), mesh=mesh)
    y.sum().backward()
    assert_close(weight.grad, stack.detach().sum(0))


def test_a_bad_index_on_one_device_raises(mesh):
    x, rows = spread(torch.randn(4, 3, 3), mesh), spread(torch.tensor([[0], [1], [3], [2]]), mesh)
    with pytest.raises(RuntimeError, match="out of bounds"):
        by_device(x[torch.zeros_like(rows), rows])
    assert by_device(rows).flatten().tolist() == [0, 1, 3, 2]


def test_misuse(mesh, device):
    x, shared = spread(torch.ones(4, 2, 6), mesh), torch.zeros(2, 6, device=device)
    alias = shared[0]
    for error, message, call in [
        (ValueError, "needs a mesh", lambda: xs.enable_manual_sharding(shared, ("x", None))),
        (ValueError, "2 entries", lambda: xs.enable_manual_sharding(shared, ("x",), mesh=mesh)),
        (ValueError, "already", lambda: xs.enable_manual_sharding(x, ("x", None), mesh=mesh)),
        (ValueError, "already", lambda: xs.mark_sharding(x, mesh, ("x", None))),
        (
            ValueError,
            r"\(1, 6\)",
            lambda: xs.disable_manual_sharding(x, (0, None), x.shape, mesh=mesh),
        ),
        (ValueError, "already", lambda: xs.XLAShardedTensor(x)),
        (NotImplementedError, "SyncBatchNorm", lambda: xf.SyncBatchNorm(6).to(device)(x)),
        (RuntimeError, "one on each device", x.cpu),
        (RuntimeError, "one on each device", x.tolist),
        (RuntimeError, "one on each device", x.sum().item),
        (RuntimeError, "one on each device", lambda: torch.zeros(2, 6).copy_(x)),
        (RuntimeError, "one on each device", lambda: torch.save(x, io.BytesIO())),
        (RuntimeError, "one on each device", lambda: xm.save(x, io.BytesIO())),
        (RuntimeError, "one on each device", lambda: torch.to_dlpack(x)),
        (RuntimeError, "depends on the data", x.nonzero),
        (RuntimeError, "torch.where", lambda: x[x > 0]),
        (RuntimeError, "cannot change the storage", lambda: x.resize_(3)),
        (RuntimeError, "all devices share", lambda: shared.add_(x)),
        (ValueError, "name each device", lambda: xm.all_reduce("sum", x, groups=[[0, 1]])),
        (ValueError, "of one size", lambda: xm.all_gather(x, groups=[[0], [1, 2, 3]])),
        (ValueError, "reduce_type", lambda: xm.all_reduce("mean", x)),
        (ValueError, "or none of them", lambda: xm.all_reduce("sum", [x, shared])),
        (ValueError, "group's size, 4", lambda: xm.reduce_scatter("sum", x, 1.0, 0, 2)),
        (ValueError, "does not divide", lambda: xm.all_to_all(x, 1, 0, 4)),
        (IndexError, "out of range", lambda: xm.all_gather(x, 2)),
        (ValueError, "twice", lambda: xm.collective_permute(x, [[0, 1], [2, 1]])),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert_close([by_device(x), alias], [torch.ones(4, 2, 6), torch.zeros(6)])


def test_pytorch_xlas_private_collectives(mesh):
    stack = torch.randn(4, 4, 2)
    x, everyone = spread(stack, mesh), [list(range(4))]
    total = torch_xla._XLAC._xla_spmd_all_reduce("sum", x, 0.5, everyone)
    parts = torch_xla._XLAC._xla_spmd_reduce_scatter("sum", x, 1.0, -2, 4, everyone)
    assert_close([by_device(total)[3], by_device(parts)[:, 0]], [stack.sum(0) / 2, stack.sum(0)])
