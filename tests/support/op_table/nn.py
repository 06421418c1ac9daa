"""`nn.functional`. The references loop over windows and pixels, and compute in float64."""

import itertools
import math

import numpy as np

from tests.support.op_table.operands import FLOATS, Operand, X, given, index, mask
from tests.support.op_table.rows import Op, bad, call

INTS = X(3, dtype="int64")


def row(name, reference, *samples, errors=(), **options):
    def in_float64(*args, **kwargs):
        floats = [x.dtype for x in args if isinstance(x, np.ndarray) and x.dtype.kind == "f"]

        def convert(x, dtype):
            return x.astype(dtype) if isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind == "f" else x

        results = reference(*(convert(x, float) for x in args), **{key: convert(x, float) for key, x in kwargs.items()})
        return [convert(y, floats and floats[0]) for y in (results if isinstance(results, tuple) else [results])]

    return Op(f"nn.functional.{name}", in_float64, samples, errors, **{"dtypes": FLOATS, "takes_out": False} | options)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x, beta=1, threshold=math.inf):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def log_softmax(x, dim):
    return x - np.logaddexp.reduce(x, dim, keepdims=True)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def activation(name, reference, *options, errors=()):
    samples = [call(X(2, 5, low=-7, high=7), *each) for each in options or [()]]
    return row(name, reference, *samples, errors=errors)


