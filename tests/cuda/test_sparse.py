"""Sparse Jacobians and Hessians on the GPU."""

import pytest

import numtensor as torch
from numtensor import func
from tests.support.sparse import assert_same_matrix, normal

F = torch.nn.functional


def bordered(x):
    """It has a dense row and a dense column, so both modes run."""
    y = x[1:] * x[0]
    y[2:] += x[3:].roll(1)
    return torch.cat([y, x.square().sum(0, True)])


@pytest.mark.parametrize(
    "f",
    [
        bordered,
        lambda x: F.max_pool1d(x[None], 2),
        lambda x: F.avg_pool1d(x[None], 3, 2),
        lambda x: x[:6].cpu().diff() * x[7:].cpu(),
    ],
)
def test_it_is_as_on_the_cpu(f):
    for transform, function in (func.sparse_jacobian, f), (func.sparse_hessian, lambda x: f(x).square().sum()):
        found, wanted = transform(function)(normal(12).cuda()), transform(function)(normal(12))
        assert found.values.is_cuda and found.rows.is_cuda
        assert (found.rows.tolist(), found.columns.tolist()) == (wanted.rows.tolist(), wanted.columns.tolist())
        assert_same_matrix(found, wanted.to_dense())
        assert abs(found.to_scipy() - wanted.to_scipy()).max() < 1e-10


def test_a_compiled_call_notices_new_indices():
    index = torch.tensor([0, 2]).cuda()
    jacobian = func.sparse_jacobian(lambda x: x[index] ** 2)
    compiled = torch.compile(lambda x: jacobian(x).to_dense(), fullgraph=True)
    x = torch.tensor([1.0, 2.0, 3.0]).cuda()
    assert [compiled(x).tolist() for _ in range(2)] == [[[2, 0, 0], [0, 0, 6]]] * 2
    index[0] = 1
    assert [compiled(x).tolist() for _ in range(3)] == [[[0, 4, 0], [0, 0, 6]]] * 3
