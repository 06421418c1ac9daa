"""A gradient takes a further term in its own memory, if nothing else can read that.

As in `core/reuse.py`, Python's reference counts show it. A gradient that a rule has also handed to another operand has
a second holder. So has one that a hook has kept, a view, and the user's own seed. The sum then gets new memory.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Borrowed
from numtensor.primitives.pointwise import ADD


def _count_of_one_holder() -> int:
    holder = [object()]
    held = holder[0]
    return getrefcount(held)


_ONE_HOLDER = _count_of_one_holder()


def added_in_place(gradients: dict[Any, Any], key: Any, term: Any) -> bool:
    """Whether `gradients[key]` could take `term`. It is for a pass that nothing records, transforms or observes."""
    total = gradients[key]
    if type(total) is not Tensor or type(term) is not Tensor or getrefcount(total) != _ONE_HOLDER:
        return False
    if total._node is not None or total._level is not None or term._level is not None:
        return False
    storage = total._storage
    if getrefcount(storage) != _ONE_HOLDER or storage.version or storage.sharing or type(storage) is Borrowed:
        return False
    plan = ADD.plans.get((None, total._layout, term._layout))
    if plan is None or plan.run is None or plan.layout is not total._layout:
        return False
    plan.run(total._address, total._address, term._address)
    return True
