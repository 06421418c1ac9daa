"""What the decompositions share. A primitive has one result, so a decomposition packs its factors into one."""

from __future__ import annotations

from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply_view
from numtensor.core.primitive import Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.factors import Factor, packing
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import diagonal_offsets
from numtensor.primitives.shape import cat
from numtensor.primitives.solvers import MatrixPrimitive
from numtensor.primitives.views import SLICE, expand, narrow, reshape, swap

# By the bytes of a real number: how close two values may be, beside the largest, and yet differ by rounding alone.
_ROUNDING = {4: 2.0**-21, 8: 2.0**-43}


class Decomposition(MatrixPrimitive):
    """Its result has the factors of each matrix along the last dim, where `kernels.planning.factors` puts them."""

    def factors(self, a: Layout, params: Any) -> list[Factor]:
        return packing(self.routine, a.shape[-2], a.shape[-1], params[0] if params else 0)

    def result(self, operands: Values, params: Any) -> Layout:
        (a,) = operands
        return a.resized((*a.shape[:-2], self.factors(a, params)[-1].stop))

    def unpacked(self, packed: Tensor, a: Layout, params: Any) -> list[Tensor]:
        """Views of the factors."""
        return [_view(packed, factor) for factor in self.factors(a, params)]


def _view(packed: Tensor, factor: Factor) -> Tensor:
    *leading, _ = packed._layout.shape
    last = len(leading)
    dims = [(size, (dim, 1)) for dim, size in enumerate(leading)]
    dims += [(size, (last, step)) for size, step in zip(factor.shape, (1, factor.shape[0]))]
    return apply_view(SLICE, packed, ((0,) * last + (factor.start,), tuple(dims)))


def pack(like: Layout, *factors: Tensor) -> Tensor:
    """For a forward rule: the tangents of the factors as that of the result, whose layout is `like`."""
    last = like.ndim - 1
    flat = [each if each._layout.ndim == like.ndim else swap(each).flatten(last) for each in factors]
    return cat([cast(each, like.dtype) for each in flat], last)


class KnownValue(MatrixPrimitive):
    """Its result is a copy of its last operand, a constant. It only adds the derivatives by the others."""

    like = -1

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        copy = backend.copy.copy(out, operands[-1])
        return lambda target, *addresses: copy(target, addresses[-1])


def rounding(x: Tensor) -> float:
    return _ROUNDING[x._layout.dtype.to_real().itemsize]


def as_row(vectors: Tensor) -> Tensor:
    """To scale the columns of matrices."""
    shape = vectors._layout.shape
    return reshape(vectors, (*shape[:-1], 1, shape[-1]))


def as_column(vectors: Tensor) -> Tensor:
    return reshape(vectors, (*vectors._layout.shape, 1))


def rows(a: Tensor, start: int, stop: int) -> Tensor:
    return narrow(a, a._layout.ndim - 2, start, stop - start)


def columns(a: Tensor, start: int, stop: int) -> Tensor:
    return narrow(a, a._layout.ndim - 1, start, stop - start)


def stacked(*blocks: Tensor) -> Tensor:
    return cat(blocks, blocks[0]._layout.ndim - 2)


def side_by_side(*blocks: Tensor) -> Tensor:
    return cat(blocks, blocks[0]._layout.ndim - 1)


def diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def is_diagonal(a: Tensor) -> Tensor:
    return diagonal_offsets(a._layout) == 0


def identity(like: Layout) -> Tensor:
    """Ones on the diagonal, with the shape of `like`. It must not be written to."""
    return expand(cast(diagonal_offsets(like) == 0, like.dtype), like.shape)
