"""What the text and the page both say."""

from torch_lazuli.report import Finding, Report, Site
from torch_lazuli.wording import counted, duration, share

MOST_SITES = 12
"""How many source lines one list shows. The JSON has them all."""


def verdict(diagnosis: Report) -> str:
    match len(diagnosis.findings):
        case 0 if not diagnosis.is_conclusive:
            return "No findings, but this shows too little of a run to judge it by."
        case 0:
            return "Nothing is wrong: no avoidable cost was found."
        case 1:
            return "1 finding."
        case count:
            return f"{count} findings, the costliest first."


def cost(finding: Finding, diagnosis: Report) -> list[str]:
    """What is known of its time, its share of the run and its count."""
    parts = []
    if finding.seconds is not None:
        parts.append(duration(finding.seconds))
        if diagnosis.seconds and finding.seconds <= diagnosis.seconds:
            parts.append(f"{share(finding.seconds, diagnosis.seconds)} of the run")
    if finding.count is not None:
        parts.append(counted(finding.count, "time"))
    return parts


def site_cost(site: Site) -> list[str]:
    return [
        *([] if site.seconds is None else [duration(site.seconds)]),
        *([] if site.count is None else [counted(site.count, "time")]),
    ]


def sites_left_out(count: int) -> str:
    return f"and {counted(count - MOST_SITES, 'more line')}, which --json lists"
