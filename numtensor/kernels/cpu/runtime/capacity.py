"""Refuses memory that the process cannot get.

Linux grants more memory than is left, and kills the process once it touches the pages.
"""

from __future__ import annotations

import sys

from numtensor.base import system
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cpu.runtime.abi import CHECKED_BYTES


def may_fit(nbytes: int) -> bool:
    """False only if the bytes cannot be had even with all caches dropped and all allowed swap used."""
    return nbytes < CHECKED_BYTES or nbytes <= min(system.obtainable_bytes(), sys.maxsize)


def out_of_memory(nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"cannot allocate {nbytes} bytes ({nbytes / 2**30:.1f} GiB); use smaller tensors or batches"
    )


def require(nbytes: int) -> None:
    """For memory that is taken piece by piece, or by Python itself."""
    if not may_fit(nbytes):
        raise out_of_memory(nbytes)
