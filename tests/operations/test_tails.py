"""Derivatives keep their digits where the function has all but reached its limit."""

import math

import numpy as np
import pytest

import numtensor as torch

F = torch.nn.functional


@torch.elementwise
def own_tanh(x):
    return math.tanh(x)


@torch.elementwise
def own_expm1(x):
    return math.expm1(x)


def tanh_far_out(x):
    slope = 4 * math.exp(-2 * abs(x))
    return slope, -math.copysign(2, x) * slope, 4 * slope


SELU = 1.6732632423543772 * 1.0507009873554805
# A function, a point, and its first three derivatives there.
CASES = {
    "expm1": (torch.expm1, -50, [math.exp(-50)] * 3),
    "elementwise expm1": (own_expm1, -50, [math.exp(-50)] * 3),
    "elu": (F.elu, -50, [math.exp(-50)] * 3),
    "selu": (F.selu, -50, [SELU * math.exp(-50)] * 3),
    "celu": (lambda x: F.celu(x, 2.0), -100, [math.exp(-50) / scale for scale in (1, 2, 4)]),
    "tanh": (torch.tanh, 25, tanh_far_out(25)),
    "tanh below": (torch.tanh, -25, tanh_far_out(-25)),
    "elementwise tanh": (own_tanh, -25, tanh_far_out(-25)),
    "elementwise tanh at 0": (own_tanh, 0, [1, 0, -2]),
    "sigmoid": (torch.sigmoid, 50, [math.exp(-50), -math.exp(-50), math.exp(-50)]),
    "softplus": (F.softplus, -50, [math.exp(-50)] * 3),
    "logsigmoid": (F.logsigmoid, 50, [math.exp(-50), -math.exp(-50), math.exp(-50)]),
    "softsign": (F.softsign, 2**27, [1 / (2**27 + 1) ** 2, -2 / (2**27 + 1) ** 3, 6 / (2**27 + 1) ** 4]),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize("name", CASES)
def test_derivatives_in_the_tails(name, dtype, tolerance):
    f, point, wanted = CASES[name]
    for mode in (torch.func.grad, torch.func.jacfwd):
        derivative = f
        for want in wanted:
            derivative = mode(derivative)
            assert derivative(torch.tensor(point, dtype=dtype)).item() == pytest.approx(want, rel=tolerance, abs=0)


@pytest.mark.parametrize("f", [torch.tanh, torch.expm1])
def test_the_input_may_be_overwritten_all_the_same(f):
    def orbit(x):
        points = torch.zeros(3, dtype=x.dtype)
        points[0] = x
        for i in range(2):
            points[i + 1] = f(points[i])
        return points

    assert torch.autograd.gradcheck(orbit, torch.tensor(0.4, dtype=torch.float64, requires_grad=True), order=3)


@pytest.mark.parametrize(("f", "slope"), [(torch.tanh, lambda x: math.cosh(x) ** -2), (torch.expm1, math.exp)])
def test_numpy_may_overwrite_the_input_too(f, slope):
    points = np.array([0.5, -2.0])
    x = torch.from_numpy(points).requires_grad_()
    y = f(x)
    points[:] = 3
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == pytest.approx([slope(0.5), slope(-2)], rel=1e-13)
