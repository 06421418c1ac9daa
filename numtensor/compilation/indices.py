"""Finds the gathers whose indices are known to be in range. They cannot raise, so they may move, and run in tiles."""

from __future__ import annotations

from dataclasses import replace

from numtensor.compilation.program import LoweredOp
from numtensor.compilation.rewriting import Uses, is_a
from numtensor.interop.exchange import peek
from numtensor.primitives.indexing import CHECK_RANGE, GATHER


def _is_in_range(gather: LoweredOp, uses: Uses) -> bool:
    assert gather.plan is not None
    source, index = gather.args
    limit = source.layout.shape[gather.plan.params]
    if index.layout.dtype is not index.buffer.layout.dtype:
        return False
    if index.buffer.is_constant and index.buffer.value is not None:
        values = peek(index.buffer.value)[0]
        return bool(values.size and values.min() >= 0 and values.max() < limit)
    check = uses.maker(index)
    if check is None or check.plan is None or not is_a(check, CHECK_RANGE):
        return False
    low, high, *_ = check.plan.params
    return bool(-high <= low and high <= limit)


def with_safe_gathers(uses: Uses) -> list[LoweredOp]:
    return [replace(op, is_safe=True) if is_a(op, GATHER) and _is_in_range(op, uses) else op for op in uses.ops]
