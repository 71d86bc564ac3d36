"""The kernels that gather, scatter and join."""

import pytest
import torch
from helpers import assert_identical, assert_same_as_cpu, kernels_run, using_threads

import torch_xla
import torch_xla.debug.metrics as met

ROWS, PICKS = 301, 2003
DTYPES = [torch.float32, torch.float64, torch.int64]
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "gaps": lambda x: x.repeat_interleave(2, -1)[..., 1::2],
}


@pytest.fixture(params=[1, 3], autouse=True)
def _threads(request):
    with using_threads(request.param):
        yield


def integers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-9, 10, shape).to(dtype)


def assert_runs(kernel, function, *inputs):
    torch_xla._lazuli.reload_settings()  # A step that repeats might become a loop.
    met.clear_counters()
    assert_same_as_cpu(function, *inputs, compare=assert_identical)
    assert kernel in {name.strip("_") for name in kernels_run()}


def spread(index, like):
    return index[:, None].expand_as(like)


def put(x, index, source):
    return torch.ops.aten._index_put_impl_(x, [index], source)


# Each takes a table, a list of its rows, and as many rows to write.
READS = {
    "index_select": lambda x, i, y: (x.index_select(0, i), x.T.index_select(-1, i)),
    "gather": lambda x, i, y: (x.gather(0, spread(i, y)), x.T.gather(-1, spread(i, y).T[:1])),
    "index": lambda x, i, y: (x[i], x.T[:, i], x[i[:24].view(4, 6).T], x[i, i % x.size(1)]),
}
WRITES = {
    "index_put": lambda x, i, y: (x.index_put((i,), y), x.index_put((i,), y[0])),
    "index_put_impl": put,
    "index_copy": lambda x, i, y: (x.T.index_copy(1, i, y.T), x.index_copy_(0, i, y)),
    "scatter": lambda x, i, y: (x.scatter(0, spread(i, y), y), x.scatter_(0, i[:, None], y)),
}
SUMS = {
    "index_put": lambda x, i, y: x.index_put((i,), y, accumulate=True),
    "index_add": lambda x, i, y: (x.T.index_add(1, i, y.T), x.index_add_(0, i, y, alpha=-2)),
    "scatter_add": lambda x, i, y: (
        x.T.scatter_add(1, spread(i, y).T, y.T),
        x.scatter_add_(0, spread(i, y), y),
    ),
    "scatter_reduce": lambda x, i, y: [
        x.scatter_reduce(0, spread(i, y), y, reduce) for reduce in ("sum", "amax", "amin")
    ],
}


def check_in_all_layouts(kernel, function, index, dtype):
    for width in (1, 67):
        table, source = (integers(n, width, dtype=dtype) for n in (ROWS, len(index)))
        if dtype.is_floating_point:
            table[5, 0], source[7, 0], source[9, -1] = torch.nan, torch.nan, torch.inf
        for layout in LAYOUTS.values():

            def laid_out(*inputs, layout=layout):
                return function(*map(layout, inputs))

            if layout is LAYOUTS["gaps"] and function is put:  # The kernel needs a dense target.
                assert_same_as_cpu(laid_out, table, index, source, compare=assert_identical)
            else:
                assert_runs(kernel, laid_out, table, index, source)


@pytest.mark.parametrize("kernel", READS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_reads(kernel, dtype):
    check_in_all_layouts(kernel, READS[kernel], torch.randint(ROWS, (PICKS,)), dtype)


@pytest.mark.parametrize("kernel", WRITES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_writes(kernel, dtype):
    check_in_all_layouts(kernel, WRITES[kernel], torch.randperm(ROWS)[:290], dtype)


@pytest.mark.parametrize("kernel", SUMS)
@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_sums_with_duplicate_indices(kernel, dtype):
    index = torch.randint(ROWS, (PICKS,))
    index[::3] = ROWS - 1
    check_in_all_layouts(kernel, SUMS[kernel], index, dtype)


@pytest.mark.parametrize("kernel", WRITES)
def test_the_last_of_duplicate_writes_stays(kernel, device):
    """As in eager on one thread. On more, eager leaves it open."""
    inputs = integers(ROWS, 67), torch.randint(ROWS, (PICKS,)), integers(PICKS, 67)
    got = WRITES[kernel](*(x.to(device) for x in inputs))
    torch_xla.sync(wait=True)
    with using_threads(1):
        assert_identical(got, WRITES[kernel](*inputs))
    assert kernel in {name.strip("_") for name in kernels_run()}


def test_a_copy_keeps_the_bits_of_an_integer():
    x = torch.tensor([-1, 2**63 - 1, 0x7FF0000000000001, 2**53 + 1, 1]).repeat(40, 7)
    assert_runs("index_copy", lambda x, i: x.index_copy(0, i, x[i].flip(1)), x, torch.randperm(40))


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        ("index", lambda x, i, j: (x[i, j], x[:, i, j], x[i[:, None], j], x[..., i[:1], j])),
        ("index", lambda x, i, j: x[i, j, i]),
        ("index_put", lambda x, i, j: x.index_put((i, j), x[0, 0], accumulate=True)),
        ("index_put", lambda x, i, j: x.index_put((i[:, None], j), x[0, 0, 0])),
    ],
)
def test_several_indices_that_count_from_either_end(kernel, function):
    assert_runs(kernel, function, integers(40, 41, 42), *torch.randint(-40, 40, (2, 90)))


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        ("index_put_impl", lambda x, i: x[i]),
        ("index_add", lambda x, i: x.index_select(0, i)),
        ("scatter_add", lambda x, i: x.gather(0, i[:, None].expand(-1, 64))),
    ],
)
def test_the_gradient_of_a_read_is_a_sum(kernel, function):
    def gradient(x, index):
        y = function(x.requires_grad_(), index)
        return torch.autograd.grad(y, x, y.detach())

    assert_runs(kernel, gradient, integers(ROWS, 64), torch.randint(ROWS, (PICKS,)))


