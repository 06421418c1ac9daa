"""Which operands of a branch or a loop the steps that it took have used; see `autograd/reaching.py`.

If that depends only on whether the body ran, the first carry tells. Otherwise, as for a branch inside a loop, the
construct runs again, and hands on *marks* with its values: for each, a bool vector of the operands that went into it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from numtensor.autograd.conditions import ALWAYS, Condition, either, narrowed
from numtensor.base import dtypes
from numtensor.compilation.constructs import control_flow
from numtensor.control.bodies import Body, results_of
from numtensor.control.staging import stage
from numtensor.core.primitive import Primitive
from numtensor.core.tensor import Tensor
from numtensor.primitives.indexing import iota
from numtensor.primitives.views import detach, zeros
from numtensor.transforms.steps import Step, TracedTensor, replay

if TYPE_CHECKING:
    from numtensor.control.loops import Loop

Sources = dict[TracedTensor, frozenset[int]]
_NONE: frozenset[int] = frozenset()


def _is_branching_loop(step: Step) -> bool:
    return step.op is control_flow and hasattr(step.args[0], "body") and step.args[0].branches


def has_branches(body: Body) -> bool:
    return any(map(_is_branching_loop, body.steps))


def _pass_on(step: Step, sources: Sources) -> None:
    """Each result that can have a gradient gets the sources of all operands."""
    if step.records and (not isinstance(step.op, Primitive) or step.op.differentiable):
        joined = _NONE.union(*(sources.get(arg, _NONE) for arg in step.args if type(arg) is TracedTensor))
        sources.update((name, joined) for name in results_of(step) if name.layout.dtype.has_gradients)


def _sources_after_one_step(body: Body) -> list[frozenset[int]]:
    """For each output, the places of the inputs that it has a derivative by."""
    sources = {name: frozenset([place]) for place, name in enumerate(body.inputs) if name.layout.dtype.has_gradients}
    for step in body.steps:
        _pass_on(step, sources)
    return [sources.get(name, _NONE) for name in body.outputs]


def _is_settled(once: Sequence[frozenset[int]]) -> bool:
    """Whether further steps leave the sources of each carry as the first one has made them."""
    return all(own == _NONE.union(*(once[each] if each < len(once) else {each} for each in own)) for own in once)


def reached_operands(
    loop: Loop, operands: Sequence[Tensor], seeds: Mapping[int, Condition], wanted: Collection[int]
) -> dict[int, Condition]:
    if loop.is_conditional and not has_branches(loop.body):
        once = _sources_after_one_step(loop.body)
        if not loop.repeats or _is_settled(once):
            return _by_first_carry(operands[0], once, seeds, wanted)
    count = iota(len(wanted), operands[0]._layout.device)
    first_marks = {place: count == index for index, place in enumerate(wanted)}
    marks = _marks_of_results(loop, list(map(detach, operands)), first_marks)
    return {
        place: either(*(narrowed(seed, marks[result][index]) for result, seed in seeds.items() if result in marks))
        for index, place in enumerate(wanted)
    }


def _by_first_carry(
    taken: Tensor, once: Sequence[frozenset[int]], seeds: Mapping[int, Condition], wanted: Collection[int]
) -> dict[int, Condition]:
    @cache
    def chosen(if_taken: Condition, if_skipped: Condition) -> Condition:
        if if_taken is ALWAYS and if_skipped is ALWAYS:
            return ALWAYS
        return either(narrowed(if_taken, taken), if_skipped and narrowed(if_skipped, ~taken))

    return {
        place: chosen(either(*(seed for result, seed in seeds.items() if place in once[result])), seeds.get(place, ()))
        for place in wanted
    }


def _marks_of_results(loop: Loop, operands: Sequence[Tensor], marks: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """From those of some operands. Both are by place, and the marks of all rows of an output are joined."""
    body, carries = loop.body, loop.carries
    layout = next(iter(marks.values()))._layout.dense(dtypes.bool)
    results = [place for place, name in enumerate(body.outputs) if name.layout.dtype.has_gradients]
    others = [place for place in marks if place >= carries]

    def step(values: list[Tensor], so_far: list[Tensor], rest: list[Tensor], fixed: list[Tensor]) -> list[Any]:
        given = {place: mark for place, mark in zip(results, so_far) if place < carries} | dict(zip(others, fixed))
        outputs, found = _run_with_marks(body, [*values, *rest], given)
        new = [found[place] if place in found else zeros(layout) for place in results]
        return [outputs[:carries], [a if place < carries else a | b for place, a, b in zip(results, new, so_far)]]

    layouts = loop.input_layouts()
    groups = layouts[:carries], [layout] * len(results), layouts[carries:], [layout] * len(others)
    marked, captured = stage(loop.op, step, *groups)
    marking = replace(loop, body=marked.pruned(keeps_checks=False), carries=carries + len(results), may_raise=False)
    first = [marks[place] if place < carries and place in marks else zeros(layout) for place in results]
    last = marking([*operands[:carries], *first, *operands[carries:], *map(marks.__getitem__, others), *captured])
    return dict(zip(results, last[carries:]))


def _run_with_marks(
    body: Body, inputs: Sequence[Tensor], given: Mapping[int, Tensor]
) -> tuple[list[Tensor], dict[int, Tensor]]:
    """The outputs, and the marks of those that have any. Marks are joined only for a construct or an output."""
    marks = list(given.values())  # which `sources` counts through
    sources = {body.inputs[place]: frozenset([index]) for index, place in enumerate(given)}
    values = dict(zip(body.inputs, inputs))

    def joined(names: Sequence[TracedTensor]) -> dict[int, Tensor]:
        found = {place: sorted(sources.get(name, _NONE)) for place, name in enumerate(names)}
        return {place: reduce(or_, [marks[index] for index in own]) for place, own in found.items() if own}

    for step in body.steps:
        replay([step], values)
        if not (step.records and _is_branching_loop(step)):
            _pass_on(step, sources)
        elif entering := joined(step.args[1:]):
            for place, mark in _marks_of_results(step.args[0], [values[x] for x in step.args[1:]], entering).items():
                sources[step.out[place]] = frozenset([len(marks)])
                marks.append(mark)
    return [values[name] for name in body.outputs], joined(body.outputs)
