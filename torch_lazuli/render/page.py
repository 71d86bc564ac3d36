"""A diagnosis as one HTML page, which has no script and loads nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from torch_lazuli.render import phrases
from torch_lazuli.render.chart import StepChart
from torch_lazuli.render.markup import element
from torch_lazuli.report import Finding, Report, Site
from torch_lazuli.wording import duration, share

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_html(diagnosis: Report) -> str:
    """The findings, step time with compiles marked, the time split and the costliest lines."""
    style = Element("style")
    style.text = Path(__file__).with_name("page.css").read_text("utf-8")
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("title", f"Lazuli: {diagnosis.subject}"),
        style,
    )
    main = element(
        "main",
        _findings(diagnosis),
        _step_time(diagnosis),
        _time_split(diagnosis),
        _costliest_lines(diagnosis),
        _section("Notes", _bullets(diagnosis.notes)) if diagnosis.notes else None,
    )
    page = element("html", head, element("body", _header(diagnosis), main), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}"


def _header(diagnosis: Report) -> Element:
    return element(
        "header",
        element("p.brand", "Lazuli's diagnosis of"),
        element("h1", diagnosis.subject),
        *(element("p", sentence) for sentence in diagnosis.overview),
    )


def _section(title: str, *content: Element | None) -> Element:
    return element("section", element("h2", title), *content)


def _absent(reason: str) -> Element:
    return element("p.card.muted", *_with_code(reason))


def _findings(diagnosis: Report) -> Element:
    is_healthy = diagnosis.is_conclusive and not diagnosis.findings
    return _section(
        "Findings",
        element("p.card.healthy" if is_healthy else "p.muted", phrases.verdict(diagnosis)),
        *(_finding(rank, each, diagnosis) for rank, each in enumerate(diagnosis.findings, 1)),
    )


def _finding(rank: int, finding: Finding, diagnosis: Report) -> Element:
    return element(
        f"article.card.{finding.cause.value}",
        element(
            "div.heading",
            element("span.rank", str(rank)),
            element("h3", finding.cause.title),
            *(element("span.figure", part) for part in phrases.cost(finding, diagnosis)),
        ),
        element("p", *_with_code(finding.summary)),
        *_sites(finding.sites, with_bars=False),
        _bullets(finding.details),
        element("p.fix", element("strong", "Fix "), *_with_code(finding.fix)),
    )


def _step_time(diagnosis: Report) -> Element:
    if not diagnosis.steps:
        reason = "No steps were timed. That takes `lazuli run`, or a log with several reports."
        return _section("Step time", _absent(reason))
    chart = StepChart(diagnosis.steps)
    legend = element(
        "p.legend",
        element("span.key", "Step"),
        element("span.key.compiles", "Step with a compile"),
        element("span", "Logarithmic scale") if chart.is_logarithmic else None,
    )
    return _section("Step time", element("div.card", element("div.chart", chart.svg()), legend))


def _time_split(diagnosis: Report) -> Element:
    if not (total := sum(diagnosis.time_split.values())):
        return _section("Where the time went", _absent("Nothing was timed."))
    parts, tiles = [], []
    for activity, seconds in diagnosis.time_split.items():
        tip = f"{activity.title}: {duration(seconds)}"
        if seconds:
            growth = f"flex-grow: {100 * seconds / total:.3f}"
            parts.append(element(f"span.{activity.value}", style=growth, title=tip))
        tiles.append(
            element(
                "div",
                element(f"dt.key.{activity.value}", activity.title),
                element("dd", duration(seconds), element("small", f" {share(seconds, total)}")),
            )
        )
    card = element("div.card", element("div.split", *parts), element("dl", *tiles))
    return _section("Where the time went", card)


def _costliest_lines(diagnosis: Report) -> Element:
    if not diagnosis.lines:
        return _section("Costliest lines", _absent("No cost was traced to a source line."))
    return _section(
        "Costliest lines", element("div.card", *_sites(diagnosis.lines, with_bars=True))
    )


def _sites(sites: Sequence[Site], with_bars: bool) -> Iterator[Element]:
    shown = sites[: phrases.MOST_SITES]
    longest = max((site.seconds or 0 for site in shown), default=0) if with_bars else 0
    if shown:
        yield element("ol.sites", *(_site(site, longest) for site in shown))
    if len(sites) > len(shown):
        yield element("p.muted", phrases.sites_left_out(len(sites)))


def _site(site: Site, longest: float) -> Element:
    remarks = [site.function and f"in {site.function}", site.note]
    bar = None
    if longest:
        bar = element("div.bar", style=f"width: {100 * (site.seconds or 0) / longest:.1f}%")
    return element(
        "li",
        element(
            "div",
            element("code.place", site.place),
            element("span.muted", f" {', '.join(filter(None, remarks))}"),
        ),
        element("span.cost", " \N{MIDDLE DOT} ".join(phrases.site_cost(site))),
        element("pre", site.source.strip()) if site.source else None,
        bar,
    )


def _bullets(sentences: Sequence[str]) -> Element | None:
    items = [element("li", *_with_code(sentence)) for sentence in sentences]
    return element("ul.details", *items) if items else None


def _with_code(text: str) -> list[Element | str]:
    """Sets what stands between backticks as code."""
    if len(parts := text.split("`")) % 2 == 0:
        return [text]
    return [element("code", part) if i % 2 else part for i, part in enumerate(parts)]
