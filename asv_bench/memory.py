"""The peak memory of each model beside PyTorch's, as a table.

    python -m asv_bench.memory                     # all models, eager and compiled
    python -m asv_bench.memory models/unet         # those whose name contains one of these

Each figure is the largest resident size of a process that imports one library and runs a few steps of one model.
Needs the `peers` extra. Exits 1 where numtensor needs more than PyTorch.
"""

import argparse
import os
import resource
import subprocess
import sys
from pathlib import Path

from . import models, race

STEPS = 4  # a compiled step is traced and built in its first two calls


def _own_peak():
    """In bytes. On Linux `getrusage` would also count the process that started this one."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    fields = Path("/proc/self/status").read_text().split()
    return 1024 * int(fields[fields.index("VmHWM:") + 1])


def peak_bytes(name, library):
    """Of a new process. Fill numtensor's kernel cache first, or the compiler's memory counts too."""
    # The checkout comes last: under asv, numtensor must be the commit that asv has installed.
    search_path = os.pathsep.join([*sys.path, str(Path(__file__).parents[1])])
    command = [sys.executable, "-P", "-m", __spec__.name, name, "--run-on", library]
    return int(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": search_path}))


def _compare(names):
    print("| peak MiB | numtensor | PyTorch |\n| --- | ---: | ---: |")
    all_fit = True
    for name in names:
        peak_bytes(name, "numtensor")  # fills the cache
        ours, theirs = peak_bytes(name, "numtensor"), peak_bytes(name, "torch")
        print(f"| `{name}` | {ours >> 20} | {theirs >> 20} |", flush=True)
        all_fit &= ours <= theirs
    return 0 if all_fit else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--run-on", help=argparse.SUPPRESS)
    args = parser.parse_args()
    workloads = models.build()
    if args.run_on:
        call, _ = race.prepare(args.run_on, workloads[args.names[0]], "float32")
        for _ in range(STEPS):
            call()
        print(_own_peak())
        return 0
    names = [name for name in workloads if any(part in name for part in args.names)]
    if not names:
        parser.error("no model has such a name")
    return _compare(names)


if __name__ == "__main__":
    sys.exit(main())
