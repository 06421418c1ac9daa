"""Matrix products: a driver that cuts and packs, and the micro-kernels that it calls by address.

A micro-kernel is `kernel(c, a, b, rows, columns, depth, adds, strides, repeats, moves)`. It sets `c` to `a @ b`,
or adds that to it, `repeats` times. `moves` points to the bytes by which c, a and b move on in between, and
`strides` to the byte strides of c's rows and columns, a's rows and depth, and b's columns and depth. For complex
numbers two more words follow these, which say whether a and b are read conjugated.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.endings import finish
from numtensor.kernels.cpu.native.intrinsics import LINE, call, pointer, read, stack, words, write
from numtensor.kernels.cpu.native.terms import Terms, terms_for
from numtensor.kernels.cpu.native.vectors import I64
from numtensor.kernels.cpu.native.workspace import workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

FAR_ROW_BYTES = 2048  # the CPU does not fetch rows this far apart by itself, so a tile would wait for c at its end


def driver(a_bytes: int) -> Any:
    """A block is a share of the rows, of the columns, of the depth and of the innermost batch dim.

    The plan has the micro-kernels' strides and flags, their moves from panel to panel, the words named below, a place
    among the addresses and an offset for each of c, a and b, the number of dims, the workspace's key, and the dims in
    that order. Outer batch dims follow, then the rows that an ending takes at a time, or 0, and its words.
    The workspace has `a_bytes` for the packed a, and then the packed b.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        strides = plan_address
        panel_moves = plan_address + 8 * 8
        item_moves = plan_address + 8 * 43
        inner, edge, pack_a, pack_b = plan[11], plan[12], plan[13], plan[14]  # the last two are movers, or 0
        strip, panel, chunk = plan[15], plan[16], plan[17]
        dims = words(plan_address + 8 * 26)  # each is a size, a block's share, and the strides of c, a and b
        c_row, a_row, b_column, a_step, b_step = dims[2], dims[3], dims[9], dims[13], dims[14]
        ended_rows, ending = plan[26 + 5 * plan[24]], plan_address + 8 * (27 + 5 * plan[24])
        a_buffer = workspace(plan[25])
        if not a_buffer:
            return NO_MEMORY
        b_buffer = a_buffer + a_bytes
        sizes = words(stack(32))
        for block in range(start, stop):
            c0 = args[plan[18]] + plan[19]
            a0 = args[plan[20]] + plan[21]
            b0 = args[plan[22]] + plan[23]
            rest = block
            for dim in range(plan[24]):
                size = dims[5 * dim]
                share = dims[5 * dim + 1]
                first = 0
                if share < size:
                    rest, index = divmod(rest, (size + share - 1) // share)
                    first = index * share
                    c0 += (index if dim == 2 else first) * dims[5 * dim + 2]  # a share of the depth has its own c
                    a0 += first * dims[5 * dim + 3]
                    b0 += first * dims[5 * dim + 4]
                if dim < 4:
                    sizes[dim] = min(share, size - first)
            m, n, k, items = sizes[0], sizes[1], sizes[2], sizes[3]
            if n <= panel and k <= chunk and not pack_a | pack_b | ended_rows:
                call(inner if n == panel else edge, (c0, a0, b0, m, n, k, 0, strides, items, item_moves))
                continue
            panels, extra = divmod(n, panel)
            for _ in range(items):
                p = 0
                while p < max(k, 1):  # an empty sum still writes zeros
                    depth = min(chunk, k - p)
                    b = b0 + p * b_step
                    i = ended = 0
                    j = 0
                    to = b_buffer
                    while pack_b and j < n:
                        columns = min(panel, n - j)
                        pack(pack_b, to, b + j * b_column, columns, plan[4], b_column, depth, plan[5], b_step)
                        j, to = j + panel, to + plan[10]
                    b = b_buffer if pack_b else b
                    while i < m:
                        rows = min(strip, m - i)
                        c = c0 + i * c_row
                        a = a0 + i * a_row + p * a_step
                        if pack_a:
                            pack(pack_a, a_buffer, a, rows, plan[2], a_row, depth, plan[3], a_step)
                            a = a_buffer
                        if panels:
                            call(inner, (c, a, b, rows, panel, depth, p, strides, panels, panel_moves))
                        if extra:
                            c, last = c + panels * plan[8], b + panels * plan[10]
                            call(edge, (c, a, last, rows, extra, depth, p, strides, 1, panel_moves))
                        i += rows
                        if ended_rows and p + chunk >= k and (i == m or i - ended >= ended_rows):
                            finish(ending, args_address, c0 + ended * c_row, i - ended, c_row, n)
                            ended = i
                    p += chunk
                c0, a0, b0 = c0 + dims[17], a0 + dims[18], b0 + dims[19]
        return 0

    return run


@inline
def pack(mover: int, to: int, source: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> None:
    """Dim 0 is the depth. A mover that packs pairs of elements finds their distance in the unused third stride."""
    apart = s0 // 2
    if d1 < d0:  # a mover wants the target's adjacent elements innermost
        n0, d0, s0, n1, d1, s1 = n1, d1, s1, n0, d0, s0
    call(mover, (to, source, 1, 0, apart, n1, d1, s1, n0, d0, s0))


def _micro_kernel(name: str, lanes: int, emit: Callable[..., None]) -> Any:
    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = terms_for(builder, name, lanes)
            *starts, rows, columns, depth, adds, strides, repeats, moves = cgutils.unpack_tuple(builder, args[0])
            v.conjugate_by(builder.add(strides, I64(8 * 6)))
            strides = v.words(strides, 6)
            moves = v.words(moves, 3)
            adds = builder.icmp_signed("!=", adds, I64(0))
            with v.loop(I64(0), repeats) as turn:
                c, a, b = (v.at(v.address(start), turn, move) for start, move in zip(starts, moves))
                emit(v, c, a, b, rows, columns, depth, adds, strides)
            return I64(0)

        return int64(arguments), generate

    def run(c: int, a: int, b: int, m: int, n: int, k: int, adds: int, strides: int, repeats: int, moves: int) -> int:
        return body((c, a, b, m, n, k, adds, strides, repeats, moves))

    return run


def _added_if(v: Terms, adds: Any, values: list[Any], old: Callable[[], list[Any]]) -> list[Any]:
    """The values, plus those that `old` loads from c if the micro-kernel adds."""
    builder = v.builder
    slots = [cgutils.alloca_once_value(builder, value) for value in values]
    with builder.if_then(adds):
        for slot, value, more in zip(slots, values, old()):
            builder.store(builder.fadd(value, more), slot)
    return [builder.load(slot) for slot in slots]


def tile(name: str, lanes: int, height: int, width: int, ragged: int) -> Any:
    """Keeps `height` rows of `width` vectors of c in registers. The columns of b and c are adjacent.

    With `ragged`, the columns may end inside the last vector.
    """

    def emit(v: Terms, c: Any, a: Any, b: Any, rows: Any, columns: Any, depth: Any, adds: Any, strides: Any) -> None:
        builder, (c_row, _, a_row, a_step, _, b_step) = v.builder, strides
        last = v.first_elements(builder.sub(columns, I64((width - 1) * lanes))) if ragged else None
        masks = [None] * (width - 1) + [last]

        def band(first: Any, count: int) -> None:
            rows = [[v.sums() for _ in masks] for _ in range(count)]
            a_band, c_band = v.at(a, first, a_row), v.at(c, first, c_row)
            offsets = v.multiples(a_row, count)
            with builder.if_then(builder.icmp_signed(">=", c_row, I64(FAR_ROW_BYTES))), v.loop(I64(0), I64(count)) as i:
                for line in range(0, width * v.nbytes, LINE):
                    v.prefetch(v.at(v.at(c_band, i, c_row), line, 1))
            with v.loop(I64(0), depth) as p:
                ys = [v.operand(v.at(b, p, b_step), j, mask) for j, mask in enumerate(masks)]
                for offset, row in zip(offsets, rows):
                    x = v.factor(v.at(v.at(a_band, p, a_step), offset, 1))
                    for sums, y in zip(row, ys):
                        v.add_products(sums, x, y)
            cells = [(v.at(v.at(c_band, i, c_row), j, v.nbytes), masks[j]) for i in range(count) for j in range(width)]
            results = [v.result(sums) for row in rows for sums in row]
            results = _added_if(v, adds, results, lambda: [v.load(*cell) for cell in cells])
            for (address, mask), result in zip(cells, results):
                v.store(address, result, mask)

        v.loops_by_steps(rows, [height, *(step for step in (4, 2, 1) if step < height)], band)

    return _micro_kernel(name, lanes, emit)


def dots(name: str, lanes: int, height: int) -> Any:
    """Dot products, `height` at a time, with vectors along the depth, whose elements are adjacent in both a and b."""

    def emit(v: Terms, c: Any, a: Any, b: Any, rows: Any, columns: Any, depth: Any, adds: Any, strides: Any) -> None:
        builder, (c_row, c_column, a_row, _, b_column, _) = v.builder, strides

        def band(first: Any, count: int) -> None:
            ways = max(1, 4 // count)  # separate sums hide the latency of the additions
            with v.loop(I64(0), columns) as j:
                rows = [[v.sums() for _ in range(ways)] for _ in range(count)]

                def advance(p: Any, step: int, mask: Any = None) -> None:
                    xs = v.at(v.at(a, first, a_row), p, v.operand_bytes)
                    ys = v.at(v.at(b, j, b_column), p, v.operand_bytes)
                    for way in range(step // lanes):
                        y = v.operand(ys, way, mask)
                        for i, row in enumerate(rows):
                            v.add_products(row[way], v.factors(v.at(xs, i, a_row), way, mask), y)

                with v.loop(v.loops_by_steps(depth, [ways * lanes], advance), depth, lanes) as p:
                    advance(p, lanes, v.first_elements(builder.sub(depth, p)))
                totals = v.totals([v.result(*row) for row in rows])
                cells = [v.at(v.at(v.at(c, first, c_row), j, c_column), i, c_row) for i in range(count)]
                totals = _added_if(v, adds, totals, lambda: [v.scalar(cell, totals[0].type) for cell in cells])
                for cell, total in zip(cells, totals):
                    v.store(cell, total)

        v.loops_by_steps(rows, [height, 2, 1], band)

    return _micro_kernel(name, lanes, emit)


def plain(size: int, logical: int) -> Any:
    """Integers of `size` bytes, which wrap, or bools. The columns of b and c are adjacent."""
    element = getattr(numba, f"int{8 * size}")

    def run(c: int, a: int, b: int, m: int, n: int, k: int, adds: int, strides: int, repeats: int, moves: int) -> int:
        c_row, a_row, a_step, b_step = words(strides)[0], words(strides)[2], words(strides)[3], words(strides)[5]
        for _ in range(repeats):
            for i in range(m):
                sums = pointer(c + i * c_row, element)
                xs = a + i * a_row
                if n < 8 or k == 0:
                    for j in range(n):
                        total = int64(sums[j]) if adds else 0
                        for p in range(k):
                            total += pointer(xs + p * a_step, element)[0] * pointer(b + p * b_step, element)[j]
                        sums[j] = int64(total != 0) if logical else total
                    continue
                for p in range(k):
                    x = pointer(xs + p * a_step, element)[0]
                    kept = -1 if adds or p else 0
                    for j in range(n):
                        old = sums[j] & kept
                        term = x * read(pointer(b + p * b_step, element), j)
                        write(sums, j, old | term if logical else old + term)
            c, a, b = c + words(moves)[0], a + words(moves)[1], b + words(moves)[2]
        return 0

    return run


def total(name: str, span: int) -> Any:
    """Adds up, in float64, what the shares of the depth left in the scratch memory. A block is `span` elements."""
    element = float_type(name)
    nbytes = 8 * span

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        args = words(args_address)
        sums = pointer(stack(nbytes), numba.float64)
        out = pointer(args[plan[0]], element)
        parts = pointer(args[3], element)
        numel = plan[1]
        shares = plan[2]
        for block in range(start, stop):
            first = block * span
            count = min(span, numel - first)
            for i in range(count):
                sums[i] = 0.0
            for share in range(shares):
                for i in range(count):
                    write(sums, i, sums[i] + read(parts, share * numel + first + i))
            for i in range(count):
                write(out, first + i, read(sums, i))
        return 0

    return run
