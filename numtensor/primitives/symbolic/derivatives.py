"""Symbolic partial derivatives of expressions, by the table that eager ops use, in `primitives.pointwise`.

They are taken in forward mode, so a branch that is not taken is dropped before anything multiplies it. Each comes with
the condition under which the value depends on the argument at all: elsewhere the derivative is 0, even if a later
factor is infinite, as in sqrt(max(x, 0)).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from numtensor.base.dtypes import Number
from numtensor.core.primitive import PRIMITIVES
from numtensor.primitives.families.pointwise import Partial, Pointwise, Selection, flat, needs_of
from numtensor.primitives.pointwise import POW
from numtensor.primitives.symbolic.expressions import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expression,
    call,
    number,
    power,
    truth,
    walk,
    where,
)


class SymbolicAlgebra:
    """The `Algebra` of expressions."""

    def __getattr__(self, name: str) -> Callable[..., Expression]:
        return partial(call, name)

    def where(self, condition: Expression, a: Expression | Number, b: Expression | Number) -> Expression:
        return where(truth(condition), number(a), number(b))

    def power(self, x: Expression, exponent: Number) -> Expression:
        return power(x, exponent)

    def like(self, value: Expression | Number, g: Expression) -> Expression:
        return number(value)

    def zeros_like(self, g: Expression) -> Expression:
        return ZERO

    def is_tiny(self, x: Expression) -> Expression:
        return call("eq", call("abs", 16 / x), math.inf)  # this needs no constant for each dtype


ON_EXPRESSIONS = SymbolicAlgebra()

# The ops of expressions that are no primitives, in the form of that table.
_OWN_PARTIALS: dict[str, Sequence[Partial | None]] = {
    "float": [lambda f, g: g],
    "whole_power": POW.partials[:1],
}


class Derivative(NamedTuple):
    """It is `value` where `holds` is true, and 0 elsewhere."""

    value: Expression
    holds: Expression

    def everywhere(self) -> Expression:
        return where(self.holds, self.value, ZERO)

    def plus(self, other: Derivative) -> Derivative:
        if self.holds is FALSE:
            return other
        if self.holds is other.holds:
            return Derivative(self.value + other.value, self.holds)
        return Derivative(self.everywhere() + other.everywhere(), self.holds | other.holds)


_INDEPENDENT = Derivative(ZERO, FALSE)


def _partials_of(op: str) -> Sequence[Partial | None]:
    primitive = PRIMITIVES.get(op)
    return primitive.partials if isinstance(primitive, Pointwise) else _OWN_PARTIALS.get(op, ())


def _of_branch(condition: Expression, a: Derivative, b: Derivative) -> Derivative:
    if b.holds is FALSE:
        value = a.value
    elif a.holds is FALSE:
        value = b.value
    else:
        value = where(condition, a.value, b.value)
    return Derivative(value, where(condition, a.holds, b.holds))


def _by_chain_rule(expression: Expression, inner: Sequence[Derivative]) -> Derivative:
    """`inner` has the derivatives of the operands."""
    # As in an eager op, a partial gets a constant as a Python number.
    values = [each.value if each.op == "constant" else each for each in expression.operands] + [expression]
    total = _INDEPENDENT
    for rule, (tangent, holds) in zip(_partials_of(expression.op), inner):
        if rule is not None and rule is not flat and holds is not FALSE:
            needed = [values[place] for place in needs_of(rule)]
            term = rule(ON_EXPRESSIONS, tangent, *needed)
            if isinstance(PRIMITIVES.get(expression.op), Selection):
                holds &= truth(rule(ON_EXPRESSIONS, ONE, *needed))
            total = total.plus(Derivative(term, holds))
    return total


def derivative(root: Expression, position: int) -> Derivative:
    """The partial derivative by the argument at `position`."""
    found: dict[Expression, Derivative] = {}
    for each in walk(root):
        inner = [found[operand] for operand in each.operands]
        if each.op == "argument":
            found[each] = Derivative(ONE, TRUE) if each.value == position else _INDEPENDENT
        elif each.op == "where":
            found[each] = _of_branch(each.operands[0], inner[1], inner[2])
        else:
            found[each] = _by_chain_rule(each, inner)
    return found[root]
