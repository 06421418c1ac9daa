"""The kernels of softmax and of the losses over classes against their composite forms."""

import dataclasses
import math

import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import ABSENT
from numtensor.kernels.planning.sets import ClassLoss
from numtensor.nn import functional as F
from numtensor.primitives.class_losses import CLASS_LOSS, NORMALIZED_LOGITS
from numtensor.testing import assert_close
from tests.support.op_table.calculus import gradients, tracked


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng((seed, *shape)).standard_normal(shape))


def labels_for(scores):
    return torch.tensor(np.random.default_rng(1).integers(scores.shape[1], size=(len(scores), *scores.shape[2:])))


def derivatives(function, x, order=1):
    """The first gradient comes once from a plain pass, and once from one that is differentiated again."""
    inputs = tracked([x])
    found = [function(*inputs)]
    found += torch.autograd.grad(found[0], inputs, normal(*found[0].shape, seed=2), retain_graph=True)
    last = found[:1]
    for _ in range(order - 1):
        last = gradients([y.tanh() for y in last], inputs, create_graph=True)
        found += last
    return found


@pytest.fixture
def check(monkeypatch):
    def check(compute, kernel="class_loss"):
        with torch.profiler.profile() as profile:
            fused = compute()
        assert kernel in profile.table(row_limit=1000)
        with monkeypatch.context() as patch, torch.profiler.profile() as profile:
            lacking = dict.fromkeys(("softmax", "labels", "class_losses"), ABSENT)
            patch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], **lacking))
            assert_close(fused, compute(), rtol=1e-9, atol=1e-11, equal_nan=True)
        assert kernel not in profile.table(row_limit=1000)
        return fused

    return check


SHAPES = [(1100, 3), (5, 37), (2, 40_001), (3, 5, 1100), (2, 203, 3), (2, 70, 8), (1, 5000, 9), (1, 1100, 35)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_rows_and_of_columns(name, shape, check):
    x = normal(*shape) * 5 - 900
    x[0, 1] = -math.inf
    check(lambda: derivatives(lambda x: getattr(x, name)(1), x), name)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4099, 3), (4099, 5, 3)], ids=str)
