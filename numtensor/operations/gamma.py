"""The special functions that are also methods: the gamma family, `erfinv` and `i0`. `special` has the others."""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.arguments.tensors import as_floats, not_a_tensor
from numtensor.operations.arithmetic import binary
from numtensor.operations.creation import arange
from numtensor.operations.declaring.declaration import op
from numtensor.operations.elementary import unary
from numtensor.primitives import special
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import ON_TENSORS, Pointwise

HIGHEST_ORDER = 2**52  # a float64 tells it from the next


def of_two(primitive: Pointwise, a: Operand, b: Operand) -> Tensor:
    """`combine` for the primitives that compute in float64."""
    return getattr(ON_TENSORS, primitive.name)(as_operand(a), as_operand(b))


lgamma = unary(
    "lgamma", special.LGAMMA, "log |gamma(x)|, which is inf at the poles 0, -1, ...", aliases=["special.gammaln"]
)
digamma = unary("digamma", special.DIGAMMA, "The derivative of `lgamma`.", aliases=["special.psi"], also_in=["special"])
erfinv = unary("erfinv", special.ERFINV, "The inverse of `erf`.", also_in=["special"])
i0 = unary("i0", special.I0, "The modified Bessel function of the first kind and order 0.", also_in=["special"])
igamma = binary(
    "igamma",
    special.IGAMMA,
    "The probability below `other` of the gamma distribution with the shape `input`. Both have derivatives.",
    of_two,
    aliases=["special.gammainc"],
)
igammac = binary(
    "igammac",
    special.IGAMMAC,
    "1 - igamma(input, other), accurate in the upper tail.",
    of_two,
    aliases=["special.gammaincc"],
)


@op("numtensor", "special", out=True)
def polygamma(n: int, input: Tensor) -> Tensor:
    """The n-th derivative of `digamma`."""
    n = as_int("n", n)
    if not 0 <= n <= HIGHEST_ORDER:
        raise RuntimeError(f"n is the order of a derivative, and must be from 0 to 2 ** 52, but is {n}")
    if not isinstance(input, Tensor):
        raise not_a_tensor("polygamma", input)
    if n < 2:
        return ON_TENSORS.trigamma(input) if n else ON_TENSORS.digamma(input)
    return ON_TENSORS.polygamma(input, n)


@op("Tensor", name="polygamma", in_place=True)
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The n-th derivative of `digamma`."""
    return polygamma(n, input)


@op("numtensor", "Tensor", out=True, in_place=True, aliases=["special.multigammaln"], widens=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`, for an input above (p - 1) / 2."""
    p = as_int("p", p)
    if p < 1:
        raise RuntimeError(f"p must be at least 1, but is {p}")
    if input._layout.dtype is dtypes.bool:
        raise RuntimeError("bool tensors are not supported; convert with .float()")
    x = as_floats(input)
    steps = arange(p, dtype=dtypes.int64, device=x._layout.device)
    halves = cast(steps, x._layout.dtype).reshape(p, *[1] * x._layout.ndim) * 0.5
    return lgamma(x - halves).sum(0) + p * (p - 1) / 4 * math.log(math.pi)
