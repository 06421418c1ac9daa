"""Plans for convolution and its two transposes: the cheapest scheme, cut into slices of copies and products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import conv_depthwise, conv_stencils, staging, winograd
from numtensor.kernels.cpu.conv_cuts import Cut, Span, cut, spans
from numtensor.kernels.cpu.conv_schemes import OUT, Scheme, StridedOperand, problem_of, schemes
from numtensor.kernels.cpu.conv_steps import Slice, Steps, conversion_in, piece
from numtensor.kernels.cpu.endings import Ended, Ending
from numtensor.kernels.cpu.runtime import cache, capacity, workspace
from numtensor.kernels.cpu.runtime.conv_abi import MOVING, RUNNER_WORDS
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import THREADED_CYCLES, TOTAL_SPAN, round_up, rounding
from numtensor.kernels.planning.pieces import Piece
from numtensor.kernels.planning.windows import IMAGE, WEIGHT, Windows

BIAS = 3  # its place among the addresses. The scratch memory comes next, or takes that place.


def _shared_copy(scheme: Scheme, role: int, place: int, offset: int) -> tuple[list[Stage], StridedOperand, int]:
    """Stages that copy a whole operand into the scratch memory, that copy, and its length."""
    element = scheme.element.compute
    copy, length = scheme.copy_of(role, place, offset, scheme.extents)
    stages = []
    if role == IMAGE and scheme.is_padded:
        stages += staging.copies([Piece(place + 1, ((length, 1, 0),), offset)], element, place, place)
        for dim, origin in enumerate(scheme.origins):
            copy = copy.moved(f"i{dim}", origin)
    moved = piece(copy, scheme.views[role], scheme.sizes)
    stages += staging.copies([moved], element, place, place, conversion_in(scheme, role, moved))
    return stages, copy, length


def _sliced(steps: Steps, chosen: Cut, share_bytes: int) -> Stage:
    """The stage for `native.conv_slices.runner`, which explains its plan."""
    scheme = steps.scheme
    places = [(view.place, view.offset * size) for view, size in zip(steps.views, steps.itemsizes)]
    places.append((BIAS if steps.biased else OUT, 0))
    # From the axis that varies fastest. The samples' is the slowest, so a thread meets those that it had in other ops.
    order = sorted(reversed(chosen.lengths), key=lambda axis: axis not in scheme.depth)
    records: list[list[list[int]]] = []  # for each axis, those of its pieces
    kinds: list[dict[Span, int]] = []  # for each axis, its distinct spans
    for axis in order:
        pieces = spans(scheme, axis, chosen.lengths[axis])
        distinct = {span: index for index, span in enumerate(dict.fromkeys(span for span, _ in pieces))}
        weight = math.prod(len(each) for each in kinds)
        records.append([[distinct[span] * weight, *steps.moves(firsts)] for span, firsts in pieces])
        kinds.append(distinct)
    depth_axes = sum(axis in scheme.depth for axis in order)
    slices = math.prod(map(len, records[:depth_axes]))
    to_next_share = [0, *(share_bytes * (role == WEIGHT) for role in range(MOVING))]
    records.insert(depth_axes, [[share * step for step in to_next_share] for share in range(chosen.shares)])
    records = [each for each in records if len(each) > 1 or any(each[0])]  # the others would change nothing

    codes = [steps.code(Slice(dict(zip(order, each[::-1])))) for each in itertools.product(*kinds[::-1])]
    tables: list[Sequence[int]] = [flat(each) for each in records]
    first = RUNNER_WORDS + 2 * len(records)
    *table_starts, kinds_start = itertools.accumulate(map(len, tables), initial=first)
    *code_starts, _ = itertools.accumulate(map(len, codes), initial=kinds_start + len(codes))
    capacity.require(steps.copies_bytes)
    plan = [workspace.KEY, steps.copies_bytes, len(records), slices, chosen.shares, kinds_start, *flat(places)]
    plan += (*flat(zip(map(len, records), table_starts)), *flat(tables), *code_starts, *flat(codes))
    blocks = math.prod(map(len, records)) // slices
    work = int(chosen.cycles / THREADED_CYCLES * THREADED_WORK)
    return Stage(cache.address("conv_slices.runner"), plan, blocks, work)


def staged(
    scheme: Scheme, unrounded: bool = False, biased: bool = False, ending: Ending | None = None
) -> tuple[list[Stage], int]:
    """The stages of a scheme, and their bytes of scratch memory."""
    element = scheme.element.compute  # of the copies
    stored = element if unrounded else scheme.element  # of the result
    scratch_place = BIAS + biased
    chosen = cut(scheme)
    views = list(scheme.views)
    stages = []
    scratch = count = 0
    if chosen.shares > 1:  # they come first in the scratch memory, where `native.matmul.total` expects them
        views[WEIGHT] = views[WEIGHT]._replace(place=scratch_place)
        count = scheme.count([*views[WEIGHT].strides])
        scratch = round_up(chosen.shares * count, 16)
    for role in chosen.shared:
        copying, views[role], length = _shared_copy(scheme, role, scratch_place, scratch)
        stages += copying
        scratch += round_up(length, 16)
    steps = Steps(scheme, views, chosen, element if count else stored, biased, ending)
    stages.append(_sliced(steps, chosen, count * element.itemsize))
    if count:
        total = cache.address("matmul.total", element.name, TOTAL_SPAN)
        plan = [scratch_place if stored.is_half else OUT, count, chosen.shares]
        stages.append(Stage(total, plan, ceil_div(count, TOTAL_SPAN), chosen.shares * count * element.itemsize))
        if stored.is_half:
            sums = Piece(scratch_place, ((count, 1, 1),))
            stages += staging.copies([sums], stored, OUT, scratch_place, rounding(stored))
    return stages, scratch * element.itemsize


def planned(scheme: Scheme, unrounded: bool = False, biased: bool = False) -> Run:
    stages, scratch = staged(scheme, unrounded, biased)
    return program(stages, scratch=scratch)


def direct_stages(
    result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int, biased: bool = False,
    ending: Ending | None = None,
) -> tuple[list[Stage], int]:  # fmt: skip
    """The stages of the cheapest method and their bytes of scratch memory, for tensors that are not empty.

    An image or a response can be `biased`, or have an `ending`.
    """
    assert not (ending and (biased or result == WEIGHT))
    capacity.require(out.nbytes)  # first, since a plan grows with the result
    problem = problem_of(result, out, first, second, windows, groups)
    cheapest, *others = sorted(schemes(problem), key=Scheme.cycles)
    if result == WEIGHT and others[0].cycles() < 1.1 * cheapest.cycles():  # then what counts is how well they cut
        cheapest = min(cheapest, others[0], key=lambda scheme: cut(scheme).cycles)
    elif cheapest.c == IMAGE and max(windows.dilation) > 1 and max(windows.stride) == 1:
        # Slices of an image repeat the windows that they have in common. A mirrored scheme has no such work.
        mirrored = next(scheme for scheme in others if scheme.c != IMAGE)
        cheapest = min(cheapest, mirrored, key=lambda scheme: cut(scheme).cycles)
    if conv_stencils.applies(problem) and conv_stencils.cycles(problem) < cheapest.cycles():
        return [conv_stencils.stage(problem, biased, ending)], 0
    return staged(cheapest, out.dtype is not first.dtype, biased, ending)


def convolve(
    result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int, biased: bool = False
) -> Run:
    """run(out, first, second): the tensor with the role `result` from the other two, in the order of their roles.

    With `biased` a contiguous vector follows them, which has a term for each of the result's channels. That is only for
    an image or a response in float32 or float64, and for operands that are not empty.
    """
    if not (out.numel and first.numel and second.numel):
        return program(staging.copies([Piece(BIAS + 1, ((out.numel, 1, 0),))], out.dtype, OUT, BIAS))
    if conv_depthwise.applies(result, out, first, windows, groups):
        return conv_depthwise.convolve(out, first, second, windows, biased)
    capacity.require(out.nbytes)  # first, since a plan grows with the result

    def plan_direct() -> Run:
        stages, scratch = direct_stages(result, out, first, second, windows, groups, biased)
        return program(stages, scratch=scratch)

    return winograd.if_faster(plan_direct, result, out, (first, second), windows, groups, biased)


def convolve_with_ending(
    result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int, ending: Ending
) -> Ended | None:
    """None for a weight, and where Winograd's method is faster: that finishes only short pieces of a row at a time."""
    if result == WEIGHT or not (out.numel and first.numel and second.numel):
        return None
    if conv_depthwise.applies(result, out, first, windows, groups):  # its kernel has no ending
        return None
    if winograd.is_faster(result, out, (first, second), windows, groups):
        return None
    return ending.program(*direct_stages(result, out, first, second, windows, groups, ending=ending))
