"""Keeps conjugates and their originals alike, whichever is written. `core/conjugates.py` says why."""

from __future__ import annotations

from numtensor.core.conjugates import ConjugateVersion, Follower, copies_following, followers, is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.observers import effect
from numtensor.core.overlap import overlap
from numtensor.core.state import state, switched, tick
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.mutation import write
from numtensor.history.regions import after_write, alias_in, region_in, relocation_to
from numtensor.history.writes.checks import check_assignable, conjugate_refusal
from numtensor.primitives.complex import conjugate
from numtensor.primitives.views import constant, detach, expand


def write_to_original(op: str, target: Tensor, value: Operand) -> None:
    """In place of a write to `target`, which is a conjugate or an alias of one. `value` has its dtype."""
    target = current(target)
    gets_history = isinstance(value, Tensor) and has_derivatives(value)
    check_assignable(op, target, gets_history)
    copy = target if target._base is None else target._base
    is_detached = False
    while copy._original is not None and copy._original._storage is copy._storage:
        copy, is_detached = copy._original, True
    original = copy._original
    if original is None or copy._level is not state.level or (is_detached and gets_history):
        raise conjugate_refusal(op)
    follower = next((each for each in _followers_of(original) if each() is copy), None)
    if follower is None or _is_from_before_a_trace(follower):  # a replay may be given the conjugate of another tensor
        raise conjugate_refusal(op)
    original = current(original)
    original = detach(original) if is_detached else original
    layout = target._layout
    value = expand(value, layout.shape) if isinstance(value, Tensor) else constant(value, layout)
    relocation = relocation_to(target._address, layout, copy)
    is_alike = follower.layout.has_strides(original._layout.strides)
    if is_alike and layout.dtype is follower.layout.dtype and region_in(relocation) is not None:
        place = relocation_to(original._address + target._address - copy._address, layout, original)
        write(op, alias_in(original, place, layout.dtype), conjugate(value))
    else:  # by way of all the elements
        values = conjugate(original)
        changed = after_write(values, values._address + target._address - copy._address, layout, value)
        write(op, original, conjugate(changed))


def _is_from_before_a_trace(follower: Follower) -> bool:
    return any(each.traces and id(each) not in follower.observer_ids for each in state.observers)


def follow_write(target: Tensor) -> None:
    """After a write to `target`."""
    has_earlier = False
    for follower in _followers_of(target):
        if _is_from_before_a_trace(follower) and not state.level:
            has_earlier = True
        else:
            _update(follower, target)
    if has_earlier:
        write_to_the_original_of_an_earlier_conj(target)


@effect
def write_to_the_original_of_an_earlier_conj(target: Tensor) -> None:
    """For conjugates from before a trace began, which a replay may or may not find alive."""
    follow_write(target)


def _followers_of(target: Tensor) -> list[Follower]:
    return list(followers.get(id(target._storage), {}).copy().values())


def _update(follower: Follower, target: Tensor) -> None:
    copy, level = follower(), state.level
    if copy is None or copy._original is None or not is_conjugate(copy):
        return
    storage, original = copy._storage, copy._original
    if original._storage is not target._storage:  # `.data = ...` has given the handle other memory
        return
    if copy._level is not level:
        if level is not None and (copy._level is None or copy._level in level.chain):
            # It is from further out, and follows the write-back. Until then, a version makes `synchronize` refuse it.
            for each in (copy, *copies_following(id(storage))):
                each._storage.version = ConjugateVersion(tick())
        return
    if level is None and not overlap(target._address, target._layout, original._address, original._layout):
        return
    is_recorded = state.grad_enabled and follower.is_recorded and has_derivatives(original)
    with switched(grad_enabled=is_recorded):
        if copy._layout is not follower.layout:
            copy = alias_in(copy, relocation_to(copy._address, follower.layout, copy), follower.layout.dtype)
        copy, original = _written_parts(copy, current(original), target)
        values = conjugate(original)
        try:
            storage.version = int(storage.version)  # which lets the write through
            write("a write to the original of conj", copy, values, is_temporary=True)
        finally:
            storage.version = ConjugateVersion(storage.version)


def _written_parts(copy: Tensor, original: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Just the elements of `target` in both, where those are easy to tell. So n writes of one row each cost O(n)."""
    own = original._layout
    if state.level is None and target._layout.dtype is own.dtype and target._layout.numel < own.numel:
        relocation = relocation_to(target._address, target._layout, original)
        if copy._layout.has_strides(own.strides) and region_in(relocation) is not None:
            return alias_in(copy, relocation, own.dtype), alias_in(original, relocation, own.dtype)
    return copy, original
