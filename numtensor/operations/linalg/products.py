"""Powers, exponentials and chains of matrices, products of vectors, and systems whose unknowns are tensors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.operations import geometry, views
from numtensor.operations.arguments.dims import Dims, as_int, wrap_dims
from numtensor.operations.arguments.tensors import as_tensors, at_least_1d, require_inexact, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.products import product
from numtensor.operations.solvers import inv, require_same_dtype, require_square, solve
from numtensor.primitives.complex import times_conjugate
from numtensor.primitives.copies import cast, clone, contiguous_copy
from numtensor.primitives.decompositions.functions import MATRIX_EXP
from numtensor.primitives.decompositions.packed import as_column, identity
from numtensor.primitives.indexing import iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import permute, reshape


@op("linalg")
def matrix_exp(A: Tensor) -> Tensor:
    """The matrix exponential, I + A + A @ A / 2 + ... It is NaN for a matrix that holds NaN or infinity."""
    return apply1(MATRIX_EXP, require_square(require_inexact(A)))


@op("linalg", out=True, widens=True)
def matrix_power(A: Tensor, n: int) -> Tensor:
    """The product of `n` copies of A, or for a negative `n` of its inverse."""
    count = as_int("n", n)
    require_square(A)
    if count == 0:
        return contiguous_copy(identity(A._layout))
    base = inv(A) if count < 0 else A
    result = base
    for bit in f"{abs(count):b}"[1:]:
        result = product(result, result)
        if bit == "1":
            result = product(result, base)
    return clone(A) if result is A else result


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """For the product of the matrices from `start` to before `stop`, where its last multiplication should be."""
    count = len(sizes) - 1
    costs = {(start, start + 1): 0 for start in range(count)}
    splits = {}
    for length in range(2, count + 1):
        for start in range(count - length + 1):
            stop = start + length
            costs[start, stop], splits[start, stop] = min(
                (costs[start, at] + costs[at, stop] + sizes[start] * sizes[at] * sizes[stop], at)
                for at in range(start + 1, stop)
            )
    return splits


@op("linalg", out=True)
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the cheapest order. The first and last may be vectors."""
    if len(as_tensors(tensors)) < 2:
        raise RuntimeError(f"expected at least two tensors, got {len(tensors)}")
    first, *middle, last = tensors
    for each in middle:
        require_rank("each tensor but the first and the last", each, 2, 2)
    for each in (first, last):
        require_rank("the first and the last tensor", each, 1, 2)
    if any(a._layout.shape[-1] != b._layout.shape[0] for a, b in itertools.pairwise(tensors)):
        raise RuntimeError(f"cannot multiply the shapes {[list(each._layout.shape) for each in tensors]}")
    sizes = [math.prod(first._layout.shape[:-1]), *(each._layout.shape[0] for each in tensors[1:])]
    sizes.append(math.prod(last._layout.shape[1:]))
    if len(set(sizes)) == 1:  # any order will do, and the search is cubic in the length of the chain
        return functools.reduce(product, tensors)
    splits = _cheapest_splits(sizes)

    def between(start: int, stop: int) -> Tensor:
        if stop == start + 1:
            return tensors[start]
        return product(between(start, splits[start, stop]), between(splits[start, stop], stop))

    return between(0, len(tensors))


@op("linalg", out=True)
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`, which has size 3."""
    return geometry.cross(input, other, as_int("dim", dim))


@op("linalg", out=True, widens=True)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The sum of conj(x) * y along `dim`, after broadcasting."""
    require_same_dtype(require_inexact(x), y)
    return times_conjugate(y, x).sum(as_int("dim", dim))


@op("linalg", widens=True)
def vander(x: Tensor, N: int | None = None) -> Tensor:
    """The powers 0 to N - 1 of each element, along a new last dim. By default N is the length of the last dim of x."""
    x = at_least_1d(x)
    count = x._layout.shape[-1] if N is None else as_int("N", N)
    if count < 0:
        raise RuntimeError(f"N must not be negative, got {count}")
    x = cast(x, dtypes.int64) if x._layout.dtype.is_exact else x
    return where(iota(count, x._layout.device) == 0, 1, as_column(x)).cumprod(-1)


@op("linalg")
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`numtensor.diagonal`, by default of the last two dims. It is a view."""
    return views.diagonal(A, offset, dim1, dim2)


@op("linalg", out=True)
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse for `tensordot`: A counts as a square matrix whose rows are its first `ind` dims."""
    shape = A._layout.shape
    split = as_int("ind", ind)
    size = math.prod(shape[:split])
    if split < 1 or size != math.prod(shape[split:]):
        raise RuntimeError(f"ind must be positive and split the shape {list(shape)} into equal products, got {ind}")
    return reshape(inv(reshape(A, (size, size))), shape[split:] + shape[:split])


@op("linalg", out=True)
def tensorsolve(A: Tensor, B: Tensor, dims: Dims = None) -> Tensor:
    """X such that tensordot(A, X, X.ndim) = B. First the `dims` of A are moved to its end."""
    if dims is not None:
        last = wrap_dims(dims, A._layout.ndim)
        A = permute(A, (*(dim for dim in range(A._layout.ndim) if dim not in last), *last))
    shape = A._layout.shape[B._layout.ndim :]
    size = B._layout.numel
    if math.prod(shape) != size or math.prod(A._layout.shape[: B._layout.ndim]) != size:
        raise RuntimeError(
            f"the shape of A must be that of B, and then as many elements; got {A._layout} and {B._layout}"
        )
    return reshape(solve(reshape(A, (size, size)), reshape(B, (size,))), shape)
