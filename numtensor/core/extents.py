"""The addresses that a tensor's storage is known to have, which bound what `as_strided` may read.

No storage notes its size, since every op would pay for that. Instead a tensor in new memory spans all of it, its views
have it as their base, and an alias that becomes a base of its own takes the `_extent` along.
"""

from __future__ import annotations

from numtensor.core.tensor import Tensor


def addresses_of(x: Tensor) -> range:
    """From its first byte to its last."""
    return range(x._address, x._address + x._layout.span * x._layout.dtype.itemsize)


def extent_of(x: Tensor) -> range:
    """Another library's memory reaches as far as the array that was handed in."""
    for whole in (x._base, x._alias_info.source):
        if whole is not None and whole._storage is x._storage:
            around = extent_of(whole)
            if x._address in around or not x._layout.numel:  # `.data = ...` may have moved `whole`
                return around
    known = x._extent or addresses_of(x)
    return range(getattr(x._storage, "address", known.start), known.stop)


def offset_of(x: Tensor) -> int:
    """The bytes between the start of its storage and its first element."""
    return max(x._address - extent_of(x).start, 0)
