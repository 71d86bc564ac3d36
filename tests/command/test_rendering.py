"""A diagnosis as text, as JSON, and as a page in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest

from torch_lazuli import render
from torch_lazuli.diagnosis import Activity, Cause, Diagnosis, Finding, Site, Step

MARKUP = '</pre></title><script>alert(1)</script><img src=x onerror="alert(1)">&amp;'
CONTROLS = "\x1b[2J\x07\x9b\r\n\u202e\udc80"
HOSTILE = MARKUP + CONTROLS
SITE = Site(f"{HOSTILE}{'long/' * 60}a.py", 42, HOSTILE, HOSTILE, 7, 3.0, HOSTILE)
DIAGNOSIS = Diagnosis(
    subject=HOSTILE,
    seconds=10.0,
    overview=[HOSTILE],
    findings=[
        Finding(Cause.EARLY_READ, "Reads.", "Read less.", 300, 0.5, [Site("b.py", 5)]),
        Finding(Cause.RECOMPILE, HOSTILE, HOSTILE, 7, 3.0, [SITE], ["dim 1: 37 -> 41", HOSTILE]),
    ],
    time_split={Activity.HOST: 5.0, Activity.XLA: 2.5, Activity.COMPILES: 2.5},
    steps=[Step(n, 0.4 if n in (1, 9) else 0.1, int(n in (1, 9))) for n in range(1, 21)],
    lines=[SITE],
    notes=[HOSTILE],
)


def test_text_ranks_findings_by_their_cost():
    text = str(DIAGNOSIS)
    assert re.findall(r"(?m)^\d\. .*", text) == [
        "1. Recompiles: 3.0 s, 30% of the run, 7 times",
        "2. Early reads: 500 ms, 5% of the run, 300 times",
    ]
    assert "dim 1: 37 -> 41" in text
    assert re.search(r"Host +5.0 s +50%", text)


def test_no_findings_is_said_plainly():
    for text in (str(Diagnosis("a.py")), render.as_html(Diagnosis("a.py"))):
        assert "Nothing is wrong" in text


@pytest.mark.parametrize("show", [render.as_text, render.as_json, render.as_html])
def test_control_characters_are_spelled_out(show):
    assert show(DIAGNOSIS).replace("\n", "").isprintable()


def test_json_keeps_every_figure_and_character():
    data = json.loads(render.as_json(DIAGNOSIS))
    assert (data["format"], data["version"]) == ("lazuli-diagnosis", 1)
    first = data["findings"][0]
    assert (first["cause"], first["file"], first["line"]) == ("recompile", SITE.file, 42)
    assert (first["count"], first["seconds"], first["sites"][0]["source"]) == (7, 3.0, HOSTILE)
    assert data["time_split"] == {"host": 5.0, "xla": 2.5, "compiles": 2.5}
    assert data["steps"][8] == {"number": 9, "seconds": 0.4, "compiles": 1}


def test_a_long_run_keeps_its_compiles_on_a_small_page():
    steps = [Step(n, 0.01, int(n == 54_321)) for n in range(1, 100_001)]
    page = render.as_html(Diagnosis("a.py", steps=steps))
    assert len(page) < 100_000
    assert re.findall("<title>([^<]*compile)", page) == [
        "Steps 54,001 to 54,500: 10 ms each, 1 compile"
    ]


# The page forbids scripts, so it is measured from outside, in a frame as narrow as a phone.
HARNESS = """<!DOCTYPE html><meta charset="utf-8"><iframe width="400" srcdoc="{page}"></iframe>
<script>onload = () => {{
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({{
    headings: all("h2, h3").map((node) => node.innerText),
    source: page.querySelector("pre").innerText,
    active: all("script, img, link, iframe, a, [src], [onerror]").length,
    heights: all(".step rect").map((node) => node.getBoundingClientRect().height),
    marks: all(".step:has(path) title").map((node) => node.textContent),
    widths: all(".split span").map((node) => node.getBoundingClientRect().width),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }});
}}</script>"""


def test_the_page_in_a_browser(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not installed.")
    harness = tmp_path / "harness.html"
    harness.write_text(HARNESS.format(page=html.escape(render.as_html(DIAGNOSIS))), "utf-8")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    command = [browser, *offline, *options, "--dump-dom", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["headings"] == [
        *("Findings", "Recompiles", "Early reads"),
        *("Step time", "Where the time went", "Costliest lines", "Notes"),
    ]
    assert seen["source"].startswith(MARKUP)
    assert (seen["active"], seen["overflow"]) == (0, 0)
    assert seen["marks"] == ["Step 1: 400 ms, 1 compile", "Step 9: 400 ms, 1 compile"]
    assert seen["heights"][0] == pytest.approx(4 * seen["heights"][1], rel=0.01)
    assert seen["widths"][0] == pytest.approx(2 * seen["widths"][1], rel=0.03)
