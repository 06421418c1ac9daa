"""The border with NumPy and Python: memory that comes in, and values that go out."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from numtensor import dtypes
from numtensor.core.dispatch import current
from numtensor.core.state import effect, switched
from numtensor.core.tensor import Tensor, handle
from numtensor.errors import BatchedValueError
from numtensor.kernels.cpu.memory import Loan, as_array
from numtensor.layout import strided

Array = np.ndarray[Any, Any]


class Borrowed:
    """The storage of tensors in a NumPy array's memory."""

    __slots__ = ("__weakref__", "owner", "version")
    level = None

    def __init__(self, owner: Any) -> None:
        self.owner, self.version = owner, 0


# One storage for each owner of memory, so that tensors over it know that they are aliases.
_borrowed: weakref.WeakValueDictionary[int, Borrowed] = weakref.WeakValueDictionary()


def from_numpy(array: Array, /) -> Tensor:
    """A tensor that shares the array's memory.

    An array that is read-only, unaligned, big-endian or has negative strides is copied instead.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a numpy.ndarray, got {type(array).__name__}; use numtensor.tensor")
    dtype = dtypes.from_numpy("from_numpy", array.dtype)
    usable = array.flags.writeable and array.flags.aligned and array.dtype.isnative
    if not usable or any(stride < 0 or stride % dtype.itemsize for stride in array.strides):
        array = np.array(array, dtype.numpy, order="C")
    owner: Any = array
    while isinstance(below := getattr(owner, "base", None), (np.ndarray, Loan)) or hasattr(
        below, "__array_interface__"
    ):
        owner = below
    storage = owner.storage if isinstance(owner, Loan) else _borrowed.setdefault(id(owner), Borrowed(owner))
    layout = strided(array.shape, tuple(stride // dtype.itemsize for stride in array.strides), dtype, "cpu")
    return handle(layout, storage, array.__array_interface__["data"][0])


@effect
def values_of(plain: Tensor) -> Array:
    return as_array(plain._layout, plain._address, plain._storage)


def read(tensor: Tensor, doing: str, remedy: str = "return it from the mapped function") -> Array:
    """A tensor's values, in its own memory. Inside a transform they are read-only."""
    plain = current(tensor)
    wrapped = plain._level is not None
    while plain._level is not None:
        if plain._level.is_batched(plain):
            raise BatchedValueError(f"{doing} needs one value, but under vmap there is one for each sample; {remedy}")
        plain = plain._inner
    with switched(level=None):
        array = values_of(plain)
    if wrapped:
        array.flags.writeable = False
    return array


def peek(tensor: Tensor) -> tuple[Array, int]:
    """The values for a person to look at, and how many of the leading dims are batch dims."""
    plain = current(tensor)
    while plain._level is not None:
        plain = plain._inner
    return as_array(plain._layout, plain._address, plain._storage), plain._layout.ndim - tensor._layout.ndim
