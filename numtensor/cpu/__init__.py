"""The memory that the CPU back end keeps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numtensor.base.namespaces import publish
from numtensor.kernels.cpu.runtime import memory

if TYPE_CHECKING:
    from numtensor.cpu import amp as amp

__all__ = ["empty_cache"]


def empty_cache() -> None:
    """Free the buffers that dead tensors left for later ones: at most NUMTENSOR_POOL_MIB, by default 512 MiB."""
    memory.empty_pool()


publish(__name__, deferred={"amp": "numtensor.cpu.amp"})
