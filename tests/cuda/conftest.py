"""These tests need a GPU, or NUMBA_ENABLE_CUDASIM=1. `tests/kernels/test_without_gpu.py` runs some in the simulator."""

import pytest

import numtensor
from numtensor.core.primitive import forget_plans
from numtensor.kernels.cuda.runtime import program
from numtensor.kernels.cuda.runtime.abi import SIMULATED

collect_ignore = ["conftest.py"]
if not numtensor.cuda.is_available():
    collect_ignore_glob = ["*.py"]
else:
    collect_ignore.append("test_hardware.py" if SIMULATED else "test_simulator.py")


@pytest.fixture
def launches(monkeypatch):
    """The kernels that run during the test, as in `catalog`."""
    seen, launcher = [], program._launcher

    def noting(*kernel):
        return lambda *words: seen.append(kernel) or launcher(*kernel)(*words)

    monkeypatch.setattr(program, "_launcher", noting)
    forget_plans()
    yield seen
    forget_plans()
