"""`explain()` and `lazuli run`: each planted fault is found at its line, and healthy loops pass."""

import json
import runpy
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import using_plan

import torch_xla
from torch_lazuli.diagnosis import Activity, Cause
from torch_lazuli.live import causes
from torch_lazuli.live.figures import Figures, Tallies, Tally
from torch_xla import _lazuli
from torch_xla._internal import figures as _figures
from torch_xla.lazuli import explain

PLANTED = Path(__file__).parent / "planted"
SCRIPTS = sorted(path for path in PLANTED.glob("*_*.py"))
WORKLOADS = runpy.run_path(str(PLANTED.parents[2] / "benchmarks" / "workloads.py"))


def planted_place(script):
    lines = script.read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith("# planted"))
    return str(script), number


def lazuli_run(*arguments):
    command = [sys.executable, "-m", "torch_lazuli", "run", "--json", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    output, errors = process.communicate(timeout=300)
    return json.loads(output), errors


def counts(cost):
    return Figures.from_dict(_figures.current()).tallies.of(cost).times


@pytest.mark.parametrize(
    "script", [s for s in SCRIPTS if "straggler" not in s.name], ids=lambda script: script.stem
)
def test_the_top_finding_is_the_planted_one(script, monkeypatch):
    monkeypatch.syspath_prepend(PLANTED)
    with using_plan("xla" if script.stem == "recompile_sequence_length" else "auto"):
        runpy.run_path(str(script))
        top = explain().findings[0]
    assert script.stem.startswith(top.cause.value)
    assert (top.sites[0].file, top.sites[0].line) == planted_place(script)
    assert top.sites[0].source.endswith("# planted")
    assert top.count >= 25


def test_a_new_size_that_is_not_compiled_is_no_recompile(monkeypatch):
    monkeypatch.syspath_prepend(PLANTED)
    runpy.run_path(str(PLANTED / "recompile_sequence_length.py"))
    diagnosis = explain()
    assert diagnosis.findings == []
    assert sum(step.compiles for step in diagnosis.steps) <= 3


def test_a_straggler_is_named_with_the_line_that_delays_it():
    script = PLANTED / "straggler_busy_rank.py"
    process = lazuli_run(script)
    report, errors = finish(process)
    assert process.returncode == 0, errors
    top = report["findings"][0]
    assert top["cause"] == "straggler" and "rank 1" in top["summary"]
    assert (top["sites"][0]["file"], top["sites"][0]["line"]) == planted_place(script)
    assert "optimizer_step" in top["sites"][-1]["source"]


@pytest.mark.parametrize("name", [n for n in WORKLOADS if n.endswith(("_train", "_decode"))])
def test_a_benchmark_workload_raises_no_alarm(name, device):
    step = WORKLOADS[name](device)
    for _ in range(4 if name in ("resnet18_train", "gpt_train") else 12):
        loss = step()
    loss.item()
    diagnosis = explain()
    assert diagnosis.findings == []
    assert len(diagnosis.steps) >= 4
    assert "Nothing is wrong" in str(diagnosis)


def change_length(x, step):
    part = x[:, : 37 + 4 * step]
    return part * 2


def change_count(x, step):
    return x.topk(step + 1).values


def change_dtype(x, step):
    return x.new_ones(2, dtype=[torch.int8, torch.int16, torch.int32, torch.int64][step % 4]) * 2


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (change_length, "dim 1 of this input: 37 -> 41"),
        (change_count, "argument `k` of aten::topk: 1 -> 2"),
        (change_dtype, "dtype of this input of aten::fill_: int8 -> int16"),
    ],
)
def test_a_recompile_says_what_changed(function, change, device):
    x = torch.ones(2, 99).to(device)
    with using_plan("aten"):
        for step in range(6):
            kept = function(x, step)
            torch_xla.sync()
        (finding,) = explain().findings
    assert kept.is_xla and change in finding.summary
    assert finding.sites[0].line == function.__code__.co_firstlineno + 1


