"""The thread pool, which runs the blocks of one stage at a time. `runtime.abi` gives its layout in memory.

A job is a stage and its arguments. Its blocks are divided into one share for each thread. A thread takes chunks from
its own share, and then steals them from the others'. The caller works too, so a job ends even if no worker comes.

The job's arguments lie on the caller's stack, so no worker may touch a job after the caller has returned. A worker
first counts itself in JOINED_WORKERS and then reads OPEN_JOB again. The caller first clears OPEN_JOB and then waits for
that count to be 0. So of a worker that is late, either the caller sees the count and waits, or the worker sees that
the job is closed and leaves. A worker that gets no core has not counted itself, and delays nobody.
"""

from __future__ import annotations

from typing import Any

from numba import int32, void

import numtensor.kernels.cpu.runtime.abi as abi
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import atomic_add, atomic_load, atomic_swap, call, external, pause, words
from numtensor.kernels.cpu.native.workspace import workspace

acquire_lock = external("PyThread_acquire_lock", int32, 2)
release_lock = external("PyThread_release_lock", void, 1)
yield_core = external("numtensor_yield", int32, 0)

SPINS_BEFORE_SLEEP = 1 << 13  # a few hundred microseconds: bridges the Python between two kernels
SPINS_BETWEEN_YIELDS = 1 << 9
CHUNKS_PER_SHARE = 8


@inline
def load(address: int) -> int:
    return words(address)[0]


@inline
def store(address: int, value: int) -> None:
    words(address)[0] = value


@inline
def state_of(pool: int, thread: int) -> int:
    return pool + abi.THREAD_STATES + thread * abi.THREAD_STATE_BYTES


@inline
def start_of_share(thread: int, threads: int, blocks: int) -> int:
    return blocks * thread // threads


@inline
def spin(spins: int) -> int:
    """One turn of a busy wait. It returns the new count of turns."""
    pause()
    if spins % SPINS_BETWEEN_YIELDS == SPINS_BETWEEN_YIELDS - 1:
        yield_core()
    return spins + 1


@inline
def work(pool: int, thread: int) -> None:
    """Run chunks of the job until all are taken."""
    threads = load(pool + abi.JOB_THREADS)
    if thread >= threads:
        return
    stage = load(pool + abi.JOB_STAGE)
    args = load(pool + abi.JOB_ARGS)
    kernel = words(stage)[abi.KERNEL]
    blocks = words(stage)[abi.BLOCKS]
    chunk = max(1, blocks // (threads * CHUNKS_PER_SHARE))
    # Every other job runs backwards, so that a thread starts on the end that its cache still holds.
    backwards = load(pool + abi.JOB_NUMBER) & 1
    for turn in range(threads):
        owner = (thread + turn) % threads
        first = start_of_share(owner, threads, blocks)
        end = start_of_share(owner + 1, threads, blocks)
        while True:
            start = atomic_add(state_of(pool, owner) + abi.NEXT_BLOCK, chunk)
            if start >= end:
                break
            stop = min(start + chunk, end)
            if backwards:
                start, stop = first + end - stop, first + end - start
            status = call(kernel, (stage + 8 * abi.STAGE_WORDS, args, start, stop))
            if status:
                atomic_swap(pool + abi.STATUS, status)


@inline
def open_job(pool: int, stage: int, args: int, threads: int) -> None:
    store(pool + abi.JOB_STAGE, stage)
    store(pool + abi.JOB_ARGS, args)
    store(pool + abi.JOB_THREADS, threads)
    store(pool + abi.STATUS, 0)
    blocks = words(stage)[abi.BLOCKS]
    for thread in range(threads):
        store(state_of(pool, thread) + abi.NEXT_BLOCK, start_of_share(thread, threads, blocks))
    number = load(pool + abi.JOB_NUMBER) + 1
    store(pool + abi.JOB_NUMBER, number)
    atomic_swap(pool + abi.OPEN_JOB, number)  # this publishes the stores above
    for thread in range(1, threads):
        state = state_of(pool, thread)
        if atomic_load(state + abi.SLEEPING) and atomic_swap(state + abi.SLEEPING, 0):
            release_lock(load(state + abi.WAKE_LOCK))


@inline
def close_job(pool: int) -> None:
    atomic_swap(pool + abi.OPEN_JOB, 0)
    spins = 0
    while atomic_load(pool + abi.JOINED_WORKERS):
        spins = spin(spins)


def spread() -> Any:
    """The caller's side. One that finds the pool busy, under another Python thread, runs all blocks itself."""

    def run(pool: int, stage: int, args: int) -> int:
        blocks = words(stage)[abi.BLOCKS]
        threads = min(atomic_load(pool + abi.THREADS), blocks)
        # No thread takes part in a job without its workspace, so a lack of memory never leaves a write half done.
        if threads > 1 and not workspace(load(pool + abi.WORKSPACE_KEY)):
            return abi.NO_MEMORY
        if threads < 2 or atomic_swap(pool + abi.BUSY, 1):
            return call(words(stage)[abi.KERNEL], (stage + 8 * abi.STAGE_WORDS, args, 0, blocks))
        open_job(pool, stage, args, threads)
        work(pool, 0)
        close_job(pool)
        status = load(pool + abi.STATUS)
        atomic_swap(pool + abi.BUSY, 0)
        return status

    return run


def worker() -> Any:
    """A worker's whole life: it spins while jobs keep coming, and otherwise sleeps on a lock that a caller releases."""

    def serve(state: int) -> int:
        pool = load(state + abi.OWN_POOL)
        thread = (state - state_of(pool, 0)) // abi.THREAD_STATE_BYTES
        last_job = 0
        spins = 0
        has_workspace = workspace(load(pool + abi.WORKSPACE_KEY)) != 0
        while has_workspace:
            job = atomic_load(pool + abi.OPEN_JOB)
            if job and job != last_job:
                atomic_add(pool + abi.JOINED_WORKERS, 1)
                if atomic_load(pool + abi.OPEN_JOB) == job:  # else it closed before we were counted
                    work(pool, thread)
                    if thread < load(pool + abi.JOB_THREADS):  # a worker that jobs do not need goes to sleep
                        spins = 0
                atomic_add(pool + abi.JOINED_WORKERS, -1)
                last_job = job
            elif spins < SPINS_BEFORE_SLEEP:
                spins = spin(spins)
            else:
                # A job that opens just now is missed, which costs speed only: its caller does the work.
                atomic_swap(state + abi.SLEEPING, 1)
                acquire_lock(load(state + abi.WAKE_LOCK), 1)
                spins = 0
        return 0

    return serve
