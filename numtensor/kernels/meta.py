"""The back end of the "meta" device, whose tensors have a layout and no values.

Shapes, dtypes and the checks of both come from the primitives, so here every kernel does nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.kernels.backend import Backend, Run


class _Storage:
    """It has no memory, but tells aliases apart and notes the time of a write, as any storage does."""

    __slots__ = ("__weakref__", "address", "sharing", "version")
    level: None = None

    def __init__(self) -> None:
        self.address = 0
        self.version = 0
        self.sharing: Any = None


class _Memory:
    def allocate(self, nbytes: int) -> _Storage:
        return _Storage()


def _do_nothing(*words: Any) -> None:
    pass


class _IdlePlanners:
    """Stands for any family of planners."""

    def __getattr__(self, name: str) -> Callable[..., Run]:
        return lambda *layouts, **options: _do_nothing


_IDLE: Any = _IdlePlanners()
BACKEND = Backend(
    memory=_Memory(), copy=_IDLE, fourier=_IDLE, fused=_IDLE, generate=_IDLE, linalg=_IDLE, matmul=_IDLE, pad=_IDLE,
    pointwise=_IDLE, reduce=_IDLE, replay=_IDLE, rows=_IDLE, triangular=_IDLE,
)  # fmt: skip
