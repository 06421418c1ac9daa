"""Users' kernels on the device."""

import math

import numba
import pytest

import numtensor as torch
from numtensor.kernels.cuda.native.target import cuda
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.testing import assert_close, check_op
from tests.support.cuda.users_kernel import difference, shorter

X = torch.tensor([[0.5, -1.0, 2.0], [0.25, 1.5, -3.0]], dtype=torch.float64)


@torch.elementwise
def blend(a, b, c, d, e, f, g, limit):
    total = a * b + c * d - e * f + g
    return limit * math.tanh(total / limit) if limit > 0 else total


def test_an_elementwise_function_and_its_derivatives():
    def results(x):
        x = x.clone().requires_grad_()
        y = blend(x, x[0], 0.5, x.t().contiguous().t(), x[:, :1], 2, x, x[1])
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return y, slope, torch.autograd.grad(slope.sum(), x)[0]

    on_device = results(X.cuda())
    assert all(each.is_cuda for each in on_device)
    assert_close(on_device, results(X), check_device=False)


@numba.njit
def difference_on_cpu(out, x, scale):
    for i in range(out.size):
        out[i] = scale * (x[i + 1] - x[i])


@cuda.jit
def difference_transposed(out, grad, scale):
    i = cuda.grid(1)
    if i < grad.size:
        cuda.atomic.add(out, i + 1, scale * grad[i])
        cuda.atomic.add(out, i, -scale * grad[i])


def test_a_custom_op():
    op = torch.custom_op(difference, shape=shorter, transpose=difference_transposed)
    check_op(op, X[0].cuda(), 2.0, order=1, reference=lambda x, scale: x.diff() * scale)
    with pytest.raises(RuntimeError, match="no kernel for cpu"):
        op(X[0], 2.0)
    with pytest.raises(ValueError, match="a transpose for each"):
        torch.custom_op((difference, difference_on_cpu), shape=shorter, transpose=difference_transposed)


def test_one_op_for_both_devices():
    op, x = torch.custom_op((difference_on_cpu, difference), shape=shorter), torch.arange(11.0) ** 2
    assert_close(op(x.cuda(), 0.5).cpu(), x.diff() / 2)
    assert_close(op(x, 0.5), x.diff() / 2)


def test_a_grid_of_two_dims_and_a_0d_input():
    @cuda.jit
    def scaled_transpose(out, x, scale):
        i, j = cuda.grid(2)
        out[i, j] = scale[()] * x[j, i]

    op = torch.custom_op(scaled_transpose, shape=lambda x, _: x[::-1], grid=lambda out, *_: ((1, 1), out))
    assert_close(op(X.cuda(), X[0, 2].cuda()).cpu(), X.t() * 2)


def test_a_kernel_cannot_write_to_an_input():
    @cuda.jit
    def careless(out, x):
        x[0] = 0

    x = X[0].cuda()
    with pytest.raises(ValueError if SIMULATED else numba.TypingError, match=r"read-?only"):
        torch.custom_op(careless, shape=lambda x: x)(x)
    assert_close(x.cpu(), X[0])
