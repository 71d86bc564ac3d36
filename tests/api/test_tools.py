"""PyTorch/XLA's small modules for debugging and for scripts' own housekeeping."""

import gc
import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_close, compiles, using_plan

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr
import torch_xla.utils.utils as xu
from torch_xla.debug import frame_parser_util, graph_saver, metrics_saver
from torch_xla.debug import metrics_compare_utils as mcu
from torch_xla.debug import model_comparator as mc
from torch_xla.experimental import callback, deprecation
from torch_xla.utils.checkpoint_tagger import CheckpointTagger
from torch_xla.utils.closures import AsyncClosureHandler
from torch_xla.utils.keyd_queue import KeydQueue, Queue


def test_compile_options_reach_xla_until_they_are_cleared(device, tmp_path):
    def step():
        met.clear_all()
        assert (torch.ones(1231).to(device) * 3).sum().item() == 3693
        return compiles()

    with using_plan("xla"):
        step()
        before = xr.get_num_cached_compilation_graph()
        try:
            torch_xla.set_custom_compile_options({"xla_dump_to": tmp_path})
            with pytest.raises(RuntimeError, match="xla_no_such_flag"):
                torch_xla.compile(step, custom_compile_options={"xla_no_such_flag": True})
            assert (step(), step()) == (1, 0)
        finally:
            torch_xla.set_custom_compile_options({})
        assert any("f32[1231]" in dump.read_text() for dump in tmp_path.glob("*optimizations.txt"))
        assert xr.get_num_cached_compilation_graph() == before + 1
        assert step() == 0


@pytest.mark.parametrize(
    ("kind", "text"), [("text", "aten::tanh"), ("dot", "digraph"), ("hlo", "stablehlo.tanh")]
)
def test_a_pending_graph_is_saved(kind, text, device, tmp_path, monkeypatch):
    monkeypatch.setenv("SAVE_GRAPH_FMT", kind)
    for _ in range(2):
        graph_saver.save_tensors_graph(tmp_path, "loss", [torch.ones(2).to(device).tanh()])
    assert [text in file.read_text() for file in tmp_path.glob(f"loss-*.{kind}")] == [True, True]


def test_a_report_is_saved_and_compared_with_earlier_ones(device, tmp_path):
    def report(steps):
        met.clear_all()
        for _ in range(steps):
            total = torch.ones(250_000).to(device).sum()
            torch_xla.sync(wait=True)
        return total, met.metrics_report()

    earlier = mcu.get_data_points_from_metrics_reports([report(steps)[1] for steps in (1, 3)])
    assert earlier["MarkStep__Value"] == [1, 3]
    assert earlier["OutboundData__Accumulator_mb"] == pytest.approx([1, 3], rel=0.05)
    assert "MarkStep" not in mcu.compare_metrics(earlier, report(4)[1])
    report(5)[0].item()
    metrics_saver.save_metrics(tmp_path / "metrics")
    complaints = mcu.compare_metrics(earlier, (tmp_path / "metrics").read_text())
    assert "MarkStep__Value failed" in complaints
    assert "new aten counter: aten::_local_scalar_dense" in complaints


def test_two_runs_are_compared(device, tmp_path):
    x = torch.tensor([[1.0, float("nan")], [3.0, 4.0]])
    try:
        for name, y in [("a", x), ("b", x.to(device)), ("c", x.to(device).clamp(max=3))]:
            mc.configure(tmp_path / name)
            assert mc.save("hidden", y, step=1) is y
        mc.save(None, x)
    finally:
        mc.configure(None)
    assert mc.compare(tmp_path / "a", tmp_path / "b") == ""
    report = mc.compare(tmp_path / "a", tmp_path / "c").splitlines()
    assert len(report) == 3 and "[1, 1]: 4.0 vs. 3.0" in report[1] and "not in" in report[2]
    with pytest.raises(NotADirectoryError):
        mc.compare(tmp_path / "a", tmp_path / "typo")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_stacks_of_fallbacks_are_counted(encoding, tmp_path, caplog):
    entry = "[TAG aten::{} From Thread 7]\r\nPython Frames:\r\n train (/a/b.py:12)\r\n\r\n"
    text = "".join(map(entry.format, ["svd", "nonzero", "svd"]))
    (tmp_path / "frames").write_bytes(text.encode(encoding))
    frame_parser_util.process_frames(tmp_path / "frames")
    assert '(count=2):\nUnlowered Op: "aten::svd"\nPython Frames:\n train (/a/b.py' in caplog.text


def test_a_callback_comes_when_the_tensor_is_ready(device):
    x, seen, is_called = torch.ones(3).to(device) * 2, [], threading.Event()
    callback.on_ready_callback(x, lambda ready: (seen.append(ready.tolist()), is_called.set()))
    assert is_called.wait(60) and seen == [[2, 2, 2]]
    assert callback.on_ready_event(x + 1).wait(60)
    with pytest.raises(ValueError, match='not on "cpu"'):
        callback.on_ready_event(torch.ones(1))


def test_a_deprecated_name_warns_once(caplog):
    old = deprecation.deprecated(sys.modules[__name__], abs, "magnitude")
    with caplog.at_level(logging.WARNING):
        assert (old(-1), old(-2)) == (1, 2)
    assert caplog.text.count("magnitude is deprecated. Use builtins.abs") == 1


def test_a_checkpoint_is_removed_with_its_last_tag():
    removed = []
    tagger = CheckpointTagger(removed.append)
    for tag, path in [("best", "1"), ("last", "1"), ("last", "2"), ("last", "2")]:
        tagger.tag(tag, path)
    assert removed == []
    CheckpointTagger.load_from_json(tagger.save_to_json(), removed.append).tag("best", "2")
    assert removed == ["1"]


def test_closures_run_in_order_and_a_failure_is_raised_later():
    handler, seen = AsyncClosureHandler(max_queue_size=1), []
    handler.run_all([lambda: seen.append(1), lambda: seen.append(2), lambda: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        handler.run(int)
    assert seen == [1, 2]


def test_queues_hand_over_until_they_are_closed():
    plain, keyed = Queue(maxsize=1), KeydQueue(maxsize=1)

    def produce():
        for i in range(3):
            plain.put(i)
        plain.close_write()
        for key in "ab":
            keyed.put(key, key.upper())
        keyed.close_write()

    with ThreadPoolExecutor() as pool:
        pool.submit(produce)
        assert list(iter(plain.get, None)) == [0, 1, 2]
        assert [keyed.get(key) for key in "bac"] == ["B", "A", None]


def test_shared_storage_is_reported(device):
    x = torch.ones(4, device=device)
    xm.check_view_sharing({"a": x, "again": [x], "other": x.clone()})
    with pytest.raises(RuntimeError, match="sharing a view"):
        xm.check_view_sharing({"a": x, "b": [x[1:]]})


def test_small_helpers():
    nest = [(1, 2), (3, 4), (5, 6)]
    assert (xu.shape(nest), xu.flatten_nested_tuple(nest)) == ([3, 2], (1, 2, 3, 4, 5, 6))
    with pytest.raises(ValueError, match="different shapes"):
        xu.shape([[1], [2, 3]])
    assert len(set(xu.get_free_tcp_ports(3))) == 3
    lazy = xu.LazyProperty(list)
    assert lazy.value is lazy.value
    folder = xu.TmpFolder()
    assert os.path.isdir(name := folder.name)
    del folder
    gc.collect()
    assert not os.path.exists(name)
    assert_close(xu.timed(lambda: torch.ones(1), printfn=xu.null_print), torch.ones(1))
