"""The functions of `numtensor.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims, as_int, as_ints, wrap_dims
from numtensor.operations.arguments.scalars import as_scalar
from numtensor.operations.creation import as_leaf, new_layout
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import roll
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import COPY, cast, clone
from numtensor.primitives.fourier import FFT, IFFT, IRFFT, RFFT, Fourier, Signal, precision_for
from numtensor.primitives.indexing import iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.shape import PAD
from numtensor.primitives.views import narrow

_FORWARD_ROOTS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}  # see `Signal.roots`; the inverse has the rest


class _Family(NamedTuple):
    """A transform, which is public over one dim, over two and over any number."""

    primitive: Fourier
    is_inverse: bool
    conjugates: bool = False  # the half spectrum, which reverses the sign of the primitive's exponent


def _chosen_dims(dims: Ints | None, lengths: Ints | None, ndim: int) -> Ints:
    if dims is None:
        count = ndim if lengths is None else len(lengths)
        if count > ndim:
            raise RuntimeError(f"s has {count} sizes, but the input has only {ndim} dims")
        return tuple(range(-count, 0))
    if dims and not ndim:
        raise IndexError("a 0-d tensor has no dim to transform; add one with unsqueeze(0)")
    if lengths is not None and len(lengths) != len(dims):
        raise RuntimeError(f"s {list(lengths)} and dim {list(dims)} must pair up")
    return tuple(dim - ndim for dim in wrap_dims(dims, ndim))


@lru_cache(maxsize=1024)
def _signal(shape: Ints, lengths: Ints | None, dims: Ints | None, roots: int, is_half: bool) -> tuple[Signal, Ints]:
    """The params of a transform, and the shape to which its input is cut or padded. A length of -1 is the default."""
    dims = _chosen_dims(dims, lengths, len(shape))
    defaults = [shape[dim] for dim in dims]
    if is_half and dims:
        defaults[-1] = 2 * (defaults[-1] - 1)
    lengths = tuple(default if given == -1 else given for default, given in zip(defaults, lengths or defaults))
    if min(lengths, default=1) < 1:
        raise RuntimeError(
            f"a transform needs at least 1 point along each dim, but has {list(lengths)} "
            f"for shape {list(shape)}; give the lengths as n or s"
        )
    needed = list(shape)
    for dim, length in zip(dims, lengths):
        needed[dim] = length // 2 + 1 if is_half and dim == dims[-1] else length
    return Signal(dims, lengths, roots), tuple(needed)


def _resized(x: Tensor, shape: Ints) -> Tensor:
    """Cut at the end of each dim, or padded there with zeros."""
    for dim, size in enumerate(shape):
        if size < x._layout.shape[dim]:
            x = narrow(x, dim, 0, size)
    if x._layout.shape == shape:
        return x
    return apply2(PAD, x, 0, (tuple((0, new - old) for new, old in zip(shape, x._layout.shape)), "constant"))


def _transform(family: _Family, x: Tensor, lengths: Ints | None, dims: Ints | None, norm: str | None) -> Tensor:
    primitive, is_inverse, conjugates = family
    given = x._layout
    if not (norm is None or (isinstance(norm, str) and norm in _FORWARD_ROOTS)):
        raise RuntimeError(f'norm must be "backward", "ortho", "forward" or None, not {norm!r}')
    if primitive is RFFT and given.dtype.is_complex:
        raise RuntimeError(f"takes a real tensor, not {given.dtype.name}; use fft or ifft, or take its real part")
    roots = 2 - _FORWARD_ROOTS[norm] if is_inverse else _FORWARD_ROOTS[norm]
    signal, shape = _signal(given.shape, lengths, dims, roots, primitive is IRFFT)
    precision = precision_for(given.dtype)
    if not signal.dims:
        if primitive in (RFFT, IRFFT):
            raise RuntimeError("a real transform needs at least one dim")
        return apply1(COPY, x, (precision.to_complex(), None))
    x = cast(x if shape == given.shape else _resized(x, shape), precision)
    if primitive is IRFFT:
        return apply1(IRFFT, cast(conjugate(x) if conjugates else x, precision.to_complex()), signal)
    result = apply1(primitive, x, signal)
    return conjugate(result) if conjugates else result


def _optional_ints(what: str, values: Any) -> Ints | None:
    return None if values is None else as_ints(what, values)


def _declare(name: str, family: _Family, summary: str, lengths: str) -> tuple[Callable[..., Tensor], ...]:
    def over_one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and (n := as_int("n", n)) < 1:
            raise RuntimeError(f"n must be at least 1, but is {n}")
        return _transform(family, input, None if n is None else (n,), (as_int("dim", dim),), norm)

    def over_two(
        input: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return _transform(family, input, _optional_ints("s", s), _optional_ints("dim", dim), norm)

    def over_any(input: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        return _transform(family, input, _optional_ints("s", s), _optional_ints("dim", dim), norm)

    over_one.__doc__ = f"""{summary}

    {lengths} `norm` names the direction that is divided by the length: "backward" (the default) or "forward". With
    "ortho" both are divided by its square root.
    """
    several = "`s` gives their lengths, where -1 stands for the default."
    if family.primitive in (RFFT, IRFFT):
        several += " Only the last of them has a half spectrum."
    over_two.__doc__ = f"`{name}` over two dims. {several}"
    over_any.__doc__ = f"`{name}` over several dims, by default all or the last `len(s)`. {several}"
    forms: dict[str, Callable[..., Tensor]] = {name: over_one, f"{name}2": over_two, f"{name}n": over_any}
    return tuple(op("fft", name=public_name, out=True)(function) for public_name, function in forms.items())


_INPUT_LENGTH = "The input is first cut or padded with zeros to the length `n`."
_RESULT_LENGTH = "`n` is the result's length, by default `2 * (bins - 1)`, so an odd length must be given."

fft, fft2, fftn = _declare(
    "fft", _Family(FFT, is_inverse=False), "The discrete Fourier transform along a dim.", _INPUT_LENGTH
)
ifft, ifft2, ifftn = _declare("ifft", _Family(IFFT, is_inverse=True), "The inverse of `fft`.", _INPUT_LENGTH)
rfft, rfft2, rfftn = _declare(
    "rfft",
    _Family(RFFT, is_inverse=False),
    "The first `n // 2 + 1` bins of the Fourier transform of a real signal. The others are their conjugates.",
    _INPUT_LENGTH,
)
irfft, irfft2, irfftn = _declare(
    "irfft",
    _Family(IRFFT, is_inverse=True),
    "The inverse of `rfft`. It ignores the imaginary parts that the spectrum of a real signal cannot have.",
    _RESULT_LENGTH,
)
hfft, hfft2, hfftn = _declare(
    "hfft",
    _Family(IRFFT, is_inverse=False, conjugates=True),
    "The real spectrum of a Hermitian signal, of which the input is the first half.",
    _RESULT_LENGTH,
)
ihfft, ihfft2, ihfftn = _declare(
    "ihfft", _Family(RFFT, is_inverse=True, conjugates=True), "The inverse of `hfft`.", _INPUT_LENGTH
)


def _rolled_by_half(x: Tensor, dim: Dims, direction: int) -> Tensor:
    shape = x._layout.shape
    dims = (
        range(len(shape))
        if dim is None
        else [each for one in as_ints("dim", dim) for each in wrap_dims(one, len(shape))]
    )
    return roll(x, [direction * (shape[each] // 2) for each in dims], dims) if dims else clone(x)


@op("fft")
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """A spectrum in the order of its frequencies, with zero in the middle of each dim in `dim`, by default all."""
    return _rolled_by_half(input, dim, 1)


@op("fft")
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd sizes."""
    return _rolled_by_half(input, dim, -1)


