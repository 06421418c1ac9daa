"""Plans for wide 3 x 3 convolutions by Winograd's method: to spectra, a matrix product for each frequency, and back.

Spectra are larger than their tensors, so a large batch is taken in rounds of tiles that reuse one scratch memory.
The weight's gradient is a sum over all tiles, which is cut into shares so that cuBLAS has enough products to work on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor import dtypes
from numtensor.kernels.cpu.program import ceil_div
from numtensor.kernels.cuda import memory
from numtensor.kernels.cuda.abi import WARP
from numtensor.kernels.cuda.matmul import matmul
from numtensor.kernels.cuda.program import Run, for_each, walk
from numtensor.kernels.cuda.reduce import reduce
from numtensor.kernels.windows import IMAGE, RESPONSE, WEIGHT, Windows
from numtensor.kernels.winograd import SIDE, TAPS, TILE
from numtensor.layout import Ints, Layout, contiguous

FREQUENCIES = SIDE * SIDE
ROUND_BYTES = 128 << 20  # of the spectra of one round's tiles
ENOUGH_PRODUCTS = 1 << 22  # elements in the products of one round of the weight's gradient, which fill an H100
SHORTEST_SHARE = 4 * WARP  # tiles

# Below these, the passes over memory and the launches cost more than the multiplications that are saved.
FEWEST_CHANNELS = 48
FEWEST_TILES = 128
LEAST_WORK = 1 << 30  # multiplications of the direct method


def applies(element: dtypes.dtype, windows: Windows, groups: int) -> bool:
    """float64 is chosen for its digits, of which this method loses one."""
    is_plain = windows.stride == windows.dilation == (1, 1) and groups == 1
    return element is dtypes.float32 and windows.taps == (TAPS, TAPS) and is_plain


def pays(weight: Layout, response: Layout) -> bool:
    outputs, inputs = weight.shape[:2]
    tiles = _tiled(response).total
    fills_tiles = 2 * response.numel >= outputs * tiles * TILE * TILE
    is_large = tiles >= FEWEST_TILES and response.numel * inputs * TAPS * TAPS >= LEAST_WORK
    return min(outputs, inputs) >= FEWEST_CHANNELS and fills_tiles and is_large


class _Tiles(NamedTuple):
    """A tensor as [tile, channel] patches. Each of the tiles' `dims` is a size and steps in offset, row and column."""

    layout: Layout  # whose dim 1 has the channels
    dims: Sequence[Ints]
    total: int


def _tiled(tensor: Layout, grid: Ints | None = None) -> _Tiles:
    """The patches under tiles that cover `grid`, which by default is the tensor's own height and width."""
    samples, (sample, _, down, across) = tensor.shape[0], tensor.strides
    high, wide = (ceil_div(size, TILE) for size in grid or tensor.shape[2:])
    dims = (samples, sample, 0, 0), (high, TILE * down, TILE, 0), (wide, TILE * across, 0, TILE)
    return _Tiles(tensor, dims, samples * high * wide)


def _spectra(shares: int, channels: int, tiles: int) -> Layout:
    return contiguous((shares, FREQUENCIES, channels, tiles), dtypes.float32, "cuda")


def _swapped(layout: Layout, a: int, b: int) -> Layout:
    order = [{a: b, b: a}.get(dim, dim) for dim in range(layout.ndim)]
    return layout.restrided([layout.shape[dim] for dim in order], [layout.strides[dim] for dim in order])


def _transform(kernel: tuple[str, int], tiles: _Tiles, spectra: Layout, *words: int) -> Run:
    shares, _, channels, length = spectra.shape
    items = (shares, length, 0, spectra.strides[0]), (channels, 0, tiles.layout.strides[1], length), (length, 1, 0, 1)
    return for_each(
        kernel, shares * channels * length, walk(items, 3), walk(tiles.dims, 3), tiles.total, 4 * channels * length,
        *tiles.layout.shape[2:], *words,
    )  # fmt: skip


def _to_spectra(role: int, tiles: _Tiles, spectra: Layout, padding: Ints = (0, 0), flips: bool = False) -> Run:
    """run(first tile, spectra, tensor). With `flips`, the tensor's address is that of its last tap."""
    steps = [(-4 if flips else 4) * stride for stride in tiles.layout.strides[2:]]
    return _transform(("winograd.to_spectra", role), tiles, spectra, *steps, *padding)


def _from_spectra(role: int, tiles: _Tiles, spectra: Layout) -> Run:
    """run(first tile, spoiled, tensor, spectra)"""
    return _transform(("winograd.from_spectra", role), tiles, spectra)


