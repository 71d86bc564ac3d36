"""Reports are read as people paste and save them."""

import codecs

import pytest

from pasted.logs import OLD_LOG, PASTES, explain, gist, sample, short
from torch_lazuli.pasted import UnreadableError, reading, reports, units

LOGS = {
    "old": OLD_LOG,
    "growing": short(10, 10) + short(20, 20) + short(30, 30),
    **{name: sample(name) for name in ("healthy_trend", "reads_debug", "shapes_debug")},
}


@pytest.mark.parametrize("paste", PASTES)
def test_pasting_changes_nothing(paste):
    for name, text in LOGS.items():
        assert gist(PASTES[paste](text)) == gist(text), name


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (b"", "cp1252"),
    ],
)
def test_encodings(mark, encoding):
    text = OLD_LOG.replace("gan/", "caf\xe9/")
    assert reading.decode(mark + text.encode(encoding)) == text


def test_a_log_with_more_reports_than_are_kept(monkeypatch):
    monkeypatch.setattr(reports, "MOST_REPORTS", 7)
    assert gist(LOGS["growing"] * 5) == gist(LOGS["growing"])


def test_a_log_cut_anywhere_gives_no_wrong_time():
    for end in range(len(OLD_LOG)):
        try:
            findings = explain(OLD_LOG[:end]).findings
        except UnreadableError:
            continue
        for finding in findings:
            if finding.cause.value == "recompile":
                assert finding.seconds in (None, pytest.approx(41.7)), end


def test_a_quotation_cut_anywhere_changes_nothing():
    expected = gist(OLD_LOG)
    for end in range(len(OLD_LOG)):
        assert gist(f"{OLD_LOG}\nYou wrote:\n{OLD_LOG[:end]}") == expected, end


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("042.500us", 42.5e-6),
        ("002ms600.000us", 1.6e-3),
        ("01m08s608ms146.824us", 67.608146824),
        ("07m60s991ms747.685us", 419.990747685),
        ("02s1000ms700.000us", 1.9997),
        ("02d13h00m00s000ms000.000us", 37 * 3600),
        ("02s500ms000.000us", 2.5),
        ("191ms81.607us", 0.191081607),
        ("01s750ms000.000us", 1.75),  # Not rounded: that would have given 02s.
        ("01m08s608ms146.8", None),
        ("4.00B", None),
    ],
)
def test_times(text, seconds):
    assert units.seconds(text) == seconds
