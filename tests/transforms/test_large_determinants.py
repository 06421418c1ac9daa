"""Higher derivatives of determinants that are too large to expand in minors."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func
from numtensor.core.observers import Observer, observing

SIZE = 11
RANDOM = np.random.default_rng(0)
LEFT, RIGHT, DIRECTION = RANDOM.integers(-3, 4, (3, SIZE, SIZE)).astype(float)


def of_rank(rank):
    return LEFT[:, :rank] @ RIGHT[:rank]


def exact_derivatives(a, direction, order):
    """Of det(a + t * direction), which is the polynomial through its values at whole t."""
    with mpmath.workdps(120):
        a, direction = mpmath.matrix(a.tolist()), mpmath.matrix(direction.tolist())
        times = range(1, SIZE + 2)
        powers = mpmath.matrix([[t**k for k in range(SIZE + 1)] for t in times])
        coefficients = mpmath.lu_solve(powers, [mpmath.det(a + t * direction) for t in times])
        return np.array([complex(coefficients[k] * math.factorial(k)) for k in range(1, order + 1)])


def along(f, a, direction, order):
    return torch.stack(func.jet(f, (torch.tensor(a),), ([torch.tensor(direction), *[None] * (order - 1)],))[1]).numpy()


ROW_SCALES = 10.0 ** np.linspace(-40, 40, SIZE)[:, None]
CASES = {
    "regular": (LEFT, DIRECTION),
    "singular": (of_rank(SIZE - 1), DIRECTION),
    "nearly singular": (of_rank(SIZE - 2) + 1e-6 * RIGHT, DIRECTION),
    "three ranks short": (of_rank(SIZE - 3), DIRECTION),
    "a row of zeros": (LEFT * (np.arange(SIZE) > 0)[:, None], DIRECTION),
    "rows of all scales": (LEFT * ROW_SCALES, DIRECTION * ROW_SCALES),
    "complex": (LEFT + 1j * RIGHT, DIRECTION - 1j * LEFT),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "complex")) for name in CASES])
def test_a_determinant_and_its_cofactors(name):
    a, direction = CASES[name]
    want = exact_derivatives(a, direction, 4)
    tolerances = {"rtol": 1e-9, "atol": 1e-12 * np.abs(want).max()}
    assert_allclose(along(torch.det, a, direction, 4), want, **tolerances)

    def slope(a):
        return func.jvp(torch.det, (a,), (torch.tensor(direction),))[1]

    assert_allclose(along(slope, a, direction, 3), want[1:], **tolerances)


@pytest.mark.slow
def test_many_small_singular_values_at_a_high_order():
    a = of_rank(3) + 1e-5 * RIGHT
    want = exact_derivatives(a, DIRECTION, 10).real
    assert_allclose(along(torch.det, a, DIRECTION, 10)[7:], want[7:], rtol=1e-8)


def third_derivative(a, t):
    return func.grad(func.laplacian(lambda t: torch.det(a + t * torch.tensor(DIRECTION))))(t)


def test_a_batch_with_several_ranks():
    matrices = np.stack([LEFT, of_rank(SIZE - 1), of_rank(SIZE - 3), of_rank(SIZE - 5)])
    want = np.array([exact_derivatives(a, DIRECTION, 3)[2] for a in matrices])
    got = torch.vmap(third_derivative)(torch.tensor(matrices), torch.zeros(4, dtype=torch.float64))
    assert_allclose(got.numpy(), want, rtol=1e-9, atol=1e-12 * np.abs(want).max())


def test_matrices_of_zeros_and_of_nans():
    assert not along(torch.det, LEFT * 0, DIRECTION, 2).any()
    assert np.isnan(along(torch.det, np.where(LEFT == 3, np.nan, LEFT), DIRECTION, 2)).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_replay_notices_a_lower_rank():
    compiled = torch.compile(third_derivative)
    t = torch.zeros((), dtype=torch.float64)
    diagonal = np.diag((np.arange(SIZE) >= 5) * 1.0)  # its pivots are exactly 0
    for a in (LEFT, RIGHT, of_rank(SIZE - 2), diagonal, diagonal, LEFT):
        want = exact_derivatives(a, DIRECTION, 3)[2].real
        assert compiled(torch.tensor(a), t).item() == pytest.approx(want, rel=1e-9, abs=1e-6)


def test_a_slater_determinant_needs_one_matrix_for_each_direction():
    class Largest(Observer):
        elements = 0

        def ran(self, plan, args, out):
            self.elements = max(self.elements, plan.layout.numel)

    count = 16
    points, waves = torch.tensor(RANDOM.normal(size=(2, count, 3)))
    with observing(largest := Largest()):
        func.grad(func.laplacian(lambda points: torch.det((points @ waves.T).sin())))(points)
    assert 1 <= largest.elements / (points.numel() * count**2) < 2
