"""Plans for a list of kernels that each tile of a batch goes through.

The scratch memory has a lock and a *room* for each thread. A room holds a tile's temporaries, and then the addresses
and the scratch memory of the kernel that is running.

The plan is: the number of operands, of rooms, a room's bytes, where in it the addresses and the scratch memory begin,
the last tile's index, and the words at which the steps of a usual tile and of the last one begin. A step is the word at
which its program begins and its number of arguments, then a `TileAddress` for each. A zero ends the steps.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base import system
from numtensor.kernels.backend import Run, Steps
from numtensor.kernels.cpu.replay import as_operand, native_words
from numtensor.kernels.cpu.runtime import abi, cache
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, program
from numtensor.kernels.cpu.tiling import round_up

IN_ROOM, IN_PLAN = -1, -2
HEADER_WORDS, LINE = 8, 64


class TileAddress(NamedTuple):
    """So many bytes after an operand's address, or after the start of the room or the plan."""

    base: int
    offset: int
    step: int = 0  # from one tile to the next


def _program_of(kernel: Run) -> array[int]:
    """A copy in which no stage asks for more threads."""
    code = native_words(kernel)
    assert code is not None, kernel
    stage = abi.PROGRAM_WORDS
    for _ in range(code[abi.STAGES]):
        code[stage + abi.THREADED] = 0
        stage += code[stage + abi.LENGTH]
    return code


def _add_steps(plan: array[int], steps: Steps) -> int:
    """Appends their programs and numbers, and then the steps. Returns where those begin."""
    words: list[int] = []
    for kernel, args in steps:
        code = _program_of(kernel)
        words += len(plan), len(args)
        plan += code
        encoded: Sequence[Any] = getattr(kernel, "encoded", tuple)(args)
        for k, arg in enumerate(encoded):
            if isinstance(arg, TileAddress):
                words += arg
            else:
                words += TileAddress(IN_PLAN, 8 * len(plan))
                plan.frombytes(as_operand(arg, code[abi.SCALARS] >> 2 * k & 3))
    plan.extend((*words, 0))
    return len(plan) - len(words) - 1


def tiles(count: int, usual: Steps, last: Steps, operands: int, temporary_bytes: int) -> Run:
    """run(*operands). The arguments of the steps are numbers, and a TileAddress for the others."""
    steps = [*usual, *last]
    args_start = round_up(temporary_bytes, LINE)
    scratch_start = args_start + round_up(8 * (max(len(args) for _, args in steps) + 1), LINE)
    room_bytes = scratch_start + round_up(max(_program_of(kernel)[abi.SCRATCH] for kernel, _ in steps), LINE)
    rooms = min(count, len(system.allowed_cpus()))  # a thread that finds none free waits

    plan = array("q", [0] * HEADER_WORDS)
    usual_start = _add_steps(plan, usual)
    last_start = usual_start if last is usual else _add_steps(plan, last)
    header = operands, rooms, room_bytes, args_start, scratch_start, count - 1, usual_start, last_start
    plan[:HEADER_WORDS] = array("q", header)
    stages = [
        Stage(cache.address("tiles.unlock"), (operands, rooms)),
        Stage(cache.address("tiles.driver"), plan, count, THREADED_WORK),
    ]
    return program(stages, scratch=rooms * (LINE + room_bytes) + LINE)
