"""The forward algorithm of CTC and its gradient; see `primitives/alignment.py`. A block is one sample.

The plan is the number of steps and of states. All operands are contiguous, and the last is scratch memory.
"""

from __future__ import annotations

import math
from typing import Any

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, words, write
from numtensor.kernels.scalar.elementary import exp, log
from numtensor.kernels.scalar.instructions import pick


@inline
def _ways_in(earlier: Any, skip_costs: Any, state: int) -> Any:
    """The best score of staying, moving and skipping, and the chance of each beside it. `earlier` starts 2 early."""
    stays, moves, skips = read(earlier, state + 2), read(earlier, state + 1), read(earlier, state)
    skips += read(skip_costs, state)
    best = pick(stays > moves, stays, moves)
    best = pick(best > skips, best, skips)
    return best, exp(stays - best), exp(moves - best), exp(skips - best)


def forward(name: str) -> Any:
    """(scores, emissions, rules)"""
    element = float_type(name)
    size = element.bitwidth // 8

    def run(plan: int, args: int, start: int, stop: int) -> int:
        steps, states, at = words(plan)[0], words(plan)[1], words(args)
        row = states * size
        for sample in range(start, stop):
            scores = at[0] + sample * (steps + 1) * row
            rules = at[2] + sample * 2 * row
            earlier = pointer(at[3] + sample * (row + 2 * size), element)
            earlier[0] = earlier[1] = -math.inf
            for state in range(states):
                pointer(scores, element)[state] = pointer(rules, element)[state]
            for step in range(steps):
                for state in range(states):
                    earlier[state + 2] = pointer(scores + step * row, element)[state]
                emissions = pointer(at[1] + (sample * steps + step) * row, element)
                later = pointer(scores + (step + 1) * row, element)
                for state in range(states):
                    best, stays, moves, skips = _ways_in(earlier, pointer(rules + row, element), state)
                    write(later, state, best + log(stays + moves + skips) + read(emissions, state))
        return 0

    return run


def backward(name: str) -> Any:
    """(the gradient of the emissions, that of the scores, scores, rules)"""
    element = float_type(name)
    size = element.bitwidth // 8

    def run(plan: int, args: int, start: int, stop: int) -> int:
        steps, states, at = words(plan)[0], words(plan)[1], words(args)
        row = states * size
        padded = row + 2 * size
        for sample in range(start, stop):
            scratch = at[4] + sample * 4 * padded
            earlier, by_staying = pointer(scratch, element), pointer(scratch + padded, element)
            by_moving, by_skipping = pointer(scratch + 2 * padded, element), pointer(scratch + 3 * padded, element)
            skip_costs = pointer(at[3] + (2 * sample + 1) * row, element)
            for state in range(states + 2):
                earlier[state] = -math.inf
                by_staying[state] = by_moving[state] = by_skipping[state] = 0
            for step in range(steps - 1, -1, -1):
                out = pointer(at[0] + (sample * steps + step) * row, element)
                given = pointer(at[1] + (sample * (steps + 1) + step + 1) * row, element)
                scores = pointer(at[2] + (sample * (steps + 1) + step) * row, element)
                for state in range(states):
                    out[state] = given[state] + by_staying[state] + by_moving[state + 1] + by_skipping[state + 2]
                for state in range(states):
                    earlier[state + 2] = scores[state]
                for state in range(states):
                    _, stays, moves, skips = _ways_in(earlier, skip_costs, state)
                    share = read(out, state) / (stays + moves + skips)
                    write(by_staying, state, share * stays)
                    write(by_moving, state, share * moves)
                    write(by_skipping, state, share * skips)
        return 0

    return run
