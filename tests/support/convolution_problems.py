"""Operands for the tests of the convolution kernels, and what NumPy makes of them."""

import itertools

import numpy as np

import numtensor as torch
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT, Windows

GUARD = 64  # elements on each side of a result, which must stay as they are
ARRANGEMENTS = {
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "gaps": lambda x: torch.stack([x, x], -1)[..., 0],
    "expanded": lambda x: x[:1, :1].expand(x.shape),
}


def reference(tensors, windows, groups):
    """Each of the three tensors from the other two, tap by tap."""
    x, w, y = (each.astype(np.float64) for each in tensors)
    x = np.pad(x, ((0, 0), (0, 0), *windows.widths()))
    x, y = (each.reshape(len(each), groups, -1, *each.shape[2:]) for each in (x, y))
    w = w.reshape(groups, -1, *w.shape[1:])
    results, space = [np.zeros_like(each) for each in (x, w, y)], "uvw"[: len(windows.image)]
    for tap in itertools.product(*map(range, windows.taps)):
        steps = zip(tap, windows.dilation, windows.counts, windows.stride)
        part = (..., *(slice(k * gap, k * gap + (count - 1) * step + 1, step) for k, gap, count, step in steps))
        results[IMAGE][part] += np.einsum(f"goc,ngo{space}->ngc{space}", w[(..., *tap)], y)
        results[WEIGHT][(..., *tap)] = np.einsum(f"ngc{space},ngo{space}->goc", x[part], y)
        results[RESPONSE] += np.einsum(f"goc,ngc{space}->ngo{space}", w[(..., *tap)], x[part])
    results[IMAGE] = results[IMAGE][(..., *(slice(a, a + n) for a, n in zip(windows.padding, windows.image)))]
    return [result.reshape(each.shape) for result, each in zip(results, tensors)]


def problem(samples, groups, inputs, outputs, image, taps, stride=1, padding=0, dilation=1, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    stride, padding, dilation = (tuple(np.broadcast_to(x, len(image)).tolist()) for x in (stride, padding, dilation))
    sizes = zip(image, taps, stride, padding, dilation)
    counts = tuple((size + 2 * width - (k - 1) * gap - 1) // step + 1 for size, k, step, width, gap in sizes)
    shapes = (samples, groups * inputs, *image), (groups * outputs, inputs, *taps), (samples, groups * outputs, *counts)
    tensors = [np.random.default_rng([seed, i]).integers(-3, 4, shape).astype(float) for i, shape in enumerate(shapes)]
    return tensors, Windows(image, taps, counts, stride, padding, dilation), groups
