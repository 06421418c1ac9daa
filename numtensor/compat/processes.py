"""`torch.multiprocessing`: Python's own, and `spawn`. Tensors travel between processes as copies."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait
from typing import Any

__all__ = [
    "ProcessContext", "ProcessException", "ProcessExitedException", "ProcessRaisedException", "SpawnContext",
    "get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip
__all__ += multiprocessing.__all__

_STRATEGIES = ("file_descriptor", "file_system")
_strategy = _STRATEGIES[0]
_GRACE_SECONDS = 30  # for a process to end after SIGTERM


def get_all_sharing_strategies() -> set[str]:
    return set(_STRATEGIES)


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Records the choice, which programs make so as not to run out of file descriptors. Copies use none."""
    global _strategy
    if new_strategy not in _STRATEGIES:
        raise ValueError(f"set_sharing_strategy: expected one of {_STRATEGIES}, not {new_strategy!r}")
    _strategy = new_strategy


class ProcessException(Exception):
    """One of the processes of `spawn` failed."""

    def __init__(self, msg: str, error_index: int, pid: int | None) -> None:
        super().__init__(msg, error_index, pid)
        self.msg = msg
        self.error_index = error_index
        self.pid = self.error_pid = pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """It raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """It exited with another status than 0, or was killed."""

    exit_code = 0
    signal_name: str | None = None


def _run(function: Callable[..., Any], index: int, args: Sequence[Any], errors: Any) -> None:
    try:
        function(index, *args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The running processes of `spawn`."""

    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes = processes
        self._errors = errors  # for each process, the pipe on which it sends its traceback

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits for one process, and says whether all have ended. If one failed, it ends the others and raises."""
        running = [process for process in self.processes if process.exitcode is None]
        if running and not any(process.exitcode for process in self.processes):
            # The pipes too, since a long traceback holds its process up until it is read.
            wait([*(each.sentinel for each in running), *(each for each in self._errors if not each.closed)], timeout)
        for index, process in enumerate(self.processes):
            status = process.exitcode  # read first: once it is set, the pipe has all that there will be
            if (report := self._traceback_of(index)) is not None:
                self._end_all(grace_period)
                raise ProcessRaisedException(f"process {index} raised an exception:\n\n{report}", index, process.pid)
            if status:
                self._end_all(grace_period)
                raise _exited(index, process.pid, status)
        return all(process.exitcode == 0 for process in self.processes)

    def _traceback_of(self, index: int) -> str | None:
        pipe = self._errors[index]
        try:
            return pipe.recv() if not pipe.closed and pipe.poll() else None
        except (EOFError, BrokenPipeError):
            pipe.close()
            return None

    def _end_all(self, grace_period: float | None = None) -> None:
        for process in self.processes:
            process.join(grace_period or 0)
            process.terminate()
        for process in self.processes:
            process.join(_GRACE_SECONDS)
            process.kill()
            process.join()


SpawnContext = ProcessContext


def _exited(index: int, pid: int, status: int) -> ProcessExitedException:
    name = next((each.name for each in signal.Signals if each == -status), None)
    cause = f"signal {name}" if name else f"exit code {status}"
    error = ProcessExitedException(f"process {index} terminated with {cause}", index, pid)
    error.exit_code = status
    error.signal_name = name
    return error


def start_processes(
    fn: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = 1, join: bool = True, daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:  # fmt: skip
    """Runs `fn(index, *args)` in each of `nprocs` processes. Without `join`, it returns at once."""
    method: Any = multiprocessing.get_context(start_method)
    context = ProcessContext([], [])
    try:
        for index in range(nprocs):
            reader, writer = method.Pipe(duplex=False)
            with writer:
                process = method.Process(target=_run, args=(fn, index, args, writer), daemon=daemon)
                process.start()
            context.processes.append(process)
            context._errors.append(reader)
        while join and not context.join():
            pass
    except BaseException:
        context._end_all()
        raise
    return None if join else context


spawn = start_processes
