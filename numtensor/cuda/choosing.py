"""The `device` argument of the functions in `numtensor.cuda`."""

from __future__ import annotations

from typing import Any

from numtensor.core import devices


def check_device(op: str, device: Any) -> None:
    """Raises unless `device` is the one GPU, or None, and that GPU works."""
    if devices.resolve("cuda" if device is None else device) != "cuda":
        raise ValueError(f"cuda.{op}: expected a CUDA device, got {device!r}")
