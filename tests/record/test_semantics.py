"""Corners of PyTorch that OpInfo does not reach. Each program must act as it does on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close
from torch import nn
from torch.autograd import forward_ad


def wave(device, *shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape).sin().to(device)


def function_transforms(device):
    return [
        torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(wave(device, 3, 4)),
        torch.func.hessian(lambda x: (x**3).sum())(wave(device, 3)),
    ]


def forward_mode(device):
    x = wave(device, 3)
    with forward_ad.dual_level():
        y = forward_ad.make_dual(x, x + 1)
        return tuple(forward_ad.unpack_dual((y * y + x).exp() / x.exp()))


def hooks_that_read(device):
    x = wave(device, 3).requires_grad_()
    x.register_hook(lambda grad: grad * grad.sum().item())
    y = x * 2
    y.retain_grad()
    (y * y).sum().backward()
    return x.grad, y.grad


def gradients_across_devices(device):
    x, scale = torch.ones(3, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    ((x.to(device) * scale).cpu() * 3).sum().backward()
    return x.grad, scale.grad


def conjugate_views(device):
    z = torch.complex(wave(device, 3), wave(device, 3) + 1)
    view = z.conj()
    before = view * 2
    z.real.add_(1)
    return view, before, view.imag, view[0].item(), z.cpu().conj().to(device)


def bytes_of_a_storage(device):
    x = wave(device, 4) * 2
    x.untyped_storage()[0] = 3
    return x, x.untyped_storage().clone().tolist(), x.half().view(torch.int64)


def factories_on_the_default_device(device):
    with torch.device(device):
        made = [torch.tril_indices(3, 3), torch.hann_window(4), torch.kaiser_window(4)]
    assert all(x.device == wave(device, 1).device for x in made)
    return made


def jagged_tensors_are_dense_underneath(device):
    rows = [wave(device, 2, 3), wave(device, 1, 3)]
    return (torch.nested.as_nested_tensor(rows, layout=torch.jagged) * 2).relu().unbind()


def clipping_with_foreach(device):
    weight = wave(device, 3).requires_grad_()
    weight.grad = wave(device, 3) * 9
    return nn.utils.clip_grad_norm_([weight], 1, foreach=True), weight.grad


def comparisons_that_the_compiler_can_fold(device):
    x = wave(device, 1, 1) + 1
    return x.tril(-1), x.triu(-1)


@pytest.mark.parametrize(
    "program",
    [
        function_transforms,
        forward_mode,
        hooks_that_read,
        gradients_across_devices,
        conjugate_views,
        bytes_of_a_storage,
        factories_on_the_default_device,
        jagged_tensors_are_dense_underneath,
        clipping_with_foreach,
        comparisons_that_the_compiler_can_fold,
    ],
)
def test_same_result(device, plan, program):
    assert_close(program(device), program("cpu"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: F.one_hot(x.long() + 4, 4),
        lambda x: F.one_hot(x.long() - 1, 4),
        lambda x: F.binary_cross_entropy(x * 3, x.abs()),
        lambda x: F.embedding_bag(x.long(), x.view(2, 2), x.long() + 1),
        lambda x: F.max_unpool1d(x[None], x[None].long() + 9, 2),
        lambda x: x.repeat_interleave(x.long() - 1),
        lambda x: x.repeat_interleave(x.long() + 1, output_size=3),
        lambda x: x.scatter(0, x.long() - 1, 1.0),
        lambda x: x.take(x.long() + 4),
        lambda x: x.long() ** -1,
        lambda x: x[1:].copy_(x[:-1]),
        lambda x: torch.linalg.cholesky(-x.diag()),
        lambda x: torch.searchsorted(x, x, sorter=x.long() + 4),
        lambda x: torch.quantile(x, x + 1),
    ],
)
def test_same_exception_for_bad_data(device, plan, mistake):
    with pytest.raises((RuntimeError, IndexError)) as eager:
        mistake(wave("cpu", 4))
    with pytest.raises(eager.type):
        mistake(wave(device, 4)).cpu()


@pytest.mark.parametrize("per_channel", [False, True])
def test_an_observer_resizes_its_own_statistics(per_channel, plan, device):
    """From empty ones it starts at the data's range, where it would average with any others."""
    from torch.ao import quantization

    def run(device):
        make = quantization.default_fused_wt_fake_quant
        make = quantization.default_fused_per_channel_wt_fake_quant if per_channel else make
        quantize, weight = make().to(device), torch.arange(-3000.0, 3000).view(60, 100) / 999
        return [quantize((weight * i).to(device)) for i in (1, 2, 3)], list(quantize.buffers())

    assert_close(run(device), run("cpu"))
