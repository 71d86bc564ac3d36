"""The cases of `cuts.py`. Most faults need more than four devices, so this runs on 6 and 8 too."""

import pytest
import torch
from helpers import fallbacks

import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr

from .cuts import FAMILIES, MESHES, Case, Cut, random_case

COUNT = xr.global_runtime_device_count()


def case(code, size, order, *cuts):
    return Case(code, size, [Cut(list(order), shape, axes) for shape, axes in cuts])


# XLA's partitioner, left to itself, gives wrong values for these, or fails to compile them.
KNOWN = [
    case(
        "a.mT @ b",
        12,
        range(8),
        ((2, 4), [[], [], [1]]),
        ((2, 4), [[1], [], [0]]),
        ((2, 4), [[0], [1], []]),
    ),
    case(
        "torch.einsum('ijk,ijl->kl', a, b)",
        12,
        [1, 2, 6, 7, 5, 0, 4, 3],
        ((8,), [[], [], []]),
        ((2, 4), [[0], [], [1]]),
        ((8,), [[], [0]]),
    ),
    case(
        "torch.einsum('ijk,kjl->jil', a, b)",
        12,
        range(8),
        ((2, 2, 2), [[], [0], [1, 2]]),
        ((8,), [[], [], []]),
        ((4, 2), [[0], [], []]),
    ),
    case(
        "a.gather(0, labels(b)[None])",
        8,
        range(8),
        ((2, 2, 2), [[0], [], []]),
        ((2, 2, 2), [[1, 0], [], []]),
        ((2, 2, 2), [[], [2], []]),
    ),
    case(
        "a[labels(b)]",
        8,
        range(8),
        ((4, 2), [[], [], []]),
        ((4, 2), [[], [1], []]),
        ((4, 2), [[], [0], [], [1]]),
    ),
    case(
        "a.scatter_add(1, b.argsort(1), b)",
        6,
        range(6),
        ((3, 2), [[0], [], [1]]),
        ((3, 2), [[0], [1], []]),
        ((2, 3), [[1], [0], []]),
    ),
    case(
        "F.conv1d(a, b)",
        18,
        range(6),
        ((2, 3), [[], [], []]),
        ((2, 3), [[], [1], []]),
        ((3, 2), [[], [1], []]),
    ),
]
RANDOM = [
    random_case(COUNT * 100 + i, family, meshes)
    for family in FAMILIES
    for i, meshes in enumerate(MESHES)
]
CASES = [known for known in KNOWN if len(known.cuts[0].order) == COUNT] + RANDOM


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_an_op_and_its_gradients(case):
    case.check()
    assert fallbacks() == []


def test_shards_lie_on_the_devices_that_a_shuffled_mesh_names(device):
    order = [*range(1, COUNT, 2), *reversed(range(0, COUNT, 2))]
    whole = torch.arange(COUNT * 3.0).view(COUNT, 3)
    x = xs.mark_sharding(whole.to(device), xs.Mesh(order, (COUNT,)), (0, None))
    chosen = x * 2  # The partitioner shards this one.
    x += 1
    torch_xla.sync()
    for tensor, rows in [(x, whole + 1), (chosen, whole * 2)]:
        held = [tensor.local_shards[number].data for number in order]
        assert torch.equal(torch.stack(held), rows[:, None])
