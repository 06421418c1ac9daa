"""Vector norms whose values and derivatives stay in range, and which are honest about their kink at 0.

Range. The powers of a float leave its range long before the norm does. So a vector is first divided by a `unit` of its
own size. A norm is homogeneous, so its derivatives do not depend on the unit, which is a constant. It is a power of
two, so where the lengths are seen to be ordinary, those passes are left out and the bits stay the same.

The kink. At 0 the first derivative is taken as 0, but `norm(x) ** 2` shows that the second cannot be: it is NaN along
any direction that moves the vector. A direction that leaves the vector at 0 gives 0, as it should for the distance of
a point to itself. Each rule adds a term for this, which is 0 and has that derivative.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import cast, full
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.pointwise import ABS, CLAMP_MIN, POW, SIGN, SQRT, power, where
from numtensor.primitives.reductions import AMAX, AMIN, SUM
from numtensor.primitives.rule_helpers import all_batched, can_see, is_final_pass, is_seen_within
from numtensor.primitives.views import detach, dims_in_batch, reshape

ORDINARY_LENGTH = 2.0**20  # between this and its inverse, as for the next
ORDINARY_GRADIENT = 2.0**100
WORTH_A_LOOK = 4096  # elements, from which the passes that a unit takes cost more than a look at the lengths

BINADE = Pointwise("binade", None, takes="floats")  # a power of two, so that dividing by it is exact
KINK = Pointwise(
    "kink",  # (direction, x, norm): NaN where the norm is 0 and the direction is not, and elsewhere 0
    lambda f, g, b, c: f.kink(g, b, c),
    lambda f, g, a, b, c: f.kink(f.kink(a, b, c) * g, b, c),
    None,
    takes="floats",
)


class NormParams(NamedTuple):
    """The params of a norm. A caller that never uses a norm of 0, since it clamps it, has no need of the kink."""

    dims: Ints
    keepdim: bool = True
    has_kink: bool = True

    def batched(self) -> NormParams:
        return self._replace(dims=dims_in_batch(self.dims))


def _is_differentiated(x: Tensor) -> bool:
    """Whether an op on `x` would have a derivative, at any level."""
    if x._level is None:
        return x._node is not None and state.grad_enabled
    return x._node is not None or x._tangent is not None or _is_differentiated(x._inner)


def may_look(x: Tensor) -> bool:
    """Whether to look at the lengths of its vectors, which may then need no unit."""
    return x._layout.numel >= WORTH_A_LOOK and can_see(x)


def _or_one(x: Tensor) -> Tensor:
    return where(x == 0, 1, x)


class _Slope(NamedTuple):
    """The gradient of a norm is `direction / divisor`, or 0 if `norm` is. It has a kink where `gap` is 0."""

    direction: Tensor
    divisor: Operand
    norm: Tensor
    gap: Tensor | None

    def pulled_back(self, g: Tensor, x: Tensor, dims: Ints) -> Tensor:
        gradient = self.direction * where(self.norm == 0, 0, reshape(g, self.norm._layout.shape) / self.divisor)
        if self.gap is None or not _is_differentiated(x):
            return gradient
        gap = detach(self.gap)
        return gradient + KINK(apply1(SUM, KINK(x, x, gap), (dims, True)), x, gap)

    def pushed_forward(self, tangent: Tensor, x: Tensor, dims: Ints, shape: Ints) -> Tensor:
        change = where(self.norm == 0, 0, apply1(SUM, tangent * self.direction, (dims, True)) / self.divisor)
        if self.gap is not None and _is_differentiated(x):
            moves = (self.gap == 0) & (tangent != 0)
            undefined = SQRT(where(moves, x, 0)) * 0  # its slope is 0 / 0
            change = change + apply1(SUM, where(moves, undefined, 0), (dims, True))
        return reshape(change, shape)


class Length(Primitive):
    """The 2-norm, from a kernel that needs no unit. params: NormParams.

    It does not save its result, which is of no use to the rules where it has overflowed.
    """

    dependence = DependenceKind.REDUCTION
    saves = ((0,),)

    def layout(self, operands: Values, params: NormParams) -> Layout:
        if operands[0].dtype.is_exact:
            raise RuntimeError(f"{self.name}: takes floats, not {operands[0]}")
        return SUM.layout(operands, params[:2])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: NormParams) -> Run:
        return backend.reduce.reduce(self.name, out, operands[0], params.dims)

    def slope(self, x: Tensor, over: NormParams) -> _Slope:
        scaled = x / unit_of(x, over.dims)
        length = apply1(self, scaled, NormParams(over.dims, has_kink=False))
        return _Slope(scaled, _or_one(length), length, length if over.has_kink else None)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        x, dims = saved[0], plan.params.dims
        if is_final_pass() and may_look(x):
            length = apply1(self, x, NormParams(dims))
            if is_seen_within(length, ORDINARY_LENGTH) and is_seen_within(g, ORDINARY_GRADIENT):
                return (_Slope(x, length, length, None).pulled_back(g, x, dims),)
        return (self.slope(x, plan.params).pulled_back(g, x, dims),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        slope = self.slope(args[0], plan.params)
        return slope.pushed_forward(tangents[0], args[0], plan.params.dims, plan.layout.shape)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params.batched())


class PowerNorm(Primitive):
    """(x, unit, norm of x / unit, p): the product of the middle two, as a function of x. params: NormParams.

    The chain rule would multiply a gradient by the unit before it divides by it, and so lose its range.
    """

    dependence = DependenceKind.REDUCTION
    saves = ((0, 1, 2, 3),)

    def layout(self, operands: Values, params: NormParams) -> Layout:
        kept = SUM.layout(operands[:1], (params.dims, True))
        if any((each.shape, each.dtype) != (kept.shape, kept.dtype) for each in operands[1:3]):
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit {params}")
        return SUM.layout(operands[:1], params[:2])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: NormParams) -> Run:
        multiply = backend.pointwise.pointwise("mul", out.resized(operands[1].shape), operands[1:3], 1)
        return lambda target, x, unit, relative, p: multiply(target, unit, relative)

    def _slope(self, x: Tensor, unit: Tensor, relative: Tensor, p: float, over: NormParams) -> _Slope:
        # Below 2, a norm also has a kink wherever one element is 0. For 1 that is the kink of abs, which is flat.
        gap = relative if over.has_kink else None
        if p < 2 and p != 1:
            gap = x
        if p == 1:
            return _Slope(SIGN(x), 1, relative, gap)
        if math.isinf(p):
            ties = (ABS(x) == relative) | (x != x)
            count = cast(apply1(SUM, ties, (over.dims, True)), x._layout.dtype)
            return _Slope(where(ties, SIGN(x), 0), count, relative, gap)
        scaled = x / unit
        norm = apply(
            self, scaled, full(unit._layout.dense(), 1), relative, p, params=NormParams(over.dims, has_kink=False)
        )
        if p < 2:  # an element can count even where its ratio to the norm underflows, which that of the roots cannot
            roots = SQRT(ABS(_or_one(x))) / (SQRT(unit) * SQRT(_or_one(norm)))
            return _Slope(SIGN(x) * power(where(x == 0, 1, roots), 2 * (p - 1)), 1, relative, gap)
        ratios = scaled / _or_one(norm)
        slopes = power(ratios, p - 1) if p % 2 == 0 else SIGN(ratios) * power(ABS(ratios), p - 1)
        return _Slope(slopes, 1, relative, gap)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        x, unit, relative, p = saved[:4]
        return self._slope(x, unit, relative, p, plan.params).pulled_back(g, x, plan.params.dims), None, None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        x, unit, relative, p = args
        slope = self._slope(x, unit, relative, p, plan.params)
        return slope.pushed_forward(tangents[0], x, plan.params.dims, plan.layout.shape)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args[:3], batched, size), args[3], params=plan.params.batched())


LENGTH = Length("length")
POWER_NORM = PowerNorm("power_norm")


def unit_of(x: Tensor, dims: Ints, at_least: Operand = 0) -> Tensor:
    """For each vector along `dims`, a constant power of two near its length, or near `at_least` if that is more."""
    length = apply1(LENGTH, detach(x), NormParams(dims))
    if isinstance(at_least, Tensor) or at_least:
        length = CLAMP_MIN(length, at_least)
    return apply1(BINADE, length)


def slope_of(x: Tensor, p: int, dims: Ints) -> _Slope:
    """Of the norm of order 1 or 2, for the rules of primitives that take one of differences."""
    if p == 2:
        return LENGTH.slope(x, NormParams(dims))
    norm = apply1(SUM, ABS(detach(x)), (dims, True))
    return _Slope(SIGN(x), 1, norm, norm)


def _powers(x: Tensor, p: float) -> Tensor:
    """|x| ** p. Even powers are smooth at 0, and abs is not."""
    return power(x if p % 2 == 0 else ABS(x), p)


def p_norm(x: Tensor, p: float, over: NormParams) -> Tensor:
    """The norm of floats for any p but 0. For an infinite p, the vectors must not be empty."""
    if p == 2:
        return apply1(LENGTH, x, over)
    sizes = ABS(detach(x))
    kept = (over.dims, True)
    if math.isinf(p):
        relative = apply1(AMAX if p > 0 else AMIN, sizes, kept)
        if _is_differentiated(x):  # the other elements are dropped, so an infinite slope of theirs must not count
            x = where((sizes == relative) | (x != x), x, 0 if p > 0 else math.inf)
    elif p == 1:
        relative = apply1(SUM, sizes, kept)
    elif abs(p) < 1 or not x._layout.numel:  # such powers stay in range
        relative = power(apply1(SUM, power(sizes, p), kept), 1 / p)
    else:  # the unit is the element that counts most, exactly, since a large power of any other ratio could overflow
        unit = apply1(AMAX if p > 0 else AMIN, sizes, kept)
        unit = where((unit > 0) & (unit < math.inf), unit, 1)
        relative = power(apply1(SUM, power(sizes / unit, p), kept), 1 / p)
        return apply(POWER_NORM, x, unit, relative, p, params=over)
    return apply(POWER_NORM, x, full(relative._layout, 1), relative, p, params=over)


def learnt_p_norm(x: Tensor, p: Operand, value: float, over: NormParams) -> Tensor:
    """`p_norm` for a p with derivatives, whose `value` is finite: the norm n at that value, times that of x / n."""
    norm = p_norm(x, value, over._replace(keepdim=True))
    ratios = x / _or_one(norm)
    nonzero = _or_one(ratios)
    powers = _powers(ratios, value) if value >= 1 else where(ratios == 0, 0, _powers(nonzero, value))
    total = apply1(SUM, powers * POW(ABS(nonzero), p - value), (over.dims, True))
    return reshape(norm * POW(_or_one(total), 1 / p), SUM.layout([x._layout], over[:2]).shape)
