"""Winograd's method against float64, with each size of tile, and the cases that it leaves to the direct kernels."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.kernels.cpu import conv, winograd, winograd_blocks
from numtensor.kernels.cpu.winograd_sides import TILES, Problem
from numtensor.kernels.host import host_has
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT
from numtensor.kernels.planning.winograd import to_points
from tests.support.convolution_problems import ARRANGEMENTS, GUARD, problem, reference
from tests.support.processes import pytest_as_on

# The bounds that docs/limits.md states, relative to the root mean square of the result.
TYPICAL_ERROR, LARGEST_ERROR = 2e-6, 3e-5


def assert_within_bounds(got, want, what=""):
    scale = np.sqrt(np.mean(want**2))
    assert np.sqrt(np.mean((got - want) ** 2)) <= TYPICAL_ERROR * scale, what
    assert np.abs(got - want).max() <= LARGEST_ERROR * scale, what


def check_all_tiles(case, arrange=lambda x: x, seed=0):
    """With no direct plan to fall back on. Returns the cuts that it ran."""
    arrays, windows, groups = problem(*case)
    rng = np.random.default_rng(seed)
    tensors = [arrange(torch.from_numpy(rng.standard_normal(each.shape, dtype="float32"))) for each in arrays]
    ran = []
    for result, want in enumerate(reference([each.numpy() for each in tensors], windows, groups)):
        memory = torch.empty(want.size + 2 * GUARD)
        out = memory[GUARD:-GUARD].view(want.shape)
        operands = [each for role, each in enumerate(tensors) if role != result]
        if biased := result != WEIGHT and seed % 2 == 0:
            operands.append(torch.from_numpy(rng.standard_normal(want.shape[1], dtype="float32")))
            want = want + operands[-1].numpy()[:, None, None]
        layouts = [(out if role == result else each)._layout for role, each in enumerate(tensors)]
        task = Problem(result, layouts, windows, groups, biased)
        assert task.applies()
        for product in task.products():
            memory.fill_(np.nan)
            ran.append(winograd_blocks.cut(product))
            assert not winograd.planned(task, ran[-1])(out._address, *(each._address for each in operands))
            assert_within_bounds(out.numpy(), want, ran[-1])
            assert np.isnan(memory.numpy()[np.r_[:GUARD, -GUARD:0]]).all()
    return ran


@pytest.mark.parametrize(("taps", "tile"), [(taps, tile) for taps, tiles in TILES.items() for tile in tiles])
def test_the_matrices_are_exact(taps, tile):
    image, weight, response = (np.array(to_points(role, tile, taps)) for role in (IMAGE, WEIGHT, RESPONSE))
    for i, k, p in np.ndindex(tile + taps - 1, taps, tile):
        assert (image[:, i] * weight[:, k] * response[:, p]).sum() == Fraction(i == p + k)


CASES = {
    "ragged": (3, 1, 19, 37, (13, 10), (3, 3), 1, 1),
    "long rows in groups": (1, 2, 16, 17, (6, 75), (3, 3), 1, 0),
    "padding wider than a tile": (2, 1, 16, 16, (1, 2), (3, 3), 1, (7, 2)),
}
RARER_CASES = {
    "strided": (2, 1, 35, 21, (15, 38), (4, 4), 2, 1),
    "strided in groups, with wide padding": (2, 2, 16, 16, (9, 6), (4, 4), 2, (0, 5)),
    "five taps": (2, 1, 17, 33, (9, 40), (5, 5), 1, (2, 0)),
    "a long sum over channels": (1, 1, 1024, 16, (8, 8), (3, 3), 1, 1),
    "a long sum over pixels": (16, 1, 16, 16, (96, 96), (3, 3), 1, 1),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in RARER_CASES)])
def test_every_tile(case):
    check_all_tiles((CASES | RARER_CASES)[case])


def test_shared_operands_and_partial_sums(monkeypatch):
    monkeypatch.setattr(winograd_blocks, "TILES", 8)
    monkeypatch.setattr(winograd_blocks, "CHANNELS", 16)
    monkeypatch.setattr(winograd_blocks, "PANEL", 16)
    monkeypatch.setattr(winograd_blocks, "LONGEST_SUM", 16)
    ran = check_all_tiles((3, 2, 52, 50, (14, 15), (3, 3), 1, 1))
    assert {blocks.product.result for blocks in ran if len(blocks.shared) == 2} == {IMAGE, WEIGHT, RESPONSE}
    assert any(blocks.depth_shares > 1 for blocks in ran)


@pytest.mark.parametrize("arrange", ["channels last", "gaps"])
def test_operands_in_other_layouts(arrange):
    check_all_tiles(CASES["ragged"], ARRANGEMENTS[arrange], seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_problems(seed):
    rng = np.random.default_rng(seed)
    taps, stride = [(3, 1), (4, 2), (5, 1)][seed % 3]
    sizes = rng.integers([1, 1, 16, 16], [4, 3, 150, 150]).tolist()
    image, padding = tuple(rng.integers(taps, [12, 45]).tolist()), tuple(rng.integers(0, 4, 2).tolist())
    check_all_tiles((*sizes, image, (taps, taps), stride, padding), seed=seed)


@pytest.mark.slow
@pytest.mark.skipif(not host_has("avx512f"), reason="the other tests already use narrow vectors")
@pytest.mark.parametrize("name", ["haswell", "nehalem"])
def test_narrower_vectors(name):
    pytest_as_on(name, __file__, "--slow", "-k", "every_tile or shared_operands")


def layer():
    """An image, a weight and the gradient of their convolution, large enough for Winograd's method."""
    torch.manual_seed(0)
    return [torch.randn(4, 32, 24, 24), torch.randn(32, 32, 3, 3), torch.randn(4, 32, 24, 24)]


