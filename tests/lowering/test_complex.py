from functools import partial

import pytest
import torch
from helpers import assert_same_as_cpu, fallbacks, using_plan
from torch import fft

from lowering.tables import PLAN, assert_lowered, assert_raises_as_eager, cases, randint, randn


def randc(*shape, dtype=torch.complex64):
    parts = randn(*shape, 2, dtype=dtype.to_real()).detach()
    return torch.view_as_complex(parts).requires_grad_()


def rotary(x, angles):
    """As in Meta's Llama."""
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


def spectral_layer(x, weight):
    """As in a Fourier neural operator."""
    modes = fft.rfft2(x)
    mixed = torch.zeros_like(modes)
    mixed[:, :, :6, :6] = torch.einsum("bixy,ioxy->boxy", modes[:, :, :6, :6], weight)
    return fft.irfft2(mixed, s=x.shape[-2:])


def through_views(z):
    z = z.clone()
    z.real.mul_(2)
    z.conj()[1].add_(1j)
    z.imag[:, ::2] = z.conj().imag[:, 1::2]
    return z, z.mH @ z


def functions(z):
    return [f(z) for f in (torch.abs, torch.angle, torch.sgn, torch.exp, torch.log, torch.sqrt)]


@cases(
    (
        lambda a, b: (a + b, a - 2j * b, a * b, a / b, -a, 1 / a, a**2, a**1.5),
        randc(3, 4),
        randc(4),
    ),
    (lambda z, x: (z * x, x / z, x * (1 + 2j), z + x.double(), z == x), randc(3, 4), randn(3, 1)),
    (functions, randc(5, 3)),
    (functions, randc(5, 3, dtype=torch.complex128)),
    (lambda z: (z.sin(), z.cos(), z.detach().tanh(), z.conj_physical(), z.norm()), randc(7)),
    (lambda z: (z.sum(0), z.mean(), z.cumsum(1), torch.vdot(z[0], z[1])), randc(3, 4)),
    (
        lambda z, i: (torch.cat([z, z.flip(0)])[i], z.roll(1, 1), z.tril()),
        randc(3, 4),
        randint(6, 5),
    ),
    (lambda a, b: torch.where(a > b, torch.complex(a, b), 2j), randn(6), randn(1)),
    (through_views, randc(3, 4)),
    (rotary, randn(2, 16, 4, 32), randn(16, 1, 16)),
    (spectral_layer, randn(2, 4, 32, 32), randc(4, 4, 6, 6)),
)
def test_complex(case):
    assert_lowered(*case)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_fourier_transforms(norm):
    def transforms(x, z):
        reals = [fft.fft, fft.rfft, partial(fft.rfft, dim=0), fft.rfftn, fft.ihfft, fft.fft2]
        others = [
            fft.ifft,
            fft.fftn,
            fft.irfft,
            partial(fft.irfft, n=7, dim=1),
            fft.irfftn,
            fft.hfft,
        ]
        return [f(x, norm=norm) for f in reals], [f(z, norm=norm) for f in others]

    assert_lowered(transforms, randn(3, 4, 5), randc(2, 3, 4, 5, dtype=torch.complex128))


def test_a_spectrogram():
    def power(x):
        window = torch.hann_window(400, device=x.device)
        return torch.stft(x, 400, 160, window=window, return_complex=True).abs().square() / 400

    assert_lowered(power, randn(2, 4000, dtype=torch.float64))


def test_an_op_that_is_not_written_for_complex_tensors_is_left_to_aten():
    with using_plan(PLAN):
        assert_same_as_cpu(lambda z: z.asin() * 2, randc(4).detach())
    assert fallbacks() == ["aten::asin"]


def test_a_real_tensor_is_not_filled_with_a_complex_value():
    assert_raises_as_eager(lambda x, z: x.masked_fill(x > 0, z), randn(4), torch.tensor(1j))
