"""All orders of one op's derivatives, from its first-order rule.

The rule says y' = rule(x, y, x'). It is made of ops, so if it runs on series, it gives the series of y'. That seems
circular, as it needs y. But derivative k of y is derivative k - 1 of y', which needs those of y only up to k - 1. So
the rule runs once, on series that are still unknown, and each derivative is computed when the next order asks for it.

The ops in the rule are expanded in the same way, and their rules too. An op that comes up again is the same series:

    sin(x)' = cos(x) * x'        cos(x)' = -sin(x) * x'        and there it ends.

A few series then serve all orders, and since each derivative is a sum over the lower ones, the cost is quadratic. Where
each rule brings up one new op, as for `polygamma`, it is cubic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from numtensor.base.dtypes import dtype
from numtensor.core.dispatch import current
from numtensor.core.level import ForwardRule, Tensors
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import Mask, cleaned, known, mask_of, masked
from numtensor.primitives.copies import full
from numtensor.primitives.pointwise import MUL
from numtensor.primitives.random import RANDOM
from numtensor.transforms.running import run_at
from numtensor.transforms.taylor import series as kinds
from numtensor.transforms.taylor.coefficients import Coefficient, within
from numtensor.transforms.taylor.families import Family
from numtensor.transforms.taylor.indices import Index, up_to
from numtensor.transforms.taylor.level import HigherOrderLevel
from numtensor.transforms.taylor.series import General, Series

T = TypeVar("T")
LONG_RULE = 16  # series, beyond which asking for them backwards from the result might exhaust Python's stack
_KINDS: dict[Family, type[kinds.OfOp]] = {
    Family.LINEAR: kinds.Linear,
    Family.PRODUCT: kinds.Product,
    Family.QUOTIENT: kinds.Quotient,
    Family.BILINEAR: kinds.Bilinear,
    Family.SOLUTION: kinds.Solution,
    Family.POINTWISE: kinds.Chain,
    Family.KINK: kinds.Kink,
}


class Expansion(HigherOrderLevel):
    """The level at which rules run. A tensor's `_tangent` is a `Series`, whose coefficients are one level down.

    It lasts for one op of the user's, so that nothing is still to be computed when their code goes on.
    """

    returns_views = False

    def __init__(self, name: str, order: int, variables: int) -> None:
        super().__init__(name, order)
        self.origin: Index = (0,) * variables
        self.series: list[Series] = []  # in the order in which they were made
        self._ones: dict[tuple[dtype, str], Tensor] = {}
        self._ids_of_ones: set[int] = set()
        self._results: dict[Any, tuple[Tensor, Series | None, Any]] = {}  # with the operands, to keep their ids taken

    def run(self, job: Callable[[], T]) -> T:
        """`job` runs one level down, where it makes series and asks for their derivatives."""

        def below() -> T:
            with switched(level=self.parent):
                return job()

        try:
            found: list[T] = []
            run_at(self, lambda: found.append(below()), (), {})  # for the writes of a user's rule
            return found[0]
        finally:
            for each in self.series:  # they refer to each other, and hold large tensors
                vars(each).clear()
            for table in (self.series, self._results, self._ones):
                table.clear()

    def unit(self, like: Tensor) -> Tensor:
        """A 0-d tensor one level down, which products recognise as 1."""
        layout = like._layout
        if (layout.dtype, layout.device) not in self._ones:
            with switched(level=self.parent):
                self._ones[layout.dtype, layout.device] = one = full(layout.resized(()), 1)
            self._ids_of_ones.add(id(one))
        return self._ones[layout.dtype, layout.device]

    def one(self, like: Tensor) -> Tensor:
        return self.carrying(self.unit(like), None)

    def is_one(self, value: Any) -> bool:
        return id(value) in self._ids_of_ones

    def lifted(self, values: Values, series: Values) -> list[Any]:
        """Operands from one level down, as tensors of this one."""
        return [self.carrying(x, each) if isinstance(x, Tensor) else x for x, each in zip(values, series)]

    def series_of(self, tensor: Tensor) -> Series:
        """Of a result of a rule, which may be a constant."""
        tensor = current(tensor)
        return self.derivatives_of(tensor) or Series(self, self.unwrap([tensor])[0])

    def _key(self, plan: Plan, args: Values, series: Values) -> Any:
        operands = [id(each or x) if isinstance(x, Tensor) else repr(x) for x, each in zip(args, series)]
        return plan.primitive, plan.params, state.grad_enabled, *operands

    def process(self, plan: Plan, args: Values) -> Tensor:
        if plan.primitive is RANDOM:
            return super().process(plan, args)
        inner, series = self.unwrap(args), list(map(self.derivatives_of, args))
        key = self._key(plan, inner, series)
        if key not in self._results:
            out = self._other_factor(plan, args, inner)
            out = super().process(plan, args) if out is None else out
            self._results[key] = out._inner, out._tangent, inner
        out = self.wrap(self._results[key][0], plan.layout)  # a handle of its own, since a rule may write to it
        out._tangent = self._results[key][1]
        return out

    def _other_factor(self, plan: Plan, args: Values, inner: Values) -> Tensor | None:
        """Of a product with 1. As a new series it would hide that the rules have come back to an op."""
        if plan.primitive is MUL or plan.primitive is MUL.on_complex:
            for factor, other in zip(inner, args[::-1]):
                if self.is_one(factor) and isinstance(other, Tensor) and other._level is self:
                    return other
        return None

    def derive(self, family: Family, plan: Plan, args: Values, derivatives: Values, out: Tensor) -> Series:
        if family is Family.GENERAL:
            found: Series = self._general(plan, args, derivatives, out)
        else:
            found = _KINDS[family](self, plan, args, derivatives, out)
        self._results[self._key(plan, args, derivatives)] = out, found, args
        return found

    def _general(self, plan: Plan, args: Values, operands: Values, out: Tensor) -> General:
        def rule(tangents: Values) -> dict[int, Any]:
            return {OUT: kinds.mapped(plan, tangents, self.lifted(args, operands), self.carrying(out, found))}

        found = General(RuleRuns(self, rule, operands), OUT, out)
        return found

    def by_rule(self, rule: ForwardRule, inputs: Values, reads: Tensors, series: Any, results: Tensors) -> Any:
        """A series for each of `results`, from those of the `inputs`. `series` has those of the other `reads`."""

        def on_series(tangents: Values) -> dict[int, Any]:
            values = {place: self.carrying(x, found.get(place) or series[place]) for place, x in reads.items()}
            return rule(values, {place: cleaned(each) for place, each in enumerate(tangents) if each is not None})

        runs = RuleRuns(self, on_series, inputs)
        found = {place: General(runs, place, y) for place, y in results.items() if y._layout.dtype.has_gradients}
        return found

    def carry_through(self, rule: ForwardRule, inputs: Values, reads: Tensors, results: Tensors) -> None:
        operands = list(map(self.derivatives_of, inputs))
        if any(operands):
            series = {place: self.derivatives_of(x) for place, x in reads.items()}
            values, outputs = (dict(zip(each, self.unwrap([*each.values()]))) for each in (reads, results))
            for place, found in self.by_rule(rule, operands, values, series, outputs).items():
                results[place]._tangent = found


class _Run(NamedTuple):
    """What a rule gave along one variable."""

    slopes: dict[int, tuple[Series, Mask | None]]  # by the place of the result; a missing one is zero
    steps: Sequence[Series]  # all that it made, if they are many
    done: set[Index]  # the derivatives that those have


class RuleRuns:
    """A first-order rule, which runs on series once for each variable. It maps tangents to those of its results."""

    def __init__(self, expansion: Expansion, rule: Callable[[Values], dict[int, Any]], operands: Values) -> None:
        self.expansion, self.rule, self.operands = expansion, rule, operands
        self._runs: dict[Index, _Run] = {}

    def _tangent(self, operand: Series | None, first: Index) -> Any:
        """Its mask holds for its derivatives too: an element that a variable does not move has none by it."""
        if operand is None or (found := operand.at(first)) is None:
            return None
        series = operand.derivative(first)
        return masked(self.expansion.carrying(series.value, series), mask_of(found), True)

    def _run(self, first: Index) -> _Run:
        expansion, slopes = self.expansion, {}
        tangents = [self._tangent(operand, first) for operand in self.operands]
        start = len(expansion.series)
        if any([each is not None for each in tangents]):
            with switched(level=expansion):
                for place, found in self.rule(tangents).items():
                    if found is not None:
                        mask = mask_of(found)
                        below = mask and known(expansion.unwrap([mask.tensor()])[0])
                        slopes[place] = expansion.series_of(cleaned(found)), below
        steps = expansion.series[start:]
        return _Run(slopes, steps if len(steps) > LONG_RULE else (), {expansion.origin})

    def derivative(self, place: int, first: Index, rest: Index) -> Coefficient:
        """Of one result: the derivative `rest` of its first derivative `first`."""
        if first not in self._runs:
            self._runs[first] = self._run(first)
        slopes, steps, done = self._runs[first]
        if place not in slopes:
            return None
        for index in up_to(rest) if steps else ():
            if index not in done:
                done.add(index)
                for step in steps:
                    step.at(index)
        series, mask = slopes[place]
        return within(series.at(rest), mask)
