"""Draws each PyTorch contender's speed over that of the best other engine at its precision.

python peers_chart.py llm.json serve.json > peers.svg
"""

import json
import statistics
import sys
from pathlib import Path

import chart
from peers.serve import speed_over

CONTENDERS = {
    "lazuli": ("Lazuli", "#2456b3"),
    "lazuli-compiled": ("Lazuli, compiled", "#58a0e0"),
    "inductor": ("Inductor", "#e0922f"),
    "eager": ("Eager", "#8b929c"),
}
PRECISIONS = ("f32", "bf16", "q8_0", "q4_0")

Times = dict[str, list[float]]


def by_precision(seconds: Times) -> dict[str, Times]:
    groups: dict[str, Times] = {kind: {} for kind in PRECISIONS}
    for name, times in seconds.items():
        engine, _, suffix = name.rpartition("-")
        kind, engine = (suffix, engine) if suffix in groups else ("f32", name)
        groups[kind][engine] = times
    return groups


def speeds(engines: Times) -> dict[str, dict[str, float]]:
    others = [times for name, times in engines.items() if name not in CONTENDERS]
    if not others:
        return {}
    best = min(others, key=statistics.median)
    return {
        name: {"speed": speed_over(engines[name], best)} for name in CONTENDERS if name in engines
    }


if __name__ == "__main__":
    races = {
        f"{work}, {kind}": race
        for path in sys.argv[1:]
        for work, seconds in json.loads(Path(path).read_text()).items()
        for kind, engines in by_precision(seconds).items()
        if (race := speeds(engines))
    }
    print(chart.draw(races, CONTENDERS, baseline="best other engine"))
