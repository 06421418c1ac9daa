"""The matrix exponential: exp(a) = exp(a / 2 ** s) ** (2 ** s), with a Taylor polynomial for the small matrix."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from numtensor.base.dtypes import BY_NAME
from numtensor.base.layout import contiguous
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import matmul
from numtensor.kernels.cpu.matrices.lapack import Array
from numtensor.kernels.cpu.runtime import capacity

# By the bytes of a real number: the count of terms, and the norm up to which the first one left out is below rounding.
_TERMS_AND_REACH = {4: (12, 1.25), 8: (20, 1.3)}
_STIFF_HALVINGS = 6  # from here on, a matrix is squared by `_square_stiff`


@lru_cache(maxsize=256)
def _multiplier(shape: tuple[int, ...], element: np.dtype[np.generic]) -> Run:
    layout = contiguous(shape, BY_NAME[element.name], "cpu")
    return matmul.matmul(layout, layout, layout)


def _product(a: Array, b: Array) -> Array:
    """Of contiguous stacks. Our kernel is many times faster than NumPy's on small matrices."""
    out = np.empty(a.shape, a.dtype)
    _multiplier(a.shape, a.dtype)(out.ctypes.data, a.ctypes.data, b.ctypes.data)
    return out


def _norms(a: Array) -> Array:
    """The largest sum of a column. The columns come first, since NumPy is slow to reduce a short last dim."""
    return np.einsum("bij->jb", np.abs(a), order="C").max(0)


def _scaled(a: Array, exponents: Array) -> Array:
    """a * 2 ** exponents, contiguous."""
    real = a.real.dtype
    return np.ldexp(np.ascontiguousarray(a).view(real), exponents[:, None, None]).view(a.dtype)


def _halvings(norms: Array, reach: float) -> Array:
    """How many bring each norm within reach. It is 0 for NaN and infinity."""
    return np.frexp(norms / reach)[1].clip(0)


def _powers(a: Array) -> list[Array]:
    square = _product(a, a)
    return [a, square, _product(square, a), _product(square, square)]


def matrix_exp(out: Array, a: Array) -> None:
    capacity.require(8 * out.nbytes)
    terms, reach = _TERMS_AND_REACH[a.real.itemsize]
    norms = _norms(a)
    halvings = _halvings(norms, reach)
    powers = _powers(_scaled(a, -halvings))
    # High powers of a matrix that is far from normal are much smaller than its norm suggests, and each needless
    # squaring would cost accuracy. All powers from the sixth on are products of the third and the fourth.
    growth = np.maximum(np.cbrt(_norms(powers[2])), np.sqrt(np.sqrt(_norms(powers[3]))))
    growth = np.maximum(growth, np.finfo(a.dtype).tiny ** 0.25)  # they may have underflowed
    needed = np.minimum(_halvings(np.ldexp(growth, halvings), reach), halvings)
    if (needed < halvings).any():
        powers = [_scaled(power, (halvings - needed) * degree) for degree, power in enumerate(powers, 1)]

    # Horner's scheme in the fourth power, whose coefficients are cubic polynomials. It leaves out the identity.
    result = np.zeros(a.shape, a.dtype)
    for lowest in range(terms - 4, -1, -4):
        for degree in (3, 2, 1):
            result += powers[degree - 1] * (1 / math.factorial(lowest + degree))
        if lowest:
            _diagonals(result)[...] += 1 / math.factorial(lowest)
            result = _product(result, powers[3])
    is_stiff = needed >= _STIFF_HALVINGS
    stiff = _square_stiff(result[is_stiff], needed[is_stiff]) if is_stiff.any() else None
    _diagonals(result)[...] += 1
    needed[is_stiff] = 0
    for turn in range(needed.max()):
        if turn < needed.min():
            result = _product(result, result)
        else:
            unfinished = result[turn < needed]
            result[turn < needed] = _product(unfinished, unfinished)
    if stiff is not None:
        result[is_stiff] = _with_known_parts(stiff, a[is_stiff])
    out[...] = result
    out[~np.isfinite(norms)] = np.nan


def _diagonals(a: Array) -> Array:
    """A view that can be written."""
    return np.einsum("bii->bi", a)


def _square_stiff(rest: Array, counts: Array) -> Array:
    """Squares each I + rest as often as its count says.

    Scaled down for its -1e20, diag(-1e20, 1) has the exponential 1 + 1e-20 in its corner, which would round to 1 and
    stay so. So the ones are kept apart, in D: (D + rest) ** 2 = D + (D rest + rest D + rest ** 2). An element gets its
    1 back once it is far from 1, since one that decays would otherwise be the difference of 1 and -1.
    """
    ones = np.ones(rest.shape[:2], rest.real.dtype)
    for turn in range(counts.max()):
        is_leaving = (ones == 1) & (np.abs(_diagonals(rest)) > 0.5)
        _diagonals(rest)[is_leaving] += 1
        ones[is_leaving] = 0
        chosen = slice(None) if turn < counts.min() else turn < counts
        part = rest[chosen]
        square = _product(part, part)
        if ones.any():
            weights = ones[chosen, :, None] + ones[chosen, None, :]
            square += np.where(weights > 0, weights * part, 0)  # an infinity stays one
        rest[chosen] = square
    _diagonals(rest)[...] += ones
    return rest


def _with_known_parts(result: Array, a: Array) -> Array:
    """The exponential of a triangular matrix has the same zeros, and the exponentials of its diagonal."""
    below = np.tri(a.shape[-1], k=-1, dtype=bool)
    for triangle in (below, below.T):
        is_empty = np.count_nonzero(a[:, triangle], axis=1) == 0
        result[is_empty[:, None, None] & triangle] = 0
        _diagonals(result)[is_empty] = np.exp(_diagonals(a)[is_empty])
    return result
