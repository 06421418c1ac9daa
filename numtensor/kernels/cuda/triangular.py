"""Triangular systems, which like the rest of `linalg` are solved on the host."""

from __future__ import annotations

from numtensor.base.layout import Layout
from numtensor.kernels import cpu
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.linalg import on_host


def substitute(out: Layout, a: Layout, b: Layout, upper: bool, unit: bool) -> Run:
    return on_host(
        lambda result, left, right: cpu.BACKEND.triangular.substitute(result, left, right, upper, unit), out, (a, b)
    )
