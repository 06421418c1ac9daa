"""Branches and loops on flat lists of tensors, by Python's `if`, `while` and `for`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from numtensor.control.masking import holds_for_any, mapping_levels, only_if
from numtensor.control.trees import own_copy
from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.subclasses import in_class_of
from numtensor.operations.joining import stack

# Gives the new carries and then the step's outputs, from the carries and then a row of each sequence.
StepFunction = Callable[..., list[Tensor]]


def _handed_on(new: Sequence[Tensor], old: Sequence[Tensor]) -> list[Tensor]:
    """Each carry is the loop's own, so a step may write to it. One that a step returns as it got it needs no copy."""
    return [x if x is before else own_copy(x) for x, before in zip(new, old)]


def is_traced() -> bool:
    """Whether a trace is running that must fit any condition, so that these forms will not do."""
    return any(observer.traces for observer in state.observers)


def level_that_must_see_every_op() -> Level | None:
    return next((level for level in (state.level.chain if state.level else ()) if level.must_see_every_op), None)


def run_when(step: Callable[[], list[Tensor]], carries: Sequence[Tensor]) -> list[Tensor]:
    """One step, if the first carry holds."""
    active = current(carries[0])
    if not holds_for_any(active):
        return list(map(own_copy, carries))
    return only_if("cond", active, step, carries) if mapping_levels(active) else list(map(own_copy, step()))


def run_while(step: StepFunction, carries: Sequence[Tensor]) -> list[Tensor]:
    """Python's loop. The first carry says whether to go on."""
    carries = list(map(own_copy, carries))
    while holds_for_any(active := current(carries[0])):
        if mapping_levels(active) and holds_for_any(~active):
            # The step's writes to its carries do no harm here, since they reach only the active samples.
            carries = only_if("while_loop", active, partial(step, *carries), carries)
        else:
            carries = _handed_on(step(*carries), carries)
    return carries


def run_scan(
    step: StepFunction, carries: Sequence[Tensor], sequences: Sequence[Tensor], length: int, reverse: bool
) -> list[Tensor]:
    """Python's loop, for at least one step. It gives the last carries, and then the stacked outputs."""
    carries = list(map(own_copy, carries))
    outputs = []
    for index in reversed(range(length)) if reverse else range(length):
        results = step(*carries, *[x[index] for x in sequences])
        outputs.append(list(map(own_copy, results[len(carries) :])))
        carries = _handed_on(results, carries)
    if reverse:
        outputs.reverse()
    return [*carries, *(in_class_of(rows[0], stack(rows)) for rows in zip(*outputs))]
