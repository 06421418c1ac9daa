"""Formulas and noise that several families share.

A branch that `where` drops may hold NaNs or infinities, since dropped elements give no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numtensor import linalg
from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.distributions.utils import broadcast_all
from numtensor.nn.functional.activations import logsigmoid
from numtensor.operations.arithmetic import result_type
from numtensor.operations.creation import arange, empty, eye, get_default_dtype
from numtensor.operations.logic import where
from numtensor.operations.random import rand, randn

Shape = Sequence[int]
HALF_LOG_TAU = math.log(math.tau) / 2

_SERIES_WITHIN = 0.125  # near 0 a quotient's derivatives cancel, and a power series stands in for it
_LOG1P_RATIO = tuple((-1) ** power / (power + 1) for power in range(22))
_EXPM1_RATIO = tuple(1 / math.factorial(power + 1) for power in range(14))


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The coefficients start with the constant term."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def log1p_ratio(x: Tensor) -> Tensor:
    """log1p(x) / x, which is smooth at 0."""
    return where(x.abs() < _SERIES_WITHIN, polynomial(_LOG1P_RATIO, x), x.log1p() / x)


def expm1_ratio(x: Tensor) -> Tensor:
    """expm1(x) / x, which is smooth at 0."""
    return where(x.abs() < _SERIES_WITHIN, polynomial(_EXPM1_RATIO, x), x.expm1() / x)


def log_expm1_ratio(x: Tensor) -> Tensor:
    """The logarithm of `expm1_ratio`, without overflow."""
    return where(x > 1, x + expm1_ratio(-x).log(), expm1_ratio(x).log())


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), with no threshold."""
    return -logsigmoid(-x)


def log_sech(x: Tensor) -> Tensor:
    """-log(cosh(x)), without overflow."""
    return math.log(2) - x.logaddexp(-x)


def weighted_log(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Their product, in which an outcome that cannot happen counts for nothing if its weight is 0."""
    return weight * where((weight == 0) & logarithm.isinf(), 0, logarithm)


def weighted_log_odds(successes: Tensor, failures: Tensor, logits: Tensor) -> Tensor:
    """The log-probability of one sequence of trials."""
    return weighted_log(successes, logsigmoid(logits)) + weighted_log(failures, logsigmoid(-logits))


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def as_parameters(*values: Tensor | float) -> tuple[Tensor, ...]:
    """`broadcast_all`, with integers as floats of the other parameters' dtype."""
    tensors = broadcast_all(*values)
    floats = [each.dtype for each in tensors if each.is_floating_point()]
    if len(floats) == len(tensors):
        return tensors
    if any(each.is_complex() for each in tensors):
        raise ValueError("the parameters of a distribution must be real, not complex")
    element = floats[0] if floats else get_default_dtype()
    return tuple([each if each.is_floating_point() else each.to(element) for each in tensors])


def with_event_dims(name: str, value: Tensor | float, count: int) -> Tensor:
    """A parameter that is a vector, if `count` is 1, or a matrix."""
    (parameter,) = as_parameters(value)
    if parameter.ndim < count:
        raise ValueError(f"{name} must have at least {count} dims, but has shape {list(parameter.shape)}")
    return parameter


def the_given_one(**alternatives: Any) -> tuple[str, Any]:
    """The name and the value of the one argument that is not None."""
    given = [(name, value) for name, value in alternatives.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"give exactly one of {' or '.join(alternatives)}, not {len(given)}")
    return given[0]


def round_like(wide: Tensor, *operands: Tensor) -> Tensor:
    """A result that was worked out in float64, in the dtype that arithmetic on one or two operands would give."""
    return wide.to(result_type(operands[0], operands[-1]))


def inside_unit_interval(x: Tensor) -> Tensor:
    """Rounding must not put a sample on an end, where the density may be infinite."""
    limits = dtypes.finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)


def positive_like(wide: Tensor, like: Tensor) -> Tensor:
    """A sample in the dtype of `like`, which underflow does not make 0."""
    return wide.to(like.dtype).clamp_min(dtypes.finfo(like.dtype).tiny)


def uniform_noise(shape: Shape, like: Tensor) -> Tensor:
    return rand(shape, dtype=like.dtype, device=like.device)


def normal_noise(shape: Shape, like: Tensor) -> Tensor:
    return randn(shape, dtype=like.dtype, device=like.device)


def exponential_noise(shape: Shape, like: Tensor) -> Tensor:
    """It is never 0."""
    return empty(shape, dtype=like.dtype, device=like.device).exponential_()


def one_hot_like(index: Tensor, like: Tensor) -> Tensor:
    """Vectors with the dtype and the length of those in `like`."""
    return (index[..., None] == arange(like.shape[-1], device=like.device)).to(like.dtype)


def identity_like(side: int, like: Tensor) -> Tensor:
    return eye(side, dtype=like.dtype, device=like.device)


def log_det_of_factor(triangle: Tensor) -> Tensor:
    return triangle.diagonal(0, -2, -1).log().sum(-1)


def solve_lower(triangle: Tensor, columns: Tensor) -> Tensor:
    return linalg.solve_triangular(triangle, columns, upper=False)


def on_vectors(operation: Callable[[Tensor, Tensor], Tensor], matrices: Tensor, vectors: Tensor) -> Tensor:
    """A product or a solve, in which all vectors that share a matrix are the columns of one right-hand side.

    Broadcasting would instead repeat the matrix for each sample.
    """
    rank = max(matrices.ndim - 2, vectors.ndim - 1)
    matrices = matrices[(None,) * (rank + 2 - matrices.ndim)]
    vectors = vectors[(None,) * (rank + 1 - vectors.ndim)]
    shared = tuple([dim for dim in range(rank) if matrices.shape[dim] == 1])
    last = tuple(range(-len(shared), 0))
    moved = vectors.movedim(shared, last)
    split = moved.ndim - len(shared)
    columns = moved.reshape((*moved.shape[:split], math.prod(moved.shape[split:])))
    result = operation(matrices.squeeze(shared), columns)
    return result.reshape((*result.shape[:-1], *moved.shape[split:])).movedim(last, shared)