def all_three(image, weight, gradient):
    image, weight = image.detach().requires_grad_(), weight.detach().requires_grad_()
    response = F.conv2d(image, weight, padding=1)
    return [each.detach().numpy() for each in (*torch.autograd.grad(response, (image, weight), gradient), response)]


def directly(*tensors):
    torch.cpu.allow_winograd(False)
    try:
        return all_three(*tensors)
    finally:
        torch.cpu.allow_winograd(True)


def test_large_layers_use_it_unless_it_is_switched_off():
    tensors = layer()
    exact = all_three(*(each.double() for each in tensors))
    for fast, direct, want in zip(all_three(*tensors), directly(*tensors), exact):
        assert not np.array_equal(fast, direct)
        assert_within_bounds(fast, want)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e20])
@pytest.mark.parametrize("role", [IMAGE, WEIGHT, RESPONSE])
def test_a_bad_value_spoils_only_its_own_windows(role, value):
    tensors = layer()
    tensors[role][3, 5, 1, 2] = value
    for result, (got, want) in enumerate(zip(all_three(*tensors), directly(*tensors))):
        if result != role:
            assert_array_equal(got, want)


def test_a_masked_weight_stays_causal():
    image, weight, gradient = layer()
    weight[:, :, 2] = 0
    changed = image.clone()
    changed[:, :, 10:] += 1
    assert_array_equal(F.conv2d(changed, weight, padding=1)[:, :, :10], F.conv2d(image, weight, padding=1)[:, :, :10])
    gradient[:, :, 10:] = 0
    assert not all_three(image, weight, gradient)[IMAGE][:, :, 10:].any()


def test_the_bits_do_not_depend_on_threads():
    before = torch.get_num_threads()
    try:
        runs = []
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            runs.append(all_three(*layer()))
    finally:
        torch.set_num_threads(before)
    for first, *others in zip(*runs):
        for other in others:
            assert_array_equal(other, first)


def test_the_direct_plan_is_made_only_when_it_is_needed(monkeypatch):
    made, plan = [], conv.direct_stages
    monkeypatch.setattr(conv, "direct_stages", lambda *args: made.append(1) or plan(*args))
    image, weight = torch.randn(5, 32, 24, 24), layer()[WEIGHT]
    F.conv2d(image, weight, padding=1)
    assert not made
    image[0, 0, 5, 5] = np.nan
    for _ in range(2):
        assert F.conv2d(image, weight, padding=1).isnan().sum() == 9 * len(weight)
    assert len(made) == 1


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_compiled_function_falls_back_too(in_a_branch):
    image, weight, _ = layer()
    always = torch.tensor(True) if in_a_branch else True
    compiled = torch.compile(lambda x: torch.cond(always, lambda: F.conv2d(x, weight, padding=1), lambda: x))
    for _ in range(2):
        assert_allclose(compiled(image), F.conv2d(image, weight, padding=1))
    image[0, 0, 5, 5] = np.nan
    assert compiled(image).isnan().sum() == 9 * len(weight)
