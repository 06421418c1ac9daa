"""Problems for the tests of convolution, in each of its three directions."""

import numpy as np
import pytest

import numtensor as torch
from numtensor.core.dispatch import apply2
from numtensor.kernels.windows import IMAGE, RESPONSE, WEIGHT, Windows
from numtensor.primitives.convolution import CONVOLUTIONS
from tests.cuda.support import whole

TOLERANCE = 2e-5  # of the largest error, as a share of the results' root mean square
DIRECTIONS = {"image": IMAGE, "weight": WEIGHT, "response": RESPONSE}
each_direction = pytest.mark.parametrize("result", DIRECTIONS.values(), ids=DIRECTIONS)
VIEWS = {
    "channels last": lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "spaced": lambda x: torch.stack([x, x + 1], -1)[..., 1],
    "broadcast": lambda x: x[:1, :, :, :1].expand(x.shape),
}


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


def check_within_tolerance(result, tensors, windows, groups, arrange=lambda x: x):
    want = convolved(result, [arrange(each.double()) for each in tensors], windows, groups).numpy()
    got = convolved(result, [arrange(each.cuda()) for each in tensors], windows, groups).cpu().numpy()
    assert np.abs(got - want).max() <= TOLERANCE * np.sqrt(np.mean(want**2))
