"""What a running transform knows about aliases, which are tensors that share memory.

Inside a transform no memory is written. A write computes the new value of the target's base out of place, and rebinds
the base's handle to it. That is what lets vmap and jvp treat a write as one more op. But eager code would see the write
through every alias of the target, so the records here say who else must learn of it:

| the alias is                             | for example       | it learns of the write                       |
| ---------------------------------------- | ----------------- | -------------------------------------------- |
| a view of the base                       | `y[0]`            | by being taken from the base again           |
| another base over the same storage       | `y.detach()`      | by replaying the storage's `WriteLog`        |
| a tensor from outside, read inside       | a captured tensor | through a `Proxy`, which replays that log    |
| a tensor from outside, read afterwards   | an argument       | by a `PendingWriteBack`, when the level ends |
| a copy that stands for a view under vmap | `y[batched_int]`  | from its `hooks.ViewLink`                    |

The first three happen only when the alias is next read. `history/writes/functional.py` fills these records,
`history/aliasing.py` reads them, and `transforms/write_back.py` empties them.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numtensor.base.layout import Layout
    from numtensor.core.hooks import ViewLink
    from numtensor.core.level import Level
    from numtensor.core.sharing import Fingerprint
    from numtensor.core.tensor import Tensor


class AliasInfo(NamedTuple):
    """How a level has tied one of its tensors to others. Nearly all tensors have `NO_ALIAS_INFO`.

    The tensor holds this record, since a tensor that the user's function stores somewhere outlives its level.

    A tensor with a `source` is a *stand-in*: the level's handle for a tensor one level down, be it an input or a proxy.
    It has the source's storage and address, which is how overlaps with other tensors from outside are found.

    Only a base is ever written back, and it must have all of the memory. So a detached alias of memory from outside,
    which is a base of its own and may be just a part, names the whole. After `d = x[0].detach(); d.zero_()` on an input
    `x`, `d` is `detached_from` `x`. It is `x` that replays the write, and then is written back.
    """

    source: Tensor | None = None
    batch_stride: int | None = None  # of a batched input of vmap: the elements from one sample to the next
    detached_from: Tensor | None = None  # set only if the memory is from outside, or linked
    is_linked: bool = False  # it is the copy of a `ViewLink`


NO_ALIAS_INFO = AliasInfo()


class LoggedWrite(NamedTuple):
    """One write inside a transform. It names its place by address, which means the same to every alias."""

    time: int
    address: int
    layout: Layout
    batch_stride: int | None  # in bytes, if the target is a sample of a vmap's input
    value: Tensor
    # The `outermost_base` of the target. Only aliases with the same one share its history, and get the derivatives of
    # `value`; a detached alias gets the numbers alone. It is weak, since that base may hold the log.
    outermost_base: weakref.ref[Tensor]
    recorded: bool  # grad mode was on


class WriteLog:
    """The writes of one level to one storage, oldest first.

    Invariant: a base that was up to date at some time is up to date again once it has replayed the writes `since` then.

        y = x * 2
        d = y.detach()  # a second base, so the storage starts a log
        y[0] = 1        # y is rebound at once, and the write is logged
        d.sum()         # d is older than its storage, and first replays the write

    A write takes the place of an earlier one to the same elements with the same history, which it would hide anyway.
    So a loop that overwrites one buffer keeps one entry.
    """

    __slots__ = ("_writes",)

    def __init__(self) -> None:
        self._writes: dict[tuple[int, Layout, int, bool], LoggedWrite] = {}

    def add(self, write: LoggedWrite) -> None:
        key = write.address, write.layout, id(write.outermost_base()), write.recorded
        self._writes.pop(key, None)  # so that the new entry goes to the end
        self._writes[key] = write

    def discard(self, address: int, layout: Layout, outermost_base: Tensor, recorded: bool) -> None:
        """Lets go of the entry that a coming write will take the place of."""
        self._writes.pop((address, layout, id(outermost_base), recorded), None)

    def since(self, time: int) -> list[LoggedWrite]:
        missed = []
        for write in reversed(self._writes.values()):
            if write.time <= time:
                break
            missed.append(write)
        return missed[::-1]


class VirtualStorage:
    """The storage of a tensor that was made inside a transform. It has no memory, and addresses in it start at 0.

    It gives aliases something to share: the `version`, by which they notice a write. Most such storages have one base,
    whose views need no log since they can be taken again. So the log starts only with the second base.
    """

    __slots__ = ("first_base", "level", "log", "version")
    first_base: weakref.ref[Tensor]  # set only with the log; all later bases lie within it
    sharing = None  # no other library can reach it

    def __init__(self, level: Level | None) -> None:
        self.level = level
        self.version = 0
        self.log: WriteLog | None = None

    def start_log(self, first_base: Tensor) -> None:
        if self.log is None:
            self.log = WriteLog()
            self.first_base = weakref.ref(first_base)


class Proxy(NamedTuple):
    """A stand-in for a tensor that the function did not get from the level, such as one that it captured."""

    outside: Tensor  # held so that its id stays its own
    stand_in: Tensor


class PendingWriteBack(NamedTuple):
    """A stand-in whose final value its source must get."""

    stand_in: Tensor
    recorded: bool  # some write to it belongs in the history of the source
    op: str  # the latest that wrote to it, for error messages
    fingerprint: Fingerprint | None  # of the source at the first write, if NumPy can write to it too


class Loans(NamedTuple):
    """The views that were taken of a base since a write to a small part of it. See `history/lent_views.py`."""

    base: weakref.ref[Tensor]
    views: list[weakref.ref[Tensor]]


class AliasingState:
    """What one running level has done to the world outside it. It is dropped when the level ends.

    Invariant: while a level runs, it leaves the values of tensors from outside as they were. Once it has written to a
    storage from outside, that storage is in `logs`, and from then on every outside tensor over it is read through its
    entry in `proxies`.

        buffer = torch.zeros(2)

        def f(x):
            buffer[0] = 1              # logged, and the proxy of `buffer` is rebound; the memory still holds zeros
            return (x * buffer).sum()  # reads the proxy

        grad(f)(x)                     # on exit, `buffer.copy_(proxy)` runs one level down
    """

    __slots__ = ("_storages", "grad_holders", "links", "loans", "logs", "proxies", "write_backs")

    def __init__(self) -> None:
        self.logs: dict[int, WriteLog] = {}  # by the id of the storage
        self._storages: list[Any] = []  # those of `logs`, so that their ids stay their own
        self.proxies: dict[int, Proxy] = {}  # by the id of the tensor from outside
        self.write_backs: dict[int, PendingWriteBack] = {}  # by the id of the stand-in
        self.grad_holders: list[Tensor] = []  # tensors from outside whose `.grad` was set to one of this level
        self.links: list[ViewLink] = []
        self.loans: dict[int, Loans] = {}  # by the version that the write gave

    def start_log(self, storage: Any) -> None:
        """Before the first write to a storage from outside."""
        self._storages.append(storage)
        self.logs[id(storage)] = WriteLog()

    def lend(self, view: Tensor) -> None:
        """Makes an up-to-date view of this level a lent one, if its base, or the proxy of that, lends its views."""
        loans, base = self.loans.get(view._synced_at), view._base
        if loans is not None and base is not None and (base is loans.base() or base._level is not view._level):
            view._synced_at = -view._synced_at
            loans.views.append(weakref.ref(view))

    def schedule_write_back(self, op: str, stand_in: Tensor, recorded: bool, fingerprint: Fingerprint | None) -> None:
        earlier = self.write_backs.get(id(stand_in))
        was_recorded = earlier is not None and earlier.recorded
        self.write_backs[id(stand_in)] = PendingWriteBack(stand_in, recorded or was_recorded, op, fingerprint)


def batch_stride(base: Tensor) -> int | None:
    """The bytes from one sample to the next, if `base` lies in a batched input of its own level."""
    detached_from = base._alias_info.detached_from
    whole = base if detached_from is None else detached_from
    stride = whole._alias_info.batch_stride
    return None if stride is None or whole._level is not base._level else stride * whole._layout.dtype.itemsize
