"""The derivatives of one tensor, each computed when it is first asked for. There is a class for each family of ops.

They are derivatives and not Taylor coefficients, so those of x' are those of x, one place further.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks import rules
from numtensor.history.masks.dependence import alone
from numtensor.history.masks.masked import Masked, cleaned
from numtensor.primitives.pointwise import POW
from numtensor.transforms.forward import fitted
from numtensor.transforms.taylor.coefficients import Coefficient, Term, added, divided, scaled, sum_of_products
from numtensor.transforms.taylor.families import is_flat_in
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

    def sum_of_products(self, terms: Sequence[Term]) -> Coefficient:
        """It skips the zeros, and spares the products with the expansion's ones."""
        is_one = self.expansion.is_one
        kept = []
        for weight, a, b in terms:
            if a is not None and b is not None:
                kept.append(Term(weight, b) if is_one(a) else Term(weight, a, None if is_one(b) else b))
        return sum_of_products(kept)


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


class Product(OfOp):
    """Leibniz's rule. A square has one operand, and each of its terms comes twice."""

    def compute(self, index: Index) -> Coefficient:
        a, b = self.operands[0], self.operands[-1]
        if a is b:
            halves = [(2 * weight if i < j else weight, i, j) for weight, i, j in splits(index) if i <= j]
            return self.sum_of_products([Term(weight, a.at(i), a.at(j)) for weight, i, j in halves])
        return self.sum_of_products([Term(weight, a.at(i), b.at(j)) for weight, i, j in splits(index)])


class Quotient(OfOp):
    """Leibniz's rule for a = y * b, solved for the highest derivative of y."""

    def compute(self, index: Index) -> Coefficient:
        b = self.operands[1]
        lower = [Term(-weight, self.at(i), b.at(j)) for weight, i, j in splits(index)[:-1] if b.at(j) is not None]
        return divided(added(self.of_operand(0, index), self.sum_of_products(lower)), b.value)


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


class Chain(OfOp):
    """A pointwise op: y' = slope * x', summed over the operands. The slope is the rule's result for a tangent 1."""

    _slopes: list[tuple[Series, Series]] | None = None  # for each operand that moves

    def _slope(self, position: int, args: Values, out: Tensor) -> Tensor | None:
        primitive, exponent = self.plan.primitive, args[-1]
        if primitive is POW and isinstance(exponent, (int, float)) and exponent < 0:
            return out / args[0] * exponent  # the rule would ask for the next lower power, and so on for ever
        return primitive.jvp(self.plan, alone(args, position, self.expansion.one(out)), args, out)

    def _find_slopes(self) -> list[tuple[Series, Series]]:
        expansion, slopes = self.expansion, []
        with switched(level=expansion):
            args, out = expansion.lifted(self.args, self.operands), expansion.carrying(self.value, self)
            for position, operand in enumerate(self.operands):
                if operand is None or is_flat_in(self.plan.primitive, position):
                    continue
                if (slope := self._slope(position, args, out)) is not None:
                    slopes.append((operand, expansion.series_of(slope)))
        return slopes

    def compute(self, index: Index) -> Coefficient:
        if self._slopes is None:
            self._slopes = self._find_slopes()
        terms = []
        for x, slope in self._slopes:
            terms += [Term(weight, slope.at(i), x.at(j)) for weight, i, j in chain_terms(index) if x.at(j) is not None]
        return self.sum_of_products(terms)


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
