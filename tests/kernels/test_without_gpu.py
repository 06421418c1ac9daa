"""The CUDA back end where there is no GPU: it stays out of the way, says what is missing, and runs in the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import numtensor as torch


def python(*arguments, simulated=False):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulated)), "CUDA_VISIBLE_DEVICES": ""}
    root = Path(__file__).parents[2]
    result = subprocess.run([sys.executable, *arguments], env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_work_on_the_cpu_does_not_import_it():
    code = """if True:
        import sys, numtensor as torch
        torch.from_dlpack(torch.ones(2).to("cpu").numpy()).sum().item()
        torch.cuda.empty_cache()
        ours = ("numtensor.kernels.cuda", "cuda.bindings")
        print(torch.cuda.memory_allocated(), [name for name in sys.modules if name.startswith(ours)])
    """
    assert python("-c", code) == "0 []\n"


@pytest.mark.parametrize(
    ("module", "remedy"),
    [("None", "pip install '.[cuda]'"), ("importlib.import_module('json')", "nvidia-smi")],
    ids=["extra", "driver"],
)
def test_the_error_says_what_is_missing(module, remedy):
    code = f"""if True:
        import importlib, sys, numtensor as torch
        sys.modules["numba_cuda"] = {module}
        print(torch.cuda.is_available(), torch.cuda.device_count())
        for call in (torch.ones(1).cuda, lambda: torch.ones(1, device="cuda"), torch.cuda.synchronize):
            try:
                call()
            except RuntimeError as error:
                print(error)
        print(torch.ones(2).sum().item())
    """
    first, *errors, last = python("-c", code).splitlines()
    assert (first, last, [remedy in each for each in errors]) == ("False 0", "2.0", [True] * 3)


def test_a_tensor_on_the_cpu_has_no_cuda_array_interface():
    assert not hasattr(torch.ones(1), "__cuda_array_interface__")


@pytest.mark.slow
def test_the_central_kernels_in_the_simulator():
    """`.ci/cuda` runs all of tests/cuda. Numba has a simulator of its own, so this part needs no extra."""
    files = [f"tests/cuda/test_{name}.py" for name in ("pad", "copy", "reduce", "device", "exchange")]
    code = """if True:
        import os, pytest
        # The simulator hands control from thread to thread all the time, which is quicker on one core.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        raise SystemExit(pytest.main())
    """
    assert " passed" in python("-c", code, "-q", "-p", "no:cacheprovider", *files, simulated=True)
