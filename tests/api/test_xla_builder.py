"""The expected values follow XLA's operation semantics."""

import pytest
import torch
from helpers import assert_close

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
        (lambda a: a.bitcast(Type.U8).bitcast(Type.F32), X, X),
    ],
)
def test_an_operation(function, x, want):
    assert_close(call(function, x), torch.as_tensor(want, dtype=x.dtype))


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
        (NotImplementedError, "Op.sort", lambda a: Op.sort([a], None)),
    ],
)
def test_misuse(error, message, function):
    with pytest.raises(error, match=message):
        call(function, X)
