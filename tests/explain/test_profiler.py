"""Traces for Perfetto, and what `torch.profiler` sees of the device."""

import itertools
import json
from collections import defaultdict

import pytest
import torch
from helpers import run_python, using_plan
from profiles import profiles_in

import torch_xla
import torch_xla.debug.profiler as xp


def work(device, size):
    x, y = (t.to(device) for t in torch.ones(2, size, size).unbind())
    with xp.Trace("forward"):
        ids = (x @ y).long()
        for _ in range(12):  # XLA runs so long a chain of integer ops faster than a loop does.
            ids = (ids * 31 + 7) & 255
        return ids


def assert_nested(spans):
    """Perfetto drops a span that overlaps another of its track without lying inside it."""
    tracks = defaultdict(list)
    for span in spans:
        start = round(span["ts"] * 1e3)
        tracks[span["tid"]].append((start, start + round(span["dur"] * 1e3)))
    for track in tracks.values():
        for (_, outer_end), (start, end) in itertools.combinations(track, 2):
            assert start >= outer_end or end <= outer_end


def test_a_trace_shows_each_stage_on_its_thread(device, tmp_path):
    with using_plan("wait"):
        xp.start_trace(tmp_path / "new")
        for step in range(3):
            with xp.StepTrace("train", step_num=step):
                y = work(device, 211)
            y.cpu()
        y.nonzero()
        path = xp.stop_trace()
    assert set((tmp_path / "new").iterdir()) == {path, tmp_path / "new/plugins"}
    events = json.loads(path.read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {(span["name"], threads[span["tid"]]) for span in spans} >= {
        ("train", "MainThread"),
        ("forward", "MainThread"),
        ("upload", "MainThread"),
        ("download", "MainThread"),
        ("aten::nonzero", "MainThread"),
        ("recording", "MainThread: recording"),
        ("compile", "compiler"),
        ("xla_region", "device"),
        ("aten::mm", "device"),
    }
    steps = [span["args"]["detail"] for span in spans if span["name"] == "train"]
    assert steps == [str({"step_num": step}) for step in range(3)]
    assert all(__file__ in span["args"]["detail"] for span in spans if span["name"] == "aten::mm")
    assert_nested(spans)


def test_one_trace_runs_at_a_time_and_each_gets_a_file(tmp_path):
    @xp.trace_me("count")
    def count(n):
        return n and count(n - 1)

    with pytest.raises(RuntimeError, match="No profile started"):
        xp.stop_trace()
    for _ in range(2):
        xp.start_trace(tmp_path)
        with pytest.raises(RuntimeError, match="Only one profile"):
            xp.start_trace(tmp_path)
        count(2)
        assert xp.stop_trace().read_text().count('"count"') == 3
    assert len(list(tmp_path.glob("*.trace.json"))) == len(profiles_in(tmp_path)) == 2


def test_a_failed_step_still_leaves_its_trace(device, tmp_path):
    xp.start_trace(tmp_path)
    torch.ones(2, device=device)[torch.ones(1, dtype=torch.long, device=device) * 7]
    with pytest.raises(IndexError):
        xp.stop_trace()
    assert len(list(tmp_path.glob("*.trace.json"))) == len(profiles_in(tmp_path)) == 1


def test_torch_profiler_sees_the_work_of_the_device(device):
    with using_plan("wait"), torch.profiler.profile() as profile:
        for _ in range(2):
            y = work(device, 223)
            torch_xla.sync()
    seen = {event.key: event for event in profile.key_averages()}
    for name in ("forward", "lazuli::step", "lazuli::aten::mm", "lazuli::xla_region"):
        assert seen[name].count == 2 and seen[name].cpu_time_total > 0
    assert y.is_xla and "lazuli::compile" in seen


def test_each_replica_traces_its_collectives_and_can_tell_who_is_late(tmp_path):
    code = f"""
        import time, torch, torch_xla
        import torch_xla.core.xla_model as xm
        import torch_xla.debug.profiler as xp
        import torch_xla.distributed.xla_multiprocessing as xmp

        def main(rank):
            xp.start_trace({str(tmp_path)!r})
            for _ in range(6):
                time.sleep(0.15 * rank)
                total = xm.all_reduce("sum", torch.ones(2, device="xla")) + 1
                torch_xla.sync(wait=True)
            xp.stop_trace()
            xm.master_print(torch_xla.lazuli.explain())

        xmp.spawn(main, nprocs=2, start_method="fork")
    """
    assert "The others wait for rank 1" in run_python(code).stdout
    traces = [path.read_text() for path in tmp_path.glob("*.trace.json")]
    assert [trace.count('"all_reduce(sum)"') for trace in traces] == [6, 6]
    assert any('"wait for rank 1"' in trace for trace in traces)
    first, second = profiles_in(tmp_path)
    assert first.parent == second.parent and second.name.endswith("_rank1.xplane.pb")
