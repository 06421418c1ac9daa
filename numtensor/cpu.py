"""The memory that the CPU back end keeps."""

from __future__ import annotations

from numtensor.base.missing import explain_missing as _explain_missing
from numtensor.kernels.cpu.runtime import memory

globals()["__getattr__"] = _explain_missing(__name__)

__all__ = ["empty_cache"]


def empty_cache() -> None:
    """Free the buffers that dead tensors left for later ones: at most NUMTENSOR_POOL_MIB, by default 512 MiB."""
    memory.empty_pool()
