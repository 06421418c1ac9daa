"""The kernels of a run that `tiling` has found: for one tile, and those that go before and after all tiles."""

from __future__ import annotations

from typing import Any

from numtensor.compilation.fusion import FusionGroup, grouped
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.compilation.slicing import Cut, for_rows, row_step, shortened
from numtensor.compilation.tiling import Tiled
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.reductions import SUM

MOST_ADDENDS, MIN_WIDTH = 4, 16  # of a sum that is written out, and of its last dim


def _as_additions(op: LoweredOp) -> list[LoweredOp] | None:
    """A sum of a few slices, such as one for each direction in space, as pointwise ops that fuse with its reader."""
    if op.plan is None or op.plan.primitive is not SUM or len(op.plan.params[0]) != 1:
        return None
    (source,), ((dim,), keeps_dim) = op.args, op.plan.params
    whole, layout = source.layout, op.out.layout
    if whole.shape[dim] > MOST_ADDENDS or whole.shape[-1] < MIN_WIDTH or whole.strides[-1] != 1:
        return None
    strides = [stride for each, stride in enumerate(whole.strides) if keeps_dim or each != dim]
    one_slice, step = whole.restrided(layout.shape, strides), whole.strides[dim] * whole.dtype.itemsize
    total: Ref | Scalar = Scalar(0.0, layout.dtype)
    ops = []
    for index in range(whole.shape[dim]):
        is_last = index == whole.shape[dim] - 1
        out = op.out if is_last else Ref(TraceBuffer(f"{op.out.buffer.name}_{index}", layout), layout)
        ops.append(LoweredOp("add", out, [total, Ref(source.buffer, one_slice, source.offset + index * step)]))
        total = out
    return ops


class Tile:
    """The fused ops of a tile. Their buffers are its own temporaries, or stand for a part of a buffer `outside`."""

    def __init__(self, run: TiledRun, rows: int) -> None:
        self._run, self._rows = run, rows
        self.outside: dict[TraceBuffer, tuple[TraceBuffer, int]] = {}  # and the bytes from one tile's part to the next
        self._stand_ins: dict[tuple[TraceBuffer, int], TraceBuffer] = {}
        ops = [self._shortened_op(op, cut) for op, cut in run.cuts.items()]
        ops = [each for op in ops for each in _as_additions(op) or [op]]
        self.groups: list[FusionGroup] = grouped(ops, set(self.outside), fuses_sums=True)

    def _shortened_op(self, op: LoweredOp, cut: Cut) -> LoweredOp:
        args = [self._shortened(arg, dim) if type(arg) is Ref else arg for arg, dim in zip(op.args, cut.args)]
        return for_rows(op, cut, self._shortened(op.out, cut.out), args, self._rows, self._run.count)

    def _shortened(self, ref: Ref, dim: int | None) -> Ref:
        run, buffer = self._run, ref.buffer
        layout = shortened(ref.layout, dim, self._rows, run.count)
        step = run.rows * row_step(ref.layout, dim, run.count)
        if (buffer, step) not in self._stand_ins:  # for a temporary, this is the op that makes it
            stand_in = self._stand_ins[buffer, step] = TraceBuffer(buffer.name, layout)
            if buffer in run.partials:
                self.outside[stand_in] = run.partials[buffer], buffer.layout.nbytes
            elif buffer not in run.temporaries:
                self.outside[stand_in] = buffer, step
        return Ref(self._stand_ins[buffer, step], layout, ref.offset)


class TiledRun:
    """`before` and `after` are the ops that it adds. `needed` has the buffers that are read after it."""

    def __init__(self, tiled: Tiled, needed: set[TraceBuffer]) -> None:
        split, self.rows = tiled
        self.count = split.count
        self.tile_count = ceil_div(self.count, self.rows)
        self.before: list[LoweredOp] = []
        self.after: list[LoweredOp] = []
        self._transposes: dict[Ref, Ref] = {}
        self.cuts = {self._with_plain_weights(op, cut): cut for op, cut in split.run.items()}
        self.temporaries = (split.by_rows | split.partial) - needed
        totals = [op.out.buffer for op in split.run if op.out.buffer in split.partial and op.out.buffer in needed]
        self.partials = {buffer: self._partials_of(buffer) for buffer in totals}
        self.usual = Tile(self, self.rows)
        self.last = Tile(self, self.count % self.rows) if self.count % self.rows else self.usual

    def buffers(self) -> list[TraceBuffer]:
        """Those that it touches, apart from its own temporaries."""
        return list(dict.fromkeys(buffer for buffer, _ in self.usual.outside.values()))

    def _with_plain_weights(self, op: LoweredOp, cut: Cut) -> LoweredOp:
        """A product copies a right operand that is transposed. One that all tiles share is copied once for all."""
        if op.plan is None or op.plan.primitive is not MATMUL or cut.args[1] is not None:
            return op
        a, b = op.args
        transposes_a, transposes_b = op.plan.params or (False, False)
        if transposes_b:
            shape, strides = b.layout.shape, b.layout.strides
            b = b._replace(layout=b.layout.restrided((*shape[:-2], *shape[:-3:-1]), (*strides[:-2], *strides[:-3:-1])))
        if b.layout.strides[-1] <= 1 or 1 in b.layout.shape[-2:] or b.layout.repeats_elements():
            return op
        if b not in self._transposes:
            layout = b.layout.resized(b.layout.shape)
            self._transposes[b] = Ref(TraceBuffer(f"{b.buffer.name}t{len(self._transposes)}", layout), layout)
            self.before.append(LoweredOp("cast", self._transposes[b], [b]))
        args: list[Any] = [a, self._transposes[b]]
        return LoweredOp(op.name, op.out, args, MATMUL.plan(((transposes_a, False), a.layout, args[1].layout)))

    def _partials_of(self, total: TraceBuffer) -> TraceBuffer:
        """A buffer with one partial result for each tile."""
        layout = total.layout.resized((self.tile_count, total.layout.numel))
        partials = TraceBuffer(f"{total.name}p", layout)
        plan = SUM.plan((((0,), False), layout))
        self.after.append(LoweredOp(SUM.name, Ref(total, plan.layout), [Ref(partials, layout)], plan))
        return partials
