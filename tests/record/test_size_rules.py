"""Ops whose results' sizes follow from a rule. The rule must give what the full call would."""

import itertools
import math

import pytest
import torch
from record.probing import Maker, outcome

import torch_xla
import torch_xla.debug.metrics as met

aten = torch.ops.aten
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 31, 40]


def sizes(make, rank):
    while math.prod(shape := [make.pick(SIZES) for _ in range(rank)]) > 40_000:
        pass
    return shape


def some(make, count, *values):
    return [make.pick(values) for _ in range(count)]


def gradient_for(make, op, *arguments, **options):
    """A tensor of the size of the op's result, or of any if the op refuses these arguments."""
    try:
        y = op(*arguments)
    except RuntimeError:
        y = arguments[0]
    return make.tensor(*(y[0] if isinstance(y, tuple) else y).shape, **options)


def cat(make):
    shape = sizes(make, make.pick([1, 2, 3, 4]))
    dim = make.choice.randrange(-len(shape), len(shape))
    parts = []
    for _ in range(make.pick([1, 2, 3, 9])):
        shape[dim] = make.pick(SIZES)
        parts.append(make.tensor(*shape, high=make.pick([None, None, None, 5])))
    return aten.cat, parts, make.pick([dim] * 9 + [len(shape)])


def stack(make):
    shape = sizes(make, make.pick([1, 2, 3, 4]))
    parts = [make.tensor(*shape) for _ in range(make.pick([1, 2, 3, 9]))]
    return aten.stack, parts, make.choice.randint(-len(shape) - 1, len(shape) + 1)


def repeat(make):
    rank = make.pick([1, 2, 3])
    repeats = some(make, rank + make.pick([0, 0, 0, 1, 1, -1]), *[1, 1, 2, 3, 5] * 6, -1)
    return aten.repeat, make.tensor(*sizes(make, rank)), repeats


def constant_padding(make):
    rank = make.pick([1, 2, 3, 4])
    amounts = some(make, 2 * make.choice.randint(1, rank), 0, 0, 1, 2, 9, -1, -3)
    return aten.constant_pad_nd, make.tensor(*sizes(make, rank)), amounts, 1.5


def padding(make, mode, dims, backward):
    name = f"{mode}_pad{dims}d"
    x = make.tensor(*sizes(make, dims + make.pick([1, 2])))
    call = getattr(aten, name), x, some(make, 2 * dims, 0, 0, 1, 1, 2, 4, -1)
    return (
        (getattr(aten, f"{name}_backward"), gradient_for(make, *call), *call[1:])
        if backward
        else call
    )


