"""One file of events, which a thread of the `tensorboard` package writes."""

from __future__ import annotations

import atexit
import os
import time
from typing import Any

from numtensor.utils.tensorboard.numbers import as_number


class FileWriter:
    """Writes protocol buffers to a new event file in `log_dir`. Most programs want `SummaryWriter`."""

    def __init__(self, log_dir: Any, max_queue: int = 10, flush_secs: float = 120, filename_suffix: str = "") -> None:
        try:
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError as error:
            raise ImportError(
                f"logging for TensorBoard needs its package ({error}): pip install tensorboard"
            ) from error
        self.event_writer = EventFileWriter(os.fspath(log_dir), max_queue, flush_secs, filename_suffix)
        self._process = os.getpid()
        self._is_open = True
        atexit.register(self.close)  # or a program that ends without `close` would lose its last events

    def get_logdir(self) -> str:
        """The folder of the file."""
        return self.event_writer.get_logdir()

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        """Write an `Event`, with this step and time."""
        if os.getpid() != self._process:
            raise RuntimeError("this writer's thread runs in the parent process; make a new writer in each process")
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(as_number(step, "global_step"))
        self.event_writer.add_event(event)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """Write a `Summary`."""
        from tensorboard.compat.proto.event_pb2 import Event

        self.add_event(Event(summary=summary), global_step, walltime)

    def flush(self) -> None:
        """Wait until all events are in the file."""
        if self._is_open and os.getpid() == self._process:
            self.event_writer.flush()

    def close(self) -> None:
        """Flush and close the file."""
        if self._is_open and os.getpid() == self._process:
            self._is_open = False
            atexit.unregister(self.close)
            self.event_writer.close()
