import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, X, given, invertible
from tests.support.op_table.promotion import widened
from tests.support.op_table.rows import Op, bad, call


def added(x, a, b, beta=1, alpha=1):
    return alpha * (a @ b) + (beta * x if beta else 0)


def einsum(equation, *operands):
    """A plain sum of integers widens, as `sum` does."""
    result = np.einsum(equation, *operands)
    if len(operands) == 1 and np.ndim(result) == 0:
        return np.einsum(equation, operands[0].astype(widened(operands[0].dtype)))
    return result


def solve(a, b, left=True):
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    return solve(np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unitriangular else a, b, left)


def of_gram(function, x, **options):
    """`cholesky` is defined along Hermitian directions only."""
    return function(x @ x.conj().mT, **options)


def norm(x, ord=None, dim=None, keepdim=False):
    return np.linalg.norm(x, ord, dim, keepdim)


def matrix_norm(x, ord="fro", dim=(-2, -1), keepdim=False):
    return norm(x, ord, dim, keepdim)


PRODUCTS = [
    call(X(*a), X(*b))
    for a, b in (
        ((2, 3), (3, 2)),
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((2,), (2, 2, 3)),
        ((2, 2, 3), (3, 2)),
        ((2, 3), (2, 3, 1)),
        ((2, 1, 2, 2), (2, 2, 1)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
        ((0, 2, 2), (2, 2)),
    )
]
BAD_PRODUCTS = [
    bad(RuntimeError, X(2, 3), X(2, 3)),
    bad(RuntimeError, X(), X(2)),
    bad(RuntimeError, X(2, 2, 2), X(3, 2, 2)),
    bad(RuntimeError, X(2, 2), X(2, 2, dtype="float64")),
]
SQUARES = [call(invertible(3, 3)), call(invertible(2, 2, 2)), call(invertible(0, 0)), call(invertible(0, 2, 2))]
NOT_SQUARE = [bad(RuntimeError, X(2, 3)), bad(RuntimeError, X(2)), bad(RuntimeError, X(2, 2, dtype="int64"))]
SINGULAR = given([[1.0, 2.0], [2.0, 4.0]])

OPS = [
    Op("matmul", np.matmul, PRODUCTS, BAD_PRODUCTS, NUMBERS),
    Op("Tensor.__matmul__", np.matmul, PRODUCTS[:3], dtypes=NUMBERS, takes_out=False),
    Op("Tensor.__rmatmul__", lambda a, b: b @ a, PRODUCTS[:2], dtypes=NUMBERS, takes_out=False),
    Op("mm", np.matmul, [PRODUCTS[0], *PRODUCTS[7:9]], BAD_PRODUCTS, NUMBERS),
    Op(
        "bmm",
        np.matmul,
        [call(X(2, 2, 3), X(2, 3, 1)), call(X(0, 2, 2), X(0, 2, 2))],
        [*BAD_PRODUCTS, bad(RuntimeError, X(1, 2, 2), X(2, 2, 2))],
        NUMBERS,
    ),
    Op(
        "mv",
        np.matmul,
        [call(X(2, 3), X(3)), call(X(2, 0), X(0))],
        [BAD_PRODUCTS[0], bad(RuntimeError, X(2, 3), X(2))],
        NUMBERS,
    ),
    Op("dot", np.matmul, [call(X(3), X(3)), call(X(0), X(0))], [*BAD_PRODUCTS, bad(RuntimeError, X(2), X(3))], NUMBERS),
    Op("outer", np.outer, [call(X(2), X(3)), call(X(0), X(2))], BAD_PRODUCTS),
    Op(
        "addmm",
        added,
        [
            call(X(2, 2), X(2, 3), X(3, 2)),
            call(X(2), X(2, 1), X(1, 2), beta=2, alpha=3),
            call(X(), X(2, 0), X(0, 2)),
            call(X(2), X(1, 2), X(2, 2), beta=0),
            call(given([np.nan]), X(1, 2), X(2, 2), beta=0).only(FLOATS),
        ],
        [bad(RuntimeError, X(3), X(2, 2), X(2, 2)), bad(RuntimeError, X(2), X(2, 3), X(2, 2))],
        NUMBERS,
    ),
    Op(
        "baddbmm",
        added,
        [
            call(X(2, 1, 2), X(2, 1, 3), X(2, 3, 2)),
            call(X(2), X(2, 2, 1), X(2, 1, 2), beta=2, alpha=3),
            call(X(), X(0, 1, 2), X(0, 2, 1)),
        ],
        [bad(RuntimeError, X(3), X(1, 2, 2), X(1, 2, 2)), bad(RuntimeError, X(2), X(1, 2, 2), X(2, 2, 2))],
        NUMBERS,
    ),
    Op(
        "addbmm",
        lambda x, a, b, **factors: added(x, np.hstack(a), np.vstack(b), **factors),
        [call(X(1, 2), X(2, 1, 3), X(2, 3, 2)), call(X(2), X(2, 2, 1), X(2, 1, 2), beta=2, alpha=3)],
        [bad(RuntimeError, X(3), X(1, 2, 2), X(1, 2, 2)), bad(RuntimeError, X(2), X(1, 2, 2), X(2, 1, 2))],
        NUMBERS,
        takes_complex=True,
    ),
    Op(
        "addmv",
        added,
        [call(X(2), X(2, 3), X(3)), call(X(), X(2, 1), X(1), beta=2, alpha=3)],
        [bad(RuntimeError, X(3), X(2, 2), X(2))],
        NUMBERS,
        takes_complex=True,
    ),
    Op(
        "addr",
        lambda x, a, b, **factors: added(x, a[:, None], b[None], **factors).astype(x.dtype),
        [call(X(2, 3), X(2), X(3)), call(X(2), X(1), X(2), beta=2, alpha=3).only(NUMBERS)],
        [bad(RuntimeError, X(3), X(2), X(2))],
        takes_complex=True,
    ),
    Op("vdot", np.vdot, [call(X(3), X(3)), call(X(0), X(0))], BAD_PRODUCTS, NUMBERS, takes_complex=True),
    Op(
        "inner",
        np.inner,
        [call(X(2, 3), X(2, 1, 3)), call(X(3), X(3)), call(X(), X(2)), call(X(2, 0), X(0))],
        [bad(RuntimeError, X(2), X(3))],
        NUMBERS,
        takes_complex=True,
    ),
    Op(
        "kron",
        np.kron,
        [call(X(2, 2), X(1, 3)), call(X(2), X(2, 2)), call(X(), X()), call(X(0), X(2))],
        takes_complex=True,
    ),
    Op(
        "tensordot",
        np.tensordot,
        [
            call(X(2, 3, 2), X(3, 2)),
            call(X(2, 3), X(3, 2, 2), ([1, 0], [0, 2])),
            call(X(2), X(2), 0),
            call(X(2, 0), X(0, 2), 1),
        ],
        [bad(RuntimeError, X(2, 3), X(2, 3), 1), bad(RuntimeError, X(2), X(2), 2), bad(RuntimeError, X(2), X(2), -1)],
        NUMBERS,
    ),
    Op(
        "einsum",
        einsum,
        [
            call("ij,jk->ik", X(2, 3), X(3, 2)),
            call("ii", X(2, 2)),
            call("i->", given([100, 100], "int8")),
            call("iij->ji", X(2, 2, 3)),
            call("i,j", X(2), X(3)),
            call("...j,...j->...", X(2, 1, 3), X(2, 3)),
            call("ij,jk,k->i", X(2, 2), X(2, 3), X(3)),
            call(",->", X(), X()),
            call("ij,j->i", X(2, 0), X(0)),
        ],
        [
            bad(RuntimeError, "ij,j", X(2, 3), X(2)),
            bad(RuntimeError, "i", X(2, 2)),
            bad(TypeError, 3, X(2)),
            bad(RuntimeError, "i->j", X(2)),
            bad(RuntimeError, "i,i", X(2)),
            bad(RuntimeError, "i1", X(2, 2)),
            bad(RuntimeError, "ii", X(2, 3)),
        ],
        (*FLOATS, "int64"),
        takes_out=False,
    ),
    Op("linalg.inv", np.linalg.inv, SQUARES, [*NOT_SQUARE, bad(RuntimeError, SINGULAR)], FLOATS, takes_complex=True),
    Op(
        "linalg.det",
        np.linalg.det,
        [
            *SQUARES,
            call(given([[1.0, 2.0], [2.0, 4.0]], smooth=True)),
            call(given([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [0.0, 0.0, 0.0]], smooth=True)),
        ],
        NOT_SQUARE,
        FLOATS,
        takes_complex=True,
    ),
    Op("linalg.slogdet", np.linalg.slogdet, [*SQUARES, call(invertible(1, 1))], NOT_SQUARE, FLOATS, takes_complex=True),
    Op(
        "linalg.solve",
        solve,
        [
            call(invertible(3, 3), X(3, 2)),
            call(invertible(2, 2, 2), X(2)),
            call(invertible(3, 2, 2), X(3, 2)),
            call(invertible(2, 2), X(3, 2), left=False),
            call(invertible(2, 2), X(2, 2, 1)),
            call(invertible(2, 2), X(2, 0)),
        ],
        [
            bad(RuntimeError, X(2, 3), X(2)),
            bad(RuntimeError, X(2, 2), X(3)),
            bad(RuntimeError, SINGULAR, X(2)),
            bad(RuntimeError, X(2, 2), X(2, dtype="float64")),
        ],
        FLOATS,
        takes_complex=True,
    ),
    Op(
        "linalg.solve_triangular",
        solve_triangular,
        [
            call(invertible(3, 3), X(3, 2), upper=True),
            call(invertible(2, 2, 2), X(1, 2), upper=False, left=False),
            call(invertible(3, 3), X(3, 1), upper=False, unitriangular=True),
            call(invertible(0, 0), X(0, 2), upper=True),
        ],
        [bad(RuntimeError, X(2, 3), X(2, 1), upper=True), bad(RuntimeError, X(2, 2), X(3, 1), upper=True)],
        FLOATS,
        takes_complex=True,
    ),
    Op(
        "linalg.cholesky",
        lambda x, **options: of_gram(np.linalg.cholesky, x, **options),
        [*SQUARES, call(invertible(2, 2), upper=True)],
        [*(bad(RuntimeError, given([[each, 0.0], [0.0, 1.0]])) for each in (0.0, np.nan)), NOT_SQUARE[2]],
        FLOATS,
        takes_complex=True,
        through=of_gram,
    ),
    Op(
        "linalg.matrix_norm",
        matrix_norm,
        [
            *(call(X(2, 3), order) for order in ("fro", 1, -1, np.inf, -np.inf)),
            call(X(2, 2, 3), 1, (2, 0), True),
            call(X(0, 2)),
            call(X(3, 1), 2),
            call(X(2, 1, 3), "nuc"),
            call(X(2, 3), 2),
            call(X(3, 2), -2),
            call(X(2, 2, 3), "nuc", (2, 0), True),
        ],
        [
            bad(RuntimeError, X(2)),
            bad(RuntimeError, X(2, 2), 3),
            bad(RuntimeError, X(2, 2), 1, (0, 0)),
        ],
        FLOATS,
        takes_complex=True,
    ),
    Op(
        "dist",
        lambda a, b, p=2: np.linalg.norm(np.ravel(a - b), p),
        [call(X(2, 3), X(3)), call(X(3), X(3), 1)],
        [bad(RuntimeError, X(2), X(3))],
        FLOATS,
        takes_out=False,
    ),
    Op(
        "cdist",
        lambda a, b, p=2: np.linalg.norm(a[..., None, :] - b[..., None, :, :], p, -1),
        [call(X(2, 3), X(3, 3)), call(X(2, 1, 2), X(2, 2), 1), call(X(0, 2), X(2, 2))],
        [
            bad(RuntimeError, X(2), X(2, 2)),
            bad(RuntimeError, X(2, 1), X(2, 2)),
            bad(RuntimeError, X(2, 2), X(2, 2), -1),
        ],
        FLOATS,
        takes_out=False,
    ),
    Op(
        "cross",
        lambda a, b, dim=None: np.cross(a, b, axis=a.shape.index(3) if dim is None else dim),
        [call(X(3), X(3)), call(X(3, 3), X(3, 3)), call(X(3, 3), X(1, 3), -1)],
        [bad(RuntimeError, X(2), X(2)), bad(RuntimeError, X(2, 3), X(2, 1)), bad(RuntimeError, X(2, 3), X(3))],
        NUMBERS,
    ),
    Op(
        "cartesian_prod",
        lambda *xs: np.stack([x.ravel() for x in np.meshgrid(*xs, indexing="ij")], 1) if len(xs) > 1 else xs[0],
        [call(X(2), X(3)), call(X(2), X(1), X(2)), call(X(2)), call(X(0), X(2))],
        [bad(RuntimeError, X(2, 2), X(2))],
        takes_out=False,
    ),
    Op(
        "linalg.norm",
        norm,
        [call(X(2, 2, 2)), call(X(3), 1), call(X(2, 3), np.inf), call(X(2, 3), 3, 1, True), call(X()), call(X(0))],
        [bad(RuntimeError, X(2, 2, 2), 1), bad(RuntimeError, X(2), "fro")],
        FLOATS,
        takes_complex=True,
    ),
]
