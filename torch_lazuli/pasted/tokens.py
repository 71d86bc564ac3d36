"""Finds the pieces of reports in any text.

Pieces are found by their keywords, and not by their place in a line. That is what makes quotes,
log prefixes, prose, and lost indentation or line breaks harmless. Every repetition in the patterns
is bounded, so the time is linear in the length of the text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_GAP = r"[\s*`]{0,40}"  # With Markdown's emphasis.
_NAME = r"[A-Za-z_](?:[\w.:/-]{0,200}\w)?"
_COUNT = r"[0-9]{1,18}(?![0-9])"
_VALUE = r"[0-9][0-9A-Za-z.,]{0,40}"
_PATTERNS = (
    # A metrics report. Until 2019 an accumulator was called a counter.
    rf"Metric:{_GAP}(?P<metric>{_NAME})",
    rf"Counter:{_GAP}(?:(?P<counter>{_NAME})|(?P<old_total>{_VALUE}))",
    rf"TotalSamples:{_GAP}(?P<samples>{_COUNT})",
    rf"Accumulator:{_GAP}(?P<total>{_VALUE})",
    rf"Value(?::{_GAP}(?P<value>{_COUNT})|(?P<unused_rate>Rate:))",
    rf"Rate:{_GAP}(?P<rate>[0-9]{{1,18}}(?:[.,][0-9]{{1,18}})?(?:e[-+][0-9]{{1,2}})?)\s{{0,4}}/",
    r"Mean(?P<unused_mean>:)",
    r"StdDev(?P<unused_deviation>:)",
    r"Percentiles(?P<unused_percentiles>:)",
    rf"99%=(?P<slowest>{_VALUE})",
    rf"MetricsData;\sstep=(?P<new_report>{_COUNT})",
    # The warnings of pt-xla-profiler, and its summary of frames.
    rf"Time\stoo\sfrequent:?\s(?P<frequency>{_COUNT}\s(?:counts\sduring|in)\s{_COUNT})\sstep",
    rf"Time\stoo\sslow:\slongest\sinstance\stook\s(?P<longest>{_VALUE})",
    r"Op\(s\)\snot\slowered:(?P<unlowered>(?:\s{1,4}aten::[\w.]{1,200},?){1,500})",
    rf"FRAME\s\(count=(?P<frame_count>{_COUNT})\)",
    r'Unlowered\sOp:\s["\u201c](?P<frame_op>[\w:.]{1,200})',
    # PT_XLA_DEBUG's blocks.
    r"Compilation\s(?P<compilation>Cause)",
    r"Execution\s(?P<execution>Cause)",
    r"access\stensor\s(?P<read>value)",
    r"aten::(?P<immediate_op>[\w.]{1,100})>?\sneeds\sits\sdata",
    r"Analysis:\s{1,8}Changed:\s(?P<change>[^\n]{1,300})",
    r"Graph\sHash:\s{1,4}(?P<hash>[0-9a-f]{1,64})",
    # The end of "function (file:line)".
    r":(?P<frame_line>[0-9]{1,9})\)",
)
_TOKEN = re.compile("|".join(_PATTERNS))
_RANK = re.compile(r"(?i:\[default|\brank[ =:]?|\bpid=|\[\d{1,3},(?=\d{1,6}\]<))(\d{1,9})")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
_ESCAPED_REPORT = re.compile(r"\\n {0,4}(?:TotalSamples:|Value:|Compilation |Execution |pt-xla-)")
_LONGEST_LEAD = 1000
_LONGEST_PREFIX = 120


class Token(NamedTuple):
    kind: str
    """The name of the pattern's group."""
    text: str
    lead: str
    """What stands before it on its line, after the previous token."""
    rank: str
    """The process that the latest log prefix named, if any did."""
    starts_passage: bool
    """Whether a line without tokens comes before it."""
    ends_text: bool


def scan(text: str) -> Iterator[Token]:
    text = _undo_markup(text)
    end, rank = 0, ""
    for match in _TOKEN.finditer(text):
        kind, start = str(match.lastgroup), match.start()
        before, newline, lead = text[max(end, start - _LONGEST_LEAD) : start].rpartition("\n")
        if (
            (newline or not end)
            and len(lead) > 5
            and (tag := _RANK.search(lead, 0, _LONGEST_PREFIX))
        ):
            rank = tag[1]
        end = match.end()
        yield Token(kind, match[kind], lead, rank, "\n" in before, end == len(text))


def _undo_markup(text: str) -> str:
    if _ESCAPED_REPORT.search(text):  # A string's repr, or a log in JSON.
        text = text.replace("\\n", "\n")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _COLOUR.sub("", text).replace("\\_", "_").replace("\xa0", " ")
