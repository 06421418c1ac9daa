"""How many threads kernels use, and the workers behind that."""

from __future__ import annotations

import ctypes
import os

from numtensor.base import system
from numtensor.base.interrupts import uninterrupted
from numtensor.kernels.cpu.runtime import abi, cache, cpython, workspace

_count: int | None = None
_pool = 0
_workers = 0


def _store(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


def usable_cpus() -> int:
    """The CPUs that affinity, the cgroups' quotas and OMP_NUM_THREADS leave to this process."""
    limits = [len(system.allowed_cpus()), *system.cpu_quotas()]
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
            _match_thread_count()


def pool() -> int:
    """The address of the pool, whose workers start on first use."""
    global _pool
    with cache.lock:
        if not _pool:
            _pool = cpython.lasting_zeros(abi.POOL_BYTES)  # workers outlive the interpreter
        _match_thread_count()
    return _pool


def _match_thread_count() -> None:
    _store(_pool + abi.WORKSPACE_KEY, workspace.KEY)
    if _workers + 1 < get_num_threads():
        uninterrupted(_start_workers)  # or a worker might start uncounted, and share its state with the next
    _store(_pool + abi.THREADS, min(get_num_threads(), _workers + 1))


def _start_workers() -> None:
    global _workers
    word = ctypes.c_ssize_t
    new_lock = cpython.api("PyThread_allocate_lock", word)
    acquire_lock = cpython.api("PyThread_acquire_lock", ctypes.c_int, word, ctypes.c_int)
    start_thread = cpython.api("PyThread_start_new_thread", ctypes.c_long, word, word)  # a long is not always a word
    while _workers + 1 < get_num_threads():
        state = _pool + abi.THREAD_STATES + (_workers + 1) * abi.THREAD_STATE_BYTES
        lock = new_lock()
        acquire_lock(lock, 1)  # so that the worker sleeps when it acquires it too
        _store(state + abi.WAKE_LOCK, lock)
        _store(state + abi.OWN_POOL, _pool)
        if start_thread(cache.address("pool.worker"), state) == -1:
            break  # the system has no more threads to give; those that we have do the work
        _workers += 1


def _forget_workers() -> None:
    """A forked child has no workers. It runs serially until it plans a threaded kernel or sets the count."""
    global _workers
    _workers = 0
    if _pool:
        ctypes.memset(_pool, 0, abi.POOL_BYTES)


system.after_fork_in_child(_forget_workers)
