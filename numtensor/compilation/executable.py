"""Ops as a sequence of kernels over planned memory."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.compilation.arena import arena_offsets
from numtensor.compilation.endings import kernel_with_ending, paired
from numtensor.compilation.fusion import FusedKernel, FusionGroup, grouped
from numtensor.compilation.indices import with_safe_gathers
from numtensor.compilation.joining import with_joined_ops
from numtensor.compilation.norms import with_pointwise_norms
from numtensor.compilation.overwriting import overwritten
from numtensor.compilation.padding import with_pads_folded
from numtensor.compilation.placing import with_parts_in_place
from numtensor.compilation.program import LoweredOp, Ref, Scalar, TraceBuffer
from numtensor.compilation.rewriting import Uses
from numtensor.compilation.simplify import without_dead_ops
from numtensor.compilation.tiled_run import Tile, TiledRun
from numtensor.compilation.tiling import Part, Tiled, in_tiles, read_elsewhere
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor, allocate, handle
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.cpu.runtime.memory import empty_pool
from numtensor.kernels.cpu.tiles import IN_ROOM, TileAddress, tiles
from numtensor.kernels.planning.fusion import LateAddress, LateInt

LARGE_ARENA_BYTES = 16 << 20
Kernel = FusionGroup | TiledRun


def _typed(operand: Ref | Scalar) -> Any:
    return operand.layout if isinstance(operand, Ref) else operand.dtype


def _on_host(backend: Backend, kernel: Run) -> Run:
    def run(*words: Any) -> None:
        backend.replay.leave_to_host()
        kernel(*words)

    return run


def kernel_of(backend: Backend, group: FusionGroup, raises_late: bool) -> tuple[Run, list[Any]]:
    """A group's kernel and its arguments. Where an op `raises_late`, a write to an input must heed that itself."""
    first = group.ops[0]
    is_guarded = raises_late and any(op.out.buffer.is_input for op in group.ops)
    if kernel := group.kernel or (is_guarded and FusedKernel([first], {first.out.buffer}, {})):
        operands = [kernel.totals.get(k) or _typed(each) for k, each in enumerate(kernel.operands)]
        planner = BACKENDS["cuda"].fused.guarded if is_guarded else backend.fused.fused
        return planner(kernel.formula, group.frame or first.out.layout, operands, kernel.cost), kernel.operands
    (op,) = group.ops
    out, plan = op.out.layout, op.plan
    if plan is not None and op.draws_in_turn:
        return _on_host(backend, plan.primitive.kernel(backend, out, (), plan.params)), [op.out]
    if plan is not None and op.draw is not None:
        run = backend.generate.random(plan.params.distribution, out, plan.params.low, plan.params.high)
        return run, [op.out, LateInt(2 * op.draw), LateInt(2 * op.draw + 1)]
    if plan is not None:
        run = op.run or plan.run or plan.primitive.kernel(backend, out, plan.operands, plan.params)
    elif op.name == "cast" and getattr(op.args[0], "layout", op.args[0]).dtype is out.dtype:
        run = backend.copy.copy(out, getattr(op.args[0], "layout", None))
    else:
        run = backend.pointwise.pointwise(op.name, out, list(map(_typed, op.args)), op.cost)
    return run, [op.out, *op.args]


def _in_heirs(call: tuple[Run, list[Any]], heirs: dict[TraceBuffer, TraceBuffer]) -> tuple[Run, list[Any]]:
    """With each buffer that is overwritten replaced by the last one in its place."""
    run, args = call
    return run, [x._replace(buffer=heirs[x.buffer]) if type(x) is Ref and x.buffer in heirs else x for x in args]


