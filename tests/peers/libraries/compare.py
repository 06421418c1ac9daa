"""Run public libraries, unchanged, on PyTorch and under `python -m numtensor run`, and compare the numbers.

    python tests/peers/libraries/compare.py                 # all
    python tests/peers/libraries/compare.py zuko --time     # one, with the time of a step on each side

Needs the `peers` and `examples` extras, and the libraries in requirements.txt. To try an environment without PyTorch,
run it there with --record FILE, and then with --recorded FILE where PyTorch is installed.
"""

import argparse
import importlib.util
import pickle
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

JOBS_FILE = Path(__file__).resolve().with_name("jobs.py")
TOLERANCE = 2e-4  # of an array's largest magnitude. Adaptive solvers and deep networks amplify float32's rounding.
TIMING_SECONDS = 1
LAUNCHERS = {"torch": [], "numtensor": ["-m", "numtensor", "run"]}


def run_on(library, names, seconds):
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "outcomes")
        command = [sys.executable, *LAUNCHERS[library], JOBS_FILE, target, str(seconds), *names]
        done = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"the jobs did not finish on {library}:\n{done.stderr}")
        ran_on, outcomes = pickle.loads(target.read_bytes())
    if ran_on != library:
        sys.exit(f"the jobs for {library} ran on {ran_on}")
    return outcomes


def fault_in(ours, theirs):
    for library, outcome in ("PyTorch", theirs), ("numtensor", ours):
        if "error" in outcome:
            return f"fails on {library}\n{outcome['error']}"
    for place, (got, wanted) in enumerate(zip(ours["arrays"], theirs["arrays"], strict=True)):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"result {place} is {got.dtype}{got.shape}, and not {wanted.dtype}{wanted.shape}"
        error = np.abs(got - wanted).max() / np.abs(wanted).max()
        if not error <= TOLERANCE:
            return f"result {place} has a relative error of {error:.1e}"
    return None


def speed_of(ours, theirs):
    times = f"{ours['seconds'] * 1e3:.2f} ms against {theirs['seconds'] * 1e3:.2f} ms"
    return f", {times}: {theirs['seconds'] / ours['seconds']:.1f}x"


def main():
    known = list(runpy.run_path(str(JOBS_FILE))["JOBS"])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="LIBRARY", help=", ".join(known))
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--time", action="store_true", help="also print the best CPU time of a step on one thread")
    choice.add_argument("--record", type=Path, help="only save numtensor's results; PyTorch must not be installed")
    choice.add_argument("--recorded", type=Path, help="also compare the results that --record saved")
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no job for {', '.join(sorted(unknown))}")
    if args.record and importlib.util.find_spec("torch"):
        parser.error("--record is for an environment without PyTorch")

    seconds = TIMING_SECONDS * args.time
    ours = run_on("numtensor", args.names or known, seconds)
    if args.record:
        args.record.write_bytes(pickle.dumps(ours))
        return "".join(outcome.get("error", "") for outcome in ours.values()) or 0
    recorded = pickle.loads(args.recorded.read_bytes()) if args.recorded else {}
    theirs = run_on("torch", list(ours | recorded), seconds)

    faults = 0
    for outcomes, setting in (ours, ""), (recorded, " without PyTorch"):
        for name, outcome in outcomes.items():
            fault = fault_in(outcome, theirs[name])
            faults += fault is not None
            speed = speed_of(outcome, theirs[name]) if args.time and not fault else ""
            print(f"{name}{setting}: {fault or 'agrees'}{speed}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
