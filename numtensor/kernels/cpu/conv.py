"""Plans for convolution and its two transposes: the cheapest scheme, as copies and products.

How the work is cut depends on the layouts alone, so threads never change the bits.
"""

from __future__ import annotations

import math

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.conv_schemes import OUT, Scheme, Sizes, StridedOperand, schemes
from numtensor.kernels.cpu.copy import Conversion
from numtensor.kernels.cpu.runtime import cache, workspace
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import THREADED_CYCLES, TOTAL_SPAN, converter, evenly, registers, round_up, rounding
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS
from numtensor.kernels.planning.pieces import Piece
from numtensor.kernels.planning.windows import IMAGE, WEIGHT, Windows

SCRATCH, ZERO = 3, 4  # places among the addresses
LONGEST_TABLE, STRIP, CHUNK = 512, 192, 384  # the last two are those of the rows and of the depth
SLICE_BYTES = 4 << 20  # of the copies of the samples that are worked on at a time
SHARES_BYTES = 4 << 20  # of the partial sums of a weight


def _copy(element: dtype, place: int, pieces: list[Piece], conversion: Conversion | None = None) -> list[Stage]:
    return staging.copies(pieces, element, place, SCRATCH, conversion)


def _zeros(element: dtype, place: int, offset: int, count: int) -> list[Stage]:
    return _copy(element, place, [Piece(ZERO, ((count, 1, 0),), offset)])


def _piece(target: StridedOperand, source: StridedOperand, sizes: Sizes) -> Piece:
    dims = tuple((sizes[axis], step, source.strides[axis]) for axis, step in target.strides.items())
    return Piece(source.place, dims, target.offset, source.offset)


def _copy_in(element: dtype, operands: list[tuple[StridedOperand, StridedOperand]], sizes: Sizes) -> list[Stage]:
    """Each operand is its copy and its source."""
    pieces = [_piece(target, source, sizes) for target, source in operands]
    if not element.is_half:
        return _copy(element, SCRATCH, pieces)
    stages = []
    for piece, (_, source) in zip(pieces, operands):
        if source.apart == 1:  # neighbours are a pair as they lie
            mover = cache.address("copy.copier", element.compute.itemsize)
        else:
            mover = converter(element.name, element.compute.name if source.apart is None else BFLOAT16_PAIRS)
        stages += _copy(element.compute, SCRATCH, [piece], Conversion(mover, element.itemsize, source.apart))
    return stages


def _tile(scheme: Scheme, columns: int) -> int:
    nbytes, heights = registers()
    width = ceil_div(columns, scheme.vector)
    ragged = nbytes == 64 or columns % scheme.vector > 0
    terms = scheme.element.compute.name if scheme.views[scheme.a].apart is None else BFLOAT16_PAIRS
    arguments = terms, scheme.vector, heights[width - 1], width, int(ragged), int(scheme.paired)
    return cache.address("conv.tile", *arguments)


def _wanted_blocks(cycles: float) -> int:
    """Blocks repeat some work, so their number grows slowly."""
    return int(max(1, min(cycles / THREADED_CYCLES * 2, 16), cycles / 1e6))


def _product(
    scheme: Scheme, views: list[StridedOperand], sizes: Sizes, adds: bool, shares: int, share_size: int
) -> list[Stage]:
    """The stages that run the loops, where all three views have strides for p and k."""
    size = scheme.element.compute.itemsize
    cycles = scheme.product_cycles() * sizes["n"] / scheme.sizes["n"]
    c, a, b = (views[role] for role in (scheme.c, scheme.a, scheme.b))
    rows, items, depth = (math.prod(sizes[axis] for axis in axes) for axes in (scheme.rows, scheme.items, scheme.depth))
    row_unit, item_unit, turns = 24, 1, 1
    if scheme.c == IMAGE:  # windows overlap, so a block owns whole samples, or whole rows for one tap at a time
        item_unit = math.prod(sizes[axis] for axis in scheme.items if axis[0] == "k")
        row_unit = rows // sizes["n"]
        if sizes["n"] * items // item_unit < min(_wanted_blocks(cycles), 8) and "k0" in scheme.items:
            turns = sizes["k0"]
            sizes = sizes | {"k0": 1}
            row_unit = row_unit // sizes["p0"]
            item_unit = item_unit // turns
            items = items // turns
            cycles = cycles / turns
    wanted = ceil_div(_wanted_blocks(cycles), shares)
    item_share = round_up(ceil_div(items, wanted), item_unit)
    row_share = evenly(rows, max(ceil_div(rows, ceil_div(wanted, ceil_div(items, item_share))), 24), row_unit)
    blocks = shares * ceil_div(items, item_share) * ceil_div(rows, row_share)

    walks: list[int] = []
    for axes, count, share, longest in (
        (scheme.rows, rows, row_share, STRIP),
        (scheme.items, items, item_share, LONGEST_TABLE),
        (scheme.depth, depth, 0, evenly(ceil_div(depth, shares), CHUNK)),
    ):
        loops = collapse((sizes[axis], *(view.strides.get(axis, 0) * size for view in (c, a, b))) for axis in axes)
        walks += (count, share, longest, len(loops) or 1, *flat(loops[::-1] or [(1, 0, 0, 0)]))
    panel = min(scheme.panel, scheme.columns)
    kernels = _tile(scheme, panel), _tile(scheme, scheme.columns % panel or panel)
    shape = scheme.columns, panel, panel * size, panel * size * scheme.paired, adds, share_size * size, shares
    driver = cache.address("conv.driver", LONGEST_TABLE)
    work = int(cycles / THREADED_CYCLES * THREADED_WORK)
    starts = [flat((x.place, x.moved("k0", turn).offset * size) for x in (c, a, b)) for turn in range(turns)]
    return [Stage(driver, [*start, *kernels, *shape, workspace.KEY, *walks], blocks, work) for start in starts]


