"""Triangular systems, which like the rest of `linalg` are solved on the host."""

from __future__ import annotations

from numtensor.kernels import cpu
from numtensor.kernels.cuda.linalg import on_host
from numtensor.kernels.cuda.program import Run
from numtensor.layout import Layout


def substitute(out: Layout, a: Layout, b: Layout, upper: bool, unit: bool) -> Run:
    return on_host(lambda result, left, right: cpu.triangular.substitute(result, left, right, upper, unit), out, (a, b))
