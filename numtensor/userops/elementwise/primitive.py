"""Pointwise primitives made from expressions. Their derivatives are more of them, made when first needed."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply
from numtensor.core.primitive import PRIMITIVES, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.scalar.generated import register
from numtensor.primitives.families.pointwise import Pointwise, result_dtype
from numtensor.primitives.symbolic import expressions
from numtensor.primitives.symbolic.derivatives import Derivative, derivative
from numtensor.primitives.symbolic.expressions import ZERO, Expression, argument, arguments_of, substituted, walk, where

# Each of these costs an eighth of a copy, and any other op a whole one.
_CHEAP = {"argument", "constant", "number", "float", "add", "sub", "mul", "neg", "abs", "where", "and", "or", "not"}


class SymbolicPartial(NamedTuple):
    derivative: Derivative
    used: list[int]  # the operands that it reads


class Generated(Pointwise):
    """`expression` of `count` operands.

    The backward step for an operand is another of these. It takes a gradient and then the operands that it reads, and
    has a `factor`: the expression by which it multiplies that gradient. For `sin(x) * y` the step for x is
    `(g, x, y) -> g * (cos(x) * y)`. A step's own steps differentiate its factor, and get the product of both gradients
    as one operand. So a derivative of any order takes only one gradient.
    """

    def __init__(self, name: str, label: str, expression: Expression, count: int, factor: Expression | None) -> None:
        self.label = label
        self.expression = expression
        self.count = count
        self.factor = factor
        keeps_integers = expressions.keeps_integers(expression)
        cost = 1 + sum(1 if each.op in _CHEAP else 8 for each in walk(expression)) // 8
        super().__init__(name, takes="any" if keeps_integers else "floats", cost=cost)
        self.differentiable = not expression.is_bool
        self.steps: dict[int, Generated] = {}

    def vectorises(self, out: dtype) -> bool:
        parts = [PRIMITIVES.get(each.op) for each in walk(self.expression)]
        return all(part.vectorises(out) for part in parts if isinstance(part, Pointwise))

    @cached_property
    def derivatives(self) -> list[SymbolicPartial]:
        found = [derivative(self.factor or self.expression, position) for position in range(self.count)]
        return [SymbolicPartial(each, arguments_of(each.everywhere())) for each in found]

    def _make_plan(self, params: None, operands: tuple[object, ...]) -> Plan:
        if self.differentiable and not self.saves:
            if self.factor is None:
                self.saves = [each.used for each in self.derivatives]
            else:
                self.saves = [range(1, self.count), *([0, *each.used] for each in self.derivatives[1:])]
        return super()._make_plan(params, operands)

    def _common_dtype(self, operands: Values) -> dtype:
        common = result_dtype(operands)
        if self.takes == "floats":
            return dtypes.floating(common)
        return dtypes.int64 if common is dtypes.bool else common  # as in Python, True + True is 2

    def operand_dtypes(self, operands: Values) -> list[dtype]:
        common = self._common_dtype(operands)  # the function widens integers, so a number need not fit the tensors
        return [common if type(each) is Layout or not common.is_exact else dtypes.int64 for each in operands]

    def out_dtype(self, operands: Values) -> dtype:
        return dtypes.bool if self.expression.is_bool else self._common_dtype(operands)

    def _step(self, position: int) -> Generated:
        if position not in self.steps:
            (value, holds), used = self.derivatives[position]
            renumbered = {old: argument(new) for new, old in enumerate(used, 1)}
            factor = substituted(where(holds, value, ZERO), renumbered)
            if factor is ZERO:
                expression = ZERO
            else:
                expression = where(substituted(holds, renumbered), argument(0) * substituted(value, renumbered), ZERO)
            label = self.label if self.factor else f"{self.label[:19]}_backward"
            self.steps[position] = generated(label, expression, 1 + len(used), factor)
        return self.steps[position]

    def _times_partial(self, position: int, g: Tensor, values: Values) -> Tensor:
        if self.factor is not None:
            if position == 0:
                return apply(self, g, *values[1 : self.count])
            g = g * values[0]
        used = self.derivatives[position].used
        return apply(self._step(position), g, *[values[each] for each in used])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return [None if want is None else self._times_partial(k, g, saved) for k, want in enumerate(wanted)]

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None:
                term = self._times_partial(position, tangent, args)
                total = term if total is None else total + term
        return total


def generated(label: str, expression: Expression, count: int, factor: Expression | None = None) -> Generated:
    """The one primitive for this function. Its name follows from its source, and so do its rules."""
    name = register(label, expressions.source(expression, count))
    known = PRIMITIVES.get(name)
    return known if isinstance(known, Generated) else Generated(name, label, expression, count, factor)
