"""The expected values follow XLA's operation semantics."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, counted, executions

import torch_xla
import torch_xla.core.xla_builder as xb
import torch_xla.core.xla_op_registry as xor
from torch_xla.core.xla_builder import Op, Type

X = torch.tensor([[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]])
N = torch.tensor([7, -7, 2], dtype=torch.int32)
TRIANGLE = torch.tensor([[2.0, 9.0], [1.0, 4.0]])


def call(function, *tensors, **options):
    return xor.register("test", function)(*(x.to("xla") for x in tensors), **options)


def number(like, value, dtype=Type.S32):
    return Op.scalar(like.builder(), value, dtype)


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (lambda a: (a * a + a).max(a.zeros_like()).sqrt(), X, (X * X + X).sqrt()),
        (lambda a: a / a.scalar_like(2), N, [3, -3, 1]),
        (lambda a: a % number(a, 4), N, [3, -3, 2]),
        (lambda a: (a > a.zeros_like()).select(a, -a), X, X.abs()),
        (lambda a: a.clamp(number(a, 0), number(a, 5)), N, [5, 0, 2]),
        (lambda a: a @ a.transpose([1, 0]), X, X @ X.t()),
        (lambda a: a.reshape([6], dimensions=[1, 0]), X, [1, 4, -2, 5, 3, -6]),
        (lambda a: a.slice([0, 0], [2, 3], [1, 2]).rev([0]), X, [[4, -6], [1, 3]]),
        (lambda a: a.broadcast([2]), N, [[7, -7, 2]] * 2),
        (lambda a: a.broadcast_in_dim([3, 1, 2], [2, 0]), X, X.t()[:, None]),
        (lambda a: a.dynamic_slice([number(a, -1), number(a, 5)], [1, 2]), X, [[-2, 3]]),
        (lambda a: a.dynamic_update_slice(a.slice([0], [2]), [number(a, 2)]), N, [7, 7, -7]),
        (lambda a: a.pad(number(a, 9), [(-1, 2, 1)]), N, [9, -7, 9, 2, 9, 9]),
        (lambda a: a.reduce(number(a, 0, Type.F32), Op.max, [1]), X, [3, 5]),
        (lambda a: a.reduce_all(Op.one(a.builder()), lambda x, y: x * y), X, 720),
        (lambda a: Op.iota(a.builder(), a.shape(), 1), X, [[0, 1, 2]] * 2),
        (lambda a: Op.concat_in_dim([a, Op.constant(a.builder(), N[:1])], 0), N, [7, -7, 2, 7]),
        (lambda a: a.bitcast(Type.S16).slice_in_dim(0, 1, 1).cast(Type.S32), N, N[:, None]),
        (lambda a: Op.concat_in_dim([a, a - a], 0).clz(), N, [29, 0, 30, 32, 32, 32]),
        (lambda a: Op.map([a, -a], Op.max, [0, 1]).dynamic_reshape([6]), X, X.abs().flatten()),
        (lambda a: Op.sort([a], Op.__gt__, 0), X, [[4, 5, 3], [1, -2, -6]]),
        (lambda a: a.reduce_window(number(a, 0), Op.__add__, [2], [1], "same"), N, [0, -5, 2]),
        (lambda a: a.max_pool([1, 2], [1, 2], 0, 0, [1], "same"), X, [[1, 3], [5, -6]]),
        (lambda a: (a >> number(a, 1)) << number(a, 1), N, [6, -8, 2]),
        (lambda a: xb.mkop("Square", [xb.mkop("Abs", [a.op]).op]), X, X * X),
        (lambda a: xb.mkop("SliceInDim", [a.op], start_index=1, limit_index=2, dimno=0), N, [-7]),
        (lambda a: a.bitcast(Type.U8).bitcast(Type.F32), X, X),
        (lambda a: a / (a - a), N, [-1, -1, -1]),
        (lambda a: a / (a - a), N.byte(), [255, 255, 255]),
        (lambda a: a % (a - a), N, N),
        (lambda a: number(a, -(2**31)) / a.scalar_like(-1), N, [-(2**31)] * 3),
        (lambda a: number(a, -(2**31)) % a.scalar_like(-1), N, [0, 0, 0]),
        (lambda a: a.pad(number(a, 9), [(-4, 3, 0)]), N, [9, 9]),
        (lambda a: a.reduce_window(number(a, 0), Op.__add__, [4], [1]), N, []),
        (lambda a: a.dynamic_update_slice(-a, []).dynamic_slice([], []), N[0], -7),
        (lambda a: Op.map([a], lambda x: -x.reshape([]).transpose([]), [0]), N, -N),
    ],
)
def test_an_operation(function, x, want):
    assert_close(call(function, x), torch.as_tensor(want, dtype=x.dtype))


@pytest.mark.parametrize("size", [0, 1, 8, 13])
def test_sort_is_stable_and_takes_other_arrays_along(size):
    keys, values = torch.randint(4, (2, size)), torch.randn(2, size)
    got = call(lambda k, v: Op.sort([k, v], lambda a, b, *_: a < b), keys, values)
    want, order = keys.sort(stable=True)
    assert_close(got, [want, values.gather(1, order)])


def test_convolutions():
    x, w = torch.randn(4, 4, 6, 5), torch.randn(6, 2, 3, 2)
    got = call(lambda a, k: a.conv(k, [2, 1], 2, padding="same"), x, w)
    assert_close(got, F.conv2d(F.pad(x, (0, 1, 0, 1)), w, stride=(2, 1), groups=2))
    x = x[:, :2]
    got = call(lambda a, k: a.conv_with_general_padding(k, [1, 1], [(1, 1)] * 2, 1, 2), x, w)
    halves = [F.conv2d(a, k, padding=1) for a, k in zip(x.chunk(2), w.chunk(2), strict=True)]
    assert_close(got, torch.cat(halves, 1))

    channels_last = 0, 3, 2, 3, 0, 3, [1, 2], [0, 1], [1, 2]
    operands = x.permute(0, 2, 3, 1), w.permute(2, 3, 1, 0)
    got = call(lambda a, k: a.conv_with_general_dimensions(k, [1, 1], *channels_last), *operands)
    assert_close(got.movedim(3, 1), F.conv2d(x, w))
    geometry = [1, 1], [(2, 2), (3, 3)], [2, 1], [1, 3]
    got = call(lambda a, k: a.conv_general_dilated(k, *geometry, *channels_last), *operands)
    want = F.conv_transpose2d(x, w.transpose(0, 1).flip(2, 3), stride=(2, 1), dilation=(1, 3))
    assert_close(got.movedim(3, 1), want)


def test_select_and_scatter_gives_the_gradient_of_pooling():
    def route(a, source):
        window = [1, 3, 3], [1, 2, 2]
        zero, padding = Op.zero(a.builder()), [(0, 0), (1, 1), (1, 1)]
        return a.select_and_scatter(source, zero, *window, Op.__ge__, Op.__add__, padding)

    x, gradient = (-torch.rand(2, 5, 6)).requires_grad_(), torch.randn(2, 3, 3)
    F.max_pool2d(x, 3, 2, 1).backward(gradient)
    assert_close(call(route, x, gradient), x.grad)


def test_gather_moves_a_block_inside_and_scatter_drops_it():
    columns, updates = torch.tensor([2, 7, 2, 0]), torch.randn(2, 4)
    got = call(lambda a, i: a.gather(i, [0], [1], [1], 1, slice_sizes=[2, 1]), X, columns)
    assert_close(got, X[:, [2, 2, 2, 0]])
    corners = torch.tensor([[1, 0], [1, 0]])
    got = call(lambda a, i: a.gather(i, [1, 2], [], [1, 0], 0, slice_sizes=[1, 2]), X, corners)
    assert_close(got, torch.stack([X[1:, 1:], X[:1, :2]]))
    got = call(lambda a, i, u: a.scatter(i, u, Op.__add__, [0], [1], [1], 1), X, columns, updates)
    assert_close(got, X.index_add(1, columns[[0, 2, 3]], updates[:, [0, 2, 3]]))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solve(lower, transposed):
    got = call(lambda a, b: a.triangualr_solve(b, lower=lower, transpose_a=transposed), TRIANGLE, X)
    triangle = TRIANGLE.tril() if lower else TRIANGLE.triu()
    assert_close(got, (triangle.t() if transposed else triangle).inverse() @ X)


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8)])
def test_a_branch_within_a_loop(start, steps, plan):
    def collatz(n, total):
        def advance(n, count, total):
            is_even = n % number(n, 2) == number(n, 0)
            n = is_even.conditional(
                n,
                Op.tuple([n, number(n, 3)]),
                lambda n: n / number(n, 2),
                lambda n, k: n * k + number(n, 1),
            )
            return n, count + number(n, 1), total + total.ones_like()

        return Op.mkwhile([n, number(n, 0), total], lambda n, *_: n != number(n, 1), advance)

    got = call(collatz, torch.tensor(start, dtype=torch.int32), X.t())
    assert_close(got, [torch.tensor(1).int(), torch.tensor(steps).int(), X.t() + steps])


def test_a_computation_is_built_op_by_op_and_joins_the_step(device, plan):
    def part(name, function):
        return Op.make_computation(name, function, [xb.Shape((count.shape, row.shape))])

    count, row = xb.mkshape(Type.S32, []), xb.tensor_shape(X)
    builder = xb.create_builder("doubling")
    x, n = xb.mkparam(builder, 2, row), xb.mkparam(builder, 0, count)
    xb.mkparam(builder, 1, row)
    offset = torch.ones(2, 3)
    state = Op.tuple([n, x + xb.mkleaf("Constant", builder, value=offset)])
    offset += 1
    loop = xb.mkop(
        "While",
        [state.op],
        condition_computation=part("goes_on", lambda n, _: n > n.zeros_like()),
        body_computation=part("double", lambda n, x: [n - n.ones_like(), x + x]),
    )
    assert loop.shape().tuple_shape(1) == {"type": "f32", "sizes": (2, 3)}
    run = xb.xla_computation_as_func(loop.get_tuple_element(1).build("doubling"))
    results = [run([N[i].to(device), X.to(device), X.to(device)])[0] for i in range(3)]
    assert executions() == counted("WhileLoopsOnHost") == 0
    assert_close(results, [(X + 1) * 128, X + 1, (X + 1) * 4])


def test_a_function_is_built_once_for_its_shapes_and_options(device):
    built = []

    def scale(a, by):
        built.append(by)
        return a * a.scalar_like(by)

    for function in (xor.register("scale", scale), xb.XlaCallable(scale)):
        for x, by in [(X, 2), (-X, 2), (X, 3), (N, 3), (X, 2)]:
            assert_close(function(x.to(device), by=by), x * by)
    assert built == [2, 3, 3] * 2


def test_a_callable_tells_the_zeros_apart(device):
    divide = xb.XlaCallable(lambda a, by: a / a.scalar_like(by))
    assert_close([divide(X.to(device), by) for by in (0.0, -0.0)], [X / 0.0, X / -0.0])


@pytest.mark.parametrize(
    "combine",
    [lambda a, b: a - b, lambda a, b: a + b * b, lambda a, b: b + b, lambda a, b: b],
    ids=["subtract", "add_square", "double", "replace"],
)
def test_a_scatter_applies_its_updates_one_by_one(combine, plan):
    def scatter(x, indices, updates):
        return x.scatter(indices, updates, combine, [1], [0], [0], 1)

    indices, updates, want = torch.tensor([1, 1, 5, 0, 1, 1]), X.repeat(3, 1).cumsum(0), X.clone()
    for i, update in zip(indices, updates, strict=True):
        if i < len(X):
            want[i] = combine(want[i], update)
    assert_close(call(scatter, X, indices, updates), want)


def test_torch_compile_calls_it_as_it_is(device, recwarn):
    shifted = xor.register("shifted", lambda a: a + a.ones_like())
    assert_close(torch.compile(lambda x: shifted(x) * 2)(X.to(device)), (X + 1) * 2)
    assert not [each for each in recwarn if "Dynamo" in str(each.message)]


def total(a):
    return a.reduce_all(Op.zero(a.builder()), Op.__add__)


@pytest.mark.parametrize(
    ("function", "shape", "want"),
    [
        (lambda a: a, "f32[2, <=3]", lambda x: x),
        (lambda a: total(a + a.ones_like()), "f32[]", lambda x: (x + 1).sum()),
        (lambda a: a.get_dimension_size(1), "s32[]", lambda x: torch.tensor(x.size(1)).int()),
        (lambda a: a.transpose([1, 0]).reshape([6]), "f32[<=6]", lambda x: x.t().flatten()),
        (lambda a: a.reshape([6]).reshape([2, 3], None, 1), "f32[2, <=3]", lambda x: x),
        (lambda a: a.broadcast_in_dim([2, 1, 3], [0, 2]), "f32[2, 1, <=3]", lambda x: x[:, None]),
        (lambda a: a.slice([0, 1], [1, 3]), "f32[1, <=2]", lambda x: x[:1, 1:]),
        (lambda a: a @ Op.one(a.builder()).broadcast([3]), "f32[2]", lambda x: x.sum(1)),
        (lambda a: Op.concat_in_dim([a, a], 1), "f32[2, <=6]", lambda x: x.repeat(1, 2)),
        (
            lambda a: Op.concat_in_dim([a, a.zeros_like()], 0),
            "f32[4, <=3]",
            lambda x: F.pad(x, (0, 0, 0, 2)),
        ),
        (lambda a: Op.sort([a], Op.__lt__).rev([1]), "f32[2, <=3]", lambda x: -(-x).sort()[0]),
        (
            lambda a: a.set_dimension_size(number(a, 3), 1),
            "f32[2, <=3]",
            lambda x: F.pad(x, (0, 3 - x.size(1))),
        ),
    ],
)
def test_a_dynamic_dimension(function, shape, want, device):
    given = xb.create_computation("given", function, [xb.mkshape("f32", [2, 3], [False, True])])
    assert str(given.result) == shape
    cut = xor.register("cut", lambda a, size: function(a.set_dimension_size(size, 1)))
    for size in range(4):
        (got,) = xb.xla_computation_as_func(given)([X[:, :size].to(device)])
        expected = want(X[:, :size])
        assert_close([got, cut(X.to(device), torch.tensor(size).int().to(device))], [expected] * 2)
    with pytest.raises(RuntimeError, match=r"takes \(f32\[2, <=3\],\), but got \(f32\[2, 4\],\)"):
        xb.xla_computation_as_func(given)([torch.ones(2, 4, device=device)])


def test_a_dynamic_dimension_of_one_stays_in_a_reshape():
    def cut(a):
        return a.reshape([1, 6]).set_dimension_size(number(a, 0), 0).reshape([1, 3, 2])

    assert call(cut, X).shape == (0, 3, 2)


def test_a_scatter_takes_as_many_updates_as_it_has_indices():
    def scatter(x, indices):
        indices = indices.set_dimension_size(number(x, 2), 0)
        return x.scatter(indices, x, Op.__add__, [], [0], [0], 1)

    assert_close(call(scatter, N, torch.tensor([2, 0, 1])), torch.tensor([0, -7, 9]).int())


def test_a_function_of_elements_calls_one_without_parameters():
    one = Op.one(xb.create_builder("one")).build("one")
    got = call(lambda a: Op.map([a], lambda x: x + Op.call(one, [], x.builder()), [0, 1]), X)
    assert_close(got, X + 1)


def test_a_loop_shortens_its_state():
    def drop_last(a):
        return a.set_dimension_size(a.get_dimension_size(0) - number(a, 1), 0)

    def shorten(a):
        return a.while_loop(lambda a: total(a) > Op.scalar(a.builder(), 4), drop_last)

    assert_close(call(shorten, torch.arange(6.0)), torch.arange(3.0))


def test_a_callable_takes_and_gives_nests(device):
    scale = xb.XlaCallable(lambda parts, by: {"y": [a * a.scalar_like(by) for a in parts]})
    assert_close(scale([X.to(device), N.to(device)], by=2), {"y": [X * 2, N * 2]})


def test_results_are_new_and_have_no_gradient(device):
    x = X.to(device).requires_grad_()
    shapes = xb.tensor_shape([x])
    computation = xb.create_computation("two", lambda a, to: (a, a.cast(to)), shapes, to=Type.BF16)
    same, narrow = xb.xla_computation_as_func(computation)([x])
    same += 1
    assert_close([x, same, narrow], [X, X + 1, X.bfloat16()])
    with pytest.raises(RuntimeError, match=r"two takes \(f32\[2, 3\],\), but got \(f32\[3\],\)"):
        torch_xla._XLAC._xla_user_computation("xla::two", [x[0]], computation)


@pytest.mark.parametrize(
    ("error", "message", "function"),
    [
        (RuntimeError, "differ in element type", lambda a: a + number(a, 1)),
        (TypeError, "See Op.scalar", lambda a: a + 1),
        (TypeError, "no value yet", lambda a: a if a > a else -a),
        (TypeError, "got the tuple", lambda a: Op.tuple([a]).sin()),
        (ValueError, "no element type", lambda a: a.cast("float")),
        (IndexError, "no slice 1:4", lambda a: a.slice_in_dim(1, 4, 1)),
        (RuntimeError, "does not fit", lambda a: a.dynamic_slice([number(a, 0)] * 2, [3, 3])),
        (RuntimeError, r"shape pred\[\]", lambda a: a.mkconditional([a], Op.sin, Op.cos)),
        (
            RuntimeError,
            "must have one shape",
            lambda a: a.while_loop(lambda a: number(a, 1, Type.PRED), lambda a: a.reshape([6])),
        ),
        (ValueError, "'valid' or 'same'", lambda a: a.max_pool([1, 1], [1, 1], 0, 1, [], "full")),
        (
            RuntimeError,
            "equal sizes",
            lambda a: Op.sort([a, a.reshape([6])], lambda *x: x[0] < x[1]),
        ),
        (TypeError, "See Op.constant", lambda a: a + X),
        (TypeError, "made of a tensor", lambda a: Op.constant(a.builder(), 3)),
        (TypeError, "takes no function", lambda a: xb.mkop("Call", [a.op], computation=Op.sin)),
        (ValueError, "'Plus' is no operation", lambda a: xb.mkop("Plus", [a.op, a.op])),
        (ValueError, "parameter 0 already", lambda a: xb.mkparam(a.builder(), 0, a.shape())),
        (ValueError, r"but are \[0, 2\]", lambda a: xb.mkparam(a.builder(), 2, a.shape())),
        (RuntimeError, "another builder", lambda a: Op.call(lambda b: a + b, [a])),
        (RuntimeError, "another builder", lambda a: Op.call(lambda b: a, [a])),
        (RuntimeError, "no reduction", lambda a: Op.map([a], total, [0, 1])),
        (ValueError, "be negative", lambda a: a.pad(Op.one(a.builder()), [(0, 0, -1)] * 2)),
        (
            RuntimeError,
            "must be 1",
            lambda a: a.gather(number(a, 0), [0], [0], [0], 0, slice_sizes=[2, 3]),
        ),
        (RuntimeError, "no array", lambda a: Op.map([a], lambda x: x.broadcast([3]), [0, 1])),
        (RuntimeError, r"s32\[\], not f32", lambda a: a.set_dimension_size(a, 0)),
        (IndexError, "get the size 3", lambda a: a.set_dimension_size(number(a, 3), 0)),
        (ValueError, "a bool for each", lambda a: xb.mkshape("f32", [2, 3], [True])),
    ],
)
def test_misuse(error, message, function):
    with pytest.raises(error, match=message):
        call(function, X)
