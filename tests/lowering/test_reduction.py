"""Reductions, statistics, scans, sorting and softmax."""

import torch

from lowering.tables import (
    EDGES,
    INF,
    INTEGERS,
    NAN,
    assert_precise,
    assert_raises_as_eager,
    cases,
    randn,
)

X = randn(3, 4, 5)
TIES = torch.tensor([[1, 3, 3, 1], [2, NAN, 5, NAN], [-INF] * 4, [INF, 0, -0.0, INF]])
EMPTY = torch.zeros(0, 3)
LONG = randn(3000).detach()


def extremes(x):
    return x.max(-1), x.min(0), x.argmax(), x.argmin(-1), x.amax(0), x.aminmax(), x.max(), x.min()


@cases(
    sum=(lambda x: (x.sum(), x.sum((0, -1), keepdim=True), x.sum(1, dtype=torch.float64)), X),
    mean=(lambda x: (x.mean(), x.mean((0, 2)), x.mean(-1, keepdim=True)), X),
    prod=(lambda x: (x.prod(), x.prod(1)), X.detach()),
    nansum=(lambda x: (x.nansum(1), x.nanmean(0)), TIES),
    integers=(lambda x: (x.sum(), x.char().prod(), x.bool().sum(), x.count_nonzero()), INTEGERS),
    trace=(torch.trace, randn(3, 4).detach()),
    any_all=(lambda x: (x.any(), x.all(1), x.any(()), x.byte().all((0, 1))), TIES > 1),
    extremes=(extremes, X.detach()),
    extremes_gradient=(lambda x: (x.max(1).values, x.amin((0, 2)), x.max()), X),
    extremes_ties=(extremes, TIES),
    extremes_integers=(extremes, INTEGERS),
    extremes_bool=(lambda x: (x.max(0), x.min(1), x.amax()), TIES > 1),
    zero_dim=(lambda x: (x.sum(0), x.max(-1), x.cumsum(0), x.sort(), x.softmax(0)), randn()),
    empty=(
        lambda x: (x.sum(0), x.mean(), x.prod(), x.any(), x.all(0), x.norm(), x.logsumexp(0)),
        EMPTY,
    ),
    variance=(
        lambda x: (
            x.var(),
            x.std(1),
            torch.var_mean(x, (0, 2), correction=0),
            torch.std_mean(x, 0),
        ),
        X,
    ),
    variance_far_from_zero=(torch.var, LONG + 1000),
    norm=(lambda x: [x.norm(p, dim=1) for p in (1, 2, 3, 0.5, -1, INF, -INF)], X),
    norm_edges=(lambda x: [x.norm(p, dim=1) for p in (0, 1, 2, INF, -INF)], TIES),
    renorm=(lambda x: x.renorm(2, 1, 3.5), X),
    logsumexp=(lambda x, ties: (x.logsumexp((0, 1)), ties.logsumexp(1)), X, TIES),
    bfloat16_accumulates_wide=(
        lambda x: (x.sum(), x.mean(), x.cumsum(0)),
        torch.ones(999).bfloat16(),
    ),
    long_sum=(lambda x: (x.sum(), x.mean(), x.view(-1, 4).sum(0)), torch.full((2**20,), 0.1)),
    cumsum=(lambda x: (x.cumsum(1), x.cumsum(-1, dtype=torch.float64)), X),
    long_scans=(
        lambda x: (x.abs().cumsum(0), x.cummax(0), x.logcumsumexp(0), (x > 0).cumsum(0)),
        LONG,
    ),
    cumprod=(lambda x: x.cumprod(1), X.detach()),
    scan_ties=(lambda x: (x.cummax(1), x.cummin(1), x.logcumsumexp(1)), TIES),
    scan_into=(lambda x: torch.cummax(x, 1, out=(x.clone(), x.long())), TIES),
    sort=(lambda x: x.sort(1), X),
    sort_ties=(lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True)), TIES),
    sort_integers=(
        lambda x: [y.sort(stable=True) for y in (x, x.char(), x.byte(), x > 1)],
        INTEGERS,
    ),
    sort_edges=(
        lambda x: [y.sort(stable=True, descending=True) for y in (x, x.double(), x.half())],
        EDGES,
    ),
    histogram=(
        lambda x: (x.histc(7), x.histc(16, -1, 2), x[:1].histc(3), x.double().histc()),
        LONG,
    ),
    histogram_of_experts=(lambda x: x.histc(8, 0, 7), torch.arange(-2.0, 40) % 9),
    topk=(lambda x: (x.topk(2), x.topk(3, 1, largest=False)), X),
    topk_long_nan=(
        lambda x: (x.topk(4).values, (-x).topk(4).values, x.topk(4, largest=False).values),
        randn(2, 50_000).detach().index_fill(1, torch.tensor([7, 40_000]), NAN),
    ),
    topk_extremes=(
        lambda x: (x.topk(7), x.topk(7, largest=False), x.topk(0)),
        torch.tensor([3.4028235e38, NAN, -torch.inf, 0, torch.inf, -3.4028235e38, 1, -1]),
    ),
    topk_nan=(
        lambda x: (x.topk(3).values, (-x).topk(3).values, x.topk(3, largest=False).values),
        TIES,
    ),
    topk_integers=(lambda x: (x.topk(4), x.topk(4, largest=False)), INTEGERS),
    ranks=(lambda x: (x.kthvalue(2), x.median(1), x.median()), X),
    median_ties=(lambda x: (x.median(1), x.nanmedian(1), x.nanmedian()), TIES),
    softmax=(lambda x: (x.softmax(1), x.log_softmax(-1)), X),
    softmax_edges=(
        lambda x: (x.softmax(1), x.log_softmax(1), torch.ops.aten._safe_softmax(x, 1)),
        TIES,
    ),
)
def test_values_and_gradients(case):
    assert_precise(*case)


@cases(
    mean_of_ones=(torch.mean, torch.ones(41)),
    variance_of_a_constant=(lambda x: x.var(1), torch.full((2, 1000), 0.1)),
)
def test_exact_results(case):
    assert_precise(*case, exact=True)


def test_a_histogram_needs_a_finite_range():
    assert_raises_as_eager(torch.histc, TIES)
