"""Loops and branches on sharded tensors."""

import copy

import torch
from helpers import assert_close, counted
from torch import nn

import torch_xla
import torch_xla.distributed.spmd as xs
from torch_xla._internal.control.branch import cond
from torch_xla._internal.control.while_loop import while_loop
from torch_xla._internal.sharding import marks
from torch_xla.experimental.gradient_accumulation import gradient_accumulation
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers


def test_scanned_layers_keep_their_shardings_in_accumulation(mesh):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(8, 12), nn.Linear(12, 8)

        def forward(self, x):
            hidden = self.up(x).sin()
            if x.is_xla:
                hidden = xs.mark_sharding_with_gradients(hidden, mesh, ("x", "y"))
            return x + self.down(hidden)

    def accumulate(layers, batches):
        def loss_of(x):
            return scan_layers(layers, x).square().mean()

        loss = gradient_accumulation(loss_of, [batches], layers)
        return loss, [p.grad for p in layers.parameters()]

    layers, batches = nn.ModuleList(Block() for _ in range(4)), torch.randn(3, 6, 8)
    moved, sharded = copy.deepcopy(layers).to("xla"), batches.to("xla")
    xs.mark_sharding(sharded, mesh, (None, "x", None))
    for block in moved:
        xs.mark_sharding(block.up.weight, mesh, ("y", "x"))
        xs.mark_sharding(block.down.weight, mesh, ("x", "y"))
    assert_close(accumulate(moved, sharded), accumulate(layers, batches))
    assert counted("RolledLoops") == 3
    assert all(
        marks.text_of(each.up.weight.grad) == marks.text_of(each.up.weight) for each in moved
    )


def test_the_results_of_a_scan_follow_its_operands(mesh):
    def run(h, rows):
        return scan(lambda h, x: ((h + x).sin(),) * 2, h, rows)

    h, rows = torch.randn(8), torch.randn(5, 8)
    for spec in [(None, ("x", "y")), ("x", "y")]:
        moved = rows.to("xla")
        xs.mark_sharding(moved, mesh, spec)
        got = run(h.to("xla"), moved)
        assert_close(got, run(h, rows))
        assert marks.tiling_of(got[1]).tiles[1] == marks.tiling_of(moved).tiles[1]
    assert counted("RolledLoops") > 0


def test_a_branch_in_a_while_loop(mesh):
    def run(x, weight, count):
        def body(left, x):
            x = x @ weight
            if x.is_xla:
                x = xs.mark_sharding_with_gradients(x, mesh, ("x", None))
            return left - 1, cond(x.sum() > 0, torch.sin, torch.cos, (x,))

        _, y = while_loop(lambda left, _: left > 0, body, (count, x))
        return y, torch.autograd.grad(y.sum(), weight)

    inputs = torch.randn(4, 6), torch.randn(6, 6) / 3, torch.tensor(3)
    x, weight, count = (each.to("xla") for each in inputs)
    xs.mark_sharding(x, mesh, ("x", None))
    xs.mark_sharding(weight, mesh, (None, "y"))
    got = run(x, weight.requires_grad_(), count)
    assert counted("WhileLoopsOnHost") + counted("BranchesOnHost") == 0
    torch_xla.sync()
    assert_close(got, run(inputs[0], inputs[1].requires_grad_(), inputs[2]))
