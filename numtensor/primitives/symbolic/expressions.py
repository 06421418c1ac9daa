"""Scalar expressions. Equal ones are one object, which is how common subexpressions are shared."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from numtensor.base.dtypes import Number

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_LOGIC = {"and": "&", "or": "|"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", **_COMPARISONS, **_LOGIC}
_KEEPS_INTEGERS = {"argument", "number", "add", "sub", "mul", "neg", "abs", "where", "not", *_COMPARISONS, *_LOGIC}
_known: weakref.WeakValueDictionary[Any, Expression] = weakref.WeakValueDictionary()


class Expression:
    """`op` of `operands`. A "constant" has a value, and an "argument" has its position for one.

    Most other ops are functions of `kernels.scalar`. The operators here drop factors of one and the like, and are for
    writing derivatives; a user's arithmetic is kept as it was written. `==` compares identities.
    """

    __slots__ = ("__weakref__", "is_bool", "op", "operands", "value")

    def __init__(self, op: str, operands: tuple[Expression, ...], value: Any) -> None:
        self.op = op
        self.operands = operands
        self.value = value
        self.is_bool: bool = type(value) is bool or op in _COMPARISONS or op in _LOGIC or op == "not"

    def equals(self, number: Number) -> bool:
        return self.op == "constant" and self.value == number

    def __add__(self, other: Expression | Number) -> Expression:
        return _arithmetic("add", self, other)

    def __radd__(self, other: Number) -> Expression:
        return _arithmetic("add", other, self)

    def __sub__(self, other: Expression | Number) -> Expression:
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: Number) -> Expression:
        return _arithmetic("sub", other, self)

    def __mul__(self, other: Expression | Number) -> Expression:
        return _arithmetic("mul", self, other)

    def __rmul__(self, other: Number) -> Expression:
        return _arithmetic("mul", other, self)

    def __truediv__(self, other: Expression | Number) -> Expression:
        return _arithmetic("div", self, other)

    def __rtruediv__(self, other: Number) -> Expression:
        return _arithmetic("div", other, self)

    def __lt__(self, other: Expression | Number) -> Expression:
        return call("lt", self, other)

    def __le__(self, other: Expression | Number) -> Expression:
        return call("le", self, other)

    def __gt__(self, other: Expression | Number) -> Expression:
        return call("gt", self, other)

    def __ge__(self, other: Expression | Number) -> Expression:
        return call("ge", self, other)

    def __neg__(self) -> Expression:
        return constant(-self.value) if self.op == "constant" else call("neg", self)

    def __and__(self, other: Expression | bool) -> Expression:
        if isinstance(other, bool):
            other = constant(other)
        if FALSE in (self, other) or other is ~self:
            return FALSE
        if self in (TRUE, other):
            return other
        return self if other is TRUE else _interned("and", (self, other))

    def __or__(self, other: Expression) -> Expression:
        if TRUE in (self, other) or other is ~self:
            return TRUE
        if self in (FALSE, other):
            return other
        return self if other is FALSE else _interned("or", (self, other))

    def __invert__(self) -> Expression:
        if self.op == "constant":
            return constant(not self.value)
        return self.operands[0] if self.op == "not" else _interned("not", (self,))


def _interned(op: str, operands: tuple[Expression, ...], value: Any = None) -> Expression:
    # By repr, since 1, 1.0 and True are one key, as are 0.0 and -0.0. An expression keeps its operands' ids in use.
    return _known.setdefault((op, repr(value), *map(id, operands)), Expression(op, operands, value))


def constant(value: Number) -> Expression:
    return _interned("constant", (), value)


def argument(position: int) -> Expression:
    return _interned("argument", (), position)


ZERO, ONE, FALSE, TRUE = map(constant, (0, 1, False, True))


def number(value: Expression | Number) -> Expression:
    """A bool counts as 0 or 1."""
    if not isinstance(value, Expression):
        value = constant(value)
    if not value.is_bool:
        return value
    return constant(int(value.value)) if value.op == "constant" else _interned("number", (value,))


def truth(value: Expression) -> Expression:
    if value.op == "constant":
        return constant(bool(value.value))
    if value.is_bool:
        return value
    return value.operands[0] if value.op == "number" else call("ne", value, 0)


def call(op: str, *operands: Expression | Number) -> Expression:
    return _interned(op, tuple(map(number, operands)))


def where(condition: Expression, a: Expression, b: Expression) -> Expression:
    if condition.op == "constant" or a is b:
        return b if condition is FALSE else a
    if a.is_bool and b.is_bool:
        return (condition & a) | (~condition & b)
    return _interned("where", (condition, number(a), number(b)))


def power(base: Expression, exponent: Expression | Number) -> Expression:
    """Common constant exponents become a root or a few products, which cost far less than `pow`."""
    base, exponent = number(base), number(exponent)
    if exponent.op == "constant":
        if exponent.value in (0.5, -0.5):
            return call("sqrt" if exponent.value > 0 else "rsqrt", base)
        if exponent.value in range(-8, 9):
            whole = int(exponent.value)
            base = base if type(exponent.value) is int else call("float", base)
            base = base if whole >= 0 else 1 / base
            if whole == 0:
                return ONE
            return base if abs(whole) == 1 else call("whole_power", base, abs(whole))
    return call("pow", base, exponent)


def _arithmetic(op: str, left: Expression | Number, right: Expression | Number) -> Expression:
    a, b = number(left), number(right)
    if b.equals(0 if op in ("add", "sub") else 1):
        return a
    if op == "mul" and a.equals(1):
        return b
    if op != "div" and a.op == b.op == "constant":
        return constant(getattr(operator, op)(a.value, b.value))
    return call(op, a, b)


def walk(root: Expression) -> Iterator[Expression]:
    """Each subexpression once, after its operands, in an order that depends on `root` alone."""
    seen = {root}
    stack = [(root, iter(root.operands))]
    while stack:
        operand = next((each for each in stack[-1][1] if each not in seen), None)
        if operand is None:
            yield stack.pop()[0]
        else:
            seen.add(operand)
            stack.append((operand, iter(operand.operands)))


def arguments_of(root: Expression) -> list[int]:
    return sorted(each.value for each in walk(root) if each.op == "argument")


def substituted(root: Expression, arguments: Sequence[Expression] | dict[int, Expression]) -> Expression:
    new: dict[Expression, Expression] = {}
    for each in walk(root):
        if each.op == "argument":
            new[each] = number(arguments[each.value])
        elif each.op == "pow":  # the exponent may have become a constant
            new[each] = power(*[new[operand] for operand in each.operands])
        else:
            new[each] = _interned(each.op, tuple(new[operand] for operand in each.operands), each.value)
    return new[root]


def keeps_integers(root: Expression) -> bool:
    """Whether integer arguments give an integer, with no division by zero to report."""

    def keeps(each: Expression) -> bool:
        if each.op == "constant":
            return isinstance(each.value, int) and abs(each.value) < 1 << 63
        if each.op in ("floor_divide", "remainder", "whole_power", "pow"):
            last = each.operands[1]
            return last.op == "constant" and (last.value > 0 if each.op == "pow" else last.value != 0)
        return each.op in _KEEPS_INTEGERS

    return all(map(keeps, walk(root)))


def source(root: Expression, count: int) -> str:
    """`root` as a function of `count` arguments. It has no branch, and every number in it has the type T."""
    parameters = [f"a{k}" for k in range(count)]
    lines = [f"{each} = widened({each})" for each in parameters] if keeps_integers(root) else []
    lines.append("T = type(a0)")
    names: dict[Expression, str] = {}
    for each in walk(root):
        if each.op == "argument":
            names[each] = parameters[each.value]
        elif each.op == "constant":
            value = float(each.value) if abs(each.value) >= 1 << 63 else each.value
            names[each] = repr(value) if each.is_bool else f"T({value!r})"
        else:
            text = _text(each, [names[operand] for operand in each.operands])
            names[each] = f"v{len(lines)}"
            lines.append(f"{names[each]} = {text}")
    lines.append(f"return {names[root]}")
    return f"def function({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines)


def _text(expression: Expression, operands: list[str]) -> str:
    op = expression.op
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(operands)
    if op == "whole_power":
        return " * ".join(operands[:1] * expression.operands[1].value)
    forms = {"neg": "-{}", "not": "not {}", "number": "T({})", "float": "T({})", "where": "pick({})"}
    return forms.get(op, op + "({})").format(", ".join(operands))
