"""Eigenvalues and singular values, and what is computed from them: ranks, pseudoinverses and least squares."""

from __future__ import annotations

import math
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.operations.arguments.dims import as_flag
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.linalg.factorisations import inv_ex
from numtensor.operations.linalg.results import Eigenpairs, LeastSquares, SvdFactors
from numtensor.operations.solvers import holds_vectors, matrices, require_same_dtype, square
from numtensor.operations.statistics import matrix_norm
from numtensor.operations.views import broadcast_shapes
from numtensor.primitives.complex import conjugate, times_conjugate
from numtensor.primitives.copies import clone, full
from numtensor.primitives.decompositions import functions
from numtensor.primitives.decompositions.packed import as_column, as_row, columns, side_by_side
from numtensor.primitives.decompositions.spectral import EIG, EIGH, SVD, Spectrum, constant_values, decompose
from numtensor.primitives.decompositions.triangular import QR
from numtensor.primitives.linalg import matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import real_part
from numtensor.primitives.solvers import adjoint, for_each_matrix, lower_half
from numtensor.primitives.views import detach, expand, swap


def _values(spectrum: Spectrum, a: Tensor) -> Tensor:
    return decompose(spectrum, a, True)[0] if has_derivatives(a) else constant_values(spectrum, a)


def _eigenpairs(spectrum: Spectrum, a: Tensor) -> Eigenpairs:
    values, vectors = decompose(spectrum, a, has_derivatives(a))
    return Eigenpairs(values, clone(vectors))


def _by_lower_triangle(A: Tensor, UPLO: str) -> Tensor:
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    return square(A) if UPLO in "Ll" else adjoint(square(A))


