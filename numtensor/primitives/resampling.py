"""Interpolation and average pooling as one linear map, on a back end with a kernel for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import LinearPrimitive, Plan, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.resampling import MOST_KEPT_TAPS, Axes, taps_of
from numtensor.primitives.copies import contiguous_copy
from numtensor.primitives.views import move

FEW_ROWS, LONG_ROW = 8, 2048
MANY_CHANNELS = 16  # enough to fill a vector


def _transposed(axes: Axes) -> Axes:
    return tuple([axis and axis.transposed for axis in axes])


class Resample(LinearPrimitive):
    """params: an `Axis` or None for each of the last dims. Its transpose is itself, with the transposed axes."""

    dependence = DependenceKind.WEIGHTED
    has_constant_parts = True
    _planned_taps = 0

    def _make_plan(self, params: Axes, operands: tuple[Any, ...]) -> Plan:
        plan = super()._make_plan(params, operands)
        plan.drops = self.fills(_transposed(params))
        self._planned_taps += taps_of(params)
        if self._planned_taps > MOST_KEPT_TAPS:  # a plan holds its tables
            self._planned_taps = 0
            self.plans.clear()
        return plan

    def fills(self, params: Axes) -> bool:
        return any(axis.has_empty_results for axis in params if axis)

    def layout(self, operands: Values, params: Axes) -> Layout:
        x = operands[0]
        lead, image = x.shape[: -len(params)], x.shape[-len(params) :]
        if len(image) != len(params) or any(axis and axis.size != size for axis, size in zip(params, image)):
            raise RuntimeError(f"{self.name}: {x} does not fit {params}")
        return x.resized(lead + tuple([axis.count if axis else size for axis, size in zip(params, image)]))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Axes) -> Run:
        return backend.resampling.planners(out.dtype).resample(out, operands[0], params)

    def unsigned(self, plan: Plan) -> Plan:
        """The plan of a map with the same pattern, in which no terms cancel."""
        return self.plan((tuple([axis and axis.unsigned for axis in plan.params]), *plan.operands))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply1(self, g, _transposed(plan.params)),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params)


RESAMPLE = Resample("resample")


def has_resampling(x: Tensor) -> bool:
    """Not for a few long rows: each takes one lane of a vector, and the tables would be larger than the tensor."""
    length = x._layout.shape[-1]
    is_worth_tables = length < LONG_ROW or x._layout.numel >= FEW_ROWS * length
    return is_worth_tables and x._layout.dtype in backend_of(x).resampling.dtypes


def _shrinks_channels_last(x: Layout, axes: Axes) -> bool:
    """Whether it is less work to put the result's dims in order than the input's."""
    if x.is_contiguous or x.ndim != len(axes) + 2 or x.strides[1] != 1 or x.shape[1] < MANY_CHANNELS:
        return False
    return all(axis.count <= axis.size for axis in axes if axis)


def resampled(x: Tensor, axes: Axes) -> Tensor | None:
    """Where `has_resampling(x)`. None if the kernel cannot take these axes."""
    planners = backend_of(x).resampling.planners(x._layout.dtype)
    if not all(map(planners.suits, filter(None, axes))):
        return None
    if not any(axes):
        return contiguous_copy(x)
    if _shrinks_channels_last(x._layout, axes):
        last = x._layout.ndim - 1
        return contiguous_copy(move(apply1(RESAMPLE, move(x, 1, last), (*axes, None)), last, 1))
    return apply1(RESAMPLE, x, axes)
