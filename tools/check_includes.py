"""Checks that the includes of csrc/ point one way, among its folders and among its files."""

import graphlib
import re
import sys
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "csrc"
KERNEL_FAMILIES = ["convolution", "indexing", "loop", "normalization", "product"]

# Each folder may use those named, and whatever they may use.
MAY_USE = {
    "support": [],
    "graph": ["support"],
    "ir": ["graph"],
    "lower": ["ir"],
    "lower/ops": ["lower"],
    "kernels": ["graph"],
    "kernels/simd": ["kernels"],
    **{f"kernels/{family}": ["kernels/simd"] for family in KERNEL_FAMILIES},
    "kernels/convolution": ["kernels/product"],
    "plan/base": ["lower", "kernels"],
    "plan/rules": ["plan/base"],
    "plan/fusion": ["plan/base"],
    "plan/repeats": ["plan/base"],
    "plan/sizing": ["plan/rules", "plan/fusion"],
    "plan": ["plan/sizing", "plan/repeats"],
    "pjrt": ["graph"],
    "compile": ["plan", "pjrt"],
    "explain": ["plan"],
    "run/host": ["compile", "explain"],
    "run/ops": ["run/host"],
    "run/device": ["run/host"],
    "run/collectives": ["run/device"],
    "run": ["run/collectives", "run/ops"],
    "record/base": ["run"],
    "record/predict": ["record/base"],
    "record/trace": ["record/predict"],
    "record/dispatch": ["record/trace"],
    "record/dispatch/overrides": ["record/dispatch"],
    "record/dispatch/sparse": ["record/dispatch"],
    "python": ["record/dispatch/sparse"],
}


def reach(folder: str) -> set[str]:
    return {folder}.union(*map(reach, MAY_USE[folder]))


def faults() -> list[str]:
    found, uses = [], defaultdict(set)
    for file in sorted([*SOURCE.rglob("*.h"), *SOURCE.rglob("*.cpp")]):
        name = file.relative_to(SOURCE)
        if str(name.parent) not in MAY_USE:
            return [f"Say in {__file__} what {name.parent} may use."]
        for header in map(Path, re.findall(r'#include "(.+/.+)"', file.read_text())):
            if str(header.parent) not in reach(str(name.parent)):
                found.append(f"{name} may not include {header}.")
            if header.with_suffix("") != name.with_suffix(""):
                uses[str(name.with_suffix(""))].add(str(header.with_suffix("")))
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as circle:
        found.append(f"These include each other: {', '.join(circle.args[1])}.")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
