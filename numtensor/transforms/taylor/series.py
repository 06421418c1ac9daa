"""The derivatives of one tensor, each computed when it is first asked for. There is a class for each family of ops.

They are derivatives and not Taylor coefficients, so those of x' are those of x, one place further.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks import rules
from numtensor.history.masks.dependence import alone
from numtensor.history.masks.masked import Mask, Masked, cleaned, known
from numtensor.history.masks.tensors import unless_full
from numtensor.primitives.copies import full
from numtensor.primitives.pointwise import POW, TANH, TANH_BACKWARD
from numtensor.primitives.products import Term
from numtensor.transforms.forward import fitted
from numtensor.transforms.taylor.coefficients import Coefficient, added, divided, scaled, sum_of_terms, within
from numtensor.transforms.taylor.families import factors_of, is_flat_in
from numtensor.transforms.taylor.indices import Index, chain_terms, peeled, plus, splits

if TYPE_CHECKING:
    from numtensor.transforms.taylor.expansion import Expansion, RuleRuns


class Series:
    """A value, and derivatives that are given. Any other is zero, until a subclass computes it."""

    def __init__(self, expansion: Expansion, value: Tensor, given: dict[Index, Coefficient] | None = None) -> None:
        self.expansion, self.value = expansion, value
        self.found: dict[Index, Coefficient] = {expansion.origin: value, **(given or {})}
        self.grad_enabled = state.grad_enabled  # a user's rule may switch it, and has long ended when `at` runs
        self.slopes: dict[Index, Series] = {}
        expansion.series.append(self)

    def at(self, index: Index) -> Coefficient:
        if index not in self.found:
            if state.grad_enabled is not self.grad_enabled:
                with switched(grad_enabled=self.grad_enabled):
                    return self.at(index)
            found = self.compute(index)
            self.found[index] = None if found is None else fitted(found, self.value._layout)
        return self.found[index]

    def compute(self, index: Index) -> Coefficient:
        return None

    def derivative(self, first: Index) -> Series:
        """The series of a first derivative that is not None."""
        if first not in self.slopes:
            self.slopes[first] = _Derivative(self, first)
        return self.slopes[first]

    def sum_of_terms(self, terms: Sequence[Term]) -> Coefficient:
        """It spares the products with the expansion's ones."""
        is_one = self.expansion.is_one
        kept = []
        for weight, a, b in terms:
            if is_one(a) and type(b) is not float:
                a, b = b, a
            kept.append(Term(weight, a, 1.0 if is_one(b) else b))
        return sum_of_terms(kept)


class _Derivative(Series):
    def __init__(self, source: Series, first: Index) -> None:
        super().__init__(source.expansion, cleaned(source.at(first)))
        self.source, self.first = source, first

    def compute(self, index: Index) -> Coefficient:
        return self.source.at(plus(index, self.first))


class OfOp(Series):
    """The result of a primitive. `operands` has a series for each of `args` that moves, and otherwise None."""

    def __init__(self, expansion: Expansion, plan: Plan, args: Values, operands: Values, out: Tensor) -> None:
        super().__init__(expansion, out)
        self.plan, self.args, self.operands = plan, args, operands

    def of_operand(self, position: int, index: Index) -> Coefficient:
        if self.operands[position] is not None:
            return self.operands[position].at(index)
        return None if any(index) else self.args[position]

    def linear_part(self, index: Index) -> Coefficient:
        return mapped(self.plan, [each and each.at(index) for each in self.operands], self.args, self.value)


def mapped(plan: Plan, tangents: Values, args: Values, out: Tensor) -> Coefficient:
    """The first-order rule, on coefficients of any one order."""
    if not any([each is not None for each in tangents]):
        return None
    found = rules.push_forward(plan, tangents, args, out)
    return None if found is None else fitted(found, plan.layout)


class Linear(OfOp):
    def compute(self, index: Index) -> Coefficient:
        return self.linear_part(index)


def _square_terms(weight: float, x: Series, index: Index) -> list[Term]:
    """Leibniz's rule has each of them twice."""
    return [Term(weight * ways * (2 if i < j else 1), x.at(i), x.at(j)) for ways, i, j in splits(index) if i <= j]


class Product(OfOp):
    """Leibniz's rule."""

    def compute(self, index: Index) -> Coefficient:
        terms = []
        for weight, a, b in factors_of(self.plan, self.args):
            if self.operands[a] is not None and self.operands[a] is self.operands[b]:
                terms += _square_terms(weight, self.operands[a], index)
                continue
            for ways, i, j in splits(index):
                if (first := self.of_operand(a, i)) is not None:
                    terms.append(Term(weight * ways, first, self.of_operand(b, j)))
        return self.sum_of_terms(terms)


