"""Computes, once, the results that depend on no input."""

from __future__ import annotations

from numtensor.compilation.executable import kernel_of
from numtensor.compilation.fusion import FusionGroup
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.core.tensor import allocate
from numtensor.kernels import BACKENDS

MAX_CONSTANT_BYTES = 32 << 20  # further constants are computed on each call, as eager code does


def fold_constants(ops: list[LoweredOp]) -> None:
    """Gives a value to each constant that another op reads, or unmarks it if that would take too much memory."""
    kept = _chosen(ops)
    needed, computing = set(kept), []
    last_reader: dict[TraceBuffer, LoweredOp] = {}
    for op in reversed(ops):
        if op.out.buffer in needed:
            computing.append(op)
            needed.update(ref.buffer for ref in op.reads)
            last_reader |= {ref.buffer: op for ref in op.reads if ref.buffer not in last_reader}
    made = {op.out.buffer for op in computing}
    for op in reversed(computing):
        if op.out.buffer.value is None:
            compute(op)
        for ref in op.reads:
            if last_reader[ref.buffer] is op and ref.buffer in made and ref.buffer not in kept:
                ref.buffer.value = None


def compute(op: LoweredOp) -> None:
    """Gives a value to the result of an op whose operands have theirs."""
    op.out.buffer.value = allocate(op.out.buffer.layout)
    run, args = kernel_of(BACKENDS[op.out.layout.device], FusionGroup(op), raises_late=False)
    run(*[_address(arg) if type(arg) is Ref else arg.value if type(arg) is Scalar else arg for arg in args])


def _chosen(ops: list[LoweredOp]) -> set[TraceBuffer]:
    read: set[TraceBuffer] = set()  # by ops that run on each call
    kept: set[TraceBuffer] = set()
    room = MAX_CONSTANT_BYTES
    for op in reversed(ops):
        out = op.out.buffer
        if out.is_constant and out in read:
            changes_device = any(ref.layout.device != out.layout.device for ref in op.reads)  # which no replay does
            if out.layout.nbytes <= room or changes_device:
                room -= out.layout.nbytes
                kept.add(out)
            else:
                out.is_constant = False
        if not out.is_constant:
            read.update(ref.buffer for ref in op.reads)
    return kept


def _address(ref: Ref) -> int:
    """An empty buffer has no op, and so no value."""
    return 0 if ref.buffer.value is None else ref.buffer.value._address + ref.offset
