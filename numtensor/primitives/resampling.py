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
from numtensor.kernels.planning.resampling import Axes
from numtensor.primitives.copies import contiguous_copy

MOST_PLANNED_TAPS = 1 << 20  # a plan holds its tables, and random crops bring ever new ones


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
        self._planned_taps += sum(len(axis.places) + axis.count for axis in params if axis)
        if self._planned_taps > MOST_PLANNED_TAPS:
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
    return x._layout.dtype in backend_of(x).resampling.dtypes


def resampled(x: Tensor, axes: Axes) -> Tensor | None:
    """Where `has_resampling(x)`. None if the kernel cannot take these axes."""
    planners = backend_of(x).resampling.planners(x._layout.dtype)
    if not all(map(planners.suits, filter(None, axes))):
        return None
    return apply1(RESAMPLE, x, axes) if any(axes) else contiguous_copy(x)
