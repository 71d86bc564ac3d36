"""Fuzzes the reader of pasted reports. LAZULI_TEST_EXAMPLES sets a longer, unseeded run."""

import json
import os
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pasted.logs import OLD_LOG, PASTES, counters, gist, metric, sample, short
from torch_lazuli import pasted, render
from torch_lazuli.pasted import reading, units
from torch_xla._internal.metrics import _format_time

EXAMPLES = int(os.environ.get("LAZULI_TEST_EXAMPLES", 0))
fuzz = settings(
    max_examples=EXAMPLES or 100,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
LOGS = [OLD_LOG, sample("shapes_trend"), sample("fallback_debug")[:2500], sample("healthy")]
TIMES = ["CompileTime", "ExecuteTime", "TransferToDeviceTime", "TransferFromServerTime"]
COUNTERS = ["MarkStep", "CachedCompile", "UncachedCompile", "CreateDataHandles", "reads", "nonzero"]
PIECES = ["\x1b]0;x\x07", "\x9b2J", "\u202e", "<script>", "9" * 30, "\u0663", "nan", "1e-99", "0"]
PIECES += ["(", ")", "\n", "\n\n", "> ", "[rank1]: ", "\\n", "[MetricsData; step=3]"]
PIECES += [line for log in LOGS[:3] for line in log.splitlines(True)]

counts = st.sampled_from([0, 1, 2, 6, 50, 1024, 5000, 10**17])
seconds = st.sampled_from([0, 1e-9, 0.5, 30, 1e4, 1e9])
entries = st.one_of(
    st.builds(metric, st.sampled_from(TIMES), counts, seconds, seconds),
    st.builds("Counter: {}\n  Value: 0\n".format, st.sampled_from(COUNTERS)),
    st.builds(lambda name, n: counters(**{name: n}), st.sampled_from(COUNTERS), counts),
    st.builds("CompileTime too frequent: {} counts during {} steps\n".format, counts, counts),
    st.sampled_from(PIECES),
)


@st.composite
def damaged_logs(draw):
    text = draw(st.sampled_from(LOGS))
    for _ in range(draw(st.integers(1, 8))):
        start = draw(st.integers(0, len(text)))
        removed = draw(st.sampled_from([0, 1, 5, 200, 10_000]))
        text = text[:start] + draw(entries | st.text(max_size=5)) + text[start + removed :]
    return text


def check(text):
    """It is refused, or gives sound figures in every format."""
    try:
        diagnosis = pasted.explain(text)
    except pasted.UnreadableError:
        return
    data = json.loads(render.as_json(diagnosis))
    figures = [each["seconds"] or 0 for key in ("findings", "steps", "lines") for each in data[key]]
    assert all(figure >= 0 for figure in [*figures, *data["time_split"].values()])
    page = render.as_html(diagnosis)
    assert not CONTROL.search(f"{diagnosis}{page}")
    assert b"<script" not in page.encode()


@fuzz
@given(damaged_logs())
def test_damaged_logs(text):
    check(text)


@fuzz
@given(st.lists(entries, max_size=30).map("".join))
def test_any_figures(text):
    check(text)


@fuzz
@given(st.binary(max_size=20), st.sampled_from(["utf-8", "utf-16", "utf-16-be"]), st.binary())
def test_any_bytes(before, encoding, after):
    check(reading.decode(before + OLD_LOG.encode(encoding) + after))


@fuzz
@given(st.integers(1, 10**15).filter(lambda nanoseconds: nanoseconds % 500_000))
def test_times_are_read_as_they_were_written(nanoseconds):
    """An exact half is left out: rounding to even makes 1.5 ms and 2.5 ms read alike."""
    assert round(units.seconds(_format_time(nanoseconds)) * 1e9) == nanoseconds


@fuzz
@given(
    st.lists(
        st.tuples(st.integers(5, 90), st.integers(0, 5), st.integers(0, 200)),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(sorted(PASTES)),
)
def test_pasting_changes_no_run(intervals, paste):
    text, steps, compiles, reads = "", 0, 1, 0
    for more_steps, more_compiles, more_reads in intervals:
        steps, compiles, reads = steps + more_steps, compiles + more_compiles, reads + more_reads
        text += short(steps, compiles, steps + reads + 1, reads=reads)
    assert gist(PASTES[paste](text)) == gist(text)
