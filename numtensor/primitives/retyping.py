"""Views that read the same bytes as another dtype.

The parts of an element lie along a last dim. A narrower dtype adds that dim, and a wider one takes it away:
complex64[3] is float32[3, 2] and uint8[3, 8].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply_view
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Values, View
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import contiguous_copy
from numtensor.primitives.views import narrow


class Bitcast(View):
    """params: the dtype. Bits have no derivative, so the result is a base of its own, as that of `detach` is."""

    differentiable = False
    is_view_at_any_address = False

    def view(self, source: Layout, params: dtype) -> tuple[Layout, int] | None:
        layout = source.retyped(params)
        return None if layout is None else (layout, 0)

    def reframed(self, x: Tensor, params: Any) -> Tensor:
        return contiguous_copy(x)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return retyped(args[0], plan.params)


class Pairing(Bitcast):
    """Between complex numbers and pairs of reals.

    The gradient of a complex number is that of its real part plus i times that of its imaginary part. So each direction
    is the transpose of the other.
    """

    differentiable = True
    dependence = DependenceKind.PAIRING
    passes_sparse_gradients = True

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (retyped(g, plan.operands[0].dtype),)


BITCAST = Bitcast("bitcast")
PAIRING = Pairing("pairing")


def share_derivatives(first: dtype, second: dtype) -> bool:
    """Whether a view of one dtype as the other keeps the history."""
    return first.to_real() is second.to_real()


def retyped(x: Tensor, to: dtype) -> Tensor:
    """A view if the strides and the address allow one, and otherwise a copy."""
    own = x._layout.dtype
    if own is to:
        return x
    primitive = PAIRING if share_derivatives(own, to) else BITCAST
    if x._address % to.itemsize:
        return apply(primitive, contiguous_copy(x), params=to)
    return apply_view(primitive, x, to)


def as_real(z: Tensor) -> Tensor:
    """A real tensor stays as it is."""
    return retyped(z, z._layout.dtype.to_real())


def as_complex(pairs: Tensor) -> Tensor:
    return retyped(pairs, pairs._layout.dtype.to_complex())


def real_part(z: Tensor) -> Tensor:
    """A real tensor stays as it is."""
    return narrow(as_real(z), z._layout.ndim, 0, None) if z._layout.dtype.is_complex else z


def imag_part(z: Tensor) -> Tensor:
    """Of a complex tensor."""
    return narrow(as_real(z), z._layout.ndim, 1, None)
