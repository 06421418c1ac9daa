"""Run the benchmark on a real GPU, and then the CUDA tests. From the project's folder:

python -m tests.cuda.on_gpu [--minutes 8] [options for pytest]

It needs numtensor's requirements, its `cuda` and `test` extras, CuPy and a CUDA build of PyTorch, and no network.
Each result is printed as it comes. At the deadline the running stage is interrupted, and counts as failed.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import time

from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import Driver
from tests.cuda.precompile import CORES

NEEDED = "torch", "cupy", "pytest", "xdist", "hypothesis", "mpmath", "rocket_fft", "scipy", "safetensors"
GRACE_SECONDS = 10  # in which an interrupted pytest prints the failures so far


def passes(arguments: list[str], deadline: float) -> bool:
    """Runs a module, and stops it and its workers by the deadline."""
    if (seconds := deadline - GRACE_SECONDS - time.monotonic()) <= 0:
        print("no time is left")
        return False
    with subprocess.Popen([sys.executable, "-u", "-m", *arguments], start_new_session=True) as process:
        try:
            return process.wait(seconds) == 0
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGINT)
            try:
                process.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
    print("stopped at the deadline")
    return False


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=8, help="the time for all of it")
    options, for_pytest = parser.parse_known_args()
    # On a machine with no network nothing can be installed, and most of the results are better than none.
    if missing := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        print(f"Not installed: {', '.join(missing)}. Whatever needs that will fail, and the rest will run.")
    try:
        device = gpu()
    except RuntimeError as error:
        sys.exit(str(error))
    if not isinstance(device, Driver):
        sys.exit("this command is for a real GPU; unset NUMBA_ENABLE_CUDASIM")
    stages = {
        "compiling for the benchmark": ["tests.cuda.precompile", "benchmark"],
        "benchmark": ["tests.cuda.benchmark"],
        "compiling for the tests": ["tests.cuda.precompile", "tests"],
        "tests": ["pytest", "-q", "--tb=short", f"-n{CORES}", "--all-ops", "--all-dtypes", "tests/cuda", *for_pytest],
    }
    failed = [f"finding {name}" for name in missing]
    for name, arguments in stages.items():
        print(f"\n=== {name} (at {time.monotonic() - started:.0f} s)", flush=True)
        if not passes(arguments, started + 60 * options.minutes):
            failed.append(name)
    print(f"\n=== {'failed: ' + ', '.join(failed) if failed else 'all passed'} (at {time.monotonic() - started:.0f} s)")
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
