"""The loops around the products and the steps of a recurrent layer. `cpu/recurrence.py` makes their plans."""

from __future__ import annotations

from typing import Any

import numtensor.kernels.cpu.runtime.abi as abi
from numtensor.kernels.cpu.native.intrinsics import call, stack, words

FIRST_TURN, END_TURN = 6, 7  # places after the operands' addresses, where the driver finds its turns
STREAMS = 25  # the place in the driver's plan


def turns() -> Any:
    """Runs a stage for some turns at a time.

    The plan is the function that spreads a stage over the pool or 0, the pool, the number of turns, how many to run at
    once, the place of the last address, and the stage.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        spread, pool, count, at_once = plan[0], plan[1], plan[2], plan[3]
        stage = plan_address + 8 * 5
        kernel, blocks = words(stage)[abi.KERNEL], words(stage)[abi.BLOCKS]
        args = stack(64)
        for place in range(plan[4] + 1):
            words(args)[place] = words(args_address)[place]
        turn = 0
        while turn < count:
            words(args)[FIRST_TURN] = turn
            turn += at_once
            words(args)[END_TURN] = turn
            if spread:
                status = call(spread, (pool, stage, args))
            else:
                status = call(kernel, (stage + 8 * abi.STAGE_WORDS, args, 0, blocks))
            if status:
                return status
        return 0

    return run


def driver() -> Any:
    """A block is some sequences and some units. The plan is the micro-kernels' strides, the words below, and streams.

    Backward has one turn more than steps. Its first turn has no product, its last no step, and its products add.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        strides, panel_row = plan_address, plan[5]
        step, steps, is_backward, size = plan[6], plan[7], plan[8], plan[9]
        batch, most_rows, units, most_units, plane = plan[10], plan[11], plan[12], plan[13], plan[14]
        inner, edge, panel, groups, depth, chunk = plan[15], plan[16], plan[17], plan[18], plan[19], plan[20]
        packed, group_bytes, stream_count = args[plan[21]] + plan[22], plan[23], plan[24]
        addresses = stack(64)
        at = words(addresses)
        row_blocks = (batch + most_rows - 1) // most_rows
        for block in range(start, stop):
            first_row = block % row_blocks * most_rows
            first_unit = block // row_blocks * most_units
            rows = min(most_rows, batch - first_row)
            count = min(most_units, units - first_unit)
            for turn in range(args[FIRST_TURN], args[END_TURN]):
                for k in range(stream_count):
                    stream = words(plan_address + 8 * (STREAMS + 4 * k))
                    at[k] = args[stream[0]] + stream[1] + turn * stream[2] + first_row * stream[3] + first_unit * size
                left = at[0] - first_unit * size  # the product reads all units
                for group in range(groups if turn >= is_backward else 0):
                    unit = 0
                    while unit < count:
                        columns = min(panel, count - unit)
                        tile = inner if columns == panel else edge
                        c = at[1] + (group * units + unit) * size
                        b = packed + group * group_bytes + (first_unit + unit) // panel * depth * panel_row
                        p = 0
                        while p < depth:
                            a, terms, adds = left + p * size, min(chunk, depth - p), p + is_backward
                            call(tile, (c, a, b + p * panel_row, rows, columns, terms, adds, strides, 1, strides))
                            p += chunk
                        unit += panel
                if turn < steps:
                    call(step, (addresses + 8, rows, count, units, plane))
        return 0

    return run
