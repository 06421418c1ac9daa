"""The plan of the kernels of max pooling."""

from __future__ import annotations

from typing import Any, NamedTuple


class Header(NamedTuple):
    """Each operand is an argument's place, which is -1 for a result that is not wanted."""

    source: Any
    source_offset: Any
    maxima: Any
    places: Any
    numel: Any  # of the source
    lines: Any  # of windows, along the last dim
    lines_per_block: Any


class Dim(NamedTuple):
    """As in `Windows`."""

    size: Any
    taps: Any
    windows: Any
    stride: Any
    padding: Any
    dilation: Any


class Plan(NamedTuple):
    header: Header
    depth: Dim
    height: Dim
    width: Dim
