"""Diagonals, triangles and blocks, and putting a tensor into a part of another."""

from __future__ import annotations

import operator
from collections.abc import Callable

from numtensor.core.tensor import Operand, Tensor
from numtensor.history.mutation import write
from numtensor.operations import logic, views
from numtensor.operations.arguments.dims import as_int, wrap_dim
from numtensor.operations.arguments.tensors import as_tensors, require_rank
from numtensor.operations.creation import empty
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import cat
from numtensor.operations.padding import pad
from numtensor.primitives.copies import clone, full
from numtensor.primitives.linalg import diagonal_offsets
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import reshape


def _with_part(base: Tensor, part_of: Callable[[Tensor], Tensor], src: Tensor) -> Tensor:
    result = clone(base)
    part = part_of(result)
    if part._layout.shape != src._layout.shape:
        raise RuntimeError(f"src has shape {list(src._layout.shape)} and its place {list(part._layout.shape)}")
    write("src", part, src)
    return result


@op("numtensor", "Tensor")
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `input.select(dim, index)`."""
    return _with_part(input, lambda x: views.select(x, dim, index), src)


@op("numtensor", "Tensor", out=True)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in place of the slice `start:end:step` along `dim`."""
    if as_int("step", step) < 1:
        raise RuntimeError(f"step must be positive, not {step}")
    index = (slice(None),) * wrap_dim(dim, input._layout.ndim) + (slice(start, end, step),)
    return _with_part(input, lambda x: x[index], src)


@op("numtensor", "Tensor")
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` in place of `input.diagonal(offset, dim1, dim2)`."""
    return _with_part(input, lambda x: views.diagonal(x, offset, dim1, dim2), src)


@op("numtensor", "Tensor")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros with the last dim of `input` on a diagonal."""
    *shape, length = require_rank("input", input, 1)._layout.shape
    for dim in sorted(wrap_dim(each, input._layout.ndim + 1) for each in (dim1, dim2)):
        shape.insert(dim, length + abs(as_int("offset", offset)))
    result = full(input._layout.resized(shape), 0)
    write("diag_embed", views.diagonal(result, offset, dim1, dim2), input)
    return result


@op("numtensor", "Tensor", out=True)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on its diagonal, or a copy of a matrix's diagonal."""
    if require_rank("input", input, 1, 2)._layout.ndim == 1:
        return diag_embed(input, diagonal)
    return clone(views.diagonal(input, diagonal))


@op("numtensor", "Tensor")
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with the flattened tensor on a diagonal."""
    return diag_embed(reshape(input, (input._layout.numel,)), offset)


@op("Tensor")
def fill_diagonal_(self: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Overwrite the elements whose indices are all equal. With `wrap`, a tall matrix skips a row and starts again."""
    rows, columns, *others = shape = require_rank("input", self, 2)._layout.shape
    if others and len(set(shape)) > 1:
        raise RuntimeError(f"with more than two dims, all must have one size, but the shape is {list(shape)}")
    value = logic.fill_value(fill_value, self)
    rest = self
    if wrap and rows > columns:
        blocks, left_over = divmod(rows, columns + 1)
        whole, rest = views.split(self, [rows - left_over, left_over])
        write("fill_diagonal_", views.diagonal(views.unflatten(whole, 0, (blocks, columns + 1)), 0, 1, 2), value)
    while rest._layout.ndim > 1:
        rest = views.diagonal(rest)
    write("fill_diagonal_", rest, value)
    return self


@op("numtensor", "Tensor", out=True, in_place=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """The lower triangle of the last two dims: a copy with zeros above the given diagonal."""
    offsets = diagonal_offsets(require_rank("input", input, 2)._layout)
    return where(offsets <= as_int("diagonal", diagonal), input, False)


@op("numtensor", "Tensor", out=True, in_place=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """The upper triangle of the last two dims: a copy with zeros below the given diagonal."""
    offsets = diagonal_offsets(require_rank("input", input, 2)._layout)
    return where(offsets >= as_int("diagonal", diagonal), input, False)


@op("numtensor", "Tensor")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    return views.diagonal(require_rank("input", input, 2, 2)).sum()


@op("numtensor")
def block_diag(*tensors: Tensor) -> Tensor:
    """A block-diagonal matrix made of the given tensors. A vector counts as a row."""
    blocks = [require_rank("each tensor", x, 0, 2) for x in as_tensors(tensors)]
    blocks = [reshape(x, (1, 1, *x._layout.shape)[-2:]) for x in blocks]
    rows, left, width = [], 0, sum(x._layout.shape[1] for x in blocks)
    for block in blocks:
        rows.append(pad(block, (left, width - left - block._layout.shape[1])))
        left += block._layout.shape[1]
    return cat(rows) if rows else empty(1, 0)


@op("numtensor", "Tensor", out=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of `other` times each element of `input`, in any number of dims."""
    ndim = max(input._layout.ndim, other._layout.ndim)
    outer, inner = ((1,) * (ndim - x._layout.ndim) + x._layout.shape for x in (input, other))
    a = reshape(input, tuple([n for size in outer for n in (size, 1)]))
    b = reshape(other, tuple([n for size in inner for n in (1, size)]))
    return reshape(a * b, tuple(map(operator.mul, outer, inner)))