def _frequencies(n: int, d: Number | Tensor, is_half: bool, dtype: Any, device: Any) -> Tensor:
    if (n := as_int("n", n)) < 0:
        raise RuntimeError(f"n cannot be negative, but is {n}")
    layout = new_layout((n // 2 + 1 if is_half else n,), dtype, device)
    if layout.dtype.is_exact:
        raise RuntimeError(f"frequencies need a float or complex dtype, not {layout.dtype.name}")
    cycles = cast(iota(layout.numel, layout.device), dtypes.float64)
    if not is_half:
        cycles = where(cycles < (n + 1) // 2, cycles, cycles - n)
    return cast(cycles / (n * as_scalar("d", d, cycles)), layout.dtype)


@op("fft", out=True)
def fftfreq(
    n: int, d: Number | Tensor = 1.0, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that lie `d` apart, in cycles per unit of `d`.

    >>> import numtensor as torch
    >>> torch.fft.fftfreq(4)
    tensor([ 0.0000,  0.2500, -0.5000, -0.2500])
    """
    return as_leaf(_frequencies(n, d, False, dtype, device), requires_grad)


@op("fft", out=True)
def rfftfreq(
    n: int, d: Number | Tensor = 1.0, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that lie `d` apart. None of them is negative."""
    return as_leaf(_frequencies(n, d, True, dtype, device), requires_grad)