def _sliding(image: StridedOperand, windows: Windows) -> StridedOperand:
    """The image with strides for windows and taps."""
    strides = dict(image.strides)
    for dim, (stride, width, gap) in enumerate(zip(windows.stride, windows.padding, windows.dilation)):
        strides |= {f"p{dim}": strides[f"i{dim}"] * stride, f"k{dim}": strides[f"i{dim}"] * gap}
        image = image.moved(f"i{dim}", -width)
    return image._replace(strides=strides)


def _weight_shares(scheme: Scheme, samples: int) -> int:
    """Into how many partial sums to cut a weight's depth, for threads and for accuracy."""
    depth = scheme.count(scheme.depth)
    nbytes = scheme.count([*scheme.views[WEIGHT].strides]) * scheme.element.compute.itemsize
    part = samples / scheme.sizes["n"]
    for_threads = min(_wanted_blocks(scheme.product_cycles() * part) // scheme.count(scheme.items), depth * part // 512)
    return int(max(1, min(max(for_threads, depth // 16384), SHARES_BYTES // nbytes, depth * part // samples)))


def staged(scheme: Scheme, unrounded: bool = False) -> tuple[list[Stage], int]:
    """A weight is copied once, and the other tensors for a slice of the samples at a time."""
    element = scheme.element.compute  # of the copies
    stored = element if unrounded else scheme.element  # of the result
    total = scheme.sizes["n"]
    result = scheme.c
    lengths = {role: math.prod(scheme.extents[axis] for axis in order) for role, order in scheme.copied.items()}
    sample_bytes = sum(length for role, length in lengths.items() if role != WEIGHT) // total * element.itemsize
    samples = evenly(total, SLICE_BYTES // (sample_bytes or 1))
    shares = _weight_shares(scheme, samples) if result == WEIGHT else 1
    if shares > 1 and WEIGHT not in lengths:
        scheme.copied = {WEIGHT: scheme.order(WEIGHT)} | scheme.copied
        lengths[WEIGHT] = scheme.count(scheme.copied[WEIGHT])

    copies = {}
    scratch = 0
    clear = []
    for role, order in scheme.copied.items():  # the result comes first, where `native.matmul.total` expects it
        length = lengths[role] * shares if role == WEIGHT else lengths[role] // total * samples
        copies[role] = StridedOperand(SCRATCH, scratch, scheme.packed(order))
        if role == IMAGE:
            for dim, origin in enumerate(scheme.origins):
                copies[role] = copies[role].moved(f"i{dim}", origin)
            clear = (
                _zeros(element, SCRATCH, scratch, length) if role == result or scheme.extents != scheme.sizes else []
            )
        scratch += round_up(length, 16)

    def copy_out(views: list[StridedOperand], sizes: Sizes) -> list[Stage]:
        if result not in copies:
            return []
        return _copy(stored, OUT, [_piece(views[result], copies[result], sizes)], rounding(stored))

    stages = []
    for first in range(0, total, samples):
        sizes = scheme.sizes | {"n": min(samples, total - first)}
        views = [view.moved("n", first) for view in scheme.views]
        stages += clear if not first or result == IMAGE else []
        fresh = [role for role in copies if role != result and (role != WEIGHT or not first)]
        stages += _copy_in(scheme.element, [(copies[role], views[role]) for role in fresh], sizes)
        used = [copies.get(role, view) for role, view in enumerate(views)]
        used[IMAGE] = _sliding(used[IMAGE], scheme.windows)
        adds = result == IMAGE or (result == WEIGHT and first > 0)
        stages += _product(scheme, used, sizes, adds, shares, lengths.get(WEIGHT, 0))
        stages += copy_out(views, sizes) if result != WEIGHT else []
    if shares > 1:
        kernel = cache.address("matmul.total", element.name, TOTAL_SPAN)
        count = lengths[WEIGHT]
        stages.append(
            Stage(kernel, [SCRATCH, count, shares], ceil_div(count, TOTAL_SPAN), shares * count * element.itemsize)
        )
    stages += copy_out(scheme.views, scheme.sizes) if result == WEIGHT else []
    return stages, scratch * element.itemsize


def planned(scheme: Scheme, unrounded: bool = False) -> Run:
    stages, scratch = staged(scheme, unrounded)
    return program(stages, scratch=scratch)


def direct_stages(
    result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int
) -> tuple[list[Stage], int]:
    """The stages of the cheapest scheme and their bytes of scratch memory, for tensors that are not empty."""
    cheapest = min(schemes(result, out, first, second, windows, groups), key=Scheme.cycles)
    return staged(cheapest, unrounded=out.dtype is not first.dtype)


def convolve(result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int) -> Run:
    """run(out, first, second): the tensor with the role `result` from the other two, in the order of their roles."""
    if not (out.numel and first.numel and second.numel):
        return program(_zeros(out.dtype, OUT, 0, out.numel))
    stages, scratch = direct_stages(result, out, first, second, windows, groups)
    return program(stages, scratch=scratch)
