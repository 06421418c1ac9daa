"""Substitution: each kernel and layout against the equations themselves, and what a general solver gets wrong."""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.linalg import solve_triangular

both_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
both_triangles = pytest.mark.parametrize("upper", [False, True])


def normal(*shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape), dtype=dtype)


@both_floats
@both_triangles
@pytest.mark.parametrize(("n", "columns"), [(1, 1), (7, 1), (8, 1), (69, 2), (7, 3), (49, 64), (203, 70)])
def test_each_kernel_and_layout_reads_only_its_triangle(n, columns, upper, dtype):
    full = normal(2, 1, n, n, dtype=dtype) / n + 2 * torch.eye(n)
    b = normal(3, n, columns, dtype=dtype)
    for unit in (False, True):
        is_read = torch.ones(n, n).triu(int(unit)).bool()
        is_read = is_read if upper else is_read.T
        a, meant = full.where(is_read, math.nan), full.where(is_read, torch.eye(n, dtype=dtype))
        spaced = torch.stack([a, a], -1)[..., 0]
        for left, right in ((a, b), (a.mT.contiguous().mT, b.mT.contiguous().mT), (spaced, b)):
            x = solve_triangular(left, right, upper=upper, unitriangular=unit)
            residual = meant.double() @ x.double() - b
            assert residual.abs().max() <= 50 * torch.finfo(dtype).eps


@both_triangles
@pytest.mark.parametrize("columns", [1, 5])
def test_an_unknown_depends_only_on_the_equations_before_it(columns, upper):
    n = 60
    a, b = torch.eye(n).double() + 3 * torch.ones(n, n).tril(-1), torch.zeros(n, columns).double()
    b[0], b[1], b[2:] = 1, 1e20, math.nan
    a, b = (a.flip(0, 1), b.flip(0)) if upper else (a, b)
    x = solve_triangular(a, b, upper=upper)
    assert (x.flip(0) if upper else x)[:2].tolist() == [[1] * columns, [1e20] * columns]


@pytest.mark.parametrize("columns", [1, 3])
def test_a_zero_on_the_diagonal_raises_also_when_compiled(columns):
    def solved(a):
        return solve_triangular(a, torch.ones(2, columns), upper=True)

    compiled = torch.compile(solved, fullgraph=True)
    assert compiled(2 * torch.eye(2)).tolist() == [[0.5] * columns] * 2
    for function in (solved, compiled):
        with pytest.raises(torch.linalg.LinAlgError, match="diagonal"):
            function(torch.tensor([[1.0, 1], [1, 0]]))


def test_the_gradient_substitutes_too():
    a, b = torch.tensor([[1.0, 3], [0, 1]]).double(), torch.ones(2, 1).double().requires_grad_()
    (got,) = torch.autograd.grad(solve_triangular(a, b, upper=True), b, torch.tensor([[1.0], [1e20]]).double())
    assert got[0].item() == 1


def test_the_tangent_of_a_cholesky_factor_substitutes():
    a, direction = torch.tensor([[1.0, 3], [3, 10]]).double(), torch.tensor([[1.0, 1e20], [1e20, 0]]).double()
    assert torch.func.jvp(torch.linalg.cholesky, (a,), (direction,))[1][0, 0].item() == 0.5


def test_vmap_over_the_right_hand_sides_of_a_stack():
    a, b = normal(2, 3, 3) + 4 * torch.eye(3), normal(5, 2, 3, 4)
    got = torch.vmap(lambda b: solve_triangular(a, b, upper=False))(b)
    np.testing.assert_allclose(a.tril() @ got, b, atol=1e-13)
