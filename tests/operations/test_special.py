"""What the op table does not show of `numtensor.special`: its names, its limits and its edges."""

import math

import pytest

import numtensor as torch
from numtensor import special
from tests.support.op_table import OPS

SPELLINGS = {
    "expit": "sigmoid", "gammainc": "igamma", "gammaincc": "igammac", "gammaln": "lgamma", "multigammaln": "mvlgamma",
    "psi": "digamma",
}  # fmt: skip


def test_each_function_has_a_row_or_is_one_of_the_top_level():
    with_rows = {op.name for op in OPS}
    for name in special.__all__:
        if f"special.{name}" not in with_rows:
            assert getattr(special, name) is getattr(torch, SPELLINGS.get(name, name))


def test_the_poles_of_digamma_take_the_side_of_their_zero():
    values = torch.tensor([0.0, -0.0, -1.0]).digamma().tolist()
    assert values[:2] == [-math.inf, math.inf] and math.isnan(values[2])


def test_a_zero_factor_gives_no_gradient_to_the_logarithm():
    y = torch.tensor([-1.0, 0.5], requires_grad=True)
    special.xlog1py(torch.zeros(2), y).sum().backward()
    assert y.grad.tolist() == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("degree", [100_001, 1e300, math.inf])
@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: torch.tensor([2, n], dtype=torch.float64)])
def test_a_degree_that_would_take_too_long_is_refused(degree, wrap):
    with pytest.raises(RuntimeError, match="can be at most 100000"):
        special.legendre_polynomial_p(torch.tensor(0.5), wrap(degree))


@pytest.mark.slow
def test_chebyshev_polynomials_take_higher_degrees_for_their_values_alone():
    x = torch.tensor(0.5, dtype=torch.float64)  # the cosine of a sixth of a turn
    assert special.chebyshev_polynomial_t(x, 6 * 10**9 + 2).item() == -0.5
    with pytest.raises(RuntimeError, match="where x needs a derivative"):
        special.chebyshev_polynomial_t(x.requires_grad_(), 10**9)
