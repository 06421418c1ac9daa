"""Runs code in a process of its own, which can import numtensor and `tests.support`."""

import os
import subprocess
import sys
from pathlib import Path

import numtensor as torch

OLDER_CPUS = {"haswell": "+avx,+avx2,+fma", "nehalem": "+sse4.2", "x86-64": "+sse2"}


def python(code, **environment):
    """What a fresh process prints."""
    paths = os.pathsep.join(str(each) for each in (Path(torch.__file__).parents[1], Path(__file__).parents[2]))
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": paths, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def pytest_as_on(cpu, *arguments):
    """Runs tests with kernels for one of `OLDER_CPUS`, whose vectors are narrower."""
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": OLDER_CPUS[cpu]}
    command = [sys.executable, "-m", "pytest", *arguments]
    done = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
