"""Optional kernels are declared for each dtype, and the GPU's back end is imported only when it is used."""

import subprocess
import sys

import pytest

from numtensor.base import dtypes
from numtensor.kernels import BACKENDS
from numtensor.kernels.cpu import conv


def test_a_capability_gives_its_planners_only_for_its_dtypes():
    capability = BACKENDS["cpu"].conv
    assert capability.planners(dtypes.float32).convolve is conv.convolve
    with pytest.raises(TypeError, match="no kernel for dtype int64"):
        capability.planners(dtypes.int64)


def test_an_absent_capability_takes_no_dtype():
    capability = BACKENDS["cpu"].mean_pools
    assert not capability.dtypes
    with pytest.raises(TypeError, match="no kernel for dtype float32"):
        capability.planners(dtypes.float32)


def test_work_on_the_cpu_does_not_import_the_cuda_back_end():
    script = (
        "import sys, numtensor\n"
        "numtensor.ones(3, requires_grad=True).sum().backward()\n"
        "assert 'numtensor.kernels.cuda' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
