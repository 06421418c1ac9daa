"""Joins pointwise ops, copies and sums over one shape into groups, each of which becomes one kernel."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from numtensor.base.layout import Ints, Layout
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.kernels.cpu.runtime.abi import FUSED_OPERANDS
from numtensor.kernels.formats import FLOATS
from numtensor.kernels.planning.fusion import Formula, Total
from numtensor.primitives.reductions import MEAN, SUM

MAX_OPERANDS, MAX_OPS = 24, 96
MAX_OPERANDS_ON_CPU = FUSED_OPERANDS
REACH = 200  # how many kernels an op may move past
MAX_TOTALS, MIN_TERMS = 4096, 16  # of a sum that is worth fusing
MIN_PARTS, MIN_ROW = 16, 128  # of a sum with more totals: its outermost dim, which it keeps, and its innermost one
MIN_SHARED_BYTES = 1 << 18  # of an operand that is worth joining two kernels for, so that it is read once
MAX_UNVECTORISED = 16  # elements, up to which an op may join a loop although it keeps that from vectorising
_APART = object()  # stands for the elements of writes that never meet, and so can share a kernel
_ORDER: Any = object()  # stands in an alias group's place, so that no write to an input passes an op that may raise


def _frame(op: LoweredOp, fuses_sums: bool) -> Layout | None:
    """The shape and order that an op walks, if it can be fused."""
    if op.plan is None:
        return op.out.layout if op.vectorises or op.out.layout.numel <= MAX_UNVECTORISED else None
    if not fuses_sums:
        return None
    if op.plan.primitive is SUM or (op.plan.primitive is MEAN and op.out.layout.dtype.has_wider_accumulator):
        source, count = op.args[0].layout, op.out.layout.numel
        has_room = count <= MAX_TOTALS or _splits_between_blocks(source, op.plan.params[0])
        if source.dtype in FLOATS and has_room and source.numel >= MIN_TERMS * count:
            return source
    return None


def _splits_between_blocks(source: Layout, summed: Ints) -> bool:
    """Whether each block of a CPU kernel would have totals of its own, and so need no partial sums."""
    dims = [dim for dim, size in enumerate(source.shape) if size > 1]
    if not (source.is_on_cpu and source.is_contiguous and dims):
        return False
    return dims[0] not in summed and source.shape[dims[0]] >= MIN_PARTS and source.shape[dims[-1]] >= MIN_ROW


@lru_cache(maxsize=4096)
def _walk(layout: Layout) -> Any:
    dims = [(size, stride if size > 1 else 0) for size, stride in zip(layout.shape, layout.strides)]
    return layout.dtype, *itertools.dropwhile(lambda dim: dim[0] == 1, dims)


def _key(ref: Ref) -> Any:
    """Equal for two refs that name the same element at each index of a shape that they broadcast to."""
    return ref.buffer, ref.offset, _walk(ref.layout)


def same_walk(a: Ref, b: Ref) -> bool:
    """Whether they would name the same element at each index, if their buffers were one."""
    return a.offset == b.offset and _walk(a.layout) == _walk(b.layout)


class FusionGroup:
    def __init__(self, op: LoweredOp, fuses_sums: bool = False) -> None:
        self.ops, self.frame = [op], _frame(op, fuses_sums)
        self.kernel: FusedKernel | None = None
        self.reads: dict[TraceBuffer, set[Any]] = defaultdict(set)  # by alias group
        for ref in op.reads:
            self.reads[ref.buffer.alias_group].add(_key(ref))
        self.writes: dict[TraceBuffer, set[Any]] = defaultdict(set)
        for ref in op.writes:
            self.writes[ref.buffer.alias_group].add(_APART if op.is_apart else op if op.plan else _key(ref))
        if op.may_raise:
            self.writes[_ORDER].add(op)
        elif op.out.buffer.is_input:
            self.reads[_ORDER].add(op)

    def buffers(self) -> list[TraceBuffer]:
        """Those that its kernel touches."""
        operands = self.kernel.operands if self.kernel else [self.ops[0].out, *self.ops[0].args]
        return [each.buffer for each in operands if type(each) is Ref]

    def conflicts(self, other: FusionGroup) -> set[TraceBuffer]:
        """The alias groups that keep the two in order."""
        return (self.writes.keys() & (other.reads.keys() | other.writes.keys())) | (
            other.writes.keys() & self.reads.keys()
        )

    def can_join(self, later: FusionGroup) -> bool:
        if self.frame is None or later.frame is None or len(self.ops) + len(later.ops) > MAX_OPS:
            return False
        if (self.frame.shape, self.frame.order) != (later.frame.shape, later.frame.order):
            return False
        tables = self.reads, self.writes, later.reads, later.writes
        return all(
            len(set().union(*(each.get(alias_group, ()) for each in tables))) == 1
            for alias_group in self.conflicts(later)
        )

    def take(self, other: FusionGroup, ops: list[LoweredOp]) -> None:
        self.ops = ops
        for own, theirs in ((self.reads, other.reads), (self.writes, other.writes)):
            for alias_group, keys in theirs.items():
                own[alias_group] |= keys


def _nearest(group: FusionGroup, others: Iterable[FusionGroup]) -> FusionGroup | None:
    return next((other for other in itertools.islice(others, REACH) if group.conflicts(other)), None)


def _siblings(group: FusionGroup, others: Iterable[FusionGroup]) -> Iterator[FusionGroup]:
    """The kernels that the group could move to, and that read one of its large operands in the same way."""
    large = {
        _key(ref) for op in group.ops for ref in op.reads if ref.is_whole and ref.layout.nbytes >= MIN_SHARED_BYTES
    }
    for other in itertools.islice(others, REACH if large else 0):
        if any(key in other.reads.get(key[0].alias_group, ()) for key in large):
            yield other
        if group.conflicts(other):
            break


def grouped(ops: list[LoweredOp], needed: set[TraceBuffer], fuses_sums: bool) -> list[FusionGroup]:
    """Each op first sinks into the first kernel that must follow it; each kernel then rises into the last before it.

    A kernel that cannot join that one may join another on its way, if they share an operand.
    """
    readers: dict[TraceBuffer, set[LoweredOp]] = defaultdict(set)
    for op in ops:
        for ref in op.reads:
            readers[ref.buffer].add(op)

    def fits(earlier: FusionGroup, later: FusionGroup) -> bool:
        most = MAX_OPERANDS_ON_CPU if later.ops[0].out.layout.is_on_cpu else MAX_OPERANDS
        return earlier.can_join(later) and len(FusedKernel(earlier.ops + later.ops, needed, readers).operands) <= most

    sunk: list[FusionGroup] = []
    for op in reversed(ops):
        group = FusionGroup(op, fuses_sums)
        after = group.frame and _nearest(group, reversed(sunk))
        if after and fits(group, after):
            after.take(group, group.ops + after.ops)
        else:
            sunk.append(group)
    risen: list[FusionGroup] = []
    for group in reversed(sunk):
        nearest = _nearest(group, reversed(risen)) if group.frame else None
        choices = itertools.chain([nearest], _siblings(group, reversed(risen)) if group.frame else ())
        if before := next((each for each in choices if each and fits(each, group)), None):
            before.take(group, before.ops + group.ops)
        else:
            risen.append(group)
    for group in risen:
        group.kernel = FusedKernel(group.ops, needed, readers) if len(group.ops) > 1 else None
    return risen


class FusedKernel:
    """The formula of some ops, and its operands. A value that nothing else reads never reaches memory."""

    def __init__(
        self, ops: list[LoweredOp], needed: set[TraceBuffer], readers: dict[TraceBuffer, set[LoweredOp]]
    ) -> None:
        self.operands: list[Ref | Scalar] = []
        self.totals: dict[int, Total] = {}
        slots: dict[Any, int] = {}
        values: dict[Any, str] = {}
        uniform: list[int] = []
        loads: list[int] = []
        statements: list[tuple[str, str, tuple[str, ...]]] = []
        stores: dict[int, str] = {}

        def slot(key: Any, operand: Ref | Scalar) -> int:
            if key not in slots:
                slots[key] = len(self.operands)
                self.operands.append(operand)
            return slots[key]

        def value(arg: Ref | Scalar) -> str:
            key = _key(arg) if isinstance(arg, Ref) else repr(arg)
            if key not in values:
                is_uniform = isinstance(arg, Scalar) or (arg.layout.span == 1 and key not in written)
                (uniform if is_uniform else loads).append(slot(key, arg))
                values[key] = f"x{slots[key]}"
            return values[key]

        inside, written = set(ops), {_key(op.out) for op in ops}
        for op in ops:
            args, out = tuple(map(value, op.args)), op.out
            if op.plan is not None:
                source, summed = op.args[0].layout, op.plan.params[0]
                kept = source.resized(1 if dim in summed else size for dim, size in enumerate(source.shape))
                divisor = source.numel // kept.numel if op.plan.primitive is MEAN else 1
                stores[slot(op, out)], self.totals[slots[op]] = args[0], Total(kept, divisor)
                continue
            values[_key(out)] = f"t{len(statements)}"
            statements.append((op.name, out.layout.dtype.name, args))
            buffer = out.buffer
            if buffer in needed or buffer.alias_group.is_written or not inside.issuperset(readers[buffer]):
                stores[slot(_key(out), out)] = values[_key(out)]
        names = tuple((each.layout.dtype if isinstance(each, Ref) else each.dtype).name for each in self.operands)
        self.formula = Formula(names, tuple(uniform), tuple(loads), tuple(statements), tuple(stores.items()))
        self.cost = sum(op.cost for op in ops if op.cost > 1) + len(ops) // 4

    def overwrite(self, load: int, store: int) -> None:
        """For two operands that get one place in memory. The kernel must know, or it might store before it loads."""
        stores = tuple((load if k == store else k, value) for k, value in self.formula.stores)
        self.formula = self.formula._replace(stores=stores)