NO_INTS = [bad(RuntimeError, INTS)]
ACTIVATIONS = [
    activation("relu", lambda x: np.maximum(x, 0)),
    activation("relu6", lambda x: x.clip(0, 6)),
    activation("leaky_relu", lambda x, a=0.01: np.where(x > 0, x, a * x), (), (-2,), errors=NO_INTS),
    activation("hardtanh", lambda x, a=-1, b=1: x.clip(a, b), (), (-4, 5), errors=[bad(ValueError, X(2), 1, 0)]),
    activation("hardsigmoid", lambda x: (x / 6 + 0.5).clip(0, 1)),
    activation("hardswish", lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    activation("threshold", lambda x, limit, value: np.where(x > limit, x, value), (0.5, -3)),
    activation("hardshrink", lambda x, a: x * (abs(x) > a), (2,)),
    activation("softshrink", lambda x, a: x - x.clip(-a, a), (2,), errors=[bad(RuntimeError, X(2), -1)]),
    activation("tanhshrink", lambda x: x - np.tanh(x)),
    activation("softsign", lambda x: x / (1 + abs(x))),
    activation("elu", elu, (), (0.3,), errors=NO_INTS),
    activation("celu", lambda x, a: a * elu(x / a), (2.0,), errors=[bad(RuntimeError, X(2), 0)]),
    activation("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activation("silu", lambda x: x * sigmoid(x), errors=NO_INTS),
    activation("softplus", softplus, (), (2, 3), (-0.5,), errors=NO_INTS),
    activation("mish", lambda x: x * np.tanh(softplus(x))),
    activation("logsigmoid", lambda x: -softplus(-x), errors=NO_INTS),
    activation("softmax", lambda x, dim: np.exp(log_softmax(x, dim)), (0,), (1,)),
    activation("softmin", lambda x, dim: np.exp(log_softmax(-x, dim)), (-1,)),
    activation("log_softmax", log_softmax, (0,), (1,)),
    activation("glu", lambda x, _: x[:1] * sigmoid(x[1:]), (0,), errors=[bad(RuntimeError, X(3))]),
    row("gelu", gelu, call(X(2, 5)), call(X(7), approximate="tanh"), errors=[bad(RuntimeError, X(2), approximate="")]),
    row(
        "prelu",
        lambda x, a: np.where(x > 0, x, a[:, None] * x),
        call(X(2, 3, 2), X(3)),
        call(X(2, 2), X(1)),
        errors=[bad(RuntimeError, X(2, 3), X(2))],
    ),
]

LOOKUPS = [
    row(
        "linear",
        lambda x, w, b=0: x @ w.T + b,
        call(X(3, 4), X(2, 4), X(2)),
        call(X(2, 1, 3), X(2, 3)),
        call(X(3), X(3)),
        errors=[
            bad(RuntimeError, X(2, 3), X(3, 2)),
            bad(RuntimeError, X(2, 3), X(2, 3, dtype="float64")),
            bad(RuntimeError, X(2, 3), X(2, 3), X(3)),
        ],
    ),
    row(
        "bilinear",
        lambda x, y, w, b: np.einsum("ni,oij,nj->no", x, w, y) + b,
        call(X(2, 3), X(2, 4), X(2, 3, 4), X(2)),
        errors=[bad(RuntimeError, X(2, 3), X(1, 4), X(2, 3, 4))],
    ),
    row(
        "embedding",
        lambda places, table: table[places],
        call(index(2, 3, size=4), X(4, 3)),
        call(index(size=4), X(4, 2)),
        errors=[
            bad(IndexError, given([4], "int64"), X(4, 2)),
            bad(IndexError, given([-1], "int64"), X(4, 2)),
            bad(RuntimeError, X(2), X(4, 2)),
        ],
    ),
    row(
        "one_hot",
        lambda labels, count: np.eye(count, dtype=np.int64)[labels],
        call(index(2, 3, size=4), 5),
        errors=[bad(RuntimeError, given([3], "int64"), 3), bad(RuntimeError, given([-1], "int64"), 3)],
        dtypes=["int64"],
    ),
]


def spread(rank, *values):
    return [np.broadcast_to(value, rank) for value in values]


def taps_of(window, taps, stride, padding, dilation, image):
    """(tap, pixel) for the taps of one window that lie in the image."""
    for tap in np.ndindex(*taps):
        pixel = np.array(window) * stride + np.array(tap) * dilation - padding
        if ((pixel >= 0) & (pixel < image)).all():
            yield tap, tuple(pixel)


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim < w.ndim:
        return conv(x[None], w, bias, stride, padding, dilation, groups)[0]
    image, reach = np.array(x.shape[2:]), (np.array(w.shape[2:]) - 1) * dilation
    counts = image if padding == "same" else (image + 2 * np.array(padding) - reach - 1) // stride + 1
    out, padding = np.zeros((len(x), len(w), *counts)), reach // 2 if padding == "same" else padding
    for window in np.ndindex(*counts):
        for tap, pixel in taps_of(window, w.shape[2:], stride, padding, dilation, image):
            pairs = zip(np.split(x[(..., *pixel)], groups, 1), np.split(w[(..., *tap)], groups))
            out[(..., *window)] += np.hstack([a @ b.T for a, b in pairs])
    return out if bias is None else (out.T + bias[:, None]).T


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    spans = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    image = spans - 2 * np.array(padding) + output_padding
    out = np.zeros((len(x), groups * w.shape[1], *image))
    for window in np.ndindex(*x.shape[2:]):
        for tap, pixel in taps_of(window, w.shape[2:], stride, padding, dilation, image):
            pairs = zip(np.split(x[(..., *window)], groups, 1), np.split(w[(..., *tap)], groups))
            out[(..., *pixel)] += np.hstack([a @ b for a, b in pairs])
    return out if bias is None else (out.T + bias[:, None]).T


def pickers(channels, taps):
    """Weights with which a convolution copies out its patches."""
    return np.eye(channels * math.prod(taps)).reshape(-1, channels, *taps)


def unfold(x, taps, **options):
    patches = conv(x, pickers(x.shape[1], taps), **options)
    return patches.reshape(*patches.shape[:2], -1)


def fold(x, size, taps):
    patches = x.reshape(*x.shape[:2], *(np.array(size) - taps + 1))
    return conv_transpose(patches, pickers(x.shape[1] // math.prod(taps), taps))


def S(*shape):
    return X(*shape, low=-1, high=1)


CONVOLUTIONS = [
    row("conv1d", conv, call(S(2, 4, 7), S(2, 2, 3), S(2), 2, 3, 2, 2), call(S(2, 5), S(3, 2, 4), padding="same")),
    row(
        "conv2d",
        conv,
        call(S(2, 3, 5, 4), S(2, 3, 3, 2), S(2), padding=1),
        call(S(2, 4, 5, 6), S(6, 2, 2, 3), stride=(2, 1), dilation=(1, 2), padding=(0, 1), groups=2),
        call(S(0, 2, 3, 3), S(2, 2, 2, 2)),
        errors=[
            bad(RuntimeError, S(2, 3), S(2, 3, 1, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 2, 1, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 5, 1)),
            bad(RuntimeError, S(1, 4, 4, 4), S(3, 2, 1, 1), groups=2),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), groups=0),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), S(3)),
            bad(RuntimeError, S(1, 3, 4, 4), X(2, 3, 1, 1, dtype="float64")),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), stride=0),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding=-1),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding=(1, 1, 1)),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding="full"),
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1), padding="same", stride=2),
            bad(TypeError, S(1, 3, 4, 4), S(2, 3, 1, 1), stride=1.5),
        ],
    ),
    row("conv3d", conv, call(S(1, 2, 3, 4, 3), S(2, 2, 2, 2, 1), None, (1, 2, 1), (1, 0, 1))),
    row("conv_transpose1d", conv_transpose, call(S(2, 4, 3), S(4, 3, 3), S(6), 3, 1, 2, 2, 2)),
    row(
        "conv_transpose2d",
        conv_transpose,
        call(S(2, 2, 3, 2), S(2, 3, 4, 4), stride=2, padding=1),
        call(S(1, 2, 4, 3), S(2, 1, 2, 3), padding=(2, 0), dilation=2, output_padding=1),
        errors=[
            bad(RuntimeError, S(1, 3, 4, 4), S(2, 3, 1, 1)),
            bad(RuntimeError, S(1, 2, 4, 4), S(2, 3, 1, 1), output_padding=1),
            bad(RuntimeError, S(1, 2, 2, 2), S(2, 3, 1, 1), padding=2),
        ],
    ),
    row("conv_transpose3d", conv_transpose, call(S(1, 2, 2, 1, 2), S(2, 2, 2, 2, 3), stride=(1, 2, 2))),
    row(
        "unfold",
        unfold,
        call(X(2, 2, 4, 5), (2, 3), padding=1, stride=2, dilation=(2, 1)),
        call(X(1, 2, 2, 2), (1, 1)),
        errors=[bad(RuntimeError, X(1, 2, 2, 2), 3)],
    ),
    row("fold", fold, call(X(2, 8, 6), (3, 4), (2, 2)), errors=[bad(RuntimeError, X(2, 8, 5), (3, 4), 2)]),
]


