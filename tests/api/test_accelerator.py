"""Code that is written for no device in particular."""

import time

import pytest
import torch
from helpers import assert_close, executions, run_python
from torch.utils import benchmark
from torch.utils.data import DataLoader, TensorDataset

import torch_xla.debug.metrics as met
import torch_xla.runtime as xr

accelerator = torch.accelerator


@pytest.fixture
def asked_for(monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", xr.device_type())
    yield accelerator.current_accelerator()
    torch.get_device_module.cache_clear()


def test_nothing_chooses_the_device_unless_it_is_asked_for():
    run_python(
        """
        import os, torch
        from torch.accelerator import current_accelerator, device_count, synchronize
        def choices():
            return current_accelerator(), torch.get_device_module(), torch.Stream, torch.Event
        before = choices()
        import torch_xla
        assert choices() == before

        os.environ["PJRT_DEVICE"] = "CPU"
        assert current_accelerator().type == "xla" and torch.get_device_module() is torch.xla
        assert device_count() == 2 and torch.accelerator.memory_allocated() == 0
        synchronize()
        assert not torch.xla.is_initialized()

        with torch.accelerator.device_index(1):
            assert torch.ones(1, device=current_accelerator()).device.index == 1
            stream = torch.Stream()
        assert torch.accelerator.current_device_index() == 0
        with stream:
            assert torch.accelerator.current_device_index() == 1
        torch.accelerator.set_device_index("xla:1")
        assert torch_xla.device().index == 1
        """,
        PJRT_DEVICE="",
        CPU_NUM_DEVICES="2",
    )


def test_the_accelerator_runs_and_measures_the_work(asked_for, plan):
    assert accelerator.is_available() and asked_for.type == "xla"
    assert torch.bfloat16 in accelerator.get_device_capability()["supported_dtypes"]
    accelerator.reset_peak_memory_stats()
    accelerator.reset_accumulated_memory_stats()
    before = accelerator.memory_allocated()
    x = torch.ones(1 << 20, device=asked_for)
    accelerator.synchronize()
    assert executions() == 1
    assert accelerator.max_memory_allocated() >= accelerator.memory_allocated() >= before + x.nbytes
    accelerator.empty_cache()
    free, total = accelerator.get_memory_info()
    assert 0 < free < total and accelerator.memory_reserved(0) >= x.nbytes
    with pytest.raises(IndexError, match="xla:9"):
        accelerator.set_device_index(9)


def test_streams_and_events_are_the_accelerators(asked_for):
    default, side = accelerator.current_stream(), torch.Stream(priority=-1)
    start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
    with side:
        assert accelerator.current_stream() == side != default
        start.record()
        x = torch.ones(4, device=asked_for) * 2
        end.record(side)
    end.synchronize()
    assert start.elapsed_time(end) > 0 and executions() == 1 and x.sum().item() == 8
    accelerator.set_stream(side)
    assert torch.xla.current_stream() == side
    accelerator.set_stream(default)

    class Named(torch.Stream):
        pass

    assert isinstance(side, torch.Stream) and isinstance(start, torch.Event)
    assert type(Named()) is Named and not isinstance(side, Named)
    assert torch.Stream("cpu").device.type == torch.Event("cpu").device.type == "cpu"
    assert issubclass(torch.xla.Stream, torch.Stream) and not issubclass(torch.Stream, Named)


@pytest.mark.parametrize("backend", ["inductor", "openxla"])
def test_compiled_code_works_with_the_accelerator(asked_for, backend):
    def step(x):
        y = x.sin() + torch.ones(4, device=accelerator.current_accelerator())
        done = torch.Event()
        done.record()
        done.wait()
        accelerator.synchronize()
        return y * 2 if torch.get_device_module(x.device) is torch.xla else y

    x = torch.randn(4, device=asked_for, requires_grad=True)
    assert_close(torch.compile(step, backend=backend)(x), (x.cpu().sin() + 1) * 2)


@pytest.mark.skipif(not hasattr(accelerator, "Graph"), reason="this torch has no such class")
def test_capturing_a_graph_names_the_alternative(asked_for):
    with pytest.raises(NotImplementedError, match=r"torch\.compile"):
        accelerator.Graph()


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="an index then means CUDA")
def test_a_bare_index_names_the_alternative(asked_for):
    with pytest.raises(RuntimeError, match=r'Write \.to\("xla:0"\)'):
        torch.nn.Linear(2, 2).to(0)


def test_a_loader_pins_its_batches(asked_for):
    data = torch.arange(8.0)
    for workers in (0, 1):
        loader = DataLoader(TensorDataset(data), 4, num_workers=workers, pin_memory=True)
        batches = [x for (x,) in loader]
        assert all(x.is_pinned() for x in batches)
        assert_close(torch.cat([x.to(asked_for, non_blocking=True) for x in batches]), data)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, 3).t().pin_memory(),
        lambda: torch.ones(3, 2, pin_memory=True),
        lambda: torch.tensor([[1.0] * 2] * 3, pin_memory=True),
        lambda: torch.ones_like(torch.empty(2, 3).t(), pin_memory=True),
    ],
)
def test_a_pinned_buffer_can_be_reused_at_once(make, plan, device):
    buffer = make()
    assert buffer.is_pinned() and buffer[1:].is_pinned() and buffer.pin_memory() is buffer
    x = buffer.to(device, non_blocking=True)
    buffer.zero_()
    buffer.copy_(x + 1, non_blocking=True)
    assert buffer.tolist() == [[2, 2]] * 3
    assert torch.cuda.is_available() or buffer.__dlpack_device__() == (1, 0)
    assert not (buffer.clone().is_pinned() or x.is_pinned())


@pytest.mark.parametrize("statement", ["x @ x.T", "y = x @ x.T  # A comment.", "forget(x)"])
def test_a_benchmark_computes_each_repetition_before_it_reads_the_clock(statement, plan, device):
    def forget(x):
        x @ x.T

    def steps_so_far():
        return (met.metric_data("ExecuteTime") or [0])[0]

    names = {"x": torch.randn(1024, 2).to(device), "forget": forget}
    timer = benchmark.Timer(statement, timer=steps_so_far, globals=names)
    timer.timeit(2)
    torch.xla.reset_peak_memory_stats()
    assert timer.timeit(5).mean == 1
    assert torch.xla.max_memory_allocated() - torch.xla.memory_allocated() > 4e6


def test_a_benchmark_of_the_cpu_is_left_alone(device):
    pending = torch.ones(2, device=device) * 2
    benchmark.Timer("x + 1", timer=time.perf_counter, globals={"x": torch.ones(2)}).timeit(5)
    assert executions() == 0 and pending.sum().item() == 4
