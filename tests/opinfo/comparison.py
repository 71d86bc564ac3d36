"""What it means for a result to match eager's. Each function raises `Mismatch` or returns."""

import functools

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

from tests.opinfo.checks import tensors_in

# (rtol, atol). Other dtypes have the defaults of `torch.testing`, which are exact for integers.
TOLERANCES = {torch.float32: (1e-4, 1e-5), torch.complex64: (1e-4, 1e-5)}

# Beyond the tolerance, an error against float64 may be this many times eager's own largest.
ROUNDING_FACTOR = 4

# A statistic of a random result may differ by this many standard errors.
STANDARD_ERRORS = 6


class Mismatch(Exception):
    pass


def _pairs(got, want):
    leaves, wanted = tree_leaves(got), tree_flatten_with_path(want)[0]
    if len(leaves) != len(wanted):
        raise Mismatch(f"{len(leaves)} results instead of {len(wanted)}")
    return [(keystr(path), leaf, other) for leaf, (path, other) in zip(leaves, wanted, strict=True)]


def _metadata(x):
    if not isinstance(x, torch.Tensor):
        return {"type": type(x)}
    strides = [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1]
    return {
        "type": torch.Tensor,
        "dtype": x.dtype,
        "shape": list(x.shape),
        "strides": strides if x.numel() else [],
        "requires_grad": x.requires_grad,
    }


def compare_metadata(got, want):
    for where, leaf, other in _pairs(got, want):
        actual = _metadata(leaf)
        for key, expected in _metadata(other).items():
            if actual[key] != expected:
                raise Mismatch(f"{where}: {key} {actual[key]} instead of {expected}")
        if isinstance(leaf, torch.Tensor) and not leaf.is_xla:
            raise Mismatch(f"{where}: is on {leaf.device}")


def compare_values(got, want, run_in_float64):
    exact = functools.cache(lambda: tree_leaves(run_in_float64()))
    for index, (where, leaf, other) in enumerate(_pairs(got, want)):
        if isinstance(other, float | complex):
            leaf, other = torch.tensor(leaf), torch.tensor(other)
        if not isinstance(other, torch.Tensor):
            if leaf != other:
                raise Mismatch(f"{where}: {leaf!r} instead of {other!r}")
            continue
        leaf, other = leaf.detach().cpu(), other.detach()
        rtol, atol = TOLERANCES.get(other.dtype, (None, None))
        try:
            torch.testing.assert_close(leaf, other, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as error:
            if not _is_rounding(leaf, other, lambda i=index: exact()[i]):
                raise Mismatch(f"{where}: {error}") from None


def _is_rounding(got, want, exact_result):
    """Whether `got` is about as near to the float64 result as eager is."""
    if not want.is_floating_point() or want.dtype == torch.float64:
        return False
    try:
        exact = exact_result().detach().double().reshape(want.shape)
    except (RuntimeError, AttributeError):
        return False
    eager_error = (want - exact).abs().nan_to_num(0, 0).max()
    same = (got == want) | (got.isnan() & want.isnan())
    rtol, atol = TOLERANCES.get(want.dtype, (torch.finfo(want.dtype).eps, 0))
    near = torch.isclose(got.double(), exact, rtol, atol + ROUNDING_FACTOR * eager_error.item())
    return bool((same | near).all())


def compare_distributions(got_runs, want_runs):
    """Compares the centre and the spread of each tensor over independent runs."""
    columns = (zip(*map(tensors_in, runs), strict=True) for runs in (got_runs, want_runs))
    for index, draws in enumerate(zip(*columns, strict=True)):
        got, want = (torch.stack([_numbers(x) for x in each]) for each in draws)
        if want.numel() == 0:
            continue
        centre = want.median()
        spread = (want - centre).abs().median() + 0.1
        for power in (1, 2):
            # The arc tangent bounds heavy tails.
            a, b = (((x - centre) / spread).atan().pow(power).mean(dim=1) for x in (got, want))
            error = ((a.var() + b.var()) / len(a)).sqrt()
            if not (a.mean() - b.mean()).abs() <= STANDARD_ERRORS * error + 0.01:
                raise Mismatch(f"tensor {index}: moment {a.mean():.3f} instead of {b.mean():.3f}")


def _numbers(x):
    return x.detach().cpu().real.double().flatten().nan_to_num(0, 1e30, -1e30)
