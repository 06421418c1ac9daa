"""Factorisations that take a fixed number of steps, and solutions by them. A NaN in a matrix spreads to its results.

Each routine takes stacks with one leading dim: its result or the factors that are packed in it, and then its operands.
With `checks` it raises a Failure for a matrix that has no answer, and without it that answer is NaN.
"""

from __future__ import annotations

import numpy as np

from numtensor.kernels.cpu.matrices import spectral
from numtensor.kernels.cpu.matrices.lapack import Array, Scratch, by_columns, call, new, require

SINGULAR = "the matrix is singular, so the system has no unique solution; lstsq and pinv take such a matrix"
_INFO = Scratch(np.dtype(np.int32), 1)  # where the factors say as much


def _diagonals(a: Array) -> Array:
    return a.diagonal(0, 1, 2)


def lu(factors: Array, pivots: Array, a: Array, exchanges_rows: bool = True, checks: bool = False) -> None:
    count, rows, columns = a.shape
    factors[...] = a
    if exchanges_rows:
        exchanges = new(count, pivots.shape[1:], np.int32)
        call("getrf", rows, columns, factors, rows, exchanges, _INFO)
        pivots[...] = exchanges
    else:
        _eliminate_in_order(factors)
        pivots[...] = np.arange(1, pivots.shape[1] + 1)
    if checks:
        require(_diagonals(factors) != 0, "a pivot is 0, so no system can be solved by these factors; see lu_factor_ex")


def _eliminate_in_order(a: Array) -> None:
    """LAPACK has no LU without exchanges. Below a pivot that is 0, anything but 0 becomes infinite."""
    for k in range(min(a.shape[1:])):
        below = a[:, k + 1 :, k, None]
        np.divide(below, a[:, k, k, None, None], out=below, where=below != 0)
        a[:, k + 1 :, k + 1 :] -= below * a[:, k, None, k + 1 :]


def solve(out: Array, factors: Array, pivots: Array, b: Array | None, is_transposed: bool, checks: bool) -> None:
    """With no `b`, the inverse."""
    _, n, columns = out.shape
    is_regular = _diagonals(factors) != 0
    if checks:
        require(is_regular, SINGULAR)
    x = by_columns(np.broadcast_to(np.eye(n, dtype=out.dtype), out.shape) if b is None else b)
    exchanges = pivots.real.astype(np.int32, order="C")
    call("getrs", "T" if is_transposed else "N", n, columns, factors, n, exchanges, x, n, _INFO)
    out[...] = x
    if not checks:
        out[~is_regular.all(1)] = np.nan


def solve_triangular(out: Array, a: Array, b: Array, upper: bool, unit: bool) -> None:
    count, n, columns = out.shape
    x = by_columns(b)
    info = new(count, (1,), np.int32)
    # LAPACK sees a matrix that is stored by rows as its transpose.
    is_by_rows = a.strides[1:] == (n * a.itemsize, a.itemsize)
    if not is_by_rows and a.strides[1:] != (a.itemsize, n * a.itemsize):
        a = by_columns(a)
    modes = "U" if upper != is_by_rows else "L", "T" if is_by_rows else "N", "U" if unit else "N"
    call("trtrs", *modes, n, columns, a, n, x, n, info)
    require(info == 0, "the diagonal holds a 0, so the system has no unique solution")
    out[...] = x


def cholesky(out: Array, a: Array, checks: bool) -> None:
    """Without `checks`, the rows are NaN from the first whose leading minor is not positive."""
    count, n, _ = a.shape
    out[...] = a
    info = new(count, (1,), np.int32)
    call("potrf", "U", n, out, n, info)  # stored by rows, LAPACK's U is our L
    # Some builds of LAPACK let a NaN pass for a positive pivot.
    has_failed = np.isnan(_diagonals(out)) | (info == np.arange(1, n + 1))
    if checks:
        remedy = "add a small multiple of the identity"
        require(~has_failed, f"the matrix holds NaN or is not positive definite; {remedy}")
    elif has_failed.any():
        out[np.logical_or.accumulate(has_failed, 1)] = np.nan
    np.copyto(out, 0, where=~np.tri(n, dtype=bool))


def _by_place(rows: Array) -> Array:
    """With the stack as the last dim, since NumPy is slow to reduce many short rows."""
    return np.ascontiguousarray(rows.T)


def _exchange_sign(pivots: Array) -> Array:
    is_exchanged = _by_place(pivots) != np.arange(1, pivots.shape[1] + 1, dtype=pivots.real.dtype)[:, None]
    return 1 - 2 * np.logical_xor.reduce(is_exchanged, 0).astype(np.int8)


def det_sign(out: Array, factors: Array, pivots: Array) -> None:
    out[...] = _exchange_sign(pivots) * np.sign(_by_place(_diagonals(factors))).prod(0) + 0.0  # never -0


def log_abs_det(out: Array, factors: Array, pivots: Array) -> None:
    out[...] = np.log(np.abs(_by_place(_diagonals(factors))), dtype=np.float64).sum(0)