def test_a_recompile_is_charged_with_the_wait_for_its_compile(device):
    with using_plan("xla"):
        for length in (1237, 1241, 1245, 1249):
            torch.ones(2, length).to(device).tanh().sum().item()
            torch_xla.sync()
        diagnosis = explain()
    (finding,) = diagnosis.findings
    assert "dim 1 of this input: 1237 -> 1241" in finding.summary
    assert 0 < diagnosis.time_split[Activity.COMPILES] / 10 < finding.seconds
    assert [step.compiles for step in diagnosis.steps] == [1, 1, 1, 1]


@pytest.mark.parametrize("syncs", [False, True])
@pytest.mark.parametrize(("position", "early"), [(0, 6), (1, 6), (2, 0)])
def test_a_read_is_early_unless_it_follows_the_update(position, early, syncs, device):
    model = torch.nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(6):
        loss = model(torch.ones(4).to(device)).sum()
        for i, stage in enumerate((loss.backward, optimizer.step, optimizer.zero_grad)):
            if i == position:
                loss.item()
            stage()
        if syncs:
            torch_xla.sync()
    torch_xla.sync()
    assert counts("early_read") == early
    assert len(explain().steps) == 6


@pytest.mark.parametrize("syncs", [False, True])
def test_the_reads_after_an_update_are_one_pause(syncs, device):
    model = torch.nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(6):
        loss = model(torch.ones(4).to(device)).sum()
        loss.backward()
        optimizer.step()
        if syncs:
            torch_xla.sync()
        (loss / 2).item(), model.weight.norm().cpu()
    assert counts("pause") == 5  # The last holds up no step.


@pytest.mark.parametrize(("share", "found"), [(0.1, []), (0.4, [(Cause.EARLY_READ, 7)])])
def test_a_read_after_the_update_is_found_if_it_costs_much(share, found):
    pauses = Tally("pause", "train.py:7", "", 100, share, 0, share / 100, 0, 99, ())
    figures = Figures(0, 1.0, 0.01, 0.5, Tallies([pauses]), [(1, 0.01, 0)] * 100)
    assert [(f.cause, f.sites[0].line) for f in causes.find(figures)] == found


def test_layers_that_are_skipped_are_no_change_of_shape(monkeypatch):
    monkeypatch.syspath_prepend(PLANTED)
    runpy.run_path(str(PLANTED / "recompile_layer_dropping.py"))
    (finding,) = explain().findings
    assert "skips a layer" in finding.fix


def test_a_tensor_that_grows_is_named_as_the_cause_of_recompiles(device):
    with using_plan("xla"):
        cache = torch.ones(1, 1249).to(device)
        for _ in range(6):
            cache = torch.cat([cache, cache[-1:] * 2])
            torch_xla.sync()
        (finding,) = explain().findings
    assert finding.cause == Cause.RECOMPILE and "static cache" in finding.fix
    assert finding.sites[0].source.startswith("cache = torch.cat")


def test_a_tensor_that_grows_within_one_graph_is_found(device):
    cache, row = torch.ones(2, 1, 4096).to(device)
    for _ in range(201):
        cache = torch.cat([cache, row])
    torch_xla.sync(wait=True)
    assert counts("growth") == 200


def test_a_dense_block_and_a_sliding_window_are_no_growth(device):
    window = torch.ones(4, 2).to(device)
    for batch in range(1, 20):
        x = torch.ones(batch, 2).to(device)
        for _ in range(12):
            x = torch.cat([x, x[:, -2:].tanh()], 1)
        window = torch.cat([window[1:], x[:1, :2]])
        torch_xla.sync()
    assert counts("growth") == 0


def test_a_prefix_before_inputs_that_lengthen_is_no_growth(device):
    token = torch.ones(1, 1, 8).to(device)
    for length in range(1, 20):
        hidden = torch.cat([token, torch.ones(1, length, 8).to(device)], 1).tanh()
        torch_xla.sync()
    assert counts("growth") == 0
    for _ in range(20):
        hidden = torch.cat([token, hidden], 1).tanh()
        torch_xla.sync()
    assert counts("growth") == 20


