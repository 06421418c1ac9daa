"""A *routine* is a list of kernels with jumps between them: a native branch or loop, for any back end.

It works on *registers*, which hold addresses and counts. A `LateAddress` is a register plus an offset. Register 0 is
always 0, so it gives constants. For example, this runs a kernel on each of 100 rows of 16 bytes:

    Assign(row, LateAddress(table, 0))
    Assign(end, LateAddress(table, 1600))
    top
    JumpIfEqual(row, end, done)
    Call(kernel, [LateAddress(row, 0)], 16)
    Assign(row, LateAddress(row, 16))
    JumpIfEqual(0, 0, top)
    done
"""

from __future__ import annotations

from collections.abc import Callable, MutableSequence, Sequence
from typing import Any, NamedTuple

from numtensor.kernels.planning.fusion import LateAddress, resolved

Registers = MutableSequence[int]
Memory = dict[int, Any]  # the storages that one run has allocated on the way, by the register that points at each
Routine = Callable[[Sequence[int]], None]  # takes the first values of all registers


class Label:
    """A place to jump to."""


class Call(NamedTuple):
    run: Callable[..., Any]
    args: Sequence[Any]  # each a LateAddress or a number
    nbytes: int  # of its operands, as a measure of its time


class Assign(NamedTuple):
    register: int
    value: LateAddress


class JumpIfEqual(NamedTuple):
    first: int
    second: int
    target: Label


class JumpUnless(NamedTuple):
    condition: LateAddress  # of a bool
    target: Label


class InPython(NamedTuple):
    """For what only Python can do, such as allocating."""

    function: Callable[[Registers, Memory], None]


Instruction = Label | Call | Assign | JumpIfEqual | JumpUnless | InPython


def run_in_python(instruction: Call | InPython, registers: Registers, memory: Memory) -> None:
    if isinstance(instruction, Call):
        instruction.run(*resolved(instruction.args, registers, ()))
    else:
        instruction.function(registers, memory)


def interpreted(instructions: Sequence[Instruction], holds: Callable[[int], bool]) -> Routine:
    """A routine that Python steps through. `holds` reads the bool at an address."""
    places = {each: place for place, each in enumerate(instructions) if isinstance(each, Label)}

    def run(initial: Sequence[int]) -> None:
        registers = list(initial)
        memory: Memory = {}
        place = 0
        while place < len(instructions):
            match instruction := instructions[place]:
                case Call() | InPython():
                    run_in_python(instruction, registers, memory)
                case Assign(register, (base, offset)):
                    registers[register] = registers[base] + offset
                case JumpIfEqual(first, second, target) if registers[first] == registers[second]:
                    place = places[target]
                case JumpUnless((base, offset), target) if not holds(registers[base] + offset):
                    place = places[target]
            place += 1

    return run
