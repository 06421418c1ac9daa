"""The fused primitives against their composite forms, to third order, and where simple formulas break down."""

import dataclasses
import math
import statistics

import mpmath
import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import ABSENT
from numtensor.nn import functional as F
from tests.support.op_table import assert_matches
from tests.support.op_table.calculus import gradients, tracked, weights
from tests.support.thread_counts import on_one_and_three_threads


def normal(*shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape), dtype=dtype)


def up_to_third_order(function, tensors):
    """The value, a tangent, and three gradients, each of a curved function of those before."""
    inputs = tracked(tensors)
    found = [function(*inputs), func.jvp(function, tuple(inputs), tuple(map(weights, inputs)))[1]]
    last = list(found)
    for _ in range(3):
        last = gradients([y.tanh() for y in last], inputs, create_graph=True)
        found += last
    return found


def batch_norm(x, w, b):
    return F.batch_norm(x, None, None, w, b, True)


def resized(size, mode, **options):
    return lambda x: F.interpolate(x, size, mode=mode, **options)


NORMS = "normalization affine_norm whole_norm"
MAX_POOLS = "max_pools whole_pools"
FUSED = {
    "conv": ("conv", lambda x, w: F.conv2d(x, w / 4, None, (2, 1), 1, (1, 2), 2), (2, 4, 5, 6), (6, 2, 3, 2)),
    "transposed": ("conv", lambda x, w: F.conv_transpose1d(x, w / 4, None, 3, 2, 1, 2, 2), (2, 4, 5), (4, 3, 3)),
    "softmax": ("softmax", lambda x: x.softmax(-1), (300, 3)),
    "log_softmax": ("softmax", lambda x: x.T.log_softmax(-1), (1100, 3)),
    "max_pool": (MAX_POOLS, lambda x: F.max_pool2d(x, 3, 2, 1, (1, 2), True), (2, 6, 601)),
    "batch_norm": (NORMS, lambda x: F.batch_norm(x, None, None, training=True), (3, 2, 11)),
    "columns": (NORMS, torch.vmap(lambda x: F.batch_norm(x, None, None, training=True)), (2, 5, 131)),
    "layer_norm": (NORMS, lambda x, w: F.layer_norm(x.T, 21, w, w), (21, 230), (21,)),
    "weighted batch_norm": (NORMS, batch_norm, (3, 19, 5, 7), (19,), (19,)),
    "weighted columns": (NORMS, batch_norm, (9, 37), (37,), (37,)),
    "group_norm": (NORMS, lambda x, w, b: F.group_norm(x, 2, w, b), (3, 6, 601), (6,), (6,)),
    "group_norm of rows": (NORMS, lambda x, w, b: F.group_norm(x, 3, w, b), (41, 33), (33,), (33,)),
    "rms_norm": (NORMS, lambda x, w: F.rms_norm(x, 13, w), (40, 13), (13,)),
    "large max_pool": (MAX_POOLS, lambda x: F.max_pool3d(x, (2, 2, 11), (1, 2, 9), (1, 0, 5)), (2, 3, 5, 30)),
    "adaptive max_pool": (MAX_POOLS, lambda x: F.adaptive_max_pool2d(x, (3, 4)), (2, 7, 41)),
    "avg_pool": ("resampling", lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), (70, 8, 9)),
    "long avg_pool": ("resampling", lambda x: F.avg_pool1d(x, 5, 7, 2), (9, 1500)),
    "adaptive avg_pool": ("resampling", lambda x: F.adaptive_avg_pool3d(x, (2, 7, 3)), (5, 5, 4, 11)),
    "nearest": ("resampling", resized((3, 37), "nearest-exact"), (2, 3, 8, 9)),
    "bicubic": ("resampling", lambda x: resized((21, 45), "bicubic")(x.permute(0, 3, 1, 2)), (2, 5, 9, 3)),
    "trilinear": ("resampling", resized((5, 2, 9), "trilinear", align_corners=True), (2, 3, 3, 4, 5)),
    "grid_sample": (
        "sampling",
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        (2, 6, 4, 5),
        (2, 3, 7, 2),
    ),
    "one large image": ("resampling", resized((31, 50), "bilinear", antialias=True), (1, 1, 90, 120)),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_back_end_without_the_kernel_gets_the_same_derivatives(name, monkeypatch):
    families, function, *shapes = FUSED[name]
    tensors = [normal(*shape) for shape in shapes]
    fused = up_to_third_order(function, tensors)
    absent = dict.fromkeys(families.split(), ABSENT)
    monkeypatch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], **absent))
    assert_matches(fused, up_to_third_order(function, tensors), tolerance=1e-8)


ACTIVATIONS = {
    "silu": (F.silu, lambda x: x / (1 + mpmath.exp(-x))),
    "gelu": (F.gelu, lambda x: x * mpmath.ncdf(x)),
    "gelu_tanh": (
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: x / (1 + mpmath.exp(-2 * mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))),
    ),
    "softplus": (lambda x: F.softplus(x, threshold=math.inf), lambda x: mpmath.log1p(mpmath.exp(x))),
    "logsigmoid": (F.logsigmoid, lambda x: -mpmath.log1p(mpmath.exp(-x))),
    "elu": (F.elu, lambda x: x if x > 0 else mpmath.expm1(x)),
}


