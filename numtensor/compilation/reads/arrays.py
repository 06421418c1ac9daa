"""Where a NumPy array lies, and whether its contents have changed. A large one is compared piece by piece."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numtensor.core import extents
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array

SMALL_BYTES = 1 << 16  # an array up to this size is compared by `tobytes()`


def _pieces(array: Array) -> Iterator[bytes]:
    flags: Any = ["external_loop", "buffered"]
    count = max(SMALL_BYTES // array.itemsize, 1)
    piece: Any
    for piece in np.nditer(array, flags, order="K", buffersize=count):
        yield piece.tobytes()


def digest(array: Array) -> bytes:
    """Enough to tell whether the traced call has changed it."""
    total = hashlib.sha256()
    for piece in _pieces(array):
        total.update(piece)
    return total.digest()


def addresses(array: Array) -> range:
    return range(*np.lib.array_utils.byte_bounds(array))


def overlap(arrays: Sequence[Array], tensors: Sequence[Tensor]) -> bool:
    """Whether an array may share memory with a tensor."""
    pairs = itertools.product(map(addresses, arrays), map(extents.addresses_of, tensors))
    return any(a.start < b.stop and b.start < a.stop for a, b in pairs)


def whole(array: Array) -> Any:
    """The owner of its memory, which the `base` of any of its views gives."""
    return array if array.base is None else array.base


def contents(array: Array) -> list[bytes]:
    return list(_pieces(array))


def are_equal(a: Array, b: Array) -> bool:
    """Bit for bit, of two with one shape, strides and dtype."""
    return not a.size or all(map(bytes.__eq__, _pieces(a), _pieces(b)))


def holds(array: Array, kept: list[bytes]) -> bool:
    """For an array with the shape, strides and dtype of the one whose `contents` were kept."""
    return all(map(bytes.__eq__, _pieces(array), kept))
