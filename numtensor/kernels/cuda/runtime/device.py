"""The one device that this process uses: a GPU, or Numba's simulator."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from numtensor.base import system
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.kernels.cuda.runtime.driver import FORKED, Driver

if TYPE_CHECKING:
    from numtensor.kernels.cuda.runtime.simulator import Simulator

_gpu: Driver | Simulator | None = None
_lock = threading.Lock()
_started_before_fork = False


def _forget_gpu() -> None:
    """The driver does not survive a fork, so in the child there is no GPU."""
    global _gpu, _started_before_fork
    if isinstance(_gpu, Driver):
        _gpu = None
        _started_before_fork = True


system.after_fork_in_child(_forget_gpu)


def gpu() -> Driver | Simulator:
    """The device, started on first use. Where there is none, the RuntimeError says what is missing."""
    global _gpu
    if _gpu is None:
        if _started_before_fork:
            raise RuntimeError(FORKED)
        with _lock:
            if _gpu is None and SIMULATED:
                from numtensor.kernels.cuda.runtime.simulator import Simulator

                _gpu = Simulator()
            elif _gpu is None:
                _gpu = Driver()
    return _gpu