@op("linalg", out=True)
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The ascending eigenvalues of a symmetric or Hermitian matrix, and its eigenvectors as columns.

    It reads the lower triangle, or with `UPLO="U"` the upper one. The largest entry of each vector is positive.

    >>> import numtensor as torch
    >>> torch.linalg.eigh(torch.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
    tensor([1., 3.])
    """
    return _eigenpairs(EIGH, _by_lower_triangle(A, UPLO))


@op("linalg", out=True)
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return _values(EIGH, _by_lower_triangle(A, UPLO))


@op("linalg", out=True)
def eig(A: Tensor) -> Eigenpairs:
    """The eigenvalues of a square matrix, in no set order, and unit eigenvectors as columns. Both are complex."""
    return _eigenpairs(EIG, square(A))


@op("linalg", out=True)
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return _values(EIG, square(A))


def _is_wide(a: Tensor) -> bool:
    return a._layout.shape[-2] < a._layout.shape[-1]


def _refuse_driver(driver: str | None) -> None:
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        raise RuntimeError(f"driver must be None, 'gesvd', 'gesvdj' or 'gesvda', not {driver!r}")


@op("linalg", out=True)
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SvdFactors:
    """U, the descending singular values S, and Vh, such that A = U[..., :k] * S @ Vh[..., :k, :] for k = min(m, n).

    With `full_matrices`, U and Vh are square. Without it they have only those k columns and rows, which is quicker.
    `driver` has no effect.
    """
    _refuse_driver(driver)
    is_full = as_flag("full_matrices", full_matrices)
    tall = swap(A) if _is_wide(matrices(A)) else A
    values, u, vh = decompose(SVD, tall, has_derivatives(tall))
    m, n = tall._layout.shape[-2:]
    if is_full and m > n:
        basis = QR.unpacked(apply1(QR, u, (m,)), u._layout, (m,))[1]
        u = side_by_side(u, columns(basis, n, m))
    if tall is not A:
        u, vh = swap(vh), swap(u)
    return SvdFactors(clone(u), values, clone(vh))


@op("linalg", out=True)
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending. `driver` has no effect."""
    _refuse_driver(driver)
    return _values(SVD, swap(A) if _is_wide(matrices(A)) else A)


def _tolerance(what: str, value: Any) -> Operand:
    found = as_operand(value)
    if isinstance(found, complex) or (isinstance(found, Tensor) and found._layout.dtype.is_complex):
        raise RuntimeError(f"{what} must be real, not complex")
    return detach(found).unsqueeze(-1) if isinstance(found, Tensor) else found


def _above_tolerance(values: Tensor, a: Tensor, atol: Operand | None, rtol: Operand | None) -> Tensor:
    """Which of the singular values of `a` count towards its rank. They may come in any order."""
    absolute = 0 if atol is None else _tolerance("atol", atol)
    if rtol is None:
        rounding = dtypes.finfo(values._layout.dtype).eps * max(a._layout.shape[-2:])
        relative = (absolute <= 0) * rounding
    else:
        relative = _tolerance("rtol", rtol)
    if not values._layout.numel:  # no tolerance has anything to decide, whatever its shape
        return values > 0
    return (values > absolute) & (values > values.amax(-1, True) * relative)


@op("linalg", out=True)
def matrix_rank(
    A: Tensor, tol: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:  # fmt: skip
    """The count of singular values above both `atol` and `rtol` times the largest.

    Unless `atol` is positive, `rtol` is by default max(m, n) times the dtype's `eps`. `tol` is `atol` with no `rtol`.
    With `hermitian`, only the lower triangle is read.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError("give either tol, or atol and rtol")
        atol, rtol = tol, 0
    a = detach(matrices(A))
    values = eigvalsh(a).abs() if as_flag("hermitian", hermitian) else svdvals(a)
    return _above_tolerance(values, a, atol, rtol).sum(-1)


def _constant_factors(tall: Tensor, is_hermitian: bool) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and Vh, with S in any order."""
    if not is_hermitian:
        values, u, vh = decompose(SVD, detach(tall), False)
        return u, values, vh
    values, v = decompose(EIGH, detach(square(tall)), False)
    return where(as_row(values) < 0, -v, v), values.abs(), adjoint(v)


def _as_hermitian(a: Tensor) -> Tensor:
    """The matrix that the lower triangle stands for. Its derivatives pass to all of `a`, as those of `eigh` do."""
    fixed = detach(a)
    half = lower_half(fixed)
    return half + adjoint(half) + (a - fixed)


@op("linalg", out=True)
def pinv(
    A: Tensor, rcond: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:  # fmt: skip
    """The Moore-Penrose pseudoinverse. Singular values that `matrix_rank` would not count are taken for 0.

    `rcond` is another name for `rtol`. The derivatives are those at that rank, and hold where singular values repeat.
    With `hermitian`, it is that of the Hermitian matrix with the lower triangle of A.
    """
    if rcond is not None:
        if rtol is not None:
            raise TypeError("give either rcond or rtol")
        rtol = rcond
    if matrices(A)._layout.numel:  # tolerances broadcast with the batch, and may widen it
        batch = broadcast_shapes(A.shape[:-2], *(each.shape for each in (atol, rtol) if isinstance(each, Tensor)))
        A = A if batch == A.shape[:-2] else expand(A, (*batch, *A.shape[-2:]))
    tall = swap(A) if _is_wide(A) else A
    u, values, vh = _constant_factors(tall, as_flag("hermitian", hermitian))
    is_kept = expand(_above_tolerance(values, A, atol, rtol), values._layout.shape)
    source = (_as_hermitian(A) if hermitian else tall) if has_derivatives(A) else None
    x = functions.pseudoinverse(source, u, values, vh, is_kept)
    return x if tall is A else swap(x)


@op("linalg", out=True)
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The shortest X among those that minimise the norm of A @ X - B, as `pinv(A, rcond) @ B` but more accurately.

    All drivers use the singular values, and so take any rank. As in PyTorch, the driver decides which other results are
    not empty: `rank` with any but "gels", `singular_values` with "gelsd" and "gelss", and for a tall A the `residuals`,
    which are sums of squares, with any but the default "gelsy".
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    is_vector = holds_vectors(require_rank("B", B, 1), matrices(A))
    sides = as_column(B) if is_vector else B
    require_same_dtype(A, B)
    m, n = A._layout.shape[-2:]
    if sides._layout.shape[-2] != m:
        raise RuntimeError(f"A and B must have as many rows, unlike {A._layout} and {B._layout}")
    tall = swap(A) if m < n else A
    u, values, vh = _constant_factors(tall, False)
    if driver == "gels" or (rcond is not None and _tolerance("rcond", rcond) < 0):
        rcond = dtypes.finfo(values._layout.dtype).eps
    is_kept = _above_tolerance(values, A, None, rcond)
    # The factors are applied in turn. Their product would leave a residual that grows with the condition number.
    first, last = (conjugate(vh), conjugate(u)) if m < n else (adjoint(u), adjoint(vh))
    x = matmul(last, as_column(functions.kept_reciprocals(values, is_kept)) * matmul(first, sides))
    if has_derivatives(A):
        inverse = functions.pseudoinverse(tall, u, values, vh, is_kept)
        change = inverse - detach(inverse)  # 0, with the pseudoinverse's derivatives
        x = x + matmul(swap(change) if m < n else change, sides)

    def nothing(element: dtypes.dtype = values._layout.dtype) -> Tensor:
        return full(values._layout.resized((0,), element), 0)

    residuals = nothing()
    if m > n and driver not in (None, "gelsy"):
        misses = matmul(A, x) - sides
        residuals = real_part(times_conjugate(misses, misses)).sum(-2)
    rank = nothing(dtypes.int64) if driver == "gels" else is_kept.sum(-1)
    if driver not in ("gelsd", "gelss"):
        values = nothing()
    elif has_derivatives(A):
        values = svdvals(A)
    return LeastSquares(x.squeeze(-1) if is_vector else x, residuals, rank, values)


@op("linalg", out=True)
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number, `matrix_norm(A, p) * matrix_norm(inv(A), p)`. It is infinite for a singular matrix.

    By default it is the largest singular value over the smallest, for which A need not be square.
    """
    if p is None or (not isinstance(p, str) and p in (2, -2)):
        values = svdvals(A)
        if not values._layout.shape[-1]:
            return values.sum(-1)
        largest, least = values[..., 0], values[..., -1]
        return where(largest == 0, 0, least / largest) if p == -2 else where(least == 0, math.inf, largest / least)
    inverse, info = inv_ex(A)
    if not A._layout.shape[-1]:
        return matrix_norm(A, p if isinstance(p, str) else abs(p))
    is_singular = info != 0
    return where(
        is_singular, math.inf, matrix_norm(A, p) * matrix_norm(where(for_each_matrix(is_singular), 0, inverse), p)
    )
