"""Draws the figures of `speed.py --json` as bars.

python chart.py figures.json ... > speed.svg
"""

import json
import math
import sys
from html import escape
from pathlib import Path

CONTENDERS = {
    "xla": ("Lazuli", "#2456b3"),
    "inductor": ("Inductor", "#e0922f"),
    "peer": ("PyTorch/XLA 2.9", "#8b929c"),
}
LEFT, WIDTH, TOP, BAR, GAP = 170, 520, 52, 12, 9


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x, y, width, color):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 1}" fill="{color}"/>'


def draw(races, contenders=CONTENDERS, baseline="eager"):
    speeds = [c["speed"] for figures in races.values() for c in figures.values() if c]
    ticks = math.ceil(max(speeds))
    scale = WIDTH / ticks
    shown = [kind for kind in contenders if any(kind in figures for figures in races.values())]
    marks = []
    for i, kind in enumerate(shown):
        label, color = contenders[kind]
        marks += [bar(LEFT + 110 * i, 10, BAR, color), text(LEFT + 110 * i + 17, 20, label)]
    y = TOP
    for name, figures in races.items():
        kinds = [kind for kind in shown if kind in figures]
        marks.append(text(LEFT - 8, y + BAR * len(kinds) / 2 + 4, name, "end"))
        for kind in kinds:
            speed = figures[kind]["speed"] if figures[kind] else 0
            marks.append(bar(LEFT, y, speed * scale, contenders[kind][1]))
            marks.append(
                text(LEFT + speed * scale + 4, y + 10, f"{speed:.2f}" if speed else "fails")
            )
            y += BAR
        y += GAP
    grid = []
    for tick in range(1, ticks + 1):
        x, (label, color) = (
            LEFT + tick * scale,
            (baseline, "#222") if tick == 1 else (f"{tick}x", "#ddd"),
        )
        grid.append(f'<path d="M{x:.0f} {TOP - 5}V{y}" stroke="{color}"/>')
        grid.append(text(x, TOP - 10, label, "middle"))
    size = f'width="{LEFT + WIDTH + 40}" height="{y + 5}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *grid, *marks, "</svg>"])


if __name__ == "__main__":
    races = {}
    for path in sys.argv[1:]:
        for name, figures in json.loads(Path(path).read_text()).items():
            races[name] = figures | races.get(name, {})  # the first file's figure counts
    print(draw(races))
