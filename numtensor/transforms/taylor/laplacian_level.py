"""The level of the forward Laplacian.

It is Taylor mode of second order along many directions, which runs inside a vmap over them. But a second derivative of
an op's result is *linear* in those of its operands:

    y'' = rule(x'') + curvature(x', x')

So their sum over the directions can be carried in place of each. The first derivatives are batched, and that sum, like
the values, is not. A linear layer then multiplies n + 2 vectors for n directions, and not 2n + 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.dispatch import apply1
from numtensor.core.level import ForwardRule, Tensors
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import cleaned, known, mask_of, masked, tensor_of
from numtensor.primitives.pointwise import ATAN2, HYPOT, LOG, LOG2, LOG10, POW, SQRT
from numtensor.primitives.products import Term
from numtensor.primitives.reductions import AMAX, SUM
from numtensor.transforms.forward import fitted
from numtensor.transforms.taylor.coefficients import Coefficient, added, sum_of_terms
from numtensor.transforms.taylor.expansion import Expansion
from numtensor.transforms.taylor.families import Family, factors_of
from numtensor.transforms.taylor.indices import Index, plus, unit
from numtensor.transforms.taylor.series import Series, mapped
from numtensor.transforms.taylor.taylor_level import Derivatives, TaylorLevel
from numtensor.transforms.vmap import BatchLevel

FIRST: Index = (1,)
SECOND: Index = (2,)
# These are used on values of any size, as the logarithm of a density is. A square of the gradient and the op's own
# second derivative may then both leave the range of floats, though their product does not.
_OF_ANY_SCALE = {each for real in (LOG, LOG2, LOG10, SQRT, POW, HYPOT, ATAN2) for each in (real, real.on_complex)}


def _along_a_line(derivatives: Derivatives | None) -> Derivatives | None:
    """Without the second derivative, so that Taylor mode gives the curvature alone."""
    return {FIRST: derivatives[FIRST]} if derivatives and FIRST in derivatives else None


def _in_layout(coefficient: Coefficient, plan: Plan) -> Coefficient:
    return None if coefficient is None else fitted(coefficient, plan.layout)


class LaplacianLevel(TaylorLevel):
    """Its parent is the vmap over the directions. In `Derivatives`, SECOND is the weighted sum over them."""

    def __init__(self, name: str, weight: Tensor | None) -> None:
        super().__init__(name, [FIRST, SECOND])
        assert isinstance(self.parent, BatchLevel)
        self.directions: BatchLevel = self.parent
        self.weight = weight  # of the direction

    def _reduced(self, reduction: Primitive, x: Tensor) -> Tensor:
        """Over the directions, of a tensor that differs between them."""
        with switched(level=self.directions.parent):
            found = apply1(reduction, x._inner, ((0,), False))
        return self.directions.wrap(found, x._layout.dense())

    def _summed(self, coefficient: Coefficient) -> Coefficient:
        if coefficient is None or not self.directions.size:
            return None
        terms, mask = cleaned(coefficient), tensor_of(mask_of(coefficient))
        if self.weight is not None:
            terms = terms * self.weight.to(terms.device, terms._layout.dtype.to_real())
        total = self._reduced(SUM, terms) if self.directions.is_batched(terms) else terms * self.directions.size
        if mask is not None and self.directions.is_batched(mask):
            mask = self._reduced(AMAX, mask)
        return masked(total, known(mask), True)

    def _completed(self, curved: Derivatives | None, linear: Coefficient) -> Derivatives | None:
        """From the derivatives along lines, and the first-order rule's result for the operands' sums."""
        curved = curved or {}
        return self.collected({FIRST: curved.get(FIRST), SECOND: added(linear, self._summed(curved.get(SECOND)))}.get)

    def derive(self, family: Family, plan: Plan, args: Values, derivatives: Values, out: Tensor) -> Derivatives | None:
        if family is Family.LINEAR:
            return super().derive(family, plan, args, derivatives, out)
        if family is Family.PRODUCT:
            return self._products(plan, args, derivatives)
        if family is Family.POINTWISE and plan.primitive not in _OF_ANY_SCALE:
            return self._pointwise(plan, args, derivatives, out)
        curved = super().derive(family, plan, args, list(map(_along_a_line, derivatives)), out)
        return self._completed(curved, mapped(plan, [each and each.get(SECOND) for each in derivatives], args, out))

    def _products(self, plan: Plan, args: Values, derivatives: Values) -> Derivatives | None:
        """(ab)'' = a'' b + a b'' + 2 a' b'"""
        terms: dict[Index, list[Term]] = {FIRST: [], SECOND: []}
        crossed = []
        for weight, i, j in factors_of(plan, args):
            a, b = derivatives[i] or {}, derivatives[j] or {}
            is_square = args[i] is args[j] and a is b
            for index, found in terms.items():
                found.append(Term(2 * weight if is_square else weight, a.get(index), args[j]))
                found.append(Term(weight, None if is_square else b.get(index), args[i]))
            crossed.append(Term(2 * weight, a.get(FIRST), b.get(FIRST)))
        terms[SECOND].append(Term(1, self._summed(sum_of_terms(crossed))))
        return self.collected(lambda index: _in_layout(sum_of_terms(terms[index]), plan))

    def _pointwise(self, plan: Plan, args: Values, derivatives: Values, out: Tensor) -> Derivatives | None:
        """The op's own partial derivatives do not depend on the direction, so the sums over those come first."""
        keys = [each and (id(x), id(each)) for x, each in zip(args, derivatives)]
        # One variable for each tensor, however often it is an operand.
        moving = {key: (x, each) for key, x, each in zip(keys, args, derivatives) if key}
        units = {key: unit(number, len(moving)) for number, key in enumerate(moving)}
        expansion = Expansion(self.name, self.order, len(moving))

        def job() -> Derivatives | None:
            variables = {key: Series(expansion, x, {units[key]: expansion.unit(x)}) for key, (x, _) in moving.items()}
            y = expansion.derive(Family.POINTWISE, plan, args, list(map(variables.get, keys)), out)
            operands = [(units[key], each.get(FIRST), each.get(SECOND)) for key, (_, each) in moving.items()]
            firsts = [Term(1, first, y.at(i)) for i, first, _ in operands]
            seconds = [Term(1, second, y.at(i)) for i, _, second in operands]
            for number, (i, first, _) in enumerate(operands):
                for j, other, _ in operands[: number + 1]:
                    if (curvature := y.at(plus(i, j))) is not None:
                        dots = self._summed(sum_of_terms([Term(1, first, other)]))
                        seconds.append(Term(1 if i is j else 2, dots, curvature))
            return self.collected(lambda at: _in_layout(y.sum_of_terms(firsts if at == FIRST else seconds), plan))

        return expansion.run(job)

    def through_rule(
        self, rule: ForwardRule, inputs: Values, reads: Tensors, results: Tensors, derivatives_of: Callable[[Any], Any]
    ) -> dict[int, Derivatives | None]:
        curved = super().through_rule(rule, inputs, reads, results, lambda x: _along_a_line(derivatives_of(x)))
        sums = {place: (derivatives_of(x) or {}).get(SECOND) for place, x in enumerate(inputs)}
        tangents = {place: cleaned(each) for place, each in sums.items() if each is not None}
        linear = rule(dict(zip(reads, self.unwrap([*reads.values()]))), tangents) if tangents else {}
        linear = {place: fitted(each, results[place]._layout) for place, each in linear.items()}
        return {place: self._completed(each, linear.get(place)) for place, each in curved.items()}
