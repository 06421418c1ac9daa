"""Linear algebra, with the signatures of `torch.linalg`."""

from numtensor.base.missing import explain_missing as _explain_missing
from numtensor.errors import LinAlgError
from numtensor.operations.products import matmul
from numtensor.operations.solvers import cholesky, det, inv, norm, slogdet, solve, solve_triangular
from numtensor.operations.statistics import matrix_norm, vector_norm

globals()["__getattr__"] = _explain_missing(__name__)

__all__ = [
    "LinAlgError", "cholesky", "det", "inv", "matmul", "matrix_norm", "norm", "slogdet", "solve", "solve_triangular",
    "vector_norm",
]  # fmt: skip
