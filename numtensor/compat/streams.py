"""Streams and events. All work on the GPU is on one stream and in order, which keeps any order that is asked for."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

from numtensor import cuda
from numtensor.core import devices
from numtensor.kernels import BACKENDS


class Event:
    """A point in the GPU's work. Recording one waits for the GPU, so that two of them time what lies between."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        cuda.synchronize()
        self._time = perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: both events must have been recorded")
        return (end_event._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """The work before it has finished already."""

    synchronize = wait


class Stream(nullcontext[None]):
    """Another name for the one stream."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        super().__init__()
        cuda.set_device(device)
        self.device = devices.of_backend("cuda")

    def synchronize(self) -> None:
        cuda.synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def wait_stream(self, stream: Stream) -> None:
        """Later work comes after earlier work anyway."""

    def wait_event(self, event: Event) -> None:
        """The work before an event has finished when it is recorded."""


def current_stream(device: Any = None) -> Stream:
    return Stream(device)


default_stream = current_stream


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    return nullcontext()


def device(device: Any) -> AbstractContextManager[None]:
    """A block in which a GPU is the current one. There is only one, and None or a negative index choose none."""
    if device is not None and not (isinstance(device, int) and device < 0):
        cuda.set_device(device)
    return nullcontext()


def init() -> None:
    cuda.set_device(None)


def is_initialized() -> bool:
    return "cuda" in BACKENDS and cuda.is_available()
