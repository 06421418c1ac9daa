"""Settings of the CPU back end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numtensor.base.namespaces import publish
from numtensor.core.primitive import forget_plans
from numtensor.kernels.cpu import winograd
from numtensor.kernels.cpu.runtime import memory

if TYPE_CHECKING:
    from numtensor.cpu import amp as amp

__all__ = ["allow_winograd", "empty_cache"]


def allow_winograd(allowed: bool) -> None:
    """With False, large float32 convolutions add up their products one by one, as small ones do, and are slower.

    An output then depends on its own window alone, even in its last bits. Existing compiled functions do not change.
    """
    winograd.is_allowed = bool(allowed)
    forget_plans()


def empty_cache() -> None:
    """Free the buffers that dead tensors left for later ones: at most NUMTENSOR_POOL_MIB, by default 512 MiB."""
    memory.empty_pool()


publish(__name__, deferred={"amp": "numtensor.cpu.amp"})
