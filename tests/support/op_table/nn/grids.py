"""Sampling at the points of a grid."""

import math

import numpy as np

from tests.support.op_table.nn.resampling import cubic
from tests.support.op_table.nn.rows import row
from tests.support.op_table.operands import X
from tests.support.op_table.rows import bad, call

FAR = 20  # pixels of padding, which is more than any sample reaches


def weights_along(coordinate, size, mode, padding_mode, align_corners):
    """The share of each pixel of one dim. Padding the identity matrix tells which pixel lies at each outer place."""
    how = {"zeros": "constant", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    pixels = np.pad(np.eye(size), ((FAR, FAR), (0, 0)), how[padding_mode])
    place = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if mode == "nearest":
        return pixels[FAR + round(place)]
    kernel = cubic if mode == "bicubic" else lambda gap: max(1 - gap, 0)
    return sum(kernel(abs(place - i)) * pixels[FAR + i] for i in range(math.floor(place) - 1, math.floor(place) + 3))


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    out = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for sample, *point in np.ndindex(grid.shape[:-1]):
        value = x[sample]
        for coordinate in grid[(sample, *point)]:
            value = value @ weights_along(coordinate, value.shape[-1], mode, padding_mode, align_corners)
        out[(sample, slice(None), *point)] = value
    return out


def affine_grid(theta, size, align_corners=False):
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("nij,...j->n...i", theta, points)


def points(*shape):
    return X(*shape, low=-1.6, high=1.6)


GRIDS = [
    row(
        "grid_sample",
        grid_sample,
        call(X(2, 2, 3, 2), points(2, 1, 3, 2), align_corners=False),
        call(X(1, 1, 3, 3), X(1, 2, 2, 2), "bilinear", "reflection", True),
        call(X(1, 2, 2, 3), points(1, 2, 2, 2), "nearest", "border", False),
        call(X(1, 1, 3, 2), X(1, 1, 2, 2), "bicubic", "reflection", False),
        call(X(1, 1, 2, 3, 2), points(1, 1, 2, 1, 3), "bilinear", "border", True),
        errors=[
            bad(ValueError, X(1, 1, 2, 2), X(1, 1, 1, 2), "cubic"),
            bad(ValueError, X(1, 1, 2, 2), X(1, 1, 1, 2), padding_mode="wrap"),
            bad(RuntimeError, X(1, 1, 2, 2), X(2, 1, 1, 2), align_corners=False),
            bad(RuntimeError, X(1, 1, 2, 2), X(1, 1, 1, 3), align_corners=False),
            bad(RuntimeError, X(1, 1, 0, 2), X(1, 1, 1, 2), align_corners=False),
            bad(RuntimeError, X(1, 1, 2, 2), X(1, 1, 1, 2, dtype="float64"), align_corners=False),
        ],
    ),
    row(
        "affine_grid",
        affine_grid,
        call(X(2, 2, 3), (2, 1, 2, 3), False),
        call(X(1, 3, 4), (1, 1, 2, 3, 2), True),
        errors=[bad(ValueError, X(1, 3, 3), (1, 1, 2, 2), False), bad(ValueError, X(1, 2, 3), (1, 1, 0, 2), False)],
    ),
]
