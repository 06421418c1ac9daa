"""The four Fourier transforms, which are each other's transposes in pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.dtypes import dtype, floating
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.fourier import Kind, Transform
from numtensor.primitives.copies import full
from numtensor.primitives.shape import PAD


class Signal(NamedTuple):
    """The params of a transform. The dims count from the end, so they also hold with a batch dim in front."""

    dims: Ints
    lengths: Ints  # of the whole signal along them, where a real transform's spectrum has only a half of the last
    roots: int  # how often the result is divided by the square root of the signal's size: 0, 1 or 2


class Fourier(LinearPrimitive):
    """`kernels.planning.fourier` defines the kinds. The operand is of 32-bit or 64-bit floats, or complex."""

    dependence = DependenceKind.FOURIER

    def __init__(self, kind: Kind) -> None:
        super().__init__(kind)
        self.kind = kind

    def layout(self, operands: Values, params: Signal) -> Layout:
        (x,) = operands
        whole = list(x.shape)
        for dim, length in zip(params.dims, params.lengths):
            whole[dim] = length
        half = whole.copy()
        half[params.dims[-1]] = params.lengths[-1] // 2 + 1
        has_wrong_dtype = self is (RFFT if x.dtype.is_complex else IRFFT) or x.dtype is not precision_for(x.dtype)
        if has_wrong_dtype or list(x.shape) != (half if self is IRFFT else whole) or min(params.lengths) < 1:
            raise RuntimeError(f"{self.name}: {x} does not fit a transform of lengths {list(params.lengths)}")
        return x.resized(half if self is RFFT else whole, x.dtype.to_real() if self is IRFFT else x.dtype.to_complex())

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Signal) -> Run:
        dims = tuple(dim + out.ndim for dim in params.dims)
        scale = math.prod(params.lengths) ** (-params.roots / 2)
        return backend.fourier.transform(out, operands[0], Transform(self.kind, dims, scale))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        """`irfft` counts each bin that has a mirror image twice, and `rfft` gives it once."""
        signal = plan.params
        if self is RFFT:
            return (apply1(IRFFT, g * _weights(signal, 0.5, plan.layout), signal),)
        if self is IRFFT:
            return (apply1(RFFT, g, signal) * _weights(signal, 2.0, plan.operands[0]),)
        return (apply1(IFFT if self is FFT else FFT, g, signal),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params)


def _weights(signal: Signal, weight: float, spectrum: Layout) -> Tensor:
    """Along a half spectrum: 1 for the bins that are their own mirror images, and `weight` for those between."""
    length = signal.lengths[-1]
    later_dims = -1 - signal.dims[-1]
    between = full(spectrum.resized(((length - 1) // 2, *[1] * later_dims)), weight)
    return apply2(PAD, between, 1, (((1, 1 - length % 2), *[(0, 0)] * later_dims), "constant"))


FFT = Fourier("fft")
IFFT = Fourier("ifft")
RFFT = Fourier("rfft")
IRFFT = Fourier("irfft")


def precision_for(element: dtype) -> dtype:
    """The dtype in which such elements are transformed. There are no complex numbers of 16-bit floats."""
    return floating(element).compute
