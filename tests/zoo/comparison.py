"""What it means for a model's results to match the CPU's."""

import math

import torch

# Errors are relative in norm: for logits that of each token, and otherwise that of each tensor.
TOLERANCE = 1e-4

# Some gradients are zero but for rounding, such as that of a key's bias. So none is measured
# against less than this share of the norm of all gradients.
GRADIENT_FLOOR = 1e-3

# Beyond the tolerance, an error against float64 may be this many times the CPU's own.
ROUNDING_FACTOR = 4


class Mismatch(Exception):
    pass


def errors(got, want):
    if names := got.keys() ^ want.keys():
        raise Mismatch(f"{min(names)}: only one side has it")
    gradients = {name for name in want if name.startswith("gradient")}
    floor = GRADIENT_FLOOR * math.hypot(*(want[name].double().norm() for name in gradients))
    return {name: _error(name, got[name], want[name], floor * (name in gradients)) for name in want}


def _error(name, got, want, floor):
    if got.shape != want.shape:
        raise Mismatch(f"{name}: shape {list(got.shape)} instead of {list(want.shape)}")
    if not want.is_floating_point() or not want.numel():
        return 0 if torch.equal(got, want) else math.inf
    got, want = got.double(), want.double()
    # Huge numbers that mask a place would drown the rest of the norm.
    masked = (want.abs() > 1e30) & (got.clamp(-1e30, 1e30) == want.clamp(-1e30, 1e30))
    got, want = got.masked_fill(masked, 0), want.masked_fill(masked, 0)
    dim = -1 if name.endswith("logits") else None
    error = (got - want).norm(dim=dim) / want.norm(dim=dim).clamp(min=max(floor, 1e-30))
    return error.nan_to_num(math.inf).max().item()


def compare(got, want, run_in_float64, other_roundings):
    """Raises `Mismatch`, or gives the largest error against the CPU.

    One run in float32 says little of the CPU's own error where that comes from a rare event, such
    as a ReLU's input rounded across zero. So `other_roundings` yields more of them, on demand.
    """
    direct = errors(got, want)
    for name in want:
        if got[name].dtype != want[name].dtype:
            raise Mismatch(f"{name}: {got[name].dtype} instead of {want[name].dtype}")
    if suspects := [name for name in want if direct[name] > TOLERANCE]:
        _blame_rounding(suspects, got, want, run_in_float64, other_roundings, direct)
    return max(direct.values())


def _blame_rounding(suspects, got, want, run_in_float64, other_roundings, direct):
    try:
        exact = run_in_float64()
    except Exception as error:
        first = suspects[0]
        raise Mismatch(f"{first}: off by {direct[first]:.2g}, and float64 gave {error!r}") from None
    ours, theirs = errors(got, exact), errors(want, exact)

    def is_excused(name):
        return (
            math.isfinite(ours[name]) and ours[name] <= TOLERANCE + ROUNDING_FACTOR * theirs[name]
        )

    while suspects := [name for name in suspects if not is_excused(name)]:
        if (again := next(other_roundings, None)) is None:
            first = suspects[0]
            raise Mismatch(
                f"{first}: off by {ours[first]:.2g}, and the CPU by {theirs[first]:.2g}"
                f" ({len(suspects)} of {len(want)} results are off)"
            )
        theirs = {name: max(error, theirs[name]) for name, error in errors(again, exact).items()}
