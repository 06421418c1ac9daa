"""Lets the ops that make the parts of a joined tensor write them straight into their places.

That is for `cat`, and for `assemble`, which joins the gradients of the parts of a tensor that was split.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

from numtensor.base.layout import Layout, collapse
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.compilation.rewriting import Uses, is_a
from numtensor.kernels.formats import FLOATS
from numtensor.primitives.shape import CAT
from numtensor.primitives.writes import ASSEMBLE

MIN_PART_BYTES = 1 << 16  # on average, since each part may then need a kernel of its own
MIN_ROW = 256  # adjacent elements of a part; a fused kernel writes shorter rows through a copy
LINE = 64  # bytes


class _Rows(NamedTuple):
    """Runs of adjacent elements."""

    length: int  # or 0, if the elements lie in some other way
    number: int
    step: int | None


def _rows_of(layout: Layout) -> _Rows:
    *outer, (length, step) = collapse((layout.shape[dim], layout.strides[dim]) for dim in layout.order) or [(1, 1)]
    if len(outer) > 1 or step != 1:
        return _Rows(0, 0, None)
    return _Rows(length, outer[0][0], outer[0][1]) if outer else _Rows(length, 1, None)


def _places_in_cat(op: LoweredOp) -> list[Ref]:
    assert op.plan is not None
    dim, (buffer, layout, offset) = op.plan.params, op.out
    step = layout.strides[dim] * layout.dtype.itemsize
    starts = itertools.accumulate((part.layout.shape[dim] * step for part in op.args), initial=offset)
    return [Ref(buffer, layout.restrided(x.layout.shape, layout.strides), start) for x, start in zip(op.args, starts)]


def _places_in_assembly(op: LoweredOp) -> list[Ref] | None:
    """None unless they have long rows that follow each other, and so fill the result once."""
    assert op.plan is not None
    buffer, whole, offset = op.out
    if whole.dtype not in FLOATS or not all(type(x) is Ref and x.layout.dtype is whole.dtype for x in op.args[1:]):
        return None
    regions = sorted(op.plan.params, key=lambda region: region.offset)
    rows = [_rows_of(region.layout) for region in regions]
    *starts, width = itertools.accumulate((each.length for each in rows), initial=0)
    if starts != [region.offset for region in regions] or min(each.length for each in rows) < MIN_ROW:
        return None
    if not whole.is_dense or any(x.number * width != whole.numel or x.step not in (width, None) for x in rows):
        return None
    return [Ref(buffer, region, offset + start * whole.dtype.itemsize) for _, region, start in op.plan.params]


def _can_move(part: Ref, place: Ref, join: LoweredOp, uses: Uses) -> bool:
    """Whether the part's whole buffer can lie in its place, with all its views as they are."""
    maker = uses.maker(part)
    if maker is None or maker.also_writes or not part.is_whole or part.buffer in uses.needed or part.buffer.is_constant:
        return False
    is_once = sum(ref.buffer is part.buffer for ref in join.reads) == 1
    return is_once and part.layout.has_strides(place.layout.strides) and place.offset % LINE == 0


def _fuses_with_maker(part: Ref, place: Ref, join: LoweredOp, uses: Uses) -> bool:
    maker = uses.maker(part)
    if maker is None or maker.plan is not None or not maker.vectorises or maker.out != part:
        return False
    is_alike = (part.layout.shape, part.layout.order) == (place.layout.shape, place.layout.order)
    return is_alike and _rows_of(place.layout).length >= MIN_ROW and uses.is_only_for(part, join)


def _placed_parts(op: LoweredOp, uses: Uses, moved: dict[TraceBuffer, Ref]) -> list[LoweredOp] | None:
    """The ops that are left of a join, or None if it stays. It adds the parts that need no op to `moved`."""
    is_cat = is_a(op, CAT)
    if not (is_cat or is_a(op, ASSEMBLE)) or op.out.layout.nbytes < len(op.reads) * MIN_PART_BYTES:
        return None
    places = _places_in_cat(op) if is_cat else _places_in_assembly(op)
    if places is None:
        return None
    pairs = [(part, place) for part, place in zip(op.reads, places) if place.layout.numel]
    if not is_cat:  # adding the zero keeps the sign that `assemble` gives to one
        zero = Scalar(0.0, op.out.layout.dtype)
        return [LoweredOp("add", place, [zero, part], is_apart=True) for part, place in pairs]
    movable = {}
    if not op.out.buffer.alias_group.is_written:
        movable = {x.buffer: place for x, place in pairs if x.buffer not in moved and _can_move(x, place, op, uses)}
    if not movable and not any(_fuses_with_maker(part, place, op, uses) for part, place in pairs):
        return None
    moved |= movable
    return [LoweredOp("cast", place, [x], is_apart=True) for x, place in pairs if x.buffer not in movable]


def with_parts_in_place(uses: Uses) -> list[LoweredOp]:
    moved: dict[TraceBuffer, Ref] = {}
    joins = {op: ops for op in uses.ops if (ops := _placed_parts(op, uses, moved)) is not None}
    for op in joins:
        op.out.buffer.is_written = True

    def relocated(arg: Any) -> Any:
        while type(arg) is Ref and arg.buffer in moved:
            arg = Ref(moved[arg.buffer].buffer, arg.layout, moved[arg.buffer].offset + arg.offset)
        return arg

    ops = [each for op in uses.ops for each in joins.get(op, [op])]
    if not moved:
        return ops
    return [replace(op, out=relocated(op.out), args=list(map(relocated, op.args))) for op in ops]
