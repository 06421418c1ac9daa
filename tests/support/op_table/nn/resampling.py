"""Pooling, interpolation and pixel shuffles."""

import math

import numpy as np

from tests.support.op_table.nn.convolutions import spread, taps_of
from tests.support.op_table.nn.rows import row
from tests.support.op_table.operands import X, given
from tests.support.op_table.rows import bad, call


def pooled(rank, x, taps, stride, padding, dilation, ceil_mode, of_window):
    """`of_window(values, flat places, window)` for each window, stacked."""
    taps, stride, padding, dilation = spread(rank, taps, stride or taps, padding, dilation)
    image, rounded = np.array(x.shape[-rank:]), np.ceil if ceil_mode else np.floor
    counts = rounded((image + 2 * padding - (taps - 1) * dilation - 1) / stride).astype(int) + 1
    counts -= (counts - 1) * stride >= image + padding
    results = []
    for window in np.ndindex(*counts):
        pixels = tuple(zip(*(pixel for _, pixel in taps_of(window, taps, stride, padding, dilation, image))))
        padded = len(list(taps_of(window, taps, stride, 0, dilation, image + 2 * padding)))
        results.append(of_window(x[(..., *pixels)], np.ravel_multi_index(pixels, image), padded))
    return tuple(np.stack(parts, -1).reshape(*x.shape[:-rank], *counts) for parts in zip(*results))


