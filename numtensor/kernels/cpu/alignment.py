"""Plans for the forward algorithm of CTC and its gradient."""

from __future__ import annotations

import math

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, program

COST = 32  # of an element, in copies of it


def _over_samples(kernel: str, emissions: Layout, spare_rows: int) -> Run:
    *lead, steps, states = emissions.shape
    samples = math.prod(lead)
    stage = Stage(cache.address(kernel, emissions.dtype.name), (steps, states), samples, COST * emissions.nbytes)
    return program([stage], scratch=samples * spare_rows * (states + 2) * emissions.dtype.itemsize)


def forward(emissions: Layout) -> Run:
    """run(scores, emissions, rules)"""
    return _over_samples("alignment.forward", emissions, 1)


def backward(emissions: Layout) -> Run:
    """run(the gradient of the emissions, that of the scores, scores, rules)"""
    return _over_samples("alignment.backward", emissions, 4)
