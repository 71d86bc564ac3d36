"""The device module, activation checkpointing, and the kinds of tensor that are refused."""

import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import torch_xla
import torch_xla.utils.checkpoint
from torch_xla import _lazuli


def test_the_device_module_survives_a_scripts_own(device):
    module = torch.get_device_module(device)
    torch._register_device_module("xla", torch_xla)
    assert torch.xla is module
    assert (module.is_available(), module.device_count(), module.current_device()) == (True, 1, 0)
    with pytest.raises(IndexError, match="xla:3"):
        module.set_device(3)


def test_torch_accelerator_still_reports_none():
    assert not torch.accelerator.is_available()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("module", [torch.utils.checkpoint, torch_xla.utils.checkpoint])
def test_checkpointing_replays_dropout(device, plan, module, reentrant):
    block = nn.Sequential(nn.Linear(6, 6), nn.Dropout(), nn.Tanh()).to(device)

    def run(call):
        torch.manual_seed(0)
        block.zero_grad()
        x = torch.randn(4, 6, device=device, requires_grad=True)
        call(call(x)).sum().backward()
        return [t.cpu() for t in (x.grad, block[0].weight.grad, torch.rand(3, device=device))]

    got = run(lambda x: module.checkpoint(block, x, use_reentrant=reentrant))
    torch.testing.assert_close(got, run(block))


def test_our_checkpoint_hides_the_recomputation_from_xla(device):
    x = torch.ones(3, device=device, requires_grad=True)
    torch_xla.utils.checkpoint.checkpoint(torch.tanh, x).sum().backward()
    assert "optimization_barrier" in _lazuli.stablehlo_text([x.grad])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("quantized", lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)),
        ("quantized", lambda x: torch.quantize_per_tensor(x.cpu(), 1, 0, torch.qint8).to(x.device)),
        ("nested", lambda x: torch.nested.as_nested_tensor([x, x[1:]], layout=torch.strided)),
        ("nested", lambda x: torch.nested.nested_tensor([x.cpu(), x.cpu()]).to(x.device)),
    ],
)
def test_other_kinds_of_tensor_are_refused(device, kind, make):
    with pytest.raises(RuntimeError, match=f"(?i)not support.* {kind}"):
        make(torch.eye(2, device=device))
