"""The steps of one slice of a convolution: copy the operands in, multiply, copy the result out, and end it."""

from __future__ import annotations

import itertools
import math

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, collapse
from numtensor.kernels.cpu.conv_cuts import Cut, Span
from numtensor.kernels.cpu.conv_schemes import Scheme, Sizes, StridedOperand
from numtensor.kernels.cpu.copy import Conversion, copy_pieces
from numtensor.kernels.cpu.endings import Ending
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.conv_abi import ALWAYS, BIAS, COPIES, IF_FIRST, IF_LAST, LONGEST_TABLE, TENSORS, ZERO
from numtensor.kernels.cpu.runtime.program import ceil_div, flat
from numtensor.kernels.cpu.tiling import converter, evenly, lanes_of, registers, round_up, rounding
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS
from numtensor.kernels.planning.pieces import Piece
from numtensor.kernels.planning.windows import IMAGE

STRIP, CHUNK = 504, 384  # the most rows and steps of the depth in one call of a tile
Slice = dict[str, Span]


def piece(target: StridedOperand, source: StridedOperand, sizes: Sizes) -> Piece:
    """The copy of a box, which goes forwards along every axis."""
    for axis in [axis for axis, step in target.strides.items() if step < 0]:
        target, source = (x.moved(axis, sizes[axis] - 1) for x in (target, source))
        target, source = (x._replace(strides=x.strides | {axis: -x.strides[axis]}) for x in (target, source))
    dims = tuple((sizes[axis], step, source.strides[axis]) for axis, step in target.strides.items())
    return Piece(source.place, dims, target.offset, source.offset)


def _loops(moved: Piece) -> list[Ints]:
    """In the order of the target's memory, from the outermost."""
    return collapse(sorted(moved.dims, key=lambda dim: -dim[1])) or [(1, 1, 1)]


def _transposing(element: dtype, moved: Piece) -> Conversion | None:
    """A mover for a piece that is a transposition. Unlike that of plain copies, it has vectors for short rows too."""
    lanes = lanes_of(element)
    *outer, (row, to, step) = _loops(moved)
    columns = [size for size, _, its_step in outer if its_step == 1]
    if to == 1 < step and columns and min(row, lanes) * min(columns[-1], lanes) >= 2 * lanes:
        return Conversion(cache.address("conv_slices.transposer", element.name, lanes), element.itemsize)
    return None


def conversion_in(scheme: Scheme, role: int, moved: Piece) -> Conversion | None:
    """The mover that makes an operand's copy."""
    element, apart = scheme.element, scheme.views[role].apart
    if not element.is_half:
        return _transposing(element, moved)
    if apart == 1:  # neighbours are a pair as they lie
        mover = cache.address("copy.copier", element.compute.itemsize)
    else:
        mover = converter(element.name, element.compute.name if apart is None else BFLOAT16_PAIRS)
    return Conversion(mover, element.itemsize, apart)


def _step(when: int, target: int, kernel: int, plan: list[int]) -> list[int]:
    return [4 + len(plan), when, target, kernel, *plan]


def _copy(when: int, target: int, moved: Piece, element: dtype, conversion: Conversion | None = None) -> list[int]:
    stages = copy_pieces([moved], element, serial=True, conversion=conversion)
    return flat(_step(when, target, stage.kernel, list(stage.plan)) for stage in stages)


def _tile(scheme: Scheme, columns: int) -> int:
    nbytes, heights = registers()
    width = ceil_div(columns, scheme.vector)
    ragged = nbytes == 64 or columns % scheme.vector > 0
    terms = scheme.element.compute.name if scheme.views[scheme.a].apart is None else BFLOAT16_PAIRS
    arguments = terms, scheme.vector, heights[width - 1], width, int(ragged), int(scheme.paired)
    return cache.address("conv.tile", *arguments)


def _product(scheme: Scheme, views: list[StridedOperand], sizes: Sizes) -> list[int]:
    """The step that runs the loops, where all three views have strides for p and k."""
    size = scheme.element.compute.itemsize
    c, a, b = (views[role] for role in (scheme.c, scheme.a, scheme.b))
    walks: list[int] = []
    for axes, longest in ((scheme.rows, STRIP), (scheme.items, LONGEST_TABLE), (scheme.depth, CHUNK)):
        count = math.prod(sizes[axis] for axis in axes)
        if not count:
            return []
        loops = collapse((sizes[axis], *(view.strides.get(axis, 0) * size for view in (c, a, b))) for axis in axes)
        table = evenly(count, longest, 24 if axes is scheme.rows else 1)
        walks += (count, table, len(loops) or 1, *flat(loops[::-1] or [(1, 0, 0, 0)]))
    columns = math.prod(sizes[axis] for axis in scheme.lanes)
    panel = min(scheme.panel, columns)
    kernels = _tile(scheme, panel), _tile(scheme, columns % panel or panel)
    shape = columns, panel, panel * size, panel * size * scheme.paired, scheme.c == IMAGE
    starts = flat((view.place, view.offset * size) for view in (c, a, b))
    return _step(ALWAYS, c.place, cache.address("conv.driver"), [*starts, *kernels, *shape, *walks])


