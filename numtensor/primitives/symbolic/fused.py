"""Pointwise primitives that stand for several: one kernel for the value, and one for the gradient of each operand."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply_all
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import PRIMITIVES, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.scalar.generated import register
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import FUSED_RULES_FROM, ON_TENSORS, Partial, Pointwise, needs_of
from numtensor.primitives.families.special import Special
from numtensor.primitives.rule_helpers import is_final_pass, is_unseen
from numtensor.primitives.symbolic.derivatives import ON_EXPRESSIONS, Derivative, derivative
from numtensor.primitives.symbolic.expressions import (
    FALSE,
    TRUE,
    ZERO,
    Expression,
    argument,
    arguments_of,
    source,
    substituted,
    walk,
    where,
)
from numtensor.primitives.symbolic.joint import together

_LOGIC: dict[str, Callable[..., Tensor]] = {"and": operator.and_, "or": operator.or_, "not": operator.invert}


def evaluated(root: Expression, operands: Values, like: Tensor) -> Tensor:
    """An expression by ordinary ops, one for each of its steps. Numbers take the dtype and device of `like`."""
    values: dict[Expression, Any] = {}
    for each in walk(root):
        inner = [values[operand] for operand in each.operands]
        if each.op in ("argument", "constant"):
            values[each] = operands[each.value] if each.op == "argument" else each.value
        elif each.op == "number":
            values[each] = cast(inner[0], like._layout.dtype)
        elif each.op in _LOGIC:
            values[each] = _LOGIC[each.op](*inner)
        else:
            values[each] = _applied(each.op, inner, like)
    return ON_TENSORS.like(values[root], like)


def _applied(name: str, operands: list[Any], like: Tensor) -> Tensor:
    """Where no operand is a tensor of floats, a number becomes one, or the result would have the default dtype."""
    first = 1 if name == "where" else 0
    if name != "where" or not any(isinstance(each, Tensor) for each in operands[first:]):
        operands[first] = ON_TENSORS.like(operands[first], like)
    return getattr(ON_TENSORS, name)(*operands)


def _parts(root: Expression) -> list[Pointwise]:
    found = [PRIMITIVES.get(each.op) for each in walk(root)]
    return [each for each in found if isinstance(each, Pointwise)]


class Part:
    """The kernel of an expression, which is given only the operands that the expression reads."""

    def __init__(self, title: str, expression: Expression) -> None:
        self.reads = arguments_of(expression)
        renumbered = substituted(expression, {old: argument(new) for new, old in enumerate(self.reads)})
        self.primitive = _fused(title, renumbered, len(self.reads), True, LayerRole.NONE)
        self._apply = self.primitive.on_tensors()

    def __call__(self, values: Values) -> Tensor:
        return self._apply(*map(values.__getitem__, self.reads))


class Fused(Pointwise):
    """`expression` of `count` operands, which are float32 or float64.

    Its gradient by an operand is another of these, which `is_gradient`. The rules of that one run ordinary ops, so
    higher derivatives compile nothing more, however long their expressions grow.
    """

    dependence = DependenceKind.PIECEWISE

    def __init__(
        self, name: str, title: str, expression: Expression, count: int, is_gradient: bool, layer_role: LayerRole
    ) -> None:
        cost = sum(each.cost for each in _parts(expression) if each.cost > 1)
        super().__init__(name, takes="floats", cost=cost or 1, layer_role=layer_role)
        self.title = title
        self.expression = expression
        self.arity = count
        self.is_gradient = is_gradient
        self.differentiable = not expression.is_bool
        self._steps: dict[int, Part] = {}
        self._reaches: dict[int, Part] = {}

    @cached_property
    def derivatives(self) -> list[Derivative]:
        return [derivative(self.expression, position) for position in range(self.arity)]

    def out_dtype(self, operands: Values) -> dtypes.dtype:
        return super().out_dtype(operands) if self.differentiable else dtypes.bool

    def _make_plan(self, params: None, operands: tuple[Any, ...]) -> Plan:
        if not self.differentiable:
            return super()._make_plan(params, operands)
        if not self.saves:
            self.has_constant_parts = any(map(self.selects, range(self.arity)))
            self.saves = [arguments_of(each.everywhere()) for each in self.derivatives]
        plan = super()._make_plan(params, operands)
        plan.drops = any(type(each) is Layout and self.selects(position) for position, each in enumerate(operands))
        return plan

    def selects(self, position: int) -> bool:
        """Whether the result depends on an operand only in some places."""
        return self.derivatives[position].holds not in (TRUE, FALSE)

    def op_by_op(self, args: Values) -> Tensor:
        return evaluated(self.expression, args, next(each for each in args if isinstance(each, Tensor)))

    def has_finite_slopes(self, plan: Plan) -> bool:
        moving = [each for each, operand in zip(self.derivatives, plan.operands) if type(operand) is Layout]
        return all(each.value.op == "constant" for each in moving)

    def reach(self, position: int, values: Values) -> Tensor | None:
        """Where the result depends on an operand. None is everywhere."""
        holds = self.derivatives[position].holds
        if not any(isinstance(values[each], Tensor) for each in arguments_of(holds)):
            return None
        return self._reach(position)(values)

    def _reach(self, position: int) -> Part:
        if position not in self._reaches:
            self._reaches[position] = Part(f"{self.title}_mask", self.derivatives[position].holds)
        return self._reaches[position]

    def _times_partial(self, position: int, g: Tensor, values: Values) -> Tensor | None:
        """g times the slope by an operand where that `holds`, and 0 elsewhere. None is 0 everywhere."""
        slope, holds = self.derivatives[position]
        if holds is FALSE:
            return None
        if holds is TRUE and slope.equals(1):
            return g
        if self.is_gradient and position:
            product = g * evaluated(slope, values, g)
            return product if holds is TRUE else ON_TENSORS.where(evaluated(holds, values, g), product, 0)
        if self.is_gradient:  # it is linear in the gradient that it takes first
            return apply_all(self, [g, *values[1 : self.arity]], None)
        return self._step(position)((g, *values))

    def _step(self, position: int) -> Part:
        """The gradient by an operand, from that of the result and then the operands."""
        if position not in self._steps:
            slope, holds = self.derivatives[position]
            later = [argument(each + 1) for each in range(self.arity)]
            step = where(substituted(holds, later), argument(0) * substituted(slope, later), ZERO)
            self._steps[position] = Part(f"{self.title}_backward", step)
        return self._steps[position]

    def _with_kernels(self, wanted: Values) -> list[int]:
        """The wanted operands whose gradients take a pass."""
        positions = []
        for position, (slope, holds) in enumerate(self.derivatives):
            is_trivial = holds is FALSE or (holds is TRUE and slope.equals(1))
            if wanted[position] is not None and not is_trivial:
                positions.append(position)
        return positions

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        joint: dict[int, Tensor] = {}
        is_worth_joining = g._layout.numel >= FUSED_RULES_FROM and len(wanted) - wanted.count(None) > 1
        if is_worth_joining and not self.is_gradient and _may_join(g, saved, plan):
            positions = self._with_kernels(wanted)
            if len(positions) > 1:
                joint = dict(zip(positions, together(tuple(map(self._step, positions)), (g, *saved))))
        return [
            joint[position] if position in joint else want and self._times_partial(position, g, saved)
            for position, want in enumerate(wanted)
        ]

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None and (term := self._times_partial(position, tangent, args)) is not None:
                total = term if total is None else total + term
        return total


def _may_join(g: Tensor, saved: Values, plan: Plan) -> bool:
    """`together` calls its kernel directly, so nothing may need to record, batch or observe it."""
    if not (is_final_pass() and is_unseen(g, *[each for each in saved if isinstance(each, Tensor)])):
        return False
    return plan.layout.is_on_cpu and (g._layout.shape, g._layout.dtype) == (plan.layout.shape, plan.layout.dtype)


def _fused(title: str, expression: Expression, count: int, is_gradient: bool, layer_role: LayerRole) -> Fused:
    """The one primitive of this title for an expression. A kernel takes its name from its source."""
    name = register(title, source(expression, count))
    known = PRIMITIVES.get(name)
    return known if isinstance(known, Fused) else Fused(name, title, expression, count, is_gradient, layer_role)


def of_function(function: Callable[..., Any], layer_role: LayerRole) -> Fused:
    """For a function of an `Algebra` and operands."""
    count = function.__code__.co_argcount - 1
    expression = function(ON_EXPRESSIONS, *map(argument, range(count)))
    return _fused(function.__name__.lstrip("_"), expression, count, False, layer_role)


@cache
def of_partial(primitive: Pointwise, rule: Partial) -> Part | None:
    """A line of the table of derivatives as one kernel of the gradient and the values that it needs, if that pays."""
    expression = rule(ON_EXPRESSIONS, *map(argument, range(1 + len(needs_of(rule)))))
    parts = _parts(expression)
    if len(parts) < 2 or any(isinstance(each, Special) or not each.vectorises(dtypes.float32) for each in parts):
        return None
    return Part(f"{primitive.title}_backward", expression)