def pooled(rank, x, taps, stride, padding, dilation, ceil_mode, of_window):
    """`of_window(values, flat places, window)` for each window, stacked."""
    taps, stride, padding, dilation = spread(rank, taps, stride or taps, padding, dilation)
    image, rounded = np.array(x.shape[-rank:]), np.ceil if ceil_mode else np.floor
    counts = rounded((image + 2 * padding - (taps - 1) * dilation - 1) / stride).astype(int) + 1
    counts -= (counts - 1) * stride >= image + padding
    results = []
    for window in np.ndindex(*counts):
        pixels = tuple(zip(*(pixel for _, pixel in taps_of(window, taps, stride, padding, dilation, image))))
        padded = len(list(taps_of(window, taps, stride, 0, dilation, image + 2 * padding)))
        results.append(of_window(x[(..., *pixels)], np.ravel_multi_index(pixels, image), padded))
    return tuple(np.stack(parts, -1).reshape(*x.shape[:-rank], *counts) for parts in zip(*results))


def max_pool(rank):
    def reference(x, taps, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
        def of_window(values, places, _):
            return values.max(-1), places[values.argmax(-1)]

        return pooled(rank, x, taps, stride, padding, dilation, ceil_mode, of_window)[: 1 + return_indices]

    return reference


def avg_pool(rank):
    def reference(x, taps, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
        def of_window(values, places, padded):
            return (values.sum(-1) / (divisor_override or (padded if count_include_pad else len(places))),)

        return pooled(rank, x, taps, stride, padding, 1, ceil_mode, of_window)

    return reference


def adaptive_avg_pool(x, sizes):
    for dim, count in enumerate(sizes, x.ndim - len(sizes)):
        size, count = x.shape[dim], count or x.shape[dim]
        spans = [range(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]
        x = np.stack([x.take(span, dim).mean(dim) for span in spans], dim)
    return x


def cubic(gap):
    return 1.25 * gap**3 - 2.25 * gap**2 + 1 if gap <= 1 else -0.75 * gap**3 + 3.75 * gap**2 - 6 * gap + 3


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None):
    if mode == "area":
        return adaptive_avg_pool(x, size)
    for dim, old in enumerate(x.shape[2:], 2):
        new = size[dim - 2] if size else int(old * scale_factor)
        step, matrix = old / new if size else 1 / scale_factor, np.zeros((old, new))
        for i in range(new):
            place = i * (old - 1) / (new - 1) if align_corners else (i + 0.5) * step - 0.5
            if mode.startswith("nearest"):
                matrix[int((i + 0.5 * (mode != "nearest")) * step), i] = 1
            for pixel in range(math.floor(place) - 1, math.floor(place) + 3) if "nearest" not in mode else ():
                gap = abs(place - pixel)
                matrix[min(max(pixel, 0), old - 1), i] += cubic(gap) if mode == "bicubic" else max(1 - gap, 0)
        x = np.moveaxis(np.moveaxis(x, dim, -1) @ matrix, -1, dim)
    return x


def pixel_shuffle(x, r):
    out = np.zeros((*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r))
    for i, j in np.ndindex(r, r):
        out[..., i::r, j::r] = x[..., i * r + j :: r * r, :, :]
    return out


def pixel_unshuffle(x, r):
    parts = np.stack([x[..., i::r, j::r] for i, j in np.ndindex(r, r)], -3)
    return parts.reshape(*x.shape[:-3], -1, *parts.shape[-2:])


TIES = given([[[-np.inf, -np.inf, 1.0, 1.0, np.nan, 2.0]]])
RESAMPLING = [
    row("max_pool1d", max_pool(1), call(X(2, 7), 3, 2, 1, 2, True, True), call(TIES, 2, 1, 1, return_indices=True)),
    row(
        "max_pool2d",
        max_pool(2),
        call(X(2, 2, 4, 5), 2),
        call(X(2, 5, 6), (3, 2), 2, 1, ceil_mode=True, return_indices=True),
        errors=[
            bad(RuntimeError, X(4, 4), 2),
            bad(RuntimeError, X(1, 4, 4), 5),
            bad(RuntimeError, X(1, 4, 4), 0),
            bad(RuntimeError, X(1, 4, 4), 2, padding=2),
            bad(RuntimeError, X(1, 1, 1), 2, 1, 1, 2).unlike_pytorch("it gives -inf, and an index outside the image"),
        ],
    ),
    row("max_pool3d", max_pool(3), call(X(1, 2, 3, 4, 3), 2, (1, 2, 1), (1, 0, 0), return_indices=True)),
    row("avg_pool1d", avg_pool(1), call(X(2, 2, 6), 3, 2, 1, True), call(X(2, 3), 1)),
    row(
        "avg_pool2d",
        avg_pool(2),
        call(X(2, 2, 4, 5), 2),
        call(X(2, 4, 5), 3, 2, 1, True, False),
        call(X(1, 3, 3), 2, 1, divisor_override=3),
        errors=[bad(RuntimeError, X(1, 4, 4), 2, divisor_override=0), bad(RuntimeError, X(1, 4, 4), 2, 0)],
    ),
    row("avg_pool3d", avg_pool(3), call(X(1, 2, 3, 4, 3), 2, 1, 1, count_include_pad=False)),
    row("adaptive_avg_pool1d", adaptive_avg_pool, call(X(2, 3), (7,))),
    row(
        "adaptive_avg_pool2d",
        adaptive_avg_pool,
        call(X(2, 2, 4, 5), (2, 3)),
        call(X(2, 3, 4), (None, 1)),
        errors=[bad(RuntimeError, X(1, 0, 4), 2), bad(RuntimeError, X(1, 4, 4), -2)],
    ),
    row("adaptive_avg_pool3d", adaptive_avg_pool, call(X(2, 3, 2, 4), (2, 1, 2))),
    row(
        "interpolate",
        interpolate,
        call(X(2, 2, 2, 3), scale_factor=2),
        call(X(1, 2, 5), scale_factor=1.7),
        call(X(1, 1, 3, 5), (4, 3), mode="nearest-exact"),
        call(X(1, 2, 3, 4), scale_factor=1.5, mode="bilinear"),
        call(X(1, 2, 4), (7,), mode="linear", align_corners=True),
        call(X(1, 1, 2, 3, 2), (3, 2, 2), mode="trilinear"),
        call(X(1, 1, 4, 3), (3, 7), mode="bicubic"),
        call(X(1, 2, 5), (2,), mode="area"),
        errors=[
            bad(ValueError, X(1, 1, 2)),
            bad(ValueError, X(1, 1, 2), 4, 2),
            bad(ValueError, X(1, 1, 2), (4, 4)),
            bad(ValueError, X(1, 1, 2), 4, align_corners=True),
            bad(RuntimeError, X(1, 1, 2), 0),
            bad(NotImplementedError, X(1, 1, 2), 4, mode="bilinear"),
        ],
    ),
    row(
        "pixel_shuffle",
        pixel_shuffle,
        call(X(2, 8, 2, 3), 2),
        call(X(2, 1, 1), 1),
        errors=[bad(RuntimeError, X(3, 2, 2), 2)],
    ),
    row("pixel_unshuffle", pixel_unshuffle, call(X(2, 4, 2), 2), errors=[bad(RuntimeError, X(1, 3, 2), 2)]),
]


def standardized(x, dims, eps):
    return (x - x.mean(dims, keepdims=True)) / np.sqrt(x.var(dims, keepdims=True) + eps)


def by_channel(x, weight, bias):
    return np.moveaxis(np.moveaxis(x, 1, -1) * (1 if weight is None else weight) + (0 if bias is None else bias), -1, 1)


def batch_norm(x, mean, var, weight=None, bias=None, training=False, eps=1e-5):
    if not training:
        return by_channel(by_channel(by_channel(x, None, -mean), (var + eps) ** -0.5, None), weight, bias)
    return by_channel(standardized(x, (0, *range(2, x.ndim)), eps), weight, bias)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return by_channel(standardized(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape), weight, bias)


def length(x, p, dim):
    return np.linalg.norm(x, p, dim, keepdims=True)


def attention(q, k, v, attn_mask=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    visible = np.tri(q.shape[-2], k.shape[-2], dtype=bool) if is_causal else np.asarray(attn_mask)
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    weights = np.exp(scores) * (visible if visible.dtype == bool else np.exp(visible))
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v


def P(*shape):
    return X(*shape, low=0.2, high=0.8)


NORMS = [
    row(
        "batch_norm",
        batch_norm,
        call(X(2, 3, 2, 5), None, None, X(3), X(3), True),
        call(X(5, 2), None, None, training=True, eps=0.1),
        call(X(2, 3, 2), X(3), P(3), X(3), X(3)),
        errors=[
            bad(ValueError, X(1, 3), X(3), P(3), training=True),
            bad(RuntimeError, X(2, 3), None, None),
            bad(RuntimeError, X(2, 3), X(3), P(2), training=True),
            bad(RuntimeError, X(2, 3), X(3), P(3), X(2), training=True),
        ],
    ),
    row(
        "instance_norm",
        lambda x, **options: group_norm(x, x.shape[1], **options),
        call(X(2, 2, 3, 3), weight=X(2), bias=X(2)),
        errors=[bad(ValueError, X(2, 3, 1))],
    ),
    row("group_norm", group_norm, call(X(2, 4, 5), 2, None, X(4)), errors=[bad(RuntimeError, X(2, 3, 2), 2)]),
    row(
        "layer_norm",
        lambda x, shape, w=1, b=0: standardized(x, tuple(range(-len(shape), 0)), 1e-5) * w + b,
        call(X(3, 2, 5), (2, 5), X(2, 5), X(2, 5)),
        call(X(2, 4), (4,), X(4)),
        errors=[bad(RuntimeError, X(2, 3), (2,)), bad(RuntimeError, X(2, 3), ()), bad(RuntimeError, X(3), (3,), X(1))],
    ),
    row("rms_norm", lambda x, _, w: x / np.sqrt((x * x).mean(-1, keepdims=True)) * w, call(X(2, 6), (6,), X(6))),
    row("normalize", lambda x, p=2, dim=1: x / length(x, p, dim), call(X(2, 3)), call(X(3, 2), 1, 0), takes_out=True),
    row("cosine_similarity", lambda x, y: (x * y / length(x, 2, 1) / length(y, 2, 1)).sum(1), call(X(2, 3), X(1, 3))),
    row("pairwise_distance", lambda x, y: length(x - y + 1e-6, 2, -1)[:, 0], call(X(2, 3), X(2, 3))),
    row(
        "scaled_dot_product_attention",
        attention,
        call(S(2, 3, 2), S(2, 4, 2), S(2, 4, 3), S(3, 4)),
        call(S(5, 2), S(2, 2), S(2, 3), mask(5, 2), scale=2.0),
        call(S(1, 4, 2, 2), S(1, 2, 3, 2), S(1, 2, 3, 2), is_causal=True, enable_gqa=True),
        errors=[
            bad(RuntimeError, S(3, 2), S(3, 3), S(3, 2)),
            bad(RuntimeError, S(3, 2), S(3, 2), S(3, 2), S(2, 3, 3)),
            bad(RuntimeError, S(3, 2), S(3, 2), S(3, 2), X(3, 3, dtype="int64")),
        ],
    ),
]


def reducing(losses):
    def reference(*args, reduction="mean", **options):
        values = losses(*args, **options)
        return {"none": values, "mean": values.mean(), "sum": values.sum(), "batchmean": values.sum() / len(values)}[
            reduction
        ]

    return reference


def nll_loss(scores, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    classes = scores.shape[1]
    scores, weight = np.moveaxis(scores, 1, -1), np.ones(classes) if weight is None else weight
    is_soft = target.dtype.kind == "f"
    shares = np.moveaxis(target, 1, -1) if is_soft else np.eye(classes)[target]
    counts = is_soft or target != ignore_index
    losses = -(scores * weight * (shares * (1 - label_smoothing) + label_smoothing / classes)).sum(-1) * counts
    total = losses.size if is_soft else (weight[target] * counts).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


def smooth_l1(x, y, beta=1.0):
    return np.where(abs(x - y) < beta, (x - y) ** 2 / 2 / beta, abs(x - y) - beta / 2)


def binary_cross_entropy(p, target, weight=1, pos_weight=1):
    return -weight * (pos_weight * target * np.log(p) + (1 - target) * np.log1p(-p))


LABELS = Operand(lambda rng, _: rng.permuted([[0, 1, 2], [2, 0, 2]], axis=1), "labels", "int64")
BAD_LABELS = [
    bad(IndexError, X(1, 3), given([3], "int64")),
    bad(IndexError, X(1, 3), given([-1], "int64")),
    bad(ValueError, X(2, 3), given([1], "int64")),
    bad(RuntimeError, X(2, 3), X(2)),
    bad(RuntimeError, X(2, 3), index(2, size=3), X(2)),
    bad(ValueError, X(2, 3), index(2, size=3), reduction="avg"),
]
LOSSES = [
    row("mse_loss", reducing(lambda x, y: (x - y) ** 2), call(X(2, 3), X(2, 3)), call(X(2), X(2), reduction="none")),
    row("l1_loss", reducing(lambda x, y: abs(x - y)), call(X(2, 3), X(2, 3), reduction="sum")),
    row(
        "smooth_l1_loss",
        reducing(smooth_l1),
        call(X(8), X(8), beta=2.0),
        call(X(3), X(3), beta=0.0),
        errors=[bad(RuntimeError, X(2), X(2), beta=-1.0)],
    ),
    row("huber_loss", reducing(lambda x, y, delta: delta * smooth_l1(x, y, delta)), call(X(8), X(8), delta=2.0)),
    row(
        "nll_loss",
        nll_loss,
        call(X(4, 3), index(4, size=3)),
        call(X(2, 3, 3), LABELS, P(3), ignore_index=0),
        errors=BAD_LABELS,
    ),
    row(
        "cross_entropy",
        lambda x, *args, **options: nll_loss(log_softmax(x, 1), *args, **options),
        call(X(4, 3), index(4, size=3), reduction="none"),
        call(X(2, 3, 3), LABELS, P(3), ignore_index=2, label_smoothing=0.2),
        call(X(2, 3), P(2, 3), P(3), label_smoothing=0.1),
        errors=[*BAD_LABELS, bad(RuntimeError, X(2, 3), index(2, size=3), label_smoothing=2.0)],
    ),
    row(
        "kl_div",
        reducing(lambda x, y, log_target=False: np.exp(y) * (y - x) if log_target else y * (np.log(y) - x)),
        call(X(2, 3), P(2, 3), reduction="batchmean"),
        call(X(3), S(3), log_target=True, reduction="none"),
    ),
    row(
        "binary_cross_entropy",
        reducing(binary_cross_entropy),
        call(P(2, 3), P(2, 3), P(3)),
        errors=[
            bad(RuntimeError, given([1.5]), P(1)),
            bad(RuntimeError, P(1), given([-1.0])),
            bad(ValueError, P(2), P(2, 1)),
        ],
    ),
    row(
        "binary_cross_entropy_with_logits",
        reducing(lambda x, *args, **options: binary_cross_entropy(sigmoid(x), *args, **options)),
        call(X(2, 3), P(2, 3), pos_weight=P(3), reduction="none"),
        errors=[bad(ValueError, X(2), P(2, 1))],
    ),
]

OPS = list(itertools.chain(ACTIVATIONS, LOOKUPS, CONVOLUTIONS, RESAMPLING, NORMS, LOSSES))
