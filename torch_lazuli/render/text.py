"""A diagnosis for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from torch_lazuli.render import phrases
from torch_lazuli.report import Finding, Report, Site
from torch_lazuli.wording import duration, printable, share

_WIDTH = 100
_BAR_WIDTH = 30
_COSTLIEST_LINES = 5


def as_text(diagnosis: Report) -> str:
    """The diagnosis in lines of about 100 columns, free of control characters."""
    sections = [
        _heading(diagnosis),
        [phrases.verdict(diagnosis)],
        *(_finding(rank, each, diagnosis) for rank, each in enumerate(diagnosis.findings, 1)),
        _time_split(diagnosis),
        _costliest_lines(diagnosis),
        (line for note in diagnosis.notes for line in _paragraph(note, "Note: ")),
    ]
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


def _heading(diagnosis: Report) -> Iterator[str]:
    yield f"Lazuli's diagnosis of {diagnosis.subject}"
    for sentence in diagnosis.overview:
        yield from _paragraph(sentence, "  ")


def _finding(rank: int, finding: Finding, diagnosis: Report) -> Iterator[str]:
    cost = ", ".join(phrases.cost(finding, diagnosis))
    yield f"{rank}. {finding.cause.title}{cost and ': '}{cost}"
    yield from _paragraph(finding.summary, "   ")
    yield from _sites(finding.sites[: phrases.MOST_SITES], "   at ")
    if len(finding.sites) > phrases.MOST_SITES:
        yield f"   {phrases.sites_left_out(len(finding.sites))}"
    for detail in finding.details:
        yield from _paragraph(detail, "   - ")
    yield from _paragraph(finding.fix, "   Fix: ")


def _sites(sites: Sequence[Site], lead: str) -> Iterator[str]:
    for site in sites:
        function = f" in {site.function}" if site.function else ""
        facts = ", ".join(filter(None, [*phrases.site_cost(site), site.note]))
        yield f"{lead}{site.place}{function}{facts and f' ({facts})'}"
        if site.source:
            yield f"{' ' * len(lead)}  {site.source.strip()}"


def _time_split(diagnosis: Report) -> Iterator[str]:
    if not (total := sum(diagnosis.time_split.values())):
        return
    yield "Where the time went"
    for activity, seconds in diagnosis.time_split.items():
        bar = "#" * round(_BAR_WIDTH * seconds / total)
        figures = f"{duration(seconds):>9} {share(seconds, total):>5}"
        yield f"  {activity.title:<10}{figures}  {bar}".rstrip()


def _costliest_lines(diagnosis: Report) -> Iterator[str]:
    named = {site.place for finding in diagnosis.findings for site in finding.sites}
    lines = diagnosis.lines[:_COSTLIEST_LINES]
    if any(site.place not in named for site in lines):
        yield "Costliest lines"
        yield from _sites(lines, "  ")


def _paragraph(text: str, lead: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
