"""Convolution by Winograd's method: a matrix product at each point, with transforms in place of packing.

`runtime.winograd_plan` has the plans, and `native.winograd_sides` the functions that move the operands.
"""

from __future__ import annotations

from typing import Any

from numba import float32

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import LINE, call, pointer, words
from numtensor.kernels.cpu.native.launcher import run_stages
from numtensor.kernels.cpu.native.records import reader_of
from numtensor.kernels.cpu.native.rooms import leave_room, take_room, unlock_rooms
from numtensor.kernels.cpu.runtime.winograd_plan import (
    CHECKS_WORDS,
    KERNELS_WORD,
    MOVES_WORD,
    OPERAND_WORDS,
    WORK_WORD,
    Checks,
    Operand,
    Work,
)

work_at, operand_at, checks_at = map(reader_of, (Work, Operand, Checks))


@inline
def buffer_of(operand: int, room: int, scratch: int, group: int, share: int, chunk: int) -> int:
    """It lies in the thread's room, or is one of those that an earlier stage has filled for all blocks."""
    own = operand_at(operand)
    number = (group * own.shares + share) * own.chunks + chunk
    return (scratch if own.shared_bytes else room) + own.offset + number * own.shared_bytes


@inline
def move(operand: int, args: int, group: int, offset: int, buffer: int, room: int, box: tuple[int, ...]) -> int:
    """Calls the function of an operand's side, if this stage has one for it."""
    own = operand_at(operand)
    if not own.function:
        return 0
    tensor = words(args)[own.place] + group * own.group_bytes + offset
    bias = words(args)[own.bias_place] + group * own.bias_group_bytes if own.bias_place else 0
    return call(own.function, (operand + 8 * OPERAND_WORDS, tensor, bias, buffer, room, box[0], box[1], box[2], box[3]))


def driver(lanes: int) -> Any:
    """A block is a group, and a share of the rows, of the columns and of the depth."""

    def run(plan: int, args: int, start: int, stop: int) -> int:
        strides, moves, kernels = plan, plan + 8 * MOVES_WORD, words(plan + 8 * KERNELS_WORD)
        work = work_at(plan + 8 * WORK_WORD)
        c_side, a_side, b_side = plan + 8 * work.c_word, plan + 8 * work.a_word, plan + 8 * work.b_word
        scratch = words(args)[work.scratch_place]
        locks = scratch + work.locks
        taken = take_room(locks, work.rooms)
        room = locks + work.rooms * LINE + taken * work.room_bytes
        row_shares = (work.rows + work.row_share - 1) // work.row_share
        column_shares = (work.columns + work.column_share - 1) // work.column_share
        chunks = (work.depth + work.chunk - 1) // work.chunk
        depth_shares = (chunks + work.chunks_a_share - 1) // work.chunks_a_share
        status = 0
        block = start
        while block < stop and not status:
            i = block % row_shares
            j = block // row_shares % column_shares
            share = block // (row_shares * column_shares) % depth_shares
            group = block // (row_shares * column_shares * depth_shares)
            row, column = i * work.row_share, j * work.column_share
            m, n = min(work.row_share, work.rows - row), min(work.column_share, work.columns - column)
            c = buffer_of(c_side, room, scratch, 0, 0, 0)
            first = p = share * work.chunks_a_share
            while p < min(first + work.chunks_a_share, chunks):
                step = p * work.chunk
                k = min(work.chunk, work.depth - step)
                a = buffer_of(a_side, room, scratch, group, i, p)
                b = buffer_of(b_side, room, scratch, group, j, p)
                move(a_side, args, group, 0, a, room, (step, k, row, m) if work.depth_is_tiles else (row, m, step, k))
                move(b_side, args, group, 0, b, room, (step, k, column, n))
                done = 0
                while done < n * work.column_phases and work.points:
                    width = min(work.panel, n * work.column_phases - done)
                    kernel = kernels[width // lanes - 1]
                    height, length, adds = m * work.row_phases, k * work.depth_phases, p - first
                    c_panel, b_panel = c + 4 * done, b + 4 * done
                    call(kernel, (c_panel, a, b_panel, height, width, length, adds, strides, work.points, moves))
                    done += work.panel
                p += 1
            status = move(c_side, args, group, share * work.share_bytes, c, room, (row, m, column, n))
            block += 1
        leave_room(locks, taken)
        return status

    return run


def unless_masked() -> Any:
    """Frees the rooms and runs a program. If the weight is masked, it gives a status instead.

    A weight counts as masked if the same tap is zero in its first filter and in its last.
    """

    def run(plan: int, args: int, start: int, stop: int) -> int:
        header = checks_at(plan)
        unlock_rooms(words(args)[header.scratch_place] + header.locks, header.rooms)
        status = 0
        for tap in range(header.taps):
            at = words(args)[header.weight_place] + tap * header.tap_stride
            status |= pointer(at, float32)[0] == 0 and pointer(at + header.to_last_filter, float32)[0] == 0
        if not status:
            status = run_stages(plan + 8 * CHECKS_WORDS, args)
        return status

    return run
