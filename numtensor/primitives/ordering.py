"""Places in the order of a row that need no sort, and the running logarithm of a sum of exponentials."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, ShortCut, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.complex import conjugate, times_conjugate
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import gather
from numtensor.primitives.pointwise import EXP, FLOOR, GAP
from numtensor.primitives.reductions import ARGSORT, RECURRENCE, AlongDim, Argsort, recur_backwards, with_order
from numtensor.primitives.retyping import real_part
from numtensor.primitives.rule_helpers import all_batched
from numtensor.primitives.shape import shift_along
from numtensor.primitives.views import detach

MOST_SELECTED = 8  # ranks in one row, beyond which a sort is faster


class Search(Primitive):
    """(sorted rows, values), of one dtype and alike but for their last dims: where each value would be inserted.

    params: whether that is after the elements that equal it.
    """

    differentiable = False

    def layout(self, operands: Values, params: bool) -> Layout:
        rows, values = operands
        if (rows.ndim, rows.shape[:-1], rows.dtype) != (values.ndim, values.shape[:-1], values.dtype):
            raise RuntimeError(f"{self.name}: values like {values} do not fit sorted rows like {rows}")
        return with_order(self, values).resized(values.shape, dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: bool) -> Run:
        return backend.rows.search(out, operands[0], operands[1], params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return self(*all_batched(args, batched, size), params=plan.params)


class Select(AlongDim):
    """(x, ranks), of one shape apart from the dim: `gather(argsort(x), ranks)`. A rank is held within the row."""

    differentiable = False

    def layout(self, operands: Values, params: int) -> Layout:
        x, ranks = operands
        others = [each.shape[:params] + each.shape[params + 1 :] for each in operands]
        if ranks.dtype is not dtypes.int64 or others[0] != others[1] or not x.shape[params]:
            raise RuntimeError(f"{self.name}: ranks like {ranks} do not fit a tensor like {x} along dim {params}")
        return with_order(self, x).resized(ranks.shape, dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.top.planners(operands[0].dtype).select(out, operands[0], operands[1], params)


class Places(ShortCut):
    """For a dense vector of bools, a row with the index of each that holds. Their number sets the result's size.

    params: that number, and the shape that the vector was flattened from. No vmap can count, so none batches it.
    """

    differentiable = False

    def layout(self, operands: Values, params: tuple[int, Ints]) -> Layout:
        (mask,), (count, shape) = operands, params
        is_dense_vector = mask.is_contiguous and mask.shape == (math.prod(shape),)
        if mask.dtype is not dtypes.bool or not is_dense_vector or count > mask.numel:
            raise RuntimeError(f"{self.name}: a mask like {mask} has no {count} places in shape {list(shape)}")
        return mask.resized((count, len(shape)), dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, Ints]) -> Run:
        return backend.places.planners(dtypes.bool).places(out, operands[0], params[1])


class RunningArgExtreme(Argsort):
    """For each element, the last place of the extreme up to it. params: the dim, and whether it is the largest."""

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, bool]) -> Run:
        return backend.rows.running_arg_extreme(out, operands[0], *params)


class LogCumsumExp(AlongDim):
    """Its derivative is a running mean, weighted by exp(x).

    The rules work those weights out from x. From the result they would have an error as large as its last digit.
    """

    dependence = DependenceKind.SCAN
    saves = ((0,),)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.rows.running_log_sum_exp(out, operands[0], params)

    def _weights(self, x: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
        """exp(x - anchor), the factors that carry a sum from one anchor to the next, and the running sums.

        The anchor is the largest element so far, rounded down. It seldom moves, so nearly all factors are exactly 1.
        No mean depends on it, so it has no derivative.
        """
        sizes = real_part(detach(x))
        anchors = FLOOR(gather(sizes, apply1(RUNNING_ARG_EXTREME, sizes, (dim, True)), dim))
        factors = cast(EXP(GAP(shift_along(anchors, dim, 1, -math.inf), anchors)), x._layout.dtype)
        weights = EXP(GAP(x, anchors))
        return weights, factors, apply2(RECURRENCE, factors, weights, dim)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        weights, factors, sums = self._weights(saved[0], plan.params)
        return (times_conjugate(recur_backwards(factors, g / conjugate(sums), plan.params), weights),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        weights, factors, sums = self._weights(args[0], plan.params)
        return apply2(RECURRENCE, factors, weights * tangents[0], plan.params) / sums


SEARCH = Search("search")
SELECT = Select("select_ranks")
PLACES = Places("places")
RUNNING_ARG_EXTREME = RunningArgExtreme("running_arg_extreme")
LOG_CUMSUM_EXP = LogCumsumExp("logcumsumexp")


def places_of_ranks(x: Tensor, ranks: Tensor, dim: int) -> Tensor:
    """The places along `dim` of the elements that a stable sort would put at `ranks`."""
    has_kernel = x._layout.dtype in backend_of(x).top.dtypes
    if has_kernel and ranks._layout.shape[dim] <= MOST_SELECTED:
        return apply2(SELECT, x, ranks, dim)
    return gather(apply1(ARGSORT, x, (dim, False)), ranks, dim)
