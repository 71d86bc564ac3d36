"""Logs to explain: real ones from `samples/`, made-up ones, and the ways in which people paste."""

import json
import re
import textwrap
from pathlib import Path

from torch_lazuli import pasted
from torch_xla._internal.metrics import _format_time

SAMPLES = Path(__file__).parent / "samples"


def sample(name):
    return (SAMPLES / f"{name}.txt").read_text()


def metric(name, count, seconds, over=None):
    rate = f"  Rate: {min(count, 1024) / over:.6g} / second\n" if over else ""
    total = _format_time(seconds * 1e9)
    return f"Metric: {name}\n  TotalSamples: {count}\n  Accumulator: {total}\n{rate}"


def counters(**values):
    names = {"reads": "aten::_local_scalar_dense", "nonzero": "aten::nonzero"}
    return "".join(f"Counter: {names.get(n, n)}\n  Value: {v}\n" for n, v in values.items() if v)


def short(steps, compiles=2, executions=None, pace=0.1, **more):
    """A short report. A compile takes 3 s, and an execution takes `pace`."""
    executions = executions or steps
    return (
        counters(CachedCompile=executions - compiles)
        + (metric("CompileTime", compiles, 3.0 * compiles) if compiles else "")
        + metric(
            "ExecuteTime", executions, pace * executions, over=pace * executions + 3 * compiles
        )
        + counters(MarkStep=steps, **more)
        + "\n"
    )


def frames(count, *stack):
    lines = [f"FRAME (count={count}):", *(f"  {frame}" for frame in stack), "", ""]
    return "".join(f"pt-xla-profiler: {line}\n" for line in lines)


# In the manner of release 1.12: former names, no barrier, and most of the time unaccounted for.
OLD_LOG = (
    metric("CompileTime", 12, 41.7, over=400)
    + metric("ExecuteTime", 200, 3.6, over=650)
    + metric("TransferFromServerTime", 210, 1.8, over=650)
    + metric("TransferToServerTime", 1500, 2.5, over=600)
    + counters(CachedCompile=188, CreateDataHandles=900, UncachedCompile=12, reads=110)
    + metric("XrtCompile", 11, 41.2, over=390)
    + "\n"
    + frames(110, 'Unlowered Op: "xla_cpu_fallback"')
    + frames(60, "train (gan/loop.py:31)", "call (site-packages/fire/core.py:6)", "main (cli.py:9)")
    + frames(30, "log (gan/copy (1).py:7)", "main (cli.py:9)")
    + frames(20, "log (gan/copy (1).py:7)", "main (cli.py:12)")
)


def prefixed(text, prefix):
    return "".join(prefix.format(n=n) + line for n, line in enumerate(text.splitlines(True)))


def part(text, start, stop):
    """The lines between two fractions of the text."""
    lines = text.splitlines(True)
    return "".join(lines[int(len(lines) * start) : int(len(lines) * stop)])


PASTES = {
    "prose": lambda t: (
        f"Hi! Metric: accuracy. Learning Rate: 0.1, Value: 3\n\n{t}\nThanks (a.py:1)"
    ),
    "fenced": lambda t: f"```text\n{t}```\n",
    "inline code": lambda t: f"Here it is: `{t.strip()}`",
    "quoted": lambda t: prefixed(t, "> "),
    "quoted in a quote": lambda t: prefixed(t, ">> "),
    "logging": lambda t: prefixed(t, "2024-03-01 10:15:{n:02},120 INFO (MainThread) train.py:88] "),
    "line numbers": lambda t: prefixed(t, "{n}: "),
    "torchrun": lambda t: prefixed(t, "[default0]:"),
    "prefix on one line": lambda t: f"[rank0]:I0301 {t}",
    "colours": lambda t: re.sub(r"(?m)^(.*?:)(.*)$", "\x1b[1;32m\\1\x1b[0m\\2", t),
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "cr": lambda t: t.replace("\n", "\r"),
    "double spaced": lambda t: t.replace("\n", "\n\n"),
    "no blank lines": lambda t: re.sub(r"\n+", "\n", t),
    "no indentation": lambda t: re.sub(r"(?m)^ +|(?<=:) +(?= )", "", t),
    "indented": lambda t: textwrap.indent(t, "\t"),
    "no-break spaces": lambda t: t.replace(" ", "\xa0"),
    "one line": lambda t: " ".join(t.split()),
    "markdown escapes": lambda t: t.replace("_", "\\_"),
    "repr": repr,
    "notebook": lambda t: json.dumps({"text": t.splitlines(True)}, indent=1),
    "progress bar": lambda t: re.sub(r"(?m)^(?=Metric)", " 3%|#  | 9/310 [00:01, 7.2it/s]", t),
    "twice": lambda t: t + t,
    "reply": lambda t: f"{t}\nOn Monday, you wrote:\n{prefixed(t, '> ')}",
    "part quoted after": lambda t: f"{t}\nThis looks odd:\n{prefixed(part(t, 0.3, 0.9), '> ')}",
    "start quoted after": lambda t: f"{t}\n{prefixed(part(t, 0, 0.4), '> ')}\nWhy?",
    "end quoted before": lambda t: f"{prefixed(part(t, 0.55, 1), '> ')}\nAll of it:\n\n{t}",
    "part quoted before": lambda t: f"{prefixed(part(t, 0, 0.2), '> ')}\nAll of it:\n\n{t}",
}


def explain(text):
    return pasted.explain(text)


def causes(text):
    return [finding.cause.value for finding in explain(text).findings]


def places(finding):
    return [(site.place, site.count) for site in finding.sites]


def gist(text):
    """All that should not depend on how a log was pasted."""
    diagnosis = explain(text)
    found = [(f.cause, f.count, f.seconds, places(f)) for f in diagnosis.findings]
    return found, diagnosis.seconds, diagnosis.time_split