def max_pool(rank):
    def reference(x, taps, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
        def of_window(values, places, _):
            return values.max(-1), places[values.argmax(-1)]

        return pooled(rank, x, taps, stride, padding, dilation, ceil_mode, of_window)[: 1 + return_indices]

    return reference


def avg_pool(rank):
    def reference(x, taps, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
        def of_window(values, places, padded):
            return (values.sum(-1) / (divisor_override or (padded if count_include_pad else len(places))),)

        return pooled(rank, x, taps, stride, padding, 1, ceil_mode, of_window)

    return reference


def adaptive_avg_pool(x, sizes):
    for dim, count in enumerate(sizes, x.ndim - len(sizes)):
        size, count = x.shape[dim], count or x.shape[dim]
        spans = [range(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]
        x = np.stack([x.take(span, dim).mean(dim) for span in spans], dim)
    return x


def cubic(gap):
    return 1.25 * gap**3 - 2.25 * gap**2 + 1 if gap <= 1 else -0.75 * gap**3 + 3.75 * gap**2 - 6 * gap + 3


SMOOTHING_KERNELS = {
    "bilinear": lambda gap: np.interp(gap, [0, 1], [1, 0]),
    "bicubic": lambda gap: np.select(
        [gap < 1, gap < 2], [1.5 * gap**3 - 2.5 * gap**2 + 1, -0.5 * gap**3 + 2.5 * gap**2 - 4 * gap + 2]
    ),
    "lanczos": lambda gap: np.sinc(gap) * np.sinc(gap / 3) * (gap < 3),
}


def antialiased(x, size, mode):
    for dim, (old, new) in enumerate(zip(x.shape[2:], size), 2):
        gaps = np.abs(np.arange(0.5, old)[:, None] - np.arange(0.5, new) * old / new)
        matrix = SMOOTHING_KERNELS[mode](gaps / max(old / new, 1))
        x = np.moveaxis(np.moveaxis(x, dim, -1) @ (matrix / matrix.sum(0)), -1, dim)
    return x


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False):
    if antialias:
        return antialiased(x, size, mode)
    if mode == "area":
        return adaptive_avg_pool(x, size)
    dtype = x.dtype
    for dim, old in enumerate(x.shape[2:], 2):
        new = size[dim - 2] if size else int(old * scale_factor)
        step, matrix = old / new if size else 1 / scale_factor, np.zeros((old, new))
        for i in range(new):
            place = i * (old - 1) / (new - 1) if align_corners else (i + 0.5) * step - 0.5
            if mode.startswith("nearest"):
                matrix[int((i + 0.5 * (mode != "nearest")) * step), i] = 1
            for pixel in range(math.floor(place) - 1, math.floor(place) + 3) if "nearest" not in mode else ():
                gap = abs(place - pixel)
                matrix[min(max(pixel, 0), old - 1), i] += cubic(gap) if mode == "bicubic" else max(1 - gap, 0)
        x = np.moveaxis(np.moveaxis(x, dim, -1) @ matrix, -1, dim)
    return x.astype(dtype) if dtype.kind == "c" else x


def pixel_shuffle(x, r):
    out = np.zeros((*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r), x.dtype)
    for i, j in np.ndindex(r, r):
        out[..., i::r, j::r] = x[..., i * r + j :: r * r, :, :]
    return out


def pixel_unshuffle(x, r):
    parts = np.stack([x[..., i::r, j::r] for i, j in np.ndindex(r, r)], -3)
    return parts.reshape(*x.shape[:-3], -1, *parts.shape[-2:])


TIES = given([[[-np.inf, -np.inf, 1.0, 1.0, np.nan, 2.0]]])
RESAMPLING = [
    row("max_pool1d", max_pool(1), call(X(2, 7), 3, 2, 1, 2, True, True), call(TIES, 2, 1, 1, return_indices=True)),
    row(
        "max_pool2d",
        max_pool(2),
        call(X(2, 2, 4, 5), 2),
        call(X(2, 5, 6), (3, 2), 2, 1, ceil_mode=True, return_indices=True),
        errors=[
            bad(RuntimeError, X(4, 4), 2),
            bad(RuntimeError, X(1, 4, 4), 5),
            bad(RuntimeError, X(1, 4, 4), 0),
            bad(RuntimeError, X(1, 4, 4), 2, padding=2),
            bad(RuntimeError, X(1, 1, 1), 2, 1, 1, 2).unlike_pytorch("it gives -inf, and an index outside the image"),
        ],
    ),
    row("max_pool3d", max_pool(3), call(X(1, 2, 3, 4, 3), 2, (1, 2, 1), (1, 0, 0), return_indices=True)),
    row("avg_pool1d", avg_pool(1), call(X(2, 2, 6), 3, 2, 1, True), call(X(2, 3), 1)),
    row(
        "avg_pool2d",
        avg_pool(2),
        call(X(2, 2, 4, 5), 2),
        call(X(2, 4, 5), 3, 2, 1, True, False),
        call(X(1, 3, 3), 2, 1, divisor_override=3),
        errors=[bad(RuntimeError, X(1, 4, 4), 2, divisor_override=0), bad(RuntimeError, X(1, 4, 4), 2, 0)],
    ),
    row("avg_pool3d", avg_pool(3), call(X(1, 2, 3, 4, 3), 2, 1, 1, count_include_pad=False)),
    row("adaptive_avg_pool1d", adaptive_avg_pool, call(X(2, 3), (7,))),
    row(
        "adaptive_avg_pool2d",
        adaptive_avg_pool,
        call(X(2, 2, 4, 5), (2, 3)),
        call(X(2, 3, 4), (None, 1)),
        errors=[bad(RuntimeError, X(1, 0, 4), 2), bad(RuntimeError, X(1, 4, 4), -2)],
    ),
    row("adaptive_avg_pool3d", adaptive_avg_pool, call(X(2, 3, 2, 4), (2, 1, 2))),
    row(
        "interpolate",
        interpolate,
        call(X(2, 2, 2, 3), scale_factor=2),
        call(X(1, 2, 5), scale_factor=1.7),
        call(X(1, 1, 3, 5), (4, 3), mode="nearest-exact"),
        call(X(1, 2, 3, 4), scale_factor=1.5, mode="bilinear"),
        call(X(1, 2, 4), (7,), mode="linear", align_corners=True),
        call(X(1, 1, 2, 3, 2), (3, 2, 2), mode="trilinear"),
        call(X(1, 1, 4, 3), (3, 7), mode="bicubic"),
        call(X(1, 2, 5), (2,), mode="area"),
        call(X(1, 2, 7, 3), (2, 4), mode="bilinear", antialias=True),
        call(X(1, 1, 3, 8), (3, 3), mode="bicubic", antialias=True),
        call(X(1, 1, 7, 2), (3, 3), mode="lanczos", antialias=True),
        errors=[
            bad(ValueError, X(1, 1, 2), 4, mode="linear", antialias=True),
            bad(ValueError, X(1, 1, 2, 2), 4, mode="lanczos"),
            bad(ValueError, X(1, 1, 2)),
            bad(ValueError, X(1, 1, 2), 4, 2),
            bad(ValueError, X(1, 1, 2), (4, 4)),
            bad(ValueError, X(1, 1, 2), 4, align_corners=True),
            bad(RuntimeError, X(1, 1, 2), 0),
            bad(NotImplementedError, X(1, 1, 2), 4, mode="bilinear"),
        ],
    ),
    row(
        "pixel_shuffle",
        pixel_shuffle,
        call(X(2, 8, 2, 3), 2),
        call(X(2, 1, 1), 1),
        errors=[bad(RuntimeError, X(3, 2, 2), 2)],
    ),
    row("pixel_unshuffle", pixel_unshuffle, call(X(2, 4, 2), 2), errors=[bad(RuntimeError, X(1, 3, 2), 2)]),
]
