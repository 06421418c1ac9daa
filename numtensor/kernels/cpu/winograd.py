"""Plans for 2-d convolutions in float32 by Winograd's method, which needs up to four times fewer products.

The method mixes the pixels of a tile, and separates them again only up to rounding. So the direct plan runs after all
if a result is huge, infinite or NaN, which would spoil its whole tile, or if the weight is masked, so that some pixels
must have no effect at all. Most programs never need it, so it is planned and compiled only then.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.replay import native_words
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, program, wrapping
from numtensor.kernels.cpu.runtime.winograd_plan import Checks
from numtensor.kernels.cpu.winograd_blocks import WEIGHT_TRANSFORM, Blocks, Product, cut
from numtensor.kernels.cpu.winograd_sides import ITEM, Problem
from numtensor.kernels.cpu.winograd_stages import Scratch, stages_of
from numtensor.kernels.planning.windows import RESPONSE, WEIGHT, Windows

FEWEST_PRODUCTS = 1 << 24  # below that, the gain is not worth more kernels to compile
is_allowed = True


def _with_mask_probe(header: Checks, problem: Problem) -> Checks:
    """Tells the kernel where to look for the zeros of a masked weight."""
    if problem.result == WEIGHT:
        return header
    weight = problem.layouts[WEIGHT]
    last_filter = sum((size - 1) * stride for size, stride in zip(weight.shape[:2], weight.strides))
    return header._replace(
        weight_place=problem.place(WEIGHT),
        taps=math.prod(problem.windows.taps),
        tap_stride=weight.strides[3] * ITEM,
        to_last_filter=last_filter * ITEM,
    )


def planned(problem: Problem, blocks: Blocks) -> Run:
    """It gives a status if the direct plan must run."""
    scratch = Scratch(problem, blocks)
    stages = native_words(program(stages_of(problem, blocks, scratch)))
    assert stages is not None
    header = _with_mask_probe(Checks(scratch.place, scratch.locks, scratch.rooms), problem)
    checked = Stage(cache.address("winograd.unless_masked"), [*header, *stages], work=THREADED_WORK)
    return program([checked], scratch=scratch.nbytes)


def _cheaper_product(problem: Problem) -> Product | None:
    """None unless Winograd's method applies and pays."""
    if not is_allowed or not problem.applies():
        return None
    weights = problem.layouts[WEIGHT].numel
    products = weights * problem.layouts[RESPONSE].shape[0] * math.prod(problem.windows.counts)
    cheapest = min(problem.products(), key=Product.work)
    if products < FEWEST_PRODUCTS or cheapest.work() > products + WEIGHT_TRANSFORM * weights:  # direct plans pack too
        return None
    return cheapest


def is_faster(result: int, out: Layout, operands: Sequence[Layout], windows: Windows, groups: int) -> bool:
    problem = Problem(result, (*operands[:result], out, *operands[result:]), windows, groups, False)
    return _cheaper_product(problem) is not None


def if_faster(
    plan_direct: Callable[[], Run],
    result: int,
    out: Layout,
    operands: Sequence[Layout],
    windows: Windows,
    groups: int,
    biased: bool,
) -> Run:
    """Winograd's plan where it applies and pays, and else the direct one. Both take the same arguments."""
    problem = Problem(result, (*operands[:result], out, *operands[result:]), windows, groups, biased)
    product = _cheaper_product(problem)
    if product is None:
        return plan_direct()
    run = planned(problem, cut(product))
    direct = functools.cache(plan_direct)

    def run_or_fall_back(*addresses: int) -> None:
        if run(*addresses):
            direct()(*addresses)

    return wrapping(run, run_or_fall_back)
