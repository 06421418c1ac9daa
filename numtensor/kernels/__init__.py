"""Buffers in, buffers out. Nothing here knows a Tensor."""

from typing import Any

from numtensor.kernels import cpu

BACKENDS: dict[str, Any] = {"cpu": cpu}