def pool(make, kind, dims, backward):
    name = f"max_pool{dims}d_with_indices" if kind == "max" else f"avg_pool{dims}d"
    x = make.tensor(*sizes(make, dims + make.pick([1, 2, 2])))
    count = make.pick([1, dims, dims])
    window = some(make, count, 1, 2, 2, 3, 3, 5)
    stride = make.pick([[], some(make, count, 1, 2, 3), some(make, count, 1, 2, 3)])
    margin = [make.pick([0, size // 2] * 9 + [size]) for size in window]
    rounds_up = make.pick([False, True])
    rest = (some(make, count, 1, 1, 2), rounds_up) if kind == "max" else (rounds_up, True, None)
    call = getattr(aten, name), x, window, stride, margin, *rest
    if not backward:
        return call
    indices = [gradient_for(make, *call, high=1)] * (kind == "max")
    gradient = gradient_for(make, *call)
    if indices and not gradient.size(0) == indices[0].size(0) == x.size(0):
        return pool(make, kind, dims, backward)  # Eager does not check that, and crashes.
    return getattr(aten, f"{name}_backward"), gradient, *call[1:], *indices


def convolution(make, dims, transposed, backward):
    groups = make.pick([1, 1, 2, 4])
    inner, outer = some(make, 2, 1, 3, 8)
    x = make.tensor(make.pick([1, 1, 2, 5, 17]), groups * inner, *sizes(make, dims + 1)[1:])
    channels = (groups * inner, outer) if transposed else (groups * outer, inner)
    weight = make.tensor(*channels, *some(make, dims, 1, 1, 2, 3, 3, 5))
    pack = (lambda x: torch.rand(x.shape)) if dims == 3 and make.pick([1, 1, 1, 0]) else lambda x: x
    x, weight = pack(x), pack(weight)
    stride = some(make, dims, 1, 1, 2, 3)
    extra = [make.choice.randrange(step) * transposed for step in stride]
    rest = stride, some(make, dims, 0, 1, 2), some(make, dims, 1, 1, 2), transposed, extra, groups
    call = aten.convolution, x, weight, make.pick([None, pack(make.tensor(groups * outer))]), *rest
    if not backward:
        return call
    wanted = [make.pick([True, True, False]), True, make.pick([True, False])]
    gradient = pack(gradient_for(make, *call))
    return aten.convolution_backward, gradient, x, weight, [groups * outer], *rest, wanted


def group_norm(make, backward):
    batch, *plane = sizes(make, make.pick([1, 2, 3, 4]))
    channels, groups = make.pick([(1, 1), (6, 1), (6, 3), (8, 8), (12, 2), (32, 8), (7, 2)])
    x, weight = make.tensor(batch, channels, *plane), torch.rand(channels)
    # As `F.group_norm` hands them over.
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    order = make.pick([torch.contiguous_format, formats.get(x.dim(), torch.contiguous_format)])
    x = x.contiguous(memory_format=order)
    counts = batch, channels, math.prod(plane), groups
    if not backward:
        return aten.native_group_norm, x, weight, weight, *counts, 1e-5
    mean, scale = torch.rand(batch, groups), torch.rand(batch, groups)
    # With the channels last, eager crashes unless the input's gradient is wanted.
    wanted = [make.pick([True, False]) or x.dim() > 3, True, True]
    return aten.native_group_norm_backward, x.clone(), x, mean, scale, weight, *counts, wanted


def fourier(make, kind):
    shape = sizes(make, make.pick([1, 2, 3, 4]))
    dims = sorted(make.choice.sample(range(len(shape)), make.choice.randint(1, len(shape))))
    x = make.tensor(*shape)
    if kind == "r2c":
        return aten._fft_r2c, x, dims, 0, make.pick([True, False])
    room = torch.zeros(x.untyped_storage().nbytes() // 4, dtype=torch.complex64)
    x = room.as_strided(x.shape, x.stride())
    last = max(2 * x.size(dims[-1]) - make.pick([1, 2]), 1)
    return (aten._fft_c2c, x, dims, 0, True) if kind == "c2c" else (aten._fft_c2r, x, dims, 0, last)


def variants(family, *options):
    return [(family, *chosen) for chosen in itertools.product(*options)]


BOTH = [False, True]
RULES = [
    *[(cat,), (stack,), (repeat,), (constant_padding,)],
    *variants(padding, ["reflection", "replication"], [1, 2, 3], BOTH),
    *variants(pool, ["max", "avg"], [2, 3], BOTH),
    *variants(convolution, [1, 2, 3], BOTH, BOTH),
    *variants(group_norm, BOTH),
    *variants(fourier, ["r2c", "c2c", "c2r"]),
]


def has_rule(op, arguments, layouts):
    """Empty tensors have none, nor do volumes that are not contiguous: for those, the order of the
    result depends on the sizes."""
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    if any(x.numel() == 0 for x in tensors) or any(n == 0 for n, _ in layouts[0][1]):
        return False
    is_volume = "convolution" in op.__name__ and tensors[0].dim() == 5
    return not is_volume or all(x.stride() == torch.empty(x.shape).stride() for x in tensors)


def full_probes():
    return met.counter_value("FullProbes") or 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rule", RULES, ids=lambda r: "-".join([r[0].__name__, *map(str, r[1:])]))
def test_a_rule_gives_the_layouts_and_errors_of_the_full_call(rule):
    family, *options = rule
    valid = 0
    for seed in range(60):
        op, *arguments = family(Maker(seed), *options)
        before = full_probes()
        got, want = (outcome(op, arguments, device) for device in ("xla", "cpu"))
        case = seed, [(x.shape, x.stride()) if torch.is_tensor(x) else x for x in arguments]
        assert got == want, case
        if isinstance(want, list) and has_rule(op, arguments, want):
            assert full_probes() == before, case
            valid += 1
        torch_xla.sync()
    assert valid >= 15


@pytest.mark.parametrize(
    "function",
    [lambda x: x.repeat(2**20, 2**20, 2**20, 4), lambda x: x.expand(2**31, 1) + x.expand(1, 2**31)],
)
def test_a_result_whose_size_overflows_is_refused(function, device):
    with pytest.raises(RuntimeError, match="overflow"):
        function(torch.ones(1).to(device))


def test_a_volume_that_is_both_contiguous_and_channels_last():
    x = torch.rand(17, 3, 14, 1, 1).movedim(-1, 1)
    arguments = x, torch.rand(4, 1, 1, 1, 1), None, 1, 2
    assert outcome(torch.conv3d, arguments, "xla") == outcome(torch.conv3d, arguments, "cpu")
