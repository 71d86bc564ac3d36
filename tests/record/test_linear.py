"""Without gradients, `linear` is recorded directly. Nothing may be able to tell."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_alike, assert_same_as_cpu
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import torch_xla


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("shape", [(40,), (9, 40), (3, 1, 40), (2, 3, 5, 40), (0, 2, 40)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_results(mode, shape, has_bias):
    def apply(x, w, b):
        with mode():
            return F.linear(x[1], w[1:, 2:], b[1:] if has_bias else None).add_(1)

    w = torch.randn(21, 42, requires_grad=True)
    assert_same_as_cpu(apply, torch.randn(2, *shape), w, torch.randn(21), compare=assert_alike)


@torch.no_grad()
def test_errors():
    x = torch.randn(2, 3, 4, device="xla")
    for weight, message in [
        (torch.randn(5, 6, device="xla"), "cannot be multiplied"),
        (torch.randn(5, 4, device="xla").double(), "dtype"),
        (torch.randn(5, 4), "same device"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            F.linear(x, weight)


@torch.no_grad()
def test_tangents_conjugates_and_autocast():
    def apply(x, w):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(F.linear(forward_ad.make_dual(x, x), w)).tangent
        with torch.autocast(x.device.type, torch.bfloat16):
            narrow = F.linear(x, w)
        return tangent, narrow, F.linear(torch.complex(x, x), torch.complex(w, w).conj())

    assert_same_as_cpu(apply, torch.randn(2, 3, 4), torch.randn(5, 4))


@torch.no_grad()
def test_a_dispatch_mode_and_the_profiler_see_the_product():
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs=None):
            seen.append(op)
            return op(*args, **kwargs or {})

    seen = []
    x = torch.randn(3, 3, device=torch_xla.device())
    with Spy():
        F.linear(x, x)
    assert torch.ops.aten.mm.default in seen
    with torch.profiler.profile() as profile:
        F.linear(x, x)
    assert "aten::mm" in {event.name for event in profile.events()}
