"""Keeps the views of a tensor that is written in a loop from holding on to its memory.

Inside a transform a write to part of a large base can reuse the memory of the old value only if nothing else holds that
(`core/reuse.py`). Views would: `row = y[i - 1]` in the user's variable, and again in the node of `sin(row)`. So once a
base has had such a write, the views that are taken from it are only *lent*:

| when                                | a lent view                                                             |
| ----------------------------------- | ----------------------------------------------------------------------- |
| a view or a gather is taken from it | is used as it is, since those keep nothing of it but another lent view  |
| any other op reads it               | gives that op a snapshot, which costs no more than the op's own reading |
| its base is written                 | is *recalled*: it lets go of its value, which is out of date anyway     |

Invariant: the `_synced_at` of a lent view is minus the version that it has seen. So the dispatcher's usual test sends
it the slow way, and other tensors pay nothing.
"""

from __future__ import annotations

import weakref

from numtensor.core.aliases import Loans, VirtualStorage
from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.primitive import Plan
from numtensor.core.reuse import is_small_part
from numtensor.core.state import state
from numtensor.core.tape import frozen_copy
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.primitives.copies import SNAPSHOT

_RECALLED = VirtualStorage(None)


def start_lending(level: Level, base: Tensor) -> None:
    """After a write to a small part of `base`."""
    level.aliasing.loans[base._storage.version] = Loans(weakref.ref(base), [])


def recall(level: Level, base: Tensor) -> bool:
    """Before a write to `base`. It returns whether the value of `base` is still the result of the last such write."""
    version = base._storage.version
    loans = level.aliasing.loans.pop(version, None)
    if loans is None or loans.base() is not base:
        return False
    for reference in loans.views:
        view = reference()
        if view is not None and view._synced_at == -version and view._level is level and view._base is not None:
            view._synced_at = 0
            view._inner, view._tangent = _without_memory(view._inner), None
    return True


def _without_memory(value: Tensor) -> Tensor:
    """It still shows the levels and the batch dims. It has no address, so that a read of it could only raise."""
    hollow = shallow_copy(value, value._node)
    hollow._storage = _RECALLED
    if value._level is None:
        del hollow._address
    else:
        hollow._inner, hollow._tangent = _without_memory(value._inner), None
    return hollow


def was_recalled(view: Tensor) -> bool:
    return view._inner._storage is _RECALLED


def kept_current(tensor: Tensor) -> Tensor:
    """As `current`, for a caller that keeps the handle beyond a write."""
    tensor = current(tensor)
    return to_keep(tensor) if tensor._synced_at < 0 and tensor._level is state.level else tensor


def to_keep(view: Tensor) -> Tensor:
    """A handle with the value and the history that a lent view has now, which no recall will touch."""
    level, layout = view._level, view._layout
    if level is None or view._base is None or not is_small_part(layout.numel, view._base._layout):
        return frozen_copy(view)  # whoever keeps so large a part may as well pay for a copy at the next write
    plan: Plan = SNAPSHOT.plan(((layout.dtype, None), layout))
    running, state.level = state.level, level.parent  # `switched`, written out for speed
    try:
        snapshot = level.process(plan, (view,))
    finally:
        state.level = running
    snapshot._layout, snapshot._node = layout, view._node
    return snapshot
