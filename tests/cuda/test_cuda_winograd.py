"""Winograd's method against the CPU in float64. Its thresholds are lifted, so that small problems take it."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numtensor as torch
from numtensor.kernels.cuda import winograd
from numtensor.kernels.cuda.abi import WARP
from numtensor.kernels.windows import RESPONSE
from numtensor.layout import contiguous
from tests.cuda.convolutions import VIEWS, check_within_tolerance, convolved, each_direction, operands, problem


@pytest.fixture
def always(monkeypatch, launches):
    monkeypatch.setattr(winograd, "pays", lambda weight, response: True)
    yield
    assert any(kernel[0] == "winograd.from_spectra" for kernel in launches)


@each_direction
@pytest.mark.parametrize(
    ("image", "padding"), [((4, 8), 1), ((7, 5), 1), ((6, 10), 0), ((1, 1), 1), ((3, 2), (2, 4))], ids=str
)
def test_whole_and_ragged_tiles(always, image, padding, result):
    check_within_tolerance(result, *problem(2, 1, 3, 2, image, (3, 3), 1, padding))


@each_direction
@pytest.mark.parametrize("view", VIEWS)
def test_strided_operands(always, view, result):
    check_within_tolerance(result, *problem(2, 1, 2, 3, (5, 4), (3, 3), 1, 1), VIEWS[view])


@each_direction
def test_rounds_and_shares_of_which_the_last_is_short(always, result, monkeypatch, launches):
    monkeypatch.setattr(winograd, "ROUND_BYTES", 4 * winograd.FREQUENCIES * 3 * 2 * WARP)
    monkeypatch.setattr(winograd, "SHORTEST_SHARE", WARP // 2)
    check_within_tolerance(result, *problem(5 * WARP + 1, 1, 1, 2, (3, 4), (3, 3), 1, 1))
    assert sum(kernel[0] == "winograd.from_spectra" for kernel in launches) == 3


@each_direction
@pytest.mark.parametrize("value", [math.inf, math.nan])
@pytest.mark.parametrize("operand", [0, 1])
def test_an_infinity_or_nan_reaches_what_it_does_in_the_direct_method(always, operand, value, result):
    tensors, *params = problem(2, 1, 2, 2, (5, 5), (3, 3), 1, 1)
    operands(result, tensors)[operand][0, 0, 0, 0] = value
    want = convolved(result, [each.cuda().double() for each in tensors], *params).cpu().numpy()
    assert 0 < np.isfinite(want).sum() < want.size
    assert_array_equal(convolved(result, [each.cuda() for each in tensors], *params).cpu().numpy(), want)


def test_spectra_that_overflow_leave_the_result_finite(always):
    (image, weight, response), *params = problem(1, 1, 1, 1, (6, 6), (3, 3))
    tensors = image.sign() * 2.0**127, weight * 2.0**-20, response
    got = convolved(RESPONSE, [each.cuda() for each in tensors], *params)
    assert_array_equal(got.cpu().numpy(), convolved(RESPONSE, tensors, *params).numpy())


@pytest.mark.parametrize(
    ("response", "inputs", "pays"),
    [((64, 64, 56, 56), 64, True), ((64, 512, 7, 7), 512, True), ((64, 64, 224, 224), 3, False),
     ((1, 512, 7, 7), 512, False), ((4096, 512, 1, 1), 512, False)],
)  # fmt: skip
def test_only_wide_layers_with_many_full_tiles_take_it(response, inputs, pays):
    weight, response = (contiguous(shape, torch.float32, "cuda") for shape in ((response[1], inputs, 3, 3), response))
    assert winograd.pays(weight, response) == pays