def det(out: Array, factors: Array, pivots: Array) -> None:
    wide = np.result_type(factors.dtype, np.float64)
    try:
        with np.errstate(over="raise", under="raise"):
            product = _by_place(_diagonals(factors)).astype(wide, copy=False).prod(0)
    except FloatingPointError:  # perhaps only a partial product left the range
        diagonals = _diagonals(factors).astype(wide)
        product = np.sign(diagonals).prod(1) * np.exp(np.log(np.abs(diagonals)).sum(1))
    out[...] = _exchange_sign(pivots) * product + 0.0


def cofactors(out: Array, a: Array, determinant: Array, inverse: Array) -> None:
    """det(a) * inv(a).mT. Where one of those fails, its limit, through the singular values."""
    out[...] = determinant[:, None, None] * inverse.mT
    has_failed = np.abs(determinant) < np.finfo(a.dtype).tiny
    if not has_failed.any() and np.isfinite(out).all():
        return
    has_failed |= ~np.isfinite(out).all((1, 2))
    has_failed &= np.isfinite(a).all((1, 2))
    a = a[has_failed].astype(np.result_type(a.dtype, np.float64))
    if not len(a):
        return
    count, n, _ = a.shape
    values, u, vh, factors = (new(count, shape, a.dtype) for shape in ((n,), (n, n), (n, n), (n, n)))
    pivots = np.empty_like(values)
    spectral.svd(values, u, vh, a)
    lu(factors, pivots, np.einsum("bik,bkj->bij", u, vh))
    sign = np.empty(count, a.dtype)
    det_sign(sign, factors, pivots)
    others = np.where(np.eye(n, dtype=bool), 1, values.real[:, None]).prod(2)
    out[has_failed] = np.einsum("bik,bkj->bij", u.conj() * (sign[:, None] * others)[:, None], vh.conj())


def row_order(out: Array, pivots: Array) -> None:
    """For each row of L @ U, the row of the matrix that it is. Both are one column."""
    rows = out.shape[1]
    require((pivots >= 1) & (pivots <= rows), f"a pivot is not between 1 and {rows}; pass those from lu_factor")
    order = by_columns(np.broadcast_to(np.arange(rows, dtype=np.float64)[:, None], out.shape))
    if pivots.size:
        call("laswp", 1, order, rows, 1, pivots.shape[1], by_columns(pivots.astype(np.int32)), 1)
    out[...] = order


def geqrf(reflectors: Array, scales: Array, a: Array) -> None:
    _, rows, columns = a.shape
    reflectors[...] = a
    call("geqrf", rows, columns, reflectors, rows, scales, Scratch(a.dtype), _INFO)


def qr(r: Array, q: Array, a: Array) -> None:
    count, rows, columns = a.shape
    least = min(rows, columns)
    reflectors = new(count, (rows, columns), a.dtype)
    scales = new(count, (least,), a.dtype)
    geqrf(reflectors, scales, a)
    r[...] = reflectors[:, :least]
    np.copyto(r, 0, where=np.tri(least, columns, -1, dtype=bool))
    if q.size:
        q[..., :least] = reflectors[..., :least]
        call("orgqr", rows, q.shape[2], least, q, rows, scales, Scratch(a.dtype), _INFO)


def _ldl_name(step: str, a: Array, is_hermitian: bool) -> str:
    return f"he{step}" if is_hermitian and a.dtype.kind == "c" else f"sy{step}"


def ldl(factors: Array, pivots: Array, a: Array, is_hermitian: bool, checks: bool) -> None:
    count, n, _ = a.shape
    factors[...] = np.tril(a)
    exchanges = new(count, (n,), np.int32)
    info = new(count, (1,), np.int32)
    call(_ldl_name("trf", a, is_hermitian), "L", n, factors, n, exchanges, Scratch(a.dtype), info)
    pivots[...] = exchanges
    if checks:
        require(info == 0, "a pivot is 0, so no system can be solved by these factors; see ldl_factor_ex")


def ldl_solve(out: Array, factors: Array, b: Array, pivots: Array, is_hermitian: bool) -> None:
    _, n, columns = out.shape
    pivots = pivots[..., 0]
    # LAPACK trusts the pivots. A block of two rows has the same negative one twice.
    is_negative = pivots < 0
    starts_block = is_negative & (is_negative.cumsum(1) % 2 == 1)
    following = np.concatenate([pivots[:, 1:], np.zeros_like(pivots[:, :1])], 1)
    is_valid = (pivots != 0) & (pivots >= -n) & (pivots <= n) & (~starts_block | (following == pivots))
    require(is_valid, "the pivots are not those of an LDL factorisation; pass those from ldl_factor")
    require(is_negative | (_diagonals(factors) != 0), SINGULAR)
    x = by_columns(b)
    exchanges = pivots.astype(np.int32, order="C")
    call(_ldl_name("trs", x, is_hermitian), "L", n, columns, by_columns(factors), n, exchanges, x, n, _INFO)
    out[...] = x