def _finishing(box: StridedOperand, sizes: Sizes, itemsize: int, ending: Ending) -> list[int]:
    """Steps that apply an ending to a box, a rectangle at a time."""
    dims = collapse(sorted(((sizes[axis], step * itemsize) for axis, step in box.strides.items()), key=lambda x: -x[1]))
    columns, _ = dims.pop() if dims and dims[-1][1] == itemsize else (1, 0)
    rows, row_bytes = dims.pop() if dims else (1, 0)
    corners = itertools.product(*(range(0, size * step, step) for size, step in dims))
    kernel = cache.address("conv_slices.finisher")
    return flat(_step(IF_LAST, box.place, kernel, [sum(at), rows, row_bytes, columns, *ending.words]) for at in corners)


class Steps:
    """Writes the steps for each kind of slice. `views` are the whole tensors, or the copies that threads share."""

    def __init__(
        self, scheme: Scheme, views: list[StridedOperand], cut: Cut, stored: dtype, biased: bool, ending: Ending | None
    ) -> None:
        self.scheme, self.views, self.stored, self.biased = scheme, views, stored, biased
        self.ending = ending
        self.copied = [role for role in scheme.copied if role not in cut.shared]
        elements = dict.fromkeys(cut.shared, scheme.element.compute) | {scheme.c: stored}
        self.itemsizes = [elements.get(role, scheme.element).itemsize for role in range(len(views))]
        self.copies_bytes = 0  # the most that a slice needs
        axes = ["g", "c" if scheme.c == IMAGE else "o"]  # those of the result's channels, from the outermost
        if "hi" in scheme.sizes and scheme.lanes[0] in axes:
            axes.insert(axes.index(scheme.lanes[0]), "hi")
        self.bias_strides = {axis: scheme.count(axes[at + 1 :]) for at, axis in enumerate(axes)}

    def moves(self, firsts: Sizes) -> list[int]:
        """The bytes from the start of each tensor, and of the bias, to the element with these indices."""
        strides = [*(view.strides for view in self.views), self.bias_strides]
        sizes = [*self.itemsizes, self.stored.itemsize]
        moves = [size * sum([at * each.get(x, 0) for x, at in firsts.items()]) for each, size in zip(strides, sizes)]
        return [(move + 2**63) % 2**64 - 2**63 for move in moves]  # far out in the padding, where nothing is read

    def code(self, spans: Slice) -> list[int]:
        """The steps, and a 0 after them."""
        scheme = self.scheme
        element = scheme.element.compute
        sizes = scheme.sizes | {axis: size for span in spans.values() for axis, size in span.sizes}
        extents = sizes | {axis: size for span in spans.values() for axis, size in span.extents}
        space = {f"i{axis[1:]}": span for axis, span in spans.items() if axis[0] in "ip"}
        parts = [StridedOperand(TENSORS + role, 0, view.strides) for role, view in enumerate(self.views)]
        used = list(parts)
        code = []
        offset = 0
        for role in self.copied:  # the result comes first, and so has one place in all slices of a block
            copy, length = scheme.copy_of(role, COPIES, offset, extents)
            if role == IMAGE:
                if role == scheme.c or any(extents[axis] > sizes[axis] for axis in space):
                    zeros = Piece(ZERO, ((length, 1, 0),), offset)
                    code += _copy(IF_FIRST if role == scheme.c else ALWAYS, COPIES, zeros, element)
                for axis, span in space.items():
                    copy = copy.moved(axis, span.origin)
            if role != scheme.c:
                moved = piece(copy, parts[role], sizes)
                code += _copy(ALWAYS, COPIES, moved, element, conversion_in(scheme, role, moved))
            used[role] = copy
            offset += round_up(length, 16)
        self.copies_bytes = max(self.copies_bytes, offset * element.itemsize)
        code += _product(scheme, [self._sliding(used[IMAGE], space), *used[IMAGE + 1 :]], sizes)
        return [*code, *self._ending(parts[scheme.c], used[scheme.c], sizes), 0]

    def _sliding(self, image: StridedOperand, space: Slice) -> StridedOperand:
        """The image from its first tap on, with strides for windows and taps."""
        strides = dict(image.strides)
        for dim, (stride, gap) in enumerate(zip(self.scheme.windows.stride, self.scheme.windows.dilation)):
            axis = f"i{dim}"
            strides |= {f"p{dim}": strides[axis] * stride, f"k{dim}": strides[axis] * gap}
            image = image.moved(axis, space[axis].first_tap - space[axis].origin)
        return image._replace(strides=strides)

    def _ending(self, box: StridedOperand, sums: StridedOperand, sizes: Sizes) -> list[int]:
        """What happens to a box of the result when its sums are complete, and it is still in the cache."""
        code = []
        if sums.place != box.place:
            moved = piece(box, sums, sizes)
            conversion = rounding(self.stored) or _transposing(self.stored, moved)
            code += _copy(IF_LAST, box.place, moved, self.stored, conversion)
        if self.biased:
            bias = StridedOperand(BIAS, 0, dict.fromkeys(box.strides, 0) | self.bias_strides)
            moved = piece(box, bias, sizes)
            _, to, step = _loops(moved)[-1]
            adder = None
            if (to, step) == (1, 0):
                mover = cache.address("conv_slices.bias_adder", self.stored.name, lanes_of(self.stored))
                adder = Conversion(mover, self.stored.itemsize)
            code += _copy(IF_LAST, box.place, moved._replace(adds=True), self.stored, adder)
        if self.ending:
            code += _finishing(box, sizes, self.stored.itemsize, self.ending)
        return code
