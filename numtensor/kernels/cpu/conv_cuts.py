"""Cuts a convolution into slices that fit a core's second-level cache.

A slice is a range along each axis. The thread that takes it copies the parts of the tensors that it needs, so the
copies never leave that cache. Slices that differ only along the depth add up to one box of the result, and one thread
runs them in turn. An operand that many slices would copy again is instead copied once, for all threads.

The cuts depend on the layouts alone, so threads never change the bits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numtensor.kernels.cpu.conv_schemes import Scheme, Sizes
from numtensor.kernels.cpu.runtime.conv_abi import COPIES_BYTES
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cpu.tiling import THREADED_CYCLES, evenly, registers
from numtensor.kernels.planning.windows import IMAGE, WEIGHT

SHARED_BYTES = 4 << 20  # of an operand that is copied for all threads, and of the partial sums of a weight
WHOLE_COPY_GAIN, WHOLE_RESULT_GAIN = 1.2, 2.5  # in estimated speed, for which a copy may overflow the cache
LONGEST_SUM = 16384  # terms in one such partial sum, which keeps a long sum accurate
SHARE_CYCLES = 100  # of the product, for each element of each partial sum that only serves the threads
SLICE_CYCLES = 2000  # to start a slice
RUN_CYCLES = 120  # to start reading or writing at a new place in memory
FETCH_CYCLES = 0.3  # for each element that comes into the cache


class Span(NamedTuple):
    """A slice along one axis, without its position. Its copies hold `extents` elements along that axis."""

    sizes: tuple[tuple[str, int], ...]
    extents: tuple[tuple[str, int], ...]
    # Along a spatial axis: from the start of the image's copy to the first element of the image, and to the first tap.
    origin: int = 0
    first_tap: int = 0


class Cut(NamedTuple):
    lengths: Sizes  # of a slice, along each axis that may be cut
    shared: tuple[int, ...]  # the roles of the operands that are copied once
    shares: int  # the partial sums of a weight
    cycles: float


def spans(scheme: Scheme, axis: str, length: int) -> list[tuple[Span, Sizes]]:
    """The pieces of an axis, each with its first indices."""
    size = scheme.sizes[axis]
    return [_span(scheme, axis, first, min(length, size - first)) for first in range(0, size, length)]


def _span(scheme: Scheme, axis: str, first: int, count: int) -> tuple[Span, Sizes]:
    if axis[0] not in "ip":
        return Span(((axis, count),), ((axis, count),)), {axis: first}
    dim = int(axis[1:])
    i, p = f"i{dim}", f"p{dim}"
    image, taps, counts, stride, padding, dilation = (each[dim] for each in scheme.windows)
    reach = (taps - 1) * dilation
    if axis == p:
        window, windows = first, count
    else:  # all windows that touch these elements
        window = max(0, ceil_div(first + padding - reach, stride))
        windows = max(0, min(counts, ceil_div(first + count + padding, stride)) - window)
    low = window * stride - padding if windows else first
    high = low + (windows - 1) * stride + reach + 1 if windows else first
    if axis == p:
        first = max(low, 0)
        count = max(0, min(high, image) - first)
        first = first if count else low  # all pieces that lie in the padding are then alike
        start, end = low, high
    else:
        start, end = min(low, first), max(high, first + count)
    span = Span(((i, count), (p, windows)), ((i, end - start), (p, windows)), first - start, low - start)
    return span, {i: first, p: window}


class _Costs:
    """Estimates for slices of given lengths. With `shares_image`, the image is copied once however large it is."""

    def __init__(self, scheme: Scheme, shares_image: bool = False) -> None:
        self.scheme = scheme
        self.shares_image = shares_image
        self.copies_image_parts = IMAGE in scheme.copied and not shares_image
        self.itemsize = scheme.element.compute.itemsize
        self.each = {role: scheme.copy_cycles(role) for role in scheme.copied}
        self.from_innermost = [sorted(view.strides, key=lambda x: abs(view.strides[x])) for view in scheme.views]
        self.whole_bytes = [math.prod(scheme.extents[x] for x in axes) * self.itemsize for axes in self.from_innermost]
        self.most_shares = max(1, SHARED_BYTES // self.whole_bytes[WEIGHT]) if scheme.c == WEIGHT else 1

    def counts(self, lengths: Sizes) -> tuple[int, int]:
        """The boxes of the result, and the slices for each."""
        counts = [1, 1]
        for axis, length in lengths.items():
            counts[axis in self.scheme.depth] *= ceil_div(self.scheme.sizes[axis], length)
        return counts[0], counts[1]

    def _sizes(self, lengths: Sizes) -> Sizes:
        """Of a slice in the middle, with the extents of the image's copy."""
        sizes = self.scheme.sizes | lengths
        for dim, (_, taps, counts, stride, _, dilation) in enumerate(zip(*self.scheme.windows)):
            i, p, reach = f"i{dim}", f"p{dim}", (taps - 1) * dilation
            if i in lengths:
                sizes[p] = min(counts, ceil_div(sizes[i] + reach, stride))
            sizes[i] = max((sizes[p] - 1) * stride + reach + 1, lengths.get(i, 0))
            if dilation > 1 and not self.copies_image_parts:  # what lies between the taps is then never touched
                sizes[i] = min(sizes[i], ((sizes[p] - 1) * stride + 1) * taps)
        return sizes

    def estimate(self, lengths: Sizes, wanted: int) -> tuple[Cut, int, int]:
        """The cut, the room that a slice takes, and the number of blocks."""
        scheme = self.scheme
        sizes = self._sizes(lengths)
        boxes, slices = self.counts(lengths)
        for_accuracy = scheme.count(scheme.depth) // LONGEST_SUM
        cycles = boxes * slices * (scheme.product_cycles(sizes) + SLICE_CYCLES)
        affordable = int(cycles / (SHARE_CYCLES * self.whole_bytes[WEIGHT] / self.itemsize))
        for_threads = min(ceil_div(wanted, boxes), max(affordable, ceil_div(min(wanted, 4), boxes)))
        shares = min(max(1 << for_threads.bit_length() - 1, for_accuracy), slices, self.most_shares)
        nbytes = copied_bytes = 0
        shared = []
        for role, axes in enumerate(self.from_innermost):
            count = math.prod([sizes[axis] for axis in axes])
            run = 1
            for axis in axes:
                run *= sizes[axis]
                if sizes[axis] < scheme.sizes[axis]:
                    break
            nbytes += count * self.itemsize
            moved = count * boxes * (shares if role == scheme.c else slices)
            fetching = moved * (FETCH_CYCLES + RUN_CYCLES / run)
            copying = moved * self.each.get(role, 0)
            if role == scheme.c:
                copying += moved * (shares > 1) * 2 * FETCH_CYCLES
            elif role in self.each:
                once = 4 * SLICE_CYCLES + self.whole_bytes[role] / self.itemsize * (self.each[role] + 3 * FETCH_CYCLES)
                pays = self.whole_bytes[role] <= SHARED_BYTES and once < copying
                if pays or (role == IMAGE and self.shares_image):
                    shared.append(role)
                    copying = once
            cycles += fetching + copying
            copied_bytes += count * self.itemsize * (role in self.each and role not in shared)
        # Only the copies must fit the workspace. The cache is larger than that.
        return Cut(lengths, tuple(shared), shares, cycles), max(copied_bytes, nbytes * 2 // 3), boxes * shares

    def halved(self, lengths: Sizes) -> list[Sizes]:
        """The ways to make slices about half as large."""
        scheme = self.scheme
        options = []
        for axis, length in lengths.items():
            unit = scheme.panel if axis in scheme.lanes else 1
            if axis[0] == "i":
                unit = scheme.windows.stride[int(axis[1:])]  # the pieces in the middle are then all alike
            if length > unit:
                size = scheme.sizes[axis]
                shorter = evenly(size, max(ceil_div(length, 2 * unit) * unit, unit), unit)
                options.append(lengths | {axis: shorter})
        return options


def _wanted_blocks(cycles: float) -> int:
    """Blocks repeat some work, so their number grows slowly."""
    return int(max(1, min(cycles / THREADED_CYCLES, 8), min(cycles / 1e6, 64)))


def _by_halving(costs: _Costs, axes: list[str]) -> Cut:
    """Halves the slices, each time where that costs least, until they fit the cache and are enough for the threads."""
    scheme = costs.scheme
    axes = [axis for axis in axes if axis in scheme.sizes]
    whole = scheme.lanes if len(scheme.lanes) > 1 else ()  # lanes along two axes need all of the inner one
    room = COPIES_BYTES * 15 // 16 if registers()[0] == 64 else COPIES_BYTES // 2  # older CPUs have a smaller cache
    wanted = _wanted_blocks(scheme.cycles())
    best, nbytes, blocks = costs.estimate({axis: scheme.sizes[axis] for axis in axes if axis not in whole}, wanted)
    while nbytes > room or blocks < wanted:
        options: list[tuple[float, int, tuple[Cut, int, int]]] = []
        for lengths in costs.halved(best.lengths):
            option, its_bytes, its_blocks = estimate = costs.estimate(lengths, wanted)
            gain = math.log(nbytes / its_bytes) * (nbytes > room) + math.log(its_blocks / blocks) * (blocks < wanted)
            if gain > 0.05 and (nbytes > room or option.cycles < best.cycles * (1 + 0.4 / blocks)):
                options.append(((option.cycles / best.cycles - 0.995) / gain, len(options), estimate))
        if not options:
            break
        best, nbytes, blocks = min(options)[2]
    return best


def cut(scheme: Scheme) -> Cut:
    """Slices overlap by the reach of the taps. Where that is wide, overflowing the cache may cost less.

    An image that is read is then copied whole. One that is the result is not cut along its spatial axes.
    """
    space = "i" if scheme.c == IMAGE else "p"
    channels = ["n", "g", "hi", "o", "c"]
    axes = [*channels, *(f"{space}{dim}" for dim in range(len(scheme.origins)))]
    best = _by_halving(_Costs(scheme), axes)
    if scheme.c == IMAGE and best.cycles > WHOLE_RESULT_GAIN * scheme.cycles():
        other = _by_halving(_Costs(scheme), [axis for axis in channels if axis not in scheme.depth])
        sizes = {axis: scheme.sizes[axis] for axis in best.lengths}
        return other._replace(lengths=sizes | other.lengths) if WHOLE_RESULT_GAIN * other.cycles < best.cycles else best
    if scheme.c != IMAGE and IMAGE in scheme.copied and max(scheme.windows.dilation) > 1:
        other = _by_halving(_Costs(scheme, shares_image=True), axes)
        return other if WHOLE_COPY_GAIN * other.cycles < best.cycles else best
    return best
