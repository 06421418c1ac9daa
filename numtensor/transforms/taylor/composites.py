"""Fused primitives as the simpler ops that they stand for, where those have cheaper higher derivatives.

None is needed for a right answer. Without it a primitive's rule calls another fused primitive, whose rule calls a
third, and each order adds to that chain. Only the derivatives come from here: the value is still the kernel's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.dispatch import apply, apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.primitives import affine_norm, attention, normalization
from numtensor.primitives.copies import cast
from numtensor.primitives.norms import LENGTH, unit_of
from numtensor.primitives.pointwise import EXP, SQRT, SQUARE, where
from numtensor.primitives.reductions import MEAN, SUM
from numtensor.primitives.softmax import LOG_SOFTMAX_BACKWARD, SOFTMAX_BACKWARD
from numtensor.primitives.views import reshape
from numtensor.transforms.taylor.matrices import matrix_composite_for

Composite = Callable[[Plan, Values], Tensor | None]  # None leaves these values to the primitive's own rule


def _in_float32(plan: Plan, args: Values) -> Tensor:
    """A derivative is a sum of many products, which 16 bits would round one by one, and might not even hold."""
    wide = [cast(each, each._layout.dtype.compute) if isinstance(each, Tensor) else each for each in args]
    return apply(plan.primitive, *wide, params=plan.params)


def _length(plan: Plan, args: Values) -> Tensor:
    unit = unit_of(args[0], plan.params.dims)
    squares = apply1(SUM, apply1(SQUARE, args[0] / unit), (plan.params.dims, True))
    return reshape(apply1(SQRT, where(squares == 0, 0, squares)) * unit, plan.layout.shape)


def _standardize(plan: Plan, args: Values) -> Tensor:
    x, _, eps = args
    gaps, scale, _ = normalization.gaps_and_scale(reshape(x, plan.params), eps, plan.primitive.centres)
    return reshape(gaps * scale, plan.layout.shape)


def _standardize_backward(plan: Plan, args: Values) -> Tensor:
    g, x = (reshape(each, plan.params) for each in args[:2])
    gaps, scale, unit = normalization.gaps_and_scale(x, args[3], plan.primitive.centres)
    y = gaps * scale
    g = g - apply1(MEAN, g, normalization.OVER_SETS) if plan.primitive.centres else g
    across = g - y * apply1(MEAN, g * y, normalization.OVER_SETS)
    return reshape(across * (scale * 0.5 / unit), plan.layout.shape)


def _standardize_double_backward(plan: Plan, args: Values) -> Tensor:
    return reshape(plan.primitive.composite(plan.params, *args), plan.layout.shape)


def _affine_norm(plan: Plan, args: Values) -> Tensor:
    count = plan.operands.index(float)
    return reshape(plan.primitive.composite(plan.params, 1, args[count], args[:count]), plan.layout.shape)


def _softmax_backward(plan: Plan, args: Values) -> Tensor:
    g, y = args
    rows = ((plan.layout.ndim - 1 - (plan.params or 0),), True)
    if plan.primitive is SOFTMAX_BACKWARD:
        return (g - apply1(SUM, g * y, rows)) * y
    return g - apply1(EXP, y) * apply1(SUM, g, rows)


_COMPOSITES: dict[Primitive, Composite] = {
    normalization.STANDARDIZE: _standardize,
    normalization.RMS_STANDARDIZE: _standardize,
    normalization.STANDARDIZE_BACKWARD: _standardize_backward,
    normalization.RMS_STANDARDIZE_BACKWARD: _standardize_backward,
    normalization.STANDARDIZE_DOUBLE_BACKWARD: _standardize_double_backward,
    normalization.RMS_STANDARDIZE_DOUBLE_BACKWARD: _standardize_double_backward,
    affine_norm.NORMALIZE: _affine_norm,
    affine_norm.NORMALIZE_BACKWARD: _affine_norm,
    affine_norm.CHANNEL_SUMS: _affine_norm,
    attention.ATTENTION: lambda plan, args: attention.composite(args, plan.params.is_causal),
    SOFTMAX_BACKWARD: _softmax_backward,
    LOG_SOFTMAX_BACKWARD: _softmax_backward,
}


def composite_for(plan: Plan, order: int) -> Composite | None:
    """For a use of a primitive that is not linear, and derivatives up to `order`."""
    if plan.layout.dtype.is_half:
        return _in_float32
    if plan.primitive.dependence is DependenceKind.PIECEWISE:
        return lambda plan, args: plan.primitive.op_by_op(args)
    params: Any = plan.params
    if plan.primitive is LENGTH and not params.has_kink:  # the rule of one with a kink adds it, and then comes here
        return _length
    return _COMPOSITES.get(plan.primitive) or matrix_composite_for(plan, order)
