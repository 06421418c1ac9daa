"""The rows of `linalg` that load on first use, and of their older spellings."""

import functools
from functools import partial

import numpy as np
import scipy.linalg

import numtensor.linalg  # noqa: F401  (so that its primitives exist when tests list all primitives)
from tests.support.op_table.linalg import NOT_SQUARE, SINGULAR, of_gram, solve, solve_triangular
from tests.support.op_table.operands import COMPLEX, FLOATS, NUMBERS, Operand, X, given, invertible
from tests.support.op_table.random import between
from tests.support.op_table.rows import Op, bad, call

row = partial(Op, dtypes=FLOATS, takes_complex=True)


def spread(*shape):
    """With eigenvalues and singular values that are far from each other and from 0."""

    def draw(rng, dtype):
        values = rng.uniform(-0.3, 0.3, shape) + np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1)
        return values + 1j * rng.uniform(-0.3, 0.3, shape) if dtype in COMPLEX else values

    return Operand(draw, f"spread{list(shape)}")


def own_signs(*args, **kwargs):
    return call(*args, **kwargs).unlike_pytorch("the sign or phase of each vector is free")


def adjoint(a):
    return a.conj().mT


def leading_phases(vectors):
    """Those that make the largest entry of each column positive. No sample has a second that is nearly as large."""
    if not vectors.size:
        return 1
    return np.sign(np.take_along_axis(vectors, abs(vectors).argmax(-2, keepdims=True), -2)).conj()


def of_hermitian(function, x, *args, **options):
    """These are defined along Hermitian directions only."""
    return function(x + adjoint(x), *args, **options)


def eigh(a, UPLO="L"):
    values, vectors = np.linalg.eigh(a, UPLO)
    return values, vectors * leading_phases(vectors)


def eig(a):
    values, vectors = (each.astype(np.result_type(a, np.complex64)) for each in np.linalg.eig(a))
    return values, vectors * leading_phases(vectors)


def svd(a, full_matrices=True):
    if a.shape[-2] < a.shape[-1]:
        u, values, vh = svd(a.mT, full_matrices)
        return vh.mT, values, u.mT
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    phases = leading_phases(adjoint(vh))
    u = u * phases
    if full_matrices:
        u = np.concatenate([u, np.linalg.qr(u, "complete").Q[..., a.shape[-1] :]], -1)
    return u, values, adjoint(adjoint(vh) * phases)


def old_svd(a, some=True, compute_uv=True):
    u, values, vh = svd(a, not (some and compute_uv))
    return (u, values, adjoint(vh)) if compute_uv else (0 * u, values, 0 * vh)


def pinv(a, rtol=1e-5, hermitian=False):
    return np.linalg.pinv(a, rtol, hermitian)


def lstsq(a, b, rcond=None, driver=None):
    values = np.linalg.svdvals(a)
    nothing = np.zeros(0, values.dtype)
    x = pinv(a, rcond or 1e-5) @ b
    rank = np.linalg.matrix_rank(a, rtol=rcond)
    return (x, (abs(a @ x - b) ** 2).sum(-2), rank, values) if driver else (x, nothing, rank, nothing)


def qr(a, mode="reduced"):
    return (np.zeros(0, a.dtype), np.linalg.qr(a, "r")) if mode == "r" else np.linalg.qr(a, mode)


def for_each(function, *stacks):
    """For SciPy's functions, which take one matrix and give several results."""
    if stacks[0].ndim == 2:
        return function(*stacks)
    return tuple(np.stack(each) for each in zip(*(for_each(function, *arrays) for arrays in zip(*stacks))))


def lu(a):
    return tuple(each.astype(a.dtype) for each in for_each(scipy.linalg.lu, a))


def lu_factor(a):
    factors, pivots = for_each(scipy.linalg.lu_factor, a)
    return factors, pivots + np.int32(1)


def with_info(reference):
    def with_zeros(a, *args, **options):
        results = reference(a, *args, **options)
        return *(results if isinstance(results, tuple) else [results]), np.zeros(a.shape[:-2], np.int32)

    return with_zeros


