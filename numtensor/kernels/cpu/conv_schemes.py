"""The ways to vectorise convolution and its two transposes, and what each costs in rough cycles.

All three are one nest of loops over samples n, groups g, output channels o, input channels c, windows p and taps k.
A scheme puts one or two of those axes in the lanes of a vector. Tensors that lack unit stride there, or need a border
of zeros, go through a copy. The other axes are the rows, the depth and the items of a product:
rows move through the result and a, the depth through a and b, and items through the result and b.

Tensors of 16-bit floats always go through copies, which hold float32s. Or the operands' copies hold pairs of bfloat16s
along one axis of the depth, which is then half as long.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout, collapse
from numtensor.kernels.cpu import tiling
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cpu.tiling import lanes_of, registers
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT, Windows

OUT = 0  # its place among the addresses
LARGE_OPERAND = 1 << 16  # elements
Axes = tuple[str, ...]
Sizes = dict[str, int]


class StridedOperand(NamedTuple):
    """A tensor at one of the addresses. The image has a spatial axis i where the loops have p and k."""

    place: int
    offset: int
    strides: Sizes
    apart: int | None = None  # if it is read as pairs: the distance between the two elements of one

    def moved(self, axis: str, steps: int) -> StridedOperand:
        return self._replace(offset=self.offset + steps * self.strides.get(axis, 0))


def _named(letter: str, values: Sequence[int]) -> Sizes:
    return {f"{letter}{dim}": value for dim, value in enumerate(values)}


def _view(role: int, place: int, layout: Layout, groups: int) -> tuple[StridedOperand, Sizes]:
    (first, second, *space), (major, minor, *steps) = layout.shape, layout.strides
    if role == WEIGHT:
        sizes = {"g": groups, "o": first // groups, "c": second}
        strides = [major * sizes["o"], major, minor]
    else:
        sizes = {"n": first, "g": groups, "c" if role == IMAGE else "o": second // groups}
        strides = [major, minor * (second // groups), minor]
    sizes |= _named("ikp"[role], space)
    return StridedOperand(place, 0, dict(zip(sizes, strides + steps))), sizes


class Problem(NamedTuple):
    element: dtype
    result: int
    views: list[StridedOperand]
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

    def simplified(self) -> Problem:
        """Along a dim with one tap and no padding, the image is only what the windows read. Two such dims are one."""
        sizes = dict(self.sizes)
        response = self.views[RESPONSE].strides
        image = dict(self.views[IMAGE].strides)
        stride = list(self.windows.stride)
        was_plain = False
        for dim, (taps, width) in enumerate(zip(self.windows.taps, self.windows.padding)):
            i, p, outer_i, outer_p = f"i{dim}", f"p{dim}", f"i{dim - 1}", f"p{dim - 1}"
            is_plain = taps == 1 and not width and (sizes[p] - 1) * stride[dim] < sizes[i]
            is_plain &= self.result != IMAGE or sizes[i] == sizes[p]
            if is_plain:
                sizes[i] = sizes[p]
                image[i] *= stride[dim] if sizes[p] > 1 else 1
                stride[dim] = 1
                if was_plain and (image[outer_i], response[outer_p]) == (sizes[i] * image[i], sizes[p] * response[p]):
                    sizes[i] = sizes[p] = sizes[p] * sizes[outer_p]
                    sizes[outer_i] = sizes[outer_p] = 1
            was_plain = is_plain
        extents, counts = (tuple(sizes[axis] for axis in _named(letter, stride)) for letter in "ip")
        windows = self.windows._replace(image=extents, counts=counts, stride=tuple(stride))
        views = [self.views[IMAGE]._replace(strides=image), *self.views[WEIGHT:]]
        return self._replace(views=views, sizes=sizes, windows=windows)

    def in_pairs(self) -> Problem | None:
        """With two neighbours along the depth as one element, if they can all be paired."""
        axis = {IMAGE: "o", WEIGHT: "n", RESPONSE: "c"}[self.result]
        if self.sizes[axis] % 2:
            return None
        views = list(self.views)
        for role, view in enumerate(views):
            if role != self.result:
                apart = view.strides[axis]
                views[role] = view._replace(strides=view.strides | {axis: 2 * apart}, apart=apart)
        return self._replace(views=views, sizes=self.sizes | {axis: self.sizes[axis] // 2})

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
        self.lanes = lanes
        self.views = list(views)
        self.sizes = dict(sizes)
        self.paired = lanes == ("g",)
        self.vector = lanes_of(self.element)
        self.panel = self.vector * (1 if self.paired else len(registers()[1]))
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
        self.is_padded = self.extents != self.sizes
        self.copied = {role: self.order(role) for role in (self.c, self.a, self.b) if self._needs_copy(role)}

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
        if self.element.is_half or (role == IMAGE and (self.c == IMAGE or self.is_padded)):
            return True
        if role == self.a and self._is_read_across_planes(role):
            return True
        step = 1
        for axis in reversed(self._own_lanes(role)):
            if self.sizes[axis] > 1 and self.views[role].strides[axis] != step:
                return True
            step *= self.sizes[axis]
        return False

    def _is_read_across_planes(self, role: int) -> bool:
        """Whether each step of the depth reads another plane of a large tensor, which no CPU fetches ahead.

        Planes also tend to lie a power of two apart, and then compete for a few cache sets. A copy mends both.
        """
        strides = self.views[role].strides
        channels = "c" if role == IMAGE else "o"
        has_planes = role != WEIGHT and strides[channels] > 1 and 1 in strides.values()
        is_large = self.count([*strides]) >= LARGE_OPERAND
        return has_planes and is_large and channels in self.depth and self.sizes[channels] > 8

    def order(self, role: int) -> list[str]:
        """The axes of a tensor's copy, from the outermost."""
        lanes = self._own_lanes(role)
        others = [axis for axis in self.views[role].strides if axis not in lanes]
        return sorted(others, key=lambda axis: axis != "n" and (role != WEIGHT or axis not in self.items)) + lanes

    def product_cycles(self, sizes: Sizes) -> float:
        """Of the loops, if their axes have these sizes."""
        rows, items, depth, columns = (
            math.prod([sizes[axis] for axis in axes]) for axes in (self.rows, self.items, self.depth, self.lanes)
        )
        vectors = ceil_div(columns, self.vector)
        width = min(vectors, self.panel // self.vector)
        height = rows / ceil_div(rows, registers()[1][width - 1])
        loads = height + width * (1 if self.lanes[0][0] in "goc" else 2) + 1  # unaligned ones count twice
        step = max(height * width, loads, 8) / (height * width)
        step *= 1.5 if self.paired else 1
        ending = 3  # the cost of storing a row of results
        if self.c == IMAGE:
            ending = 6 if len(self.lanes) == 1 else 12
        return items * vectors * (rows * (depth * step + ending) + 40 / width)

    def copy_cycles(self, role: int) -> float:
        """For each element of a tensor that is copied."""
        order = self.copied[role]
        strides = self.views[role].strides
        packed = self.packed(order, self.extents)
        *outer, (row, _, step) = collapse((self.sizes[x], packed[x], abs(strides[x])) for x in order) or [(1, 1, 1)]
        if step == 1:
            return 0.25 + 10 / row
        column = max((size for size, _, step in outer if step == 1), default=1)
        if column == 1:
            return 2.5
        squares = ceil_div(row, self.vector) * ceil_div(column, self.vector)
        return min(0.3 + 0.6 * squares * self.vector**2 / (row * column), 4)

    def cycles(self) -> float:
        copies = sum(500 + self.copy_cycles(role) * self.count(order) for role, order in self.copied.items())
        return self.product_cycles(self.sizes) + copies

    def copy_of(self, role: int, place: int, offset: int, extents: Sizes) -> tuple[StridedOperand, int]:
        """A tensor's copy, and its length. Reversed taps keep their order in memory, which is the faster copy."""
        order = self.copied[role]
        copy = StridedOperand(place, offset, self.packed(order, extents))
        length = copy.strides[order[0]] * extents[order[0]]
        for axis in order:
            if self.views[role].strides[axis] < 0 and axis not in self.lanes:
                copy = copy.moved(axis, extents[axis] - 1)
                copy.strides[axis] *= -1
        return copy, length

    def packed(self, order: list[str], extents: Sizes) -> Sizes:
        """The strides of a copy. Channels that lie a multiple of 512 bytes apart would compete for a few cache sets."""
        strides: Sizes = {}
        step = 1
        for axis in reversed(order):
            if axis in ("c", "o") and "n" in order and step % 128 == 0:
                step += 16
            strides = {axis: step} | strides
            step *= extents[axis]
        return strides


def problem_of(result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int) -> Problem:
    """For tensors that are not empty."""
    placed = [(1, first), (2, second)]
    placed.insert(result, (OUT, out))
    views, parts = zip(*(_view(role, place, layout, groups) for role, (place, layout) in enumerate(placed)))
    sizes = parts[IMAGE] | parts[RESPONSE] | parts[WEIGHT]
    return Problem(first.dtype, result, list(views), sizes, windows)


def schemes(given: Problem) -> list[Scheme]:
    """Every way to compute its result as a product."""
    problems = [given.simplified()]
    if given.result != WEIGHT and max(problems[0].windows.stride) == 1:
        problems.append(problems[0].mirrored())
    if tiling.multiplies_pairs(given.element):
        problems += filter(None, [problem.in_pairs() for problem in problems])
    return [Scheme(problem, lanes) for problem in problems for lanes in problem.choices()]
