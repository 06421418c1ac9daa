"""The types that libraries name in annotations and in `isinstance`."""

from __future__ import annotations

import os
import typing  # noqa: F401  (`jit.annotations` has its names)
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, TypeVar

from numtensor.base.layout import Size
from numtensor.core.devices import device
from numtensor.core.tensor import Tensor

T = TypeVar("T")

Number = int | float | bool
Device = device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
Sizes = Size | list[int] | tuple[int, ...]
TensorOrTensors = Tensor | Sequence[Tensor]
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict = dict[str, Any]
MapLocation = Callable[[Any, str], Any] | device | str | dict[str, str] | None
Collate = Callable[[list[T]], Any]
WorkerInit = Callable[[int], None]
IntOrInts = int | tuple[int, ...]
OptionalIntOrInts = int | tuple[int | None, ...] | None
FloatOrFloats = float | tuple[float, ...]
Bool, Float, Int = bool, float, int


class SymInt:
    """Nothing is an instance: sizes are plain ints, under `compile` too."""


class SymFloat:
    """Nothing is an instance."""


class SymBool:
    """Nothing is an instance."""
