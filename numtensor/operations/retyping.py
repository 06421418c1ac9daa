"""Views of the same memory as another dtype. A write through one reaches all."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply_view
from numtensor.core.tensor import Tensor
from numtensor.operations.declaring.declaration import op
from numtensor.primitives import retyping, views
from numtensor.primitives.indexing import require


def _require_complex(x: Tensor) -> Tensor:
    if not x._layout.dtype.is_complex:
        raise RuntimeError(f"expected a complex tensor, not one of {x._layout.dtype.name}; convert it with cfloat()")
    return x


def _joined(parts: Tensor, to: dtypes.dtype) -> Tensor:
    """A view in which the last dim is one element. It never copies, since a write must reach the original."""
    own = parts._layout
    count = to.itemsize // own.dtype.itemsize
    if own.retyped(to) is None:
        raise RuntimeError(
            f"to view {own.dtype.name} as {to.name}, the last dim must have stride 1 and all other strides must be "
            f"multiples of {count}; call contiguous() first"
        )
    if own.numel and parts._address % to.itemsize:
        raise RuntimeError(
            f"to view {own.dtype.name} as {to.name}, the storage offset must be a multiple of {count}; "
            "call clone() first"
        )
    return retyping.retyped(parts, to)


@op("numtensor")
def view_as_real(input: Tensor) -> Tensor:
    """A real view of a complex tensor, with the real and imaginary parts along a new last dim of size 2."""
    return retyping.as_real(_require_complex(input))


@op("numtensor")
def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of a float32 or float64 tensor whose last dim holds real and imaginary parts.

    That dim must have stride 1, and the other strides and the storage offset must be even.
    """
    own = input._layout
    if own.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"expected float32 or float64, not {own.dtype.name}; convert it with float()")
    if own.shape[-1:] != (2,):
        raise RuntimeError(f"the last dim must have size 2, for the two parts, but the shape is {list(own.shape)}")
    return _joined(input, own.dtype.to_complex())


@op("numtensor")
def real(input: Tensor) -> Tensor:
    """A view of the real parts. Of a real tensor, that is the tensor itself."""
    return retyping.real_part(input)


@op("numtensor")
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts of a complex tensor."""
    return retyping.imag_part(_require_complex(input))


def view_as_dtype(x: Tensor, dtype: Any) -> Tensor:
    """`x.view(dtype)`: the last dim grows or shrinks so that it keeps its bytes."""
    own, to = x._layout, dtypes.check("view", dtype)
    if to is own.dtype:
        return apply_view(views.RESHAPE, x, own.shape)
    if to is dtypes.bool:  # kernels rely on it
        is_truth = retyping.retyped(x, dtypes.uint8) <= 1
        require(is_truth, "view: the bytes of bools must be 0 or 1; convert the numbers with bool()")
    if to.itemsize == own.dtype.itemsize:
        return retyping.retyped(x, to)
    what = f"to view {own.dtype.name} as {to.name}"
    if not own.ndim:
        raise RuntimeError(f"{what}, a tensor needs a last dim that can change its size; use reshape(1) first")
    *leading, last = own.shape
    if own.numel and last > 1 and own.strides[-1] != 1:
        raise RuntimeError(f"{what}, the last dim must have stride 1, not {own.strides[-1]}; call contiguous() first")
    length, left_over = divmod(last * own.dtype.itemsize, to.itemsize)
    if to.itemsize < own.dtype.itemsize:
        return views.reshape(retyping.retyped(x, to), (*leading, length))
    count = to.itemsize // own.dtype.itemsize
    if left_over:
        raise RuntimeError(f"{what}, the size of the last dim must be a multiple of {count}, not {last}")
    return _joined(views.reshape(x, (*leading, length, count)), to)
