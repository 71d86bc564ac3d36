"""A diagnosis for programs. docs/troubleshooting.md describes the format."""

import json
from dataclasses import asdict
from typing import Any

from torch_lazuli.render import phrases
from torch_lazuli.report import Finding, Report

FORMAT_VERSION = 1
"""Rises when a key is removed or changes its meaning, and not when one is added."""


def as_json(diagnosis: Report) -> str:
    """The diagnosis as one JSON object, in ASCII."""
    data = {
        "format": "lazuli-diagnosis",
        "version": FORMAT_VERSION,
        "subject": diagnosis.subject,
        "verdict": phrases.verdict(diagnosis),
        "is_conclusive": diagnosis.is_conclusive,
        "seconds": diagnosis.seconds,
        "overview": list(diagnosis.overview),
        "findings": [_finding(finding) for finding in diagnosis.findings],
        "time_split": {key.value: seconds for key, seconds in diagnosis.time_split.items()},
        "steps": [asdict(step) for step in diagnosis.steps],
        "lines": [asdict(site) for site in diagnosis.lines],
        "notes": list(diagnosis.notes),
    }
    return json.dumps(data, indent=2, allow_nan=False)


def _finding(finding: Finding) -> dict[str, Any]:
    first = finding.sites[0] if finding.sites else None
    return {
        **asdict(finding),
        "cause": finding.cause.value,
        "file": first and first.file,
        "line": first and first.line,
    }
