"""What frameworks and older scripts expect of `torch_xla`, beyond its main API."""

import importlib
import importlib.metadata
import sys
import threading

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, run_python, using_plan

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.debug.profiler as xp
import torch_xla.distributed.parallel_loader as pl
import torch_xla.utils.utils as xu
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers
from torch_xla.test import test_utils


def test_the_version_is_found_without_an_egg_info(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    assert importlib.metadata.version("torch-xla") == torch_xla.__version__
    assert list(importlib.metadata.distributions()) == []


def test_a_bare_import_gives_the_backend_and_the_usual_modules():
    run_python("""
import torch, torch_xla
torch_xla.debug.profiler.Trace, torch_xla.utils.utils.getenv_as, torch_xla.core.xla_env_vars.RANK
torch.distributed.init_process_group("xla", init_method="xla://")
""")


def test_reloading_the_package_hooks_nothing_twice():
    finders = list(sys.meta_path)
    importlib.reload(torch_xla)
    assert sys.meta_path == finders


def test_type_takes_back_its_names(device):
    like = torch.ones(1, dtype=torch.float64, device=device)
    for x in (torch.arange(3), torch.arange(3, device=device)):
        assert x.type(like.type()).type() == x.type(dtype=like.type()).type() == like.type()
        assert x.type("torch.FloatTensor").device.type == "cpu"
    with pytest.raises(ValueError, match="invalid type"):
        like.type("torch.xla.NoTensor")
    traced = torch.compile(lambda x: x.type(torch.int8) + 1, backend="eager", fullgraph=True)
    assert traced(torch.ones(1)).dtype == torch.int8


def test_a_storage_can_be_freed_and_grown_again(plan):
    def resize(x):
        y, storage = x[:2], x.untyped_storage()
        kept = storage.resize_(8).nbytes(), y + 1
        storage.resize_(0).resize_(16)
        return kept, x.fill_(3)

    assert_same_as_cpu(resize, torch.arange(4.0))


def test_a_freed_storage_cannot_be_read(device):
    x = torch.ones(4, device=device)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="does not fit its storage"):
        x.cpu()


def test_histc_counts_integers_as_cuda_does(device):
    experts = torch.tensor([0, 3, 3, 1], dtype=torch.int32, device=device)
    assert_close(torch.histc(experts, 4, 0, 3), torch.tensor([1, 1, 0, 2], dtype=torch.int32))


def test_a_loader_shows_what_it_wraps(device):
    inner = torch.utils.data.DataLoader(range(4), batch_size=2)
    loader = pl.MpDeviceLoader(inner, device)
    assert loader.dataset is inner.dataset and loader.batch_size == 2
    assert not hasattr(loader, "set_epoch") and not hasattr(loader, "_iterator")


def test_a_loader_that_tells_its_position_is_not_read_ahead(device):
    class Stateful:
        def __iter__(self):
            for self.position in range(50):
                yield torch.tensor(self.position), threading.get_ident()

        def state_dict(self):
            return self.position

    loader = pl.MpDeviceLoader(Stateful(), device)
    for position, thread in loader:
        assert (position.item(), thread) == (loader.state_dict(), threading.get_ident())


def test_a_step_trace_syncs_in_place_of_the_loader(device):
    for batch in pl.MpDeviceLoader([torch.ones(1)] * 3, device):
        with xp.StepTrace("step"):
            batch += 1
    assert met.counter_value("MarkStep") == 1 + 3


def test_max_different_graphs_counts_shapes_and_not_numbers(device):
    scale = torch_xla.compile(lambda x, k: x * k, name="scale", max_different_graphs=1)
    x = torch.ones(4, device=device)
    for k in range(3):
        assert_close(scale(x[k : k + 2], k + 0.5), torch.full((2,), k + 0.5))
    with pytest.raises(RuntimeError, match="`scale` has recorded 2 different graphs"):
        scale(x, 2.0)


def test_max_different_graphs_follows_a_block_through_a_loop(device):
    with pytest.raises(RuntimeError, match="max_different_graphs=2"):
        for size in (1, 1, 2, 3, 4):
            with torch_xla.compile(max_different_graphs=2):
                x = torch.ones(size, device=device)
    assert x.tolist() == [1, 1, 1]


def test_an_optimization_barrier_reaches_xla_and_keeps_gradients(device):
    x = torch.ones(3, device=device, requires_grad=True)
    with using_plan("xla"):
        y = x.exp()
        xm.optimization_barrier_([y])
        assert "optimization_barrier" in torch_xla._XLAC._get_xla_tensors_hlo([y])
        y.sum().backward()
        assert_close(x.grad, torch.ones(3).exp())


def test_scan(device):
    xs = {"x": torch.arange(6.0).reshape(3, 2).to(device)}
    total, ys = scan(lambda c, x: (c + x["x"], [c + x["x"], None]), 0, xs)
    assert_close((total, ys), (xs["x"].cpu().sum(0), [xs["x"].cpu().cumsum(0), None]))
    with pytest.raises(ValueError, match=r"lengths are \[2, 3\]"):
        scan(print, 0, [torch.ones(2), torch.ones(3)])
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).to(device)
    assert torch.equal(scan_layers(layers, xs["x"]), layers(xs["x"]))


def test_walking_nested_data():
    shared = [1.5, "text"]
    data = {"a": shared, "b": (shared, 2.5)}
    found = []
    xu.for_each_instance(data, lambda item: isinstance(item, float), found.append)
    assert found == [1.5, 2.5]
    result = xu.for_each_instance_rewrite(data, lambda item: isinstance(item, float), int)
    assert result == {"a": [1, "text"], "b": ([1, "text"], 2)} and result["a"] is result["b"][0]


def test_small_helpers(capsys):
    batches = xu.FnDataGenerator(torch.neg, 2, torch.ones, dims=[3], count=2)
    assert_close(list(batches), [(torch.ones(2, 3), -torch.ones(2, 3))] * len(batches))
    test_utils.mp_test(sys.exit)(0)
    with pytest.raises(AssertionError, match="ended with 3"):
        test_utils.mp_test(sys.exit)(3)
    assert xu.as_list(1) == [1] and xu.parallel_work(2, pow, [2, 3], [2, 2]) == [4, 9]
    with xu.TimedScope("Took "):
        pass
    assert capsys.readouterr().err.startswith("Took ")


def test_precision_is_remembered_and_said_to_be_moot(caplog):
    torch_xla.backends.set_mat_mul_precision("high")
    assert torch_xla.backends.get_mat_mul_precision() == "high"
    assert "highest precision" in caplog.text
    with pytest.raises(ValueError, match="Unknown precision 'low'"):
        torch_xla.backends.set_mat_mul_precision("low")


@pytest.mark.parametrize(
    "path",
    [
        "torch_xla._XLAC:_xla_custom_call",
        "torch_xla.core.xla_builder:call_jax",
        "torch_xla.experimental.custom_kernel:flash_attention",
    ],
)
def test_a_name_that_is_not_offered_imports_and_refuses(path):
    placeholder = importlib.metadata.EntryPoint("", path, "").load()
    with pytest.raises(NotImplementedError, match=f"{path.replace(':', '.')} is not supported"):
        placeholder()
