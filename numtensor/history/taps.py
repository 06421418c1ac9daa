"""A *tap* is a tensor in the memory of another, with one more node in its history. A module's backward hooks sit there.

It is no view, because a view takes its history from its base again after each write, and would then lose that node.
It is a base of its own, and a recorded write to it or to the base that it taps is at once passed on to the other:

    y = tap of x  # y has the history tap(x)
    y[0] = 0      # y has put(tap(x), 0), and so has x
    x.mul_(2)     # x has mul(put(tap(x), 0), 2), and so has y

So a program computes the same with and without taps. Only tensors outside all transforms are tapped like this.
"""

from __future__ import annotations

from weakref import WeakValueDictionary

from numtensor.core.conjugates import is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.state import switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.aliasing import locate, set_history
from numtensor.history.regions import lies_within, region_of, taken_from
from numtensor.history.writes.recorded import record_write


def takes_recorded_writes(tensor: Tensor) -> bool:
    """Whether a write to it could be recorded, which is false of leaves and of some views."""
    tensor = current(tensor)
    if is_conjugate(tensor) or (tensor._base is not None and tensor._base_node is TAKEN_UNDER_NO_GRAD):
        return False
    base, region = locate(tensor)
    is_leaf = base._node is None or base._node.plan is None
    return not (is_leaf or region is None or tensor._layout.repeats_elements() or base._layout.repeats_elements())


def as_tap(alias: Tensor, source: Tensor) -> None:
    """Ties a new base, whose history comes from that of `source`, to the tensor whose memory it has."""
    base = locate(source)[0]
    if (further := _tapped_by(base)) is not None and _is_all_of(alias, base):
        base = further  # or a loop over an in-place module would build a chain that grows with each turn
    alias._tapped = base
    if base._taps is None:
        base._taps = WeakValueDictionary()
    base._taps[id(alias)] = alias


def _tapped_by(tap: Tensor) -> Tensor | None:
    """None, too, if either has been given other memory since."""
    base = tap._tapped
    return base if base is not None and base._storage is tap._storage and lies_within(tap, base) else None


def _is_all_of(tap: Tensor, base: Tensor) -> bool:
    return tap._layout.numel == base._layout.numel


def pass_on_write(written: Tensor) -> None:
    """After a recorded write to a base, renews the histories of all that it is tied to."""
    renewed = [written]
    while (base := _tapped_by(tap := renewed[-1])) is not None:
        if tap._layout is base._layout:
            set_history(base, tap._node)
        else:
            record_write(base, tap, region_of(tap, base), tap)
        renewed.append(base)
    on_the_way_up = set(map(id, renewed))
    with switched(observers=()):
        while renewed:
            base = renewed.pop()
            for tap in list((base._taps or {}).values()):
                if id(tap) not in on_the_way_up and _tapped_by(tap) is base:
                    set_history(tap, taken_from(base, tap, region_of(tap, base))._node)
                    renewed.append(tap)
