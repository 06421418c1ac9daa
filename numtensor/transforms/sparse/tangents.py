"""Forward mode over a recording. The function does not run again, so its effects and its random draws happen once.

The recording's level must be among `state.levels_in_backward` meanwhile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.dispatch import current
from numtensor.core.primitive import Values
from numtensor.core.state import switched
from numtensor.core.tape import NOTHING, Node
from numtensor.core.tensor import Tensor, handle
from numtensor.history.masks import rules
from numtensor.history.masks.masked import cleaned
from numtensor.history.saved import saved_values
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.markers import RuleCall, RuleOutput
from numtensor.primitives.views import expand, with_sample_rank, zeros
from numtensor.primitives.writes import OVERWRITE
from numtensor.transforms.forward import fitted
from numtensor.transforms.sparse.recording import SAVES_ENOUGH, Recording, Structure, last_uses
from numtensor.transforms.vmap import BatchLevel

Tangents = dict[int, Any]  # by source


class Sweep(NamedTuple):
    """Some steps of a structure, in order."""

    numbers: list[int]
    last_uses: list[list[int]]  # for each of them

    @staticmethod
    def over(structure: Structure, numbers: list[int], kept: Iterable[int | None]) -> Sweep:
        """The tangents of the sources in `kept` are wanted afterwards."""
        return Sweep(numbers, last_uses([structure.steps[number] for number in numbers], kept))

    def run(self, recording: Recording, found: Tangents, is_stacked: bool = False) -> None:
        """Adds to `found`, and drops what is no longer needed. A source that it lacks has the tangent zero.

        If it `is_stacked`, the steps are pointwise, and no vmap runs: each tangent has the passes along a first dim.
        """
        rule = _stacked_tangent if is_stacked else _tangent
        steps, first = recording.structure.steps, len(recording.inputs)
        for number, finished in zip(self.numbers, self.last_uses):
            tangents = list(map(found.get, steps[number].sources))  # type: ignore[arg-type]
            if any([tangent is not None for tangent in tangents]):
                found[first + number] = rule(recording, recording.nodes[number], tangents)
            for source in finished:
                found.pop(source, None)


def of_results(structure: Structure, found: Tangents) -> list[Tensor]:
    results = [None if source is None else cleaned(found.get(source)) for source in structure.results]
    return [zeros(layout) if each is None else each for each, layout in zip(results, structure.outputs)]


class FixedPart:
    """The steps whose tangents follow from the seeds and from Python numbers alone, as those of a linear stencil do.

    Later calls with the same numbers take these tangents as they are, and sweep only the `rest`.
    """

    def __init__(self, recording: Recording) -> None:
        structure, first = recording.structure, len(recording.inputs)
        fixed: set[int | None] = {None, *range(first)}
        own, others = [], []
        for number, (step, node) in enumerate(zip(structure.steps, recording.nodes)):
            if fixed.issuperset(step.sources) and isinstance(step.primitive, SAVES_ENOUGH) and _saves_no_tensor(node):
                fixed.add(first + number)
                own.append(number)
            else:
                others.append(number)
        read_later = {source for number in others for source in structure.steps[number].sources}
        border = fixed & read_later.union(structure.results) - {None}
        layouts = [*structure.inputs, *(step.layout for step in structure.steps)]
        self.border = {source: layouts[source] for source in border if source is not None}
        self.own = Sweep.over(structure, own, border)
        self.rest = Sweep.over(structure, others, structure.results)
        self._is_rest_pointwise = all(isinstance(structure.steps[number].primitive, Pointwise) for number in others)
        self._with_numbers = [number for number in own if recording.nodes[number].saved]
        self._last: tuple[list[Any] | None, dict[int, Tensor]] = None, {}

    def _numbers(self, recording: Recording) -> list[Any]:
        return [recording.nodes[number].saved for number in self._with_numbers]

    def tangents(self, recording: Recording, level: BatchLevel, seeds: Callable[[], Tangents]) -> Tangents:
        """Those on the border. `level` is running, and no other."""
        numbers, stacks = self._last
        if numbers != self._numbers(recording):
            found = seeds()
            self.own.run(recording, found)
            present = [source for source in self.border if found.get(source) is not None]
            stacks = {source: stacked(level, cleaned(found[source])) for source in present}
            self._last = self._numbers(recording), stacks
        return {source: level.wrap(stack, self.border[source].dense()) for source, stack in stacks.items()}

    def stacked_results(self, recording: Recording) -> list[Tensor] | None:
        """A short cut for a stencil plus local terms, if the border is at hand: pointwise rules need no vmap."""
        numbers, stacks = self._last
        if not self._is_rest_pointwise or numbers != self._numbers(recording):
            return None
        found: dict[Any, Any] = dict(stacks)
        self.rest.run(recording, found, is_stacked=True)
        results = [found[source] for source in recording.structure.results if found.get(source) is not None]
        return results if len(results) == len(recording.outputs) else None


def stacked(level: BatchLevel, tensor: Tensor) -> Tensor:
    """One level down, with the passes along a first dim."""
    with switched(level=level.parent):
        return expand(level.counterpart(tensor), (level.size, *tensor._layout.shape))


def _saves_no_tensor(node: Node) -> bool:
    """What has been freed, or left to be computed again, may have been a tensor."""
    return isinstance(node.saved, (tuple, list)) and not any(isinstance(each, Tensor) for each in node.saved)


def _tangent(recording: Recording, node: Node, tangents: Values) -> Any:
    plan: Any = node.plan
    primitive = plan.primitive
    if primitive is OVERWRITE:  # as in reverse mode, a write that no tape has seen leaves the derivative as it was
        return tangents[0]
    if isinstance(primitive, RuleCall):
        return _through_rule(node, tangents)
    if isinstance(primitive, RuleOutput):
        tangent = tangents[0].get(plan.params)
    else:
        *operands, result = _values(recording, node)
        tangent = rules.push_forward(plan, tangents, operands, result)
    return None if tangent is None else fitted(tangent, node.layout)


def _stacked_tangent(recording: Recording, node: Node, tangents: Values) -> Tensor | None:
    plan: Any = node.plan
    *operands, result = _values(recording, node)
    tangents = [None if each is None else with_sample_rank(each, node.layout.ndim) for each in tangents]
    tangent = plan.primitive.jvp(plan, tangents, operands, result)
    if tangent is None:
        return None
    passes = next(each for each in tangents if each is not None)._layout.shape[0]
    return expand(cast(tangent, node.layout.dtype), (passes, *node.layout.shape))


def _values(recording: Recording, node: Node) -> Values:
    """The operands and the result, one level down. One that the rule will not read may be a mere layout."""
    plan: Any = node.plan
    saved = None if node.saved is NOTHING else saved_values(node, False)  # which raises if they were overwritten
    if not isinstance(plan.primitive, SAVES_ENOUGH):
        call = recording.level.call_of(node)
        return *call.operands, call.result
    kinds = (*plan.operands, node.layout)
    if saved is None:
        return list(map(_unread, kinds))
    return [_unread(kind) if value is None else value for value, kind in zip(saved, kinds)]


def _unread(kind: Any) -> Any:
    """A tensor without a storage, on which any op raises, or a number."""
    if type(kind) is not Layout:
        return 0
    if kind.dtype.is_half:  # a pointwise rule widens all its values first
        return zeros(kind)
    return handle(kind, None, 0)


def _through_rule(node: Node, tangents: Values) -> dict[int, Tensor]:
    """The tangents of all results of a Function, by their places."""
    *saved, (held, _), _ = saved_values(node, False)
    values = {place: value for place, value in enumerate(saved) if value is not None} | held
    given = {place: cleaned(tangent) for place, tangent in enumerate(tangents) if tangent is not None}
    rule = node.plan.primitive.rule  # type: ignore[union-attr]
    return rule.jvp({place: current(value) for place, value in values.items()}, given)
