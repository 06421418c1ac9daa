"""A write by an index tensor as a pure function, which unlike `scatter` may go through a view."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply1
from numtensor.core.observers import observed
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.primitives.indexing import SCATTER, gather, halves_as_bits, out_of_range, scatter
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import ARGSORT
from numtensor.primitives.rule_helpers import all_batched, or_zeros
from numtensor.primitives.shape import shift_along
from numtensor.primitives.views import WINDOW, Region, window, zeros
from numtensor.primitives.writes import Footprint, Writing


class ScatterPlace(NamedTuple):
    """The index counts along `dim` of the region."""

    region: Region
    dim: int
    combine: str  # "set", where the last value stays, or "sum"


def flat_place(frame: Layout, combine: str) -> ScatterPlace:
    """For an index that counts all elements in the order of their memory."""
    return ScatterPlace(Region(frame, frame.resized([frame.numel]), 0), 0, combine)


@lru_cache(maxsize=1024)
def scatterer(target: Layout, index: Layout, values: Layout, dim: int, combine: str) -> Run:
    """run(target, 0, index, values), in place."""
    complain = out_of_range("index_put_", target.shape[dim])
    if combine == "set":
        target, values = halves_as_bits(target), halves_as_bits(values)
    return BACKENDS[target.device].rows.scatter(combine, target, None, index, values, dim, complain)


def scatter_in_place(address: int, place: ScatterPlace, index: Tensor, values: Tensor) -> None:
    """Into memory that is laid out as the frame of the place."""
    (_, target, offset), dim, combine = place
    run = scatterer(target, index._layout, values._layout, dim, combine)
    run(address + offset * target.dtype.itemsize, 0, index._address, values._address)


class ScatterInto(Writing):
    """(base, index, values): `base` after a scatter into one region of it. params: a ScatterPlace.

    The region repeats no element, and the caller has checked the index.
    """

    saves = ((1,), (), (1,))
    has_constant_parts = True

    def _make_plan(self, params: ScatterPlace, operands: tuple[Any, ...]) -> Plan:
        plan = super()._make_plan(params, operands)
        plan.drops = params.combine == "set"
        return plan

    def takes_halves(self, params: Any) -> bool:
        """Nobody asks it for a sum of those, in which each term would be rounded."""
        return True

    def layout(self, operands: Values, params: ScatterPlace) -> Layout:
        params.region.check_frame(self.name, operands[0])
        SCATTER.layout((params.region.layout, *operands[1:]), (params.dim, params.combine))
        return params.region.frame

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: ScatterPlace) -> Run:
        (_, region, offset), dim, combine = params
        copy, change = backend.copy.copy(out, operands[0]), scatterer(region, *operands[1:], dim, combine)

        def run(target: int, base: int, index: int, values: int) -> None:
            copy(target, base)
            change(target + offset * out.dtype.itemsize, 0, index, values)

        return run

    def footprints(self, plan: Plan, operands: Values) -> list[Footprint]:
        region, dim, combine = plan.params
        return [Footprint(2, region, combine == "set", operands[1], dim)]

    def run_in_place(self, plan: Plan, args: Values) -> None:
        scatter_in_place(args[0]._address, plan.params, *args[1:])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        (footprint,) = self.footprints(plan, saved)
        if not g._layout.has_strides(plan.layout.strides):
            g = WINDOW.reframed(g, footprint.region)  # once, not for each scatter of a loop
        by_base = g
        if wanted[0] and footprint.replaces:
            by_base = scatter_into(g, saved[1], zeros(plan.operands[2]), plan.params)
        return by_base, None, wanted[2] and gathered_back(g, footprint)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        base, values = or_zeros(tangents[::2], args[::2])
        return scatter_into(base, args[1], values, plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        region, dim, combine = plan.params
        place = ScatterPlace(region.batched(size), dim + 1, combine)
        return apply(self, *all_batched(args, batched, size), params=place)


SCATTER_INTO = ScatterInto("scatter_into")


def scatter_into(base: Tensor, index: Tensor, values: Tensor, place: ScatterPlace) -> Tensor:
    return apply(SCATTER_INTO, base, index, values, params=place)


def _is_seen_to_rise(index: Tensor) -> bool:
    """Such an index, like that of any mask, repeats no place. A trace must fit any index, and a GPU would wait."""
    if index._level is not None or state.level is not None or observed or not index._layout.is_on_cpu:
        return False
    places = as_array(index._layout, index._address)
    return places.ndim == 1 and bool((places[1:] > places[:-1]).all())


def gathered_back(g: Tensor, footprint: Footprint) -> Tensor:
    """The gradient of the values that a scatter wrote, in time that is free of the size of `g`."""
    _, region, replaces, index, dim = footprint
    taken = gather(window(g, region), index, dim)
    if not replaces or index._layout.shape[dim] < 2 or _is_seen_to_rise(index):
        return taken
    order = apply1(ARGSORT, index, (dim, False))  # it is stable, so the last of equal indices stays last
    ordered = gather(index, order, dim)
    stays = ordered != shift_along(ordered, dim, -1, -1)
    return where(scatter(stays, order, stays, dim), taken, 0)
