"""The level of Taylor mode, whose tensors carry their derivatives up to some order, in one or more variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import pytree
from numtensor.core.dispatch import current
from numtensor.core.level import ForwardRule, Tensors
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import cleaned
from numtensor.primitives.copies import clone, full
from numtensor.transforms.forward import fitted
from numtensor.transforms.running import run_at, split_aux, tensor_leaves, unwrap_results
from numtensor.transforms.taylor.coefficients import Coefficient
from numtensor.transforms.taylor.expansion import Expansion
from numtensor.transforms.taylor.families import Family
from numtensor.transforms.taylor.indices import Index
from numtensor.transforms.taylor.level import HigherOrderLevel
from numtensor.transforms.taylor.series import Series, mapped

Derivatives = dict[Index, Coefficient]  # a missing one is zero


def as_series(expansion: Expansion, values: Values, derivatives: Values) -> list[Series | None]:
    """A tensor that comes twice, as in `x * x`, has one series."""
    made: dict[tuple[int, int], Series] = {}
    for x, each in zip(values, derivatives):
        if each and (id(x), id(each)) not in made:
            made[id(x), id(each)] = Series(expansion, x, each)
    return [made.get((id(x), id(each))) for x, each in zip(values, derivatives)]


class TaylorLevel(HigherOrderLevel):
    """A tensor's `_tangent` is `Derivatives`, for those of `indices` that are not known to be zero.

    Invariant: where a derivative is zero by its mask or as None, so are the higher ones that follow from it.
    """

    def __init__(self, name: str, indices: Sequence[Index]) -> None:
        super().__init__(name, max(map(sum, indices), default=0))
        self.indices = indices  # each after all that are below it

    def enter(self, source: Tensor, derivatives: Derivatives) -> Tensor:
        tensor = self.stand_in(source)
        given = {index: fitted(each, source._layout) for index, each in derivatives.items()}
        tensor._tangent = given or None
        return tensor

    def collected(self, derivative_at: Callable[[Index], Coefficient]) -> Derivatives | None:
        return {index: found for index in self.indices if (found := derivative_at(index)) is not None} or None

    def derive(self, family: Family, plan: Plan, args: Values, derivatives: Values, out: Tensor) -> Derivatives | None:
        if family is Family.LINEAR:
            return self.collected(lambda at: mapped(plan, [each and each.get(at) for each in derivatives], args, out))
        expansion = Expansion(self.name, self.order, len(self.indices[0]))

        def job() -> Derivatives | None:
            operands = as_series(expansion, args, derivatives)
            return self.collected(expansion.derive(family, plan, args, operands, out).at)

        return expansion.run(job)

    def carry_through(self, rule: ForwardRule, inputs: Values, reads: Tensors, results: Tensors) -> None:
        if any(map(self.derivatives_of, inputs)):
            for place, found in self.through_rule(rule, inputs, reads, results, self.derivatives_of).items():
                results[place]._tangent = found

    def through_rule(
        self, rule: ForwardRule, inputs: Values, reads: Tensors, results: Tensors, derivatives_of: Callable[[Any], Any]
    ) -> dict[int, Derivatives | None]:
        """The derivatives of each result, where `derivatives_of` gives those of the other tensors."""
        expansion = Expansion(self.name, self.order, len(self.indices[0]))
        tensors = [*inputs, *reads.values()]
        inner = self.unwrap(tensors)

        def job() -> dict[int, Derivatives | None]:
            series = as_series(expansion, inner, list(map(derivatives_of, tensors)))
            count = len(inputs)
            outputs = {place: y._inner for place, y in results.items()}
            values, of_values = dict(zip(reads, inner[count:])), dict(zip(reads, series[count:]))
            found = expansion.by_rule(rule, series[:count], values, of_values, outputs)
            return {place: self.collected(each.at) for place, each in found.items()}

        return expansion.run(job)

    def run(
        self, function: Callable[..., Any], primals: Any, seeds: Sequence[Derivatives], has_aux: bool
    ) -> tuple[Any, list[Derivatives], Any]:
        """The function's output, the derivatives of each of its leaves, and any aux. `seeds` has those of `primals`."""
        inputs = [self.enter(current(x), each) for x, each in zip(pytree.leaves(primals), seeds)]
        output, aux = split_aux(self.name, run_at(self, function, pytree.rebuild(primals, inputs), {}), has_aux)
        found = [self.derivatives_of(y) or {} for y in tensor_leaves(self.name, "the function's results", output)]
        return unwrap_results(self, output), found, unwrap_results(self, aux)


class Results:
    """Turns coefficients into tensors that the user may write to. Rules pass them on unchanged, and expand them."""

    def __init__(self, given: Sequence[Coefficient]) -> None:
        self._taken = {id(cleaned(each)._storage) for each in given}

    def tensor(self, coefficient: Coefficient, like: Tensor) -> Tensor:
        if coefficient is None:
            return full(like._layout.dense(), 0)
        found: Tensor = cleaned(coefficient)
        if id(found._storage) in self._taken or not found._layout.is_dense:
            return clone(found)
        self._taken.add(id(found._storage))
        return found
