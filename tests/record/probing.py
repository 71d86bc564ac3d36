"""Random operands, and what a call makes of them, for the tests of predicted layouts."""

import random

import torch
from helpers import layouts
from torch.utils._pytree import tree_map_only


class Maker:
    """Draws sizes that often equal, divide or bound each other, and tensors that lie anyhow."""

    def __init__(self, seed):
        self.choice = random.Random(seed)
        self.pick = self.choice.choice

    def shape(self, rank):
        while True:
            sizes = [1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17, 24, 48, 96] + [700, 5000] * (rank < 3)
            shape = [self.pick(sizes) for _ in range(rank)]
            if 4096 < torch.Size(shape).numel() < 100_000:
                return shape

    def tensor(self, *shape, high=None, written=False):
        """Now and then a size is wrong, which the miniature has to refuse as well."""
        shape = [size + (self.choice.random() < 0.02) for size in shape]
        order = list(range(len(shape)))
        if self.pick([False, True]):
            self.choice.shuffle(order)
        room = [shape[d] * self.pick([1, 1, 1, 1, 2]) for d in order]
        x = torch.rand(room) + 0.5 if high is None else torch.randint(high, room)
        x = x.permute([order.index(d) for d in range(len(shape))])
        for d, size in enumerate(shape):
            is_expanded = not written and self.choice.random() < 0.08
            x = x.narrow(d, 0, 1 if is_expanded else size)
        return x.expand(shape)

    def broadcastable(self, shape, **options):
        shape = [self.pick([size, size, 1]) for size in shape]
        return self.tensor(*shape[self.pick([0, 0, 1]) :], **options)


def outcome(function, inputs, device):
    """How each result lies, or the type of the error."""

    def move(x):
        whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
        return whole.as_strided(x.shape, x.stride())

    try:
        return layouts(function(*tree_map_only(torch.Tensor, move, inputs)))
    except (RuntimeError, IndexError, ValueError) as error:
        return type(error)
