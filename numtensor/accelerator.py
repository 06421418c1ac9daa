"""The GPU, for scripts that do not name a kind of device. Without one, `is_available` is false."""

from __future__ import annotations

from typing import Any

from numtensor import cuda as _cuda
from numtensor.base.namespaces import publish
from numtensor.core import devices
from numtensor.cuda import (
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    synchronize,
)

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "empty_cache", "is_available",
    "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved", "memory_stats",
    "reset_peak_memory_stats", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> devices.device | None:
    """`device("cuda")` if there is a GPU, and otherwise None."""
    return devices.device("cuda") if is_available() else None


def current_device_index() -> int:
    """0, the number of the one GPU."""
    return _cuda.current_device()


def set_device_index(device: Any, /) -> None:
    """Checks that `device` is the one GPU."""
    _cuda.set_device(device)


publish(__name__)
