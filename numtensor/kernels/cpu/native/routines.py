"""Runs a routine, which is programs with jumps between them, with no Python in between."""

from __future__ import annotations

from typing import Any

from numba import uint8

import numtensor.kernels.cpu.runtime.opcodes as opcodes
from numtensor.kernels.cpu.native.intrinsics import pointer, words
from numtensor.kernels.cpu.native.launcher import run_stages


def interpreter() -> Any:
    """The arguments are the word to start at, the registers, and room for a call's arguments and its scratch memory.

    The plan is the bytes of the room for arguments, and then the instructions. It returns 0 at the end. Otherwise it
    returns twice the word to go on at, plus 1 if Python must run that instruction: it has no program, or gave a status.
    """

    def run(plan_address: int, given_address: int, start: int, stop: int) -> int:
        code, given = words(plan_address), words(given_address)
        at = words(given[0])[0]
        registers = words(given[1])
        args = given[2]
        budget = opcodes.BUDGET
        while budget > 0:
            budget -= opcodes.INSTRUCTION_COST
            kind = code[at]
            if kind == opcodes.CALL:
                count = code[at + 3]
                for k in range(count):
                    words(args)[k] = registers[code[at + 4 + 2 * k]] + code[at + 5 + 2 * k]
                words(args)[count] = args + code[0]
                if run_stages(code[at + 1], args):
                    return 2 * at + 1
                budget -= code[at + 2]
                at += 4 + 2 * count
            elif kind == opcodes.ASSIGN:
                registers[code[at + 1]] = registers[code[at + 2]] + code[at + 3]
                at += 4
            elif kind == opcodes.JUMP_IF_EQUAL:
                at = code[at + 3] if registers[code[at + 1]] == registers[code[at + 2]] else at + 4
            elif kind == opcodes.JUMP_UNLESS:
                at = at + 4 if pointer(registers[code[at + 1]] + code[at + 2], uint8)[0] else code[at + 3]
            else:
                return 0 if kind == opcodes.END else 2 * at + 1
        return 2 * at

    return run
