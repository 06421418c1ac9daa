"""Standardisation, the core of batch, instance, group and layer norm.

params: the shape (lead, outer, count, inner) in which a tensor is seen. A set spans `outer` and `inner`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numtensor.core.dispatch import apply, apply1
from numtensor.core.primitive import Plan, Primitive, Run, Values, has_kernel
from numtensor.core.tensor import Tensor
from numtensor.layout import Ints, Layout
from numtensor.primitives.pointwise import RSQRT, SQUARE, Pointwise
from numtensor.primitives.reductions import MEAN
from numtensor.primitives.shape import cat
from numtensor.primitives.views import all_batched, detach, reshape

SHORTEST_RUN = 8  # of adjacent elements in a set, or of adjacent sets; with less, the composite is quicker
_OVER_SETS = ((1, 3), True)


def _mean(x: Tensor) -> Tensor:
    return apply1(MEAN, x, _OVER_SETS)


class _OverSets(Primitive):
    """Takes tensors of one shape, then their moments and eps."""

    def layout(self, operands: Values, params: Ints) -> Layout:
        *tensors, moments, _ = operands
        if any(x.numel != math.prod(params) for x in tensors) or moments.numel != 2 * params[0] * params[2]:
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit the sets {params}")
        if any(x.dtype is not moments.dtype for x in tensors):
            raise RuntimeError(f"{self.name}: the dtypes of {list(operands)} differ")
        return tensors[0].resized(tensors[0].shape)

    def kernel(self, backend: Any, out: Layout, operands: Values, params: Ints) -> Run:
        tensors = [each for each in operands if type(each) is Layout]
        return backend.normalization.over_sets(self.name, tensors, len(tensors) < len(operands), params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        count, (lead, *rest) = sum(isinstance(arg, Tensor) for arg in args), plan.params
        out = apply(self, *all_batched(args[:count], batched, size), *args[count:], params=(size * lead, *rest))
        return reshape(out, (size, *plan.layout.shape))


class Moments(_OverSets):
    """(x): the mean and the variance of each set."""

    differentiable = False

    def layout(self, operands: Values, params: Ints) -> Layout:
        if operands[0].numel != math.prod(params):
            raise RuntimeError(f"{self.name}: {operands[0]} does not fit the sets {params}")
        return operands[0].resized((params[0] * params[2], 2))


class Standardize(_OverSets):
    """(x, moments, eps). The derivative by x includes its effect on the moments, and is symmetric."""

    saves = ((0, 1, 2),)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return apply(STANDARDIZE_BACKWARD, g, *saved[:3], params=plan.params), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply(STANDARDIZE_BACKWARD, tangents[0], *args, params=plan.params)


class StandardizeBackward(_OverSets):
    """(g, x, moments, eps): the derivative of `standardize` along g. Both its own derivatives are symmetric."""

    saves = ((1, 2, 3), (0, 1, 2, 3))

    def by_x(self, sets: Ints, h: Tensor, g: Tensor, x: Tensor, moments: Tensor, eps: float) -> Tensor:
        shape = x._layout.shape
        h, g, x = (reshape(each, sets) for each in (h, g, x))
        y = apply(STANDARDIZE, x, moments, eps, params=sets)
        along_g, along_h = (apply(self, each, x, moments, eps, params=sets) for each in (g, h))
        scale = apply1(RSQRT, _mean(apply1(SQUARE, x - _mean(x))) + eps)
        return reshape((along_g * _mean(h * y) + along_h * _mean(g * y) + y * _mean(g * along_h)) * -scale, shape)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_g = wanted[0] and apply(self, g, *saved[1:4], params=plan.params)
        return by_g, wanted[1] and self.by_x(plan.params, g, *saved[:4]), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        terms = [] if tangents[0] is None else [apply(self, tangents[0], *args[1:], params=plan.params)]
        terms += [] if tangents[1] is None else [self.by_x(plan.params, tangents[1], *args)]
        return sum(terms[1:], terms[0])


AFFINE = Pointwise("affine", lambda g, b: g * b, lambda g, a: g * a, lambda g: g)  # a * b + c
MOMENTS, STANDARDIZE = Moments("moments"), Standardize("standardize")
STANDARDIZE_BACKWARD = StandardizeBackward("standardize_backward")


def composite_standardize(x: Tensor, sets: Ints, eps: float) -> tuple[Tensor, Tensor]:
    values = reshape(x, sets)
    mean = _mean(values)
    centred = values - mean
    variance = _mean(apply1(SQUARE, centred))
    moments = cat([detach(mean), detach(variance)], 3)
    return reshape(centred * apply1(RSQRT, variance + eps), x._layout.shape), reshape(moments, (sets[0] * sets[2], 2))


def standardize(x: Tensor, outer: int, count: int, inner: int, eps: float) -> tuple[Tensor, Tensor]:
    """`x` with mean 0 and variance 1 in each of `count` sets; and (count, 2) moments, which have no derivative."""
    sets = (1, outer, count, inner)
    if (count if inner == 1 else inner) < SHORTEST_RUN or not has_kernel("normalization", x):
        return composite_standardize(x, sets, eps)
    moments = apply1(MOMENTS, x, sets)
    return apply(STANDARDIZE, x, moments, float(eps), params=sets), moments
