"""Plans for 2-d convolutions with few channels in a group, such as depthwise layers and a network's last layer.

A matrix product would have too few rows for them. `native.conv_stencils` explains what is done instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from numtensor.kernels.cpu.conv_schemes import Problem
from numtensor.kernels.cpu.endings import Ending
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.conv_abi import BAND, LONGEST_REACH, MOST_TAPS, Geometry
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div
from numtensor.kernels.cpu.tiling import THREADED_CYCLES, evenly, lanes_of, registers
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT

FEW_CHANNELS = 4
STRIP_PIXELS = 4096


class _Phase(NamedTuple):
    """Along one dim, the elements of the result that meet the same taps. A transposed convolution has several."""

    first: int
    size: int
    taps: int
    first_tap: int
    tap_step: int
    start: int  # in the source, of the first element's first tap


def applies(problem: Problem) -> bool:
    """Vectors of 16 bytes have no masks."""
    windows, sizes = problem.windows, problem.sizes
    if len(windows.image) != 2 or problem.element.is_half or registers()[0] < 32:
        return False
    return (
        min(sizes["o"], sizes["c"]) <= FEW_CHANNELS
        and windows.stride in ((1, 1), (2, 2))
        and windows.dilation[0] == 1
        and (windows.dilation[1] == 1 or windows.stride[1] == 1)
        and windows.stride[0] <= min(windows.taps)
        and windows.taps[0] > 1
        and max(windows.taps) <= MOST_TAPS
        and (windows.taps[1] - 1) * windows.dilation[1] <= LONGEST_REACH
        and max(*windows.image, *windows.spans()) < 1 << 30  # masks count in 32 bits
        and problem.views[IMAGE].strides["i1"] == problem.views[RESPONSE].strides["p1"] == 1
        and (problem.result != WEIGHT or sizes["g"] * sizes["o"] * sizes["c"] >= 8)  # its planes are the blocks
    )


def cycles(problem: Problem) -> float:
    sizes, windows = problem.sizes, problem.windows
    (height, width), stride = windows.taps, windows.stride[0]
    pairs = sizes["n"] * sizes["g"] * sizes["o"] * sizes["c"]
    bands = ceil_div(sizes["p0"], BAND) * ceil_div(sizes["p1"], lanes_of(problem.element))
    loads = (BAND * stride + height) * (stride if problem.result != IMAGE else 1) * 2 + height
    ends = pairs * (bands * 30 * stride**2 + 120) / {IMAGE: sizes["o"], WEIGHT: 1, RESPONSE: sizes["c"]}[problem.result]
    return pairs * bands * (width * (max(BAND * height, loads) + 6) + 16) + ends


def _phases(problem: Problem, dim: int) -> Iterator[_Phase]:
    image, taps, counts, stride, padding, dilation = (each[dim] for each in problem.windows)
    if problem.result == RESPONSE:
        yield _Phase(0, counts, taps, 0, 1, -padding)
        return
    for first in range(min(stride, image)):
        last = (first + padding) % stride + (taps - 1 - (first + padding) % stride) // stride * stride
        start = (first + padding - last * dilation) // stride
        yield _Phase(first, ceil_div(image - first, stride), last // stride + 1, last, -stride, start)


def _sliding(problem: Problem, biased: bool, ending: Ending | None) -> tuple[int, list[int], int]:
    element, result, views, sizes, windows = problem
    size = element.itemsize
    source = views[RESPONSE - result]
    out, x, w = (
        {axis: step * size for axis, step in view.strides.items()} for view in (views[result], source, views[WEIGHT])
    )
    own, other = ("ic", "po") if result == IMAGE else ("po", "ic")  # the letters of the result's and the source's axes
    stride, spread = (1, windows.stride[0]) if result == IMAGE else (windows.stride[0], 1)
    passes: list[int] = []
    count = 0
    for rows in _phases(problem, 0):
        for columns in _phases(problem, 1):
            geometry = Geometry(
                rows=rows.size, columns=columns.size, dense_row=out[f"{own[0]}0"] * spread,
                height=sizes[f"{other[0]}0"], width=sizes[f"{other[0]}1"], source_row=x[f"{other[0]}0"],
                top=rows.start, left=columns.start, taps=columns.taps, gap=windows.dilation[1],
                channels=sizes[other[1]], source_channel=x[other[1]], weight_channel=w[other[1]],
                weight_row=w["k0"] * rows.tap_step, weight_column=w["k1"] * columns.tap_step,
            )  # fmt: skip
            passes.append(
                cache.address("conv_stencils.sliding", element.name, lanes_of(element), rows.taps, stride, spread)
            )
            passes.append(rows.first * out[f"{own[0]}0"] + columns.first * size)
            passes += (rows.first_tap * w["k0"] + columns.first_tap * w["k1"], *geometry)
            count += 1
    height, width = sizes[f"{own[0]}0"], sizes[f"{own[0]}1"]
    strip = evenly(ceil_div(height, spread), STRIP_PIXELS // width, BAND)
    strips = ceil_div(ceil_div(height, spread), strip)
    plan = [source.place, views[WEIGHT].place, size * biased, strips, strip, sizes[own[1]], sizes["g"]]
    plan += (height * width * size, x["n"], x["g"], w["g"], w[own[1]], count)
    plan += (strip * spread * width * size, size, 0, *passes, *(ending.words if ending else [0]))
    return cache.address("conv_stencils.planes"), plan, sizes["n"] * sizes["g"] * sizes[own[1]] * strips


def _correlating(problem: Problem) -> tuple[int, list[int], int]:
    element, _, views, sizes, windows = problem
    x, y = ({axis: step * element.itemsize for axis, step in views[role].strides.items()} for role in (IMAGE, RESPONSE))
    geometry = Geometry(
        rows=sizes["p0"], columns=sizes["p1"], dense_row=y["p0"], height=sizes["i0"], width=sizes["i1"],
        source_row=x["i0"], top=-windows.padding[0], left=-windows.padding[1], taps=sizes["k1"],
        gap=windows.dilation[1],
    )  # fmt: skip
    kind = element.name, lanes_of(element)
    stencil = cache.address("conv_stencils.correlating", *kind, sizes["k0"], windows.stride[0])
    strip = evenly(sizes["p0"], STRIP_PIXELS // sizes["p1"], BAND)
    plan = [stencil, sizes["n"], sizes["o"], sizes["c"], *windows.taps, strip]
    plan += (x["n"], x["g"], x["c"], y["n"], y["o"], *geometry)
    return cache.address("conv_stencils.weights", *kind), plan, sizes["g"] * sizes["o"] * sizes["c"]


def stage(problem: Problem, biased: bool = False, ending: Ending | None = None) -> Stage:
    kernel, plan, blocks = _correlating(problem) if problem.result == WEIGHT else _sliding(problem, biased, ending)
    return Stage(kernel, plan, blocks, int(cycles(problem) / THREADED_CYCLES * THREADED_WORK))
