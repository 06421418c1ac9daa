"""Notices when a program counts on a dual tensor to follow a write to its primal or its tangent.

In PyTorch those share its memory, and here they are copies. Such a write is often harmless, as when a loop refills one
direction for each new dual. So it only marks the dual, and the error comes if that is used again.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from numtensor.base.interrupts import QuietWeakSet
from numtensor.core.overlap import overlap
from numtensor.core.tensor import Tensor


class _Parts(NamedTuple):
    dual: weakref.ref[Tensor]
    given: list[Tensor]  # to `make_dual`; often a temporary view of what is written later
    unpacked: QuietWeakSet  # weakly, since a dual may be unpacked any number of times


class Ties:
    """Those of one dual level."""

    def __init__(self) -> None:
        self._parts: dict[int, _Parts] = {}  # by the id of a dual's base, while that lives
        self._last_unpacked: tuple[Tensor, ...] = ()  # which `unpack_dual(x).tangent.data` would not keep alive
        self.outdated: dict[int, Any] = {}  # the storages of the marked duals, by id

    def _of(self, dual: Tensor) -> _Parts:
        base = dual if dual._base is None else dual._base
        if id(base) not in self._parts:
            self._parts[id(base)] = _Parts(weakref.ref(base, partial(self._parts.pop, id(base))), [], QuietWeakSet())
        return self._parts[id(base)]

    def made(self, dual: Tensor, *parts: Tensor) -> None:
        self._of(dual).given.extend(parts)

    def unpacked(self, dual: Tensor, *parts: Tensor) -> None:
        self._last_unpacked = parts
        for part in parts:
            self._of(dual).unpacked.add(part)

    def written(self, target: Tensor) -> None:
        for parts in list(self._parts.values()):
            for part in (*parts.given, *parts.unpacked.members()):
                if _share_elements(part, target) and (dual := parts.dual()) is not None:
                    self.outdated[id(dual._storage)] = dual._storage

    def check(self, values: Iterable[Any]) -> None:
        if any(isinstance(each, Tensor) and id(each._storage) in self.outdated for each in values):
            raise RuntimeError(
                "dual_level: this dual tensor has missed a write to its primal or its tangent, since make_dual and "
                "unpack_dual make copies. Call make_dual again after the write, or write to a clone()."
            )

    def clear(self) -> None:
        self._parts.clear()
        self._last_unpacked = ()
        self.outdated.clear()


def _share_elements(one: Tensor, other: Tensor) -> bool:
    return one._storage is other._storage and bool(overlap(one._address, one._layout, other._address, other._layout))
