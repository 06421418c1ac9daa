"""Hands the blocks of a batch of Fourier transforms to DUCC, one call for each."""

from __future__ import annotations

from typing import Any

import numtensor.kernels.cpu.runtime.abi as abi
from numtensor.base.layout import MAX_RANK
from numtensor.kernels.cpu.native.intrinsics import LINE, atomic_load, call, stack, words
from numtensor.kernels.cpu.runtime.ducc import DATA, INT64, OPTION_WORDS, OUT_OF_MEMORY, SHAPE

HEADER_WORDS = 9
ARRAYS_BYTES = 2 * 8 * (SHAPE + 2 * MAX_RANK)


def blocks() -> Any:
    """The plan has a header, DUCC's options, the axes, the descriptions of one block's source and target, and loops.

    A loop is a count of blocks and the bytes between them in the source and in the target. The first loop cuts the
    first dim of the arrays, and its last block is shorter than the others by `shortfall`.

    DUCC walks along eight lines at once, which hides from the CPU that a block is one stretch of memory. So the first
    `source_bytes` and `target_bytes` of each whole block are read in order beforehand. The loads are atomic so that
    LLVM keeps them; a CPU may drop mere hints to prefetch when they come this fast.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        execute = plan[0]
        source_address = words(args_address)[plan[1]]
        target_address = words(args_address)[plan[2]]
        rank = plan[3]
        axis_count = plan[4]
        loop_count = plan[5]
        shortfall = plan[6]
        source_bytes = plan[7]
        target_bytes = plan[8]
        options = plan_address + 8 * HEADER_WORDS
        axes = options + 8 * OPTION_WORDS
        arrays = axes + 8 * axis_count
        array_words = SHAPE + 2 * rank
        loops = words(arrays + 16 * array_words)

        # A list is its length, its address, its stride and its type. The length -1 stands for None.
        no_lengths = stack(32)
        words(no_lengths)[0] = -1
        axis_list = stack(32)
        words(axis_list)[0] = axis_count
        words(axis_list)[1] = axes
        words(axis_list)[2] = 8
        words(axis_list)[3] = INT64

        source = stack(ARRAYS_BYTES)
        target = source + 8 * array_words
        for block in range(start, stop):
            for word in range(2 * array_words):
                words(source)[word] = words(arrays)[word]
            words(source)[DATA] = source_address
            words(target)[DATA] = target_address
            rest = block
            for loop in range(loop_count):
                index = rest % loops[3 * loop]
                rest //= loops[3 * loop]
                words(source)[DATA] += index * loops[3 * loop + 1]
                words(target)[DATA] += index * loops[3 * loop + 2]
                if loop == 0 and index == loops[0] - 1:
                    words(source)[SHAPE] -= shortfall
                    words(target)[SHAPE] -= shortfall
            if words(source)[SHAPE] == words(arrays)[SHAPE]:
                for offset in range(0, source_bytes, LINE):
                    atomic_load((words(source)[DATA] + offset) & -LINE)
                for offset in range(0, target_bytes, LINE):
                    atomic_load((words(target)[DATA] + offset) & -LINE)
            status = call(execute, (options, source, target, rank, no_lengths, axis_list))
            if status:
                return abi.NO_MEMORY if status == OUT_OF_MEMORY else status
        return 0

    return run
