"""Householder reflections, in the form in which LAPACK keeps the Q of a QR factorisation."""

from __future__ import annotations

from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.linalg.results import Reflectors
from numtensor.operations.solvers import matrices, require_same_dtype
from numtensor.operations.statistics import vector_norm
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import clone
from numtensor.primitives.decompositions.packed import (
    as_column,
    columns,
    identity,
    is_diagonal,
    rows,
    side_by_side,
    stacked,
)
from numtensor.primitives.decompositions.triangular import GEQRF
from numtensor.primitives.linalg import matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import real_part
from numtensor.primitives.solvers import LOWER, Triangle, adjoint_times, substitute, substitute_adjoint

_UNIT_UPPER = Triangle(upper=True, unit=True)


def reflected(A: Tensor, tau: Tensor, x: Tensor, is_adjoint: bool) -> Tensor:
    """Q @ x or Q.mH @ x, for the square Q that is the product of the reflections.

    With their vectors as the columns of Y, Q = I - Y @ T @ Y.mH, where inv(T) is diag(1 / tau) plus the part of
    Y.mH @ Y above the diagonal. That takes a few products, however many reflections there are.
    """
    *leading, m, n = matrices(A)._layout.shape
    *own, count = require_rank("tau", tau, 1)._layout.shape
    require_same_dtype(A, tau, x)
    if own != leading or count > min(m, n):
        raise RuntimeError(f"tau must have a scale for at most each column of {A._layout}, but is {tau._layout}")
    if x._layout.shape[:-1] != (*leading, m):
        raise RuntimeError(f"the reflections of {A._layout} do not fit the matrices that they multiply")
    vectors = columns(A, 0, count)
    vectors = where(is_diagonal(vectors), 1, LOWER.of(vectors))
    scales = as_column(tau)
    coupling = scales * adjoint_times(vectors, vectors)
    along = adjoint_times(vectors, x)
    if is_adjoint:
        return x - matmul(vectors, conjugate(scales) * substitute_adjoint(coupling, along, _UNIT_UPPER))
    return x - matmul(vectors, substitute(coupling, scales * along, _UNIT_UPPER))


@op("linalg", out=True)
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first n columns of the product of the reflections I - tau[i] * v @ v.mH, such as `geqrf` gives.

    The vector v of reflection i has zeros above row i, a 1 there, and column i of A below. A must not be wide.
    """
    m, n = matrices(A)._layout.shape[-2:]
    if m < n:
        raise RuntimeError(f"A must have at least as many rows as columns, but has shape {list(A._layout.shape)}")
    return reflected(A, tau, identity(A._layout), False)


def _step_by_step(a: Tensor) -> Reflectors:
    """What LAPACK computes, in ops that have derivatives."""
    m, n = a._layout.shape[-2:]
    finished = []
    scales = []
    for k in range(min(m, n)):
        column = columns(a, 0, 1)
        head = rows(column, k, k + 1)
        tail = rows(column, k + 1, m)
        is_done = (tail == 0).all(-2, True) & (head == real_part(head))
        length = vector_norm(rows(column, k, m), 2, -2, True)
        pivot = where(is_done, head, where(real_part(head).signbit(), length, -length))
        scale = where(is_done, 0, 1 - head / where(is_done, 1, pivot))
        tail = tail / where(is_done, 1, head - pivot)
        finished.append(stacked(rows(column, 0, k), pivot, tail))
        scales.append(scale)
        vector = stacked(identity(head._layout), tail)
        rest = columns(a, 1, n - k)
        below = rows(rest, k, m)
        a = stacked(rows(rest, 0, k), below - (conjugate(scale) * vector) * adjoint_times(vector, below))
    return Reflectors(side_by_side(*finished, a), side_by_side(*scales).squeeze(-2))


def reflectors(A: Tensor) -> Reflectors:
    if has_derivatives(matrices(A)) and A._layout.numel:
        return _step_by_step(A)
    return Reflectors(*map(clone, GEQRF.unpacked(apply1(GEQRF, A), A._layout, None)))
