"""How a construct passes through the running transforms.

Like a primitive, it goes down one level at a time. A vmap or a jvp hands down another construct, whose body is the
transformed one. Each tape gets one node, whose backward pass is a construct too. So all derivatives are native.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from numtensor.autograd.conditions import Condition
from numtensor.autograd.custom import Rule, Tensors, attach, record_rule
from numtensor.base.layout import Layout
from numtensor.compilation.assembling import ConstructKernel
from numtensor.compilation.constructs import Construct, control_flow
from numtensor.control.fallback import Unstageable, staged_or_in_python
from numtensor.control.masking import MaskLevel
from numtensor.core.dispatch import current
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.level import Level
from numtensor.core.primitive import Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor, allocate
from numtensor.kernels.backend import Run
from numtensor.primitives.copies import clone
from numtensor.primitives.views import detach
from numtensor.transforms.forward import RecordedTangentLevel, TangentLevel, push_forward
from numtensor.transforms.reverse import GradLevel, Tape
from numtensor.transforms.taylor.taylor_level import Derivatives, TaylorLevel
from numtensor.transforms.vmap import BatchLevel

Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]
Gradients = dict[int, Any]  # by place, each a tensor or a `Masked` one


def pulled_back_through(
    op: str, function: Function, operands: Sequence[Tensor], seeds: Gradients, wanted: Collection[int]
) -> Tensors:
    """Reverse mode for a function of a list: the gradients of the operands that are wanted."""

    def seeded(tracked: Tensors) -> list[Tensor]:
        results = function([tracked.get(place, x) for place, x in enumerate(operands)])
        return [results[place] for place in seeds]

    tape = Tape(op, seeded, ({place: operands[place] for place in wanted},), False)
    return tape.pull_back(list(seeds.values()), False, state.grad_enabled)[0]


def pushed_forward_through(
    level: TangentLevel, function: Function, operands: Sequence[Tensor], tangents: Tensors, asked: Collection[int]
) -> tuple[Tensors, Tensors]:
    """Forward mode for a function of a list: the results that are asked for, and their tangents."""

    def chosen(moving: Tensors) -> Tensors:
        results = function([moving.get(place, x) for place, x in enumerate(operands)])
        return {place: results[place] for place in asked}

    primals = ({place: operands[place] for place in tangents},)
    return push_forward(level, chosen, primals, list(tangents.values()), False, False)[:2]


def _is_tracked(x: Tensor) -> bool:
    return x._node is not None


class Transformable(Construct):
    """A construct with rules for the transforms. A rule may raise Unstageable, if it must trace a user's rule."""

    op: str  # the public function that it comes from
    _kernels: dict[tuple[Layout, ...], Run]

    def in_python(self, operands: Sequence[Tensor]) -> list[Tensor]:
        """The results by Python's `if` and loops, and the primitives of the body."""
        raise NotImplementedError

    def dependent_results(self, places: Collection[int]) -> set[int]:
        """The places of the results that require a gradient if the operands at these places do."""
        raise NotImplementedError

    @property
    def branches(self) -> bool:
        """Whether values decide which operands it uses."""
        return False

    def reaches(
        self, operands: Sequence[Tensor], seeds: Mapping[int, Condition], wanted: Collection[int]
    ) -> dict[int, Condition]:
        """As for a `Rule`, if it `branches`."""
        raise NotImplementedError

    def unused_if_skipped(self) -> list[int]:
        """The places of operands that nothing uses unless the first one holds."""
        return []

    def with_history(self) -> Transformable:
        """One with further results that its backward pass would otherwise have to compute again."""
        return self

    def history_places(self) -> dict[int, int]:
        """The places of those results, each by that of the carry whose values it has."""
        return {}

    def batched(self, operands: Sequence[Tensor], mapped: Collection[int], size: int) -> list[Tensor]:
        """The operands at `mapped` have a batch dim in front, and so has each result that needs one."""
        raise NotImplementedError

    def pushed_forward(
        self, kind: type[TangentLevel], operands: Sequence[Tensor], tangents: Tensors
    ) -> tuple[list[Tensor], Tensors]:
        """The results and their tangents."""
        raise NotImplementedError

    def expanded(
        self, level: TaylorLevel, operands: Sequence[Tensor], derivatives: Sequence[Derivatives | None]
    ) -> tuple[list[Tensor], dict[int, Derivatives]] | None:
        """The results and their higher derivatives, or None if those are left to the first-order rule."""
        return None

    def pulled_back(
        self, operands: Sequence[Tensor], history: Tensors, seeds: Gradients, wanted: Collection[int]
    ) -> Tensors:
        raise NotImplementedError

    def kernel(self, operands: Sequence[Layout]) -> Run:
        kernels = vars(self).setdefault("_kernels", {})
        key = tuple(operands)
        if key not in kernels:
            kernels[key] = ConstructKernel(self, key)
        return kernels[key]

    def __call__(self, operands: Sequence[Tensor]) -> list[Tensor]:
        operands = list(map(current, operands))
        if len({x._layout.device for x in operands}) > 1:
            raise Unstageable("it has tensors on more than one device")
        if not operands:  # so it has no carry, and its outputs are constants
            return self.in_python(operands)
        if state.level is not None:
            return list(self.perform(operands))
        construct = self
        if state.grad_enabled and any(map(_is_tracked, operands)):
            construct = self.with_history()
            # Its node saves every operand. Eager code saves fewer, and lets the user write to the others afterwards.
            operands = [x if x._node is not None and x._node.plan is None else clone(x) for x in operands]
        try:
            return list(control_flow(construct, *operands)[: len(self.layouts)])
        except Exception:
            for observer in state.observers:
                observer.failed()
            raise

    def perform(self, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        level = state.level
        operands = list(map(current, operands))
        if level is None:
            if watched:
                catch_up(operands)
            results = list(map(allocate, self.layouts))
            self.kernel([x._layout for x in operands])(*[x._address for x in (*results, *operands)])
            return tuple(self._recorded(operands, results))
        if level.is_symbolic:
            return tuple(self._recorded(operands, level.note_effect(control_flow, (self, *operands), self.layouts)))
        needs_history = level.runs_own_backward and state.grad_enabled and any(map(_is_tracked, operands))
        construct = self.with_history() if needs_history else self
        results = staged_or_in_python(
            self.op, lambda: construct._through(level, operands), lambda: self.in_python(operands)
        )
        return tuple(results[: len(self.layouts)])

    def _recorded(self, operands: Sequence[Tensor], results: list[Tensor]) -> list[Tensor]:
        """Gives them a node on the running level's tape."""
        tracked = [place for place, x in enumerate(operands) if x._node is not None]
        if state.grad_enabled and tracked:
            rule = _ConstructRule(self, len(operands), self.dependent_results(tracked))
            everything = [*operands, *results]
            record_rule(rule, everything, {place: everything[place] for place in rule.outputs})
        return results

    def _through(self, level: Level, operands: Sequence[Tensor]) -> list[Tensor]:
        kind = type(level)
        if type(level) is TaylorLevel and (expanded := self._through_taylor(level, operands)) is not None:
            return expanded
        if kind not in (Level, GradLevel, MaskLevel, BatchLevel, TangentLevel, RecordedTangentLevel):
            return self._through_any(level, operands)
        inner = level.unwrap(operands)
        mapped = [place for place, x in enumerate(operands) if level.is_batched(x)]
        found: Tensors = {}
        with switched(level=level.parent):
            if isinstance(level, BatchLevel) and mapped:
                values = self.batched(inner, mapped, level.size)
            elif isinstance(level, TangentLevel) and (tangents := _tangents_at(level, operands)):
                values, found = self.pushed_forward(type(level), inner, tangents)
            else:
                values = self(inner)
        results = [level.wrap(value, layout) for value, layout in zip(values, self.layouts)]
        for place, tangent in found.items():
            results[place]._tangent = tangent
        return self._recorded(operands, results)

    def _through_taylor(self, level: TaylorLevel, operands: Sequence[Tensor]) -> list[Tensor] | None:
        with switched(level=level.parent):
            found = self.expanded(level, level.unwrap(operands), list(map(level.derivatives_of, operands)))
        if found is None:
            return None
        results = list(map(level.wrap, found[0], self.layouts))
        for place, derivatives in found[1].items():
            results[place]._tangent = derivatives
        return self._recorded(operands, results)

    def _through_any(self, level: Level, operands: Sequence[Tensor]) -> list[Tensor]:
        """A level that knows no constructs, such as `laplacian`, gets the values, and the rule as for a Function."""
        inner = level.unwrap([detach(x) for x in operands])
        with switched(level=level.parent):
            values = self(inner)
        everything = [*operands, *map(level.wrap, values, self.layouts)]
        floats = [place for place, layout in enumerate(self.layouts) if layout.dtype.has_gradients]
        rule = _ConstructRule(self, len(operands), floats)
        for place, result in zip(rule.outputs, attach(rule, *everything) if floats else ()):
            everything[place] = result
        return everything[len(operands) :]


def _tangents_at(level: TangentLevel, operands: Sequence[Tensor]) -> Tensors:
    tangents = level.tangents(operands) if level.carries_tangents() else []
    return {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}


class _ConstructRule(Rule):
    """Its operands are the construct's, and then its results."""

    takes_masks = True

    def __init__(self, construct: Transformable, count: int, differentiable: Collection[int]) -> None:
        self.construct = construct
        self.name = construct.op
        self.inputs = count
        self.branches = construct.branches
        self.outputs = [count + place for place in sorted(differentiable)]
        self._history = {carry: count + place for carry, place in construct.history_places().items()}
        self.saves = {*range(count), *self._history.values()}

    def reaches(self, inputs: Values, seeds: Mapping[int, Condition], wanted: Collection[int]) -> dict[int, Condition]:
        by_result = {place - self.inputs: seed for place, seed in sorted(seeds.items())}
        find = partial(self.construct.reaches, inputs, by_result, sorted(wanted))
        return staged_or_in_python(self.name, find, find)

    def used_only_if(self, values: Tensors) -> Tensors:
        return dict.fromkeys(self.construct.unused_if_skipped(), values[0])

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        construct = self.construct
        operands = [values[place] for place in range(self.inputs)]
        history = {carry: values[place] for carry, place in self._history.items()}
        seeds = {place - self.inputs: g for place, g in sorted(grads.items())}
        return staged_or_in_python(
            self.name,
            lambda: construct.pulled_back(operands, history, seeds, sorted(wanted)),
            lambda: pulled_back_through(self.name, construct.in_python, operands, seeds, wanted),
        )

    def jvp(self, values: Tensors, tangents: Tensors) -> Tensors:
        operands = [values[place] for place in range(self.inputs)]
        asked = [place - self.inputs for place in self.outputs]
        found = pushed_forward_through(TangentLevel("jvp"), self.construct, operands, tangents, asked)[1]
        return {self.inputs + place: tangent for place, tangent in found.items()}
