"""How an op can be done for a few rows of a batch at a time.

A *row* is one of `count` equal parts of a dim. In (count, 3, 64) reshaped to (3 * count, 64), it is three indices.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from numtensor.base.layout import Layout
from numtensor.compilation.program import LoweredOp, Ref
from numtensor.kernels.formats import FLOATS
from numtensor.primitives.indexing import GATHER
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.reductions import SUM
from numtensor.primitives.shape import CAT
from numtensor.primitives.views import Region
from numtensor.primitives.writes import ASSEMBLE


class Cut(NamedTuple):
    """The dim along which the rows run, in an op's result and in each of its arguments.

    An argument with None is read whole for any rows. A result with None is a sum over the rows, so that some of them
    give a *partial* result.
    """

    out: int | None
    args: tuple[int | None, ...]


def outermost(layout: Layout) -> int | None:
    return next((dim for dim in layout.order if layout.shape[dim] > 1), None)


def shortened(layout: Layout, dim: int | None, rows: int, count: int) -> Layout:
    """The first `rows` of `count`."""
    sizes = [size // count * rows if each == dim else size for each, size in enumerate(layout.shape)]
    return layout.restrided(sizes, layout.strides)


def row_step(layout: Layout, dim: int | None, count: int) -> int:
    """The bytes from one row to the next."""
    return 0 if dim is None else layout.shape[dim] // count * layout.strides[dim] * layout.dtype.itemsize


def keeps_to_its_rows(ref: Ref, dim: int | None, count: int) -> bool:
    """Whether row i of the view lies inside part i of the buffer's memory, for every i."""
    if dim is None:
        return False
    row_bytes = ref.buffer.layout.nbytes // count
    end_of_first = ref.offset + shortened(ref.layout, dim, 1, count).span * ref.layout.dtype.itemsize
    return row_step(ref.layout, dim, count) == row_bytes and end_of_first <= row_bytes


def _unless_broadcast(arg: object, from_end: int) -> int | None:
    if not isinstance(arg, Ref) or arg.layout.ndim < from_end or arg.layout.shape[-from_end] == 1:
        return None
    return arg.layout.ndim - from_end


def _matmul_cuts(op: LoweredOp, dim: int | None) -> Iterator[Cut]:
    assert op.plan is not None
    rank = op.out.layout.ndim
    as_stored, transposed = (rank - 2, rank - 1), (rank - 1, rank - 2)
    (a_rows, a_depth), (b_depth, b_columns) = (transposed if each else as_stored for each in op.plan.params or (0, 0))
    if dim == rank - 1:
        yield Cut(dim, (None, b_columns))
    elif dim == rank - 2:
        yield Cut(dim, (a_rows, None))
    elif dim is not None:
        yield Cut(dim, tuple(_unless_broadcast(arg, rank - dim) for arg in op.args))
    yield Cut(None, (a_depth, b_depth))


def _sum_cuts(op: LoweredOp, dim: int | None) -> Iterator[Cut]:
    assert op.plan is not None
    summed, keeps_dims = op.plan.params
    if dim is not None:
        kept = [each for each in range(op.args[0].layout.ndim) if keeps_dims or each not in summed]
        yield Cut(dim, (kept[dim],))
    for each in summed:
        yield Cut(None, (each,))


def _assemble_cuts(op: LoweredOp, dim: int | None, count: int) -> Iterator[Cut]:
    assert op.plan is not None
    dims = []
    for value, (_, region, offset) in zip(op.args[1:], op.plan.params):
        own = outermost(region)
        if own is None or region.shape[own] % count or type(value) is not Ref or value.layout.shape != region.shape:
            return
        if not keeps_to_its_rows(Ref(op.out.buffer, region, offset * region.dtype.itemsize), own, count):
            return
        dims.append(own)
    if dim is not None:
        yield Cut(dim, (None, *dims))


def _any_cuts(op: LoweredOp, count: int) -> Iterator[Cut]:
    out = op.out.layout
    dim = outermost(out)
    if op.plan is None:
        if dim is not None:
            yield Cut(dim, tuple(_unless_broadcast(arg, out.ndim - dim) for arg in op.args))
    elif out.dtype in FLOATS and op.run is None:
        if op.plan.primitive is MATMUL:
            yield from _matmul_cuts(op, dim)
        elif op.plan.primitive is SUM:
            yield from _sum_cuts(op, dim)
        elif op.plan.primitive is ASSEMBLE:
            yield from _assemble_cuts(op, dim, count)
        elif op.plan.primitive is CAT and dim not in (None, op.plan.params):
            yield Cut(dim, (dim,) * len(op.args))
        elif op.plan.primitive is GATHER and op.is_safe and dim == op.plan.params:
            yield Cut(dim, (None, dim))


def cuts(op: LoweredOp, count: int) -> Iterator[Cut]:
    """The ways to cut an op into `count` rows. It must fill a buffer of its own, which nothing changes afterwards."""
    buffer = op.out.buffer
    if not op.out.is_whole or buffer.is_input or buffer.alias_group.is_written:
        return
    if not all(ref.layout.numel for ref in op.reads):
        return
    for cut in _any_cuts(op, count):
        places = zip((op.out, *op.args), (cut.out, *cut.args))
        if all(dim is None or ref.layout.shape[dim] % count == 0 for ref, dim in places):
            yield cut


def for_rows(op: LoweredOp, cut: Cut, out: Ref, args: list[object], rows: int, count: int) -> LoweredOp:
    """The op on operands that have been shortened to `rows`."""
    if op.plan is None:
        return LoweredOp(op.name, out, args, cost=op.cost, vectorises=op.vectorises)
    params = op.plan.params
    if op.plan.primitive is ASSEMBLE:
        regions = zip(params, cut.args[1:])
        params = tuple(
            Region(out.layout, shortened(each.layout, dim, rows, count), each.offset) for each, dim in regions
        )
    operands = [arg.layout if type(arg) is Ref else type(arg) for arg in args]
    plan = op.plan.primitive.plan((params, *operands))
    return LoweredOp(op.name, out._replace(layout=plan.layout), args, plan, is_safe=op.is_safe)
