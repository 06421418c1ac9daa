"""How a kernel reports a bad index. See `runtime.faults`."""

from __future__ import annotations

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import lower_to, store, word
from numtensor.kernels.cuda.native.target import inline


@inline
def failed_elsewhere(site: int) -> bool:
    """Whether an earlier op met a bad index that has not been raised yet."""
    first = word(word(site, 0), 0)
    return (first != 0) & (first != site)


@inline
def report(site: int, index: int) -> None:
    """Launches take turns, so all threads that can be here at once store the same site."""
    if not failed_elsewhere(site):
        record = word(site, 0)
        store(np.int64, record, site)
        lower_to(record + 8, index)
