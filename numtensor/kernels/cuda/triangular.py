"""Triangular systems, which like the rest of `linalg` are solved on the host."""

from __future__ import annotations

from numtensor.base.layout import Layout
from numtensor.kernels import cpu
from numtensor.kernels.cuda.linalg import on_host
from numtensor.kernels.cuda.runtime.program import Run


def substitute(out: Layout, a: Layout, b: Layout, upper: bool, unit: bool) -> Run:
    return on_host(lambda result, left, right: cpu.triangular.substitute(result, left, right, upper, unit), out, (a, b))
