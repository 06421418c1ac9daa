"""PyTorch's names for orders of dims in memory, and for the one layout that numtensor has."""

from __future__ import annotations

from typing import Any

from numtensor.base import printed_names


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name
        self.__module__ = "numtensor"  # where a pickle finds it

    def __repr__(self) -> str:
        return f"{printed_names.package}.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class memory_format(_Named):
    """An order of dims in memory, for the `memory_format=` argument. It changes strides, never values."""


contiguous_format, preserve_format = memory_format("contiguous_format"), memory_format("preserve_format")
channels_last, channels_last_3d = memory_format("channels_last"), memory_format("channels_last_3d")
strided = _Named("strided")
RANKS = {channels_last: 4, channels_last_3d: 5}


def order_of(wanted: Any, ndim: int) -> tuple[int, ...] | None:
    """The dims from outermost to innermost, or None for any order."""
    if wanted is None or wanted is preserve_format:
        return None
    if not isinstance(wanted, memory_format):
        raise TypeError(f"memory_format must be one such as numtensor.contiguous_format, not {wanted!r}")
    if wanted is contiguous_format:
        return tuple(range(ndim))
    if ndim != RANKS[wanted]:
        raise RuntimeError(f"{wanted.name} needs a tensor with {RANKS[wanted]} dims, not {ndim}")
    return 0, *range(2, ndim), 1
