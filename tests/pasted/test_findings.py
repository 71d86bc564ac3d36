"""What `lazuli explain` makes of each kind of report."""

import runpy
import sys

import pytest
from helpers import using_plan, using_settings

from pasted.logs import (
    OLD_LOG,
    SAMPLES,
    causes,
    counters,
    explain,
    frames,
    metric,
    places,
    sample,
    short,
)
from torch_lazuli.pasted import UnreadableError


def said(text):
    return " ".join(str(explain(text)).split())


def without_metrics(text):
    return "".join(line for line in text.splitlines(True) if "Analysis" in line)


def test_an_old_log():
    diagnosis = explain(OLD_LOG)
    host, compiles, reads, barrier = diagnosis.findings
    assert diagnosis.seconds == pytest.approx(650, abs=0.01)
    assert host.seconds == pytest.approx(650 - 41.7 - 3.6 - 1.8 - 2.5, abs=0.01)
    assert "12 compiles cost 41.7 s against 3.6 s of execution" in compiles.summary
    assert "110 host reads come from two lines" in reads.summary
    assert places(reads) == [("gan/loop.py:31", 60), ("gan/copy (1).py:7", 50)]
    assert "no MarkStep" in barrier.summary


def test_the_oldest_reports_call_an_accumulator_a_counter():
    assert said(OLD_LOG.replace("Accumulator:", "Counter:")) == said(OLD_LOG)


@pytest.mark.parametrize("keep", [str, without_metrics])
@pytest.mark.parametrize(
    ("name", "cause", "line"),
    [("reads_debug", "early_read", 21), ("shapes_debug", "recompile", 27)],
)
def test_debug_output(name, cause, line, keep):
    (finding,) = explain(keep(sample(name))).findings
    assert (finding.cause.value, finding.count) == (cause, 12)
    assert places(finding) == [(f"project/train.py:{line}", 12)]


def test_a_fallback_is_not_taken_for_a_read():
    (finding,) = explain(sample("fallback_debug")).findings
    assert "aten::histc (12 times)" in finding.summary
    assert places(finding) == [("project/train.py:24", 12)]


@pytest.mark.parametrize("name", ["healthy", "healthy_trend"])
def test_nothing_is_wrong(name):
    assert "Nothing is wrong" in said(sample(name))


