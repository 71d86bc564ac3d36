"""Devices, the lone replica, helpers for scripts, and the names that are not offered."""

import re
from unittest import mock

import pytest
import torch

import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.debug.profiler as xp
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
import torch_xla.utils.utils as xu
from torch_xla import _XLAC
from torch_xla._internal import rates, tpu
from torch_xla.test import test_utils


def test_devices(device):
    assert torch_xla.device() == torch_xla.device(0) == xm.xla_device() == torch.device("xla:0")
    assert torch_xla.devices() == [device]
    assert torch_xla.real_devices() == xm.xla_real_devices(["xla"]) == ["CPU:0"]
    assert xm.get_xla_supported_devices() == xm.get_xla_supported_devices("TPU") == ["xla:0"]
    assert _XLAC._xla_get_default_device() == "xla:0"
    assert xm.xla_device_hw(device) == xr.device_type() == "CPU"
    assert xm.xla_device_kind() == "cpu"
    assert xm.is_xla_tensor(torch.ones(1, device=device))
    assert not xm.is_xla_tensor(torch.ones(1))
    with pytest.raises(IndexError, match="xla:1"):
        torch_xla.device(1)
    with pytest.raises(RuntimeError, match="already in use"):
        xr.set_device_type("CUDA")


def test_the_lone_replica_is_the_master(capsys):
    assert xr.world_size() == xm.xrt_world_size() == xr.global_device_count() == 1
    assert xr.global_ordinal() == xm.get_ordinal() == xm.get_local_ordinal(defval=3) == 0
    assert xm.is_master_ordinal() and xm.is_master_ordinal(local=False)
    xm.master_print("loss", 3)
    assert capsys.readouterr().out == "loss 3\n"


def test_lightning_sees_a_device_only_on_request(monkeypatch):
    monkeypatch.delenv("PJRT_DEVICE", raising=False)
    assert tpu.num_available_devices() == 0
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    assert (tpu.num_available_devices(), tpu.num_available_chips()) == (1, 0)


def test_memory_info_follows_the_tensors(device):
    torch_xla.sync(wait=True)
    before = xm.get_memory_info(device)["bytes_used"]
    tensor = torch.ones(2**20, device=device)
    xm.unlazy([tensor])
    info = xm.get_memory_info(device)
    assert before + 2**22 <= info["bytes_used"] <= info["peak_bytes_used"] <= info["bytes_limit"]
    assert 0 < info["kb_free"] < info["kb_total"]


def test_private_calls(device):
    x = torch.ones(4).to(device)
    y = x.tanh()
    assert _XLAC._xla_get_tensor_id(x) == _XLAC._xla_get_tensor_id(x.detach())
    assert _XLAC._xla_get_tensor_id(x) != _XLAC._xla_get_tensor_id(y)
    assert "aten::tanh" in _XLAC._get_xla_tensors_text([y])
    assert "stablehlo.tanh" in _XLAC._get_xla_tensors_hlo([y])
    with pytest.raises(ValueError, match="highest"):
        _XLAC._xla_set_mat_mul_precision("best")


@pytest.mark.parametrize(
    ("collective", "scale"),
    [
        (lambda x: xm.all_reduce(xm.REDUCE_SUM, x, groups=[[0]]), 1),
        (lambda x: xm.all_gather(x, dim=-1), 1),
        (lambda x: xm.all_gather([x], output=[torch.empty_like(x)])[0], 1),
        (lambda x: xm.all_to_all(x, 0, 1, 1), 1),
        (lambda x: xm.reduce_scatter(xm.REDUCE_MAX, x, 0.5, 0, 1), 0.5),
        (lambda x: xf.all_gather(x), 1),
        (lambda x: xf.all_reduce(xm.REDUCE_SUM, x), 1),
    ],
)
def test_a_collective_gives_a_new_differentiable_tensor(device, collective, scale):
    x = torch.ones(2, 3, device=device, requires_grad=True)
    result = collective(x)
    result.sum().backward()
    torch.testing.assert_close(result.cpu(), torch.full((2, 3), float(scale)))
    torch.testing.assert_close(x.grad.cpu(), torch.full((2, 3), float(scale)))
    assert _XLAC._xla_get_tensor_id(result) != _XLAC._xla_get_tensor_id(x)


