"""Cases of manual sharding, for `test_manual.py` and `test_traffic.py`."""

import torch
import torch.nn.functional as F

import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs


def spread(stack, mesh):
    """The manual leaf of which device i holds `stack[i]`."""
    rows = stack.detach()[mesh.device_ids].to("xla")
    spec = (tuple(range(len(mesh.mesh_shape))), *[None] * (stack.dim() - 1))
    manual = xs.enable_manual_sharding(rows, spec, mesh=mesh)
    return manual[0].detach().requires_grad_(stack.requires_grad)


def by_device(x):
    return torch.stack([shard.data for shard in x.local_shards])


def inputs_for(shapes):
    """A stack for each. A list stands for indices below 6."""
    return [
        torch.randint(6, (4, *shape))
        if isinstance(shape, list)
        else torch.randn(4, *shape, requires_grad=True)
        for shape in shapes
    ]


def attention(x, w):
    q, k, v = F.linear(F.layer_norm(x, (8,)), w).view(2, 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
    mask = torch.ones(5, 5, dtype=torch.bool, device=x.device).tril()
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(2, 5, 8)


def route(tokens, gate):
    """What a mixture of experts does around its products."""
    weights, experts = (tokens @ gate).softmax(-1).topk(2)
    order = experts.flatten().argsort(stable=True)
    source = torch.arange(len(tokens), device=tokens.device).repeat_interleave(2)[order]
    total = torch.zeros(tokens.shape, device=tokens.device)
    return total.index_add_(0, source, tokens[source] * weights.flatten()[order, None])


def assign(x, i, value):
    y = x.clone()
    y[:, i[:1] - 6] = value
    y[y > 1] = 0.5
    y[1:3] += y[:2].clone()
    return y


def language_model(table, ids):
    vectors = F.embedding(ids, table, padding_idx=1, scale_grad_by_freq=True)
    return F.cross_entropy(vectors @ table.t(), ids)


LOCAL_OPS = {
    "attention": (attention, (2, 5, 8), (24, 8)),
    "route": (route, (6, 4), (4, 3)),
    "assign": (assign, (4, 6), [2], (4, 1)),
    "language_model": (language_model, (6, 4), [9]),
    "indices apart": (lambda x, i: x[i, :, i[:, None]], (6, 2, 6), [3]),
    "trace": (torch.trace, (3, 3)),
    "moves": (lambda x: torch.cat(x.split(2, 1)).flip(0).cumsum(0), (3, 4)),
}

# The call, a member's result from all members' tensors, and what XLA makes of it.
COLLECTIVES = {
    "all_reduce": (
        lambda x, groups: xm.all_reduce("sum", x, 0.5, groups),
        lambda rows, i: sum(rows) / 2,
        "all-reduce",
    ),
    "all_gather": (
        lambda x, groups: xm.all_gather(x, -1, groups),
        lambda rows, i: torch.cat(rows, -1),
        "all-gather",
    ),
    "reduce_scatter": (
        lambda x, groups: xm.reduce_scatter("max", x, 1.0, 1, 2 if groups else 4, groups),
        lambda rows, i: torch.stack(rows).amax(0).chunk(len(rows), 1)[i],
        "all-reduce",
    ),
    "all_to_all": (
        lambda x, groups: xm.all_to_all(x, 1, 0, 2 if groups else 4, groups),
        lambda rows, i: torch.cat([row.chunk(len(rows), 1)[i] for row in rows]),
        "all-to-all",
    ),
}
