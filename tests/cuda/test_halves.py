"""float16 and bfloat16 on the GPU."""

import math

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.kernels.cuda.runtime.abi import LARGE, TILE
from tests.support.cuda.comparing import same, whole, with_gradient
from tests.support.op_table import OPS
from tests.support.op_table.halves import HALVES, half_cases, parametrize_in_halves, refuses_halves

each_half = pytest.mark.parametrize("dtype", HALVES, ids=str)


def pytest_generate_tests(metafunc):
    if "op" in metafunc.fixturenames:
        parametrize_in_halves(metafunc, [op for op in OPS if not refuses_halves(op)], one_in=4)


@pytest.mark.usefixtures("all_dtypes")
def test_the_op_table(op, dtype):
    for case in half_cases(op, dtype, "cuda"):
        case.check_values()


@each_half
def test_casts_round_as_on_the_cpu(dtype):
    limits = torch.finfo(dtype)
    ties = [1 + limits.eps / 2, 1 + 1.5 * limits.eps, limits.tiny * limits.eps / 2]
    numbers = [*ties, *(each * (1 + 1e-12) for each in ties), limits.max * 1.01, -0.0, math.inf, math.nan]
    same(lambda x: (x.to(dtype), x.float().to(dtype), x.to(dtype).double()), torch.tensor(numbers, dtype=torch.float64))


@each_half
def test_large_pointwise_ops_and_fused_ones(dtype):
    def scaled(x):
        return (x * 2.0**-17 + x).relu()

    compiled = torch.compile(scaled, fullgraph=True)
    same(lambda x: (scaled(x), compiled(x), compiled(x)), whole(LARGE, dtype=dtype))


@each_half
def test_reductions_in_two_launches_round_once(dtype):
    x = whole(40 * TILE, dtype=dtype, low=0, high=3)
    same(lambda x: (x.sum(), x.sum(dtype=torch.float32), x.mean(), x.amax(), x.norm()), x)


@each_half
def test_products_and_their_gradients(dtype):
    weight = whole(3, 2, 2, 2, dtype=dtype)
    same(with_gradient(lambda x: x @ x.mT), whole(5, 40, dtype=dtype))
    same(with_gradient(lambda x: F.linear(x, x, x[:, 0])), whole(5, 40, dtype=dtype))
    same(with_gradient(lambda x: F.conv2d(x, weight.to(x.device))), whole(1, 2, 3, 4, dtype=dtype))


@each_half
def test_a_linear_layer_rounds_once_and_converts_nothing_by_itself(dtype, launches):
    """Each sum is 2**11 + 1, which neither dtype holds, so a rounding before the bias would give 0."""
    weight = torch.tensor([[2048.0, 1.0]] * 3, dtype=dtype).cuda()
    x, bias = torch.ones(2, 2, 2, dtype=dtype).cuda(), torch.full((3,), -2048.0, dtype=dtype).cuda()
    assert F.linear(x, weight, bias).tolist() == [[[1] * 3] * 2] * 2
    assert launches[-1] == ("pointwise.loop", "add", dtype.name, "float32", dtype.name)

    def used_thrice(*inputs):
        x, weight, bias = (each.requires_grad_() for each in inputs)
        y = sum(F.linear(each, weight, bias) for each in x) + F.linear(x, weight, bias)
        return y, *torch.autograd.grad(y.sum(), inputs)

    same(used_thrice, *(whole(*shape, dtype=dtype, low=-2, high=3) for shape in ((3, 2, 4), (2, 4), (2,))))


@each_half
def test_dlpack_shares_them(dtype):
    x = whole(3, dtype=dtype).cuda()
    shared = torch.from_dlpack(x.__dlpack__())
    x.fill_(1.5)
    assert (shared.dtype, shared.is_cuda, shared.tolist()) == (dtype, True, [1.5] * 3)


def test_a_scaled_step_under_autocast():
    weight = torch.ones(2, 2, device="cuda", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler(init_scale=2.0**16)
    for _ in range(2):  # the first gradient overflows
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            product = torch.eye(2, device="cuda") @ weight
            loss = product.sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (product.dtype, loss.dtype) == (torch.float16, torch.float32)
    assert (weight.tolist(), scaler.get_scale()) == ([[0.75] * 2] * 2, 2.0**15)
