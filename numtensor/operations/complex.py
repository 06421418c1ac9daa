"""Making complex numbers, and their conjugates and angles. Their parts are views, and are in `retyping`."""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.core.conjugates import as_conjugate, is_conjugate
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.history.subclasses import whole_view
from numtensor.operations import views
from numtensor.operations.arguments.tensors import as_floats
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.complex import ANGLE, SGN, conjugate, from_parts
from numtensor.primitives.copies import clone, full
from numtensor.primitives.pointwise import COS, SIGN, SIN, where
from numtensor.primitives.retyping import imag_part


def _require_parts(a: Tensor, b: Tensor) -> None:
    first, second = a._layout.dtype, b._layout.dtype
    if first is not second or first not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(
            f"takes two float32 or two float64 tensors, not {first.name} and {second.name}; convert with .float()"
        )


@op("numtensor", name="complex", out=True)
def make_complex(real: Tensor, imag: Tensor) -> Tensor:
    """real + 1j * imag

    >>> import numtensor as torch
    >>> torch.complex(torch.tensor([1.0, 3.0]), torch.tensor(2.0)).tolist()
    [(1+2j), (3+2j)]
    """
    _require_parts(real, imag)
    return from_parts(real, imag)


@op("numtensor", out=True)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """abs * exp(1j * angle)"""
    _require_parts(abs, angle)
    return from_parts(abs * COS(angle), abs * SIN(angle))


@op("numtensor", "Tensor")
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, or a real tensor itself.

    It acts as a view: it shows later writes to `input`, and writes to it reach `input`.
    """
    if not input._layout.dtype.is_complex:
        return input
    return as_conjugate(conjugate(input), whole_view(input))


@op("numtensor", "Tensor", out=True, in_place=True)
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, in memory of its own. A real tensor comes back itself."""
    return conjugate(input)


@op("numtensor", "Tensor")
def is_conj(input: Tensor) -> bool:
    """Whether it came from `conj`, `adjoint`, `H` or `mH`, and so acts as a view of another tensor."""
    return input._layout.dtype.is_complex and is_conjugate(input)


@op("numtensor", "Tensor")
def is_neg(input: Tensor) -> bool:
    """Whether it is a real view of a tensor that `is_conj`, such as `z.conj().imag`."""
    return not input._layout.dtype.is_complex and is_conjugate(input)


@op("numtensor", "Tensor")
def resolve_conj(input: Tensor) -> Tensor:
    """An independent copy if `is_conj` holds, and otherwise the tensor itself."""
    return clone(input) if is_conj(input) else input


@op("numtensor", "Tensor")
def resolve_neg(input: Tensor) -> Tensor:
    """An independent copy if `is_neg` holds, and otherwise the tensor itself."""
    return clone(input) if is_neg(input) else input


@op("numtensor", "Tensor")
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dims: `input.mT.conj()`."""
    return conj(views.mT(input))


def H(self: Tensor) -> Tensor:
    """The conjugate transpose of a matrix. For a stack of matrices use `mH`."""
    if self._layout.ndim not in (0, 2):
        raise RuntimeError(f"takes a matrix, not shape {list(self._layout.shape)}; use mH for a stack, or conj()")
    return adjoint(self)


@op("numtensor", "Tensor", out=True)
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, from -pi to pi. For a real number it is 0 or pi."""
    if input._layout.dtype.is_complex:
        return apply1(ANGLE, input)
    x = as_floats(input)
    return where(x != x, x, SIGN(x).clamp_max(0).abs() * math.pi)


@op("numtensor", "Tensor", out=True, in_place=True)
def sgn(input: Tensor) -> Tensor:
    """input / |input|, and 0 for 0. For real numbers it is `sign`."""
    return apply1(SGN if input._layout.dtype.is_complex else SIGN, input)


@op("numtensor", "Tensor")
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is 0."""
    return imag_part(input) == 0 if input._layout.dtype.is_complex else full(input._layout.dense(dtypes.bool), True)


@op("numtensor")
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return input._layout.dtype.is_complex
