"""Lets a write that was traced as a pure function change its target's buffer, if nothing reads the old value later.

    v1 = put(v0, a, row 0)                        view(v2, row 0) = cast(a)
    v2 = put(v1, b, row 1)        becomes         view(v2, row 1) = cast(b)

The op that made `v0` then fills `v2`. So a loop of writes inside a transform replays in linear time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from numtensor.compilation.program import LoweredOp, Ref, TraceBuffer
from numtensor.primitives.scatter_into import SCATTER_INTO, scatterer

LONGEST_FOLDED = 8  # writes in a row, up to which constants stay pure, so that they are computed only once


def with_writes_in_place(ops: list[LoweredOp], read_elsewhere: Collection[TraceBuffer]) -> list[LoweredOp]:
    """Before the ops are simplified, which must know the buffers that are written."""
    ops = _without_copying_back(ops, read_elsewhere)
    targets = _targets(ops)
    used = set(read_elsewhere)  # by the ops after the one at hand
    merged: dict[TraceBuffer, TraceBuffer] = {}  # for each overwritten buffer, the last of its chain
    found: list[LoweredOp] = []
    for op in reversed(ops):
        target = targets.get(op)
        if target is not None and target not in used:
            merged[target] = merged.get(op.out.buffer, op.out.buffer)
            merged[target].is_written = True
            found += reversed(_as_writes(op))
        else:
            found.append(op)
        used.update(ref.buffer for ref in (op.out, *op.reads))

    def moved(arg: Any) -> Any:
        return arg._replace(buffer=merged[arg.buffer]) if type(arg) is Ref and arg.buffer in merged else arg

    for op in found if merged else ():
        op.out, op.args = moved(op.out), list(map(moved, op.args))
    return found[::-1]


def _without_copying_back(ops: list[LoweredOp], read_elsewhere: Collection[TraceBuffer]) -> list[LoweredOp]:
    """Outside transforms, a write by an index is traced as a pure one whose result is then copied over its target."""
    reads = Counter(ref.buffer for op in ops for ref in op.reads)
    found: list[LoweredOp] = []
    for op in ops:
        last = found[-1] if found else op
        is_scatter = last.plan is not None and last.plan.primitive is SCATTER_INTO
        if not (is_scatter and op.name == "cast" and op.args == [last.out] and last.args[0] == op.out):
            found.append(op)
            continue
        result, target = last.out.buffer, op.out.buffer
        is_temporary = reads[result] == 1 and not result.escapes and result not in read_elsewhere
        reads_target = any(ref.buffer.alias_group is target.alias_group for ref in last.reads[1:])
        needs_guard = target.is_input and not op.out.layout.is_on_cpu  # against the late error of an index
        if is_temporary and not reads_target and not needs_guard:
            found[-1:] = _as_writes(replace(last, out=op.out))
        else:
            found.append(op)
    return found


def _targets(ops: list[LoweredOp]) -> dict[LoweredOp, TraceBuffer]:
    """The writes that could change a buffer which an earlier one of these ops has made."""
    targets = {}
    writes_so_far: dict[TraceBuffer, int] = {}  # in the chain that has led to each of those buffers
    constants = {ref.buffer for op in ops for ref in op.reads if ref.buffer.is_constant}
    for op in ops:
        count = 0
        if (target := _whole_target(op)) is not None and target in writes_so_far:
            count = writes_so_far[target] + 1
            if target not in constants or count > LONGEST_FOLDED:
                targets[op] = target
        if op.out.buffer.alias_group.is_written or op.out.buffer.is_input:
            continue
        writes_so_far[op.out.buffer] = count
        if op.draw is None and constants.issuperset(ref.buffer for ref in op.reads):
            constants.add(op.out.buffer)
    return targets


def _whole_target(op: LoweredOp) -> TraceBuffer | None:
    plan = op.plan
    position = plan.primitive.target(plan) if plan is not None and plan.primitive.writes else None
    if plan is None or position is None or op.run is not None:
        return None
    buffer, layout, offset = op.args[position]
    is_whole = not offset and layout.has_strides(op.out.layout.strides) and layout.nbytes == buffer.layout.nbytes
    if not is_whole or buffer.escapes or sum(ref.buffer is buffer for ref in op.reads) > 1:
        return None
    repeats = any(each.region.layout.repeats_elements() for each in plan.primitive.footprints(plan, op.args))
    return None if repeats else buffer


def _as_writes(op: LoweredOp) -> list[LoweredOp]:
    """Ops on the buffer of the result, which already has the values of the target."""
    plan, writes = op.plan, []
    assert plan is not None
    for position, (_, layout, offset), replaces, index, dim in plan.primitive.footprints(plan, op.args):
        region, value = Ref(op.out.buffer, layout, op.out.offset + offset * layout.dtype.itemsize), op.args[position]
        if plan.primitive is SCATTER_INTO:
            run = scatterer(layout, index.layout, value.layout, dim, plan.params.combine)
            writes.append(replace(op, out=region, args=[region, index, value], run=run))
        else:
            writes.append(LoweredOp("cast", region, [value]) if replaces else LoweredOp("add", region, [region, value]))
    return writes