def lu_unpack(factors, pivots):
    m, n = factors.shape
    order = np.arange(m)
    for place, other in enumerate(pivots - 1):
        order[[place, other]] = order[[other, place]]
    eye = np.eye(m, dtype=factors.dtype)
    return eye[order].T, np.tril(factors[:, :m], -1) + eye[:, :n], np.triu(factors[:n])


def lu_solve(factors, pivots, b, left=True, adjoint=False):
    a = functools.reduce(np.matmul, lu_unpack(factors, pivots))
    return solve(a.conj().T if adjoint else a, b, left)


def ldl_factor(a, hermitian=False):
    name = "hetrf" if hermitian and a.dtype.kind == "c" else "sytrf"
    factors, pivots, _ = scipy.linalg.get_lapack_funcs(name, [a])(a, lower=True)
    return np.tril(factors), pivots


def of_constant(function, a, *args, **options):
    """LDL factors have no derivatives."""
    return function(a.detach(), *args, **options)


def ldl_solve(factors, pivots, b):
    """For pivots that exchange no rows."""
    lower = np.tril(factors, -1) + np.eye(len(factors), dtype=factors.dtype)
    return solve(lower * np.diag(factors) @ lower.T, b)


def geqrf(a):
    transposed, scales = np.linalg.qr(a, "raw")
    return transposed.mT, scales


def reflections(a, tau):
    eye = np.eye(len(a), dtype=a.dtype)
    vectors = np.tril(a, -1) + eye[:, : a.shape[1]]
    return functools.reduce(np.matmul, [eye - scale * np.outer(v, v.conj()) for scale, v in zip(tau, vectors.T)], eye)


def householder_product(a, tau):
    return reflections(a, tau)[:, : a.shape[1]]


def ormqr(a, tau, other, left=True, transpose=False):
    q = adjoint(reflections(a, tau)) if transpose else reflections(a, tau)
    return q @ other if left else other @ q


def cholesky_inverse(factor, upper=False):
    lower = adjoint(np.triu(factor)) if upper else np.tril(factor)
    return np.linalg.inv(lower @ adjoint(lower))


def triangular_solve(b, a, upper=True, transpose=False):
    x = solve_triangular(a.mT if transpose else a, b, upper != transpose)
    return x, np.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


def logdet(a):
    sign, log = np.linalg.slogdet(a)
    return log + np.log(sign)


def vander(x, N=None):
    powers = np.vander(x.ravel(), x.shape[-1] if N is None else N, increasing=True).reshape(*x.shape, -1)
    return powers.astype(x.dtype if x.dtype.kind in "fc" else np.int64)


def small(*shape):
    return X(*shape, low=-0.7, high=0.7)


def pivots(*values):
    return given(list(values), "int32")


WITH_NAN = bad(RuntimeError, given([[1.0, 0.0], [np.nan, 1.0]]))
NO_MATRIX = NOT_SQUARE[1:]
TALL, WIDE = spread(3, 2), spread(2, 3)
SQUARES = [call(spread(3, 3)), call(spread(2, 2, 2))]
RECTANGLES = [call(TALL), call(spread(2, 2, 3))]
EXCHANGING = given([[0.5, 2.0, -1.0], [3.0, 1.0, 0.25], [1.0, -4.0, 2.0]], smooth=True)
INDEFINITE = given([[0.0, 0.0, 0.0], [2.0, 0.125, 0.0], [1.0, -0.5, 3.0]])
REFLECTIONS = [call(small(3, 2), small(2)), call(small(2, 2), small(1))]
BAD_REFLECTIONS = [bad(RuntimeError, X(2, 3), X(2)), bad(RuntimeError, X(3, 2), X(3))]
EXPONENTIALS = [call(small(3, 3)), call(X(2, 2, 2, low=-1.5, high=1.5)), call(X(0, 0))]
POWERS = [call(small(2, 2, 2), 5), call(spread(2, 2), -2), call(X(2, 2), 0), call(X(2, 2), 1)]
BAD_POWERS = [bad(RuntimeError, X(2, 3), 2), bad(RuntimeError, SINGULAR, -1), bad(TypeError, X(2, 2), 0.5)]

