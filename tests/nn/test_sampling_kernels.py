"""The kernels of bilinear `grid_sample` and for channels_last, against the general forms."""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.nn import functional as F
from tests.support.op_table import assert_matches
from tests.support.op_table.calculus import tracked


def normal(*shape):
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape))


def by_gathers(x, grid, *options):
    """Inside a transform no kernel of `grid_sample` runs."""
    return torch.vmap(lambda x, grid: F.grid_sample(x, grid, *options))(x[None], grid[None])[0]


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("shape", "points"), [((2, 5, 4, 7), (33, 35)), ((1, 1, 1, 2), (3, 5)), ((2, 2, 3, 1), (4, 3))]
)
def test_bilinear_samples(shape, points, padding, align_corners):
    x, grid = normal(*shape), normal(shape[0], *points, 2)
    x[0, 0, 0, 0] = math.inf
    grid[0, :3, :3, 0] = torch.tensor([[-1, 1, math.nan], [math.inf, -math.inf, 1e30], [0, -1.2, 1.2]])
    options = "bilinear", padding, align_corners
    expected = by_gathers(x, grid, *options).numpy()
    for each in (grid, grid.mT.contiguous().mT, grid.clone().requires_grad_()):
        np.testing.assert_allclose(F.grid_sample(x, each, *options).detach().numpy(), expected, 1e-12, 1e-12)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_bilinear_derivatives(padding, align_corners):
    def derivatives(sample):
        operands = tracked([normal(2, 5, 4, 7), normal(2, 33, 35, 2)])
        y = sample(*operands, "bilinear", padding, align_corners)
        final = torch.autograd.grad(y, operands, normal(*y.shape), retain_graph=True)
        first = torch.autograd.grad(y, operands, normal(*y.shape), create_graph=True)
        return [*final, *first, *torch.autograd.grad(sum(each.square().sum() for each in first), operands)]

    assert_matches(derivatives(F.grid_sample), derivatives(by_gathers))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_nan_position_spoils_no_more_gradients_than_with_gathers(padding):
    def gradients(sample):
        points = normal(2, 3, 3, 2)
        points[0, 0, 0, 0] = points[1, 1, 1, 1] = math.nan
        operands = tracked([normal(2, 5, 4, 7), points])
        y = sample(*operands, "bilinear", padding, False)
        return torch.autograd.grad(y, operands, normal(*y.shape))[0].numpy()

    np.testing.assert_allclose(gradients(F.grid_sample), gradients(by_gathers), 1e-12, 1e-12)


def test_a_clipped_position_passes_no_nan_back():
    def gradient(sample):
        (z,) = tracked([torch.tensor([[[[0, 0.3], [1.2, 0]]]], dtype=torch.float64)])
        return torch.autograd.grad(sample(normal(1, 2, 3, 4), z.sqrt() - 1, "bilinear", "border", True).sum(), z)

    assert gradient(F.grid_sample)[0].isfinite().all()
    assert_matches(gradient(F.grid_sample), gradient(by_gathers))


def test_bilinear_samples_in_float32():
    x, grid = normal(2, 3, 6, 5), normal(2, 7, 9, 2)
    found = F.grid_sample(x.float(), grid.float(), align_corners=False)
    assert_matches(found, F.grid_sample(x, grid, align_corners=False).float())


@pytest.mark.parametrize(
    ("shape", "pool"),
    [
        ((2, 19, 7, 41), lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)),
        ((2, 8, 9, 8), lambda x: F.max_pool2d(x, (2, 3), 1, 1, 2, return_indices=True)),
        ((3, 33, 5, 7), lambda x: F.adaptive_max_pool2d(x, (2, 3), return_indices=True)),
        ((2, 9, 4, 5, 6), lambda x: F.max_pool3d(x, 2, return_indices=True)),
    ],
)
def test_max_pooling_in_channels_last(shape, pool):
    x = normal(*shape).round()  # so that maxima tie
    x[x == 2], x[x == -1] = math.nan, -math.inf
    for found, expected in zip(pool(x.movedim(1, -1).contiguous().movedim(-1, 1)), pool(x)):
        np.testing.assert_array_equal(found.numpy(), expected.numpy())


@pytest.mark.parametrize(
    ("shape", "taps", "options"),
    [
        ((2, 19, 6, 37), (3, 3), (1, 1, 1)),
        ((1, 16, 9, 8), (5, 2), ((2, 3), (4, 0), (1, 2))),
        ((3, 8, 1, 2), (1, 1), (1, 2, 1)),
    ],
)
def test_depthwise_convolution_in_channels_last(shape, taps, options):
    x, weight = normal(*shape), normal(shape[1], 1, *taps)
    for bias in (None, normal(shape[1])):
        found = F.conv2d(x.contiguous(memory_format=torch.channels_last), weight, bias, *options, shape[1])
        assert_matches(found, F.conv2d(x, weight, bias, *options, shape[1]))


def test_a_compiled_step_with_both_kernels():
    def step(x, weight, grid):
        x, grid = tracked([x, grid])
        y = F.grid_sample(F.conv2d(x, weight, groups=8).relu(), grid, padding_mode="reflection", align_corners=False)
        return [y.detach(), *torch.autograd.grad(y.square().sum(), [x, grid])]

    compiled = torch.compile(step)
    for scale in (1, 2, -3):
        x = normal(2, 8, 6, 7).contiguous(memory_format=torch.channels_last)
        operands = x * scale, normal(8, 1, 3, 3), normal(2, 3, 5, 2) * scale
        assert_matches(compiled(*operands), step(*operands))
