"""Variances and standard deviations, in one pass forward and one backward, with the digits of float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.dtypes import float64
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, ShortCut, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.scalar.generated import register
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.norms import slope_of
from numtensor.primitives.reductions import MEAN, SUM
from numtensor.primitives.rule_helpers import all_batched, is_final_pass
from numtensor.primitives.views import dims_in_batch, move, narrow, reshape

# Each takes the float64 moments as they are, and rounds once to the dtype of the result.
_VARIANCE = register(
    "variance", "def function(squares, factor, freedom):\n    return squares / freedom / factor / factor\n"
)
_DEVIATION = register(
    "deviation", "def function(squares, factor, freedom):\n    return sqrt(squares / freedom) / factor\n"
)
_SCALED_GAP = register(
    "scaled_gap",
    """def function(x, centre, factor, offset, slope):
    before = minimum(factor, 1.0)
    return ((x * before - centre * before) * maximum(factor, 1.0) - offset) * slope
""",
)
PARTS = 4  # of the moments


class SpreadParams(NamedTuple):
    dims: Ints
    keepdim: bool
    is_root: bool


class SpreadMoments(Primitive):
    """(x): for each set a centre, a factor, the mean gap, and the sum of the squares about that. params: the dims.

    A gap is (x - centre) * factor, and the factor is a power of two that keeps the squares in range. Each of the four
    has the shape of a reduction that keeps its dims, and they are joined along the first.
    """

    differentiable = False

    def layout(self, operands: Values, params: Ints) -> Layout:
        first, *rest = SUM.layout(operands, (params, True)).shape
        return operands[0].resized((PARTS * first, *rest), float64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Ints) -> Run:
        return backend.spreads.planners(operands[0].dtype).moments(out, operands[0], params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        parts = reshape(apply1(self, args[0], dims_in_batch(plan.params)), (PARTS, size, plan.layout.numel // PARTS))
        return reshape(move(parts, 1, 0), (size, *plan.layout.shape))


class ScaledGaps(ShortCut):
    """(x, centre, factor, mean gap, slope): the gaps to the mean, times a slope for each set."""

    differentiable = False

    def layout(self, operands: Values, params: None) -> Layout:
        return operands[0].dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        return backend.pointwise.pointwise(_SCALED_GAP, out, operands, 1)


def _centred(x: Tensor, dims: Ints) -> Tensor:
    return x - apply1(MEAN, x, (dims, True))


def _gaps(x: Tensor, centre: Tensor, factor: Tensor, dims: Ints) -> Tensor:
    """To the mean, in float64, by ops that have derivatives. The factor shrinks before the subtraction."""
    if x._layout.dtype is not float64:
        return _centred(cast(x, float64) - centre, dims)
    before = factor.clamp_max(1.0)
    return _centred((x * before - centre * before) * factor.clamp_min(1.0), dims)


class Spread(Primitive):
    """(x, its four moments, degrees of freedom): the variance or its root, as a function of x. params: SpreadParams."""

    dependence = DependenceKind.REDUCTION
    saves = ((0, 1, 2, 3, 4, 5),)

    def layout(self, operands: Values, params: SpreadParams) -> Layout:
        return SUM.layout(operands[:1], params[:2])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: SpreadParams) -> Run:
        name, kept = _DEVIATION if params.is_root else _VARIANCE, operands[4].shape
        finish = backend.pointwise.pointwise(name, out.resized(kept), (operands[4], operands[2], float64), 1)
        return lambda target, x, centre, factor, offset, squares, freedom: finish(target, squares, factor, freedom)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        x, centre, factor, offset, squares, freedom = saved[:6]
        dims, _, is_root = plan.params
        g = reshape(cast(g, float64), squares._layout.shape)
        if is_final_pass():
            slope = _by_deviation(g, squares, math.sqrt(freedom)) if is_root else _by_variance(g, factor, freedom)
            by_x = apply(SCALED_GAPS, x, centre, factor, offset, slope)
        elif is_root:
            gaps = _gaps(x, centre, factor, dims)
            by_x = slope_of(gaps, 2, dims).pulled_back(g / math.sqrt(freedom), gaps, dims)
        else:
            by_x = _gaps(x, centre, factor, dims) * _by_variance(g, factor, freedom)
        return by_x, *[None] * (PARTS + 1)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        (x, centre, factor, _, _, freedom), (dims, _, is_root) = args, plan.params
        gaps, moves = _gaps(x, centre, factor, dims), cast(tangents[0], float64)
        if is_root:
            slope = slope_of(gaps, 2, dims)
            change = slope.pushed_forward(_centred(moves, dims), gaps, dims, plan.layout.shape) / math.sqrt(freedom)
        else:
            change = reshape(_by_variance(apply1(SUM, gaps * moves, (dims, True)), factor, freedom), plan.layout.shape)
        return cast(change, plan.layout.dtype)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        params = plan.params._replace(dims=dims_in_batch(plan.params.dims))
        return apply(self, *all_batched(args[:-1], batched, size), args[-1], params=params)


@composite
def _by_variance(f: Algebra, g: Any, factor: Any, freedom: Any) -> Any:
    return g * (2 / freedom) / factor


@composite
def _by_deviation(f: Algebra, g: Any, squares: Any, root_of_freedom: Any) -> Any:
    return f.where(f.eq(squares, 0), 0, g / (f.sqrt(squares) * root_of_freedom))


SPREAD_MOMENTS = SpreadMoments("spread_moments")
SCALED_GAPS = ScaledGaps("scaled_gaps")
SPREAD = Spread("spread")


def spread(x: Tensor, params: SpreadParams, freedom: float) -> Tensor | None:
    """None where the kernel will not do, and the op must take its composite form."""
    layout, dims = x._layout, params.dims
    runs = sum(dim - 1 not in dims for dim in dims)
    if layout.dtype not in backend_of(x).spreads.dtypes or not layout.numel or freedom <= 0 or not 0 < runs <= 2:
        return None
    moments = apply1(SPREAD_MOMENTS, x, dims)
    size = moments._layout.shape[0] // PARTS
    parts = [narrow(moments, 0, part * size, size) for part in range(PARTS)]
    return apply(SPREAD, x, *parts, float(freedom), params=params)
