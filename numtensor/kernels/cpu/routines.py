"""Plans for routines, which a native interpreter runs. `runtime/opcodes.py` has its format."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from numtensor.base.dtypes import int64
from numtensor.kernels.cpu.replay import as_operand, native_words
from numtensor.kernels.cpu.runtime import abi, cache, memory, opcodes
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, program
from numtensor.kernels.planning.fusion import LateAddress
from numtensor.kernels.planning.routines import (
    Assign,
    Call,
    InPython,
    Instruction,
    JumpIfEqual,
    JumpUnless,
    Label,
    Memory,
    run_in_python,
)


class NativeRoutine:
    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self._kept: list[array[int]] = []  # the programs and numbers whose addresses are in the words
        self._kernel_scratch = 0
        self._for_python: dict[int, tuple[Call | InPython, int]] = {}  # by its first word, each with the next one's
        most_args = max([len(each.args) for each in instructions if isinstance(each, Call)], default=0)
        self._room = 64 * (most_args // 8 + 1)

        words: list[int | Label] = [self._room]
        targets: dict[Label, int] = {}
        for instruction in instructions:
            start = len(words)
            if isinstance(instruction, Label):
                targets[instruction] = start
                continue
            words += self._encoded(instruction)
            if isinstance(instruction, (Call, InPython)):
                self._for_python[start] = instruction, len(words)
        plan = [targets[word] if isinstance(word, Label) else word for word in (*words, opcodes.END)]
        self._launch = program([Stage(cache.address("routines.interpreter"), plan, 1, THREADED_WORK)], {0: int64})

    def _encoded(self, instruction: Instruction) -> list[int | Label]:
        match instruction:
            case Assign(register, value):
                return [opcodes.ASSIGN, register, *value]
            case JumpIfEqual():
                return [opcodes.JUMP_IF_EQUAL, *instruction]
            case JumpUnless(condition, target):
                return [opcodes.JUMP_UNLESS, *condition, target]
            case Call(run, args, nbytes) if code := native_words(run):
                self._kernel_scratch = max(self._kernel_scratch, code[abi.SCRATCH])
                words: list[int | Label] = [opcodes.CALL, self._address_of(code), nbytes, len(args)]
                for k, arg in enumerate(getattr(run, "encoded", tuple)(args)):
                    if type(arg) is LateAddress:
                        words += arg
                    else:
                        words += 0, self._address_of(array("q", as_operand(arg, code[abi.SCALARS] >> 2 * k & 3)))
                return words
        return [opcodes.IN_PYTHON]

    def _address_of(self, words: array[int]) -> int:
        self._kept.append(words)
        return words.buffer_info()[0]

    def __call__(self, initial: Sequence[int]) -> None:
        registers = array("q", initial)
        scratch = memory.allocate(self._room + self._kernel_scratch)
        allocated: Memory = {}
        at = 1
        while status := self._launch(at, registers.buffer_info()[0], scratch.address):
            at, needs_python = divmod(status, 2)
            if needs_python:
                instruction, at = self._for_python[at]
                run_in_python(instruction, registers, allocated)
