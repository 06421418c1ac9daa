"""Marks for profilers, which libraries leave in their code whether or not one runs."""

from __future__ import annotations

import enum
from contextlib import ContextDecorator
from typing import Self


class record_function(ContextDecorator):
    """Names a block or a function. `numtensor.profiler` reports by op, and does not show the name."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def nvtx_range(msg: str, *args: object, **kwargs: object) -> record_function:
    """Names a block for NVIDIA's profilers, which do not get the name either."""
    return record_function(msg)


class ProfilerActivity(enum.Enum):
    CPU = 0
    CUDA = 2