def test_fetched_gradients_can_be_changed_in_place(device):
    used, unused = (torch.ones(2, device=device, requires_grad=True) for _ in range(2))
    used.sum().backward()
    gradients = xm._fetch_gradients(torch.optim.SGD([used, unused]))
    assert xm.all_reduce(xm.REDUCE_SUM, gradients) is gradients
    (gradient,) = gradients
    gradient.mul_(3)
    assert used.grad.tolist() == [3, 3]


def test_exchanges_of_host_data_sync(device):
    met.clear_all()
    assert xm.rendezvous("tag", b"payload") == [b"payload"]
    gathered = xm.mesh_reduce("tag", torch.ones(2, device=device), torch.stack)
    torch.testing.assert_close(gathered, torch.ones(1, 2))
    xm.broadcast_master_param(torch.nn.Linear(1, 1).to(device))
    assert met.counter_value("MarkStep") == 3


@pytest.mark.parametrize("start", [torch_xla.launch, xmp.spawn, lambda *a: xmp.spawn(*a, nprocs=1)])
def test_one_replica_runs_in_the_caller(device, start):
    seen = []
    wrapper = xmp.MpModelWrapper(torch.nn.Linear(1, 1))
    start(lambda ordinal, model: seen.append((ordinal, model.to(device).weight.device)), (wrapper,))
    assert seen == [(0, device)]


@pytest.mark.parametrize(
    "call",
    [
        lambda: xr.use_spmd(auto=True),
    ],
)
def test_what_is_not_offered_says_so(call):
    with pytest.raises(NotImplementedError, match="is not supported"):
        call()


def test_unknown_names_stay_unknown():
    from torch_xla.core.xla_builder import call_jax

    with pytest.raises(NotImplementedError, match="call_jax"):
        call_jax()
    assert not hasattr(xm, "mark_stepp")
    with pytest.raises(ImportError):
        import torch_xla.distributed.nothing  # noqa: F401


def test_traces_show_in_the_profiler_and_a_step_trace_syncs():
    met.clear_all()
    with torch.profiler.profile() as profile, xp.StepTrace("step", step_num=1), xp.Trace("block"):
        xp.trace_me("function")(lambda: None)()
    assert {"step", "block", "function"} <= {event.name for event in profile.events()}
    assert met.counter_value("MarkStep") == 1


def test_rate_tracker(monkeypatch):
    clock = mock.Mock()
    monkeypatch.setattr(rates, "time", clock)
    clock.perf_counter.return_value = 0
    tracker = xm.RateTracker()
    for now, count, rate in [(2, 20, 10), (3, 40, 0.4 * 10 + 0.6 * 40)]:
        clock.perf_counter.return_value = now
        tracker.add(count)
        assert tracker.rate() == pytest.approx(rate)
    assert tracker.global_rate() == 20


def test_environment_helpers(monkeypatch):
    monkeypatch.setenv("SOME_FLAG", "0")
    assert xu.getenv_as("SOME_FLAG", bool) is False
    assert xu.getenv_as("SOME_OTHER_FLAG", int, defval=7) == 7
    assert not xu.check_env_flag("SOME_FLAG") and xu.check_env_flag("SOME_OTHER_FLAG", "YES")
    monkeypatch.setenv("SOME_FLAG", "many")
    with pytest.raises(ValueError, match="SOME_FLAG"):
        xu.getenv_as("SOME_FLAG", int)


def test_progress_lines(device, capsys):
    test_utils.print_training_update(device, 20, torch.tensor(0.25, device=device), 3, 4.5, epoch=1)
    test_utils.print_test_update(device, 97.126, step=0)
    assert re.sub(r"\d\d:\d\d:\d\d", "T", capsys.readouterr().out).splitlines() == [
        "| Training Device=xla:0/0 Epoch=1 Step=20 Loss=0.25000 Rate=3.00 GlobalRate=4.50 Time=T",
        "| Test Device=xla:0/0 Step=0 Accuracy=97.13 Time=T",
    ]


def test_summaries():
    assert test_utils.get_summary_writer(None) is None
    met.clear_all()
    torch_xla.sync()
    writer = mock.Mock()
    test_utils.write_to_summary(writer, 5, {"accuracy": 0.5}, write_xla_metrics=True)
    writer.add_scalar.assert_any_call("accuracy", 0.5, 5)
    writer.add_scalar.assert_any_call("MarkStep__Value", 1, 5)
