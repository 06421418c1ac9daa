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


class ProfilerActivity(enum.Enum):
    CPU = 0
    CUDA = 2