class Quotient(OfOp):
    """Leibniz's rule for a = y * b, solved for the highest derivative of y."""

    def compute(self, index: Index) -> Coefficient:
        b = self.operands[1]
        lower = [Term(-weight, self.at(i), b.at(j)) for weight, i, j in splits(index)[:-1] if b.at(j) is not None]
        return divided(self.sum_of_terms([*lower, Term(1, self.of_operand(0, index))]), b.value)


class Bilinear(OfOp):
    """Leibniz's rule. Each term is the first-order rule for one factor, with the other as the value beside it."""

    def compute(self, index: Index) -> Coefficient:
        terms = []
        for weight, i, j in splits(index):
            factors = self.of_operand(0, i), self.of_operand(1, j)
            if factors[0] is not None and factors[1] is not None:
                position = int(type(factors[1]) is Masked or not any(i))  # the rule heeds only the tangent's mask
                tangents = alone(factors, position, factors[position])
                terms.append(scaled(mapped(self.plan, tangents, list(map(cleaned, factors)), self.value), weight))
        return added(*terms)


class Solution(OfOp):
    """Leibniz's rule for b = a y. The first-order rule for a tangent da gives -inv(a) da y, whatever stands for y."""

    def compute(self, index: Index) -> Coefficient:
        terms = [self.linear_part(index)]
        for weight, i, j in splits(index)[1:-1]:
            if (da := self.of_operand(0, i)) is not None and (y := self.at(j)) is not None:
                terms.append(scaled(mapped(self.plan, alone(self.args, 0, da), self.args, cleaned(y)), weight))
        return added(*terms)


class _TanhSlope(Series):
    """1 - y ** 2, with a third of the work that its rules would give. It is the usual activation for high orders."""

    def __init__(self, y: OfOp) -> None:
        super().__init__(y.expansion, TANH_BACKWARD(1.0, y.args[0], y.value))
        self.y = y

    def compute(self, index: Index) -> Coefficient:
        return self.sum_of_terms(_square_terms(-1, self.y, index))


class _Path(NamedTuple):
    """From one operand of a pointwise op to its result."""

    operand: Series
    slope: Series
    reach: Mask | None


class Chain(OfOp):
    """A pointwise op: y' = slope * x', summed over the operands. The slope is the rule's result for a tangent 1."""

    _paths: list[_Path] | None = None

    def _slope(self, position: int, args: Values, out: Tensor) -> Tensor | None:
        primitive, exponent = self.plan.primitive, args[-1]
        if primitive is POW and isinstance(exponent, (int, float)) and exponent < 0:
            return out / args[0] * exponent  # the rule would ask for the next lower power, and so on for ever
        return primitive.jvp(self.plan, alone(args, position, self.expansion.one(out)), args, out)

    def _reach(self, position: int) -> Mask | None:
        """Where the rule heeds its tangent. That of a user's function with branches gives 0 elsewhere, even for NaN."""
        if self.plan.primitive.partials:
            return None
        probe = full(self.value._layout.resized(()), math.nan)
        found = self.plan.primitive.jvp(self.plan, alone(self.args, position, probe), self.args, self.value)
        return known(unless_full(found != found))

    def _find_paths(self) -> list[_Path]:
        if self.plan.primitive is TANH:
            return [_Path(self.operands[0], _TanhSlope(self), None)]
        expansion, slopes = self.expansion, {}
        with switched(level=expansion):
            args, out = expansion.lifted(self.args, self.operands), expansion.carrying(self.value, self)
            for position, operand in enumerate(self.operands):
                if operand is None or is_flat_in(self.plan.primitive, position):
                    continue
                if (slope := self._slope(position, args, out)) is not None:
                    slopes[position] = expansion.series_of(slope)
        return [_Path(self.operands[position], slope, self._reach(position)) for position, slope in slopes.items()]

    def compute(self, index: Index) -> Coefficient:
        if self._paths is None:
            self._paths = self._find_paths()
        terms = []
        for x, slope, reach in self._paths:
            for weight, i, j in chain_terms(index):
                if x.at(j) is not None:
                    terms.append(Term(weight, within(slope.at(i), reach), x.at(j)))
        return self.sum_of_terms(terms)


class Kink(OfOp):
    """Its derivatives are 0 or NaN, and once one is NaN so are all that follow from it."""

    def compute(self, index: Index) -> Coefficient:
        rest = peeled(index)[1]
        return added(self.linear_part(index), self.at(rest) if any(rest) else None)


class General(Series):
    """One result of any op. Its first derivative is what the rule gives, and the higher ones are those of that."""

    def __init__(self, runs: RuleRuns, place: Any, value: Tensor) -> None:
        super().__init__(runs.expansion, value)
        self.runs, self.place = runs, place

    def compute(self, index: Index) -> Coefficient:
        return self.runs.derivative(self.place, *peeled(index))
