"""Writes as pure functions: each gives a new tensor that has some values in the place of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import float32
from numtensor.base.layout import Layout, strided
from numtensor.core.dispatch import apply
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import cast
from numtensor.primitives.rule_helpers import all_batched, or_zeros
from numtensor.primitives.views import WINDOW, Patch, Region, window, zeros


def _check_value(op: str, value: Layout, region: Region) -> None:
    if (value.shape, value.dtype) != (region.layout.shape, region.layout.dtype):
        raise RuntimeError(f"{op}: expected a value like {region.layout}, got {value}")


class Put(LinearPrimitive):
    """(base, value): `base` with `value` in the Region that params gives. It is what a write does, out of place."""

    drops = has_constant_parts = True

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: Region) -> Layout:
        params.check_frame("put", operands[0])
        _check_value("put", operands[1], params)
        return params.frame

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Region) -> Run:
        return backend.copy.put(out, operands[0], operands[1], params.layout, params.offset)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        region = plan.params
        return wanted[0] and put(g, zeros(region.layout), region), wanted[1] and window(g, region)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply(self, *or_zeros(tangents, args), params=plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params.batched(size))


class Assemble(LinearPrimitive):
    """(0, *values): zeros, with each value added to its Region in params. The transpose of any number of views."""

    has_constant_parts = True

    def fills(self, params: Any) -> bool:
        return True

    def takes_halves(self, params: Any) -> bool:
        """Only where there is nothing to add. `assemble` widens the rest, since the regions have a dtype too."""
        return True

    def layout(self, operands: Values, params: tuple[Region, ...]) -> Layout:
        for value, region in zip(operands[1:], params):
            _check_value("assemble", value, region)
        return params[0].frame

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Region, ...]) -> Run:
        if out.dtype.is_half:
            ((_, region, offset),) = params
            clear, place = backend.copy.copy(out, None), backend.copy.copy(region, operands[1])

            def run(target: int, zero: int, value: int) -> None:
                clear(target, zero)
                place(target + offset * out.dtype.itemsize, value)

            return run
        return backend.copy.assemble(out, operands[1:], [region[1:] for region in params])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if not g._layout.has_strides(plan.layout.strides):
            g = WINDOW.reframed(g, plan.params[0])  # once, not for each window
        return [None] + [want and window(g, region) for want, region in zip(wanted[1:], plan.params)]

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return assemble([Patch(region, t) for region, t in zip(plan.params, tangents[1:]) if t is not None])

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        values = all_batched(args[1:], batched[1:], size)
        return assemble([Patch(region.batched(size), value) for region, value in zip(plan.params, values)])


class UnrecordedWrite(LinearPrimitive):
    """(old, new): the values of `new` with the history of `old`, which is what an unrecorded write leaves.

    params: whether the tangent is that of `new`.
    """

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: bool) -> Layout:
        old, new = operands
        _check_value("overwrite", new, Region(old, old, 0))
        return old.dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        run = backend.copy.copy(out, operands[1])
        return lambda target, old, new: run(target, new)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return g, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        return apply(self, *or_zeros(tangents, args), params=True) if plan.params else tangents[0]

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params)


PUT = Put("put")
ASSEMBLE = Assemble("assemble")
OVERWRITE = UnrecordedWrite("overwrite")


def put(base: Tensor, value: Tensor, region: Region) -> Tensor:
    return apply(PUT, base, value, params=region)


def assemble(patches: Sequence[Patch]) -> Tensor:
    regions, values = zip(*patches)
    element = regions[0].frame.dtype
    if element.is_half and (len(regions) > 1 or regions[0].layout.repeats_elements()):
        return cast(assemble([_in_float32(patch) for patch in patches]), element)
    return apply(ASSEMBLE, 0, *values, params=regions)


def _in_float32(patch: Patch) -> Patch:
    (frame, layout, offset), value = patch
    frame, layout = (strided(each.shape, each.strides, float32, each.device) for each in (frame, layout))
    return Patch(Region(frame, layout, offset), cast(value, float32))
