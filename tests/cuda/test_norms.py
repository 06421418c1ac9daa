"""Batch, instance, group and layer norm."""

import math
import statistics

import numpy as np
import pytest

import numtensor as torch
from numtensor.kernels.cuda import sets
from numtensor.kernels.cuda.runtime.abi import THREADS, WARP
from numtensor.kernels.cuda.sets import Dim, Schedule
from numtensor.nn import functional as F
from tests.support.cuda.against_cpu import agree, compiled, names, normal, to_third_order, transformed, with_gradients
from tests.support.cuda.comparing import FLOATS
from tests.support.cuda.norms import SHARE, batch, group, instance, layer, operands

PLANS = {
    "batch, packs": (batch, (3, 3, 12)),
    "batch, odd rows": (batch, (3, 2, 7)),
    "batch, shared packs": (batch, (SHARE // 6 + 1, 2, 12)),
    "batch, shared long rows": (batch, (2, 1, SHARE // 2 + 1)),
    "batch, columns": (batch, (11, WARP + 1)),
    "batch, shared columns": (batch, (SHARE // 2 + 1, 3)),
    "instance": (instance, (2, 3, 8)),
    "group, packs": (group, (2, 6, 12)),
    "group, shared odd rows": (group, (1, 6, SHARE // 3 | 1)),
    "group, no image": (group, (3, 8)),
    "layer, packs": (layer, (THREADS + 1, 12)),
    "layer, shared row": (layer, (1, 2 * SHARE + 4)),
    "layer, many rows": (layer, (SHARE // 4 + 1, 7)),
}


@pytest.mark.parametrize("plan", PLANS)
def test_each_plan(plan):
    norm, shape = PLANS[plan]
    agree(with_gradients(norm), *operands(shape, torch.float64))
    agree(with_gradients(norm), *operands(shape))


def test_only_huge_tensors_count_in_64_bits(monkeypatch, launches):
    def schedule(samples):
        return Schedule(
            "normalization.moments", torch.float32, [Dim(samples, True), Dim(64, False), Dim(112 * 112, True)]
        )

    assert [schedule(samples).kernel[2:] for samples in (64, 4096)] == [(4, "int32"), (1, "int64")]
    assert schedule(64).groups * schedule(64).splits >= 2 * THREADS  # few channels still fill a GPU
    monkeypatch.setattr(sets, "index_type", lambda reach: "int64")
    agree(with_gradients(lambda *tensors: group(*tensors).softmax(2)), *operands((2, 4, 8)))
    assert {kernel[-1] for kernel in launches if kernel[0] != "copy.copy_pieces"} == {"int64"}


@pytest.mark.parametrize("norm", [batch, group])
def test_a_missing_or_frozen_weight_or_bias(norm):
    def results(x, weight, bias):
        fixed_x, fixed_weight = x.detach(), weight.detach()
        forms = (x,), (x, weight), (x, None, bias), (x, fixed_weight, bias), (fixed_x, fixed_weight, bias)
        return torch.stack([norm(*each) for each in forms])

    agree(with_gradients(results), *operands((2, 4, 3)))


def test_strided_misaligned_and_empty_inputs():
    def results(x, weight, bias):
        shifted = x.flatten()[1:17].view(2, 8)
        found = batch(x.mT, weight[:4], bias[::2][:4]).mT, layer(shifted, weight[1:], bias[1:])
        found += batch(x[:0], weight[:3], bias[:3]), group(x[:, :2, :0], weight[:2], bias[:2])
        found += (batch(x.view(1, 3, 8)[:0], weight[:3], bias[:3]),)
        return torch.cat([y.flatten() for y in found])

    agree(with_gradients(results), normal(2, 3, 4), normal(9), normal(9, seed=1))


@pytest.mark.parametrize("transform", [to_third_order, transformed, compiled])
@pytest.mark.parametrize("norm", [batch, group])
def test_rules(norm, transform):
    shape = (2, 2, 2) if norm is batch else (1, 4, 2)
    agree(transform(norm), *operands(shape, torch.float64))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_moments_keep_their_digits_beside_a_large_mean(dtype):
    x = normal(5, 2 * SHARE + 4, dtype=dtype) + 1e4
    x[0, 0], x[1, 0], x[2], x[3, 0], x[4, 9] = 0, 1e15, 0.1, math.inf, math.inf
    mean, variance = (torch.zeros(5, dtype=dtype, device="cuda") for _ in range(2))
    F.batch_norm(x[None].cuda(), mean, variance, training=True, momentum=1)
    tolerance = 100 * torch.finfo(dtype).eps
    rows = x[:3].tolist()  # `statistics` computes with fractions
    np.testing.assert_allclose(mean.cpu(), [*map(statistics.mean, rows), math.inf, math.inf], rtol=tolerance)
    np.testing.assert_allclose(variance.cpu(), [*map(statistics.variance, rows), math.nan, math.nan], rtol=tolerance)


def _tracking(x, mean, var, momentum=0.3):
    return F.batch_norm(x, mean, var, training=True, momentum=momentum)


TRACKERS = {
    "eager": _tracking,
    "strided": lambda x, mean, var: _tracking(x[:, :2], mean[::2], var[::2]),
    "only a mean": lambda x, mean, var: _tracking(x, mean, None),
    "a tensor as the momentum": lambda x, mean, var: _tracking(x, mean, var, x.new_tensor(0.3)),
    "functionalized": torch.func.functionalize(_tracking),
    "compiled": torch.compile(_tracking, fullgraph=True),
    "instance": lambda x, mean, var: F.instance_norm(x, mean, var),
}


@pytest.mark.parametrize("name", TRACKERS)
def test_running_statistics(name):
    def twice(x, mean, var):
        return [TRACKERS[name](x, mean, var), TRACKERS[name](x, mean, var), mean, var]

    agree(twice, *operands((2, 3, 2)))


def test_each_sample_of_a_vmap_can_have_its_own_running_statistics():
    def ensemble(x, mean, var):
        return [torch.vmap(_tracking)(x, mean, var), mean, var]

    agree(ensemble, normal(2, 2, 3, 2), normal(2, 3), normal(2, 3, seed=1))


@pytest.mark.parametrize("norm", [batch, instance])
def test_infinities_and_nan_spoil_only_their_own_sets(norm):
    x, weight, bias = operands((2, 3, 4))
    x[0, 0, 0], x[1, 1, 2] = math.inf, math.nan
    agree(with_gradients(norm), x, weight, bias)


def test_autograd_notices_that_the_running_statistics_moved():
    x, mean, var = (each.cuda() for each in operands((2, 3, 2)))
    product = torch.ones(3, device="cuda", requires_grad=True) * var
    _tracking(x, mean, var)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize(("image", "reductions"), [(4, 1), (SHARE, 2)])
def test_batch_norm_takes_two_or_three_launches_each_way(image, reductions, launches):
    inputs = [each.cuda().requires_grad_() for each in operands((2, 1, image))]
    x, weight, bias = inputs
    mean, var, g = torch.zeros(1).cuda(), torch.ones(1).cuda(), normal(2, 1, image).cuda()
    launches.clear()
    torch.autograd.grad(F.batch_norm(x, mean, var, weight, bias, training=True), inputs, g)
    kernels = ["moments"] * reductions + ["normalize"] + ["channel_sums"] * reductions + ["backward"]
    found = names(launches)
    assert [each for each in found if each != "copy.copy_pieces"] == [f"normalization.{each}" for each in kernels]
    assert found.count("copy.copy_pieces") == 2  # the gradients of the weight and the bias each get memory of their own
