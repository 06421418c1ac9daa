"""Whether two tensors share an element, from their addresses and layouts alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.base.layout import Layout
from numtensor.kernels.cpu.runtime.memory import as_array

MAX_WORK: Any = 10_000  # steps of NumPy's search for a shared element


def overlap(
    address: int, layout: Layout, other_address: int, other: Layout, if_unsure: bool | None = True
) -> bool | None:
    """Whether two strided ranges have an element in common. Intricate strides can leave that open."""
    if not (layout.numel and other.numel):
        return False
    if address + layout.span * layout.dtype.itemsize <= other_address:
        return False
    if other_address + other.span * other.dtype.itemsize <= address:
        return False
    try:  # NumPy solves this from the addresses alone, and needs them not to be null
        return bool(np.shares_memory(as_array(layout, address + 64), as_array(other, other_address + 64), MAX_WORK))
    except np.exceptions.TooHardError:
        return if_unsure
