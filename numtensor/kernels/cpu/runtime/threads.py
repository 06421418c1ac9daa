"""How many threads kernels use, and the workers behind that."""

from __future__ import annotations

import ctypes
import os

from numtensor.base.interrupts import uninterrupted
from numtensor.kernels.cpu.runtime import abi, cache, capacity, cpython, workspace

_count: int | None = None
_pool = 0
_workers = 0


def _store(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


def usable_cpus() -> int:
    """The CPUs that affinity, the cgroups' quotas and OMP_NUM_THREADS leave to this process."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += capacity.cpu_quotas()
    if (asked := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()).isdecimal():
        limits.append(int(asked))
    return min(limit for limit in (*limits, abi.MAX_THREADS) if limit > 0)


def get_num_threads() -> int:
    """The number of threads that a large kernel runs on."""
    global _count
    if _count is None:
        _count = usable_cpus()
    return _count


def set_num_threads(count: int, /) -> None:
    """Run large kernels on `count` threads. Results are the same bits for any count."""
    global _count
    if not hasattr(count, "__index__") or not 0 < count <= abi.MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected an int from 1 to {abi.MAX_THREADS}, got {count!r}")
    with cache.lock:
        _count = int(count)
        if _pool:
            _staff()


def pool() -> int:
    """The address of the pool, whose workers start on first use."""
    global _pool
    with cache.lock:
        if not _pool:
            _pool = cpython.lasting_zeros(abi.POOL_BYTES)  # workers outlive the interpreter
        _staff()
    return _pool


def _staff() -> None:
    _store(_pool + abi.WORKSPACE_KEY, workspace.KEY)
    if _workers + 1 < get_num_threads():
        uninterrupted(_start_workers)  # or a worker might start uncounted, and share its seat with the next
    _store(_pool + abi.THREADS, min(get_num_threads(), _workers + 1))


def _start_workers() -> None:
    global _workers
    word = ctypes.c_ssize_t
    while _workers + 1 < get_num_threads():
        seat = _pool + abi.SEATS + (_workers + 1) * abi.SEAT_BYTES
        lock = cpython.api("PyThread_allocate_lock", word)()
        cpython.api("PyThread_acquire_lock", ctypes.c_int, word, ctypes.c_int)(lock, 1)
        _store(seat + abi.WAKE_LOCK, lock)
        _store(seat + abi.SEAT_POOL, _pool)
        if cpython.api("PyThread_start_new_thread", word, word, word)(cache.address("pool.worker"), seat) == -1:
            break  # the system has no more threads to give; those that we have do the work
        _workers += 1


def _forget_workers() -> None:
    """A forked child has no workers. It runs serially until it plans a threaded kernel or sets the count."""
    global _workers
    _workers = 0
    if _pool:
        ctypes.memset(_pool, 0, abi.POOL_BYTES)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
