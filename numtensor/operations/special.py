"""The ops that only `numtensor.special` has. It loads with that namespace."""

from __future__ import annotations

from collections.abc import Callable

from numtensor.base import dtypes
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.kernels.scalar.special import families
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.operations.declaring.border import unary_border
from numtensor.operations.declaring.declaration import op
from numtensor.operations.gamma import of_two
from numtensor.primitives import more_special, special
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import ON_TENSORS, Pointwise
from numtensor.primitives.indexing import require
from numtensor.primitives.views import detach


def _of_input(name: str, primitive: Pointwise, doc: str) -> Callable[[Tensor], Tensor]:
    function = primitive.on_tensors()
    function.__doc__ = doc
    return op("special", name=name, out=True, border=unary_border)(function)


def _of_x(name: str, primitive: Pointwise, doc: str) -> Callable[[Tensor], Tensor]:
    """For the functions whose argument PyTorch calls `x`."""
    compute = primitive.on_tensors()

    def function(x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise not_a_tensor(name, x)
        return compute(x)

    function.__doc__ = doc
    return op("special", name=name, out=True)(function)


_BESSEL = "The {}Bessel function of the {} kind and order {}."

entr = _of_input("entr", more_special.ENTR, "-x log(x), which is 0 at 0 and -inf below.")
erfcx = _of_input("erfcx", more_special.ERFCX, "exp(x ** 2) erfc(x), without overflow for large x.")
ndtr = _of_input("ndtr", more_special.NDTR, "The probability below x of the standard normal distribution.")
log_ndtr = _of_input("log_ndtr", more_special.LOG_NDTR, "log(ndtr(x)), accurate in both tails.")
ndtri = _of_input("ndtri", more_special.NDTRI, "The inverse of `ndtr`: the quantiles of the normal distribution.")
i0e = _of_input("i0e", more_special.I0E, "exp(-|x|) i0(x). At its kink at 0, the derivative is 0.")
i1 = _of_input("i1", special.I1, _BESSEL.format("modified ", "first", 1))
i1e = _of_input("i1e", more_special.I1E, "exp(-|x|) i1(x)")
modified_bessel_i0 = _of_input("modified_bessel_i0", special.I0, _BESSEL.format("modified ", "first", 0))
modified_bessel_i1 = _of_input("modified_bessel_i1", special.I1, _BESSEL.format("modified ", "first", 1))
modified_bessel_k0 = _of_input("modified_bessel_k0", more_special.K0, _BESSEL.format("modified ", "second", 0))
modified_bessel_k1 = _of_input("modified_bessel_k1", more_special.K1, _BESSEL.format("modified ", "second", 1))
scaled_modified_bessel_k0 = _of_x("scaled_modified_bessel_k0", more_special.K0E, "exp(x) modified_bessel_k0(x)")
scaled_modified_bessel_k1 = _of_x("scaled_modified_bessel_k1", more_special.K1E, "exp(x) modified_bessel_k1(x)")
bessel_j0 = _of_input("bessel_j0", more_special.BESSEL_J0, _BESSEL.format("", "first", 0))
bessel_j1 = _of_input("bessel_j1", more_special.BESSEL_J1, _BESSEL.format("", "first", 1))
bessel_y0 = _of_input("bessel_y0", more_special.BESSEL_Y0, _BESSEL.format("", "second", 0))
bessel_y1 = _of_input("bessel_y1", more_special.BESSEL_Y1, _BESSEL.format("", "second", 1))
spherical_bessel_j0 = _of_x("spherical_bessel_j0", more_special.SPHERICAL_BESSEL_J0, "sin(x) / x, which is 1 at 0.")
airy_ai = _of_x("airy_ai", more_special.AIRY_AI, "Airy's function Ai, the solution of y'' = x y that decays.")


@op("special", out=True)
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """input * log1p(other), and 0 where `input` is 0."""
    return of_two(more_special.XLOG1PY, input, other)


@op("special", out=True)
def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over k = 0, 1, ..., for an `input` above 1."""
    return of_two(more_special.ZETA, input, other)


def _polynomial(name: str, kind: int, what: str) -> Callable[[Operand, Operand], Tensor]:
    is_chebyshev = kind % families.SHIFTED <= families.CHEBYSHEV_W

    def function(x: Operand, n: Operand) -> Tensor:
        x, n = as_operand(x), as_operand(n)
        if is_chebyshev and not (isinstance(x, Tensor) and has_derivatives(x)):
            highest, case = families.HIGHEST_CHEBYSHEV_DEGREE, ""
        else:
            highest, case = families.HIGHEST_DEGREE, " where x needs a derivative" if is_chebyshev else ""
        result = ON_TENSORS.orthogonal_polynomial(x, n, kind, 0)
        _check_degree(n, highest, f"the degree n can be at most {highest}{case}; use an asymptotic formula beyond that")
        return result

    function.__doc__ = f"{what} at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."
    return op("special", name=name, out=True)(function)


def _check_degree(n: Operand, highest: int, message: str) -> None:
    """A degree that is NaN passes, and gives NaN."""
    if isinstance(n, Tensor):
        require(~(cast(detach(n), dtypes.float64) >= highest + 1), message)
    elif n >= highest + 1:
        raise RuntimeError(message)


def _chebyshev(letter: str, kind: int, ordinal: str) -> tuple[Callable[[Operand, Operand], Tensor], ...]:
    name, what = f"chebyshev_polynomial_{letter}", f"Chebyshev polynomial of the {ordinal} kind"
    shifted = _polynomial(f"shifted_{name}", kind + families.SHIFTED, f"The {what}, moved to the range from 0 to 1,")
    return _polynomial(name, kind, f"The {what}"), shifted


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", families.CHEBYSHEV_T, "first")
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", families.CHEBYSHEV_U, "second")
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev("v", families.CHEBYSHEV_V, "third")
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev("w", families.CHEBYSHEV_W, "fourth")
legendre_polynomial_p = _polynomial("legendre_polynomial_p", families.LEGENDRE, "The Legendre polynomial")
hermite_polynomial_h = _polynomial("hermite_polynomial_h", families.HERMITE_H, "The physicists' Hermite polynomial")
hermite_polynomial_he = _polynomial(
    "hermite_polynomial_he", families.HERMITE_HE, "The probabilists' Hermite polynomial"
)
laguerre_polynomial_l = _polynomial("laguerre_polynomial_l", families.LAGUERRE, "The Laguerre polynomial")
