"""Complex elementary functions where they are hard, against `cmath`, which follows C's rules for special values."""

import cmath
import itertools
import math

import numpy as np
import pytest

import numtensor as torch
from tests.support.switches import is_switched_on

USUAL = ["sqrt", "log", "exp", "tanh", "asin"]
OTHERS = ["atanh", "log10", "sin", "cos", "tan", "sinh", "cosh", "acos", "atan", "asinh", "acosh"]
ULPS = 6


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        wants_all = is_switched_on(metafunc, "all_dtypes")
        cases = itertools.product(USUAL + OTHERS if wants_all else USUAL, ["complex128", "complex64"][: 1 + wants_all])
        metafunc.parametrize("case", list(cases), ids="-".join, indirect=True)


@pytest.fixture
def case(request, all_dtypes):
    name, dtype = request.param
    return name, np.finfo(dtype), dtype


def results(name, sizes, dtype):
    """At all points with parts of these sizes, apart from poles and overflows, for which `cmath` raises."""
    parts = [sign * float(size) for size in sizes for sign in (1, -1)]
    points = np.array([complex(x, y) for x in parts for y in parts], dtype)
    for z, got in zip(points.tolist(), getattr(torch, name)(torch.from_numpy(points)).tolist()):
        try:
            yield z, got, getattr(cmath, name)(z)
        except (ValueError, OverflowError):
            continue


def test_at_branch_cuts_and_at_both_ends_of_the_range(case):
    name, limits, dtype = case
    largest, tiny, eps = float(limits.max), float(limits.tiny), float(limits.eps)
    edge = math.log(largest)
    sizes = [0, tiny, tiny**0.5, eps, 0.5, 1 - eps, 1, 1 + eps, math.pi / 2, 2, 25, edge - 0.5, edge + 0.2, 1e6, 1e22]
    for z, got, want in results(name, [*sizes, largest**0.5 * 2, largest], dtype):
        size = max(abs(want.real), abs(want.imag))
        if size <= largest:
            assert abs(got - want) <= ULPS * eps * max(size, tiny), (z, got, want)


def test_the_sign_of_zero_is_kept_on_the_axes(case):
    name, _, dtype = case
    for z, got, want in results(name, [0, 0.5, 2], dtype):
        assert np.signbit([got.real, got.imag]).tolist() == np.signbit([want.real, want.imag]).tolist(), (z, got, want)


def test_infinities_and_nans(case):
    name, limits, dtype = case
    for z, got, want in results(name, [0, 0.5, 2, math.inf, math.nan], dtype):
        if name == "acosh" and z.real == 0 and math.isnan(z.imag):  # cmath has NaN, though the angle is known
            want = complex(math.nan, math.pi / 2)
        for mine, right, is_real in ((got.real, want.real, True), (got.imag, want.imag, False)):
            if cmath.isnan(want):  # C leaves the sign of the other part open
                mine, right = abs(mine), abs(right)
            if name in ("tan", "tanh") and math.isnan(right) and (z.imag if name == "tan" else z.real) == 0:
                right = 0 if is_real == (name == "tanh") else right  # as C has it since 2017
            assert mine == pytest.approx(right, rel=ULPS * float(limits.eps), abs=0, nan_ok=True), (z, got, want)


def test_division_and_abs_neither_overflow_nor_vanish():
    z = torch.tensor([3e307 + 4e307j, 3e-307 + 4e-307j, 1.5e308 + 1.5e308j], dtype=torch.complex128)
    assert z[:2].abs().tolist() == pytest.approx([5e307, 5e-307], rel=1e-15, abs=0)
    assert (z / z.conj()).tolist() == pytest.approx([-0.28 + 0.96j, -0.28 + 0.96j, 1j], rel=1e-15)


def test_the_derivative_on_a_cut_is_that_of_the_side_of_the_zero():
    z = torch.tensor([complex(-4, 0.0), complex(-4, -0.0)], dtype=torch.complex128)
    assert torch.func.jvp(torch.sqrt, (z,), (torch.ones_like(z),))[1].tolist() == [-0.25j, 0.25j]
    assert torch.func.grad(lambda z: z.sqrt().real.sum())(z).tolist() == [0.25j, -0.25j]
