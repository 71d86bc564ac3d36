"""Streams, events and memory statistics of the device module."""

import time

import pytest
import torch
from helpers import executions

import torch_xla

MIB = 1 << 20


def slow_work(x):
    for _ in range(8):
        x = (x @ x).tanh()
    return x


def test_the_module_has_what_the_cpus_has():
    wanted = {"Event", "Stream", "StreamContext", "current_stream", "set_device", "stream"}
    assert wanted <= set(dir(torch.cpu)) & set(dir(torch.get_device_module("xla")))
    assert torch.xla.get_device_name(0) == torch_xla._lazuli.device_kind()


def test_a_stream_is_current_inside_its_context(device):
    default, side, other = torch.xla.current_stream(), torch.xla.Stream(), torch.xla.Stream(device)
    assert default == torch.xla.default_stream() and default.device == side.device == device
    assert len({default, side, other}) == 3 and isinstance(side, torch.Stream)
    with torch.xla.stream(side), torch.xla.stream(None):
        with other as entered:
            assert torch.xla.current_stream() == entered == other
        assert torch.xla.current_stream() == side
    assert torch.xla.current_stream() == default


def test_a_stream_of_another_device_is_refused():
    with pytest.raises(ValueError, match="XLA device"):
        torch.xla.Stream("cpu")
    with pytest.raises(ValueError, match="XLA device"):
        torch.xla.set_stream(torch.Stream("cpu"))
    with pytest.raises(IndexError, match="xla:9"):
        torch.xla.Stream(9)


def test_waits_between_streams_leave_the_step_whole(plan, device):
    main, side = torch.xla.current_stream(), torch.xla.Stream(priority=-1)
    x = torch.ones(4, device=device) * 2
    side.wait_stream(main)
    with torch.xla.stream(side):
        y = x + 1
        x.record_stream(side)
        done = side.record_event()
    main.wait_event(done)
    done.wait()
    assert isinstance(done, torch.xla.Event) and not isinstance(torch.Event("cpu"), torch.xla.Event)
    assert (y * x).tolist() == [6] * 4 and executions() == 1


@pytest.mark.parametrize("make", [lambda: torch.xla.Stream().record_event(), torch.xla.Stream])
def test_polling_launches_the_work(make, plan, device):
    x = torch.ones(4, device=device) * 2
    marker = make()
    while not marker.query():
        time.sleep(0.001)
    assert executions() == 1 and x.tolist() == [2] * 4


@pytest.mark.parametrize("make", [lambda: torch.xla.Stream().record_event(), torch.xla.Stream])
def test_synchronizing_raises_the_works_error(make, device):
    x = torch.ones(4, device=device)[torch.ones(1, device=device).long() * 9]
    with pytest.raises(IndexError, match="out of bounds"):
        make().synchronize()
    del x


@pytest.mark.parametrize("make", [torch.xla.Event, lambda **options: torch.Event("xla", **options)])
def test_events_time_the_work_between_them(make, plan, device):
    start, middle, end = (make(enable_timing=True) for _ in range(3))
    x = torch.randn(384, 384, device=device)
    began = time.perf_counter()
    start.record()
    x = slow_work(x)
    middle.record()
    end.record()
    torch.xla.synchronize()
    wall = 1e3 * (time.perf_counter() - began)
    time.sleep(0.02)  # It is the device's time, not that of asking.
    busy = torch_xla.debug.metrics.metric_data("ExecuteTime")[2][-1][1] / 1e6
    assert busy / 2 < start.elapsed_time(middle) <= start.elapsed_time(end) <= wall


def test_timing_needs_events_that_are_made_for_it():
    start, end = torch.xla.Event(), torch.xla.Event()
    assert start.query()
    start.record()
    end.record()
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(end)


def test_memory_statistics_follow_tensors(plan, device):
    torch.xla.reset_peak_memory_stats()
    before = torch.xla.memory_allocated()
    x = torch.ones(4 * MIB, device=device)
    assert torch.xla.memory_allocated(device) - before == pytest.approx(16 * MIB, rel=0.01)
    assert torch.xla.memory_reserved() >= torch.xla.memory_allocated()
    del x
    assert torch.xla.memory_allocated() - before < MIB
    assert torch.xla.max_memory_reserved() >= torch.xla.max_memory_allocated() >= before + 16 * MIB

    torch.xla.reset_peak_memory_stats()
    assert torch.xla.max_memory_allocated() - before < MIB
    free, total = torch.xla.mem_get_info()
    assert 0 < free <= total and "allocated_bytes" in torch.xla.memory_summary()


def test_emptying_the_cache_gives_memory_back(device):
    kept, dropped = torch.ones(MIB, device=device), torch.ones(16 * MIB, device=device)
    before = torch.xla.memory_reserved()
    del dropped
    torch.xla.empty_cache()
    assert torch.xla.memory_reserved() < before - 56 * MIB and kept.sum().item() == MIB
