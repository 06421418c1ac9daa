"""Convolution in its three directions: every tile against the CPU, whichever of them the cost model would pick."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numtensor as torch
from numtensor.core.dispatch import apply2
from numtensor.kernels.cuda import conv
from numtensor.kernels.cuda.conv_product import as_product
from numtensor.kernels.cuda.runtime import simulator
from numtensor.kernels.cuda.runtime.abi import SIDE, THREADS
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT, Windows
from numtensor.nn import functional
from numtensor.primitives.convolution import CONVOLUTIONS
from tests.support.cuda.comparing import FLOATS, same, untouched, whole

DIRECTIONS = {"image": IMAGE, "weight": WEIGHT, "response": RESPONSE}
each_direction = pytest.mark.parametrize("result", DIRECTIONS.values(), ids=DIRECTIONS)
TILES = [(torch.float32, tile) for tile in conv.tiles(torch.float32, "int32")]
TILES += [(torch.float64, tile) for tile in conv.tiles(torch.float64, "int32")[:3]]
BOTH_KERNELS = conv.SMALL, conv.THIN[1]
GUARD = 8


def name(value):
    return f"{value.rows}x{value.columns}" if isinstance(value, conv.Tile) else str(value)


def problem(samples, groups, inputs, outputs, image, taps, stride=1, padding=0, dilation=1, dtype=torch.float32):
    """An image, a weight and a response on the CPU, their windows, and the number of groups."""
    stride, padding, dilation = (tuple(np.broadcast_to(x, len(image)).tolist()) for x in (stride, padding, dilation))
    sizes = zip(image, taps, stride, padding, dilation)
    counts = tuple((size + 2 * width - (k - 1) * gap - 1) // step + 1 for size, k, step, width, gap in sizes)
    shapes = (samples, groups * inputs, *image), (groups * outputs, inputs, *taps), (samples, groups * outputs, *counts)
    tensors = [whole(*shape, dtype=dtype, seed=role) for role, shape in enumerate(shapes)]
    return tensors, Windows(image, taps, counts, stride, padding, dilation), groups


def operands(result, tensors):
    return [each for role, each in enumerate(tensors) if role != result]


def convolved(result, tensors, windows, groups):
    return apply2(CONVOLUTIONS[result], *operands(result, tensors), (windows, groups))


def with_partition(partition, result, tensors, windows, groups):
    """The result from tensors on the GPU. It is written between guards, which must stay as they are."""
    first, second = operands(result, tensors)
    memory = torch.full((tensors[result].numel() + 2 * GUARD,), 0.5, dtype=first.dtype, device="cuda")
    out = memory[GUARD:-GUARD].view(tensors[result].shape)
    product = as_product(result, out._layout, first._layout, second._layout, windows, groups)
    windowed, plain = (second, first) if result == IMAGE else (first, second)
    conv.planned(product, out._layout, partition)(out._address, windowed._address, plain._address)
    found = memory.cpu().numpy()
    assert (found[:GUARD] == 0.5).all() and (found[-GUARD:] == 0.5).all()
    return found[GUARD:-GUARD].reshape(out.shape)


def check(partitions, result, tensors, windows, groups, arrange=lambda x: x):
    want = convolved(result, [arrange(each) for each in tensors], windows, groups).numpy()
    on_gpu = [arrange(each.cuda()) for each in tensors]
    for partition in partitions:
        assert_array_equal(with_partition(partition, result, on_gpu, windows, groups), want, str(partition))


@each_direction
@pytest.mark.parametrize(("dtype", "tile"), TILES, ids=name)
def test_each_tile_across_its_edges(dtype, tile, result):
    """There are two tiles each way, and the depth is ragged and longer than the two chunks that a block lists."""
    rows, columns, depth = tile.rows + 1, tile.columns + 1, 2 * max(THREADS, 2 * tile.step) + 1
    samples, inputs, outputs, length = {
        RESPONSE: (2, depth // 3 + 1, rows, columns // 2 + 1),
        IMAGE: (2, rows, depth // 3 + 1, columns // 2 + 1),
        WEIGHT: (2, columns // 3 + 1, rows, depth // 2 + 1),
    }[result]
    check(
        [conv.Partition(tile, 1)],
        result,
        *problem(samples, 1, inputs, outputs, (length,), (3,), padding=1, dtype=dtype),
    )


CASES = {
    "plain": (2, 1, 2, 3, (3, 4), (3, 3), 1, 1),
    "phases of unequal size": (1, 1, 2, 2, (5, 2 * SIDE * 4 + 1), (3, 3), 2, 1),
    "groups": (2, 2, 2, 1, (4, 3), (3, 2), (2, 1), 1, (1, 2)),
    "depthwise": (1, 3, 1, 1, (3, 4), (2, 2), 1, 1),
    "volume": (1, 1, 2, 2, (3, 4, 3), (2, 3, 2), (1, 2, 1), (1, 1, 1), (2, 1, 1)),
    "pointwise": (2, 1, 3, 2, (2, 2), (1, 1)),
    "padding wider than the taps": (1, 1, 1, 2, (2, 1), (2, 1), 1, (3, 2)),
    "stride longer than the taps": (1, 1, 2, 2, (6, 7), (2, 1), (3, 4)),
    "stride and dilation with a common factor": (1, 1, 1, 2, (19,), (4,), 6, 5, 4),
    "one element": (1, 1, 1, 1, (1,), (1,)),
}


@each_direction
@pytest.mark.parametrize("case", CASES)
def test_windows_of_every_kind(case, result):
    check([conv.Partition(tile, 1) for tile in BOTH_KERNELS], result, *problem(*CASES[case]))


@each_direction
@pytest.mark.parametrize("case", CASES)
def test_the_chosen_cut(case, result):
    tensors, *params = problem(*CASES[case], dtype=torch.float64)
    same(lambda *each: convolved(result, each, *params), *tensors)


@each_direction
def test_windows_that_meet_only_padding(result):
    tensors, *params = problem(1, 1, 2, 2, (1,), (1,), 2, 1)
    same(lambda *each: convolved(result, each, *params), *tensors)


@each_direction
def test_shares_of_the_depth(result):
    """Shares are whole steps, so the last is short or empty."""
    channels = conv.SMALL.step + 1
    sizes = {IMAGE: (1, 1, 1, channels), WEIGHT: (channels, 2, 1, 1), RESPONSE: (1, 2, channels, 1)}[result]
    check([conv.Partition(tile, 3) for tile in BOTH_KERNELS], result, *problem(*sizes, (5,), (3,), 2, 1))


VIEWS = {
    "channels last": lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "spaced": lambda x: torch.stack([x, x + 1], -1)[..., 1],
    "broadcast": lambda x: x[:1, :, :, :1].expand(x.shape),
}


@each_direction
@pytest.mark.parametrize("view", VIEWS)
def test_strided_operands(view, result):
    partitions = [conv.Partition(tile, 1) for tile in BOTH_KERNELS]
    check(partitions, result, *problem(2, 1, 2, 3, (3, 3), (2, 2), (1, 2), 1), VIEWS[view])


@each_direction
@pytest.mark.parametrize("sizes", [(0, 1, 2, 3), (2, 1, 0, 3), (2, 1, 2, 0)], ids=str)
def test_empty_tensors(sizes, result):
    tensors, *params = problem(*sizes, (3,), (2,))
    same(lambda *each: convolved(result, each, *params), *tensors)


def term_by_term(result, tensors, windows):
    """A convolution of rank 1 in which the padding has no terms."""
    arrays = [each.numpy() for each in tensors]
    arrays[result] = np.zeros_like(arrays[result])
    for n, o, p, c, k in np.ndindex(*arrays[RESPONSE].shape, *arrays[WEIGHT].shape[1:]):
        pixel = p * windows.stride[0] + k * windows.dilation[0] - windows.padding[0]
        if 0 <= pixel < windows.image[0]:
            places = (n, c, pixel), (o, c, k), (n, o, p)
            factors = operands(result, [array[place] for array, place in zip(arrays, places)])
            arrays[result][places[result]] += math.prod(factors)
    return arrays[result]


@each_direction
@pytest.mark.parametrize("value", [math.inf, math.nan])
@pytest.mark.parametrize("operand", [0, 1])
def test_an_infinity_or_nan_reaches_only_the_results_that_it_is_a_term_of(operand, value, result):
    tensors, windows, _ = problem(2, 1, 3, 3, (6,), (4,), 2, 1)
    spoiled = operands(result, tensors)[operand]
    spoiled[0, 0, 0] = spoiled[-1, -1, -1] = value
    with np.errstate(invalid="ignore"):
        want = term_by_term(result, tensors, windows)
    assert 0 < np.isfinite(want).sum() < want.size
    assert not (np.isfinite(convolved(result, tensors, windows, 1).numpy()) & ~np.isfinite(want)).any()
    for tile in BOTH_KERNELS:
        assert_array_equal(
            with_partition(conv.Partition(tile, 1), result, [x.cuda() for x in tensors], windows, 1), want
        )


@each_direction
def test_offsets_beyond_2_to_the_31(result, launches, monkeypatch):
    monkeypatch.setattr(simulator, "TOTAL_BYTES", 10 << 30)
    tensors, windows, _ = problem(2, 1, 2, 2, (3,), (2,), 1, 1)
    memory, on_gpu = untouched(2**31 + 64, torch.float32), []
    for role, values in enumerate(tensors):
        count = values[0].numel()
        far = memory[16 * role :].unfold(0, count, 2**31 + 1).view(values.shape)
        on_gpu.append(far.copy_(values))
    want = convolved(result, tensors, windows, 1).numpy()
    for tile in conv.tiles(torch.float32, "int64")[:2]:
        assert_array_equal(with_partition(conv.Partition(tile, 1), result, on_gpu, windows, 1), want)
    assert {kernel[2] for kernel in launches if kernel[0].startswith("conv")} == {"int64"}
    del memory, far, on_gpu
    torch.cuda.empty_cache()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_places_beyond_32_bits(dtype):
    """Of the nine windows, only the middle one meets the image."""
    (x, weight, _), windows, _ = problem(1, 1, 2, 2, (2, 2), (2, 2), 2**20, 2**20, dtype=dtype)
    response = torch.pad(functional.conv2d(x, weight), (1, 1, 1, 1))
    on_gpu = [x.cuda(), weight.cuda(), response.cuda()]
    for tile in conv.tiles(dtype, "int64")[:2]:
        assert_array_equal(with_partition(conv.Partition(tile, 1), RESPONSE, on_gpu, windows, 1), response.numpy())


def test_places_beyond_64_bits_are_refused():
    x = torch.ones(1, 1, 1, 1, device="cuda")
    with pytest.raises(RuntimeError, match="overflow 64 bits"):
        functional.conv2d(x, x, stride=2**40, padding=2**40)


def test_gradients_for_each_sample_take_one_launch_in_each_direction(launches):
    def gradients(x, weight):
        def loss(weight, sample):
            return functional.conv1d(sample, weight, padding=1).square().sum()

        return torch.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(weight, x)

    same(gradients, whole(3, 1, 2, 3), whole(2, 2, 2))
    assert sum(kernel[0].startswith("conv") for kernel in launches) == 3


def test_a_deep_weight_gradient_is_shared_out_within_the_scratch_limit(monkeypatch):
    tensors, windows, _ = problem(1, 1, 2, 2, (8,), (3,))
    image, weight, response = (each._layout for each in tensors)
    samples = 1 << 20
    image, response = (each.resized((samples, *each.shape[1:])) for each in (image, response))
    product = as_product(WEIGHT, weight, image, response, windows, 1)
    assert conv.cheapest(product, weight).shares > 1
    monkeypatch.setattr(conv, "SHARES_BYTES", 2 * weight.nbytes - 1)
    assert conv.cheapest(product, weight).shares == 1
