"""Plans for weighted gathers."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.cpu.tiling import lanes_of
from numtensor.kernels.planning.sampling import PIXELS, WEIGHTS

WIDTHS = (4, 3, 1)  # channels that a kernel takes at once
BLOCK_CHANNELS, BLOCK_POSITIONS = 4, 1024  # of the bilinear kernel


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


def bilinear(result: int, out: Layout, operands: Sequence[Layout], pads_with_zeros: bool, align_corners: bool) -> Run:
    """run(out, *operands), none of which is empty. A row of an image has at least two pixels.

    The samples come from (images, grid). With the samples' gradient g, that of the images (PIXELS) comes from
    (grid, g), and that of the grid (WEIGHTS) from (images, grid, g).
    """
    stages, staged, scratch = staging.contiguous(operands, len(operands) + 1)
    images, grid = (out, operands[0]) if result == PIXELS else operands[:2]
    count, channels, height, width = images.shape
    positions = grid.numel // (2 * count)
    # No two blocks add to one element.
    group = channels if result == WEIGHTS else BLOCK_CHANNELS
    chunk = positions if result == PIXELS else BLOCK_POSITIONS
    places = [0, 0, *staged] if result == PIXELS else [*staged, 0, 0][:6]
    plan = [channels, height, width, positions, group, chunk, align_corners, *places]
    kernel = cache.address("bilinear.sample", out.dtype.name, lanes_of(out.dtype), result, int(pads_with_zeros))
    blocks = count * ceil_div(channels, group) * ceil_div(positions, chunk)
    return program([*stages, Stage(kernel, plan, blocks, 4 * (channels + 1) * grid.nbytes)], scratch=scratch)
