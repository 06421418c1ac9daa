"""Standardisation, the core of batch, instance, group, layer and RMS norm.

params: the shape (lead, outer, count, inner) in which a tensor is seen. A set is the elements that share a mean and a
deviation. It spans `outer` and `inner`, so there are `lead * count` sets. For batch norm of an (n, c, h, w) tensor that
shape is (1, n, c, h * w), and under vmap `lead` counts the samples.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import Plan, Primitive, Values, backend_of
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.norms import LENGTH, NormParams, unit_of
from numtensor.primitives.pointwise import RSQRT, SQUARE
from numtensor.primitives.reductions import MEAN
from numtensor.primitives.rule_helpers import all_batched, sum_of_terms
from numtensor.primitives.shape import cat
from numtensor.primitives.views import detach, reshape, zeros

OVER_SETS = ((1, 3), True)
_Linear = Callable[[Tensor], Tensor]


def _mean(x: Tensor) -> Tensor:
    return apply1(MEAN, x, OVER_SETS)


class _OverSets(Primitive):
    """Takes tensors of one shape, then their moments and eps. Unless it `centres`, the mean counts as 0."""

    inputs: int  # how many operands in front have the shape of the result

    def __init__(self, name: str, centres: bool) -> None:
        super().__init__(name)
        self.centres = centres

    def layout(self, operands: Values, params: Ints) -> Layout:
        *tensors, moments, _ = operands
        if any(x.numel != math.prod(params) for x in tensors) or moments.numel != 2 * params[0] * params[2]:
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit the sets {params}")
        if any(x.dtype is not moments.dtype for x in tensors):
            raise RuntimeError(f"{self.name}: the dtypes of {list(operands)} differ")
        return tensors[0].resized(tensors[0].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Ints) -> Run:
        tensors = [each for each in operands if type(each) is Layout]
        name = self.name.removeprefix("rms_")
        takes_eps = len(tensors) < len(operands)
        return backend.normalization.planners(out.dtype).over_sets(name, tensors, takes_eps, params, self.centres)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        count = sum(isinstance(arg, Tensor) for arg in args)
        lead, *rest = plan.params
        out = apply(self, *all_batched(args[:count], batched, size), *args[count:], params=(size * lead, *rest))
        return reshape(out, (size, *plan.layout.shape))


class Moments(_OverSets):
    """(x): the mean and the standard deviation of each set. A variance might not fit the dtype."""

    differentiable = False

    def layout(self, operands: Values, params: Ints) -> Layout:
        if operands[0].numel != math.prod(params):
            raise RuntimeError(f"{self.name}: {operands[0]} does not fit the sets {params}")
        return operands[0].resized((params[0] * params[2], 2))


class Standardize(_OverSets):
    """(x, moments, eps). The derivative by x includes its effect on the moments, and is symmetric."""

    inputs = 1
    dependence = DependenceKind.STANDARDIZATION
    layer_role = LayerRole.LAYER
    saves = ((0, 1, 2),)

    @property
    def backward(self) -> StandardizeBackward:
        return STANDARDIZE_BACKWARD if self.centres else RMS_STANDARDIZE_BACKWARD

    def along(self, direction: Tensor, operands: Values, sets: Ints) -> Tensor:
        return apply(self.backward, direction, *operands[:3], params=sets)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return self.along(g, saved, plan.params), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return self.along(tangents[0], args, plan.params)


class StandardizeBackward(_OverSets):
    """(g, x, moments, eps): the derivative of `standardize` along g. Both its own derivatives are symmetric."""

    inputs = 2
    dependence = DependenceKind.STANDARDIZATION
    saves = ((1, 2, 3), (0, 1, 2, 3))

    def by_x(self, sets: Ints, h: Tensor, g: Tensor, x: Tensor, moments: Tensor, eps: float) -> Tensor:
        double = STANDARDIZE_DOUBLE_BACKWARD if self.centres else RMS_STANDARDIZE_DOUBLE_BACKWARD
        if x._layout.dtype in backend_of(x).whole_norm.dtypes:
            return apply(double, h, g, x, moments, eps, params=sets)
        return double.composite(sets, h, g, x, moments, eps)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_g = wanted[0] and apply(self, g, *saved[1:4], params=plan.params)
        return by_g, wanted[1] and self.by_x(plan.params, g, *saved[:4]), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        dg, dx = tangents[:2]
        return sum_of_terms(
            None if dg is None else apply(self, dg, *args[1:], params=plan.params),
            None if dx is None else self.by_x(plan.params, dx, *args),
        )


class StandardizeDoubleBackward(_OverSets):
    """(h, g, x, moments, eps): the second derivative of `standardize` along h and g.

    With y the standardised x, s its scale, and J the first derivative, that is

        -s * (J(g) * mean(h * y) + J(h) * mean(g * y) + y * mean(g * J(h)))

    y is the gradient of a function of x, so every higher derivative is symmetric in all its directions.
    """

    inputs = 3
    dependence = DependenceKind.STANDARDIZATION
    saves = ((1, 2, 3, 4), (0, 2, 3, 4), (0, 1, 2, 3, 4))

    def _parts(self, sets: Ints, x: Tensor, moments: Tensor, eps: float) -> tuple[Tensor, Tensor, _Linear]:
        """y, s and J, in the shape of the sets."""
        x = reshape(x, sets)
        y = apply(standardizing(self.centres), x, moments, eps, params=sets)
        _, scale, unit = gaps_and_scale(x, eps, self.centres)
        return y, scale * 0.5 / unit, lambda g: standardizing(self.centres).along(g, (x, moments, eps), sets)

    def composite(self, sets: Ints, h: Tensor, g: Tensor, x: Tensor, moments: Tensor, eps: float) -> Tensor:
        y, scale, along = self._parts(sets, x, moments, eps)
        h, g = reshape(h, sets), reshape(g, sets)
        along_h = along(h)
        terms = along(g) * _mean(h * y) + along_h * _mean(g * y) + y * _mean(g * along_h)
        return reshape(terms * -scale, x._layout.shape)

    def _by_x(self, sets: Ints, k: Tensor, h: Tensor, g: Tensor, x: Tensor, moments: Tensor, eps: float) -> Tensor:
        """The product rule on the formula above. Along k, y moves by J(k), and s by -s * s * mean(k * y)."""
        y, scale, along = self._parts(sets, x, moments, eps)
        k, h, g = (reshape(each, sets) for each in (k, h, g))
        along_k, along_h, along_g = map(along, (k, h, g))
        hg, kg, kh = (apply(self, *pair, x, moments, eps, params=sets) for pair in ((h, g), (k, g), (k, h)))
        terms = hg * _mean(k * y) + kg * _mean(h * y) + kh * _mean(g * y) + y * _mean(g * kh)
        terms = terms + along_g * _mean(h * along_k) + along_h * _mean(g * along_k) + along_k * _mean(g * along_h)
        return reshape(terms * -scale, x._layout.shape)

    def vjp(self, plan: Plan, k: Tensor, saved: Values, wanted: Values) -> Values:
        h, g, *rest = saved[:5]
        by_h = wanted[0] and reshape(apply(self, k, g, *rest, params=plan.params), plan.operands[0].shape)
        by_g = wanted[1] and reshape(apply(self, k, h, *rest, params=plan.params), plan.operands[1].shape)
        return by_h, by_g, wanted[2] and self._by_x(plan.params, k, h, g, *rest), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        dh, dg, dx = tangents[:3]
        h, g, *rest = args
        return sum_of_terms(
            None if dh is None else apply(self, dh, g, *rest, params=plan.params),
            None if dg is None else apply(self, h, dg, *rest, params=plan.params),
            None if dx is None else reshape(self._by_x(plan.params, dx, *args), plan.layout.shape),
        )


# a * b + c
AFFINE = Pointwise("affine", lambda f, g, b: g * b, lambda f, g, a: g * a, lambda f, g: g, layer_role=LayerRole.PART)
MOMENTS = Moments("moments", centres=True)
STANDARDIZE_BACKWARD = StandardizeBackward("standardize_backward", centres=True)
STANDARDIZE = Standardize("standardize", centres=True)
RMS_MOMENTS = Moments("rms_moments", centres=False)
RMS_STANDARDIZE_BACKWARD = StandardizeBackward("rms_standardize_backward", centres=False)
RMS_STANDARDIZE = Standardize("rms_standardize", centres=False)
STANDARDIZE_DOUBLE_BACKWARD = StandardizeDoubleBackward("standardize_double_backward", centres=True)
RMS_STANDARDIZE_DOUBLE_BACKWARD = StandardizeDoubleBackward("rms_standardize_double_backward", centres=False)


def standardizing(centres: bool) -> Standardize:
    return STANDARDIZE if centres else RMS_STANDARDIZE


def moments_of(x: Tensor, sets: Ints, centres: bool) -> Tensor:
    return apply1(MOMENTS if centres else RMS_MOMENTS, x, sets)


def gaps_and_scale(x: Tensor, eps: Operand, centres: bool) -> tuple[Tensor, Tensor, Tensor]:
    """For `x` in the shape of its sets: (x - mean) / (2 * unit), the factor that standardises that, and the unit."""
    # Halves, since a whole gap may overflow. The second mean takes out the rounding of the first.
    halves = AFFINE(x, 0.5, _mean(detach(x)) * -0.5) if centres else x * 0.5
    halves = halves - _mean(halves) if centres else halves
    unit = unit_of(halves, OVER_SETS[0], eps.abs().sqrt() if isinstance(eps, Tensor) else math.sqrt(abs(eps)))
    gaps = halves / unit
    return gaps, apply1(RSQRT, _mean(apply1(SQUARE, gaps)) + eps * 0.25 / unit / unit), unit


def composite_standardize(x: Tensor, sets: Ints, eps: Operand, centres: bool) -> tuple[Tensor, Tensor]:
    values = reshape(x, sets)
    gaps, scale, unit = gaps_and_scale(values, eps, centres)
    deviation = apply1(LENGTH, detach(gaps), NormParams(OVER_SETS[0])) * (2 / math.sqrt(sets[1] * sets[3] or 1)) * unit
    moments = cat([_mean(detach(values)) if centres else zeros(deviation._layout), deviation], 3)
    return reshape(gaps * scale, x._layout.shape), reshape(moments, (sets[0] * sets[2], 2))


def standardize(x: Tensor, sets: Ints, eps: Operand, centres: bool = True) -> tuple[Tensor, Tensor]:
    """`x` with mean 0 and variance 1 in each set; and the moments, which have no derivative."""
    if isinstance(eps, Tensor) or x._layout.dtype not in backend_of(x).normalization.dtypes:
        return composite_standardize(x, sets, eps, centres)
    moments = moments_of(x, sets, centres)
    return apply(standardizing(centres), x, moments, float(eps), params=sets), moments
