"""How much of the GPU's memory tensors hold, and how much is cached for them."""

from __future__ import annotations

from typing import Any

from numtensor.base.namespaces import publish
from numtensor.core import devices
from numtensor.cuda.choosing import check_device
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Usage

__all__ = [
    "empty_cache", "max_memory_allocated", "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved",
    "memory_stats", "memory_summary", "reset_peak_memory_stats",
]  # fmt: skip


def _has_pool(op: str, device: Any) -> bool:
    """Whether anything has used the GPU. Asking does not start it."""
    if device is not None:
        check_device(op, device)
    return "cuda" in BACKENDS


def _usage(op: str, device: Any) -> Usage:
    return BACKENDS["cuda"].memory.tensors.usage() if _has_pool(op, device) else Usage(0, 0, 0, 0)


def memory_allocated(device: Any = None) -> int:
    """The bytes of GPU memory that tensors hold."""
    return _usage("memory_allocated", device).allocated


def max_memory_allocated(device: Any = None) -> int:
    """The peak of `memory_allocated` since the start or `reset_peak_memory_stats`. Ops' scratch memory counts."""
    return _usage("max_memory_allocated", device).most_allocated


def memory_reserved(device: Any = None) -> int:
    """`memory_allocated`, and the bytes that are cached for later tensors."""
    return _usage("memory_reserved", device).reserved


def max_memory_reserved(device: Any = None) -> int:
    """The peak of `memory_reserved` since the start, or since `reset_peak_memory_stats`."""
    return _usage("max_memory_reserved", device).most_reserved


def reset_peak_memory_stats(device: Any = None) -> None:
    """Lower both peaks to the present amounts."""
    if _has_pool("reset_peak_memory_stats", device):
        BACKENDS["cuda"].memory.tensors.reset_peaks()


def memory_stats(device: Any = None) -> dict[str, int]:
    """The two amounts and their peaks, under keys such as "allocated_bytes.all.peak"."""
    usage = _usage("memory_stats", device)
    return {
        "allocated_bytes.all.current": usage.allocated,
        "allocated_bytes.all.peak": usage.most_allocated,
        "reserved_bytes.all.current": usage.reserved,
        "reserved_bytes.all.peak": usage.most_reserved,
    }


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """The two amounts and their peaks, as two lines of text. There is nothing to abbreviate."""
    allocated, most_allocated, reserved, most_reserved = (each / 2**20 for each in _usage("memory_summary", device))
    return (
        f"allocated {allocated:12,.2f} MiB, at most {most_allocated:12,.2f} MiB\n"
        f"reserved  {reserved:12,.2f} MiB, at most {most_reserved:12,.2f} MiB"
    )


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes of the whole GPU. What any process has cached is not free."""
    check_device("mem_get_info", device)
    return BACKENDS["cuda"].device.gpu().free_and_total()


def empty_cache() -> None:
    """Give cached memory back to the driver, for other libraries and processes to use."""
    if _has_pool("empty_cache", None) and devices.has_gpu():  # a forked child has its parent's pool, but no GPU
        BACKENDS["cuda"].memory.empty_cache()


publish(__name__)
