"""The kernels of `var`, `prod`, `cumprod` and `cdist`, and the short cuts of norms, on sizes that cross their blocks.

The references are written with pointwise ops and sums in float64.
"""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.nn import functional as F
from numtensor.testing import assert_close

DTYPES = [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def drawn(*shape, dtype=torch.float32, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape)).to(dtype)


def with_gradients(function, *inputs, create_graph=False):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    g = drawn(*y.shape, seed=9).to(y.dtype)
    return y, *torch.autograd.grad(y, inputs, g, create_graph=create_graph)


def assert_agrees(function, reference, *inputs):
    """Relative to the largest element of each result."""
    found = with_gradients(function, *inputs)
    for own, exact in zip(found, with_gradients(reference, *[x.double() for x in inputs], create_graph=True)):
        tolerance = 32 * torch.finfo(own.dtype).eps * exact.abs().max().item()
        assert_close(own.double(), exact, rtol=0, atol=tolerance)


def plain_variance(x, dims):
    first = x.detach()
    for dim in dims:
        first = first.narrow(dim, 0, 1)
    gaps = x - first
    gaps = gaps - gaps.mean(dims, keepdim=True)
    return (gaps * gaps).sum(dims) / (math.prod(x.shape[dim] for dim in dims) - 1)


@each_dtype
@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((70_001,), (0,)), ((3000, 7), (1,)), ((40, 1100), (0,)), ((9000, 5), (0,)), ((5, 6, 31, 29), (0, 2, 3)),
        ((2, 3, 4, 5, 6), (1, 3)), ((3, 1, 4, 1, 5), (0, 1, 4)), ((2, 3, 2, 3, 2), (0, 2, 4)),
    ],
)  # fmt: skip
def test_variance_far_from_zero(shape, dims, dtype):
    x = drawn(*shape, dtype=dtype) + 1e5
    assert_agrees(lambda x: x.var(dims), lambda x: plain_variance(x, dims), x)
    turned = x.transpose(0, -1).contiguous().transpose(0, -1)
    assert_agrees(lambda x: x.std(dims), lambda x: plain_variance(x, dims).sqrt(), turned)


@each_dtype
def test_deviation_of_a_constant_and_at_the_ends_of_the_range(dtype):
    y, g = with_gradients(torch.std, torch.full((50_000,), 0.1, dtype=dtype))
    assert y == 0 and not g.any()
    x, info = drawn(999, dtype=dtype).clamp(-2, 2), torch.finfo(dtype)
    wanted = with_gradients(torch.std, x)
    for scale in (info.max / 4, info.tiny * 2**20):
        y, g = with_gradients(torch.std, x * scale)
        assert_close((y / scale, g), wanted)
        assert_close(with_gradients(torch.std, x * scale, create_graph=True)[1], wanted[1])


@each_dtype
def test_the_bits_of_a_variance_do_not_depend_on_other_rows(dtype):
    x = drawn(4, 50, dtype=dtype)
    spoiled = x.clone()
    spoiled[0], spoiled[1, 3] = torch.finfo(dtype).max * x[0].sign(), math.nan
    for found, wanted in zip(*[with_gradients(lambda x: x.var(1), each) for each in (spoiled, x)]):
        assert torch.equal(found[2:], wanted[2:])
    assert_close(spoiled.var(1)[:2], torch.tensor([math.inf, math.nan], dtype=dtype), equal_nan=True)


@each_dtype
@pytest.mark.parametrize(("shape", "dim"), [((70, 300), 1), ((9, 1100), 0), ((3, 5, 7), 1), ((4, 1), 1)])
@pytest.mark.parametrize("op", [torch.prod, torch.cumprod])
def test_products_with_zeros(op, shape, dim, dtype):
    x = 1 + drawn(*shape, dtype=dtype) / 20
    x.view(-1)[[1, 2, -1]] = 0
    assert_agrees(lambda x: op(x, dim), lambda x: op(x, dim), x)  # the reference takes the differentiable rule


def test_a_product_on_vectors_overflows_only_where_it_would_in_order():
    x = torch.tensor([2.0**100, 2.0**-100] * 8192)
    y, g = with_gradients(torch.prod, x)
    assert y == 1
    assert_close(g * x, (g[0] * x[0]).expand_as(x))


def plain_distances(a, b, p=2):
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@each_dtype
@pytest.mark.parametrize("p", [2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "shapes",
    [
        ((261, 3), (70, 3)), ((2, 1, 19, 101), (3, 33, 101)),
        pytest.param(((7, 1, 5), (7, 300, 5)), marks=pytest.mark.slow),
        pytest.param(((13, 17), (6, 17)), marks=pytest.mark.slow),
    ],
)  # fmt: skip
def test_distances(shapes, p, dtype):
    a, b = (drawn(*shape, dtype=dtype, seed=seed) + 1000 for seed, shape in enumerate(shapes))
    assert_agrees(lambda a, b: torch.cdist(a, b, p), lambda a, b: plain_distances(a, b, p), a, b)
    points = a.reshape(-1, a.shape[-1]).mT.contiguous().mT
    rows, columns = torch.triu_indices(len(points), len(points), 1)
    if len(points) > 16:
        assert_agrees(lambda x: F.pdist(x, p), lambda x: plain_distances(x, x, p)[rows, columns], points)


@each_dtype
def test_distances_at_the_ends_of_the_range(dtype):
    a, b, info = drawn(20, 3, dtype=dtype), drawn(21, 3, dtype=dtype, seed=1), torch.finfo(dtype)
    wanted = with_gradients(torch.cdist, a, b)
    for scale in (2.0 ** (math.frexp(info.max)[1] - 5), info.tiny * 2**20):
        y, *grads = with_gradients(torch.cdist, a * scale, b * scale)
        assert_close((y / scale, *grads), wanted)


@each_dtype
def test_points_that_coincide_are_told_from_those_whose_squares_vanish(dtype):
    points, tiny = torch.zeros(3, 37, dtype=dtype), torch.finfo(dtype).tiny
    points[2, -1] = tiny
    assert torch.cdist(points, points).tolist() == [[0, 0, tiny], [0, 0, tiny], [tiny, tiny, 0]]


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_dropped_pair_adds_nothing(create_graph):
    a, b = drawn(20, 3).abs(), drawn(21, 3, seed=1)
    a[4] = -1  # whose roots are NaN
    counts = drawn(20, 21, seed=2) > 0
    counts[4] = False

    def kept(distances):
        return lambda a, b: torch.where(counts, distances(a.sqrt(), b), 0)

    found = with_gradients(kept(torch.cdist), a, b, create_graph=create_graph)
    assert_close(found, with_gradients(kept(plain_distances), a, b))


def test_the_diagonal_of_distances_may_be_overwritten():
    def nearest(distances):
        return lambda x: distances(x, x).fill_diagonal_(math.inf).amin(1)

    assert_agrees(nearest(torch.cdist), nearest(plain_distances), drawn(20, 3))


@pytest.mark.parametrize("op", [lambda x: x.norm(dim=1), F.normalize])
def test_a_norm_has_the_same_bits_with_and_without_a_unit(op):
    x = drawn(100, 96)
    x[3] = 0
    with_huge_row = torch.cat([x, drawn(1, 96) * 1e30])
    for short, careful in zip(with_gradients(op, x), with_gradients(op, with_huge_row)):
        assert careful.isfinite().all()
        assert torch.equal(short, careful[:-1])
