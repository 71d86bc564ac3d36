from functools import partial

import torch
import torch.nn.functional as F

from lowering.tables import assert_lowered, cases, randint, randn


def resized(mode, **options):
    return partial(F.interpolate, mode=mode, **options)


def sampled(mode, padding, align_corners):
    return partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=align_corners)


@cases(
    (resized("nearest", scale_factor=2), randn(1, 2, 3, 4)),
    (resized("nearest", size=(7, 2, 3)), randint(255, 1, 2, 3, 5, 3, dtype=torch.uint8)),
    (resized("nearest-exact", scale_factor=1.7), randn(1, 2, 5)),
    (resized("linear", size=1, align_corners=True), randn(1, 2, 5)),
    (resized("bilinear", scale_factor=(1.7, 0.6)), randn(2, 2, 4, 6)),
    (resized("bilinear", size=(5, 7), align_corners=True), randn(1, 2, 5, 3)),
    (resized("bilinear", size=(3, 9), antialias=True), randn(1, 2, 8, 4)),
    (resized("bicubic", scale_factor=1.5), randn(1, 2, 3, 4)),
    (resized("bicubic", size=(3, 4), antialias=True), randn(1, 1, 10, 7)),
    (resized("trilinear", scale_factor=2), randn(1, 1, 2, 3, 2)),
)
def test_interpolation(case):
    assert_lowered(*case)


@cases(
    (sampled("bilinear", "zeros", False), randn(2, 3, 4, 5), randn(2, 3, 2, 2)),
    (sampled("nearest", "border", True), randn(2, 3, 4, 5), randn(2, 3, 2, 2)),
    (sampled("bicubic", "reflection", False), randn(2, 3, 4, 5), randn(2, 3, 2, 2)),
    (sampled("bilinear", "reflection", True), randn(1, 2, 3, 4, 2), randn(1, 2, 2, 3, 3)),
)
def test_grid_sampling(case):
    assert_lowered(*case)