def _tile_steps(backend: Backend, tile: Tile, operands: list[TraceBuffer]) -> tuple[list[tuple[Run, list[Any]]], int]:
    """Its kernels with their arguments, and the bytes of its temporaries."""
    heirs = overwritten(tile.groups, tile.outside, (), {})
    calls = [_in_heirs(kernel_of(backend, group, raises_late=False), heirs) for group in tile.groups]
    uses = [[x.buffer for x in args if type(x) is Ref and x.buffer not in tile.outside] for _, args in calls]
    offsets, nbytes = arena_offsets(uses)

    def placed(arg: Any) -> Any:
        if type(arg) is not Ref:
            return arg.value if type(arg) is Scalar else arg
        if arg.buffer in offsets:
            return TileAddress(IN_ROOM, offsets[arg.buffer] + arg.offset)
        buffer, step = tile.outside[arg.buffer]
        return TileAddress(operands.index(buffer), arg.offset, step)

    return [(run, list(map(placed, args))) for run, args in calls], nbytes


def _tiled_kernel(backend: Backend, run: TiledRun) -> tuple[Run, list[Any]]:
    operands = run.buffers()
    usual, usual_bytes = _tile_steps(backend, run.usual, operands)
    last, last_bytes = (usual, 0) if run.last is run.usual else _tile_steps(backend, run.last, operands)
    kernel = tiles(run.tile_count, usual, last, len(operands), max(usual_bytes, last_bytes))
    return kernel, [Ref(buffer, buffer.layout) for buffer in operands]


def _rewritten_for_cpu(ops: list[LoweredOp], outputs: set[TraceBuffer], fuses_sums: bool) -> list[LoweredOp]:
    if fuses_sums:
        for rewritten in (with_pads_folded, with_pointwise_norms, with_safe_gathers):
            ops = without_dead_ops(rewritten(Uses(ops, outputs)), set(outputs))
    return with_joined_ops(Uses(ops, outputs))


def _scheduled(
    ops: list[LoweredOp], outputs: set[TraceBuffer], fuses_sums: bool, device: str
) -> tuple[list[Kernel], dict[FusionGroup, FusionGroup]]:
    """The kernels in order, and the product of each that may be an ending. Tiles change the order of sums."""
    ops = _rewritten_for_cpu(ops, outputs, fuses_sums) if device == "cpu" else ops
    parts: list[Part] = in_tiles(ops) if fuses_sums and device == "cpu" else [ops]
    needed = outputs | read_elsewhere(parts) if len(parts) > 1 else outputs
    kernels: list[Kernel] = []
    ended: dict[FusionGroup, FusionGroup] = {}
    for part in parts:
        if isinstance(part, Tiled):
            run = TiledRun(part, needed)
            kernels += *map(FusionGroup, run.before), run, *map(FusionGroup, run.after)
        elif device == "cpu":
            groups, pairs = paired(grouped(with_parts_in_place(Uses(part, needed)), needed, fuses_sums))
            kernels += groups
            ended |= pairs
        else:
            kernels += grouped(part, needed, fuses_sums)
    return kernels, ended


class ResultPlace(NamedTuple):
    """Where a tensor lies in the memory that an Executable took or made."""

    buffer_index: int
    layout: Layout
    offset: int  # bytes
    is_view: bool  # for autograd, as it was in eager code

    @classmethod
    def of(cls, ref: Ref, buffers: list[TraceBuffer], is_view: bool = False) -> ResultPlace:
        return cls(buffers.index(ref.buffer), ref.layout, ref.offset, is_view)

    def tensor_in(self, buffers: list[Tensor]) -> Tensor:
        index, layout, offset, is_view = self
        base = buffers[index]
        result = handle(layout, base._storage, base._address + offset)
        if is_view:
            result._base = base if base._base is None else base._base
            result._base_node = None if result._base._node is None else TAKEN_UNDER_NO_GRAD
        return result


