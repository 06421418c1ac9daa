"""A bias that the convolution's kernel adds, against the same bias added by an op of its own."""

import math

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.core.dispatch import apply
from numtensor.core.primitive import PRIMITIVES
from numtensor.nn.functional.windows import fitted

CASES = {"plain": (F.conv2d, (6, 2, 3, 2)), "transposed": (F.conv_transpose2d, (4, 3, 3, 2))}


def operands(weight_shape):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4, 6, 5), weight_shape, (6,))]


@pytest.mark.parametrize(("convolve", "weight_shape"), CASES.values(), ids=CASES)
def test_values_and_derivatives(convolve, weight_shape):
    x, w, b = inputs = operands(weight_shape)
    results = []
    for out in (convolve(x, w, b, 2, 1, groups=2), convolve(x, w, None, 2, 1, groups=2) + b[:, None, None]):
        first = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
        results.append([out, *first, *torch.autograd.grad(sum(each.square().sum() for each in first), inputs)])
    assert "biased" in results[0][0].grad_fn.name().lower()
    assert torch.equal(results[0][0], results[1][0])
    torch.testing.assert_close(*results, rtol=1e-12, atol=0)


@pytest.mark.parametrize(("convolve", "weight_shape"), CASES.values(), ids=CASES)
def test_a_dropped_channel_gives_its_bias_no_nan(convolve, weight_shape):
    x, w, _ = operands(weight_shape)
    squares = torch.tensor([1.0, 0, 4, 1, -1, 1], dtype=torch.float64, requires_grad=True)
    out = convolve(x, w, squares.sqrt(), groups=2)
    torch.where(squares[:, None, None] > 0, out, 0).sum().backward()
    count = out[:, 0].numel()
    assert squares.grad.tolist() == [count / 2, 0, count / 4, count / 2, 0, count / 2]
    assert x.grad.isfinite().all()


def test_a_bias_with_gaps_and_operands_that_are_empty():
    x, w, b = operands((6, 4, 1, 1))
    assert torch.equal(F.conv2d(x, w, torch.stack([b, b * math.nan], 1)[:, 0]), F.conv2d(x, w, b))
    assert F.conv2d(x[:0], w, b).shape == (0, 6, 6, 5)


@pytest.mark.parametrize("in_dims", [(0, None, None), (None, None, 0), (0, 0, 0)])
def test_the_primitive_under_transforms(in_dims):
    params = fitted((6, 5), (3, 2), 1, 0, 1), 1
    args = tuple(x if dim is None else torch.stack([x, -2 * x]) for x, dim in zip(operands((6, 4, 3, 2)), in_dims))
    functions = F.conv2d, lambda *tensors: apply(PRIMITIVES["biased_conv"], *tensors, params=params)
    torch.testing.assert_close(*(torch.func.jvp(torch.vmap(f, in_dims), args, args) for f in functions))
