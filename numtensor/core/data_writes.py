"""Which elements of a storage were written through `.data`, and when.

An ordinary write spoils all that was saved from its storage. A write through `.data` spoils only the elements that it
changes, since scripts use it to fill a buffer of which a part is already saved:

    partial_sum = stages[:2] @ weights
    stages.data[2] = f(partial_sum)

Such a write gives the storage a `LoggedVersion`. The next ordinary write replaces that with a plain int, which drops
the log. So ordinary writes pay nothing for it, and a write that the log does not know can never pass for harmless.
While no node has saved anything, as in a hand-written optimiser's step, a write through `.data` is an ordinary one.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import system
from numtensor.base.layout import Layout
from numtensor.core.frames import users_frame
from numtensor.core.overlap import overlap
from numtensor.core.primitive import PRIMITIVES
from numtensor.core.state import switched, tick
from numtensor.core.tape import anything_saved
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.kernels.cpu.runtime.memory import as_array

Array = np.ndarray[Any, Any]
ENTRY_BYTES = 512  # about what Python takes for one write in a log
ALWAYS_ALLOWED_BYTES = 64 * ENTRY_BYTES
MOST_COMPARED = 16  # writes that are compared with a saved tensor one by one
LARGE = 2**18  # elements
_NO_TIMES: Array = np.zeros(0, np.int64)

_lock = threading.RLock()
system.after_fork_in_child(lambda: globals().update(_lock=threading.RLock()))


class SourceLine(NamedTuple):
    """The user's line that wrote."""

    op: str
    file: str
    line: int

    def __str__(self) -> str:
        return f'{self.op} through .data in "{self.file}", line {self.line}'


class DataWrite(NamedTuple):
    time: int
    statement: SourceLine
    address: int
    layout: Layout
    chosen: Tensor | None  # a mask, or indices if the layout is flat. None if it reached every element.


def _on_host(x: Tensor) -> Array:
    if not x._layout.is_on_cpu:
        with switched(level=None, observers=()):
            x = PRIMITIVES["transfer"](x, params="cpu")
    return as_array(x._layout, x._address, x._storage)