class Executable:
    """Each call gets new outputs and an arena of its own, so calls neither overwrite nor wait for each other."""

    def __init__(
        self,
        ops: list[LoweredOp],
        inputs: Sequence[TraceBuffer],
        outputs: Sequence[TraceBuffer],
        device: str,
        fuses_sums: bool,
    ) -> None:
        self.backend = backend = BACKENDS[device]
        self.kernels, ended = _scheduled(ops, set(outputs), fuses_sums, device)
        heirs = overwritten(self.kernels, set(inputs), set(outputs), ended) if device == "cpu" else {}
        self.endings: set[FusionGroup] = set()
        self.groups: list[FusionGroup] = []  # with those of one tile in place of each tiled run
        self.layouts = [buffer.layout for buffer in outputs]
        calls: list[tuple[Run, list[Any]]] = []
        for each in self.kernels:
            if isinstance(each, TiledRun):
                self.groups += each.usual.groups
                calls.append(_tiled_kernel(backend, each))
            elif each in ended and (both := kernel_with_ending(ended[each], each)):
                self.endings.add(each)
                self.groups.append(each)
                calls[-1] = both
            else:
                self.groups.append(each)
                calls.append(kernel_of(backend, each, raises_late=device == "cuda"))
        calls = [_in_heirs(call, heirs) for call in calls]
        uses = [[arg.buffer for arg in args if type(arg) is Ref] for _, args in calls]
        places = {buffer: LateAddress(base, 0) for base, buffer in enumerate([*inputs, *outputs], 2)}
        self.constants = {buffer: buffer.value for buffers in uses for buffer in buffers if buffer.is_constant}
        places |= {
            buffer: LateAddress(0, value._address) for buffer, value in self.constants.items() if value is not None
        }
        offsets, self.arena_bytes = arena_offsets(
            [[each for each in buffers if each not in places] for buffers in uses]
        )
        places |= {buffer: LateAddress(1, offset) for buffer, offset in offsets.items()}

        def placed(arg: Any) -> Any:
            if type(arg) is Ref:
                return LateAddress(places[arg.buffer].base, places[arg.buffer].offset + arg.offset)
            return arg.value if type(arg) is Scalar else arg

        steps = [(run, list(map(placed, args))) for run, args in calls]
        self.run = backend.replay.sequence(steps)
        self._follows_large_trace = device == "cpu" and self.arena_bytes >= LARGE_ARENA_BYTES

    def __call__(self, inputs: Sequence[Tensor], late: Sequence[int] = ()) -> list[Tensor]:
        if self._follows_large_trace:  # whose temporaries would lie idle in the pool for ever, next to the arena
            self._follows_large_trace = False
            empty_pool()
        arena, outputs = self.backend.memory.allocate(self.arena_bytes), list(map(allocate, self.layouts))
        self.run([0, arena.address, *[x._address for x in inputs], *[y._address for y in outputs]], late)
        return outputs

    def __str__(self) -> str:
        names: dict[Any, str] = {}

        def line(group: FusionGroup) -> str:
            if group.kernel is None:
                return f"{group.ops[0]}  # {group.ops[0].out.layout}"
            name = names.setdefault((group.kernel.formula, tuple(group.kernel.totals)), f"fused{len(names)}")
            return f"{name}({', '.join(map(str, group.kernel.operands))})  # over {group.frame}"

        lines = []
        for each in self.kernels:
            if isinstance(each, TiledRun):
                lines.append(f"for tile in range({each.tile_count}):  # {each.rows} of {each.count} rows")
                lines += [f"    {line(group)}" for group in each.usual.groups]
            elif each in self.endings:
                lines.append(f"    on each block: {line(each)}")
            else:
                lines.append(line(each))
        for (formula, summed), name in names.items():
            stores = [f"x{k}[...] {'+=' if k in summed else '='} {value}" for k, value in formula.stores]
            lines += [f"def {name}({', '.join(f'x{k}' for k in range(len(formula.operands)))}):"]
            lines += [textwrap.indent(line, "    ") for line in (*formula.lines(), *stores)]
        return "\n".join([f"# {len(self.groups)} kernels, {self.arena_bytes} bytes of temporaries", *lines])
