"""Eigenvalues and singular values by LAPACK. The routines take stacks as those of `direct` do.

With NaN or infinity these iterations have no answer, and LAPACK would print a complaint or never end.
"""

from __future__ import annotations

import numpy as np

from numtensor.kernels.cpu.matrices.lapack import Array, Scratch, by_columns, call, new, require, too_large
from numtensor.kernels.planning.factors import PREFERENCE

LARGEST_SIDE = 20_000  # with vectors, LAPACK's count of 5 * side ** 2 elements of scratch memory must not overflow
_INTEGER = np.dtype(np.int32)


def _require_finite(is_finite: Array) -> None:
    require(is_finite, "the matrix holds NaN or infinity; find those with isfinite, or replace them with nan_to_num")


def _require_convergence(info: Array) -> None:
    require(info == 0, "the iteration did not converge; try float64, or scale the rows and columns")


def _orient(vectors: Array) -> Array:
    """Turns each row so that its leading entry (see `planning.factors`) is positive. It returns the factors."""
    count, rows, n = vectors.shape
    weighted = np.square(np.abs(vectors))
    weighted *= np.arange(PREFERENCE * n, (PREFERENCE - 1) * n, -1, dtype=weighted.dtype)
    places = np.arange(count)[:, None], np.arange(rows), weighted.argmax(2)
    leading = vectors[places]
    phases = np.sign(leading).conj()
    vectors *= phases[..., None]
    if vectors.dtype.kind == "c":
        vectors[places] = np.abs(leading)
    return phases


def _eigh(values: Array, a: Array, job: str) -> None:
    """It overwrites `a`, which is stored by columns."""
    count, n, _ = a.shape
    if not np.isfinite(a).all():
        _require_finite(np.isfinite(np.tril(a)))
    real = a.real.dtype
    found = new(count, (n,), real)
    info = new(count, (1,), np.int32)
    scratch = [Scratch(a.dtype), Scratch(real)] if a.dtype.kind == "c" else [Scratch(real)]
    call("syevd", job, "L", n, a, n, found, *scratch, Scratch(_INTEGER), info)
    _require_convergence(info)
    values[...] = found


def eigvalsh(values: Array, a: Array) -> None:
    _eigh(values, by_columns(a), "N")


def eigh(values: Array, vectors: Array, a: Array) -> None:
    if a.shape[1] > LARGEST_SIDE:
        raise too_large()
    vectors[...] = a
    _eigh(values, vectors, "V")
    _orient(vectors.mT)


def _svd(values: Array, u: Array | Scratch, vh: Array | Scratch, a: Array, job: str) -> None:
    count, m, n = a.shape
    _require_finite(np.isfinite(a))
    real = a.real.dtype
    found = new(count, (n,), real)
    info = new(count, (1,), np.int32)
    scratch = [Scratch(a.dtype)]
    if a.dtype.kind == "c":
        scratch.append(Scratch(real, 7 * n if job == "N" else n * max(5 * n + 7, 2 * m + 2 * n + 1)))
    call("gesdd", job, m, n, by_columns(a), m, found, u, m, vh, n, *scratch, Scratch(_INTEGER, 8 * n), info)
    _require_convergence(info)
    values[...] = np.abs(found)  # it may give -0


def svdvals(values: Array, a: Array) -> None:
    _svd(values, Scratch(a.dtype, 1), Scratch(a.dtype, 1), a, "N")


def svd(values: Array, u: Array, vh: Array, a: Array) -> None:
    if a.shape[2] > LARGEST_SIDE:
        raise too_large()
    _svd(values, u, vh, a, "S")
    u *= _orient(vh).conj()[:, None]


def _eig(values: Array, vectors: Array | Scratch, a: Array, job: str) -> None:
    count, n, _ = a.shape
    _require_finite(np.isfinite(a))
    info = new(count, (1,), np.int32)
    unused = Scratch(a.dtype, 1)
    start = "geev", "N", job, n, by_columns(a), n
    if a.dtype.kind == "c":
        call(*start, values, unused, 1, vectors, n, Scratch(a.dtype), Scratch(a.real.dtype, 2 * n), info)
    else:
        real, imag = (new(count, (n,), a.dtype) for _ in range(2))
        call(*start, real, imag, unused, 1, vectors, n, Scratch(a.dtype), info)
        values.real = real
        values.imag = imag
    _require_convergence(info)


def eigvals(values: Array, a: Array) -> None:
    _eig(values, Scratch(a.dtype, 1), a, "N")


def eig(values: Array, vectors: Array, a: Array) -> None:
    if a.dtype.kind == "c":
        _eig(values, vectors, a, "V")
    else:
        # Two columns hold the real and the imaginary part of a pair of conjugate vectors.
        parts = new(len(a), a.shape[1:], a.dtype)
        _eig(values, parts, a, "V")
        is_first = values.imag[:, None] > 0
        is_second = values.imag[:, None] < 0
        vectors.real = np.where(is_second, np.roll(parts, 1, 2), parts)
        vectors.imag = np.where(is_first, np.roll(parts, -1, 2), np.where(is_second, -parts, 0))
    _orient(vectors.mT)
