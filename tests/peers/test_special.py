"""`numtensor.special` beside PyTorch's: the same names, and mpmath as the judge where the two differ."""

import mpmath
import pytest
import torch

import numtensor


def test_it_has_all_the_names():
    assert set(numtensor.special.__all__) == set(torch.special.__all__)


def test_pytorchs_trigamma_has_nine_digits():
    ours, theirs = (lib.tensor(1.0, dtype=lib.float64).polygamma(1).item() for lib in (numtensor, torch))
    assert abs(ours - mpmath.zeta(2)) < 1e-15 and abs(theirs - mpmath.zeta(2)) > 1e-10


def errors(name, exact, *point):
    """Ours and PyTorch's, relative to the exact value."""
    with mpmath.workdps(40):
        want = exact(*map(mpmath.mpf, point))
        for lib in (numtensor, torch):
            got = getattr(lib.special, name)(*[lib.tensor(x, dtype=lib.float64) for x in point]).item()
            yield float(abs(got / want - 1))


@pytest.mark.parametrize(
    ("name", "exact", "point"),
    [
        ("bessel_j0", lambda x: mpmath.besselj(0, x), [5.25]),
        ("bessel_j1", lambda x: mpmath.besselj(1, x), [5.25]),
        ("bessel_y0", lambda x: mpmath.bessely(0, x), [5.25]),
        ("bessel_y1", lambda x: mpmath.bessely(1, x), [5.25]),
        ("airy_ai", mpmath.airyai, [-2.5]),
        ("ndtr", mpmath.ncdf, [-9.0]),
    ],
)
def test_where_pytorch_loses_half_its_digits_or_more(name, exact, point):
    ours, theirs = errors(name, exact, *point)
    assert ours < 1e-14 and theirs > 1e-8
