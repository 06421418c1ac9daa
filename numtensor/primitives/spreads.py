"""Variances and standard deviations, in one pass forward and one backward, with the digits of float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.dtypes import float64
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.scalar.generated import register
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.norms import slope_of
from numtensor.primitives.reductions import MEAN, SUM
from numtensor.primitives.rule_helpers import all_batched, can_see, is_final_pass, is_seen_within
from numtensor.primitives.views import dims_in_batch, move, narrow, reshape

# Each takes the float64 moments as they are, and rounds once to the dtype of the result.
_VARIANCE = register("variance", "def function(squares, freedom):\n    return squares / freedom\n")
_DEVIATION = register("deviation", "def function(squares, freedom):\n    return sqrt(squares / freedom)\n")
_SCALED_GAP = register(
    "scaled_gap", "def function(x, centre, offset, factor):\n    return (x - centre - offset) * factor\n"
)
SAFE_SQUARES = 2.0**800  # a float64 sum of squares between this and its inverse has lost nothing


class SpreadParams(NamedTuple):
    dims: Ints
    keepdim: bool
    is_root: bool


class SpreadMoments(Primitive):
    """(x): for each set a centre, the mean's offset from it, and the sum of squared deviations. params: the dims.

    Each of the three has the shape of a reduction that keeps its dims, and they are joined along the first.
    """

    differentiable = False

    def layout(self, operands: Values, params: Ints) -> Layout:
        first, *rest = SUM.layout(operands, (params, True)).shape
        return operands[0].resized((3 * first, *rest), float64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Ints) -> Run:
        return backend.spreads.planners(operands[0].dtype).moments(out, operands[0], params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        parts = reshape(apply1(self, args[0], dims_in_batch(plan.params)), (3, size, plan.layout.numel // 3))
        return reshape(move(parts, 1, 0), (size, *plan.layout.shape))


class ScaledGaps(Primitive):
    """(x, centre, offset, factor): the deviations from the mean, times a factor for each set."""

    differentiable = False

    def layout(self, operands: Values, params: None) -> Layout:
        return operands[0].dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        return backend.pointwise.pointwise(_SCALED_GAP, out, operands, 1)


def _centred(x: Tensor, dims: Ints) -> Tensor:
    return x - apply1(MEAN, x, (dims, True))


class Spread(Primitive):
    """(x, centre, offset, squares, freedom): squares / freedom or its root, as a function of x."""

    dependence = DependenceKind.REDUCTION
    saves = ((0, 1, 2, 3, 4),)

    def layout(self, operands: Values, params: SpreadParams) -> Layout:
        return SUM.layout(operands[:1], params[:2])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: SpreadParams) -> Run:
        name, squares = _DEVIATION if params.is_root else _VARIANCE, operands[3]
        finish = backend.pointwise.pointwise(name, out.resized(squares.shape), (squares, float64), 1)
        return lambda target, x, centre, offset, squares, freedom: finish(target, squares, freedom)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        x, centre, offset, squares, freedom = saved[:5]
        dims, _, is_root = plan.params
        g = reshape(cast(g, float64), squares._layout.shape)
        if is_final_pass():
            factor = _by_deviation(g, squares, math.sqrt(freedom)) if is_root else _by_variance(g, freedom)
            by_x = apply(SCALED_GAPS, x, centre, offset, factor)
        else:
            gaps = _centred(cast(x, float64) - centre, dims)
            if is_root:
                by_x = slope_of(gaps, 2, dims).pulled_back(g / math.sqrt(freedom), gaps, dims)
            else:
                by_x = gaps * _by_variance(g, freedom)
        return by_x, None, None, None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        (x, centre, _, _, freedom), (dims, _, is_root) = args, plan.params
        gaps, moves = _centred(cast(x, float64) - centre, dims), cast(tangents[0], float64)
        if is_root:
            slope = slope_of(gaps, 2, dims)
            change = slope.pushed_forward(_centred(moves, dims), gaps, dims, plan.layout.shape) / math.sqrt(freedom)
        else:
            change = _by_variance(apply1(SUM, gaps * moves, plan.params[:2]), freedom)
        return cast(change, plan.layout.dtype)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        params = plan.params._replace(dims=dims_in_batch(plan.params.dims))
        return apply(self, *all_batched(args[:4], batched, size), args[4], params=params)


def _by_variance(g: Tensor, freedom: float) -> Tensor:
    return g * (2 / freedom)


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
    if layout.dtype is float64 and not can_see(x):
        return None
    moments = apply1(SPREAD_MOMENTS, x, dims)
    size = moments._layout.shape[0] // 3
    centre, offset, squares = [narrow(moments, 0, start, size) for start in (0, size, 2 * size)]
    # A sum that is 0 may have underflowed.
    if layout.dtype is float64 and not is_seen_within(squares, SAFE_SQUARES, or_zero=False):
        return None
    return apply(SPREAD, x, centre, offset, squares, float(freedom), params=params)
