"""The type of each value of a function, for given types of its arguments.

Blocks are visited in order, again and again until no loop's variable needs a wider type. As in Numba, a branch on a
constant, or on an operator of two constants, has only one side, and the other need not even make sense.
"""

from __future__ import annotations

import inspect
import operator
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from numba import types

import numtensor.kernels.cpu.native.frontend.operations as operations
from numtensor.kernels.cpu.native.frontend.contexts import TYPING
from numtensor.kernels.cpu.native.frontend.flow import Block, Statement, blocks_of
from numtensor.kernels.cpu.native.frontend.operations import Helper, Operation, Types, type_of


class Step(NamedTuple):
    """How a value is made."""

    action: Operation | Typed
    operands: tuple[int, ...]
    is_starred: bool = False  # the last operand is a tuple of further ones


class Typed:
    """A function for one set of argument types. The dictionaries have the numbers of its values as keys."""

    def __init__(self, function: Any, arguments: Types, is_inlined: bool = False) -> None:
        self.function, self.parameters, self.is_inlined = function, arguments, is_inlined
        self.blocks = blocks_of(function.__code__)
        self.types: dict[int, Any] = {}
        self.constants: dict[int, Any] = {}
        self.steps: dict[int, Step] = {}
        self.arguments: dict[int, int | slice] = {}  # where each is among the parameters
        self.taken: dict[Block, list[Block]] = {}  # the blocks that can be reached, each with where it can go
        self._truths: dict[int, bool] = {}  # of values that are no constants, but follow from them
        self._changed: set[int] = set()
        self._reached = {self.blocks[0]}
        while self._visit_blocks():
            pass
        returned = {self.types[block.last] for block in self.taken if not block.successors and block.last >= 0}
        self.result = TYPING.unify_types(*returned) if returned else types.none

    def _visit_blocks(self) -> bool:
        """Whether another round is needed. A statement is typed again only if one of its operands has changed."""
        self._changed.clear()
        reached = len(self._reached)
        for block in self.blocks:
            if block in self._reached:
                for phi in block.phis.values():
                    self._merge(phi.result, [phi.sources[each] for each in self._arrivals(block)])
                for statement in block.statements:
                    if statement.result not in self.types or not self._changed.isdisjoint(statement.operands):
                        self._infer(statement)
                self.taken[block] = self._possible_successors(block)
                self._reached.update(self.taken[block])
        return bool(self._changed) or len(self._reached) > reached

    def _arrivals(self, block: Block) -> list[Block]:
        return [each for each in block.predecessors if block in self.taken.get(each, ())]

    def _possible_successors(self, block: Block) -> list[Block]:
        if len(block.successors) == 2 and block.last in self._truths:
            return [block.successors[0 if self._truths[block.last] else 1]]
        return list(dict.fromkeys(block.successors))

    def _widen(self, value: int, kind: Any) -> None:
        before = self.types.get(value)
        after = kind if before in (None, kind) else TYPING.unify_pairs(before, kind)
        if after is None or isinstance(after, types.Optional):
            raise TypeError(f"a variable of {self.function.__qualname__} is both {before} and {kind}")
        if after != before:
            self.types[value] = after
            self._changed.add(value)

    def _merge(self, value: int, sources: list[int]) -> None:
        """A source has no type if the variable was not assigned on that way."""
        for source in sources:
            if source in self.types:
                self._widen(value, self.types[source])
        if len(sources) == 1 and sources[0] in self.constants:
            self.constants[value] = self.constants[sources[0]]
        elif value in self.constants:
            del self.constants[value]
            self._changed.add(value)

    def _infer(self, statement: Statement) -> None:
        value, kind, detail, operands = statement
        given = tuple(self.types[each] for each in operands)
        if kind in ("constant", "global", "cell") or (kind == "attribute" and isinstance(given[0], types.Module)):
            self.constants[value] = self._constant(kind, detail, given)
            self._widen(value, type_of(self.constants[value]))
        elif kind == "argument":
            code = self.function.__code__
            place = self.arguments[value] = detail if detail < code.co_argcount else slice(detail, None)
            found = self.parameters[place]
            self._widen(value, types.Tuple(found) if isinstance(place, slice) else found)
        else:
            step = self.steps[value] = _step(kind, detail, operands, given)
            self._widen(value, step.action.result)
            self._fold(statement)

    def _constant(self, kind: str, detail: Any, given: Types) -> Any:
        if kind == "global":
            return self.function.__globals__.get(*detail)
        if kind == "cell":
            return self.function.__closure__[detail].cell_contents
        if kind == "attribute":
            module: ModuleType = given[0].pymod
            return getattr(module, detail)
        return detail

    def _fold(self, statement: Statement) -> None:
        value, kind, detail, operands = statement
        known = [self.constants[each] for each in operands if each in self.constants]
        truth = None
        if kind == "operator" and len(known) == len(operands) == 2 and detail is not operator.getitem:
            with suppress(ArithmeticError, TypeError, ValueError):
                truth = bool(detail(*known))
        elif kind == "call" and self.constants.get(operands[0]) is bool:  # as each branch does with its condition
            truth = bool(known[1]) if len(known) == 2 else self._truths.get(operands[-1])
        if truth is not self._truths.pop(value, None):
            self._changed.add(value)
        if truth is not None:
            self._truths[value] = truth


def _step(kind: str, detail: Any, operands: tuple[int, ...], given: Types) -> Step:
    match kind:
        case "operator":
            return Step(_action(type_of(detail), given), operands)
        case "call":
            arguments = (*given[1:-1], *given[-1].types) if detail else given[1:]
            return Step(_action(given[0], arguments), operands[1:], is_starred=detail)
        case "attribute":
            return Step(operations.attribute(given[0], detail), operands)
        case "tuple":
            return Step(operations.make_tuple(given), operands)
        case "item":
            return Step(operations.item(given[0], detail), operands)
        case "unpack":
            return Step(operations.unpack(given[0], detail), operands)
    return Step(operations.loop_step(kind, given[0]), operands)


def _action(callee: Any, arguments: Types) -> Operation | Typed:
    action = operations.call(callee, arguments)
    if isinstance(action, Helper):
        return typed_helper(*action)
    if len(action.parameters) != len(arguments):
        raise NotImplementedError(f"the front end cannot fit {arguments} to {callee}")
    return action


@cache
def typed_helper(function: Any, arguments: Types, is_inlined: bool) -> Typed:
    code = function.__code__
    if code.co_kwonlyargcount or (len(arguments) != code.co_argcount and not code.co_flags & inspect.CO_VARARGS):
        raise TypeError(f"{function.__qualname__} does not take {arguments}")
    return Typed(function, arguments, is_inlined)
