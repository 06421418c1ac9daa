"""The results of `conj`, which are copies here and views in PyTorch. A write to one would miss the original."""

from __future__ import annotations

from numtensor.core.tensor import Tensor


class _Version(int):
    """An int with an identity."""


# The version of their storages. It equals that of any new storage, and all aliases see it.
OF_CONJUGATE = _Version(0)


def as_conjugate(copy: Tensor) -> Tensor:
    """Marks a new tensor, so that it and its aliases refuse writes."""
    inner = copy
    while inner._level is not None:
        inner._storage.version, inner = OF_CONJUGATE, inner._inner
    inner._storage.version = OF_CONJUGATE
    return copy


def is_conjugate(x: Tensor) -> bool:
    return x._storage.version is OF_CONJUGATE
