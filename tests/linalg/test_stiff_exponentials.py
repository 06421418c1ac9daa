"""`matrix_exp` where one rate is so much faster than another that scaling for it hides the slow one beside 1."""

import math

import pytest
from mpmath import mp

import numtensor as torch
from numtensor.testing import assert_close

STIFF = {
    "diagonal": [[-1e20, 0], [0, 1]],
    "upper": [[-1e20, 1e20, 3], [0, 1, 2], [0, 0, -40]],
    "lower": [[0.5, 0], [7, -1e12]],
    "coupled": [[-1e20, 1], [1, 1]],
    "with a slow rotation": [[-1e15, 1, 0], [1, 0, -2], [0, 2, 0]],
    "all decaying": [[-100, 1], [1, -60]],
}


@pytest.mark.parametrize("dtype, rtol", [(torch.float64, 1e-13), (torch.float32, 5e-5), (torch.complex128, 1e-13)])
@pytest.mark.parametrize("rows", STIFF.values(), ids=STIFF)
def test_each_element_keeps_its_digits(rows, dtype, rtol):
    a = torch.tensor(rows, dtype=dtype)
    with mp.workprec(400):
        exact = [[complex(each) for each in row] for row in mp.expm(mp.matrix(a.tolist())).tolist()]
    found = torch.matrix_exp(a).to(torch.complex128)
    assert_close(found, torch.tensor(exact, dtype=torch.complex128), rtol=rtol, atol=torch.finfo(dtype).tiny)


@pytest.mark.parametrize("fast, result", [(-1e308, 0.0), (1e4, math.inf)])
def test_a_diagonal_matrix_at_the_ends_of_the_range(fast, result):
    found = torch.matrix_exp(torch.tensor([fast, 1], dtype=torch.float64).diag())
    assert_close(found.tolist(), [[result, 0.0], [0.0, math.e]], rtol=1e-15, atol=0)


def test_a_matrix_gives_the_same_in_any_batch():
    batch = torch.tensor([STIFF["coupled"], [[1, 2], [3, 4]], STIFF["lower"], STIFF["all decaying"]]).double()
    assert_close(torch.matrix_exp(batch), torch.stack([torch.matrix_exp(each) for each in batch]), rtol=1e-14, atol=0)


def test_the_gradient_by_the_slow_rate():
    a = torch.tensor(STIFF["coupled"], dtype=torch.float64, requires_grad=True)
    torch.matrix_exp(a)[1, 1].backward()
    assert a.grad[1, 1].item() == pytest.approx(math.e, rel=1e-14)
