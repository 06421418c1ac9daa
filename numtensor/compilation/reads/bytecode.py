"""What can be told from a function's bytecode without running it."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

# Where an assignment or a loop puts a value: a local variable, several targets, or None for any other place.
Target = str | tuple[Any, ...] | None
_BEFORE_A_LOOP = ("LOAD_FAST_AND_CLEAR", "MAKE_CELL", "SWAP", "BUILD_LIST", "BUILD_SET", "BUILD_MAP", "GET_ITER")


class ParsedCode:
    """The instructions of a function. `parsed` keeps them."""

    def __init__(self, code: types.CodeType) -> None:
        self.steps: list[dis.Instruction] = []
        self.index: dict[int, int] = {}  # by offset. A prefix of an instruction stands for that instruction.
        for step in dis.get_instructions(code):
            self.index[step.offset] = len(self.steps)
            if step.opname != "EXTENDED_ARG":
                self.steps.append(step)
        self.cells = frozenset((*code.co_cellvars, *code.co_freevars))
        self._protected = [range(entry.start, entry.end) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
        names = [step.opname for step in self.steps]
        self.has_except = names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")

    def has_handler_at(self, offset: int) -> bool:
        return any(offset in span for span in self._protected)

    def target_after(self, index: int) -> Target:
        """Where the instructions that follow put the value on top of the stack."""
        return _target(self._stores(index + 1))

    def _stores(self, start: int) -> Iterator[str | int]:
        """The name of each local variable that is set, or the count of items that are unpacked."""
        for step in self.steps[start:]:
            if step.opname in ("STORE_FAST", "STORE_FAST_STORE_FAST"):
                yield from variables_of(step)
            elif step.opname == "POP_TOP":  # stands for a store that the next one would overwrite
                yield "_"
            elif step.opname == "UNPACK_SEQUENCE":
                yield step.argval
            else:
                yield from step.argval[:1] if step.opname == "STORE_FAST_LOAD_FAST" else ()
                return

    def loop_after(self, index: int) -> int | None:
        """The FOR_ITER that takes the iterator which this instruction leaves."""
        at = next(at for at in range(index + 1, len(self.steps)) if self.steps[at].opname not in _BEFORE_A_LOOP)
        return at if self.steps[at].opname == "FOR_ITER" else None


def _target(stores: Iterator[str | int]) -> Target:
    first = next(stores, None)
    return tuple([_target(stores) for _ in range(first)]) if isinstance(first, int) else first


parsed = functools.lru_cache(maxsize=1024)(ParsedCode)


def stack_effect(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg)


def variables_of(step: dis.Instruction) -> tuple[str, ...]:
    """Some instructions act on two variables."""
    return step.argval if type(step.argval) is tuple else (step.argval,)