def test_validation_may_read_once_per_batch(device):
    model = torch.nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters())
    x, y = torch.ones(2, 4).to(device), torch.zeros(2, dtype=torch.long).to(device)
    for epoch in range(4):
        for _ in range(5):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        with torch.set_grad_enabled(epoch % 2 == 0):
            for _ in range(5):
                (model(x).argmax(1) == y).sum().item()
    assert counts("early_read") == 0
    assert counts("extra_read") <= 2 < counts("closing_read")  # It takes a batch to see a loop.


def test_time_on_the_host_is_no_loader_s_fault(device):
    x = torch.ones(4).to(device)
    for _ in range(6):
        x = x * 2
        torch_xla.sync(wait=True)
        time.sleep(0.1)
    assert [finding.cause for finding in explain().findings] == [Cause.HOST]


def test_the_time_split_and_the_lines_tell_xla_from_libraries(device):
    with using_plan("wait"):
        x = torch.ones(300, 300).to(device)
        ids = torch.arange(90_001).to(device)
        for _ in range(4):
            y = x @ x
            for _ in range(12):
                ids = (ids * 31 + 7) & 255
            torch_xla.sync(wait=True)
        diagnosis = explain()
    split = diagnosis.time_split
    assert min(split[Activity.XLA], split[Activity.LIBRARIES], split[Activity.COMPILES]) > 0
    notes = {site.source: site.note for site in diagnosis.lines}
    assert notes["y = x @ x"] == "mostly libraries: aten::mm"
    assert notes["ids = (ids * 31 + 7) & 255"] == "mostly XLA"
    assert y[0, 0].item() == 300


def test_a_library_s_line_is_given_with_the_user_s(device):
    source = "def read(x):\n    return x.item()\n"
    library = {"__name__": "vendor"}
    exec(compile(source, "/lib/site-packages/vendor.py", "exec"), library)
    library["read"](torch.ones(1, device=device))
    (site,) = Figures.from_dict(_figures.current()).tallies.of("download").sites()
    assert (site.file, site.note) == (__file__, "in /lib/site-packages/vendor.py:2")


def test_a_long_run_keeps_a_bounded_number_of_steps_until_it_is_reset(device):
    x = torch.ones(1, device=device)
    for _ in range(5000):
        x.neg_()
        _lazuli.launch()
    _lazuli.wait()
    steps = explain(reset=True).steps
    assert len(steps) <= 2048 and steps[-1].number == 5000
    assert explain().steps == ()


LOOP = """
    import os, sys, time, torch, torch_xla
    print(sys.argv[1:], __name__)
    for rank in range(1, 11):
        kept = torch.ones([2] * rank).to("xla") * 2
        torch_xla.sync()
"""


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit(3)", 3, "['--json', 'a b'] __main__"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("time.sleep(2); os.kill(os.getpid(), 9)", 137, ""),
    ],
)
def test_run_diagnoses_a_script_however_it_ends(ending, status, message, tmp_path):
    (script := tmp_path / "loop.py").write_text(textwrap.dedent(LOOP) + ending)
    process = lazuli_run(script, "--json", "a b")
    report, errors = finish(process)
    assert process.returncode == status and message in errors
    assert report["findings"][0]["cause"] == "recompile"


def test_run_passes_on_a_signal_and_still_reports(tmp_path):
    ending = "print('ready', flush=True); time.sleep(300)"
    (script := tmp_path / "loop.py").write_text(textwrap.dedent(LOOP) + ending)
    command = [sys.executable, "-m", "torch_lazuli", "run", script]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # Background jobs ignore it.
    ) as process:
        assert "ready\n" in process.stdout
        process.send_signal(signal.SIGINT)
        assert "Recompiles" in process.stdout.read()
        assert "KeyboardInterrupt" in process.stderr.read()
    assert process.returncode == 130


def test_run_says_when_the_device_was_not_used():
    report, _ = finish(lazuli_run("-m", "this"))
    assert report["overview"] == ['Nothing has run on device "xla".']
