"""A function's bytecode as blocks in static single assignment form: each value has a number and one definition.

It depends on the code alone, and not on types, globals or a closure's cells. So all kernels of a builder share it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from numba.core import bytecode, interpreter, ir


class Statement(NamedTuple):
    result: int
    kind: str  # `_parts` lists them, each with its detail
    detail: Any
    operands: tuple[int, ...]


class Phi(NamedTuple):
    """A variable whose value depends on the block that came before."""

    result: int
    sources: dict[Block, int]


@dataclass(eq=False)
class Block:
    """It returns `last` if it has no successor, and branches on `last` if it has two. One that raises is empty."""

    predecessors: list[Block] = field(default_factory=list)
    phis: dict[str, Phi] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)
    last: int = -1
    successors: list[Block] = field(default_factory=list)


class _Line(NamedTuple):
    """A statement of Numba's IR, which still has variables."""

    target: str
    kind: str
    detail: Any
    reads: list[str]


@lru_cache(256)
def blocks_of(code: CodeType) -> list[Block]:
    """The first is the entry. Only the jump back of a loop goes to an earlier one."""
    bare = FunctionType(code, {"__name__": __name__}, closure=tuple(CellType() for _ in code.co_freevars))
    identity = bytecode.FunctionIdentity.from_function(bare)
    numbas = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity)).blocks
    blocks = {label: Block() for label in reversed(list(_postorder(min(numbas), numbas, set())))}
    lines = {}
    for label, block in blocks.items():
        raises = isinstance(numbas[label].terminator, ir.Raise)
        lines[block] = [] if raises else [_line(each) for each in numbas[label].body]
        block.successors = [blocks[each] for each in numbas[label].terminator.get_targets()]
        for successor in block.successors:
            successor.predecessors.append(block)
    _number_values(lines)
    return list(lines)


def _postorder(label: int, numbas: dict[int, Any], seen: set[int]) -> Iterator[int]:
    seen.add(label)
    for target in sorted(numbas[label].terminator.get_targets(), reverse=True):
        if target not in seen:
            yield from _postorder(target, numbas, seen)
    yield label


def _line(statement: Any) -> _Line:
    target = statement.target.name if isinstance(statement, ir.Assign) else ""
    kind, detail, reads = _parts(statement.value if target else statement)
    return _Line(target, kind, detail, [each.name for each in reads])


def _parts(node: Any) -> tuple[str, Any, list[Any]]:
    match node:
        case ir.Var():
            return "copy", None, [node]
        case ir.Const():
            return "constant", node.value, []
        case ir.Global():
            return "global", (node.name, node.value), []  # the value is that of a built-in
        case ir.FreeVar():
            return "cell", node.index, []
        case ir.Arg():
            return "argument", node.index, []
        case ir.SetItem():
            return "operator", operator.setitem, [node.target, node.index, node.value]
        case ir.Jump():
            return "end", None, []
        case ir.Branch():
            return "end", None, [node.cond]
        case ir.Return():
            return "end", None, [node.value]
    match getattr(node, "op", None):
        case "cast":
            return "copy", None, [node.value]
        case "binop":
            return "operator", node.fn, [node.lhs, node.rhs]
        case "inplace_binop":
            return "operator", node.immutable_fn, [node.lhs, node.rhs]
        case "unary":
            return "operator", node.fn, [node.value]
        case "getitem":
            return "operator", operator.getitem, [node.value, node.index]
        case "call" if not (node.kws or node.varkwarg):
            starred = [node.vararg] if node.vararg else []
            return "call", bool(starred), [node.func, *node.args, *starred]
        case "getattr":
            return "attribute", node.attr, [node.value]
        case "build_tuple":
            return "tuple", None, node.items
        case "exhaust_iter":
            return "unpack", node.count, [node.value]
        case "static_getitem":
            return "item", node.index, [node.value]
        case "pair_first" | "pair_second":
            return "item", int(node.op == "pair_second"), [node.value]
        case "getiter" | "iternext":
            return node.op, None, [node.value]
        case "null":  # what Python puts on its stack in place of a method's `self`
            return "constant", None, []
    raise NotImplementedError(f"the front end does not know `{node}`")


def _live_at_start(lines: dict[Block, list[_Line]]) -> dict[Block, set[str]]:
    """The variables that may be read before they are assigned again."""
    live: dict[Block, set[str]] = {block: set() for block in lines}
    has_grown = True
    while has_grown:
        has_grown = False
        for block in reversed(lines):
            found = set().union(*(live[each] for each in block.successors))
            for line in reversed(lines[block]):
                found.discard(line.target)
                found.update(line.reads)
            has_grown |= found != live[block]
            live[block] = found
    return live


def _assigned_in_loop(start: Block, ends: list[Block], lines: dict[Block, list[_Line]]) -> set[str]:
    """`ends` are the blocks that jump back to `start`."""
    body = {start, *ends}
    waiting = [each for each in ends if each is not start]
    while waiting:
        found = set(waiting.pop().predecessors) - body
        body |= found
        waiting += found
    return {line.target for block in body for line in lines[block]} if ends else set()


def _number_values(lines: dict[Block, list[_Line]]) -> None:
    """Fills the blocks. A copy gets the number of its source, and so needs no statement."""
    live = _live_at_start(lines)
    numbers = count()
    at_end: dict[Block, dict[str, int]] = {}
    for block in lines:
        before = [at_end[each] for each in block.predecessors if each in at_end]
        changing = _assigned_in_loop(block, [each for each in block.predecessors if each not in at_end], lines)
        values = at_end[block] = {}
        for name in sorted(live[block]):
            given = {each.get(name, -1) for each in before}
            if len(given) == 1 and name not in changing:
                values[name] = given.pop()
            else:
                values[name] = next(numbers)
                block.phis[name] = Phi(values[name], {})
        for target, kind, detail, reads in lines[block]:
            operands = tuple(values[name] for name in reads)
            if kind == "copy":
                values[target] = operands[0]
            elif kind != "end":
                values[target] = next(numbers)
                block.statements.append(Statement(values[target], kind, detail, operands))
            elif operands:
                block.last = operands[0]
    for block in lines:
        for name, phi in block.phis.items():
            phi.sources.update((each, at_end[each][name]) for each in block.predecessors)
