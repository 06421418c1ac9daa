"""A tensor in every numeric argument of every op: its derivative is right, or the op raises."""

import inspect

import numpy as np
import pytest

import numtensor as torch
from tests.support.nn_layers import LAYERS, inputs_for
from tests.support.op_table import OPS, RANDOM_OPS, assert_matches
from tests.support.op_table.calculus import floats, gradients, weights
from tests.support.op_table.number_arguments import number_arguments

REFUSALS = (TypeError, RuntimeError, ValueError, IndexError)
STEP = 1e-6
# Where a derivative has a meaning, a refusal is a failure.
LEARNABLE = {
    "add": "alpha", "addcdiv": "value", "addcmul": "value", "addmm": "alpha beta", "arange": "step",
    "baddbmm": "alpha beta", "celu": "alpha", "clamp": "min max", "cross_entropy": "label_smoothing", "elu": "alpha",
    "full": "fill_value", "hardtanh": "min_val max_val", "huber_loss": "delta", "index_add": "alpha",
    "index_fill": "value", "leaky_relu": "negative_slope", "lerp": "weight", "linspace": "start end", "logit": "eps",
    "logspace": "start end base", "masked_fill": "value", "nan_to_num": "nan posinf neginf", "pow": "exponent",
    "scaled_dot_product_attention": "scale", "scatter": "src", "smooth_l1_loss": "beta", "softplus": "beta threshold",
    "softshrink": "lambd", "sub": "alpha", "threshold": "value",
    "cdist": "p", "dist": "p", "exponential_": "lambd", "group_norm": "eps", "layer_norm": "eps", "norm": "p",
    "normal_": "mean std", "normalize": "p eps", "var": "correction", "vector_norm": "ord", "linalg.norm": "ord",
}  # fmt: skip


def scalar(value, shape=()):
    return torch.full(shape, float(value), dtype=torch.float64)


def or_refusal(function, *args):
    try:
        return function(*args)
    except REFUSALS:
        return None


def total(results):
    return sum((y.double() * weights(y, place)).sum() for place, y in enumerate(results))


def one_sided_slopes(argument):
    """An argument at the edge of its range has one slope, and a kink has two."""
    here, slopes = argument(scalar(argument.value)), []
    for step in (STEP, -STEP) if all(y.dtype is torch.float64 for y in here) else (1e-3, -1e-3):
        there = or_refusal(argument, scalar(argument.value + step))
        if there is not None and [y.shape for y in there] == [y.shape for y in here]:
            slopes.append((total(there) - total(here)).item() / step)
    return slopes


def assert_derivative_is_right_or_refused(argument, results, given):
    """`normal` draws without complaint, and refuses only the derivative itself."""
    reverse = or_refusal(gradients, total(results), given, [scalar(1)])
    forward = or_refusal(torch.func.jvp, lambda a: total(argument(a)), (given.detach(),), (torch.ones_like(given),))
    if reverse is None and forward is None:
        return False
    slopes = one_sided_slopes(argument) or [0]  # it sets the shape of the result, and nothing else
    slack = 2e-2 * (1 + max(map(abs, slopes))) if results[0].dtype is torch.float32 else 1e-4 * (1 + abs(slopes[0]))
    for slope in (reverse[0].item(), forward[1].item()):
        assert min(slopes) - slack <= slope <= max(slopes) + slack, f"{argument}: {slope} in place of {slopes}"
    return True


def assert_maps_or_refuses(argument):
    values = torch.tensor([argument.value, argument.value + 0.125], dtype=torch.float64)
    mapped = or_refusal(torch.vmap(argument, randomness="same"), values)
    for place, value in enumerate(values if mapped else ()):
        assert_matches([y[place] for y in mapped], argument(value), argument, tolerance=1e-6)
    return mapped is not None


@pytest.mark.parametrize("op", OPS + RANDOM_OPS, ids=str)
def test_a_tensor_in_each_numeric_argument(op):
    learnt = set()
    for argument in number_arguments(op):
        # `tensor` asks for a new leaf. test_keeping_history.py checks that it says so.
        if argument.name == "data" and (argument.inner is None or op.name == "tensor"):
            continue
        for shape in ((), (1,)):
            given = scalar(argument.value, shape).requires_grad_()
            results = or_refusal(argument, given)
            if not results or not all(y.numel() and y.isfinite().all() for y in results):
                continue
            if not assert_derivative_is_right_or_refused(argument, results, given):
                continue
            is_read = op.name == "arange" or argument.name in ("p", "ord")  # for a length, or to choose a method
            if not shape and (assert_maps_or_refuses(argument) or is_read):
                learnt.add(argument.name)
            want = or_refusal(argument, float(argument.value))
            for y, expected in zip(results, want or ()):
                np.testing.assert_allclose(y.detach().flatten(), expected.flatten(), 1e-5, 1e-6, err_msg=str(argument))
    assert learnt >= set(LEARNABLE.get(op.name, LEARNABLE.get(op.short_name, "")).split())


def test_the_learnable_ops_have_rows():
    assert LEARNABLE.keys() <= {name for op in OPS + RANDOM_OPS for name in (op.name, op.short_name)}


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_a_parameter_in_each_float_option_of_a_layer(layer):
    given = inspect.signature(getattr(torch.nn, layer.name)).bind(*layer.args, **layer.options)
    given.apply_defaults()
    for name in [name for name, value in given.arguments.items() if type(value) is float]:

        def output(value, name=name):
            torch.manual_seed(0)
            module = layer._replace(args=(), options=given.arguments | {name: value}).build(torch)
            assert layer.name in repr(module)
            return total(floats(module(*inputs_for(layer, torch))))

        option = torch.nn.Parameter(scalar(given.arguments[name] + 0.125))
        if (result := or_refusal(output, option)) is not None:
            above, below = (output(option.item() + step).item() for step in (STEP, -STEP))
            (slope,) = gradients(result, option, [scalar(1)])
            assert slope.item() == pytest.approx((above - below) / (2 * STEP), abs=1e-5), name
