"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import require_that
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.padding import pad
from numtensor.operations.views import unfold
from numtensor.primitives.copies import cast, full
from numtensor.primitives.fourier import FFT, IFFT, IRFFT, RFFT, Signal, precision_for
from numtensor.primitives.retyping import as_real
from numtensor.primitives.views import Patch, Region, detach, expand, narrow, swap
from numtensor.primitives.writes import assemble

LEAST_COVER = 1e-11  # of the squared windows at a sample, below which dividing by it would only magnify rounding


def _framing(n_fft: int, hop_length: int | None, win_length: int | None) -> tuple[int, int, int]:
    """The three lengths, checked and with their defaults."""
    n_fft = as_int("n_fft", n_fft)
    hop = n_fft // 4 if hop_length is None else as_int("hop_length", hop_length)
    width = n_fft if win_length is None else as_int("win_length", win_length)
    if not 0 < width <= n_fft:
        raise RuntimeError(f"expected 0 < win_length <= n_fft, but they are {width} and {n_fft}")
    if hop < 1:
        raise RuntimeError(f"hop_length must be at least 1, but is {hop}; its default is n_fft // 4")
    return n_fft, hop, width


def _margins(width: int, n_fft: int) -> tuple[int, int]:
    """Before and after a window, in the middle of its frame."""
    before = (n_fft - width) // 2
    return before, n_fft - width - before


def _as_wide_as_a_frame(window: Tensor | None, width: int, n_fft: int, like: Tensor) -> Tensor:
    if window is None:
        window = full(like._layout.resized((width,), like._layout.dtype.to_real()), 1)
    if window._layout.shape != (width,):
        raise RuntimeError(f"the window must have the shape [win_length] = [{width}], not {list(window._layout.shape)}")
    window = cast(window, precision_for(window._layout.dtype))
    return window if width == n_fft else pad(window, _margins(width, n_fft))


@op("numtensor", "Tensor")
def stft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, center: bool = True, pad_mode: str = "reflect", normalized: bool = False,
    onesided: bool | None = None, return_complex: bool | None = None, align_to_window: bool | None = None,
) -> Tensor:  # fmt: skip
    """The spectra of frames of `n_fft` samples along the last dim, as (..., bins, frames).

    Frames start `hop_length` apart, by default `n_fft // 4`. Each is multiplied by `window`, which has `win_length`
    elements and stands in its middle. With `center` the signal is padded so that frame t has its middle at sample
    `t * hop_length`. Otherwise the frame starts there or, with `align_to_window`, its window does.

    A real signal gives `n_fft // 2 + 1` bins unless `onesided` is False, and needs `return_complex`: if that is False,
    the real and imaginary parts form a last dim. `normalized` divides by the square root of `n_fft`.
    """
    n_fft, hop, width = _framing(n_fft, hop_length, win_length)
    x = cast(require_rank("the signal", input, 1), precision_for(input._layout.dtype))
    is_complex = x._layout.dtype.is_complex or (window is not None and window._layout.dtype.is_complex)
    if return_complex is None and not is_complex:
        raise RuntimeError("a real signal needs return_complex=True, or False for real and imaginary parts in a dim")
    if onesided and is_complex:
        raise RuntimeError("a complex signal or window has no one-sided spectrum; leave onesided out")
    if center and align_to_window is not None:
        raise RuntimeError("align_to_window needs center=False")
    if center:
        x = pad(x, (n_fft // 2, n_fft // 2), pad_mode)
    elif align_to_window:
        x = pad(x, _margins(width, n_fft))
    if x._layout.shape[-1] < n_fft or not input._layout.shape[-1]:
        raise RuntimeError(f"a signal of {input._layout.shape[-1]} samples is too short for n_fft={n_fft}")

    frames = unfold(x, -1, n_fft, hop)
    if window is not None or width < n_fft:
        frames = frames * _as_wide_as_a_frame(window, width, n_fft, x)
    is_onesided = not is_complex if onesided is None else onesided
    spectra = swap(apply1(RFFT if is_onesided else FFT, frames, Signal((-1,), (n_fft,), 1 if normalized else 0)))
    return spectra if return_complex is None or return_complex else as_real(spectra)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """The transpose of `unfold`."""
    own = frames._layout
    *batch, count, n_fft = own.shape
    signal = own.resized((*batch, n_fft + hop * (count - 1)))
    places = own.restrided(own.shape, (*signal.strides[:-1], hop, 1))
    return assemble([Patch(Region(signal, places, 0), frames)])


@op("numtensor", "Tensor")
def istft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, center: bool = True, normalized: bool = False, onesided: bool | None = None,
    length: int | None = None, return_complex: bool = False,
) -> Tensor:  # fmt: skip
    """The signal whose `stft` with the same arguments is `input`, or is nearest to it for a real window.

    The windows must leave no sample uncovered. `length` cuts the result or pads it with zeros, as is needed to get
    back a signal whose length is no multiple of `hop_length`. The result is real unless `return_complex` is True.
    """
    n_fft, hop, width = _framing(n_fft, hop_length, win_length)
    if not require_rank("the spectra", input, 2)._layout.dtype.is_complex:
        raise RuntimeError(f"takes complex spectra, not {input._layout.dtype.name}; convert with view_as_complex")
    bins, count = input._layout.shape[-2:]
    half = n_fft // 2 + 1
    is_onesided = bins != n_fft if onesided is None else onesided
    expected = half if is_onesided else n_fft
    if bins != expected or not count:
        raise RuntimeError(
            f"expected {expected} bins and at least 1 frame, but the shape is {list(input._layout.shape)}"
        )
    if hop > width:
        raise RuntimeError(f"hop_length {hop} leaves gaps between windows of {width} samples; take a shorter hop")
    window = _as_wide_as_a_frame(window, width, n_fft, input)
    if return_complex and is_onesided:
        raise RuntimeError("a one-sided spectrum is that of a real signal; leave return_complex out")
    if window._layout.dtype.is_complex and not return_complex:
        raise RuntimeError("a complex window needs return_complex=True")
    total = n_fft + hop * (count - 1)
    start = n_fft // 2 if center else 0
    length = total - 2 * start if length is None else as_int("length", length)
    if length < 0:
        raise RuntimeError(f"length cannot be negative, but is {length}")

    spectra = swap(input)
    signal = Signal((-1,), (n_fft,), 1 if normalized else 2)
    if return_complex:
        frames = apply1(IFFT, spectra, signal)
    else:
        frames = apply1(IRFFT, narrow(spectra, spectra._layout.ndim - 1, 0, half), signal)
    covered = min(length, total - start)
    sums = narrow(_overlap_add(frames * window, hop), frames._layout.ndim - 2, start, covered)
    cover = narrow(_overlap_add(expand(window * window, (count, n_fft)), hop), 0, start, covered)
    rule = "leave a sample uncovered; take a shorter hop or, if the window starts with 0, center=True"
    require_that(~(detach(cover).abs() < LEAST_COVER), "the windows", cover, rule, RuntimeError)
    return sums / cover if covered == length else pad(sums / cover, (0, length - covered))
