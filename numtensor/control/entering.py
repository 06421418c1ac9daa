"""The traced forms of the public functions: the user's code is staged, and applied as a construct.

Each raises Unstageable only before it has changed anything.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.control.bodies import Body
from numtensor.control.bounded import Scan, When
from numtensor.control.eager import StepFunction, level_that_must_see_every_op
from numtensor.control.fallback import Unstageable
from numtensor.control.loops import Loop
from numtensor.control.masking import selected
from numtensor.control.unbounded import While
from numtensor.control.users_bodies import UsersBody
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import clone
from numtensor.primitives.views import zeros


def _either_way(branch: Loop, operands: Sequence[Tensor]) -> list[Tensor]:
    """A branch as plain ops, which run even if it is not taken. The masks of `where` then drop their slopes."""
    return [selected(operands[0], new, old) for new, old in zip(branch.body(*operands), operands)]


def _apply(loop: Loop, staged: UsersBody, carries: Sequence[Tensor], sequences: Sequence[Tensor] = ()) -> list[Tensor]:
    """The user's results, once the effects have happened."""
    operands = [*carries, *staged.begin_effects(), *sequences, *staged.captured()]
    is_spelt_out = isinstance(loop, When) and level_that_must_see_every_op()
    try:
        results = _either_way(loop, operands) if is_spelt_out else loop(operands)
    except Exception as error:
        if not (loop.may_raise and staged.effect_count):
            raise
        # Python meets the error again, after the writes and draws that come before it.
        raise Unstageable(f"it raised {error!r}") from error
    staged.finish_effects(results[len(carries) : loop.carries])
    return [*results[: len(carries)], *results[loop.carries :]]


def _require_no_pattern() -> None:
    if level := level_that_must_see_every_op():
        raise Unstageable(f"{level.name} must see which ops run")


def _as_when(staged: UsersBody, other: UsersBody, condition: Tensor) -> When:
    """A branch's results become carries, which keep their first values if it is not taken."""
    outputs = staged.body.outputs
    effects, results = outputs[: staged.effect_count], outputs[staged.effect_count :]
    taken = staged.new_variable(condition._layout)
    defaults = [staged.new_variable(name.layout) for name in results]
    body = Body([taken, *defaults, *staged.body.inputs], staged.body.steps, [taken, *results, *effects])
    if any(name.layout.device != condition._layout.device for name in body.inputs):
        raise Unstageable("it has tensors on another device than its condition")
    return When("cond", body, len(body.outputs), body.may_raise(), read_either_way=staged.shared_with(other))


def _kinds_of_results(staged: UsersBody) -> list[tuple[dtype, str]]:
    return [(name.layout.dtype, name.layout.device) for name in staged.body.outputs[staged.effect_count :]]


def traced_cond(condition: Tensor, run: Callable[[bool], list[Tensor]], reachable: Sequence[Any]) -> list[Tensor]:
    if_true = UsersBody("cond", lambda: run(True), reachable, repeats=False)
    if_false = UsersBody("cond", lambda: run(False), reachable, repeats=False)
    if _kinds_of_results(if_true) != _kinds_of_results(if_false):  # a number of the first has got another dtype
        if_true = UsersBody("cond", lambda: run(True), reachable, repeats=False)
    first, second = _as_when(if_true, if_false, condition), _as_when(if_false, if_true, condition)
    if any(branch.may_raise or branch.has_users_rules() for branch in (first, second)):
        _require_no_pattern()  # such a branch must not run unless it is taken
    unset = [zeros(name.layout) for name in if_true.body.outputs[if_true.effect_count :]]
    results = _apply(first, if_true, [condition, *unset])[1:]
    return _apply(second, if_false, [~condition, *results])[1:]


def traced_while(step: StepFunction, carries: Sequence[Tensor], reachable: Sequence[Any]) -> list[Tensor]:
    _require_no_pattern()
    staged = UsersBody("while_loop", step, reachable, carries)
    loop = While("while_loop", staged.body, len(carries) + staged.effect_count, staged.body.may_raise())
    return _apply(loop, staged, carries)


def traced_scan(
    step: StepFunction, carries: Sequence[Tensor], sequences: Sequence[Tensor], length: int, reverse: bool,
    reachable: Sequence[Any],
) -> list[Tensor]:  # fmt: skip
    def with_own_outputs(*given: Tensor) -> list[Tensor]:
        """An output that is a carry itself would serve as the saved history, and the user could not write to it."""
        results = step(*given)
        is_carry = [any(y is carry for carry in given[: len(carries)]) for y in results]
        return [clone(y) if place >= len(carries) and is_carry[place] else y for place, y in enumerate(results)]

    staged = UsersBody("scan", with_own_outputs, reachable, carries, sequences)
    count = len(carries) + staged.effect_count
    loop = Scan("scan", staged.body, count, staged.body.may_raise(), len(sequences), length=length, reverse=reverse)
    return _apply(loop, staged, carries, sequences)


def scan_without_steps(
    step: StepFunction, carries: Sequence[Tensor], sequences: Sequence[Tensor], reachable: Sequence[Any]
) -> list[Tensor]:
    """Eager code too stages the step then, for the shapes and the histories of the empty outputs."""
    try:
        staged = UsersBody("scan", step, reachable, carries, sequences, ever_runs=False)
        loop = Scan("scan", staged.body, len(carries) + staged.effect_count, False, len(sequences))
        results = loop([*carries, *staged.begin_effects(), *sequences, *staged.captured()])
    except Unstageable as failure:
        message = f"scan: there are no steps, so the shape of y is found by tracing f, but {failure}"
        raise RuntimeError(message) from failure.__cause__
    return [*results[: len(carries)], *results[loop.carries :]]
