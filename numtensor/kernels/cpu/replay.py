"""Plans for sequences of kernels."""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numtensor.base.dtypes import int64
from numtensor.kernels.backend import Replay, Run, Steps
from numtensor.kernels.cpu.runtime import abi, cache, memory
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, program
from numtensor.kernels.planning.fusion import LateAddress, LateInt, resolved

if TYPE_CHECKING:
    from numtensor.kernels.planning.routines import Instruction, Routine

FIRST, SCRATCH, NUMBERS, LATE, BASES = range(5)  # among the native call's arguments


def native_words(run: Run) -> array[int] | None:
    """The program of a kernel, if it has one. See `program.wrapping`."""
    code = getattr(getattr(run, "native", run), "__self__", None)
    return array("q", code) if type(code) is bytes else None


def as_operand(number: Any, kind: int) -> bytes:
    if kind == abi.INTEGER:
        return struct.pack("q", number)
    return array("f" if kind == abi.FLOAT32 else "d", [number.real, number.imag]).tobytes()


def sequence(steps: Steps) -> Replay:
    """run(bases, late) calls each kernel on its arguments: numbers, and a LateAddress or a LateInt for the others."""
    programs = [native_words(run) for run, _ in steps]
    numbers = array("q", [0])
    room = 64 * (max([len(args) for _, args in steps], default=0) // 8 + 1)
    starts: list[int] = []
    words: list[int] = []
    for code, (kernel, args) in zip(programs, steps):
        starts.append(2 + len(steps) + len(words))
        words += (code.buffer_info()[0], len(args)) if code else (0, 0)
        for k, arg in enumerate(getattr(kernel, "encoded", tuple)(args) if code else ()):
            if isinstance(arg, (LateAddress, LateInt)):
                words += (BASES + arg.base, arg.offset) if isinstance(arg, LateAddress) else (LATE, 8 * arg.position)
                continue
            assert code is not None
            words += (NUMBERS, 8 * len(numbers))
            numbers.frombytes(as_operand(arg, code[abi.SCALARS] >> 2 * k & 3))
    scratch_bytes = room + max([code[abi.SCRATCH] for code in programs if code], default=0)
    stage = Stage(cache.address("replay.sequence"), [len(steps), room, *starts, *words], 1, THREADED_WORK)
    launch = program([stage], {FIRST: int64})

    def run(bases: Sequence[int], late: Sequence[int]) -> None:
        scratch = memory.allocate(scratch_bytes)
        values = array("q", late)
        done = 0
        while done := launch(done, scratch.address, numbers.buffer_info()[0], values.buffer_info()[0], *bases):
            kernel, args = steps[done - 1]
            kernel(*resolved(args, bases, late))
            if done == len(programs):  # and this keeps the programs alive
                break

    return run


def routine(instructions: Sequence[Instruction]) -> Routine:
    from numtensor.kernels.cpu.routines import NativeRoutine  # few programs need it

    return NativeRoutine(instructions)


def leave_to_host() -> None:
    """A kernel calls this first if Python must run it anew each time. Here that holds for any without a program."""


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value
