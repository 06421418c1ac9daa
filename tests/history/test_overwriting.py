"""Pointwise ops whose kernel writes straight into a tensor that has a history."""

import numpy as np
import pytest

import numtensor as torch
from numtensor.nn import functional as F
from tests.support.op_table import assert_matches

# The form in place, and the plain one.
FORMS = {
    "relu_": (lambda y, w: y.relu_(), lambda y, w: y.relu()),
    "ReLU": (lambda y, w: F.relu(y, True), lambda y, w: y.relu()),
    "SiLU": (lambda y, w: F.silu(y, True), lambda y, w: F.silu(y)),
    "ReLU6": (lambda y, w: F.relu6(y, True), lambda y, w: F.relu6(y)),
    "exp_": (lambda y, w: y.exp_(), lambda y, w: y.exp()),
    "add_": (lambda y, w: y.add_(w), lambda y, w: y + w),
    "mul_": (lambda y, w: y.mul_(w), lambda y, w: y * w),
    "square": (lambda y, w: y.mul_(y), lambda y, w: y * y),
    "div_": (lambda y, w: y.div_(w).add_(1), lambda y, w: y / w + 1),
}


def leaves():
    rng = np.random.default_rng(0)
    return [torch.tensor(rng.standard_normal(shape), requires_grad=True) for shape in ((3, 4), (4,))]


def to_second_order(y, inputs):
    first = torch.autograd.grad((y * y * y).sum(), inputs, create_graph=True, materialize_grads=True)
    return [y, *first, *torch.autograd.grad(sum((g * g).sum() for g in first), inputs, materialize_grads=True)]


@pytest.mark.parametrize("rows", [None, slice(1, 3)], ids=["whole", "view"])
@pytest.mark.parametrize("name", FORMS)
def test_it_has_the_derivatives_of_the_plain_op(name, rows):
    in_place, plain = FORMS[name]
    x, w = leaves()
    y = x * 2
    earlier_view = y.T
    in_place(y if rows is None else y[rows], w)
    want = plain(x * 2, w) if rows is None else torch.cat([x[:1] * 2, plain(x[rows] * 2, w)])
    assert_matches(to_second_order(earlier_view.T, [x, w]), to_second_order(want, [x, w]))


LATER_WRITES = {
    "add_": lambda y: y.add_(1),
    "relu_ again": lambda y: y.relu_().add_(1),
    "one element": lambda y: y[0].add_(1),
    "through detach": lambda y: y.detach().add_(1),
    "through data": lambda y: y.data.add_(1),
    "out": lambda y: torch.add(y.detach(), 1, out=y.detach()),
    "after NumPy has read it": lambda y: (y.detach().numpy().sum(), y.add_(1)),
    "compiled": torch.compile(lambda y: y.detach().add_(1)),
}


@pytest.mark.parametrize("write", LATER_WRITES)
def test_the_result_of_relu_may_be_overwritten(write):
    for _ in range(3):
        x = torch.tensor([-1.0, 2.0, -3.0], requires_grad=True)
        y = (x * 2).relu_()
        LATER_WRITES[write](y)
        y.sum().backward()
        assert x.grad.tolist() == [0, 2, 0]


@pytest.mark.parametrize("write", LATER_WRITES)
def test_the_result_of_relu_may_be_overwritten_after_a_recorded_backward(write):
    x = torch.tensor([-1.0, 2.0, -3.0], requires_grad=True)
    y = (x * 2).relu_()
    (slopes,) = torch.autograd.grad(y, x, x, create_graph=True)
    LATER_WRITES[write](y)
    assert torch.autograd.grad(slopes.sum(), x)[0].tolist() == [0, 2, 0]


def test_a_later_write_does_not_hide_one_through_numpy():
    y = (torch.ones(3, requires_grad=True) * 2).relu_()
    y.detach().numpy()[0] = -1
    y += 1
    with pytest.raises(RuntimeError, match="ReluBackward needs has been modified"):
        y.sum().backward()


def test_relu_copies_nothing_before_that():
    y = (torch.ones(3, requires_grad=True) * 2).relu_()
    assert y._node.saved[-1]._storage is y._storage


def test_an_earlier_node_that_saved_the_target_becomes_stale():
    x, _ = leaves()
    with pytest.raises(RuntimeError, match="relu_"):
        x.exp().relu_().sum().backward()


def test_a_leaf_is_refused_and_keeps_its_values():
    x, _ = leaves()
    for target in (x, x[0]):
        with pytest.raises(RuntimeError, match="leaf"):
            target.relu_()
    assert x.tolist() == leaves()[0].tolist()
