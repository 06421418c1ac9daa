"""Convolution by Winograd's method: a matrix product at each point, with transforms in place of packing.

`cpu.winograd` makes the plans. For each of c, a and b they have the words that `move` and `buffer_of` name, and then
those of its side (`native.winograd_sides`).
"""

from __future__ import annotations

from typing import Any

from numba import float32

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import LINE, atomic_swap, call, pointer, words
from numtensor.kernels.cpu.native.launcher import run_stages
from numtensor.kernels.cpu.native.pool import spin
from numtensor.kernels.cpu.native.winograd_sides import clear
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

OPERAND_WORDS = 9


@inline
def buffer_of(operand: int, room: int, scratch: int, group: int, share: int, chunk: int) -> int:
    """It lies in the thread's room, or is one of those that an earlier stage has filled for all blocks."""
    w = words(operand)
    shared_bytes, offset, shares, chunks = w[5], w[6], w[7], w[8]
    return (scratch if shared_bytes else room) + offset + ((group * shares + share) * chunks + chunk) * shared_bytes


@inline
def move(operand: int, args: int, group: int, offset: int, buffer: int, room: int, box: tuple[int, ...]) -> int:
    """Calls the function of an operand's side, if this stage has one for it."""
    w = words(operand)
    function, place, group_bytes, bias_place, bias_group_bytes = w[0], w[1], w[2], w[3], w[4]
    if not function:
        return 0
    tensor = words(args)[place] + group * group_bytes + offset
    bias = words(args)[bias_place] + group * bias_group_bytes if bias_place else 0
    return call(function, (operand + 8 * OPERAND_WORDS, tensor, bias, buffer, room, box[0], box[1], box[2], box[3]))


def driver(lanes: int) -> Any:
    """A block is a group, and a share of the rows, of the columns and of the depth.

    The plan begins with the strides and moves of matmul's micro-kernels, and their addresses by width. A stage that
    only fills shared buffers has no points.
    """

    def run(plan_address: int, args: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        strides, moves, kernels = plan_address, plan_address + 8 * 6, words(plan_address + 8 * 9)
        rows, row_share, columns, column_share = plan[13], plan[14], plan[15], plan[16]
        depth, chunk, chunks_a_share, share_bytes = plan[17], plan[18], plan[19], plan[20]
        row_phases, column_phases, depth_phases, points, panel = plan[21], plan[22], plan[23], plan[24], plan[25]
        depth_is_tiles, rooms, room_bytes = plan[26], plan[27], plan[28]
        scratch = words(args)[plan[29]]
        locks = scratch + plan[30]
        c_side, a_side, b_side = plan_address + 8 * plan[31], plan_address + 8 * plan[32], plan_address + 8 * plan[33]
        tries = 0
        while atomic_swap(locks + tries % rooms * LINE, 1):
            tries = spin(tries)
        room = locks + rooms * LINE + tries % rooms * room_bytes
        row_shares = (rows + row_share - 1) // row_share
        column_shares = (columns + column_share - 1) // column_share
        chunks = (depth + chunk - 1) // chunk
        depth_shares = (chunks + chunks_a_share - 1) // chunks_a_share
        status = 0
        block = start
        while block < stop and not status:
            i = block % row_shares
            j = block // row_shares % column_shares
            share = block // (row_shares * column_shares) % depth_shares
            group = block // (row_shares * column_shares * depth_shares)
            row, column = i * row_share, j * column_share
            m, n = min(row_share, rows - row), min(column_share, columns - column)
            c = buffer_of(c_side, room, scratch, 0, 0, 0)
            first = p = share * chunks_a_share
            while p < min(first + chunks_a_share, chunks):
                step = p * chunk
                k = min(chunk, depth - step)
                a = buffer_of(a_side, room, scratch, group, i, p)
                b = buffer_of(b_side, room, scratch, group, j, p)
                move(a_side, args, group, 0, a, room, (step, k, row, m) if depth_is_tiles else (row, m, step, k))
                move(b_side, args, group, 0, b, room, (step, k, column, n))
                done = 0
                while done < n * column_phases and points:
                    width = min(panel, n * column_phases - done)
                    kernel = kernels[width // lanes - 1]
                    height, length, adds = m * row_phases, k * depth_phases, p - first
                    call(kernel, (c + 4 * done, a, b + 4 * done, height, width, length, adds, strides, points, moves))
                    done += panel
                p += 1
            status = move(c_side, args, group, share * share_bytes, c, room, (row, m, column, n))
            block += 1
        atomic_swap(locks + tries % rooms * LINE, 0)
        return status

    return run


def with_fallback() -> Any:
    """Frees the rooms and runs one program. If that gives a status or the weight is masked, it runs another instead.

    A weight counts as masked if the same tap is zero in its first filter and in its last.
    """

    def run(plan_address: int, args: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        locks, rooms = words(args)[plan[0]] + plan[1], plan[2]
        weight, taps, tap_stride, to_last_filter = words(args)[plan[3]], plan[4], plan[5], plan[6]
        clear(locks, rooms * LINE)
        status = 0
        for tap in range(taps):
            at = weight + tap * tap_stride
            status |= pointer(at, float32)[0] == 0 and pointer(at + to_last_filter, float32)[0] == 0
        if not status:
            status = run_stages(plan_address + 8 * 8, args)
        if status and status != NO_MEMORY:
            status = run_stages(plan_address + 8 * plan[7], args)
        return status

    return run
