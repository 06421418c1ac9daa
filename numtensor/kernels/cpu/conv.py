"""Plans for convolution and its two transposes.

All three are one nest of loops over samples n, groups g, output channels o, input channels c, windows p and taps k.
A plan puts one or two of those axes in the lanes of a vector, whichever a rough count of cycles prefers. Tensors
that lack unit stride there, or need a border of zeros, go through a copy of their own size in scratch memory. The
other axes are rows, depth and items of a product that `native.conv` walks by tables. How the work is cut depends
on the layouts alone, so threads never change the bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numtensor.dtypes import dtype
from numtensor.kernels.cpu import cache
from numtensor.kernels.cpu.copy import Piece, mosaic
from numtensor.kernels.cpu.matmul import TOTAL_SPAN, _even, _registers, _round_up
from numtensor.kernels.cpu.program import THREADED_WORK, Run, Stage, ceil_div, flat, program
from numtensor.kernels.windows import IMAGE, RESPONSE, WEIGHT, Windows
from numtensor.layout import Layout, collapse

OUT, SCRATCH, ZERO = 0, 3, 4  # places among the addresses
LONGEST_TABLE = 512
SLICE_BYTES = 4 << 20  # of the copies of the samples that are worked on at a time
SHARES_BYTES = 4 << 20  # of the partial sums of a weight
THREADED_CYCLES = 16_000
Axes = tuple[str, ...]
Sizes = dict[str, int]


class View(NamedTuple):
    """A tensor at one of the addresses. The image has a spatial axis i where the loops have p and k."""

    place: int
    offset: int
    strides: Sizes

    def moved(self, axis: str, steps: int) -> View:
        return self._replace(offset=self.offset + steps * self.strides.get(axis, 0))


def _named(letter: str, values: Sequence[int]) -> Sizes:
    return {f"{letter}{dim}": value for dim, value in enumerate(values)}


def _view(role: int, place: int, layout: Layout, groups: int) -> tuple[View, Sizes]:
    (first, second, *space), (major, minor, *steps) = layout.shape, layout.strides
    if role == WEIGHT:
        sizes = {"g": groups, "o": first // groups, "c": second}
        strides = [major * sizes["o"], major, minor]
    else:
        sizes = {"n": first, "g": groups, "c" if role == IMAGE else "o": second // groups}
        strides = [major, minor * (second // groups), minor]
    sizes |= _named("ikp"[role], space)
    return View(place, 0, dict(zip(sizes, strides + steps))), sizes


class Problem(NamedTuple):
    element: dtype
    result: int
    views: list[View]
    sizes: Sizes
    windows: Windows

    def mirrored(self) -> Problem:
        """With a stride of 1, image and response can change places if the taps are reversed."""
        names = str.maketrans("ipco", "pioc")
        response, weight, image = (
            view._replace(strides={axis.translate(names): step for axis, step in view.strides.items()})
            for view in self.views
        )
        old = self.windows
        for axis, taps in _named("k", old.taps).items():
            weight = weight.moved(axis, taps - 1)
            weight.strides[axis] *= -1
        padding = tuple((taps - 1) * gap - width for taps, gap, width in zip(old.taps, old.dilation, old.padding))
        sizes = {axis.translate(names): size for axis, size in self.sizes.items()}
        windows = old._replace(image=old.counts, counts=old.image, padding=padding)
        return Problem(self.element, RESPONSE - self.result, [image, weight, response], sizes, windows)

    def choices(self) -> Iterator[Axes]:
        """The axes that could lie in the lanes."""
        last = len(self.windows.image) - 1
        if self.result != IMAGE:
            yield ("o",)
        if self.result != RESPONSE:
            yield ("c",)
            if self.windows.dilation[-1] == 1 < self.windows.taps[-1]:
                yield (f"k{last}", "c")
        elif self.windows.stride[-1] == 1:
            yield (f"p{last}",)
        if self.sizes["g"] > 1:
            yield ("g",)


class Scheme:
    """A problem with its lanes chosen: c, a and b are the roles of the result and the operands, and b has the lanes."""

    def __init__(self, problem: Problem, lanes: Axes) -> None:
        self.element, self.c, views, sizes, self.windows = problem
        self.lanes, self.views, self.sizes = lanes, list(views), dict(sizes)
        self.paired = lanes == ("g",)
        nbytes, heights = _registers()
        self.vector = nbytes // self.element.itemsize
        self.panel = self.vector * (1 if self.paired else len(heights))
        if lanes[0] in ("g", "o", "c"):
            self._split(lanes[0])
        self.columns = self.count(lanes)

        loops = [axis for axis in ("hi", *sizes) if axis in self.sizes and axis[0] != "i" and axis not in lanes]
        operands = [role for role in (WEIGHT, RESPONSE, IMAGE) if role != self.c]
        self.b, self.a = operands if self._has(operands[0], lanes[0]) else operands[::-1]
        self.depth = [axis for axis in loops if not self._has(self.c, axis)]
        self.rows = [axis for axis in loops if not self._has(self.b, axis)]
        self.items = sorted((axis for axis in loops if axis not in self.depth + self.rows), key=lambda a: a[0] == "k")

        self.origins = [max(width, 0) for width in self.windows.padding]  # of the image in its padded copy
        ends = zip(self.origins, self.windows.image, self.windows.padding, self.windows.spans())
        self.extents = self.sizes | _named(
            "i", [origin + max(size, span - width) for origin, size, width, span in ends]
        )
        self.copied = {role: self._order(role) for role in (self.c, self.a, self.b) if self._needs_copy(role)}

    def count(self, axes: Sequence[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def _split(self, axis: str) -> None:
        """Make whole panels an axis of their own, so that each is copied to one run of memory."""
        size = self.sizes[axis]
        fitting = [width for width in range(self.panel, self.panel // 2, -self.vector) if not size % width]
        if size > self.panel and fitting:
            self.sizes |= {axis: fitting[0], "hi": size // fitting[0]}
            for role, view in enumerate(self.views):
                if axis in view.strides:
                    self.views[role] = view._replace(strides={"hi": view.strides[axis] * fitting[0]} | view.strides)

    def _has(self, role: int, axis: str) -> bool:
        return axis in self.views[role].strides or (role == IMAGE and axis[0] in "pk")

    def _own_lanes(self, role: int) -> list[str]:
        """The axes of a tensor that the lanes run along."""
        axes = [axis for axis in self.lanes if self._has(role, axis)]
        return [f"i{axis[1:]}" if role == IMAGE and axis[0] in "pk" else axis for axis in axes]

    def _needs_copy(self, role: int) -> bool:
        if role == IMAGE and (self.c == IMAGE or self.extents != self.sizes):
            return True
        step = 1
        for axis in reversed(self._own_lanes(role)):
            if self.sizes[axis] > 1 and self.views[role].strides[axis] != step:
                return True
            step *= self.sizes[axis]
        return False

    def _order(self, role: int) -> list[str]:
        """The axes of a tensor's copy, from the outermost."""
        lanes = self._own_lanes(role)
        others = [axis for axis in self.views[role].strides if axis not in lanes]
        return sorted(others, key=lambda axis: axis != "n" and (role != WEIGHT or axis not in self.items)) + lanes

    def product_cycles(self) -> float:
        rows, vectors = self.count(self.rows), ceil_div(self.columns, self.vector)
        width = min(vectors, self.panel // self.vector)
        height = min(rows, _registers()[1][width - 1])
        loads = height + width * (1 if self.lanes[0][0] in "goc" else 2) + 1  # unaligned ones count twice
        step = max(height * width, loads, 4) / (height * width)
        ending = 2 if self.c != IMAGE else 4 if len(self.lanes) == 1 else 10
        return self.count(self.items) * vectors * (rows * (self.count(self.depth) * step + ending) + 40 / width)

    def cycles(self) -> float:
        total = self.product_cycles()
        for role, order in self.copied.items():
            view, sizes = self.views[role], self.sizes
            if view.strides[order[-1]] == 1:
                each = 0.15 + 4 / sizes[order[-1]]
            else:
                run = collapse((sizes[axis], view.strides[axis], self.packed(order)[axis]) for axis in order[:-1])
                each = 0.5 if min(sizes[order[-1]], max((n for n, to, _ in run if to == 1), default=0)) >= 16 else 1.5
            total += 500 + each * self.count(order)
        return total

    def packed(self, order: list[str]) -> Sizes:
        return {axis: math.prod(self.extents[later] for later in order[at + 1 :]) for at, axis in enumerate(order)}


def _copy(element: dtype, place: int, pieces: list[Piece]) -> list[Stage]:
    redirect = cache.address("conv.redirect")
    return [
        stage._replace(kernel=redirect, plan=[stage.kernel, place, *stage.plan]) for stage in mosaic(pieces, element)
    ]


def _zeros(element: dtype, place: int, offset: int, count: int) -> list[Stage]:
    return _copy(element, place, [Piece(ZERO, ((count, 1, 0),), offset)])


def _piece(target: View, source: View, sizes: Sizes) -> Piece:
    dims = tuple((sizes[axis], step, source.strides[axis]) for axis, step in target.strides.items())
    return Piece(source.place, dims, target.offset, source.offset)


def _tile(scheme: Scheme, columns: int) -> int:
    nbytes, heights = _registers()
    width, ragged = ceil_div(columns, scheme.vector), nbytes == 64 or columns % scheme.vector > 0
    arguments = scheme.element.name, scheme.vector, heights[width - 1], width, int(ragged), int(scheme.paired)
    return cache.address("conv.tile", *arguments)


def _wanted_blocks(cycles: float) -> int:
    """Blocks repeat some work, so their number grows slowly."""
    return int(max(1, min(cycles / THREADED_CYCLES * 2, 16), cycles / 1e6))


def _product(scheme: Scheme, views: list[View], sizes: Sizes, adds: bool, shares: int, share_size: int) -> list[Stage]:
    """The stages that run the loops, where all three views have strides for p and k."""
    size, cycles = scheme.element.itemsize, scheme.product_cycles() * sizes["n"] / scheme.sizes["n"]
    c, a, b = (views[role] for role in (scheme.c, scheme.a, scheme.b))
    rows, items, depth = (math.prod(sizes[axis] for axis in axes) for axes in (scheme.rows, scheme.items, scheme.depth))
    row_unit, item_unit, turns = 24, 1, 1
    if scheme.c == IMAGE:  # windows overlap, so a block owns whole samples, or whole rows for one tap at a time
        item_unit = math.prod(sizes[axis] for axis in scheme.items if axis[0] == "k")
        row_unit = rows // sizes["n"]
        if sizes["n"] * items // item_unit < min(_wanted_blocks(cycles), 8) and "k0" in scheme.items:
            turns, sizes = sizes["k0"], sizes | {"k0": 1}
            row_unit, item_unit, items, cycles = (
                row_unit // sizes["p0"],
                item_unit // turns,
                items // turns,
                cycles / turns,
            )
    wanted = ceil_div(_wanted_blocks(cycles), shares)
    item_share = _round_up(ceil_div(items, wanted), item_unit)
    row_share = _even(rows, max(ceil_div(rows, ceil_div(wanted, ceil_div(items, item_share))), 24), row_unit)
    blocks = shares * ceil_div(items, item_share) * ceil_div(rows, row_share)

    walks = []
    for axes, count, share, longest in (
        (scheme.rows, rows, row_share, 192),
        (scheme.items, items, item_share, LONGEST_TABLE),
        (scheme.depth, depth, 0, _even(ceil_div(depth, shares), CHUNK)),
    ):
        loops = collapse((sizes[axis], *(view.strides.get(axis, 0) * size for view in (c, a, b))) for axis in axes)
        walks += (count, share, longest, len(loops) or 1, *flat(loops[::-1] or [(1, 0, 0, 0)]))
    panel = min(scheme.panel, scheme.columns)
    kernels = _tile(scheme, panel), _tile(scheme, scheme.columns % panel or panel)
    shape = scheme.columns, panel, panel * size, panel * size * scheme.paired, adds, share_size * size, shares
    driver, work = cache.address("conv.driver", LONGEST_TABLE), int(cycles / THREADED_CYCLES * THREADED_WORK)
    starts = [flat((x.place, x.moved("k0", turn).offset * size) for x in (c, a, b)) for turn in range(turns)]
    return [Stage(driver, [*start, *kernels, *shape, *walks], blocks, work) for start in starts]


CHUNK = 384


def _sliding(image: View, windows: Windows) -> View:
    """The image with strides for windows and taps."""
    strides = dict(image.strides)
    for dim, (stride, width, gap) in enumerate(zip(windows.stride, windows.padding, windows.dilation)):
        strides |= {f"p{dim}": strides[f"i{dim}"] * stride, f"k{dim}": strides[f"i{dim}"] * gap}
        image = image.moved(f"i{dim}", -width)
    return image._replace(strides=strides)


def _weight_shares(scheme: Scheme, samples: int) -> int:
    """Into how many partial sums to cut a weight's depth, for threads and for accuracy."""
    depth, nbytes = scheme.count(scheme.depth), scheme.count([*scheme.views[WEIGHT].strides]) * scheme.element.itemsize
    part = samples / scheme.sizes["n"]
    for_threads = min(_wanted_blocks(scheme.product_cycles() * part) // scheme.count(scheme.items), depth * part // 512)
    return int(max(1, min(max(for_threads, depth // 16384), SHARES_BYTES // nbytes, depth * part // samples)))


def planned(scheme: Scheme) -> Run:
    element, total, result = scheme.element, scheme.sizes["n"], scheme.c
    lengths = {role: math.prod(scheme.extents[axis] for axis in order) for role, order in scheme.copied.items()}
    sample_bytes = sum(length for role, length in lengths.items() if role != WEIGHT) // total * element.itemsize
    samples = _even(total, SLICE_BYTES // (sample_bytes or 1))
    shares = _weight_shares(scheme, samples) if result == WEIGHT else 1
    if shares > 1 and WEIGHT not in lengths:
        scheme.copied = {WEIGHT: scheme._order(WEIGHT)} | scheme.copied
        lengths[WEIGHT] = scheme.count(scheme.copied[WEIGHT])

    copies, scratch, clear = {}, 0, []
    for role, order in scheme.copied.items():  # the result comes first, where `matmul.total` expects it
        length = lengths[role] * shares if role == WEIGHT else lengths[role] // total * samples
        copies[role] = View(SCRATCH, scratch, scheme.packed(order))
        if role == IMAGE:
            for dim, origin in enumerate(scheme.origins):
                copies[role] = copies[role].moved(f"i{dim}", origin)
            clear = (
                _zeros(element, SCRATCH, scratch, length) if role == result or scheme.extents != scheme.sizes else []
            )
        scratch += _round_up(length, 16)

    def copy_out(views: list[View], sizes: Sizes) -> list[Stage]:
        return _copy(element, OUT, [_piece(views[result], copies[result], sizes)]) if result in copies else []

    stages = []
    for first in range(0, total, samples):
        sizes = scheme.sizes | {"n": min(samples, total - first)}
        views = [view.moved("n", first) for view in scheme.views]
        stages += clear if not first or result == IMAGE else []
        fresh = [role for role in copies if role != result and (role != WEIGHT or not first)]
        stages += _copy(element, SCRATCH, [_piece(copies[role], views[role], sizes) for role in fresh])
        used = [copies.get(role, view) for role, view in enumerate(views)]
        used[IMAGE] = _sliding(used[IMAGE], scheme.windows)
        adds = result == IMAGE or (result == WEIGHT and first > 0)
        stages += _product(scheme, used, sizes, adds, shares, lengths.get(WEIGHT, 0))
        stages += copy_out(views, sizes) if result != WEIGHT else []
    if shares > 1:
        kernel, count = cache.address("matmul.total", element.name, TOTAL_SPAN), lengths[WEIGHT]
        stages.append(
            Stage(kernel, [SCRATCH, count, shares], ceil_div(count, TOTAL_SPAN), shares * count * element.itemsize)
        )
    stages += copy_out(scheme.views, scheme.sizes) if result == WEIGHT else []
    return program(stages, scratch=scratch * element.itemsize)


def schemes(result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int) -> list[Scheme]:
    """Every way to compute `out`, for tensors that are not empty."""
    placed = [(1, first), (2, second)]
    placed.insert(result, (OUT, out))
    views, parts = zip(*(_view(role, place, layout, groups) for role, (place, layout) in enumerate(placed)))
    problems = [Problem(out.dtype, result, list(views), parts[IMAGE] | parts[RESPONSE] | parts[WEIGHT], windows)]
    if result != WEIGHT and max(windows.stride) == 1:
        problems.append(problems[0].mirrored())
    return [Scheme(problem, lanes) for problem in problems for lanes in problem.choices()]


def convolve(result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int) -> Run:
    """run(out, first, second): the tensor with the role `result` from the other two, in the order of their roles."""
    if not (out.numel and first.numel and second.numel):
        return program(_zeros(out.dtype, OUT, 0, out.numel))
    return planned(min(schemes(result, out, first, second, windows, groups), key=Scheme.cycles))
