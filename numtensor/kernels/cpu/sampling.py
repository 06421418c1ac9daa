"""Plans for weighted gathers."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, program
from numtensor.kernels.planning.sampling import PIXELS, WEIGHTS

WIDTHS = (4, 3, 1)  # channels that a kernel takes at once


def sample(result: int, out: Layout, operands: Sequence[Layout]) -> Run:
    """run(out, places, *the other two in the order of their roles). None of them is empty."""
    places, *given = operands
    images, taps, positions = places.shape
    _, channels, pixels = [*given[:result], out, *given[result:]][PIXELS].shape
    stages, staged, scratch = staging.contiguous(operands, 4)
    by_role = staged[2:]
    by_role[2 * result : 2 * result] = 0, 0
    width = next(each for each in WIDTHS if channels % each == 0)
    kernel = cache.address("sampling.sample", out.dtype.name, result, taps, width)
    blocks = images if result == WEIGHTS else images * channels // width
    plan = [channels, pixels, positions, *by_role, *staged[:2]]
    return program([*stages, Stage(kernel, plan, blocks, 2 * channels * places.nbytes)], scratch=scratch)
