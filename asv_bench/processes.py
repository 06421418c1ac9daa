"""The time and peak memory of whole processes. `python -m asv_bench.processes` sets them beside PyTorch's."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).parents[1] / "examples"
FIRST_GRADIENT = """
import numtensor
x = numtensor.ones(2, 3, 4, 5, requires_grad=True)
numtensor.nn.functional.pad(x, (1, 1, 1, 1), mode="reflect").sum().backward()
"""


class Job(NamedTuple):
    script: str  # the name of an example, or source text
    arguments: tuple = ()
    is_cold: bool = False
    copies: int = 1


JOBS = {
    "import, `pad`, `sum` and `backward`": Job(FIRST_GRADIENT),
    "the same with an empty kernel cache": Job(FIRST_GRADIENT, is_cold=True),
    "`robust_digits.py`": Job("robust_digits.py"),
    "`robust_digits.py` with an empty kernel cache": Job("robust_digits.py", is_cold=True),
    "two of `robust_digits.py` at once": Job("robust_digits.py", copies=2),
    "`stargan.py --steps 100`": Job("stargan.py", ("--steps", "100")),
}


def measure(job, library="numtensor"):
    """Seconds until all copies have ended, and the peak resident bytes of the largest."""
    source = (EXAMPLES / job.script).read_text() if job.script.endswith(".py") else job.script
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        Path(folder, "job.py").write_text(source.replace("numtensor", library))
        env = os.environ | ({"NUMTENSOR_CACHE_DIR": folder} if job.is_cold else {})
        command, start = [sys.executable, "job.py", *job.arguments], time.perf_counter()
        children = [subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log) for _ in range(job.copies)]
        peak = 0
        for child in children:
            _, child.returncode, usage = os.wait4(child.pid, 0)
            peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        seconds = time.perf_counter() - start
        if any(child.returncode for child in children):
            log.seek(0)
            raise RuntimeError(f"the job failed on {library}:\n{log.read().decode()[-2000:]}")
    return seconds, peak


def fill_cache():
    for job in JOBS.values():
        if not job.is_cold and job.copies == 1:
            measure(job)


class Processes:
    params = (list(JOBS),)
    param_names = ("job",)

    def setup_cache(self):
        fill_cache()
        return {name: measure(job) for name, job in JOBS.items()}

    setup_cache.timeout = 600

    def track_time(self, measured, name):
        return measured[name][0]

    def track_peak_memory(self, measured, name):
        return measured[name][1]

    track_time.unit, track_peak_memory.unit = "seconds", "bytes"


def main(rounds=3):
    fill_cache()
    print("| | numtensor | peak MiB | PyTorch | peak MiB |\n| --- | --- | --- | --- | --- |")
    for name, job in JOBS.items():
        libraries = ["numtensor"] if job.is_cold or job.copies > 1 else ["numtensor", "torch"]
        runs = [[measure(job, library) for library in libraries] for _ in range(rounds)]
        cells = [f"{seconds:.1f} s | {peak >> 20}" for seconds, peak in map(min, zip(*runs))]
        print(f"| {name} |", " | ".join([*cells, "|"][:2]), "|", flush=True)


if __name__ == "__main__":
    main()