OPS = [
    row(
        "linalg.eigh",
        partial(of_hermitian, eigh),
        [own_signs(spread(3, 3)), own_signs(spread(2, 2, 2), "U"), call(X(1, 1)), call(X(0, 0))],
        [NOT_SQUARE[2], WITH_NAN.unlike_pytorch("it gives NaN"), bad(RuntimeError, X(2, 2), "X")],
        through=of_hermitian,
    ),
    row("linalg.eigvalsh", partial(of_hermitian, np.linalg.eigvalsh), SQUARES, [NOT_SQUARE[2]], through=of_hermitian),
    row(
        "linalg.eig",
        eig,
        [
            own_signs(spread(3, 3)),
            own_signs(given([[1.0, -3.0], [1.0, 2.0]], smooth=True)).real_only(),
            call(X(2, 1, 1)),
        ],
        [*NOT_SQUARE, WITH_NAN],
    ),
    row("linalg.eigvals", lambda a: eig(a)[0], [call(spread(2, 2)), call(X(0, 0))], NOT_SQUARE),
    row(
        "linalg.svd",
        svd,
        [own_signs(spread(4, 2)), own_signs(spread(2, 2, 3), False), own_signs(spread(2, 2)), call(X(2, 0))],
        [*NO_MATRIX, WITH_NAN],
    ),
    row("svd", old_svd, [own_signs(TALL), call(WIDE, compute_uv=False)], NO_MATRIX),
    row("linalg.svdvals", np.linalg.svdvals, [*RECTANGLES, call(X(0, 2))], NO_MATRIX),
    row(
        "linalg.matrix_rank",
        np.linalg.matrix_rank,
        [*RECTANGLES, call(SINGULAR), call(TALL, rtol=0.8), call(spread(2, 2), hermitian=True)],
        NO_MATRIX,
    ),
    row("linalg.pinv", pinv, [*RECTANGLES, call(spread(3, 3), rtol=0.5), call(X(0, 2))], [*NO_MATRIX, WITH_NAN]),
    row("pinverse", pinv, [call(TALL)], NO_MATRIX, takes_out=False),
    row(
        "linalg.lstsq",
        lstsq,
        [call(TALL, X(3, 2), driver="gelsd"), call(spread(2, 2, 3), X(2, 2, 1))],
        [bad(RuntimeError, X(3, 2), X(2, 1)), bad(RuntimeError, X(2, 2), X(2, 1), driver="other")],
    ),
    row(
        "linalg.cond",
        np.linalg.cond,
        [call(TALL), call(spread(2, 2, 2), -2), call(spread(2, 2), "fro"), call(spread(2, 2), 1)],
        [bad(RuntimeError, X(2, 3), 1), bad(RuntimeError, X(2, 2), 3), *NO_MATRIX],
    ),
    row(
        "nuclear_norm",
        lambda a, dim=(-2, -1), keepdim=False: np.linalg.norm(a, "nuc", dim, keepdim),
        [call(spread(2, 3, 2)), call(spread(2, 2, 2), (2, 1), keepdim=True)],
        [bad(RuntimeError, X(2))],
    ),
    row(
        "frobenius_norm",
        lambda a, dim, keepdim=False: np.linalg.norm(a, None, dim, keepdim),
        [call(X(2, 3), (0, 1)), call(X(2, 3), (1,), True)],
        [bad(RuntimeError, X(2, 2, 2), (0, 1, 2))],
    ),
    row(
        "linalg.qr",
        qr,
        [*RECTANGLES, call(spread(4, 2), "complete"), call(TALL, "r"), call(X(2, 0), "complete")],
        [*NO_MATRIX, bad(RuntimeError, X(2, 2), "other")],
    ),
    row("qr", qr, [call(TALL)], NO_MATRIX),
    row("geqrf", geqrf, [*RECTANGLES, call(spread(2, 2))], NO_MATRIX),
    row("linalg.householder_product", householder_product, REFLECTIONS, BAD_REFLECTIONS),
    row("orgqr", householder_product, REFLECTIONS[:1], BAD_REFLECTIONS),
    row(
        "ormqr",
        ormqr,
        [call(small(3, 2), small(2), X(3, 1)), call(small(2, 2), small(2), X(1, 2), left=False)],
        [bad(RuntimeError, X(3, 2), X(2), X(2, 2))],
    ),
    row("linalg.lu", lu, [call(EXCHANGING), *RECTANGLES], NO_MATRIX),
    row(
        "linalg.lu_factor",
        lu_factor,
        [call(EXCHANGING), call(spread(2, 2, 2))],
        [*NO_MATRIX, bad(RuntimeError, SINGULAR)],
    ),
    row("linalg.lu_factor_ex", with_info(lu_factor), SQUARES[1:], [bad(RuntimeError, SINGULAR, check_errors=True)]),
    row("lu", lu_factor, [call(spread(2, 2))], NO_MATRIX),
    row(
        "lu_unpack",
        lu_unpack,
        [call(X(3, 2), pivots(3, 3)), call(X(2, 3), pivots(2, 2))],
        [bad(RuntimeError, X(2, 2), pivots(1, 3))],
    ),
    row(
        "linalg.lu_solve",
        lu_solve,
        [
            call(spread(3, 3), pivots(2, 3, 3), X(2, 3, 1)),
            call(spread(3, 3), pivots(3, 3, 3), X(3, 2), adjoint=True),
            call(spread(2, 2), pivots(2, 2), X(1, 2), left=False),
        ],
        [bad(RuntimeError, X(2, 2), pivots(1, 2), X(3, 1)), bad(RuntimeError, X(2, 2), pivots(1), X(2, 1))],
    ),
    row(
        "lu_solve",
        lambda b, factors, pivots: lu_solve(factors, pivots, b),
        [call(X(2, 1), spread(2, 2), pivots(2, 2))],
        [bad(RuntimeError, X(3, 1), X(2, 2), pivots(1, 2))],
    ),
    row(
        "linalg.ldl_factor",
        ldl_factor,
        [call(spread(2, 2)), call(INDEFINITE, hermitian=True)],
        [*NOT_SQUARE, bad(RuntimeError, SINGULAR)],
        is_differentiable=False,
        through=of_constant,
    ),
    row(
        "linalg.ldl_factor_ex",
        with_info(ldl_factor),
        [call(spread(2, 2))],
        NOT_SQUARE,
        is_differentiable=False,
        through=of_constant,
    ),
    row(
        "linalg.ldl_solve",
        ldl_solve,
        [call(given([[2.0, 0.0], [0.5, -1.0]]), pivots(1, 2), X(3, 2, 1))],
        [
            bad(RuntimeError, X(2, 2), pivots(1, 2), X(3, 1)),
            bad(RuntimeError, X(2, 2), pivots(1, -2), X(2, 1)).unlike_pytorch("it reads past the matrix"),
        ],
        through=of_constant,
    ),
    row(
        "linalg.solve_ex",
        with_info(solve),
        [call(invertible(2, 2, 2), X(2, 2, 1))],
        [bad(RuntimeError, SINGULAR, X(2), check_errors=True)],
    ),
    row("linalg.inv_ex", with_info(np.linalg.inv), SQUARES[1:], [bad(RuntimeError, SINGULAR, check_errors=True)]),
    row(
        "linalg.cholesky_ex",
        partial(of_gram, with_info(np.linalg.cholesky)),
        SQUARES[1:],
        [bad(RuntimeError, given([[0.0]]), check_errors=True)],
        through=of_gram,
    ),
    row(
        "cholesky",
        partial(of_gram, np.linalg.cholesky),
        [call(spread(2, 2), upper=True)],
        [bad(RuntimeError, given([[0.0]]))],
        through=of_gram,
    ),
    row(
        "cholesky_solve",
        lambda b, factor, upper=False: cholesky_inverse(factor, upper) @ b,
        [call(X(2, 2, 1), spread(2, 2)), call(X(2, 1), spread(2, 2, 2), upper=True)],
        [bad(RuntimeError, X(3, 1), X(2, 2))],
    ),
    row(
        "cholesky_inverse",
        cholesky_inverse,
        [call(spread(2, 2, 2)), call(spread(2, 2), upper=True)],
        NOT_SQUARE,
    ),
    row(
        "triangular_solve",
        triangular_solve,
        [call(X(2, 2, 1), spread(2, 2)), call(X(2, 1), spread(2, 2), upper=False, transpose=True)],
        [bad(RuntimeError, X(3, 1), X(2, 2))],
    ),
    row("logdet", logdet, [*SQUARES, call(given([[-1.0]])).real_only()], NOT_SQUARE, takes_out=False),
    row("linalg.matrix_exp", scipy.linalg.expm, EXPONENTIALS, NOT_SQUARE, takes_out=False),
    row("matrix_exp", scipy.linalg.expm, [call(small(2, 2))], NOT_SQUARE, takes_out=False),
    row("linalg.matrix_power", np.linalg.matrix_power, POWERS, BAD_POWERS),
    row("matrix_power", np.linalg.matrix_power, [call(X(2, 2), 2)], BAD_POWERS, dtypes=NUMBERS),
    row(
        "linalg.multi_dot",
        np.linalg.multi_dot,
        [call([X(2, 3), X(3, 2), X(2, 1)]), call([X(2), X(2, 3), X(3)]), call([X(2, 2), X(2, 2), X(2, 2)])],
        [bad(RuntimeError, [X(2, 2)]), bad(RuntimeError, [X(2, 3), X(2, 3)]), bad(RuntimeError, [X(2), X(2), X(2)])],
    ),
    row(
        "chain_matmul",
        lambda *factors: functools.reduce(np.matmul, factors),
        [call(X(1, 2), X(2, 3), X(3, 2)), call(X(2, 2))],
        [bad(RuntimeError, X(2), X(2, 2))],
    ),
    row(
        "linalg.cross",
        lambda a, b, dim=-1: np.cross(a, b, axis=dim),
        [call(X(3, 3), X(1, 3)), call(X(3, 1), X(3, 1), dim=0)],
        [bad(RuntimeError, X(3, 2), X(3, 2))],
    ),
    row(
        "linalg.vecdot",
        lambda x, y, dim=-1: (x.conj() * y).sum(dim),
        [call(X(2, 3), X(3)), call(X(2, 1), X(2, 2), dim=0)],
        [bad(RuntimeError, X(2), X(3)), bad(RuntimeError, X(2), X(2, dtype="float64"))],
    ),
    row(
        "linalg.vander",
        vander,
        [call(X(3)), call(X(2, 2), N=3)],
        [bad(RuntimeError, X(2), N=-1)],
        dtypes=(*FLOATS, "int32"),
        takes_out=False,
    ),
    row(
        "linalg.diagonal",
        lambda a, offset=0: np.diagonal(a, offset, -2, -1),
        [call(X(2, 2, 3), offset=1)],
        [bad(IndexError, X(2))],
        takes_out=False,
        is_view=True,
    ),
    row(
        "linalg.tensorinv",
        lambda a, ind=2: np.linalg.tensorinv(a, ind),
        [call(spread(1, 2, 2)), call(spread(2, 2), 1)],
        [bad(RuntimeError, X(2, 2, 2))],
    ),
    row(
        "linalg.tensorsolve",
        lambda a, b, dims=None: np.linalg.tensorsolve(a, b, dims),
        [call(spread(1, 2, 2), X(1, 2)), call(spread(2, 2), X(2), (0,))],
        [bad(RuntimeError, X(2, 3), X(2))],
    ),
]


def first_factor(function, *args, **options):
    return function(*args, **options)[0]


NO_ITERATIONS = bad(ValueError, X(3, 3), 1, niter=-1)
RANDOM_OPS = [
    row(
        name,
        lambda a, q: between(-1, 1, (*a.shape[:-1], q), a.dtype),
        [call(X(5, 4), 1), call(X(2, 3, 4), 1)],
        [
            bad(RuntimeError, X(3), 1).unlike_pytorch("it fails to unpack the shape"),
            NO_ITERATIONS if name == "pca_lowrank" else NO_ITERATIONS.unlike_pytorch("it does not check"),
        ],
        takes_out=False,
        through=first_factor,
    )
    for name in ("svd_lowrank", "pca_lowrank")
]
