"""The parts of a float: its sign, its exponent and its neighbours."""

from __future__ import annotations

from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.arithmetic import binary, combine, in_dtype, result_type
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.complex import from_parts
from numtensor.primitives.copies import cast
from numtensor.primitives.pointwise import COPYSIGN, EXP2, where
from numtensor.primitives.representation import EXPONENT, LDEXP, NEXTAFTER, SIGNBIT
from numtensor.primitives.retyping import imag_part, real_part, retyped
from numtensor.primitives.views import detach
from numtensor.primitives.writes import OVERWRITE


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


copysign = binary("copysign", COPYSIGN, "|input| with the sign of `other`, also that of a zero or a NaN.")


@op("numtensor", "Tensor", out=True)
def signbit(input: Tensor) -> Tensor:
    """Where the sign bit is set, as it is for -0.0."""
    return apply1(SIGNBIT, input)


@op("numtensor", "Tensor", out=True, in_place=True)
def nextafter(input: Tensor, other: Operand) -> Tensor:
    """The float next to `input` on the way to `other`, or `other` if they are equal."""
    common = result_type(input, other)
    if common.is_exact:
        raise RuntimeError(f"takes float tensors, not {common.name}; convert with .float()")
    if not common.is_half:
        return combine(NEXTAFTER, input, other)
    x, goal = in_dtype(input, common), in_dtype(other, common)
    return OVERWRITE(apply2(NEXTAFTER, x, goal), _next_half(detach(x), detach(goal)), params=False)


def _next_half(x: Tensor, goal: Tensor) -> Tensor:
    """The kernel would take a step of float32, which rounds away. So this counts the 16 bits up or down."""
    bits = retyped(x, dtypes.int16)
    stepped = retyped(where((x > 0) & (goal > x) | (x < 0) & (goal < x) | (x == 0), bits + 1, bits - 1), x.dtype)
    stepped = where(x == 0, COPYSIGN(stepped, goal), stepped)
    return where((x < goal) | (x > goal), stepped, where(x == x, goal, x))


@op("numtensor", "Tensor", out=True, in_place=True)
def ldexp(input: Tensor, other: Operand) -> Tensor:
    """input * 2 ** other. It is right even where 2 ** other alone would overflow or vanish."""
    common = dtypes.floating(result_type(input, other))
    x = in_dtype(input, common.compute)
    power = as_operand(other)
    if isinstance(power, complex) or (isinstance(power, Tensor) and power._layout.dtype.is_complex):
        power = in_dtype(power, common)
        x = x * EXP2(imag_part(power) * 1j)
        power = real_part(power)
    power = in_dtype(power, common.compute.to_real())
    if common.is_complex:
        return from_parts(apply2(LDEXP, real_part(x), power), apply2(LDEXP, imag_part(x), power))
    return cast(apply2(LDEXP, x, power), common)


@op("numtensor", "Tensor", out=True)
def frexp(input: Tensor) -> MantissaAndExponent:
    """(mantissa, exponent) for which `ldexp` gives `input`, with a mantissa of size 0.5 up to 1.

    Zeros, infinities and NaN are their own mantissas, with the exponent 0.
    """
    exponent = apply1(EXPONENT, require_floats(input))
    return MantissaAndExponent(apply2(LDEXP, input, -exponent), cast(exponent, dtypes.int32))
