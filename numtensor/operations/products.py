"""Matrix products and their relatives."""

from __future__ import annotations

import math
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.dims import as_int, as_ints, wrap_dims
from numtensor.operations.arguments.scalars import as_scalar, is_constant
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.arithmetic import result_type
from numtensor.operations.declaring.declaration import op
from numtensor.operations.logic import fill_value, isfinite
from numtensor.primitives import linalg
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import cast
from numtensor.primitives.views import expand, permute, reshape, swap


def product(a: Tensor, b: Tensor, primitive: linalg.Matmul = linalg.MATMUL) -> Tensor:
    left, right = a._layout, b._layout
    if left.ndim == 2 == right.ndim:
        return apply2(primitive, a, b)
    if not (left.ndim and right.ndim) or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise RuntimeError(
            f"matmul: cannot multiply {left} by {right}; both need a dim, and the inner sizes must match"
        )
    if right.ndim == 1:
        rows = a if left.ndim > 1 else reshape(a, (1, *left.shape))
        return reshape(linalg.matmul(rows, reshape(b, (*right.shape, 1)), primitive), left.shape[:-1])
    if right.ndim == 2:
        return linalg.map_vectors(a, b, False, primitive)
    if left.ndim == 1:
        return reshape(linalg.matmul(reshape(a, (1, *left.shape)), b, primitive), right.shape[:-2] + right.shape[-1:])
    return linalg.matmul(a, b, primitive)


@op("numtensor", "Tensor", "linalg", out=True)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """input @ other. Leading dims broadcast, and a vector counts as a row on the left and a column on the right."""
    return product(input, other)