@pytest.mark.parametrize(("kernel", "function"), [*READS.items(), *WRITES.items(), *SUMS.items()])
@pytest.mark.parametrize("bad", [ROWS, -1, -ROWS - 1, 2**62])
def test_an_index_out_of_range_raises_as_in_eager(kernel, function, bad):
    table, source, index = integers(ROWS, 200), integers(290, 200), torch.randperm(ROWS - 1)[:290]
    assert_runs(kernel, function, table, index, source)
    index[-2] = bad

    def outcome(device):
        x, i, y = (tensor.to(device, copy=True) for tensor in (table, index, source))
        try:
            results = function(x, i + 0, y)  # The recorder knows the range of an upload.
            torch_xla.sync(wait=True)
        except (IndexError, RuntimeError) as error:
            return type(error)
        return results

    got, want = outcome("xla"), outcome("cpu")
    if isinstance(want, type):
        assert got is want
    else:
        assert_identical(got, want)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_joining(dtype, dim, layout):
    def cat(x, y):
        return torch.cat([layout(x), y.narrow(dim, 1, 1), layout(y).narrow(dim, 2, 5), x], dim)

    def stack(x, y):
        return torch.stack([layout(x), y, y[:1].expand_as(y)], dim)

    inputs = [integers(33, 20, 131, dtype=dtype) for _ in range(2)]
    assert_runs("cat", cat, *inputs)
    assert_runs("stack", stack, *inputs)


def test_joining_keeps_the_channels_last():
    parts = [integers(2, n, 30, 31).to(memory_format=torch.channels_last) for n in (16, 3, 45)]
    assert_runs("cat", lambda *parts: torch.cat(parts, 1), *parts)


@pytest.mark.parametrize("other", [torch.int64, torch.float64])
def test_joining_promotes_types_and_skips_empty_parts(other):
    def join(x, y):
        mixed = torch.cat([x, y]), torch.cat([y, x], 1), torch.stack([x, y]), torch.stack([y, x])
        return mixed, torch.cat([x, x[:0], x.new_empty(0), x]), torch.cat([x, x[1:]])

    assert_runs("cat", join, integers(50, 70), integers(50, 70, dtype=other))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_flip_and_repeat(dtype, layout):
    x = integers(9, 70, 33, dtype=dtype)
    assert_runs("flip", lambda x: [layout(x).flip(d) for d in [(0,), (-1,), (1, 2)]], x)
    assert_runs("repeat", lambda x: [layout(x).repeat(n) for n in [(1, 1, 2), (2, 3, 2, 1)]], x)


@pytest.mark.parametrize("padding", [-1, 7])
def test_the_gradient_of_an_embedding(padding):
    def gradient(rows, index):
        return torch.ops.aten.embedding_dense_backward(rows, index, ROWS, padding, False)

    index = torch.randint(ROWS, (5, 400))
    assert_runs("embedding_dense_backward", gradient, integers(5, 400, 37), index)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("amounts", [(3, 0), (2, 4, 1, 3), (0, 1, 0, 0), (1, 2, 4, 0, 3, 3)])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_padding_from_inside(mode, amounts, layout):
    dims = len(amounts) // 2
    kernel = f"{'reflection' if mode == 'reflect' else 'replication'}_pad{dims}d"
    x = integers(3, 17, *(5, 41, 19)[-dims:])
    assert_runs(kernel, lambda x: torch.nn.functional.pad(layout(x), amounts, mode), x)


def spoilt(x, value):
    x = x.clone()
    x.view(-1)[::101] = value
    return x


DATA = {
    "distinct": lambda *shape: torch.randperm(torch.Size(shape).numel()).view(shape) - 500.0,
    "ties": integers,
    "zeros": lambda *shape: integers(*shape) * 0,
    "nan": lambda *shape: spoilt(torch.randn(shape), torch.nan),
    "infinite": lambda *shape: integers(*shape).sign().add(0.5) * torch.inf,
}


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_extremes(name, data):
    def find(x):
        return [getattr(x, name)(dim, keepdim=dim == 1) for dim in (0, 1, -1)], x.argmax()

    for shape in [(7, 130, 67), (300, 3, 2)]:
        assert_runs(name, find, data(*shape))


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
@pytest.mark.parametrize(("length", "k"), [(6, 2), (6, 6), (900, 1), (900, 12), (5003, 64)])
def test_top_k(length, k, data):
    assert_runs("topk", lambda x: (x.topk(k), x.topk(k, largest=False)), data(3, 50, length))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_single_elements(dtype):
    inputs = (
        integers(ROWS, dtype=dtype),
        torch.randint(ROWS, (90_001,)),
        integers(90_001, dtype=dtype),
    )
    assert_runs("index", lambda x, i, y: x[i - ROWS], *inputs)
    assert_runs("index_add", lambda x, i, y: x.index_add(0, i, y, alpha=2), *inputs)
    assert_runs("scatter_reduce", lambda x, i, y: x.scatter_reduce(0, i, y, "amin"), *inputs)
