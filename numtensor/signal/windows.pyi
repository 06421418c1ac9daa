# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Window functions, with the signatures of `torch.signal.windows`."""

import builtins
from collections.abc import Iterable
from numtensor.base.dtypes import Number
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Tensor
from typing import Any
from typing import overload

from numtensor.base.namespaces import publish as _publish
from numtensor.operations.declaring.declaration import ops_in as _ops_in

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]

def bartlett(M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """A triangle, from 0 to 1 and back. It has `M` samples, and with `sym=False` is periodic."""
def blackman(M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """`general_cosine` with `a=(0.42, 0.5, 0.08)`. It has `M` samples, and with `sym=False` is periodic."""
def cosine(M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """The arch of a cosine, whose zeros lie half a sample outside. It has `M` samples, and with `sym=False` is periodic."""
def exponential(M: int, *, center: Number | Tensor | None = None, tau: Number | Tensor = 1.0, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """`exp(-abs(n - center) / tau)` for n from 0 to `M - 1`. A `center` other than the middle needs `sym=False`."""
def gaussian(M: int, *, std: Number | Tensor = 1.0, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """A bell of height 1 over `M` samples, with a standard deviation of `std` samples."""
def general_cosine(M: int, *, a: Iterable[Number] | Tensor, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """The sum of `a[k] * cos(k * t)`, at `M` points t from -pi to pi."""
def general_hamming(M: int, *, alpha: Number | Tensor = 0.54, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """`alpha + (1 - alpha) * cos(t)`, at `M` points t from -pi to pi."""
def hamming(M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """`general_hamming` with `alpha=0.54`. It has `M` samples, and with `sym=False` is periodic."""
def hann(M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """One period of a raised cosine, from 0 to 1 and back. It has `M` samples, and with `sym=False` is periodic."""
def kaiser(M: int, *, beta: Number | Tensor = 12.0, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """`i0(beta * sqrt(1 - t ** 2)) / i0(beta)`, at `M` points t from -1 to 1. A larger `beta` lowers the side lobes."""
def nuttall(M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """Nuttall's sum of four cosines, with low side lobes. It has `M` samples, and with `sym=False` is periodic."""
