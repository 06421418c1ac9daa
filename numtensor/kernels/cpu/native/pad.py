"""pad and its transpose, a row at a time, for borders of constant widths.

A plan is the output's rows, those in a block and those in a plane; the bytes between the source's planes; the length
of an unpadded row; the columns that each border shows first, which then move by `step`; and a table of the rows.
"""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.copy import copy_row
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import bits_type, element_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, splat, words, write
from numtensor.kernels.formats import NUMBERS

TABLE = 8 * 7


def pad_rows(size: int, before: int, after: int, step: int, fills: int) -> Any:
    """The table has the offset of each row's source, or -1 for a row of the fill value."""
    element = bits_type(size)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args, table = words(plan_address), words(args_address), words(plan_address + TABLE)
        height, plane_bytes, length, left, right = plan[2], plan[3], plan[4], plan[5], plan[6]
        first = start * plan[1]
        row_bytes = (before + length + after) * size
        fill = pointer(args[2], element)[0]
        plane, row = divide(first, height)
        to, source = args[0] + first * row_bytes, args[1] + plane * plane_bytes
        end = args[0] + min(stop * plan[1], plan[0]) * row_bytes
        while to < end:
            if fills and table[row] < 0:
                done = 0
                while done < row_bytes:
                    splat(to + min(done, row_bytes - 16), fill, 16)
                    done += 16
            else:
                out, x = pointer(to, element), pointer(source + table[row], element)
                for j in range(before):
                    write(out, j, fill if fills else read(x, left + step * j))
                copy_row(to + before * size, source + table[row], length * size)
                for j in range(after):
                    write(out, before + length + j, fill if fills else read(x, right + step * j))
            to, row = to + row_bytes, row + 1
            if row == height:
                source = source + plane_bytes
                row = 0
        return 0

    return run


def fold_rows(name: str, before: int, after: int, step: int) -> Any:
    """The table says where in it the list of each row starts. A list has the offsets of the rows that add up to it."""
    element = element_type(name, NUMBERS)
    size = element.bitwidth // 8

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args, table = words(plan_address), words(args_address), words(plan_address + TABLE)
        height, plane_bytes, length, left, right = plan[2], plan[3], plan[4], plan[5], plan[6]
        first, row_bytes = start * plan[1], length * size
        plane, row = divide(first, height)
        to, source = args[0] + first * row_bytes, args[1] + plane * plane_bytes
        end = args[0] + min(stop * plan[1], plan[0]) * row_bytes
        while to < end:
            out = pointer(to, element)
            head = table[row]
            tail = table[row + 1]
            copy_row(to, source + table[head] + before * size, row_bytes)
            entry = head + 1
            while entry < tail:
                g = pointer(source + table[entry], element)
                for i in range(length):
                    write(out, i, out[i] + read(g, before + i))
                entry += 1
            while head < tail:
                g = pointer(source + table[head], element)
                for j in range(before):
                    write(out, left + step * j, out[left + step * j] + read(g, j))
                for j in range(after):
                    write(out, right + step * j, out[right + step * j] + read(g, before + length + j))
                head += 1
            to, row = to + row_bytes, row + 1
            if row == height:
                source = source + plane_bytes
                row = 0
        return 0

    return run
