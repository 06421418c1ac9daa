"""Removes work: constants are found, and repeated ops, needless copies and dead ops go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.base import dtypes
from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import contiguous
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.interop.exchange import peek
from numtensor.primitives.copies import full
from numtensor.primitives.norms import LENGTH
from numtensor.primitives.reductions import MEAN, SUM

MAX_MASK_BYTES = 16 << 20  # that are spent on computing constant masks, to look at their values


def _rounded(scalar: Scalar, to: dtype) -> Number:
    """The value that a tensor holds when it is filled with a number."""
    return peek(full(contiguous((), scalar.dtype, "cpu"), scalar.value).to(to))[0].item()


def _work_of(op: LoweredOp) -> tuple[Any, ...]:
    """Equal for ops that give the same memory from the same arguments. `keepdim` changes no memory."""
    if op.plan is not None and op.plan.primitive in (SUM, MEAN, LENGTH) and op.out.layout.is_contiguous:
        return op.plan.primitive, op.plan.params[0], op.out.layout.dtype
    return op.plan or op.name, op.out.layout


class Simplifier:
    """Takes the ops in order, once all writes and all escaping buffers are known."""

    def __init__(self, compute: Callable[[LoweredOp], None]) -> None:
        self._compute, self._mask_bytes = compute, 0
        self._moved: dict[TraceBuffer, tuple[TraceBuffer, int]] = {}
        self._makers: dict[TraceBuffer, LoweredOp] = {}  # of constants
        self._versions: Counter[TraceBuffer] = Counter()
        self._results: dict[Any, TraceBuffer] = {}
        self._fills: dict[TraceBuffer, Any] = {}  # constants with one value throughout

    def final(self, ref: Ref) -> Ref:
        buffer, offset = self._moved.get(ref.buffer, (ref.buffer, 0))
        return Ref(buffer, ref.layout, ref.offset + offset)

    def simplified(self, ops: Iterable[LoweredOp]) -> list[LoweredOp]:
        kept = []
        made: set[TraceBuffer] = set()
        for op in ops:
            op.args = [self.final(arg) if type(arg) is Ref else arg for arg in op.args]
            out = op.out.buffer
            is_constant = op.draw is None and all(ref.buffer.is_constant for ref in op.reads)
            if op.plan is None:
                self._simplify_pointwise(op)
            if not op.out.layout.numel:
                continue
            if out.alias_group.is_written:
                self._versions[out.alias_group] += 1
            elif is_constant and not out.escapes:
                out.is_constant = True
                if op.name == "cast" and type(op.args[0]) is Scalar:
                    self._fills[out] = _rounded(op.args[0], out.layout.dtype)
                if self._is_repeat(op):
                    continue
                self._makers[out] = op
                if out.layout.dtype is dtypes.bool and self._mask_bytes < MAX_MASK_BYTES:
                    self._look_at_mask(out)
            elif self._is_needless_copy(op, made) or self._is_repeat(op):
                continue
            kept.append(op)
            if not out.is_constant:
                made.add(out)
        return kept

    def _look_at_mask(self, mask: TraceBuffer) -> None:
        """A backward pass makes masks of what was dropped, and a constant one often turns out to drop nothing."""
        wanted = [mask]
        while wanted:
            op = self._makers[wanted[-1]]
            missing = [ref.buffer for ref in op.reads if ref.buffer.value is None and ref.buffer in self._makers]
            if missing:
                wanted.append(missing[0])
                continue
            self._mask_bytes += wanted.pop().layout.nbytes
            if self._mask_bytes > MAX_MASK_BYTES:
                return
            self._compute(op)
        assert mask.value is not None
        values = peek(mask.value)[0]
        if values.all() or not values.any():
            self._fills[mask] = bool(values.all())

    def _simplify_pointwise(self, op: LoweredOp) -> None:
        for place, arg in enumerate(op.args):
            if type(arg) is Ref and arg.buffer in self._fills and arg.layout.dtype is arg.buffer.layout.dtype:
                op.args[place] = Scalar(self._fills[arg.buffer], arg.layout.dtype)
        if op.name == "where" and type(op.args[0]) is Scalar:
            op.name, op.args = "cast", [op.args[1 if op.args[0].value else 2]]
        for place in {"mul": (0, 1), "div": (1,)}.get(op.name, ()):
            if type(op.args[place]) is Scalar and op.args[place].value == 1:
                op.name, op.args = "cast", [op.args[1 - place]]
                break

    def _is_needless_copy(self, op: LoweredOp, made: set[TraceBuffer]) -> bool:
        source, out = op.args[0] if op.name == "cast" else None, op.out
        if type(source) is not Ref or source.buffer.alias_group.is_written:
            return False
        alike = (source.layout.shape, source.layout.dtype) == (out.layout.shape, out.layout.dtype)
        if not (alike and source.layout.has_strides(out.layout.strides)):
            return False
        if out.buffer.alignment > 1:  # the source may start anywhere
            return False
        if out.buffer.is_saved and (source.buffer.is_input or source.buffer.escapes):
            return False
        if out.buffer.escapes:  # then it can only take over a whole buffer that nobody else gets
            whole = source.buffer.layout.nbytes == out.layout.nbytes
            if source.buffer.escapes or source.buffer.is_saved or source.buffer not in made or not whole:
                return False
            source.buffer.escapes = True
        source.buffer.is_saved |= out.buffer.is_saved
        self._moved[out.buffer] = source.buffer, source.offset
        return True

    def _is_repeat(self, op: LoweredOp) -> bool:
        if op.draw is not None:
            return False
        args = [(arg, self._versions[arg.buffer.alias_group]) if type(arg) is Ref else repr(arg) for arg in op.args]
        key = (*_work_of(op), *(sorted(args, key=hash) if op.name in ("add", "mul") else args))
        first = self._results.setdefault(key, op.out.buffer)
        if first is op.out.buffer or first.is_constant != op.out.buffer.is_constant:
            return False
        if op.out.buffer.escapes or (op.out.buffer.is_saved and first.escapes):
            return False
        first.is_saved |= op.out.buffer.is_saved
        self._moved[op.out.buffer] = first, 0
        return True


def without_dead_ops(ops: list[LoweredOp], needed: set[TraceBuffer]) -> list[LoweredOp]:
    """`needed` starts with the buffers that are read afterwards, and gains those that the living ops read."""
    living = []
    for op in reversed(ops):
        if op.out.buffer in needed or op.out.buffer.is_input or op.may_raise:
            needed.update(ref.buffer for ref in op.reads)
            living.append(op)
    return living[::-1]
