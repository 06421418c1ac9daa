"""Convolutions, and the ops that cut an image into windows."""

import math

import numpy as np

from tests.support.op_table.nn.rows import row
from tests.support.op_table.operands import X
from tests.support.op_table.rows import bad, call


def spread(rank, *values):
    return [np.broadcast_to(value, rank) for value in values]


def taps_of(window, taps, stride, padding, dilation, image):
    """(tap, pixel) for the taps of one window that lie in the image."""
    for tap in np.ndindex(*taps):
        pixel = np.array(window) * stride + np.array(tap) * dilation - padding
        if ((pixel >= 0) & (pixel < image)).all():
            yield tap, tuple(pixel)


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim < w.ndim:
        return conv(x[None], w, bias, stride, padding, dilation, groups)[0]
    image, reach = np.array(x.shape[2:]), (np.array(w.shape[2:]) - 1) * dilation
    counts = image if padding == "same" else (image + 2 * np.array(padding) - reach - 1) // stride + 1
    out, padding = np.zeros((len(x), len(w), *counts), x.dtype), reach // 2 if padding == "same" else padding
    for window in np.ndindex(*counts):
        for tap, pixel in taps_of(window, w.shape[2:], stride, padding, dilation, image):
            pairs = zip(np.split(x[(..., *pixel)], groups, 1), np.split(w[(..., *tap)], groups))
            out[(..., *window)] += np.hstack([a @ b.T for a, b in pairs])
    return out if bias is None else (out.T + bias[:, None]).T


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    spans = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    image = spans - 2 * np.array(padding) + output_padding
    out = np.zeros((len(x), groups * w.shape[1], *image), x.dtype)
    for window in np.ndindex(*x.shape[2:]):
        for tap, pixel in taps_of(window, w.shape[2:], stride, padding, dilation, image):
            pairs = zip(np.split(x[(..., *window)], groups, 1), np.split(w[(..., *tap)], groups))
            out[(..., *pixel)] += np.hstack([a @ b for a, b in pairs])
    return out if bias is None else (out.T + bias[:, None]).T


def pickers(channels, taps):
    """Weights with which a convolution copies out its patches."""
    return np.eye(channels * math.prod(taps)).reshape(-1, channels, *taps)


def unfold(x, taps, **options):
    patches = conv(x, pickers(x.shape[1], taps), **options)
    return patches.reshape(*patches.shape[:2], -1)


def fold(x, size, taps):
    patches = x.reshape(*x.shape[:2], *(np.array(size) - taps + 1))
    return conv_transpose(patches, pickers(x.shape[1] // math.prod(taps), taps))


def S(*shape):
    return X(*shape, low=-1, high=1)


CONVOLUTIONS = [
    row("conv1d", conv, call(S(2, 4, 7), S(2, 2, 3), S(2), 2, 3, 2, 2), call(S(2, 5), S(3, 2, 4), padding="same")),
    row(
        "conv2d",
        conv,
        call(S(2, 3, 5, 4), S(2, 3, 3, 2), S(2), padding=1),
        call(S(2, 4, 5, 6), S(6, 2, 2, 3), stride=(2, 1), dilation=(1, 2), padding=(0, 1), groups=2),
        call(S(0, 2, 3, 3), S(2, 2, 2, 2)),
        errors=[
            bad(RuntimeError, S(2, 3), S(2, 3, 1, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 2, 1, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 5, 1)),
            bad(RuntimeError, S(1, 4, 4, 4), S(3, 2, 1, 1), groups=2),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), groups=0),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), S(3)),
            bad(RuntimeError, S(1, 3, 4, 4), X(2, 3, 1, 1, dtype="float64")),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), stride=0),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding=-1),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding=(1, 1, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding="full"),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding="same", stride=2),
            bad(TypeError, S(1, 3, 4, 4), S(2, 3, 1, 1), stride=1.5),
        ],
    ),
    row("conv3d", conv, call(S(1, 2, 3, 4, 3), S(2, 2, 2, 2, 1), None, (1, 2, 1), (1, 0, 1))),
    row("conv_transpose1d", conv_transpose, call(S(2, 4, 3), S(4, 3, 3), S(6), 3, 1, 2, 2, 2)),
    row(
        "conv_transpose2d",
        conv_transpose,
        call(S(2, 2, 3, 2), S(2, 3, 4, 4), stride=2, padding=1),
        call(S(1, 2, 4, 3), S(2, 1, 2, 3), padding=(2, 0), dilation=2, output_padding=1),
        errors=[
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1)),
            bad(RuntimeError, S(1, 2, 4, 4), S(2, 3, 1, 1), output_padding=1),
            bad(RuntimeError, S(1, 2, 2, 2), S(2, 3, 1, 1), padding=2),
        ],
    ),
    row("conv_transpose3d", conv_transpose, call(S(1, 2, 2, 1, 2), S(2, 2, 2, 2, 3), stride=(1, 2, 2))),
    row(
        "unfold",
        unfold,
        call(X(2, 2, 4, 5), (2, 3), padding=1, stride=2, dilation=(2, 1)),
        call(X(1, 2, 2, 2), (1, 1)),
        errors=[bad(RuntimeError, X(1, 2, 2, 2), 3)],
    ),
    row("fold", fold, call(X(2, 8, 6), (3, 4), (2, 2)), errors=[bad(RuntimeError, X(2, 8, 5), (3, 4), 2)]),
]
