"""Where a comparison with PyTorch fails because PyTorch loses digits, or all of them. Exact arithmetic decides."""

from fractions import Fraction

import mpmath
import pytest
import torch

import numtensor


def test_cov_of_float64_with_float32_weights():
    values, weights = [0.3, -1.7, 2.9], torch.tensor([0.1, 0.7, 0.3]).tolist()
    pairs = [(Fraction(x), Fraction(w)) for x, w in zip(values, weights)]
    total = sum(w for _, w in pairs)
    mean = sum(x * w for x, w in pairs) / total
    exact = float(sum(w * (x - mean) ** 2 for x, w in pairs) / total)

    def error(lib):
        result = lib.cov(lib.tensor(values, dtype=lib.float64), correction=0, aweights=lib.tensor(weights))
        return abs(result.item() / exact - 1)

    assert error(numtensor) < 1e-15 and error(torch) > 1e-9


@pytest.mark.filterwarnings("ignore")
def test_tangent_of_logcumsumexp_before_a_large_element():
    """The first result is the first element, so its tangent is that element's."""
    values, tangents = [-20.0, -19.0, 9.0], [1.0, 0.5, 2.0]
    weights = [mpmath.exp(x) for x in values]
    exact = [float(mpmath.fdot(weights[:n], tangents[:n]) / sum(weights[:n])) for n in (1, 2, 3)]

    def tangent(lib):
        x, t = (lib.tensor(each, dtype=lib.float64) for each in (values, tangents))
        return lib.func.jvp(lambda x: x.logcumsumexp(0), (x,), (t,))[1].tolist()

    assert tangent(numtensor) == pytest.approx(exact, rel=1e-14)
    assert tangent(torch) != pytest.approx(exact, rel=1e-2)


def test_the_gradient_of_as_strided_scatter_by_its_input():
    """The first two elements are overwritten, so the sum depends on the others alone."""

    def gradient(lib):
        x = lib.ones(4, requires_grad=True)
        return lib.autograd.grad(lib.as_strided_scatter(x, lib.zeros(2), (2,), (1,)).sum(), x)[0].tolist()

    assert gradient(numtensor) == [0, 0, 1, 1] != gradient(torch)
