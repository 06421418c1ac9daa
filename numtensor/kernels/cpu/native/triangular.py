"""Triangular systems, by substitution. Each kernel gives the status SINGULAR if the diagonal holds a 0.

A plan is the words named below, and then for each leading dim its size and the byte strides of a and b. The result is
contiguous. The other triangle of a is never read.
"""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, call, pointer, read, stack, words, write

SIZE, COLUMNS, A_ROW, A_COLUMN, B_ROW, B_COLUMN, IS_UPPER, IS_UNIT, LEADING_DIMS, PANEL, TILE, EDGE, DIMS = range(13)
SINGULAR = 1
STRIP, BAND = 48, 6  # rows that one product serves, and within those, rows that are substituted one by one
CHUNK = 96  # rows of a panel that stay in the first cache while a strip uses them


@inline
def matrices(plan: Any, args: Any, item: int) -> tuple[int, int]:
    """The addresses of one system's a and b."""
    a, b = args[1], args[2]
    for dim in range(plan[LEADING_DIMS] - 1, -1, -1):
        item, index = divide(item, plan[DIMS + 3 * dim])
        a, b = a + index * plan[DIMS + 3 * dim + 1], b + index * plan[DIMS + 3 * dim + 2]
    return a, b


def by_columns(name: str) -> Any:
    """A block is one right-hand side, in scratch memory. It finds four unknowns for each pass over that."""
    element = float_type(name)
    size = element.bitwidth // 8

    @inline
    def at(address: int, index: int, step: int) -> Any:
        return pointer(address, element)[index] if step == size else pointer(address + index * step, element)[0]

    @inline
    def take_from_rows(x: Any, rows: int, a_row: int, step: int, low: int, start: int, stop: int) -> None:
        """x[low : low + 4] -= a[low : low + 4, start:stop] @ x[start:stop]"""
        first = second = third = fourth = element(0)
        for j in range(start, stop):
            first = add_any_order(first, at(rows, j, step) * x[j])
            second = add_any_order(second, at(rows + a_row, j, step) * x[j])
            third = add_any_order(third, at(rows + 2 * a_row, j, step) * x[j])
            fourth = add_any_order(fourth, at(rows + 3 * a_row, j, step) * x[j])
        for k, taken in enumerate((first, second, third, fourth)):
            x[low + k] -= taken

    @inline
    def take_columns(x: Any, columns: int, a_column: int, low: int, start: int, stop: int) -> None:
        """x[start:stop] -= a[start:stop, low : low + 4] @ x[low : low + 4], where a column's elements are adjacent."""
        known = (x[low], x[low + 1], x[low + 2], x[low + 3])
        line = pointer(columns, element)
        apart = a_column // size
        for j in range(start, stop):
            taken = read(line, j) * known[0] + read(line, j + apart) * known[1]
            write(x, j, x[j] - (taken + read(line, j + 2 * apart) * known[2] + read(line, j + 3 * apart) * known[3]))

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        n, columns, a_row, a_column, is_upper = plan[SIZE], plan[COLUMNS], plan[A_ROW], plan[A_COLUMN], plan[IS_UPPER]
        x = pointer(args[3] + start * n * size, element)
        down_columns = a_row == size
        for block in range(start, stop):
            item, column = divide(block, columns)
            a, b = matrices(plan, args, item)
            for i in range(n):
                x[i] = at(b + column * plan[B_COLUMN], i, plan[B_ROW])
            # A group of fewer than four goes where it has nothing to take: last by columns, and first by rows.
            for turn in range(0 if down_columns else -(-n % 4), n, 4):
                done = max(turn, 0)
                end = min(turn + 4, n)
                low, high = (n - end, n - done) if is_upper else (done, end)
                if done and not down_columns:
                    known_from, known_to = (high, n) if is_upper else (0, low)
                    if a_column == size:  # a constant step lets the loop use vectors
                        take_from_rows(x, a + low * a_row, a_row, size, low, known_from, known_to)
                    else:
                        take_from_rows(x, a + low * a_row, a_row, a_column, low, known_from, known_to)
                for k in range(high - low):
                    i = high - 1 - k if is_upper else low + k
                    pivot = element(1) if plan[IS_UNIT] else at(a, i, a_row + a_column)
                    rest = x[i]
                    if pivot == 0:
                        return SINGULAR
                    for j in range(i + 1 if is_upper else low, high if is_upper else i):
                        rest -= at(a + i * a_row, j, a_column) * x[j]
                    x[i] = rest / pivot
                if down_columns and end < n:
                    take_columns(x, a + low * a_column, a_column, low, 0 if is_upper else high, low if is_upper else n)
            for i in range(n):
                pointer(args[0], element)[(item * n + i) * columns + column] = x[i]
        return 0

    return run


