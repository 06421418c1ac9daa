"""Fourier transforms and windows. The references are sums with the matrices of the definition, and SciPy's windows."""

import functools

import numpy as np

from tests.support.op_table.operands import FLOATS, Dtype, X
from tests.support.op_table.rows import Op, bad, call


def precision(*arrays):
    return "float64" if any(x.dtype in ("float64", "complex128") for x in arrays) else "float32"


def rounded(result, *inputs):
    real = precision(*inputs)
    return result.astype(np.result_type(real, "complex64") if np.iscomplexobj(result) else real)


def along(x, dim, length, sign, bins_in=None, bins_out=None):
    """The sums of the definition. Where only some bins are given, each counts for its mirror image too."""
    given = np.arange(min(x.shape[dim], bins_in or length))
    matrix = np.exp(sign * 2j * np.pi * np.outer(given, np.arange(bins_out or length)) / length)
    if bins_in:
        matrix *= np.where(2 * given % length, 2, 1)[:, None]
    return np.moveaxis(np.moveaxis(x, dim, -1)[..., given] @ matrix, -1, dim)


def transform(name, x, s=None, dim=None, norm=None):
    takes_half, gives_half = name in ("irfft", "hfft"), name in ("rfft", "ihfft")
    is_inverse = name.startswith("i")
    dims = list(range(-(x.ndim if s is None else len(s)), 0) if dim is None else np.atleast_1d(dim))
    defaults = [x.shape[each] for each in dims]
    defaults[-1] = 2 * defaults[-1] - 2 if takes_half else defaults[-1]
    lengths = [default if n == -1 else n for default, n in zip(defaults, s or defaults)]
    sign, half = 1 if is_inverse else -1, lengths[-1] // 2 + 1
    y = along(x, dims[-1], lengths[-1], sign, half * takes_half, half * gives_half)
    for each, length in zip(dims[:-1], lengths):
        y = along(y, each, length, sign)
    power = 0.5 if norm == "ortho" else is_inverse == (norm != "forward")
    return rounded((y.real if takes_half else y) / np.prod(lengths, dtype=float) ** power, x)


def over_one(name, x, n=None, dim=-1, norm=None):
    return transform(name, x, n and [n], dim, norm)


def over_two(name, x, s=None, dim=(-2, -1), norm=None):
    return transform(name, x, s, dim, norm)


def family(name):
    takes_complex = name not in ("rfft", "ihfft")
    row = functools.partial(Op, takes_complex=takes_complex, dtypes=("int64", *FLOATS))
    one = [call(X(2, 4)), call(X(3, 2), 5, 0, "ortho"), call(X(4), 3, norm="forward"), call(X(2), 1)]
    one += [call(X(0, 3)).unlike_pytorch("MKL refuses an empty batch")]
    bad_one = [bad(IndexError, X()), bad(RuntimeError, X(3), 0), bad(RuntimeError, X(3), -1), bad(RuntimeError, X(0))]
    bad_one += [bad(RuntimeError, X(3), norm="unit"), bad(TypeError, X(3), 2.0), bad(IndexError, X(3), dim=1)]
    bad_several = [
        bad(RuntimeError, X(2, 2), dim=(0, -2)),
        bad(RuntimeError, X(2, 2), s=(2, 2, 2)),
        bad(RuntimeError, X(2, 2), s=(2, -2)),
    ]
    return [
        row(f"fft.{name}", functools.partial(over_one, name), one, bad_one),
        row(
            f"fft.{name}2",
            functools.partial(over_two, name),
            [call(X(2, 3)), call(X(2, 1, 3), (-1, 3), (2, 0))],
            bad_several,
        ),
        row(
            f"fft.{name}n",
            functools.partial(transform, name),
            [call(X(2, 1, 2, 3)), call(X(2, 3), (4,), norm="ortho")],
            bad_several,
        ),
    ]


def frame_window(window, width, n_fft):
    before = (n_fft - width) // 2
    return np.pad(np.ones(width) if window is None else window, (before, n_fft - width - before))


