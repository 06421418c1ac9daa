"""Fill the kernel cache on all cores. A program would compile its kernels one by one, as it meets them.

python -m tests.cuda.precompile {benchmark,tests}
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.core.primitive import PRIMITIVES
from numtensor.kernels import cpu
from numtensor.kernels.cuda import replay
from numtensor.kernels.cuda.runtime import cache, program
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.planning.fusion import FORMULAS, Formula
from numtensor.kernels.scalar.generated import SOURCES
from tests.cuda import benchmark
from tests.support.cuda.catalog import Kernel, kernels
from tests.support.cuda.dry_run import dry_run

CORES = min(len(os.sched_getaffinity(0)), 16)


def kernels_of(work: Callable[[], object]) -> list[Kernel]:
    """Runs `work` without launching anything, so it must not depend on the values of tensors."""
    found: dict[Kernel, None] = {}

    def launcher(*kernel: str | int) -> Callable[..., None]:
        found[kernel] = None
        return program.nothing

    def sequence(steps: replay.Steps) -> replay.Replay:
        return partial(replay._one_by_one, steps)

    with dry_run(), mock.patch.object(program, "_launcher", launcher), mock.patch.object(replay, "sequence", sequence):
        work()
    return list(found)


def _adopt(formulas: dict[str, Formula], sources: dict[str, str]) -> None:
    FORMULAS.update(formulas)
    SOURCES.update(sources)


def workers(count: int) -> ProcessPoolExecutor:
    """Processes that know the formulas and scalar functions that this one has generated so far."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _adopt, (FORMULAS, SOURCES))


def _compile(capability: tuple[int, int], for_tests: bool, kernel: Kernel) -> str | None:
    """Gives the error if it fails."""
    name, arguments = str(kernel[0]), kernel[1:]
    try:
        cache.compiled(name, arguments, capability)
        if for_tests and name == "pointwise.loop":  # they compare it with the CPU's
            function, types = arguments[0], [dtypes.BY_NAME[each] for each in arguments[1:]]
            cost = getattr(PRIMITIVES.get(function), "cost", 1)
            cpu.pointwise.pointwise(function, contiguous((), types[0], "cpu"), types[1:], cost)
    except Exception as error:
        return f"{kernel}: {type(error).__name__}: {error}"
    return None


def compile_all(wanted: list[Kernel], for_tests: bool = False) -> int:
    """Gives the number that failed."""
    slowest_first = sorted(wanted, key=lambda kernel: kernel[0] == "pointwise.loop")
    with workers(CORES) as pool:
        errors = list(filter(None, pool.map(partial(_compile, gpu().capability, for_tests), slowest_first)))
    print(*errors[:3], f"{len(errors)} of {len(wanted)} kernels failed to compile", sep="\n")
    return len(errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("purpose", choices=["benchmark", "tests"])
    for_tests = parser.parse_args().purpose == "tests"
    return 1 if compile_all(kernels() if for_tests else kernels_of(benchmark.run_each_once), for_tests) else 0


if __name__ == "__main__":
    sys.exit(main())
