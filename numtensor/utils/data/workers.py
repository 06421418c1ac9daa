"""Processes that make batches ahead of the training loop. Each answers its requests in order, over one pipe."""

from __future__ import annotations

import contextlib
import os
import pickle
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from numtensor.kernels.cpu.runtime.threads import set_num_threads
from numtensor.utils.data.fetching import Fetcher
from numtensor.utils.data.seeding import EpochSeeder

GRACE_SECONDS = 1.0  # for an idle worker to leave by itself


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker: its `id`, `num_workers`, `seed` and copy of the `dataset`. Elsewhere None."""
    return _info


class Failure(NamedTuple):
    """An exception on its way out of a worker."""

    error: BaseException


def _pickled_failure(error: BaseException, number: int) -> bytes:
    import traceback

    note = f"Raised in DataLoader worker {number}:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
        error.add_note(note)
        return pickle.dumps(Failure(error))
    except Exception:
        return pickle.dumps(Failure(RuntimeError(note)))


def _serve(pipe: Any, fetcher: Fetcher, number: int, count: int, init: Callable[[int], None] | None) -> None:
    import multiprocessing
    import queue
    import signal
    import threading
    from multiprocessing.connection import wait

    global _info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the parent stops us
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the script's handler, which may save a checkpoint, is not for us
    set_num_threads(1)
    parent: Any = multiprocessing.parent_process()
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def post() -> None:  # a thread, so that the next batch is made while the last waits in the pipe
        with contextlib.suppress(OSError):
            while True:
                pipe.send_bytes(outbox.get())

    threading.Thread(target=post, daemon=True).start()
    seeder = EpochSeeder()
    while parent.sentinel not in wait([pipe, parent.sentinel]):
        try:
            command, argument = pipe.recv()
        except (EOFError, OSError):
            return
        if command == "stop":
            return
        if command == "epoch":
            _info = WorkerInfo(number, count, argument + number, fetcher.dataset)
            seeder.start_epoch(_info.seed)
            fetcher.restart()
            continue
        try:
            if init is not None:
                seeder.call_init(init, number)
                init = None
            outbox.put(pickle.dumps(fetcher.fetch(argument), pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            outbox.put(_pickled_failure(error, number))


class Workers:
    """They stop on `close`, when this object is dropped, and when the parent process ends in any way."""

    def __init__(self, fetcher: Fetcher, count: int, init: Callable[[int], None] | None, context: Any) -> None:
        import multiprocessing

        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self.processes: list[Any] = []
        self.pipes: list[Any] = []
        self.unanswered = [0] * count
        self.close = weakref.finalize(self, _stop, self.processes, self.pipes, self.unanswered, os.getpid())
        for number in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, fetcher, number, count, init), daemon=True)
            with theirs:
                process.start()
            self.processes.append(process)
            self.pipes.append(ours)

    def start_epoch(self, seed: int, timeout: float) -> None:
        for number in range(len(self.pipes)):
            while self.unanswered[number]:  # left from an epoch that was broken off
                self._receive_bytes(number, timeout)
            self._send(number, "epoch", seed)

    def request(self, number: int, index: Any) -> None:
        self._send(number, "fetch", index)
        self.unanswered[number] += 1

    def receive(self, number: int, timeout: float) -> Any:
        return pickle.loads(self._receive_bytes(number, timeout))

    def _send(self, number: int, command: str, argument: Any) -> None:
        with contextlib.suppress(ConnectionError):  # a dead worker is reported when its batch is due
            self.pipes[number].send((command, argument))

    def _receive_bytes(self, number: int, timeout: float) -> bytes:
        from multiprocessing.connection import wait

        pipe, process = self.pipes[number], self.processes[number]
        try:
            ready = wait([pipe, process.sentinel], timeout or None)
            if not ready:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds, waiting for worker {number}")
            with contextlib.suppress(EOFError, OSError):
                if pipe in ready:
                    message = pipe.recv_bytes()
                    self.unanswered[number] -= 1
                    return message
            process.join(GRACE_SECONDS)
            raise RuntimeError(
                f"DataLoader worker {number} (pid {process.pid}) exited unexpectedly with code {process.exitcode}. "
                "It may have run out of memory; num_workers=0 shows an error in the dataset."
            )
        except BaseException:  # an interrupt too, which may leave half a message in the pipe
            self.close()
            raise


def _stop(processes: list[Any], pipes: list[Any], unanswered: list[int], owner: int) -> None:
    if os.getpid() != owner:  # a later worker has inherited this object
        return
    for process, pipe, is_busy in zip(processes, pipes, unanswered):
        if is_busy:
            process.kill()
        with contextlib.suppress(OSError), pipe:
            pipe.send(("stop", None))
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            process.kill()
            process.join()
