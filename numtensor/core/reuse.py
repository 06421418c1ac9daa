"""A write that is computed out of place may take the memory of the old value, if nothing else can still read that.

Inside a transform, and in a backward pass that is itself recorded, `y[i] = v` is `y = put(y, v, region)`. To every
level and every tape that is a pure function, and a copy of all of `y` would make a loop of such writes quadratic. But
the caller is about to let go of the old `y`. If nothing else holds that, nobody can tell a copy from the original:

    with reusing(y):
        new = put(y, v, region)  # wherever this reaches plain tensors, it writes just the region
    rebind(y, new)

Invariant: memory is reused only if Python's reference counts show that the way from the caller is the only way to it.
So a saved value, a view, a NumPy array or a trace that holds the old value costs one copy, and never a wrong number.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from numtensor.base.interrupts import AtomicBlock
from numtensor.base.layout import Layout
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.observers import observed
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor, handle

if TYPE_CHECKING:
    from numtensor.core.primitive import Plan

MIN_BYTES = 1 << 15  # a smaller tensor is copied sooner than its holders are counted
MIN_PARTS = 4  # a copy of a tensor costs little more than work on so large a part of it


def is_large(whole: Layout) -> bool:
    """Whether it pays to avoid copies of a tensor of the running level, which may stand for many samples."""
    nbytes = whole.nbytes
    for level in state.level.chain if state.level else ():
        if level.is_symbolic:  # its tensors have no memory
            return False
        nbytes *= getattr(level, "size", 1)
    return nbytes >= MIN_BYTES


def is_small_part(count: int, whole: Layout) -> bool:
    """Whether work on so many elements must not cost a copy of the whole."""
    return MIN_PARTS * count <= whole.numel and is_large(whole)


def _counted(objects: list[Any]) -> Iterator[tuple[int, Any]]:
    return zip(list(map(sys.getrefcount, objects)), objects)


def _parts(owner: Any) -> list[Any]:
    """A tangent is whatever its level has chosen, so it is searched as the garbage collector would search it."""
    return [owner._inner, owner._tangent] if isinstance(owner, Tensor) else gc.get_referents(owner)


def _count_of_one_holder() -> int:
    holder = [object()]
    return next(_counted(_parts(holder)))[0]


_ONE_HOLDER = _count_of_one_holder()


def _has_memory_to_itself(plain: Tensor) -> bool:
    others = 0
    for observer in state.observers if observed else ():
        count = observer.references_to(plain._storage)
        if count is None:
            return False
        others += count
    ((count, storage),) = _counted([plain._storage])
    return count == _ONE_HOLDER + others and plain._base is None and not storage.sharing


def reusing(owner: Any) -> AtomicBlock:
    """A block for one write, after which `owner` lets go of its value. It is a level's tensor, or a list.

    That value must be the result of an earlier write, so that all its memory is numtensor's own.
    """
    spare = set()
    owners = [owner]
    for each in owners:  # the list grows on the way
        for count, part in _counted(_parts(each)):
            if count != _ONE_HOLDER:
                continue
            if not isinstance(part, Tensor) or part._level is not None:
                owners.append(part)
            elif _has_memory_to_itself(part):
                spare.add(id(part))
    return switched(spare=spare)


def written_in_place(plan: Plan, args: Sequence[Any]) -> Tensor | None:
    """The result of a primitive that `writes`, if the memory of its target is spare."""
    position = plan.primitive.target(plan)
    if position is None:
        return None
    target = args[position]
    if id(target) not in state.spare or not target._layout.has_strides(plan.layout.strides):
        return None
    state.spare.remove(id(target))
    if watched:
        catch_up(args)
    for observer in state.observers:
        observer.starts()
    plan.primitive.run_in_place(plan, args)
    return handle(plan.layout, target._storage, target._address)


def has_reused(plan: Plan, args: Sequence[Any], out: Tensor) -> bool:
    """For an observer: whether a plain result has taken the memory of an operand."""
    position = plan.primitive.target(plan) if plan.primitive.writes else None
    return position is not None and args[position]._storage is out._storage
