"""The processes of a job, and how it ends when one of them fails or leaves."""

from __future__ import annotations

import atexit
import hashlib
import os
import signal
import sys
import time
from datetime import timedelta
from typing import Any

import numpy as np

from numtensor.base import system
from numtensor.interop.mpi import launchers
from numtensor.kernels.cpu.runtime import threads

DEFAULT_TIMEOUT_SECONDS = 30 * 60
_NOTE_BYTES = 128
_LEAVING = "the end of its program"


class World:
    """One process, or with `mpi` all that the launcher started."""

    def __init__(self, mpi: Any = None) -> None:
        self.mpi, self.comm = mpi, mpi and mpi.COMM_WORLD.Dup()  # a copy, so that the user's own messages stay apart
        self.rank: int = self.comm.Get_rank() if mpi else 0
        self.size: int = self.comm.Get_size() if mpi else 1
        self._pid, self._has_disagreed = os.getpid(), False

    def _notes(self, doing: str) -> list[bytes]:
        text = doing.encode()
        note = np.frombuffer(
            hashlib.sha256(text).digest()[:8] + text[: _NOTE_BYTES - 8].ljust(_NOTE_BYTES - 8), np.uint8
        )
        notes = np.empty((self.size, _NOTE_BYTES), np.uint8)
        self.comm.Allgather(note, notes)
        return [each.tobytes() for each in notes]

    def agree(self, doing: str) -> None:
        """Every collective starts here, so that ranks which do different things raise in place of hanging."""
        if self._has_disagreed or os.getpid() != self._pid:
            raise RuntimeError(f"{doing}: the ranks are out of step, or this is a forked child; start the job again")
        notes = self._notes(doing) if self.size > 1 else []
        for rank, note in enumerate(notes):
            if note != notes[self.rank]:
                self._has_disagreed = True
                theirs = note[8:].decode(errors="replace").strip()
                raise RuntimeError(
                    f"rank {self.rank} is at {doing}, but rank {rank} is at {theirs}. "
                    "All ranks must make the same calls in the same order, so give each as many batches."
                )

    def _leave(self) -> None:
        """At exit. It comes after any `sys.excepthook`, which a script may have replaced."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        if _is_failing():
            self._end_the_job()
        elif not self._has_disagreed:
            self._notes(_LEAVING)

    def _end_the_job(self) -> None:
        print(f"numtensor.distributed: rank {self.rank} failed, which ends the job", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops the output that it has not passed on yet
        self.mpi.COMM_WORLD.Abort(1)

    def guard_the_job(self) -> None:
        outer = sys.excepthook

        def show_and_end(*error: Any) -> None:  # at once, since an exit would wait for the script's threads
            outer(*error)
            if os.getpid() == self._pid:
                self._end_the_job()

        sys.excepthook = show_and_end
        atexit.register(self._leave)

    def share_the_cores(self) -> None:
        """Ranks on one host that may run on the same cores divide them, unless OMP_NUM_THREADS says otherwise."""
        host = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        cores = system.allowed_cpus()
        rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        if "OMP_NUM_THREADS" not in os.environ:
            threads.set_num_threads(min(threads.get_num_threads(), max(1, threads.usable_cpus() // rivals)))


def _is_failing() -> bool:
    """Whether an uncaught exception is ending the script. pytest sets `last_value` too, but leaves frames above."""
    traceback = getattr(sys, "last_traceback", None)
    return traceback is not None and traceback.tb_frame.f_back is None


def _end_by_signal_after_an_error() -> None:
    """MPICH's launcher lets the others wait for ever for a rank that exits before it has joined. A signal ends them."""
    if _world is None and _is_failing():
        sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


if os.environ.get("PMI_SIZE", "1") != "1":
    atexit.register(_end_by_signal_after_an_error)

_world: World | None = None
_is_open = False


def _launched_world(timeout_seconds: float) -> World:
    if not launchers.may_have_company():
        launchers.check_size(1)
        return World()
    from numtensor.interop.mpi.join_watcher import watched

    try:
        with watched(timeout_seconds):
            from mpi4py import MPI  # which waits for the other ranks
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"init_process_group: MPI does not load ({error}); pip install 'numtensor[mpi]'") from error
    world = World(MPI)
    launchers.check_size(world.size)
    world.guard_the_job()
    world.share_the_cores()
    return world


def init_process_group(
    backend: str | None = None, init_method: str | None = None, timeout: timedelta | float | None = None,
    world_size: int = -1, rank: int = -1,
) -> None:  # fmt: skip
    """Connect to the other processes that `mpiexec` started. Without `mpiexec`, the world size is 1.

    From then on, an uncaught error on one rank ends them all. Every `backend` means MPI, and `init_method` has no
    effect. The job ends if some rank has not connected after `timeout`, a timedelta or a number of seconds, by default
    30 minutes.
    """
    global _world, _is_open
    if _is_open:
        raise ValueError("init_process_group: it was called twice; check is_initialized() first")
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not isinstance(seconds, int | float | None):
        raise TypeError(f"init_process_group: timeout must be a timedelta or seconds, not {type(timeout).__name__}")
    _world = _world or _launched_world(seconds or DEFAULT_TIMEOUT_SECONDS)
    if world_size not in (-1, _world.size) or rank not in (-1, _world.rank):
        raise ValueError(
            f"init_process_group: asked for rank {rank} of {world_size}, but this is rank {_world.rank} of "
            f"{_world.size}; start the job with mpiexec -n, and leave both out"
        )
    _is_open = True


def destroy_process_group(group: None = None) -> None:
    """Leave the group, which `init_process_group` can join again."""
    global _is_open
    joined("destroy_process_group", group)
    _is_open = False


def joined(op: str, group: None = None) -> World:
    if group is not None:
        raise NotImplementedError(f"{op}: there is one group, of all ranks; pass None")
    if _world is None or not _is_open:
        raise ValueError(f"{op}: the default process group has not been initialized; call init_process_group()")
    return _world


def is_available() -> bool:
    """Always true, since a world of one needs no MPI."""
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return _is_open


def get_rank(group: None = None) -> int:
    """The rank of this process, counted from 0."""
    return joined("get_rank", group).rank


def get_world_size(group: None = None) -> int:
    """The number of processes."""
    return joined("get_world_size", group).size