def derivatives(function, x):
    found = [function(x.requires_grad_())]
    for _ in range(3):
        found += gradients(found[-1], [x], [torch.ones_like(x)], create_graph=True)
    return np.array([y.detach().numpy() for y in found])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_keep_their_digits_in_the_tails(name):
    function, exact = ACTIVATIONS[name]
    points = [sign * size for sign in (-1, 1) for size in (0.125, 0.5, 3, 5, 8, 12, 19, 30, 70, 500)]
    with mpmath.workdps(420):  # enough for third differences of a term that is 1e-300 of the value
        step, want = mpmath.mpf("1e-20"), []
        for x in points:
            around = np.array([exact(x + k * step) for k in range(4)])
            want.append([float(np.diff(around, order)[0] / step**order) for order in range(4)])
    want = np.array(want).T
    for dtype in (torch.float32, torch.float64):
        limits = torch.finfo(dtype)
        # A relative error in x grows by about the log of the result.
        bound = 16 * limits.eps * abs(want) * (1 + abs(np.log(abs(want) + 5e-324))) + limits.tiny * 1e6
        assert (abs(derivatives(function, torch.tensor(points, dtype=dtype)) - want) <= bound).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_reach_their_limits(name):
    x = torch.tensor([-math.inf, -1e300, 1e300, math.inf, math.nan], dtype=torch.float64)
    rising = (x.numpy()[:4] > 0) != (name == "logsigmoid")
    want = [np.where(rising, x.numpy()[:4], -1.0 * (name == "elu")), rising, [0] * 4, [0] * 4]
    found = derivatives(ACTIVATIONS[name][0], x)
    assert_matches(found[:, :4], np.array(want, float), tolerance=0)
    assert np.isnan(found[:2, 4]).all()


def test_softmax_of_extreme_rows():
    x = torch.tensor([[-1e30, -2e30, -math.inf], [3e38, 3e38, 0], [0, -math.nan, 1], [-math.inf] * 3])
    want = np.float32([[1, 0, 0], [0.5, 0.5, 0], [math.nan] * 3, [math.nan] * 3])
    assert_matches([x.softmax(1), x.log_softmax(1).exp()], [want, want])


def test_long_float32_sums_stay_accurate():
    x = normal(2, 500_001, dtype=torch.float32) + 1000
    assert_matches(x.log_softmax(1), x.double().log_softmax(1).float())
    assert_matches(F.layer_norm(x, 500_001), F.layer_norm(x.double(), 500_001).float(), tolerance=1e-4)
    weight = torch.ones(1, 1, 1, requires_grad=True)
    assert_matches(torch.autograd.grad(F.conv1d(x[:, None], weight).sum(), weight), x.sum().view(1, 1, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_moments_do_not_depend_on_the_first_element(dtype):
    x = normal(5, 4001, dtype=dtype) + 1e4
    x[0, 0], x[1, 0], x[2], x[3, 0], x[4, 9] = 0, 1e15, 0.1, math.inf, math.inf
    mean, variance = torch.zeros(5, dtype=dtype), torch.zeros(5, dtype=dtype)
    F.batch_norm(x[None], mean, variance, training=True, momentum=1)
    tolerance = 100 * torch.finfo(dtype).eps
    rows = x[:3].tolist()  # `statistics` computes with fractions
    np.testing.assert_allclose(mean, [*map(statistics.mean, rows), math.inf, math.inf], rtol=tolerance)
    np.testing.assert_allclose(variance, [*map(statistics.variance, rows), math.nan, math.nan], rtol=tolerance)


def test_losses_of_certain_predictions_are_finite():
    p, labels = torch.tensor([0.0, 1, 0, 1, 1e-40], requires_grad=True), torch.tensor([0.0, 1, 1, 0, 1])
    losses = F.binary_cross_entropy(p, labels, reduction="none")
    assert_matches(losses, np.float32([0, 0, 100, 100, 92.1034]))
    assert torch.autograd.grad(losses.sum(), p)[0].tolist() == [1, -1, 0, 0, 0]
    scores, shares = torch.tensor([[0, -math.inf]], requires_grad=True), torch.tensor([[1.0, 0]])
    for loss in (F.cross_entropy(scores, shares), F.kl_div(scores, shares), F.nll_loss(scores, torch.tensor([0]))):
        assert loss.item() == 0 and torch.autograd.grad(loss, scores)[0].isfinite().all()


def test_a_loss_warns_when_it_broadcasts():
    with pytest.warns(UserWarning, match="broadcast"):
        F.mse_loss(torch.ones(3, 1), torch.ones(3))


@pytest.mark.parametrize("in_dims", [(0, None), (None, 0), (0, 0)])
def test_convolution_and_its_gradients_stay_one_call_each_under_vmap(in_dims):
    gradient = func.grad(lambda x, w: F.conv2d(x, w, groups=2).square().sum(), (0, 1))
    shapes = [shape if dim is None else (5, *shape) for shape, dim in zip([(2, 4, 3, 3), (6, 2, 2, 2)], in_dims)]
    text = str(func.make_graph(torch.vmap(gradient, in_dims))(*map(torch.ones, shapes)))
    assert [text.count(f"= {name}(") for name in ("conv", "conv_image", "conv_weight")] == [1, 1, 1]


def test_integer_convolutions_are_exact():
    x, w = torch.tensor([[2**55 + 1, 3]]), torch.tensor([[[1, 2]]])
    assert F.conv1d(x, w).tolist() == [[2**55 + 7]]
    assert F.conv_transpose1d(x, w).tolist() == [[2**55 + 1, 2**56 + 5, 6]]


def test_the_bits_do_not_depend_on_the_threads():
    def results():
        x, w = tracked([normal(6, 16, 20, 20, dtype=torch.float32), normal(16, 16, 3, 3, dtype=torch.float32)])
        y = F.max_pool2d(F.instance_norm(F.conv2d(x, w, None, 2, 1)), 2).softmax(-1)
        return [y, *gradients(y, [x, w])]

    assert_matches(*on_one_and_three_threads(results), tolerance=0)