@inline
def add_known(
    tile: int, strides: int, work: int, a: int, width: int, top: int, end: int, first: int, last: int
) -> None:
    """work[top:end] += a[top:end, first:last] @ work[first:last]. `strides` are the tile's, followed by its moves."""
    work_row, a_row, a_column = words(strides)[0], words(strides)[2], words(strides)[3]
    if last > first:
        operands = work + top * work_row, a + top * a_row + first * a_column, work + first * work_row
        call(tile, (*operands, end - top, width, last - first, 1, strides, 1, strides + 48))


def by_panels(name: str) -> Any:
    """A block is a panel of right-hand sides, in scratch memory. Most of the work goes to a tile of `native.matmul`.

    A tile can only add, so a row that is not yet solved holds a @ x - b. An upper triangle is read from its last row
    and column, and so becomes a lower one.
    """
    element = float_type(name)
    size = element.bitwidth // 8
    zero = element(0)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        args = words(args_address)
        strides = stack(72)
        n = plan[SIZE]
        columns = plan[COLUMNS]
        panel = plan[PANEL]
        sign = -1 if plan[IS_UPPER] else 1
        a_row, a_column, b_row, row_bytes = sign * plan[A_ROW], sign * plan[A_COLUMN], sign * plan[B_ROW], panel * size
        for place, word in enumerate((row_bytes, size, a_row, a_column, size, row_bytes, 0, 0, 0)):
            words(strides)[place] = word
        first_row = n - 1 if plan[IS_UPPER] else 0
        panels = (columns + panel - 1) // panel
        work = (args[3] + 63) // 64 * 64 + start * n * row_bytes  # the blocks of one call use it in turn
        for block in range(start, stop):
            item, left = divide(block, panels)
            left *= panel
            width = min(panel, columns - left)
            tile = plan[TILE] if width == panel else plan[EDGE]
            a, b = matrices(plan, args, item)
            a += first_row * (plan[A_ROW] + plan[A_COLUMN])
            b += first_row * plan[B_ROW] + left * plan[B_COLUMN]
            for top in range(0, n, STRIP):
                bottom = min(top + STRIP, n)
                for i in range(top, bottom):
                    row = pointer(work + i * row_bytes, element)
                    if plan[B_COLUMN] == size:
                        for k in range(width):
                            write(row, k, -read(pointer(b + i * b_row, element), k))
                    else:
                        for k in range(width):
                            row[k] = -pointer(b + i * b_row + k * plan[B_COLUMN], element)[0]
                for done in range(0, top, CHUNK):
                    add_known(tile, strides, work, a, width, top, bottom, done, min(done + CHUNK, top))
                for band in range(top, bottom, BAND):
                    end = min(band + BAND, bottom)
                    add_known(tile, strides, work, a, width, band, end, top, band)
                    for i in range(band, end):
                        add_known(tile, strides, work, a, width, i, i + 1, band, i)
                        row = pointer(work + i * row_bytes, element)
                        pivot = element(1) if plan[IS_UNIT] else pointer(a + i * (a_row + a_column), element)[0]
                        if pivot == 0:
                            return SINGULAR
                        out = pointer(args[0] + ((item * n + first_row + sign * i) * columns + left) * size, element)
                        for k in range(width):
                            known = (zero - read(row, k)) / pivot
                            write(row, k, known)
                            write(out, k, known)
        return 0

    return run
