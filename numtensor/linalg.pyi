# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Linear algebra, with the signatures of `torch.linalg`."""

import builtins
from collections.abc import Sequence
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Operand
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims
from numtensor.operations.linalg.results import CholeskyAndInfo
from numtensor.operations.linalg.results import Eigenpairs
from numtensor.operations.linalg.results import InverseAndInfo
from numtensor.operations.linalg.results import LdlAndInfo
from numtensor.operations.linalg.results import LdlAndPivots
from numtensor.operations.linalg.results import LeastSquares
from numtensor.operations.linalg.results import LuAndInfo
from numtensor.operations.linalg.results import LuAndPivots
from numtensor.operations.linalg.results import LuFactors
from numtensor.operations.linalg.results import QrFactors
from numtensor.operations.linalg.results import SolutionAndInfo
from numtensor.operations.linalg.results import SvdFactors
from numtensor.operations.solvers import SignAndLog
from typing import overload

from numtensor.base.namespaces import publish
from numtensor.errors import LinAlgError
from numtensor.kernels.cpu.matrices import plans
from numtensor.operations.declaring.declaration import ops_in

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The Cholesky factor of a symmetric or Hermitian positive definite A: the lower triangular L with L @ L.mH = A.

    With `upper`, it returns L.mH.
    """
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> CholeskyAndInfo:
    """`cholesky`, with the size of the first leading block that is not positive definite as `info`, or 0.

    From that row on, the lower factor is NaN.
    """
def cond(A: Tensor, p: float | str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The condition number, `matrix_norm(A, p) * matrix_norm(inv(A), p)`. It is infinite for a singular matrix.

    By default it is the largest singular value over the smallest, for which A need not be square.
    """
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The cross products of the vectors along `dim`, which has size 3."""
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices, too; for large ones `slogdet` is faster."""
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`numtensor.diagonal`, by default of the last two dims. It is a view."""
def eig(A: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> Eigenpairs:
    """The eigenvalues of a square matrix, in no set order, and unit eigenvectors as columns. Both are complex."""
def eigh(A: Tensor, UPLO: str = 'L', *, out: Tensor | Sequence[Tensor] | None = None) -> Eigenpairs:
    """The ascending eigenvalues of a symmetric or Hermitian matrix, and its eigenvectors as columns.

    It reads the lower triangle, or with `UPLO="U"` the upper one. The largest entry of each vector is positive.
    """
def eigvals(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of `eig`."""
def eigvalsh(A: Tensor, UPLO: str = 'L', *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
def householder_product(A: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The first n columns of the product of the reflections I - tau[i] * v @ v.mH, such as `geqrf` gives.

    The vector v of reflection i has zeros above row i, a 1 there, and column i of A below. A must not be wide.
    """
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse."""
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> InverseAndInfo:
    """`inv`, with the `info` of `lu_factor_ex`. The inverse of a singular matrix is NaN."""
def ldl_factor(A: Tensor, *, hermitian: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> LdlAndPivots:
    """LAPACK's factors of a symmetric or Hermitian matrix that need not be definite, for `ldl_solve`.

    It reads the lower triangle. The factors have no derivatives.
    """
def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> LdlAndInfo:
    """`ldl_factor`, with the place of the first pivot that is 0 as `info`. It counts from 1, and is 0 for none."""
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve`, from the results of `ldl_factor`. It has derivatives by B."""
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None, out: Tensor | Sequence[Tensor] | None = None) -> LeastSquares:
    """The shortest X among those that minimise the norm of A @ X - B, as `pinv(A, rcond) @ B` but more accurately.

    All drivers use the singular values, and so take any rank. As in PyTorch, the driver decides which other results are
    not empty: `rank` with any but "gels", `singular_values` with "gelsd" and "gelss", and for a tall A the `residuals`,
    which are sums of squares, with any but the default "gelsy".
    """
def lu(A: Tensor, *, pivot: bool = True, out: Tensor | Sequence[Tensor] | None = None) -> LuFactors:
    """A permutation P, a lower triangular L with ones on its diagonal and an upper triangular U, with A = P @ L @ U.

    With `pivot=False` no rows are exchanged and P is empty. That is unstable for most matrices.
    """
def lu_factor(A: Tensor, *, pivot: bool = True, out: Tensor | Sequence[Tensor] | None = None) -> LuAndPivots:
    """The factors of `lu` in one matrix, and LAPACK's pivots, for `lu_solve`. It raises if U's diagonal holds a 0."""
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> LuAndInfo:
    """`lu_factor`, with the place of the first 0 on U's diagonal as `info`. It counts from 1, and is 0 for none."""
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve`, from the results of `lu_factor`. With `adjoint`, the system has A.mH in place of A."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """input @ other. Leading dims broadcast, and a vector counts as a row on the left and a column on the right."""
def matrix_exp(A: Tensor) -> Tensor:
    """The matrix exponential, I + A + A @ A / 2 + ... It is NaN for a matrix that holds NaN or infinity."""
def matrix_norm(A: Tensor, ord: float | str = 'fro', dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: bool = ...) -> Tensor:
    """The Frobenius norm, or the largest or smallest sum of a column (ord 1, -1) or a row (inf, -inf).

    With ord 2, -2 and "nuc" it is the largest singular value, the smallest, and their sum.
    """
def matrix_power(A: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """The product of `n` copies of A, or for a negative `n` of its inverse."""
def matrix_rank(A: Tensor, tol: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None, rtol: Operand | None = None, out: Tensor | None = None) -> Tensor:
    """The count of singular values above both `atol` and `rtol` times the largest.

    Unless `atol` is positive, `rtol` is by default max(m, n) times the dtype's `eps`. `tol` is `atol` with no `rtol`.
    With `hermitian`, only the lower triangle is read.
    """
def multi_dot(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The product of two or more matrices, in the cheapest order. The first and last may be vectors."""
def norm(input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: bool = ...) -> Tensor:
    """`matrix_norm` over two dims, `vector_norm` over one; with neither `ord` nor `dim`, the 2-norm of everything."""
def pinv(A: Tensor, rcond: Operand | None = None, hermitian: bool = False, *, atol: Operand | None = None, rtol: Operand | None = None, out: Tensor | None = None) -> Tensor:
    """The Moore-Penrose pseudoinverse. Singular values that `matrix_rank` would not count are taken for 0.

    `rcond` is another name for `rtol`. The derivatives are those at that rank, and hold where singular values repeat.
    With `hermitian`, it is that of the Hermitian matrix with the lower triangle of A.
    """
def qr(A: Tensor, mode: str = 'reduced', *, out: Tensor | Sequence[Tensor] | None = None) -> QrFactors:
    """Q with orthonormal columns and an upper triangular R, such that A = Q @ R.

    Q has min(m, n) columns. In the mode "complete" it is square, and in the mode "r" it is empty.
    """
def slogdet(A: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> SignAndLog:
    """The sign of the determinant, and the logarithm of its absolute value. A complex sign has the modulus 1."""
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The solution X of A @ X = B, or with `left=False` of X @ A = B.

    B is treated as one or more vectors if it has one dim, or the shape `A.shape[:-1]`.
    """
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> SolutionAndInfo:
    """`solve`, with the `info` of `lu_factor_ex`. The solution of a singular system is NaN."""
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve` by substitution. It reads one triangle of A, and with `unitriangular` takes its diagonal as ones."""
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Tensor | Sequence[Tensor] | None = None) -> SvdFactors:
    """U, the descending singular values S, and Vh, such that A = U[..., :k] * S @ Vh[..., :k, :] for k = min(m, n).

    With `full_matrices`, U and Vh are square. Without it they have only those k columns and rows, which is quicker.
    `driver` has no effect.
    """
def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values, descending. `driver` has no effect."""
def tensorinv(A: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    """The inverse for `tensordot`: A counts as a square matrix whose rows are its first `ind` dims."""
def tensorsolve(A: Tensor, B: Tensor, dims: Dims = None, *, out: Tensor | None = None) -> Tensor:
    """X such that tensordot(A, X, X.ndim) = B. First the `dims` of A are moved to its end."""
def vander(x: Tensor, N: int | None = None) -> Tensor:
    """The powers 0 to N - 1 of each element, along a new last dim. By default N is the length of the last dim of x."""
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The sum of conj(x) * y along `dim`, after broadcasting."""
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: bool = ...) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `dim`, or its limit for 0 and the infinities, without overflow on the way.

    At 0 the derivative is 0, and the second derivative is NaN.
    """