def stft(
    x, n_fft, hop_length=None, win_length=None, window=None, center=True, pad_mode="reflect", normalized=False,
    onesided=None, return_complex=True, align_to_window=False,
):  # fmt: skip
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    margin = n_fft // 2 if center else (n_fft - width) // 2 * align_to_window
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(margin, margin)], pad_mode)
    frames = np.stack([padded[..., i : i + n_fft] for i in range(0, padded.shape[-1] - n_fft + 1, hop)], -1)
    bins = n_fft if onesided is False or np.iscomplexobj(x) else n_fft // 2 + 1
    spectra = along(frames * frame_window(window, width, n_fft)[:, None], -2, n_fft, -1, bins_out=bins)
    spectra = rounded(spectra / n_fft ** (normalized / 2), x)
    return spectra if return_complex else np.stack([spectra.real, spectra.imag], -1)


def istft(
    x, n_fft, hop_length, win_length=None, window=None, center=True, normalized=False, length=None, return_complex=False
):
    x = x[..., 0] + 1j * x[..., 1]
    window = frame_window(window, win_length or n_fft, n_fft)
    frames = along(x, -2, n_fft, 1, None if return_complex else n_fft // 2 + 1) / n_fft ** (1 - normalized / 2)
    total = n_fft + hop_length * (x.shape[-1] - 1)
    sums, cover = np.zeros((*x.shape[:-2], total), complex), np.zeros(total)
    for i in range(x.shape[-1]):
        sums[..., i * hop_length :][..., :n_fft] += frames[..., i] * window
        cover[i * hop_length :][:n_fft] += window**2
    start = n_fft // 2 * center
    signal = (sums / cover)[..., start:][..., : length or total - 2 * start]
    return rounded(signal if return_complex else signal.real, x)


def from_parts(function, parts, *args, **options):
    """`istft` takes only complex spectra."""
    return function(parts[..., 0] + 1j * parts[..., 1], *args, **options)


def frequencies(function):
    return lambda n, d=1.0, dtype="float32": function(n, d).astype(dtype)


def window(name, *parameters, **defaults):
    """SciPy's window of this name, which takes these keywords in order."""

    def reference(count, sym=True, dtype="float32", **options):
        from scipy.signal import windows  # it takes a second to import

        values = [(defaults | options)[each] for each in parameters]
        return getattr(windows, name)(count, *values, sym=sym).astype(dtype)

    return reference


def periodic(reference):
    return lambda count, periodic=True, **options: reference(count, sym=not periodic, **options)


def hamming_window(count, periodic=True, alpha=0.54, beta=0.46, **options):
    return window("general_cosine", "a")(count, sym=not periodic, a=[alpha, beta], **options)


factory = functools.partial(Op, is_factory=True, dtypes=FLOATS, takes_out=False)
TOP_LEVEL = [call(5), call(4, False, dtype=Dtype()), call(1), call(0)]
BAD_TOP_LEVEL = [bad(RuntimeError, -1), bad(RuntimeError, 3, dtype=Dtype("int64")), bad(TypeError, 2.5)]
IN_SIGNAL = [call(5), call(4, sym=False, dtype=Dtype())]
BAD_IN_SIGNAL = [bad(ValueError, -1)]
SHIFTS = [call(X(3, 4)), call(X(2, 5), -1), call(X(0, 3)), call(X(1, 3), (0, 1))]
COUNTS = [call(5), call(4, 0.5, dtype=Dtype()), call(1)]
NEGATIVE, NO_FLOAT = bad(RuntimeError, -3), bad(RuntimeError, 3, dtype=Dtype("int64"))
BAD_COUNTS = [NEGATIVE, NO_FLOAT]
BAD_HALF_COUNTS = [NEGATIVE.unlike_pytorch("it gives no frequencies"), NO_FLOAT]
TAPER = X(3, low=1.0)

OPS = [
    *[row for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for row in family(name)],
    *[
        Op(
            f"fft.{name}",
            lambda x, dim=None, name=name: getattr(np.fft, name)(x, dim),
            SHIFTS,
            [bad(IndexError, X(2), 1)],
            takes_out=False,
            takes_complex=True,
        )
        for name in ("fftshift", "ifftshift")
    ],
    factory("fft.fftfreq", frequencies(np.fft.fftfreq), COUNTS, BAD_COUNTS, takes_out=True),
    factory("fft.rfftfreq", frequencies(np.fft.rfftfreq), COUNTS, BAD_HALF_COUNTS, takes_out=True),
    Op(
        "stft",
        stft,
        [
            call(X(6), 4, 2, window=X(4), return_complex=True),
            call(X(2, 5), 3, 2, 2, center=False, normalized=True, onesided=False, return_complex=False),
            call(X(4), 4, pad_mode="constant", return_complex=True),
            call(X(5), 4, 2, 2, X(2), center=False, return_complex=True, align_to_window=True),
        ],
        [
            bad(RuntimeError, X(8), 4),
            bad(RuntimeError, X(3), 4, center=False, return_complex=True),
            bad(RuntimeError, X(8), 4, 0, return_complex=True),
            bad(RuntimeError, X(8), 4, 1, 5, return_complex=True),
            bad(RuntimeError, X(8), 4, window=X(3), return_complex=True),
        ],
        FLOATS,
        takes_out=False,
        takes_complex=True,
    ),
    Op(
        "istft",
        istft,
        [
            call(X(3, 3, 2), 4, 2, 3, TAPER).real_only(),
            call(X(2, 3, 2, 2), 3, 1, center=False, normalized=True, return_complex=True),
            call(X(4, 2, 2), 4, 3, length=4),
        ],
        [
            bad(RuntimeError, X(2, 3, 2), 4, 2),
            bad(RuntimeError, X(3, 3, 2), 4, 3, 2),
            bad(RuntimeError, X(3, 3, 2), 4, 2, return_complex=True),
            bad(RuntimeError, X(3, 3, 2), 4, 2, 2, center=False),
        ],
        FLOATS,
        takes_out=False,
        through=from_parts,
    ),
    *[
        factory(f"{name}_window", periodic(window(name)), TOP_LEVEL, BAD_TOP_LEVEL)
        for name in ("hann", "blackman", "bartlett")
    ],
    factory("hamming_window", hamming_window, [*TOP_LEVEL, call(4, True, 0.7, 0.2)], BAD_TOP_LEVEL),
    factory(
        "kaiser_window",
        periodic(window("kaiser", "beta", beta=12.0)),
        [*TOP_LEVEL, call(4, beta=150.0)],
        [*BAD_TOP_LEVEL, bad(ValueError, 3, True, 1000.0).unlike_pytorch("PyTorch gives NaN")],
    ),
    *[
        factory(f"signal.windows.{name}", window(name), IN_SIGNAL, BAD_IN_SIGNAL)
        for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")
    ],
    factory(
        "signal.windows.gaussian",
        window("gaussian", "std", std=1.0),
        [*IN_SIGNAL, call(4, std=2.5)],
        [bad(ValueError, 3, std=0)],
    ),
    factory(
        "signal.windows.kaiser",
        window("kaiser", "beta", beta=12.0),
        [*IN_SIGNAL, call(4, beta=0.0)],
        [bad(ValueError, 3, beta=-1.0)],
    ),
    factory(
        "signal.windows.general_hamming",
        window("general_hamming", "alpha", alpha=0.54),
        [*IN_SIGNAL, call(4, alpha=0.7)],
        BAD_IN_SIGNAL,
    ),
    factory(
        "signal.windows.general_cosine",
        window("general_cosine", "a"),
        [call(5, a=[0.5, 0.3, 0.2]), call(4, a=[2.0], sym=False)],
        [bad(ValueError, 3, a=[]), bad(TypeError, 3, a=1.0)],
    ),
    factory(
        "signal.windows.exponential",
        window("exponential", "center", "tau", center=None, tau=1.0),
        [*IN_SIGNAL, call(4, center=1.0, tau=2.0, sym=False)],
        [bad(ValueError, 3, tau=0), bad(ValueError, 3, center=1.0)],
    ),
]
