"""The thread pool: each thread starts on its own share of the blocks, then takes what others have left.

The caller works too and waits only for workers that joined, so a worker that gets no core delays nobody.
"""

from __future__ import annotations

from typing import Any

from numba import int32, void

import numtensor.kernels.cpu.runtime.abi as abi
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import atomic_add, atomic_load, atomic_swap, call, external, pause, words
from numtensor.kernels.cpu.native.workspace import workspace

sleep_on = external("PyThread_acquire_lock", int32, 2)
wake = external("PyThread_release_lock", void, 1)
give_way = external("sched_yield", int32, 0)

SPINS_BEFORE_SLEEP = 1 << 13  # a few hundred microseconds: bridges the Python between two kernels
SPINS_BETWEEN_YIELDS = 1 << 9
BITES_PER_THREAD = 8


@inline
def seat_of(pool: int, thread: int) -> int:
    return pool + abi.SEATS + thread * abi.SEAT_BYTES


@inline
def wait(spins: int) -> int:
    pause()
    if spins % SPINS_BETWEEN_YIELDS == SPINS_BETWEEN_YIELDS - 1:
        give_way()
    return spins + 1


@inline
def work(pool: int, thread: int) -> None:
    stage, args = words(pool + abi.JOB_STAGE)[0], words(pool + abi.JOB_ARGS)[0]
    threads = words(pool + abi.JOB_THREADS)[0]
    kernel, blocks = words(stage)[abi.KERNEL], words(stage)[abi.BLOCKS]
    bite = max(1, blocks // (threads * BITES_PER_THREAD))
    # Every other job runs backwards, so that a thread starts on the end that its cache still holds.
    backwards = words(pool + abi.GENERATION)[0] & 1
    for turn in range(threads if thread < threads else 0):
        owner = (thread + turn) % threads
        first, end = blocks * owner // threads, blocks * (owner + 1) // threads
        while True:
            start = atomic_add(seat_of(pool, owner) + abi.CURSOR, bite)
            if start >= end:
                break
            stop = min(start + bite, end)
            if backwards:
                start, stop = first + end - stop, first + end - start
            status = call(kernel, (stage + 8 * abi.STAGE_WORDS, args, start, stop))
            if status:
                atomic_swap(pool + abi.STATUS, status)


def spread() -> Any:
    def run(pool: int, stage: int, args: int) -> int:
        blocks = words(stage)[abi.BLOCKS]
        threads = min(atomic_load(pool + abi.THREADS), blocks)
        # No thread takes part in a job without its workspace, so a lack of memory never leaves a write half done.
        if threads > 1 and not workspace(words(pool + abi.WORKSPACE_KEY)[0]):
            return abi.NO_MEMORY
        if threads < 2 or atomic_swap(pool + abi.BUSY, 1):
            return call(words(stage)[abi.KERNEL], (stage + 8 * abi.STAGE_WORDS, args, 0, blocks))
        words(pool + abi.JOB_STAGE)[0], words(pool + abi.JOB_ARGS)[0] = stage, args
        words(pool + abi.JOB_THREADS)[0], words(pool + abi.STATUS)[0] = threads, 0
        for thread in range(threads):
            words(seat_of(pool, thread) + abi.CURSOR)[0] = blocks * thread // threads
        words(pool + abi.GENERATION)[0] += 1
        atomic_swap(pool + abi.OPEN_JOB, words(pool + abi.GENERATION)[0])
        for thread in range(1, threads):
            seat = seat_of(pool, thread)
            if atomic_load(seat + abi.SLEEPING) and atomic_swap(seat + abi.SLEEPING, 0):
                wake(words(seat + abi.WAKE_LOCK)[0])
        work(pool, 0)
        atomic_swap(pool + abi.OPEN_JOB, 0)
        spins = 0
        while atomic_load(pool + abi.INSIDE):
            spins = wait(spins)
        status = words(pool + abi.STATUS)[0]
        atomic_swap(pool + abi.BUSY, 0)
        return status

    return run


def worker() -> Any:
    def serve(seat: int) -> int:
        pool = words(seat + abi.SEAT_POOL)[0]
        thread = (seat - seat_of(pool, 0)) // abi.SEAT_BYTES
        done, spins = 0, 0
        has_workspace = workspace(words(pool + abi.WORKSPACE_KEY)[0]) != 0
        while has_workspace:
            job = atomic_load(pool + abi.OPEN_JOB)
            if job and job != done:
                atomic_add(pool + abi.INSIDE, 1)
                if atomic_load(pool + abi.OPEN_JOB) == job:  # else it closed before we were counted
                    work(pool, thread)
                    spins = 0 if thread < words(pool + abi.JOB_THREADS)[0] else spins
                atomic_add(pool + abi.INSIDE, -1)
                done = job
            elif spins < SPINS_BEFORE_SLEEP:
                spins = wait(spins)
            else:
                # A job that opens just now is missed, which costs speed only: its caller does the work.
                atomic_swap(seat + abi.SLEEPING, 1)
                sleep_on(words(seat + abi.WAKE_LOCK)[0], 1)
                spins = 0
        return 0

    return serve