class DataWriteLog:
    """The writes through `.data` to one storage, since its last ordinary write.

    New writes are kept as a list. When that takes more memory than a time for each element would, it is folded into
    such an array of times. Both forms are exact, and together they stay under 16 bytes for each element.
    """

    def __init__(self, earlier_version: int, itemsize: int, address: int) -> None:
        self.earlier_version = earlier_version
        self.itemsize = itemsize
        self.low = self.high = address  # the addresses between which all writes lie
        self.writes: dict[Any, DataWrite] = {}  # oldest first
        self.nbytes = 0  # of `writes`
        self.times: Array = _NO_TIMES  # of the last folded write to each element
        self.times_address = address
        self.folded: dict[SourceLine, int] = {}  # when each statement last made a write that is in `times`

    def add(self, write: DataWrite) -> None:
        self.low = min(self.low, write.address)
        self.high = max(self.high, write.address + write.layout.span * self.itemsize)
        if write.chosen is None and write.layout.is_dense and write.layout.nbytes == self.high - self.low:
            # It hides all the others.
            self.writes = {}
            self.nbytes = 0
            self.times = _NO_TIMES
            self.folded = {}
        # A write to a whole region hides the earlier ones to the same region.
        key = (write.address, write.layout) if write.chosen is None else write.time
        if self.writes.pop(key, None) is None:
            self.nbytes += ENTRY_BYTES + (0 if write.chosen is None else write.chosen._layout.nbytes)
        self.writes[key] = write
        if self.nbytes > max(ALWAYS_ALLOWED_BYTES, 8 * (self.high - self.low) // self.itemsize):
            self._fold(may_wait=False)

    def culprit(self, address: int, layout: Layout, since: int) -> str | None:
        """The write after `since` that reached an element of a region, if there was one."""
        with _lock:
            newer = []
            for write in reversed(self.writes.values()):
                if write.time <= since:
                    break
                newer.append(write)
            if len(newer) > MOST_COMPARED:
                self._fold(may_wait=True)
                newer = []
            for write in newer:
                meets = overlap(write.address, write.layout, address, layout, if_unsure=None)
                if meets and write.chosen is None:
                    return str(write.statement)
                if meets is not False:
                    self._fold(may_wait=True)
                    break
            return self._folded_culprit(address, layout, since)

    def _folded_culprit(self, address: int, layout: Layout, since: int) -> str | None:
        if not layout.numel or max(self.folded.values(), default=0) <= since:
            return None
        self._extend_times(address, address + layout.span * self.itemsize)
        latest = int(self._times_of(address, layout).max())
        if latest <= since:
            return None
        exact = [statement for statement, time in self.folded.items() if time == latest]
        suspects = exact or [statement for statement, time in self.folded.items() if time > latest]
        return " or ".join(map(str, suspects))

    def _fold(self, may_wait: bool) -> None:
        """Unless it `may_wait` for the GPU, a mask or indices that are there count as choosing every element."""
        self._extend_times(self.low, self.high)
        for time, statement, address, layout, chosen in self.writes.values():
            if chosen is not None and (may_wait or chosen._layout.is_on_cpu):
                self._times_of(address, layout)[_on_host(chosen)] = time
            else:
                self._times_of(address, layout)[...] = time
            self.folded[statement] = time
        self.writes, self.nbytes = {}, 0

    def _extend_times(self, low: int, high: int) -> None:
        """Grow `times` until it has the elements between two addresses."""
        before = max((self.times_address - low) // self.itemsize, 0)
        after = max((high - self.times_address) // self.itemsize - len(self.times), 0)
        if before or after:
            self.times, self.times_address = np.pad(self.times, (before, after)), min(self.times_address, low)

    def _times_of(self, address: int, layout: Layout) -> Array:
        offset = (address - self.times_address) // self.itemsize
        strides = [8 * stride for stride in layout.strides]
        return np.ndarray(layout.shape, np.int64, self.times, 8 * offset, strides)


class LoggedVersion(int):
    """The version of a storage whose last write went through `.data`."""

    log: DataWriteLog


def logged_layout(x: Tensor) -> Layout:
    """A log counts in real numbers, so that one serves a complex tensor and its parts."""
    return x._layout.in_parts(x._layout.dtype.to_real())


def log_changes(op: str, target: Tensor, changed: Tensor, may_round_up: bool) -> None:
    """`log_write` for a mask. With `may_round_up`, a large write that changes nine elements in ten changes all.

    That spares the update of a large parameter a mask now, and an array of times later.
    """
    layout = target._layout
    count = np.count_nonzero(_on_host(changed)) if layout.is_on_cpu else None
    if count == 0:  # the views of `target` still need a new version, to learn of a history that it was given
        _log(target, None)
        return
    enough = 0.9 * layout.numel if may_round_up and layout.numel >= LARGE else layout.numel
    log_write(op, target, None if count is not None and count >= enough else changed)


def log_write(op: str, target: Tensor, chosen: Tensor | None = None) -> None:
    """Give the storage of `target` its new version, after a write through `.data` to all of it or to the `chosen`."""
    if not target._layout.numel:
        return
    if not anything_saved():
        target._storage.version = new_version(op)
        return
    frame = users_frame()
    _log(target, SourceLine(op, frame.f_code.co_filename, frame.f_lineno), chosen)


def _log(target: Tensor, statement: SourceLine | None, chosen: Tensor | None = None) -> None:
    """Without a `statement`, no element has changed."""
    storage, layout = target._storage, logged_layout(target)
    with _lock:
        old, new = storage.version, LoggedVersion(tick())
        if type(old) is LoggedVersion and old.log.itemsize == layout.dtype.itemsize:
            new.log = old.log
        else:
            new.log = DataWriteLog(int(old), layout.dtype.itemsize, target._address)
        if statement is not None:
            new.log.add(DataWrite(int(new), statement, target._address, layout, chosen))
        # An ordinary write from another thread may have come meanwhile, and the log does not know it.
        storage.version = new if storage.version is old else tick()
