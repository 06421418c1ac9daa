"""What must be noted before another library gets our memory, so that `sharing` can tell if it writes there.

If a graph is pending when a storage is first lent, the lent region is copied, and kept until no graph is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.interrupts import QuietWeakSet
from numtensor.base.layout import Layout, contiguous
from numtensor.core import sharing as watching
from numtensor.core.conjugates import followers, watch_followers
from numtensor.core.sharing import Sharing
from numtensor.core.tape import anything_saved
from numtensor.kernels.cpu.checksum import checksum
from numtensor.kernels.cpu.runtime.memory import as_array

Array = np.ndarray[Any, Any]
CHEAP_TO_COPY = 1 << 20  # bytes
PIECE_BYTES = 256  # about what Python takes for one piece, besides its values
_with_copies = QuietWeakSet()


def _copy_of(low: int, high: int) -> Array:
    return as_array(contiguous((high - low,), dtypes.uint8, "cpu"), low).copy()


class LentBytes:
    """The lent bytes of one storage, as they were when first lent. They take at most about twice its size."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high, self.nbytes = low, high, 0
        self.pieces = {(low, high): _copy_of(low, high)}  # oldest first

    def add(self, low: int, high: int) -> None:
        start, end = next(iter(self.pieces))
        if start <= low <= high <= end or (low, high) in self.pieces:
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.pieces[low, high] = _copy_of(low, high)
        self.nbytes += high - low + PIECE_BYTES
        if self.nbytes > self.high - self.low:
            self.pieces, self.nbytes = {(self.low, self.high): self._earlier(self.low, self.high)}, 0

    def _earlier(self, low: int, high: int) -> Array:
        """The bytes between two addresses, before any write from outside."""
        start, end = first = next(iter(self.pieces))
        if start <= low <= high <= end:
            return self.pieces[first][low - start : high - start]
        found = _copy_of(low, high)
        for (start, end), piece in reversed(self.pieces.items()):
            if (left := max(start, low)) < (right := min(end, high)):
                found[left - low : right - low] = piece[left - start : right - start]
        return found

    def differ(self, layout: Layout, address: int) -> bool:
        end = address + layout.span * layout.dtype.itemsize
        if end <= self.low or self.high <= address:
            return False
        earlier = self._earlier(address, end)
        return checksum(layout, earlier.ctypes.data) != checksum(layout, address)


def lend(array: Array) -> Array:
    """`array` is one that `as_array` has made of a tensor on the CPU."""
    loan: Any = array.base
    if loan is None or not array.flags.writeable:
        return array
    low, high = loan.address, loan.address + loan.layout.span * loan.layout.dtype.itemsize
    drop_copies()
    with watching.lock:
        if not (sharing := loan.storage.sharing):
            sharing = Sharing()
            if anything_saved():
                sharing.copies = LentBytes(low, high)
                _with_copies.add(sharing)
            loan.storage.sharing = sharing
        elif sharing.copies:
            sharing.copies.add(low, high)
        for fingerprint in sharing.waiting.members():
            fingerprint.take()
        sharing.waiting.clear()
        sharing.is_large = sharing.is_large or high - low > CHEAP_TO_COPY
        sharing.loans.add(loan)
        if followers:
            watch_followers(loan.storage)
    return array


def drop_copies() -> None:
    """Free the copies if no node is left that could need them."""
    if _with_copies:
        with watching.lock:
            if not anything_saved():
                for sharing in _with_copies.members():
                    sharing.copies = None
                _with_copies.clear()
