"""PyTorch's own DTensor over a mesh of replicas."""

import itertools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.tensor as dtensor
import torch.nn.functional as F
from helpers import assert_close, fallbacks
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._attention import context_parallel_unshard
from torch.distributed.tensor.parallel import loss_parallel

import torch_xla.runtime as xr

from .jobs import in_replicas


def _redistribute(mesh):
    whole = torch.randn(5, 3)  # Its shards are uneven.
    for start, end in itertools.product(
        [Shard(0), Shard(1), Replicate(), Partial()], [Shard(0), Shard(1), Replicate()]
    ):
        x = distribute_tensor(whole, mesh, [start]).redistribute(mesh, [end])
        assert type(x) is DTensor and x.to_local().is_xla
        assert_close(x.full_tensor(), whole)


def _choose_the_source(mesh):
    rank = dist.get_rank()
    for source, want in (0, [0, 0]), (1, [1, 1]), (None, [0, 1]):
        x = distribute_tensor(torch.full((2,), rank), mesh, [Shard(0)], src_data_rank=source)
        assert x.full_tensor().tolist() == want


def _send_a_pending_result(mesh):
    x = DTensor.from_local(torch.ones(2, device="xla"), mesh, [Partial()])
    pending = x.redistribute(mesh, [Replicate()], async_op=True).to_local()
    assert type(pending).__name__ == "AsyncCollectiveTensor"
    dist.all_reduce(pending, dist.ReduceOp.PRODUCT, mesh.get_group())
    assert pending.tolist() == [4, 4]


def _differentiate(mesh):
    def loss_of(layer, x, labels):
        y = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return F.cross_entropy(layer(y).flatten(0, 2), labels)

    layer, x, labels = nn.Linear(8, 6), torch.randn(2, 2, 4, 8), torch.randint(6, (16,))
    want = torch.autograd.grad(loss_of(layer, x.requires_grad_(), labels), [x, layer.weight])
    x, labels = (distribute_tensor(t.detach(), mesh, [Shard(0)]) for t in (x, labels))
    loss = loss_of(distribute_module(layer, mesh), x.requires_grad_(), labels)
    assert_close([g.full_tensor() for g in torch.autograd.grad(loss, [x, layer.weight])], want)


def _apply_a_layer_to_a_vector(mesh):
    whole = torch.randn(3), torch.randn(4, 3), torch.randn(4)
    parts = [distribute_tensor(x, mesh, [Shard(-1)]) for x in whole]
    assert_close(F.linear(*parts).full_tensor(), F.linear(*whole))


def _attend(mesh):
    """With grouped heads. The result stays as the operands were sharded."""
    for dim, mask_shape in (0, (2, 1, 3, 3)), (1, (2, 1, 3, 3)), (1, (1, 4, 3, 3)), (1, (3, 3)):
        whole = [torch.randn(2, heads, 3, 8, requires_grad=True) for heads in (4, 2, 2)]
        parts = [distribute_tensor(x, mesh, [Shard(dim)]) for x in whole]
        mask = torch.randn(mask_shape)
        want = F.scaled_dot_product_attention(*whole, mask, enable_gqa=True)
        got = F.scaled_dot_product_attention(*parts, distribute_tensor(mask, mesh), enable_gqa=True)
        assert got.placements == (Shard(dim),)
        assert_close(
            [x.full_tensor() for x in (got, *torch.autograd.grad(got.square().sum(), parts))],
            [want, *torch.autograd.grad(want.square().sum(), whole)],
        )


def _attend_across_the_sequence(mesh):
    whole = [torch.randn(2, heads, 12, 8, requires_grad=True) for heads in (4, 2, 2)]
    want = F.scaled_dot_product_attention(*whole, is_causal=True, scale=0.3, enable_gqa=True)
    parts = [x.detach().to("xla") for x in whole]
    with context_parallel(mesh, buffers=parts, buffer_seq_dims=[2] * 3):
        parts = [x.clone().requires_grad_() for x in parts]
        got = F.scaled_dot_product_attention(*parts, is_causal=True, scale=0.3, enable_gqa=True)
        shards = [got.detach(), *torch.autograd.grad(got.square().sum(), parts)]
        assert_close(
            context_parallel_unshard(mesh, shards, [2] * 4),
            [want.detach(), *torch.autograd.grad(want.square().sum(), whole)],
        )
        with pytest.raises(NotImplementedError, match="takes no attn_mask"):
            F.scaled_dot_product_attention(got, got, got, got.new_zeros(2, 1, 6, 12))


def _split_the_classes(mesh):
    logits, labels = torch.randn(4, 6), torch.randint(6, (4,))
    with loss_parallel():
        loss = F.cross_entropy(distribute_tensor(logits, mesh, [Shard(1)]), labels.to("xla"))
    assert_close(loss.full_tensor(), F.cross_entropy(logits, labels))


def _compile(mesh):
    whole = torch.randn(4, 6)
    x = distribute_tensor(whole, mesh, [Shard(1)])
    product = torch.compile(lambda x: (x @ x.T).relu().full_tensor(), backend="openxla")
    assert_close(product(x), (whole @ whole.T).relu())


def _draw(mesh):
    def draws(placement):
        ones = dtensor.ones(2, 64, device_mesh=mesh, placements=[placement])
        own = torch.Generator("xla").manual_seed(1)
        made = [dtensor.randn(2, 64, device_mesh=mesh, placements=[placement]) for _ in range(2)]
        made += [F.dropout(ones), F.dropout(ones)]
        made += [ones.clone().uniform_(generator=own) for _ in range(2)]
        by_rank = [None, None]
        dist.all_gather_object(by_rank, [tuple(x.to_local()[0].tolist()) for x in made])
        return by_rank

    torch.manual_seed(0)
    first, second = draws(Shard(0))
    assert len({*first, *second}) == 12
    copy, other_copy = draws(Replicate())
    assert copy == other_copy and len(set(copy)) == 6
    torch.manual_seed(0)
    assert draws(Shard(0)) == [first, second]


def _use_dtensors(backend):
    dist.init_process_group(backend)
    mesh = init_device_mesh("xla", (2,))
    moves = _redistribute, _choose_the_source, _send_a_pending_result
    for use in *moves, _differentiate, _apply_a_layer_to_a_vector, _attend, _split_the_classes:
        torch.manual_seed(0)
        use(mesh)
    on_the_host = fallbacks()
    _attend_across_the_sequence(mesh)
    _draw(mesh)
    if backend == "xla":
        _compile(mesh)
    with pytest.raises(RuntimeError, match="bigger than default world size 2"):
        DeviceMesh("xla", [0, 1, 2])
    return mesh.device_type, xr.is_spmd(), on_the_host


@pytest.mark.parametrize("backend", ["xla", "gloo", None])
def test_dtensors_match_whole_tensors_whatever_the_default_group(backend):
    outcomes = in_replicas(_use_dtensors, 2, backend, PJRT_DEVICE="CPU")
    assert outcomes == [("xla", False, [])] * 2


def _alone(size):
    dist.init_process_group("xla", init_method="xla://")
    mesh = init_device_mesh("xla", (size,))
    return type(distribute_tensor(torch.ones(4), mesh, [Shard(0)])).__name__, xr.is_spmd()


def test_a_lone_process_is_a_replica_unless_its_mesh_has_several_devices():
    assert in_replicas(_alone, 1, 1) == [("DTensor", False)]
    assert in_replicas(_alone, 1, 2, CPU_NUM_DEVICES="2") == [("XLAShardedTensor", True)]
