"""`nn.attention`: PyTorch's choice among its kernels. numtensor has one form of attention, which serves for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum


class SDPBackend(Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Programs mostly ask for MATH to get second derivatives, which attention always has here."""
    listed = backends if isinstance(backends, Sequence) else [backends]
    if not all(isinstance(each, SDPBackend) for each in listed):
        raise TypeError(f"sdpa_kernel: expected an SDPBackend or a list of them, not {backends!r}")
    yield
