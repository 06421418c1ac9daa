"""A linear layer as one primitive gives what its product and its sum give, which is what an observer still sees."""

from contextlib import nullcontext

import pytest

import numtensor as torch
from numtensor import func
from numtensor.core.observers import Observer, observing
from numtensor.nn import functional as F
from numtensor.primitives.affine_map import AFFINE_MAP
from numtensor.primitives.linalg import LINEAR_MAP
from numtensor.testing import assert_close

SHAPES = pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 5, 3), (0, 3), (2, 0, 3)], ids=str)
MAPS = pytest.mark.parametrize("has_bias", [True, False])


def operands(shape, has_bias=True):
    torch.manual_seed(0)
    shapes = [shape, (4, 3), (4,)][: 2 + has_bias]
    return [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in shapes]


def assert_same_when_spelt_out(function):
    results = []
    for mode in nullcontext(), observing(Observer()):
        with mode:
            results.append(function())
    assert_close(*results)
    return results[0]


def test_a_layer_leaves_one_node():
    x, weight, bias = operands((2, 5, 3))
    node = F.linear(x, weight, bias).grad_fn
    assert [each.name() for each, _ in node.next_functions] == ["AccumulateGrad"] * 3


@SHAPES
@MAPS
def test_three_orders_of_derivatives(shape, has_bias):
    args = operands(shape, has_bias)

    def derivatives():
        found = [F.linear(*args).sin()]
        for _ in range(3):
            total = sum(each.square().sum() for each in found[-len(args) :])
            found += torch.autograd.grad(total, args, create_graph=True)
        return found, torch.autograd.grad(found[0].sum(), args)

    assert_same_when_spelt_out(derivatives)


@pytest.mark.parametrize("shape", [(5, 3), (2, 5, 3)], ids=str)
@MAPS
def test_dropped_rows_and_features_spoil_no_gradient(shape, has_bias):
    args = operands(shape, has_bias)
    with torch.no_grad():
        args[0][..., 0, :] = args[1][0] = torch.nan

    def gradients():
        x, weight, *bias = (each * 1 for each in args)
        return torch.autograd.grad(F.linear(x, weight, *bias).exp()[..., 1:, 1:].sum(), args)

    assert all(each.isfinite().all() for each in assert_same_when_spelt_out(gradients))


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("shape", [(3,), (2, 5, 3)], ids=str)
def test_forward_mode_keeps_an_infinite_factor_to_its_own_entries(shape, position):
    x, weight = (each.detach() for each in operands(shape, False))
    x[..., 0] = weight[0, 1] = torch.inf
    matrix = weight.T.contiguous()
    jacobian = assert_same_when_spelt_out(lambda: func.jacfwd(torch.matmul, position)(x, matrix))
    assert not jacobian.isnan().any()


@pytest.mark.parametrize("in_dims", [(0, None), (1, None), (None, 0), (0, 0)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_each_way_to_batch_it(in_dims, dtype):
    x, matrix = torch.randn(2, 2, 5, 3, dtype=dtype), torch.randn(2, 3, 4, dtype=dtype)
    args = [each[0] if dim is None else each for each, dim in zip((x, matrix), in_dims)]
    gradient = func.grad(lambda x, matrix: (x @ matrix).sin().real.sum(), (0, 1))
    assert_same_when_spelt_out(lambda: func.vmap(gradient, in_dims)(*args))


def test_the_kernel_takes_vectors_that_are_not_evenly_spaced():
    x, matrix = torch.randn(5, 2, 3).transpose(0, 1), torch.randn(4, 3)
    assert_close(LINEAR_MAP(x, matrix, params=True), x.contiguous() @ matrix.T)


@pytest.mark.parametrize("moving", [(0,), (2,), (0, 1, 2)], ids=str)
def test_the_forward_rule_of_the_whole_layer(moving):
    args = [each.detach() for each in operands((5, 3))]

    def tangent_of(layer):
        def of_moving(*values):
            return layer(*(values[moving.index(k)] if k in moving else each for k, each in enumerate(args)))

        chosen = tuple(args[k] for k in moving)
        return func.jvp(of_moving, chosen, chosen)[1]

    assert_close(tangent_of(lambda *all_three: AFFINE_MAP(*all_three, params=True)), tangent_of(F.linear))


def test_backward_uses_the_weight_that_forward_had_and_notices_a_write_to_it():
    x, weight, bias = operands((5, 3))
    want = weight.detach().sum(0).expand(5, 3)
    y = F.linear(x, weight, bias)
    weight.data = torch.zeros_like(weight)
    assert_close(torch.autograd.grad(y.sum(), x)[0], want)
    y = F.linear(x, weight, bias)
    weight.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation: add_"):
        y.sum().backward()


def test_the_gradient_of_a_large_weight_is_made_in_its_own_layout():
    x, weight, g = (torch.randint(-1, 2, shape).double() for shape in ((70, 80), (90, 80), (70, 90)))
    columns = x.T.contiguous().requires_grad_()
    weight.requires_grad_()
    by_columns, by_weight = torch.autograd.grad(columns.T @ weight.T, (columns, weight), g, create_graph=True)
    assert by_columns.is_contiguous() and by_weight.is_contiguous()
    assert torch.equal(by_weight, g.T @ x) and torch.equal(by_columns, (g @ weight).T)
    (second,) = torch.autograd.grad(by_columns, weight, x.T)
    assert torch.equal(second, g.T @ x)
