"""Lets a step of a loop change a large carry where it lies, so that `buffer[i] = x` costs no copy of the buffer.

A body is pure: it scatters into a copy of the carry, and hands that copy on. Where nothing reads the old values
afterwards, the scatter may as well run in the carry's own memory. The same goes for the total of a gathered gradient.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.core.primitive import Plan
from numtensor.kernels import BACKENDS
from numtensor.primitives.indexing import SCATTER, halves_as_bits, out_of_range
from numtensor.primitives.scatter_into import SCATTER_INTO
from numtensor.primitives.writes import ASSEMBLE, PUT


def _primitive_of(op: LoweredOp) -> Any:
    return op.plan and op.plan.primitive


def _is_all_of_its_buffer(arg: Any, like: Ref) -> bool:
    """Whether `arg` has each element where the result `like` has it."""
    if type(arg) is not Ref or arg.offset or arg.layout.nbytes != arg.buffer.layout.nbytes:
        return False
    is_alike = (arg.layout.shape, arg.layout.dtype) == (like.layout.shape, like.layout.dtype)
    return is_alike and arg.layout.has_strides(like.layout.strides)


def plainer_if_whole(op: LoweredOp) -> LoweredOp:
    """A write of a whole tensor is a copy, which the simplifier can remove. A scatter into all of one is a scatter."""
    plan: Any = op.plan
    if _primitive_of(op) is SCATTER_INTO:
        (frame, layout, _), dim, combine = plan.params
        base, *others = op.args
        if not (layout.is_contiguous and layout.numel == frame.numel and base.layout.has_strides(frame.strides)):
            return op
        scatter = SCATTER.plan(((dim, combine), layout, *[arg.layout for arg in others]))
        return LoweredOp(SCATTER.name, op.out._replace(layout=layout), [base._replace(layout=layout), *others], scatter)
    if _primitive_of(op) is PUT:
        region = plan.params
    elif _primitive_of(op) is ASSEMBLE and len(plan.params) == 1:
        (region,) = plan.params
    else:
        return op
    is_whole = region.layout.shape == region.frame.shape and region.layout.has_strides(region.frame.strides)
    return LoweredOp("cast", op.out, [op.args[1]]) if is_whole else op


def scatter_onto_totals(ops: list[LoweredOp]) -> None:
    """`total + scatter(zeros, index, values)` becomes `scatter(total, index, values)`."""
    makers = {op.out.buffer: op for op in ops}
    readers = Counter(ref.buffer for op in ops for ref in op.reads)

    def is_zero(ref: Ref) -> bool:
        maker = makers.get(ref.buffer)
        return maker is not None and maker.name == "cast" and maker.args == [Scalar(0, ref.layout.dtype)]

    for op in list(ops):
        if (
            op.name != "add"
            or op.out.buffer.is_written
            or not all(_is_all_of_its_buffer(arg, op.out) for arg in op.args)
        ):
            continue
        total, term = op.args
        scatter: Any = makers.get(term.buffer)
        if scatter is None or _primitive_of(scatter) is not SCATTER or scatter.out.layout is not op.out.layout:
            continue
        is_needed_elsewhere = readers[term.buffer] > 1 or term.buffer.escapes
        if scatter.plan.params[1] == "sum" and is_zero(scatter.args[0]) and not is_needed_elsewhere:
            op.name = scatter.name
            op.args = [total, *scatter.args[1:]]
            op.plan = SCATTER.plan((scatter.plan.params, *[arg.layout for arg in op.args]))
            ops.remove(scatter)


def _chain(ops: list[LoweredOp], old: TraceBuffer, new: TraceBuffer) -> list[LoweredOp] | None:
    """The writes and copies that lead from one buffer to another, from the last to the first."""
    makers = {op.out.buffer: op for op in ops}
    chain = []
    while new is not old:
        op = makers.get(new)
        if op is None or not (op.name == "cast" or _primitive_of(op) in (PUT, SCATTER)):
            return None
        if not _is_all_of_its_buffer(op.args[0], op.out):
            return None
        new = op.args[0].buffer
        if new.escapes or sum(ref.buffer is new for ref in op.reads) > 1:
            return None
        chain.append(op)
    return chain


def _put_after_readers(ops: list[LoweredOp], write: LoweredOp) -> bool:
    """Moves a write behind all other ops that read its target, unless that would change what any of them reads."""
    start = ops.index(write)
    target = write.args[0].buffer
    last = max(place for place, op in enumerate(ops) if any(ref.buffer is target for ref in op.reads))
    operands = {ref.buffer for ref in write.reads}
    for op in ops[start + 1 : last + 1]:
        if op.out.buffer in operands or any(ref.buffer is write.out.buffer for ref in op.reads):
            return False
    ops.insert(last, ops.pop(start))
    return True


def _make_in_place(op: LoweredOp) -> None:
    plan: Any = op.plan
    if plan.primitive is PUT:
        _, layout, offset = plan.params
        op.name, op.plan = "cast", None
        op.out, op.args = Ref(op.out.buffer, layout, offset * layout.dtype.itemsize), op.args[1:]
        return
    dim, combine = plan.params
    out, index, source = map(halves_as_bits, (plan.layout, *plan.operands[1:]))
    complain = out_of_range(op.name, out.shape[dim])
    op.plan = Plan(SCATTER, plan.params, plan.operands, plan.layout)
    op.plan.run = BACKENDS[out.device].rows.scatter(combine, out, None, index, source, dim, complain)


def carry_in_place(ops: list[LoweredOp], old: TraceBuffer, new: TraceBuffer) -> bool:
    """If it can, changes simplified ops so that they leave in `old` what they would have made in `new`."""
    chain = _chain(ops, old, new)
    if chain is None or not all(_put_after_readers(ops, op) for op in chain):
        return False
    merged = {op.out.buffer for op in chain}

    def moved(arg: Any) -> Any:
        return arg._replace(buffer=old) if type(arg) is Ref and arg.buffer in merged else arg

    for op in ops:
        op.out = moved(op.out)
        op.args = list(map(moved, op.args))
    for op in chain:
        if op.plan is None:
            ops.remove(op)
        else:
            old.is_written = True
            _make_in_place(op)
    return True
