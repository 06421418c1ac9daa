"""Turns planned stages into a callable that takes addresses and Python numbers."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.halves import bits_of
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import abi, cache, cpython, memory, pausing, threads
from numtensor.kernels.cpu.runtime.capacity import may_fit, out_of_memory
from numtensor.kernels.formats import require_kernel

THREADED_WORK = 1 << 17  # bytes moved, or their equal in arithmetic, from which a second thread pays
_FLOAT_KINDS = {dtypes.float32: abi.FLOAT32, dtypes.float64: abi.FLOAT64}


class Stage(NamedTuple):
    kernel: int
    plan: Sequence[int]
    blocks: int = 1
    work: int = 0


def program(stages: Iterable[Stage], scalars: dict[int, dtypes.dtype] | None = None, scratch: int = 0) -> Run:
    """The stages as one call. `scalars` gives the dtype of each operand that is passed as a number."""
    if halves := {position: dtype for position, dtype in (scalars or {}).items() if dtype.is_half}:
        as_bits = {**(scalars or {}), **dict.fromkeys(halves, dtypes.int16)}
        return _rounding_numbers(program(stages, as_bits, scratch), halves)
    if not may_fit(scratch):
        raise out_of_memory(scratch)
    code = array("q", [0] * abi.PROGRAM_WORDS)
    code[abi.SCRATCH] = scratch
    for position, dtype in (scalars or {}).items():
        assert position < abi.MAX_SCALARS
        kind = abi.INTEGER if dtype.is_exact else _FLOAT_KINDS[require_kernel(dtype.to_real(), _FLOAT_KINDS)]
        code[abi.SCALARS] |= kind << 2 * position
        code[abi.COMPLEX_SCALARS] |= dtype.is_complex << position
    for kernel, plan, blocks, work in stages:
        spread = 0
        if work >= THREADED_WORK:
            code[abi.RELEASES_GIL] = pausing.RUNNING
            if blocks > 1:
                code[abi.POOL], spread = threads.pool(), cache.address("pool.spread")
        code.extend((abi.STAGE_WORDS + len(plan), kernel, blocks, spread))
        code.extend(plan)
        code[abi.STAGES] += 1
    launch = cpython.builtin(cache.address("launcher.launch"), code.tobytes())
    if scratch <= abi.LAUNCHERS_SCRATCH:
        return launch

    def run_with_scratch(*args: Any) -> Any:
        storage = memory.allocate(scratch)
        return launch(*args, storage.address)

    return wrapping(launch, run_with_scratch)


def _rounding_numbers(run: Run, halves: dict[int, dtypes.dtype]) -> Run:
    """The launcher knows no 16-bit floats, so it gets their bits. A replay calls `encoded` once, and then `run`."""

    def encoded(args: Sequence[Any]) -> list[Any]:
        words = list(args)
        for position, dtype in halves.items():
            words[position] = bits_of(words[position], dtype)
        return words

    wrapper = wrapping(run, lambda *args: run(*encoded(args)))
    vars(wrapper)["encoded"] = encoded
    return wrapper


def wrapping(run: Run, wrapper: Run) -> Run:
    """Marks a function around a program, which a replay may leave out unless the program gives a status."""
    vars(wrapper)["native"] = getattr(run, "native", run)
    return wrapper


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def flat(dims: Iterable[Sequence[int]]) -> list[int]:
    return [word for dim in dims for word in dim]
