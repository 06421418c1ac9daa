"""Each line of the table of derivatives gives the same numbers on tensors and on expressions, at kinks too."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest

import numtensor as torch
from numtensor.core.primitive import PRIMITIVES
from numtensor.kernels.scalar.generated import SOURCES, register
from numtensor.kernels.scalar.lookup import scalar_function
from numtensor.primitives.families.complex import ComplexPointwise
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.symbolic.derivatives import derivative
from numtensor.primitives.symbolic.expressions import argument, call, source

# `where` is a branch among expressions, and `kink` gives NaN on purpose. Expressions are real.
TABLE = [
    each
    for name, each in PRIMITIVES.items()
    if isinstance(each, Pointwise) and each.differentiable and name not in (*SOURCES, "where", "kink")
    if not isinstance(each, ComplexPointwise)
]
REGULAR, KINKS = [0.3, 1.7], [0.0, 1.0, -1.0]


def symbolic(primitive, point, by):
    """It runs the generated source as Python, so that it costs no compilation."""
    operands = [argument(place) if primitive.partials[place] else value for place, value in enumerate(point)]
    expression = call(primitive.name, *operands)
    for place in by:
        expression = derivative(expression, place).everywhere()
    function = scalar_function(register(primitive.name, source(expression, len(point))))
    # As in a kernel, these give NaN or infinity outside their domains. Numba must not see them replaced.
    with np.errstate(all="ignore"), mock.patch.multiple(math, sqrt=np.sqrt, fabs=np.fabs):
        return float(function(*map(np.float64, point)))


def eager(primitive, point, by):
    operands = [
        torch.tensor(value, dtype=torch.float64, requires_grad=True) if primitive.partials[place] else value
        for place, value in enumerate(point)
    ]
    y = primitive(*operands)
    for place in by:
        if not y.requires_grad:
            return 0.0
        (y,) = torch.autograd.grad(y, operands[place], create_graph=True, materialize_grads=True)
    return y.item()


@pytest.mark.parametrize("primitive", TABLE, ids=str)
def test_tensors_and_expressions_agree(primitive):
    places = [place for place, rule in enumerate(primitive.partials) if rule]
    choices = [REGULAR + KINKS if rule and primitive.arity < 3 else REGULAR for rule in primitive.partials]
    for point in itertools.product(*choices):
        if not math.isfinite(eager(primitive, point, ())):
            continue
        orders = (1, 2) if set(point) <= set(REGULAR) else (1,)
        for by in [by for order in orders for by in itertools.product(places, repeat=order)]:
            want = pytest.approx(eager(primitive, point, by), rel=1e-12, abs=1e-14, nan_ok=True)
            assert symbolic(primitive, point, by) == want, (point, by)


@pytest.mark.parametrize(
    ("name", "x", "slope"),
    [("expm1", -50.0, math.exp(-50)), ("tanh", 30.0, 4 * math.exp(-60)), ("tanh", -30.0, 4 * math.exp(-60))],
)
def test_both_keep_their_digits_in_the_tails(name, x, slope):
    curvature = slope if name == "expm1" else -2 * math.copysign(slope, x)
    for way in (eager, symbolic):
        assert way(PRIMITIVES[name], [x], [0]) == pytest.approx(slope, rel=1e-14, abs=0)
        assert way(PRIMITIVES[name], [x], [0, 0]) == pytest.approx(curvature, rel=1e-14, abs=0)