@op("numtensor", "Tensor", out=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return product(require_rank("input", input, 2, 2), require_rank("mat2", mat2, 2, 2))


@op("numtensor", "Tensor", out=True)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The batched matrix product of (B, N, M) and (B, M, P), without broadcasting."""
    _require_one_batch(require_rank("input", input, 3, 3), require_rank("mat2", mat2, 3, 3))
    return product(input, mat2)


def _require_one_batch(a: Tensor, b: Tensor) -> None:
    if len(a) != len(b):
        raise RuntimeError(f"shapes {list(a.shape)} and {list(b.shape)} differ in dim 0; matmul broadcasts")


@op("numtensor", "Tensor", out=True)
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return product(require_rank("input", input, 2, 2), require_rank("vec", vec, 1, 1))


@op("numtensor", "Tensor", out=True)
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return product(require_rank("input", input, 1, 1), require_rank("tensor", tensor, 1, 1))


@op("numtensor", "Tensor", out=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, of which the first is conjugated."""
    return product(conjugate(require_rank("input", input, 1, 1)), require_rank("other", other, 1, 1))


@op("numtensor", "Tensor", out=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The `dot` of each vector along the last dim of `input` with each of `other`. A 0-d tensor just multiplies."""
    left, right = input._layout.shape, other._layout.shape
    if not (left and right):
        return input * other
    if left[-1] != right[-1]:
        raise RuntimeError(f"shapes {list(left)} and {list(right)} must end in the same size")
    columns = swap(reshape(other, (math.prod(right[:-1]), right[-1])))
    return reshape(product(input, columns), left[:-1] + right[:-1])


@op("numtensor", "Tensor", out=True, aliases=["ger"])
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of the elements of two vectors."""
    return reshape(input, (len(require_rank("input", input, 1, 1)), 1)) * require_rank("vec2", vec2, 1, 1)


def _added(input: Tensor, result: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    if input._layout.dtype is not result._layout.dtype:
        raise RuntimeError(f"input is {input._layout.dtype.name} and the product {result._layout.dtype.name}")
    input = expand(input, result._layout.shape)
    alpha, beta = as_scalar("alpha", alpha, result), as_scalar("beta", beta, result)
    result = result if is_constant(alpha, 1) else result * fill_value(alpha, result)
    # As in BLAS, not even a NaN in `input` counts if beta is 0.
    if is_constant(beta, 0):
        return result.where(result.new_ones((), dtype=dtypes.bool), input)
    if isinstance(beta, Tensor):
        input = input.where((beta != 0) | isfinite(input), input.new_zeros(()))
    return result + (input if is_constant(beta, 1) else input * fill_value(beta, input))


def _product_added(input: Tensor, a: Tensor, b: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    element = input._layout.dtype
    if element.is_half and a._layout.dtype is element:  # before alpha scales it, the product may not fit 16 bits
        sums = product(a, b, linalg.UNROUNDED_MATMUL)
        return cast(_added(cast(input, element.compute), sums, beta, alpha), element)
    return _added(input, product(a, b), beta, alpha)


@op("numtensor", "Tensor", out=True, in_place=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * mm(mat1, mat2)"""
    return _product_added(input, require_rank("mat1", mat1, 2, 2), require_rank("mat2", mat2, 2, 2), beta, alpha)


@op("numtensor", "Tensor", out=True, in_place=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2)"""
    _require_one_batch(require_rank("batch1", batch1, 3, 3), require_rank("batch2", batch2, 3, 3))
    return _product_added(input, batch1, batch2, beta, alpha)


@op("numtensor", "Tensor", out=True, in_place=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2).sum(0)"""
    left, right = (require_rank(name, x, 3, 3)._layout.shape for name, x in (("batch1", batch1), ("batch2", batch2)))
    if (left[0], left[2]) != right[:2]:
        raise RuntimeError(f"shapes {list(left)} and {list(right)} must be (B, N, M) and (B, M, P)")
    depth = left[0] * left[2]  # one product over both dims needs no memory for the B matrices
    rows, columns = reshape(swap(batch1, 0, 1), (left[1], depth)), reshape(batch2, (depth, right[2]))
    return _product_added(input, rows, columns, beta, alpha)


@op("numtensor", "Tensor", out=True, in_place=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * mv(mat, vec)"""
    return _product_added(input, require_rank("mat", mat, 2, 2), require_rank("vec", vec, 1, 1), beta, alpha)


@op("numtensor", "Tensor", out=True, in_place=True, widens=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """beta * input + alpha * outer(vec1, vec2)"""
    products = outer(vec1, vec2)
    common = result_type(input, products)
    return _added(cast(input, common), cast(products, common), beta, alpha)


@op("numtensor", out=True)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, *, axes: Any = None) -> Tensor:
    """The sum of products over the last `dims` dims of `a` and the first of `b`, or over two lists of dims.

    `axes` is NumPy's name for `dims`.
    """
    if axes is not None:
        if type(dims) is not int or dims != 2:
            raise TypeError("give dims or axes, not both")
        dims = axes
    dims = dims.tolist() if isinstance(dims, Tensor) and dims.numel() > 1 else dims
    if not isinstance(dims, (list, tuple)):
        count = as_int("dims", dims)
        if not 0 <= count <= min(a._layout.ndim, b._layout.ndim):
            raise RuntimeError(f"cannot contract {count} dims of shapes {list(a.shape)} and {list(b.shape)}")
        dims = range(-count, 0), range(count)
    if len(dims) != 2 or len(as_ints("dims", dims[0])) != len(as_ints("dims", dims[1])):
        raise RuntimeError(f"dims must be two lists of one length, not {dims}")
    left, right = wrap_dims(dims[0], a._layout.ndim), wrap_dims(dims[1], b._layout.ndim)
    for i, j in zip(left, right):
        if a.shape[i] != b.shape[j] and 1 not in (a.shape[i], b.shape[j]):
            raise RuntimeError(f"dim {i} of shape {list(a.shape)} does not match dim {j} of shape {list(b.shape)}")
        if a.shape[i] != b.shape[j]:
            a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
    rows, columns = ([dim for dim in range(x.ndim) if dim not in used] for x, used in ((a, left), (b, right)))
    shapes = [a.shape[dim] for dim in rows], [b.shape[dim] for dim in columns]
    inner = math.prod(a.shape[dim] for dim in left)
    a = reshape(permute(a, (*rows, *left)), (math.prod(shapes[0]), inner))
    b = reshape(permute(b, (*right, *columns)), (inner, math.prod(shapes[1])))
    return reshape(product(a, b), (*shapes[0], *shapes[1]))