def _cut(tiles: int, channels: int, most_shares: int) -> tuple[int, int]:
    """The shares in a round, and the tiles in a share, for spectra of so many channels."""
    in_round = ceil_div(tiles, ceil_div(4 * FREQUENCIES * channels * tiles, ROUND_BYTES))
    shares = max(1, min(most_shares, in_round // SHORTEST_SHARE))
    length = ceil_div(in_round, shares * WARP) * WARP
    return ceil_div(in_round, length), length


def _correlation(out: Layout, image: Layout, weight: Layout, padding: Ints, transposes: bool) -> Run:
    """run(spoiled, out, image, weight). The transpose swaps the weight's channels, and flips its taps."""
    results, (outputs, inputs) = _tiled(out), weight.shape[:2]
    _, length = _cut(results.total, outputs + inputs, 1)
    filters, pixels = _spectra(1, outputs, inputs), _spectra(1, image.shape[1], length)
    products = _spectra(1, out.shape[1], length)
    last_tap = 4 * (TAPS - 1) * sum(weight.strides[2:]) if transposes else 0

    transform_weight = _to_spectra(WEIGHT, _tiled(_swapped(weight, 0, 1)), filters, flips=transposes)
    transform_image = _to_spectra(IMAGE, _tiled(image, out.shape[2:]), pixels, padding)
    multiply = matmul(products, _swapped(filters, 2, 3) if transposes else filters, pixels)
    transform_back = _from_spectra(RESPONSE, results, products)

    def run(spoiled: int, target: int, source: int, taps: int) -> None:
        scratch = [memory.allocate(each.nbytes) for each in (filters, pixels, products)]
        at_filters, at_pixels, at_products = (each.address for each in scratch)
        transform_weight(0, at_filters, taps + last_tap)
        for first in range(0, results.total, length):
            transform_image(first, at_pixels, source)
            multiply(at_products, at_filters, at_pixels)
            transform_back(first, spoiled, target, at_products)

    return run


def _weight_gradient(out: Layout, image: Layout, response: Layout, padding: Ints) -> Run:
    """run(spoiled, out, image, response)"""
    tiles, (outputs, inputs) = _tiled(response), out.shape[:2]
    shares, length = _cut(tiles.total, outputs + inputs, ENOUGH_PRODUCTS // (FREQUENCIES * outputs * inputs))
    pixels, responses = _spectra(shares, inputs, length), _spectra(shares, outputs, length)
    products, firsts = _spectra(shares, outputs, inputs), range(0, tiles.total, shares * length)
    parts = out.resized((len(firsts) * shares, out.numel))
    each_part = _Tiles(_swapped(out, 0, 1), ((shares, out.numel, 0, 0), (inputs, TAPS * TAPS, 0, 0)), shares * inputs)

    transform_image = _to_spectra(IMAGE, _tiled(image, response.shape[2:]), pixels, padding)
    transform_response = _to_spectra(RESPONSE, tiles, responses)
    multiply = matmul(products, responses, _swapped(pixels, 2, 3))
    transform_back = _from_spectra(WEIGHT, each_part, products)

    def in_parts(spoiled: int, target: int, source: int, slopes: int) -> None:
        scratch = [memory.allocate(each.nbytes) for each in (pixels, responses, products)]
        at_pixels, at_responses, at_products = (each.address for each in scratch)
        for number, first in enumerate(firsts):
            transform_image(first, at_pixels, source)
            transform_response(first, at_responses, slopes)
            multiply(at_products, at_responses, at_pixels)
            transform_back(0, spoiled, target + number * shares * out.nbytes, at_products)

    if parts.shape[0] == 1:
        return in_parts
    join = reduce("sum", out.resized((out.numel,)), parts, (0,))

    def run(spoiled: int, target: int, source: int, slopes: int) -> None:
        scratch = memory.allocate(parts.nbytes)
        in_parts(spoiled, scratch.address, source, slopes)
        join(target, scratch.address)

    return run


def planned(result: int, out: Layout, windowed: Layout, plain: Layout, windows: Windows) -> Run:
    """run(spoiled, out, windowed, plain), which sets the word at `spoiled` if it meets an infinity or NaN.

    Such a value spreads over its whole tile, so the caller must then compute the result in another way.
    """
    if result == WEIGHT:
        return _weight_gradient(out, windowed, plain, windows.padding)
    if result == IMAGE:
        return _correlation(out, windowed, plain, tuple(TAPS - 1 - each for each in windows.padding), transposes=True)
    return _correlation(out, windowed, plain, windows.padding, transposes=False)
