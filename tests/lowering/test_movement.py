from math import inf

import torch
import torch.nn.functional as F

from lowering.tables import assert_lowered, cases, randint, randn


@cases(
    (lambda a, b: torch.cat([a, b, a], -1), randn(2, 3), randn(2, 1)),
    (lambda a, b, c: torch.cat([a, b, c], 1), randn(2, 3), torch.empty(0), randint(5, 2, 2)),
    (lambda a, b: torch.stack([a, b], -1), randint(2, 3, dtype=torch.bool), randint(9, 3)),
    (lambda x: x.repeat(2, 1, 3), randn(2, 3)),
)
def test_joining(case):
    assert_lowered(*case)


@cases(
    (lambda x: x.flip(0, -1), randn(2, 3, 4)),
    (lambda x: x.roll((-1, 7), (0, -1)) + x.roll(5), randn(3, 4)),
    (lambda x: (x.tril(-1), x.triu(2)), randn(2, 3, 5)),
    (lambda x: F.pixel_shuffle(x, 2), randn(2, 8, 3, 2)),
    (lambda x: F.channel_shuffle(x, 3), randn(2, 6, 2, 2)),
)
def test_reordering(case):
    assert_lowered(*case)


@cases(
    (lambda x: F.pad(x, (1, -2, 0, 3), value=-inf), randn(2, 3, 4)),
    (lambda x: F.pad(x, (2, 1), value=1), randint(2, 3, dtype=torch.bool)),
    (lambda x: x[:, -6:100:4], randn(2, 7)),
    (lambda x: F.pad(x, (2, -1, 1, 2), "reflect"), randn(2, 3, 4)),
    (lambda x: F.pad(x, (5, 1, 0, 2, -1, 1), "replicate"), randn(1, 2, 3, 2, 3)),
)
def test_padding(case):
    assert_lowered(*case)


@cases(
    (lambda x: x.unfold(0, 3, 2) * 2, randn(8, 2)),
    (lambda x: F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=(1, 2)), randn(2, 2, 5, 6)),
    (lambda x: F.fold(x, (4, 5), 2, padding=(0, 1), stride=(1, 2)), randn(8, 9)),
)
def test_windows(case):
    assert_lowered(*case)
