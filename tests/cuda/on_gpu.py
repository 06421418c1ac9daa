"""Run the CUDA tests on a real GPU, and then the benchmark. From the project's folder:

python -m tests.cuda.on_gpu [options for pytest]

It needs numpy, numba, numba-cuda, pytest, hypothesis, CuPy and a CUDA build of PyTorch.
"""

from __future__ import annotations

import importlib.util
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from numtensor.kernels.cpu import cache as cpu_cache
from numtensor.kernels.cuda import cache
from numtensor.kernels.cuda.driver import Driver
from numtensor.kernels.cuda.runtime import gpu
from tests.cuda.catalog import Kernel, kernels


def warm(capability: tuple[int, int], kernel: Kernel) -> str | None:
    """Puts a kernel in the disk cache, and the CPU's that the tests compare it with. Gives the error if that fails."""
    name, arguments = str(kernel[0]), kernel[1:]
    try:
        cache.compiled(name, arguments, capability)
        if name == "pointwise.loop":
            cpu_cache.address(name, *arguments)
    except Exception as error:
        return f"{kernel}: {type(error).__name__}: {error}"
    return None


def compile_all(capability: tuple[int, int]) -> int:
    """Compiling is most of the work, and the tests would do it on one core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ProcessPoolExecutor(min(cores, 16), multiprocessing.get_context("spawn")) as pool:
        errors = list(filter(None, pool.map(partial(warm, capability), kernels(), chunksize=4)))
    print(*errors[:3], f"{len(errors)} of {len(kernels())} kernels failed to compile", sep="\n")
    return len(errors)


def python(*arguments: str) -> int:
    return subprocess.run([sys.executable, "-u", "-m", *arguments]).returncode


def main() -> int:
    if missing := [name for name in ("pytest", "hypothesis", "cupy", "torch") if not importlib.util.find_spec(name)]:
        sys.exit(f"install {' and '.join(missing)} first")
    try:
        device = gpu()
    except RuntimeError as error:
        sys.exit(str(error))
    if not isinstance(device, Driver):
        sys.exit("this command is for a real GPU; unset NUMBA_ENABLE_CUDASIM")
    steps = {
        "compiling": partial(compile_all, device.capability),
        "tests": partial(
            python, "pytest", "-q", "--tb=short", "--maxfail=25", "--all-dtypes", "tests/cuda", *sys.argv[1:]
        ),
        "benchmark": partial(python, "tests.cuda.benchmark"),
    }
    started, failed = time.monotonic(), []
    for name, step in steps.items():
        print(f"\n=== {name} (at {time.monotonic() - started:.0f} s)", flush=True)
        if step():
            failed.append(name)
    print(f"\n=== {'failed: ' + ', '.join(failed) if failed else 'all passed'} (at {time.monotonic() - started:.0f} s)")
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
