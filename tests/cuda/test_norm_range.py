"""Norms and the norm layers where their squares leave the range of floats."""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.nn import functional as F
from tests.support.cuda.against_cpu import agree, compiled, names, normal, to_third_order, transformed, with_gradients
from tests.support.cuda.comparing import FLOATS
from tests.support.cuda.norms import SHARE, batch, layer, operands
from tests.support.cuda.reduction_plans import PLANS


def scales(dtype):
    return (2.0**-100, 2.0**125) if dtype is torch.float32 else (2.0**-900, 2.0**1021)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("plan", PLANS)
def test_each_plan_of_the_length(plan, dtype):
    shape, dims = PLANS[plan]
    x = normal(*shape, dtype=dtype)
    want, (small, large) = x.double().square().sum(dims).sqrt(), scales(dtype)
    for scale in (small, 1.0, large / 2**10):
        got = torch.linalg.vector_norm((x * scale).cuda(), 2, dims).cpu().double()
        np.testing.assert_allclose(got / scale, want, rtol=50 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_lengths_of_special_values(dtype, launches):
    x = torch.tensor([[math.inf, 1], [math.inf, math.nan], [0, 0], [3, -4]], dtype=dtype).cuda()
    launches.clear()
    np.testing.assert_array_equal(x.norm(dim=1).cpu(), [math.inf, math.nan, 0, 5])
    assert names(launches) == ["reduce.tree"]


NORMS = {
    "batch": lambda x: F.batch_norm(x, None, None, x.new_ones(x.shape[1]), x.new_ones(x.shape[1]), True, eps=0),
    "layer": lambda x: F.layer_norm(x, x.shape[1], eps=0),
    "rms": lambda x: F.rms_norm(x, x.shape[1], eps=0),
    "normalize": lambda x: F.normalize(x, eps=0),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", NORMS)
def test_the_layers_do_not_depend_on_the_scale(name, dtype):
    x = normal(3, 8, dtype=dtype)
    for scale in scales(dtype):
        agree(with_gradients(lambda x, scale=scale: NORMS[name](x * scale if x.is_cuda else x)), x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_shared_row_of_huge_elements(dtype):
    x, scale = normal(1, 2 * SHARE + 4, dtype=dtype), scales(dtype)[1]
    for name in ("layer", "rms"):
        agree(with_gradients(lambda x, name=name: NORMS[name](x * scale if x.is_cuda else x)), x)


@pytest.mark.parametrize("norm", [batch, layer])
def test_a_huge_constant_is_standardised_to_zero(norm):
    assert not norm(torch.full((3, 3), 1.1e200, dtype=torch.float64).cuda()).any()


@pytest.mark.parametrize("transform", [to_third_order, transformed, compiled])
def test_rules(transform):
    agree(transform(lambda x: F.rms_norm(x, 2) * x.norm(dim=0) + x.norm(3)), operands((2, 2), torch.float64)[0])


def test_clipping_an_exploded_gradient():
    weight = torch.zeros(2, device="cuda", requires_grad=True)
    weight.grad = torch.tensor([2.4e38, -3.2e38]).cuda()
    assert torch.nn.utils.clip_grad_norm_(weight, 5).item() == math.inf
    assert weight.grad.tolist() == pytest.approx([3, -4])
