"""Derivatives and integrals of a function that is given by samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.dims import Dims, as_int, wrap_dim, wrap_dims
from numtensor.operations.arguments.scalars import as_scalar
from numtensor.operations.arguments.tensors import as_floats, require_rank
from numtensor.operations.arithmetic import result_type
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import cat
from numtensor.primitives.copies import cast
from numtensor.primitives.views import narrow, reshape


def _neighbours(x: Tensor, dim: int, apart: int = 1) -> tuple[Tensor, Tensor]:
    """The earlier and the later element of each pair along `dim`."""
    size = x._layout.shape[dim]
    count = max(size - apart, 0)
    return narrow(x, dim, 0, count), narrow(x, dim, size - count, count)


def _steps(x: Tensor, dim: int, apart: int = 1) -> Tensor:
    earlier, later = _neighbours(x, dim, apart)
    return later - earlier


def _widths(points: Tensor, dim: int, dtype: dtypes.dtype) -> Tensor:
    """The distances between neighbours. Integers, such as time stamps, are subtracted before they are rounded."""
    return cast(_steps(cast(points, dtypes.int64 if points._layout.dtype.is_exact else dtype), dim), dtype)


def _along(points: Tensor, samples: Tensor, dim: int) -> Tensor:
    """A vector with a coordinate for each sample along `dim`, ready to broadcast over the samples."""
    shape = samples._layout.shape
    if points._layout.shape != (shape[dim],):
        raise RuntimeError(
            f"dim {dim} of shape {list(shape)} needs {shape[dim]} coordinates, not shape {list(points._layout.shape)}"
        )
    return reshape(points, (shape[dim],) + (1,) * (len(shape) - dim - 1))


def _areas(y: Tensor, x: Tensor | None, dx: Any, dim: int) -> tuple[Tensor, int]:
    """The area of each trapezoid, and their dim counted from the end."""
    ndim = require_rank("y", y, 1)._layout.ndim
    dim = wrap_dim(dim, ndim)
    if x is not None and dx is not None:
        raise TypeError("give either x or dx")
    if x is None:
        y = as_floats(y)
        widths = 1 if dx is None else as_scalar("dx", dx, y)
    else:
        points = _along(x, y, dim) if require_rank("x", x, 1)._layout.ndim == 1 else x
        if points._layout.ndim < ndim - dim or points._layout.shape[dim - ndim] != y._layout.shape[dim]:
            raise RuntimeError(f"x {list(x.shape)} and y {list(y.shape)} must be equally long in dim {dim} of y")
        y = cast(y, dtypes.floating(result_type(y, x)))
        widths = _widths(points, points._layout.ndim + dim - ndim, y._layout.dtype)
    earlier, later = _neighbours(y, dim)
    return (earlier + later) * (widths * 0.5), dim - ndim


@op("numtensor", aliases=["trapz"], widens=True)
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, for samples at the points `x`, or `dx` (by default 1) apart."""
    areas, dim = _areas(y, x, dx, dim)
    return areas.sum(dim)


@op("numtensor", widens=True)
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Operand | None = None, dim: int = -1) -> Tensor:
    """`trapezoid` from the first sample to each later one."""
    areas, dim = _areas(y, x, dx, dim)
    return areas.cumsum(dim)


def _end(x: Tensor, dim: int, side: int, count: int = 1) -> Tensor:
    """The first `count` elements along `dim` for side -1, and the last for side 1."""
    return narrow(x, dim, 0 if side < 0 else x._layout.shape[dim] - count, count)


def _even_slopes(y: Tensor, width: Operand, dim: int, edge_order: int) -> Tensor:
    def at_edge(side: int) -> Tensor:
        steps = _steps(_end(y, dim, side, edge_order + 1), dim)
        outer = _end(steps, dim, side)
        return outer if edge_order == 1 else outer + _steps(steps, dim) * (side / 2)

    return cat([at_edge(-1) / width, _steps(y, dim, 2) / (width * 2), at_edge(1) / width], dim)


def _uneven_slopes(y: Tensor, points: Tensor, dim: int, edge_order: int) -> Tensor:
    """The slopes of the parabolas through each three neighbours, from the slopes of their two chords."""
    widths = _widths(_along(points, y, dim), 0, y._layout.dtype)
    chords = _steps(y, dim) / widths
    before, after = _neighbours(widths, 0)
    bends = _steps(chords, dim) / (before + after)

    def at_edge(side: int) -> Tensor:
        outer = _end(chords, dim, side)
        return outer if edge_order == 1 else outer + _end(bends, dim, side) * (_end(widths, 0, side) * side)

    return cat([at_edge(-1), _neighbours(chords, dim)[0] + bends * before, at_edge(1)], dim)


def _slopes(input: Tensor, spacing: Any, dim: int, edge_order: int) -> Tensor:
    if input._layout.shape[dim] <= edge_order:
        raise RuntimeError(f"dim {dim} of shape {list(input.shape)} must be longer than edge_order {edge_order}")
    if isinstance(spacing, Tensor) and spacing._layout.ndim:
        return _uneven_slopes(cast(input, dtypes.floating(result_type(input, spacing))), spacing, dim, edge_order)
    y = as_floats(input)
    return _even_slopes(y, as_scalar("spacing", spacing, y), dim, edge_order)


@op("numtensor", widens=True)
def gradient(
    input: Tensor, *, spacing: Operand | Sequence[Operand] | None = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """For each dim in `dim`, the derivative along it by central differences, and at the edges by one-sided ones.

    `spacing` is the distance between samples, or a list with an entry for each dim: a distance, or a vector of
    coordinates. The error is of second order in it, and at the edges of `edge_order`, which is 1 or 2.

    >>> import numtensor as torch
    >>> x = torch.tensor([0.0, 1.0, 3.0])
    >>> torch.gradient(x**2, spacing=[x], edge_order=2)
    (tensor([0., 2., 6.]),)
    """
    if as_int("edge_order", edge_order) not in (1, 2):
        raise RuntimeError(f"edge_order must be 1 or 2, not {edge_order}")
    ndim = input._layout.ndim
    dims = range(ndim) if dim is None else wrap_dims(dim, ndim)
    if not isinstance(spacing, (list, tuple)):
        spacing = [1 if spacing is None else as_scalar("spacing", spacing, input)] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(f"spacing must have an entry for each of the {len(dims)} dims, not {len(spacing)}")
    return tuple([_slopes(input, each, dim, edge_order) for each, dim in zip(spacing, dims)])