def test_many_short_rows_on_narrow_vectors(shape, check):
    x = normal(*shape)
    check(lambda: derivatives(lambda x: x.softmax(1), x), "softmax")
    check(lambda: derivatives(lambda x: F.cross_entropy(x, labels_for(x), ignore_index=1, label_smoothing=0.1), x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_softmax_keeps_its_digits_down_to_subnormal_weights(dtype):
    limits = torch.finfo(dtype)
    gaps = torch.linspace(math.log(limits.tiny) + math.log(limits.eps) - 2, 0, 3000, dtype=dtype)
    x = torch.stack([torch.zeros_like(gaps), gaps], 1)
    wide = gaps.numpy().astype(np.longdouble)
    error = abs(x.softmax(1)[:, 1].numpy() - np.exp(wide) / (1 + np.exp(wide)))
    assert (error <= 4 * limits.eps * np.exp(wide) + limits.tiny * limits.eps).all()
    assert abs(x.log_softmax(1)[:, 0].numpy() + np.log1p(np.exp(wide))).max() <= 2 * limits.eps


@pytest.mark.parametrize("shape", [(1100, 3), (5, 37), (2, 4, 3, 400)], ids=str)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("has_weight", [False, True])
def test_every_option(shape, reduction, has_weight, check):
    x = normal(*shape)
    labels, probabilities = labels_for(x), normal(*shape, seed=3).abs()
    options = {"weight": normal(2 * shape[1]).abs()[::2] if has_weight else None, "reduction": reduction}
    for loss in (
        lambda x: F.nll_loss(x, labels, ignore_index=1, **options),
        lambda x: F.cross_entropy(x, labels, ignore_index=1, **options),
        lambda x: F.cross_entropy(x, labels, ignore_index=1, label_smoothing=0.2, **options),
        lambda x: F.cross_entropy(x, probabilities, label_smoothing=0.1 * has_weight, **options),
    ):
        check(lambda loss=loss: derivatives(loss, x, order=4 if len(x) == 5 else 1))


@pytest.mark.parametrize("loss", [F.nll_loss, F.cross_entropy])
def test_classes_that_lie_innermost_or_alone(loss, check):
    x = normal(2, 6, 5)
    check(lambda: derivatives(lambda x: loss(x.mT, labels_for(x.mT).int(), reduction="none"), x))
    check(lambda: derivatives(lambda x: loss(x, torch.tensor(2)), x[0, 0]))


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("order", [1, 3])
def test_an_ignored_sample_keeps_its_nan_out_of_all_gradients(smoothing, order, check):
    x, labels = normal(4, 3), torch.tensor([0, -100, 2, 1])
    x[1] = math.nan
    found = check(
        lambda: derivatives(lambda w: F.cross_entropy(x @ w, labels, label_smoothing=smoothing), normal(3, 3), order)
    )
    assert all(each.isfinite().all() for each in found)


def test_dropped_losses_and_other_classes_keep_their_infinite_slopes_out(check):
    p, labels = torch.tensor([[0.5, 0, 0.5], [math.nan, 1, 0]], dtype=torch.float64), torch.tensor([0, 1])
    for loss in (
        lambda p: F.nll_loss(p.log(), labels),
        lambda p: F.cross_entropy(p.sinh(), labels, reduction="none")[0],
        lambda p: F.cross_entropy(p.sinh(), torch.ones_like(p), reduction="none")[0],
    ):
        assert all(each.isfinite().all() for each in check(lambda loss=loss: derivatives(loss, p)))


def test_infinite_logits_and_a_mean_of_nothing(check):
    x = torch.tensor([[0, -math.inf, 1], [math.inf, 0, 0], [0, -math.inf, 1]], dtype=torch.float64)
    labels = torch.tensor([0, 1, 1])
    check(lambda: derivatives(lambda x: F.cross_entropy(x, labels, reduction="none"), x))
    check(lambda: derivatives(lambda x: F.cross_entropy(x, F.one_hot(labels, 3).double(), reduction="none"), x))
    check(lambda: derivatives(lambda x: F.cross_entropy(x, labels * 0, ignore_index=0), x))


def test_the_logits_may_be_changed_before_backward():
    x, labels = normal(4, 3).requires_grad_(), torch.tensor([0, 1, 2, 1])
    logits = x * 2
    loss = F.cross_entropy(logits, labels)
    logits.zero_()
    assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(F.cross_entropy(x * 2, labels), x))


@pytest.mark.parametrize("loss", [F.nll_loss, F.cross_entropy])
def test_saved_tensors_may_come_back_with_other_strides(loss, check):
    def transposed_in_memory(saved):
        return saved.transpose(0, -1).contiguous().transpose(0, -1)

    def hooked(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, transposed_in_memory):
            return loss(x, labels_for(x), normal(5).abs())

    check(lambda: derivatives(hooked, normal(4, 5, 20)))


@pytest.mark.parametrize("loss", [F.nll_loss, F.cross_entropy])
def test_a_recorded_graph_can_be_transformed(loss, check):
    x = normal(4, 3)
    labels = labels_for(x)

    def step(x):
        x = x.detach().requires_grad_()
        value = loss(x, labels)
        return value.detach(), *torch.autograd.grad(value, x)

    def compute():
        graph = func.make_graph(lambda x: loss(x, labels, reduction="none"))(x)
        batch = torch.stack([x, x * 2], -1)
        return func.jvp(graph, (x,), (x,)), torch.vmap(graph, 2)(batch), torch.vmap(func.make_graph(step)(x), 2)(batch)

    check(compute, "pick_labelled")


def test_the_forward_rule_of_the_kernel():
    x = normal(4, 3)
    labels, loss = labels_for(x), ClassLoss(1, 2, "none", takes_logits=True, smooths=True)
    fused = func.jvp(lambda x: CLASS_LOSS(NORMALIZED_LOGITS(x, params=0), labels, 0, 0.1, params=loss), (x,), (x,))
    options = {"ignore_index": 2, "reduction": "none", "label_smoothing": 0.1}
    assert_close(fused, func.jvp(lambda x: F.cross_entropy(x, labels, **options), (x,), (x,)))


@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_bad_label_among_many_is_named(label):
    labels = torch.zeros(5000, dtype=torch.int64)
    labels[4321] = label
    with pytest.raises(IndexError, match=f"target {label} is out of bounds for 3 classes"):
        F.cross_entropy(normal(5000, 3), labels)
