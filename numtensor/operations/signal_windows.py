"""The functions of `numtensor.signal.windows`. Each has `M` samples, and with `sym=False` is periodic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.base.dtypes import Number, dtype
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import as_scalar, require_that
from numtensor.operations.declaring.declaration import op
from numtensor.operations.tapers import BLACKMAN, HANN, Shape, bessel_arch, cosine_sum, taper, triangle

NUTTALL = (0.3635819, 0.4891775, 0.1365995, 0.0106411)  # the four terms with the lowest side lobes


def _window(shape: Shape, M: int, sym: bool, dtype: Any, device: Any, requires_grad: bool) -> Tensor:
    """As `taper`, with the type of error that PyTorch has in this namespace."""
    if isinstance(M, int) and M < 0:
        raise ValueError(f"M cannot be negative, but is {M}")
    return taper(shape, M, sym, dtype, device, requires_grad)


def _without_parameters(name: str, shape: Shape, summary: str) -> Callable[..., Tensor]:
    def window(
        M: int, *, sym: bool = True, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
    ) -> Tensor:
        return _window(shape, M, sym, dtype, device, requires_grad)

    window.__doc__ = f"{summary} It has `M` samples, and with `sym=False` is periodic."
    return op("signal.windows", name=name)(window)


bartlett = _without_parameters("bartlett", triangle, "A triangle, from 0 to 1 and back.")
blackman = _without_parameters("blackman", cosine_sum(BLACKMAN), f"`general_cosine` with `a={BLACKMAN}`.")
hann = _without_parameters("hann", cosine_sum(HANN), "One period of a raised cosine, from 0 to 1 and back.")
hamming = _without_parameters("hamming", cosine_sum((0.54, 0.46)), "`general_hamming` with `alpha=0.54`.")
nuttall = _without_parameters("nuttall", cosine_sum(NUTTALL), "Nuttall's sum of four cosines, with low side lobes.")
cosine = _without_parameters(
    "cosine",
    lambda offsets, reach: (offsets * (math.pi / (2 * reach + 1))).cos(),
    "The arch of a cosine, whose zeros lie half a sample outside.",
)


@op("signal.windows")
def general_cosine(
    M: int, *, a: Iterable[Number] | Tensor, sym: bool = True, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """The sum of `a[k] * cos(k * t)`, at `M` points t from -pi to pi."""
    if not isinstance(a, Iterable):
        raise TypeError(f"a must be a sequence of coefficients, not {type(a).__name__}")
    if not (coefficients := list(a)):
        raise ValueError("a needs at least one coefficient")
    return _window(cosine_sum(coefficients), M, sym, dtype, device, requires_grad)


@op("signal.windows")
def general_hamming(
    M: int, *, alpha: Number | Tensor = 0.54, sym: bool = True, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`alpha + (1 - alpha) * cos(t)`, at `M` points t from -pi to pi."""
    return _window(cosine_sum((alpha, 1 - alpha)), M, sym, dtype, device, requires_grad)


@op("signal.windows")
def gaussian(
    M: int, *, std: Number | Tensor = 1.0, sym: bool = True, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """A bell of height 1 over `M` samples, with a standard deviation of `std` samples."""

    def shape(offsets: Tensor, reach: float) -> Tensor:
        return ((offsets / as_scalar("std", std, offsets)).square() * -0.5).exp()

    require_that(std > 0, "std", std, "must be positive", ValueError)
    return _window(shape, M, sym, dtype, device, requires_grad)


@op("signal.windows")
def exponential(
    M: int, *, center: Number | Tensor | None = None, tau: Number | Tensor = 1.0, sym: bool = True,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`exp(-abs(n - center) / tau)` for n from 0 to `M - 1`. A `center` other than the middle needs `sym=False`."""

    def shape(offsets: Tensor, reach: float) -> Tensor:
        if center is not None:
            offsets = offsets + reach - as_scalar("center", center, offsets)
        return (-offsets.abs() / as_scalar("tau", tau, offsets)).exp()

    require_that(tau > 0, "tau", tau, "must be positive", ValueError)
    if sym and center is not None:
        raise ValueError("a symmetric window has its center in the middle; leave center out, or pass sym=False")
    return _window(shape, M, sym, dtype, device, requires_grad)


@op("signal.windows")
def kaiser(
    M: int, *, beta: Number | Tensor = 12.0, sym: bool = True, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`i0(beta * sqrt(1 - t ** 2)) / i0(beta)`, at `M` points t from -1 to 1. A larger `beta` lowers the side lobes."""
    require_that(beta >= 0, "beta", beta, "cannot be negative", ValueError)
    return _window(bessel_arch(beta), M, sym, dtype, device, requires_grad)
