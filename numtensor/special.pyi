# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Special functions, with the signatures of `torch.special`."""

import builtins
from numtensor.core.tensor import Operand
from numtensor.core.tensor import Tensor
from typing import overload

from numtensor.base.namespaces import publish as _publish
from numtensor.operations.arithmetic import xlogy
from numtensor.operations.declaring.declaration import ops_in as _ops_in
from numtensor.operations.elementary import erf, erfc, exp2, expm1, log1p, logit, round, sinc
from numtensor.operations.elementary import sigmoid as expit
from numtensor.operations.statistics import log_softmax, logsumexp, softmax

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]

def airy_ai(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Airy's function Ai, the solution of y'' = x y that decays."""
def bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the first kind and order 0."""
def bessel_j1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the first kind and order 1."""
def bessel_y0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the second kind and order 0."""
def bessel_y1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the second kind and order 1."""
def chebyshev_polynomial_t(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the first kind at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def chebyshev_polynomial_u(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the second kind at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def chebyshev_polynomial_v(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the third kind at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def chebyshev_polynomial_w(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the fourth kind at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-x log(x), which is 0 at 0 and -inf below."""
def erfcx(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x ** 2) erfc(x), without overflow for large x."""
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
def gammainc(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The probability below `other` of the gamma distribution with the shape `input`. Both have derivatives."""
def gammaincc(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """1 - igamma(input, other), accurate in the upper tail."""
def gammaln(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """log |gamma(x)|, which is inf at the poles 0, -1, ..."""
def hermite_polynomial_h(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The physicists' Hermite polynomial at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def hermite_polynomial_he(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The probabilists' Hermite polynomial at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def i0e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(-|x|) i0(x). At its kink at 0, the derivative is 0."""
def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
def i1e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(-|x|) i1(x)"""
def laguerre_polynomial_l(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Laguerre polynomial at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def legendre_polynomial_p(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Legendre polynomial at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def log_ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """log(ndtr(x)), accurate in both tails."""
def modified_bessel_i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def modified_bessel_i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
def modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the second kind and order 0."""
def modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the second kind and order 1."""
def multigammaln(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`, for an input above (p - 1) / 2."""
def ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The probability below x of the standard normal distribution."""
def ndtri(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `ndtr`: the quantiles of the normal distribution."""
def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The n-th derivative of `digamma`."""
def psi(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
def scaled_modified_bessel_k0(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x) modified_bessel_k0(x)"""
def scaled_modified_bessel_k1(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x) modified_bessel_k1(x)"""
def shifted_chebyshev_polynomial_t(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the first kind, moved to the range from 0 to 1, at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def shifted_chebyshev_polynomial_u(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the second kind, moved to the range from 0 to 1, at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def shifted_chebyshev_polynomial_v(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the third kind, moved to the range from 0 to 1, at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def shifted_chebyshev_polynomial_w(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial of the fourth kind, moved to the range from 0 to 1, at x. Its degree is n rounded towards 0, and it is 0 for a negative degree."""
def spherical_bessel_j0(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """sin(x) / x, which is 1 at 0."""
def xlog1py(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input * log1p(other), and 0 where `input` is 0."""
def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k) ** -input over k = 0, 1, ..., for an `input` above 1."""
