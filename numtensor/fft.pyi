# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Discrete Fourier transforms, with the signatures of `torch.fft`."""

import builtins
from collections.abc import Sequence
from numtensor.base.dtypes import Number
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims
from typing import Any
from typing import overload

from numtensor.base.namespaces import publish as _publish
from numtensor.operations.declaring.declaration import ops_in as _ops_in

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The discrete Fourier transform along a dim.

    The input is first cut or padded with zeros to the length `n`. `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
def fft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`fft` over two dims. `s` gives their lengths, where -1 stands for the default."""
def fftfreq(n: int, d: Number | Tensor = 1.0, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that lie `d` apart, in cycles per unit of `d`."""
def fftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`fft` over several dims, by default all or the last `len(s)`. `s` gives their lengths, where -1 stands for the default."""
def fftshift(input: Tensor, dim: Dims = None, *, axis: Dims = ...) -> Tensor:
    """A spectrum in the order of its frequencies, with zero in the middle of each dim in `dim`, by default all."""
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The real spectrum of a Hermitian signal, of which the input is the first half.

    `n` is the result's length, by default `2 * (bins - 1)`, so an odd length must be given. `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
def hfft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`hfft` over two dims. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def hfftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`hfft` over several dims, by default all or the last `len(s)`. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The inverse of `fft`.

    The input is first cut or padded with zeros to the length `n`. `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
def ifft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`ifft` over two dims. `s` gives their lengths, where -1 stands for the default."""
def ifftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`ifft` over several dims, by default all or the last `len(s)`. `s` gives their lengths, where -1 stands for the default."""
def ifftshift(input: Tensor, dim: Dims = None, *, axis: Dims = ...) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd sizes."""
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The inverse of `hfft`.

    The input is first cut or padded with zeros to the length `n`. `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
def ihfft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`ihfft` over two dims. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def ihfftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`ihfft` over several dims, by default all or the last `len(s)`. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The inverse of `rfft`. It ignores the imaginary parts that the spectrum of a real signal cannot have.

    `n` is the result's length, by default `2 * (bins - 1)`, so an odd length must be given. `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
def irfft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`irfft` over two dims. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def irfftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`irfft` over several dims, by default all or the last `len(s)`. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None, axis: int = ...) -> Tensor:
    """The first `n // 2 + 1` bins of the Fourier transform of a real signal. The others are their conjugates.

    The input is first cut or padded with zeros to the length `n`. `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
def rfft2(input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`rfft` over two dims. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
def rfftfreq(n: int, d: Number | Tensor = 1.0, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False, out: Tensor | None = None, layout: object = ..., memory_format: object = ..., pin_memory: bool = ...) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that lie `d` apart. None of them is negative."""
def rfftn(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`rfft` over several dims, by default all or the last `len(s)`. `s` gives their lengths, where -1 stands for the default. Only the last of them has a half spectrum."""