@pytest.mark.parametrize("report_every", ["12", "4"], ids=["full", "short"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("none", []),
        ("shapes", ["recompile"]),
        ("reads", ["early_read"]),
        ("fallback", ["fallback"]),
    ],
)
def test_lazulis_own_reports(fault, expected, report_every, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", fault, report_every])
    monkeypatch.setattr("torch.histc", lambda y, bins: y.i0())  # Lazuli lowers the script's own.
    with using_plan("xla" if fault == "shapes" else "auto"):
        runpy.run_path(str(SAMPLES / "train.py"))
    found = causes(capsys.readouterr().out)
    assert [cause for cause in found if cause != "host"] == expected  # The machine may be busy.


def test_lazulis_own_debug_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", "shapes", "99"])
    with using_settings(PT_XLA_DEBUG="1", LAZULI_PLAN="xla"):
        runpy.run_path(str(SAMPLES / "train.py"))
    (finding,) = explain(capsys.readouterr().err).findings
    assert places(finding) == [(f"{SAMPLES}/train.py:27", 12)]
    assert "267 -> 268" in finding.details[-1]


LAZULI = metric("ExecuteTime", 50, 5) + counters(UncachedCompile=2, XlaRegionsExecuted=9)
LONG_RUN = metric("ExecuteTime", 900, 30, over=55)
UPLOADS = metric("TransferToDeviceTime", 900, 40, over=60)
CASES = {
    "warm-up": (short(100), []),
    "a graph per step": (short(40, compiles=40), ["recompile"]),
    "cheap compiles in a long run": (short(1000, compiles=9), []),
    "costly compiles, and no trend": (short(100, compiles=12), ["recompile"]),
    "a few early compiles": (metric("CompileTime", 9, 20, over=21) + LONG_RUN, []),
    "many early compiles": (metric("CompileTime", 99, 20, over=21) + LONG_RUN, ["recompile"]),
    "costly compiles that stopped": (short(50, 12) + short(100, 12), []),
    "cheap compiles that go on": (short(20, 6, pace=9) + short(60, 12, pace=9), ["recompile"]),
    "a read after each barrier": (short(100, reads=100), []),
    "a read inside each step": (short(100, executions=200, reads=100), ["early_read"]),
    "many reads after each barrier": (short(100, reads=900), ["early_read"]),
    "reads at the start only": (short(5, 2, 95, reads=90) + short(50, 2, 140, reads=90), []),
    "a report, then warnings": (
        counters(MarkStep=2, nonzero=4) + "CompileTime too frequent: 3 counts during 4 steps",
        ["fallback"],
    ),
    "a rare fallback": (short(100, nonzero=2), []),
    "a fallback per step": (short(100, nonzero=100), ["fallback"]),
    "slow uploads": (UPLOADS + short(100), ["transfer"]),
    "slow downloads": (metric("TransferFromDeviceTime", 9, 40) + short(100), ["transfer"]),
    "waiting for results": (metric("TransferFromDeviceTime", 9, 9.5) + short(100), []),
    "a late replica": (metric("CollectiveWaitTime", 100, 8) + short(100), ["straggler"]),
    "Lazuli needs no barrier": (LAZULI, []),
    "nor does dynamo": (
        OLD_LOG.split("Counter: aten")[0] + counters(DynamoExtractCompiledGraph=1),
        ["host", "recompile", "early_read"],
    ),
    "cut before MarkStep's place": (
        OLD_LOG.split("Counter: Uncached")[0],
        ["host", "recompile", "early_read"],
    ),
    "replicas": (
        short(100, pace=0.1) + short(100, 60, pace=0.2) + short(100, pace=0.3),
        ["recompile"],
    ),
    "before and after a fix": (short(40, compiles=40) + short(30), []),
    "cleared between reports": (short(10, 8) + short(10, 0, pace=0.2) + short(10, 0), []),
}


@pytest.mark.parametrize("case", CASES)
def test_causes(case):
    text, expected = CASES[case]
    assert causes(text) == expected


def test_reports_are_cumulative():
    diagnosis = explain(short(12, 12) + short(24, 24) + short(36, 36))
    (finding,) = diagnosis.findings
    assert (finding.count, finding.seconds) == (36, 108)
    assert "24 more came between step 12 and step 36" in finding.details[0]
    assert [(step.number, step.compiles) for step in diagnosis.steps] == [
        (n, 12) for n in (12, 24, 36)
    ]
    assert [step.seconds for step in diagnosis.steps] == pytest.approx([3.1] * 3, rel=1e-4)


def test_cleared_reports_are_added_up():
    text = said(short(10, 2) + short(10, 0, pace=0.2) + short(10, 0, pace=0.3))
    assert "2 compiles cost 6.0 s against 6.0 s of execution" in text
    assert "added up" in text


def test_steps_that_slow_down_are_mentioned():
    text = "".join(short(10 * n, pace=0.1 * n) for n in range(1, 9))
    assert "Steps slow down" in said(text)


def test_the_last_report_may_be_cut_short():
    text = short(10, 3) + short(40, 33).split("Metric: ExecuteTime")[0]
    assert explain(text).findings[0].count == 33
    assert "cut short" in said(text)


def test_interleaved_replicas_are_told_apart():
    ranks = [short(40, 2), short(40, 40) + "\n\n"]
    rows = zip(*(text.splitlines() for text in ranks), strict=False)
    text = "".join(f"[rank{n}]: {line}\n" for row in rows for n, line in enumerate(row))
    assert "40 compiles cost 120 s against 4.0 s" in said(text)


def test_the_profilers_warnings_alone():
    text = "".join(
        f"pt-xla-profiler: CompileTime too frequent: {2 * n} counts during {n} steps\n"
        f"pt-xla-profiler: TransferFromServerTime too frequent: {n} counts during {n} steps\n"
        for n in range(11, 20)
    )
    assert [(f.cause.value, f.count) for f in explain(text).findings] == [
        ("recompile", 38),
        ("early_read", 19),
    ]
    slow = "pt-xla-profiler: CompileTime too slow: longest instance took 06m10s000ms000.000us. Pl"
    assert "One compile took 370 s" in said(slow)
    unlowered = "pt-xla-profiler: Op(s) not lowered: aten::_ctc_loss, aten::nonzero,  Please open"
    assert "XLA cannot compile aten::_ctc_loss and aten::nonzero." in said(unlowered)


def test_the_users_line_is_found_below_libraries():
    stack = [
        "clip (/v/site-packages/torch/nn/utils/clip_grad.py:5)",
        "step (/v/site-packages/trainer/loop.py:70)",
        "run (/usr/lib/python3.10/threading.py:9)",
        "<module> (/home/a/fit.py:3)",
    ]
    (site,) = explain(frames(9, *stack)).findings[0].sites
    assert (site.place, site.note) == ("/home/a/fit.py:3", "through trainer/loop.py:70")


def test_reads_and_fallbacks_get_their_own_lines():
    text = short(50, executions=200, reads=50, nonzero=100)
    fallback, reads = explain(text + frames(50, "f (a.py:1)") + frames(100, "g (a.py:2)")).findings
    assert (places(reads), places(fallback)) == ([("a.py:1", 50)], [("a.py:2", 100)])


def test_a_fragment_does_not_pass_for_a_healthy_run():
    assert "too little of a run" in said(metric("CompileTime", 2, 1.2))


@pytest.mark.parametrize(
    "text", ["", "What is the Compilation Cause (train.py:3)?", "Counter: visitors\n  Value: 12\n"]
)
def test_text_without_a_report(text):
    with pytest.raises(UnreadableError, match="No report was found"):
        explain(text)
