"""What autograd does with a Python loop, it does with a loop or a branch in the graph."""

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, counted
from torch.autograd import forward_ad, functional

import torch_xla
from torch_xla._internal import rng
from torch_xla._internal.control.branch import cond
from torch_xla.experimental.fori_loop import fori_loop, while_loop
from torch_xla.experimental.scan import scan

# On the CPU, each of these is Python's own loop or branch.


def a_while_loop(x, w):
    scale = w.cos()  # It closes over a result and over what that stems from.

    def body(i, x):
        return i + 1, torch.sin(x * w) * scale + torch.tensor(0.5).to(x.device)

    return while_loop(lambda i, _: i < 3, body, (x.new_zeros((), dtype=torch.int64), x * w))[1]


def a_fori_loop(x, w):
    return fori_loop(0, x.new_full((), 2, dtype=torch.int64), lambda x: (x * w).tanh(), x)[1]


def no_iteration(x, w):
    return while_loop(lambda x, _: x.sum() > 99, lambda x, w: x * w, (x * x,), (w,))[0] * w


def a_branch_in_a_loop(x, w):
    scale = w * w

    def body(i, x):
        return i + 1, cond(i == 1, lambda x: (x * scale).sin(), lambda x: x * x + w, (x,))

    return while_loop(lambda i, _: i < 3, body, (x.new_zeros((), dtype=torch.int64), x))[1]


def pytorchs_own(x, w):
    loop, branch = (torch.while_loop, torch.cond) if x.is_xla else (while_loop, cond)
    zero = x.new_zeros((), dtype=torch.int64)
    _, y = loop(lambda i, x: i < 2, lambda i, x: (i + 1, (x * w).sin()), (zero, x * 2))
    return branch(y.sum() < 9, lambda y: y.exp() * w, lambda y: y.log(), (y,))


def a_pure_scan(x, w):
    return scan(lambda h, w: ((h * w).sin(), None), x, w.expand(3, 3), is_fn_pure=True)[0]


def inputs():
    return [torch.rand(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]


@pytest.mark.parametrize(
    "model", [a_while_loop, a_fori_loop, no_iteration, a_branch_in_a_loop, pytorchs_own]
)
def test_three_derivatives(model):
    def run(x, w):
        found = [model(x, w)]
        for _ in range(2):  # The comparison takes the third.
            penalty = sum(each.square().sum() for each in found)
            found = torch.autograd.grad(penalty, (x, w), create_graph=True)
        assert not x.is_xla or counted("WhileLoopsOnHost") == 0
        return found

    assert_same_as_cpu(run, *inputs())


def tangent(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x * 2))).tangent


WAYS = {
    "hessian": functional.hessian,
    "vectorized hessian": lambda f, x: functional.hessian(f, x, vectorize=True),
    "vectorized jacobian": lambda f, x: functional.jacobian(f, x, vectorize=True),
    "jvp": lambda f, x: functional.jvp(f, x, x * 2),
    "torch.func.hessian": lambda f, x: torch.func.hessian(f)(x),
    "forward mode": tangent,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("model", [a_while_loop, a_pure_scan])
def test_other_ways_to_differentiate(model, way):
    x, w = (each.detach() for each in inputs())
    assert_same_as_cpu(lambda x, w: WAYS[way](lambda x: model(x, w).square().sum(), x), x, w)


def test_batched_gradients_do_not_lose_their_graph_silently(device):
    x, w = (each.to(device) for each in inputs())
    with pytest.raises(NotImplementedError, match="vectorize=False"):
        functional.jacobian(a_fori_loop, (x, w), vectorize=True, create_graph=True)


def test_a_second_derivative_has_the_loops_random_numbers(device):
    def body(x):
        count = x.new_full((), 2, dtype=torch.int64)
        return fori_loop(0, count, lambda x: x * (torch.rand_like(x) + 0.5), x)[1].clone()

    x = torch.ones(8, device=device, requires_grad=True)
    _, y = fori_loop(0, 3, body, x)
    (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    offset = rng.generator(device).get_offset()
    (second,) = torch.autograd.grad(first.sum(), x)
    assert_close(second, 2 * y.detach().cpu().square())  # Since y = x * draws, and x is 1.
    assert rng.generator(device).get_offset() == offset


@pytest.mark.parametrize("change", ["number", "tensor", "in place", "nothing"])
def test_a_changed_closure_gets_no_wrong_second_derivative(device, change):
    x = torch.ones(2, device=device, requires_grad=True)
    number, tensor = 2, torch.ones(2, device=device)
    (y,) = while_loop(lambda x: x.sum() < 9, lambda x: x * x * number * tensor, (x,))
    torch_xla.sync()
    number = 3 if change == "number" else number
    tensor = tensor * 2 if change == "tensor" else tensor.mul_(2 if change == "in place" else 1)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert first.tolist() == [32] * 2  # y = 8 * x ** 4
    if change == "nothing":
        assert torch.autograd.grad(first.sum(), x)[0].tolist() == [96] * 2
    else:
        with pytest.raises(RuntimeError, match="closes over has changed"):
            torch.autograd.grad(first.sum(), x)


@pytest.mark.parametrize("reads", [False, True])
def test_hooks_on_what_a_body_computes(reads):
    def run(x, w):
        norms = []

        def body(x):
            h = x * (w + 2)
            h.register_hook(lambda g: norms.append(g.norm().item()) if reads else g * 2)
            return h + 1

        (y,) = while_loop(lambda x: x.sum() < 30, body, (x,))
        y.sum().backward(retain_graph=True)
        y.square().sum().backward()
        return x.grad, w.grad, norms

    assert_same_as_cpu(run, *inputs())
