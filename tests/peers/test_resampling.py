"""Resizing and sampling against PyTorch, in every mode, and for bytes to the last bit."""

import itertools

import numpy as np
import pytest
import torch

import numtensor
from tests.support.op_table import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore")
TARGETS = [{"size": (7, 9)}, {"size": (40, 3)}, {"size": (1, 31)}, {"scale_factor": 0.37}, {"scale_factor": (1.7, 0.5)}]


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_resizing_matches(mode, dtype):
    image = np.random.default_rng(0).integers(256, size=(2, 3, 23, 31)).astype(dtype)
    variants = [(True, False)] if mode == "lanczos" else itertools.product([False, True], repeat=2)
    for (antialias, align_corners), target in itertools.product(variants, TARGETS):
        options = {"mode": mode, "antialias": antialias, "align_corners": align_corners, **target}
        got, want = (T.nn.functional.interpolate(T.tensor(image), **options) for T in (numtensor, torch))
        assert_matches(got, want, str(options))


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_sampling_matches_also_on_edges_and_ties(mode, padding_mode):
    rng = np.random.default_rng(0)
    images = [(5, 4), (1, 2)] if mode == "bicubic" else [(5, 4), (1, 2), (3, 2, 5)]
    for image, align_corners in itertools.product(images, [False, True]):
        values = rng.standard_normal((2, 3, *image))
        points = rng.integers(-28, 29, (2, *(6,) * len(image), len(image))) / 8

        def observed(T, values=values, points=points, align_corners=align_corners):
            x, grid = (T.tensor(each, requires_grad=True) for each in (values, points))
            out = T.nn.functional.grid_sample(x, grid, mode, padding_mode, align_corners)
            return [out, *T.autograd.grad(out.sin().sum(), (x, grid))]

        assert_matches(observed(numtensor), observed(torch), f"{image} {align_corners}")
