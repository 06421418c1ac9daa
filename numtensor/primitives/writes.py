"""Writes as pure functions: each gives a new tensor that has some values in the place of others."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base.dtypes import float32
from numtensor.base.layout import Layout, strided
from numtensor.core.dispatch import apply
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.fusion import Formula
from numtensor.primitives.copies import cast
from numtensor.primitives.rule_helpers import all_batched, or_zeros
from numtensor.primitives.views import WINDOW, Patch, Region, window, zeros


def _check_value(op: str, value: Layout, region: Region) -> None:
    if (value.shape, value.dtype) != (region.layout.shape, region.layout.dtype):
        raise RuntimeError(f"{op}: expected a value like {region.layout}, got {value}")


@lru_cache(maxsize=4096)
def copier(target: Layout, source: Layout | None) -> Run:
    """run(target, source), where None stands for a number."""
    return BACKENDS[target.device].copy.copy(target, source)


@lru_cache(maxsize=1024)
def guarded_copier(target: Layout, source: Layout) -> Run:
    """`copier`, which does nothing while a bad index on the GPU waits to be raised."""
    if target.device != "cuda" or not target.numel:
        return copier(target, source)
    copying = Formula((target.dtype.name,) * 2, uniform=(), loads=(1,), statements=(), stores=((0, "x1"),))
    return BACKENDS["cuda"].fused.guarded(copying, target, [target, source], 1)


@lru_cache(maxsize=1024)
def adder(target: Layout, source: Layout) -> Run:
    """run(target, source), which adds in place."""
    if not target.dtype.is_half:
        return BACKENDS[target.device].copy.accumulate(target, source)
    add = BACKENDS[target.device].pointwise.pointwise("add", target, (target, source))
    return lambda target, source: add(target, target, source)


class Footprint(NamedTuple):
    """Where the values of one operand of a write go: into a region, or where `index` points along `dim` of that."""

    position: int
    region: Region
    replaces: bool  # or else they are added
    index: Any = None
    dim: int = 0

    @property
    def numel(self) -> int:
        return self.region.layout.numel if self.index is None else self.index._layout.numel


class Writing(LinearPrimitive):
    """Its result is one operand, the target, with changes in its `footprints`.

    So it can be run in the target's memory (`core/reuse.py`). Its rules apply it again, or read what it wrote, so
    a chain of such primitives has a chain of them as its tangent and as its gradient, to any order.
    """

    writes = True

    def target(self, plan: Plan) -> int | None:
        """The position of that operand, if this plan has one."""
        return 0

    def footprints(self, plan: Plan, operands: Values) -> list[Footprint]:
        """Of `operands` it needs only what its node saves."""
        raise NotImplementedError

    def run_in_place(self, plan: Plan, args: Values) -> None:
        """On plain tensors, of which the target has the strides of the result."""
        start = args[self.target(plan) or 0]._address
        for position, (_, region, offset), replaces, *_ in self.footprints(plan, args):
            value = args[position]
            run = (copier if replaces else adder)(region, value._layout)
            run(start + offset * region.dtype.itemsize, value._address)


class Put(Writing):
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

    def footprints(self, plan: Plan, operands: Values) -> list[Footprint]:
        return [Footprint(1, plan.params, replaces=True)]

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        region = plan.params
        return wanted[0] and put(g, zeros(region.layout), region), wanted[1] and window(g, region)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply(self, *or_zeros(tangents, args), params=plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params.batched(size))


class Assemble(Writing):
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

    def target(self, plan: Plan) -> int | None:
        """A first value that fills the frame is a tensor to which the others are added."""
        frame, first, _ = plan.params[0]
        return 1 if first is frame and len(plan.params) > 1 else None

    def footprints(self, plan: Plan, operands: Values) -> list[Footprint]:
        return [Footprint(position, region, replaces=False) for position, region in enumerate(plan.params[1:], 2)]

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if not g._layout.has_strides(plan.layout.strides):
            g = WINDOW.reframed(g, plan.params[0])  # once, not for each window
        parts = zip(wanted[1:], plan.params)
        return [None] + [want and (g if region.layout is region.frame else window(g, region)) for want, region in parts]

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
