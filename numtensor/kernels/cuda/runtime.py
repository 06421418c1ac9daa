"""The one device that this process uses: a GPU, or Numba's simulator."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from numtensor.kernels.cuda.abi import SIMULATED
from numtensor.kernels.cuda.driver import Driver

if TYPE_CHECKING:
    from numtensor.kernels.cuda.simulator import Simulator

_gpu: Driver | Simulator | None = None
_lock = threading.Lock()


def gpu() -> Driver | Simulator:
    """The device, started on first use. Where there is none, the RuntimeError says what is missing."""
    global _gpu
    if _gpu is None:
        with _lock:
            if _gpu is None and SIMULATED:
                from numtensor.kernels.cuda.simulator import Simulator

                _gpu = Simulator()
            elif _gpu is None:
                _gpu = Driver()
    return _gpu
