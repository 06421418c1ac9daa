"""Normalisation. Variances divide by the count, and only the running ones by the count less 1."""

from __future__ import annotations

import math
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply, apply1
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.planning.norms import Norm
from numtensor.nn.functional.pooling import avg_pool2d
from numtensor.nn.functional.windows import Sizes
from numtensor.operations.arguments.dims import Dims, as_int, as_ints, reduced_dims
from numtensor.operations.arguments.scalars import as_number, as_scalar, refuse_derivatives, require_that
from numtensor.operations.arguments.tensors import as_floats, require_floats, require_inexact, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.geometry import cdist, has_distance_kernel
from numtensor.operations.index_lists import triu_indices
from numtensor.operations.padding import pad
from numtensor.operations.statistics import norm_over, vector_norm
from numtensor.operations.views import broadcast_tensors
from numtensor.primitives.affine_norm import has_affine_norm
from numtensor.primitives.copies import full
from numtensor.primitives.indexing import iota
from numtensor.primitives.normalization import AFFINE, standardize
from numtensor.primitives.norms import ORDINARY_LENGTH, NormParams, may_look, unit_of
from numtensor.primitives.pointwise import RSQRT, where
from numtensor.primitives.retyping import real_part
from numtensor.primitives.rule_helpers import is_seen_within
from numtensor.primitives.views import constant, detach, narrow, reshape
from numtensor.primitives.whole_norm import Running, by_running_at_once, kernel_may_track, normalized

Maybe = Tensor | None
# A set that a mask drops is taken as zeros, whose scale must be finite if it is not to spoil the weight's gradient.
LEAST_FUSED_EPS = 1e-70
SHORTEST_RUN = 8  # pixels with one weight; the CPU's kernel sums across a vector for each such run


def _check_all(x: Tensor, shape: Ints, **tensors: Maybe) -> None:
    dtype = require_floats(x)._layout.dtype
    for name, tensor in tensors.items():
        if tensor is not None and (tensor._layout.shape != shape or tensor._layout.dtype is not dtype):
            raise RuntimeError(
                f"for an input like {x._layout}, {name} must be {dtype.name}{list(shape)}, not {tensor._layout}"
            )


def _channel_shape(x: Tensor, **tensors: Maybe) -> Ints:
    """The shape in which a value for each channel broadcasts over `x`."""
    shape = require_rank("input", x, 2)._layout.shape
    _check_all(x, shape[1:2], **tensors)
    return (shape[1],) + (1,) * (len(shape) - 2)


def _affine(x: Tensor, weight: Maybe, bias: Maybe, shape: Ints) -> Tensor:
    if weight is None:
        return x if bias is None else x + reshape(bias, shape)
    weight = reshape(weight, shape)
    return x * weight if bias is None else apply(AFFINE, x, weight, reshape(bias, shape))


def _normalized(
    x: Tensor, norm: Norm, weight: Maybe, bias: Maybe, eps: Any, shape: Ints, running: Running | None = None
) -> tuple[Tensor, Tensor]:
    """The result, and the moments of its sets. `running` needs an input and an eps that `_has_kernels`."""
    eps = eps if type(eps) is float else as_scalar("eps", eps, x)
    if not _has_kernels(x, eps):
        out, moments = standardize(x, norm.sets(), eps, norm.centres)
        return _affine(out, weight, bias, shape), moments
    has_short_runs = norm.members > 1 and 1 < norm.image < SHORTEST_RUN and x._layout.device == "cpu"
    if weight is None or eps < LEAST_FUSED_EPS or has_short_runs:
        out, moments = normalized(x, norm, (), float(eps), running)
        return _affine(out, weight, bias, shape), moments
    bias = constant(-0.0, weight._layout) if bias is None else bias  # which changes no number
    return normalized(x, norm, (weight, bias), float(eps), running)


def _has_kernels(x: Tensor, eps: Any) -> bool:
    return isinstance(eps, (int, float)) and has_affine_norm(x)


def _by_running(x: Tensor, mean: Maybe, var: Maybe, weight: Maybe, bias: Maybe, eps: Any, shape: Ints) -> Tensor:
    """Backward needs only copies of the running statistics, since a call in training may move them first."""
    if mean is None or var is None:
        raise RuntimeError("outside training it needs running_mean and running_var")
    if type(eps) is float and (out := by_running_at_once(x, mean, var, weight, bias, eps)) is not None:
        return out
    scale = apply1(RSQRT, var + as_scalar("eps", eps, x))
    scale = scale if weight is None else scale * weight
    return _affine(x, scale, -mean * scale if bias is None else apply(AFFINE, -mean, scale, bias), shape)


def _track(mean: Maybe, var: Maybe, moments: Tensor, count: int, momentum: Any) -> None:
    """Move the running statistics towards the average of the sets' own. `moments` is (sets, channels, 2)."""
    refuse_derivatives("momentum", momentum)
    momentum = as_scalar("momentum", momentum, moments)
    means, deviations = narrow(moments, 2, 0, None), narrow(moments, 2, 1, None)
    # The momentum comes between the factors of the square, which may be too large by itself.
    shares = means * momentum, deviations * (momentum * (count / (count - 1))) * deviations
    for running, share in zip((mean, var), shares):
        if running is not None:
            running = detach(running)
            running.copy_(apply(AFFINE, running, 1 - momentum, share.mean(0) if len(share) > 1 else share[0]))


def _require_several(count: int, x: Tensor) -> None:
    if count == 1:
        raise ValueError(f"training needs more than 1 value for each channel, and the input has shape {list(x.shape)}")


@op("nn.functional", widens="to the input's dtype")
def batch_norm(
    input: Tensor, running_mean: Maybe, running_var: Maybe, weight: Maybe = None, bias: Maybe = None,
    training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """Give each channel of (N, C, ...) mean 0 and variance 1, then scale by `weight` and add `bias`.

    In training it uses the batch's statistics, and moves the running ones towards them in place. Otherwise it uses
    the running ones.
    """
    if input._layout.shape == (0,):
        return input.clone()
    shape = _channel_shape(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if not training:
        return _by_running(input, running_mean, running_var, weight, bias, eps, shape)
    samples, channels, *image = input._layout.shape
    count = samples * math.prod(image)
    _require_several(count, input)
    norm = Norm(samples, channels, 1, math.prod(image), pools_samples=True)
    tracked = None
    if _has_kernels(input, eps):
        tracked = kernel_may_track(input, running_mean, running_var, momentum, weight, bias)
    out, moments = _normalized(input, norm, weight, bias, eps, shape, tracked)
    if count and tracked is None and (running_mean is not None or running_var is not None):
        _track(running_mean, running_var, reshape(moments, (1, channels, 2)), count, momentum)
    return out


@op("nn.functional", widens="to the input's dtype")
def instance_norm(
    input: Tensor, running_mean: Maybe = None, running_var: Maybe = None, weight: Maybe = None, bias: Maybe = None,
    use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """`batch_norm` of each sample by itself."""
    shape = _channel_shape(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if not use_input_stats:
        return _by_running(input, running_mean, running_var, weight, bias, eps, shape)
    samples, channels, *image = input._layout.shape
    count = math.prod(image)
    _require_several(count, input)
    out, moments = _normalized(input, Norm(samples, channels, 1, count), weight, bias, eps, shape)
    if samples * count and (running_mean is not None or running_var is not None):
        _track(running_mean, running_var, reshape(moments, (samples, channels, 2)), count, momentum)
    return out


@op("nn.functional", widens="to the input's dtype")
def group_norm(input: Tensor, num_groups: int, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-5) -> Tensor:
    """Give each group of channels of each sample mean 0 and variance 1, then scale and shift each channel."""
    shape = _channel_shape(input, weight=weight, bias=bias)
    if (num_groups := as_int("num_groups", num_groups)) < 1 or shape[0] % num_groups:
        raise RuntimeError(f"the {shape[0]} channels do not split into {num_groups} groups")
    norm = Norm(len(input), num_groups, shape[0] // num_groups, math.prod(input._layout.shape[2:]))
    return _normalized(input, norm, weight, bias, eps, shape)[0]


def _trailing(x: Tensor, normalized_shape: Sizes, **tensors: Maybe) -> Ints:
    shape = as_ints("normalized_shape", normalized_shape)
    if not shape or x._layout.shape[-len(shape) :] != shape:
        raise RuntimeError(f"normalized_shape {list(shape)} must be the last dims of the input's {list(x.shape)}")
    _check_all(x, shape, **tensors)
    return shape


def _complex_rms_norm(z: Tensor, normalized_shape: Sizes, weight: Maybe, eps: float | None) -> Tensor:
    """As in PyTorch, it takes the squares of the numbers, and not those of their magnitudes."""
    real = real_part(z)
    shape = _trailing(real, normalized_shape, weight=None if weight is None else real_part(weight))
    floor = dtypes.finfo(real._layout.dtype).eps if eps is None else as_scalar("eps", eps, real)
    mean_square = (z * z).mean(tuple(range(-len(shape), 0)), keepdim=True)
    return _affine(z / (mean_square + floor).sqrt(), weight, None, shape)


@op("nn.functional", widens="to the input's dtype")
def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-5
) -> Tensor:
    """Give the last dims mean 0 and variance 1, then scale and shift each of their elements."""
    shape = _trailing(input, normalized_shape, weight=weight, bias=bias)
    norm = Norm(math.prod(input._layout.shape[: -len(shape)]), 1, math.prod(shape), 1)
    return _normalized(input, norm, weight, bias, eps, shape)[0]


@op("nn.functional", widens="to the input's dtype")
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Maybe = None, eps: float | None = None) -> Tensor:
    """Give the last dims a mean square of 1, then scale. `eps` is the dtype's by default."""
    if input._layout.dtype.is_complex:
        return _complex_rms_norm(input, normalized_shape, weight, eps)
    shape, layout = _trailing(input, normalized_shape, weight=weight), input._layout
    floor = dtypes.finfo(layout.dtype).eps if eps is None else as_scalar("eps", eps, input)
    norm = Norm(math.prod(layout.shape[: -len(shape)]), 1, math.prod(shape), 1, centres=False)
    return _normalized(input, norm, weight, None, floor, shape)[0]


@op("nn.functional", out=True, widens=True)
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """`input` over its p-norm along `dim`, or over `eps` if that is larger."""
    dims, floor = reduced_dims(dim, require_inexact(input)._layout.ndim), as_scalar("eps", eps, real_part(input))
    if as_number("p", detach(p) if isinstance(p, Tensor) else p) == 0:  # a count does not shrink with its vector
        return input / vector_norm(input, p, dims, True).clamp_min(floor)
    if may_look(input) and not isinstance(p, Tensor) and p >= 1:  # for those, a unit changes no bit
        lengths = norm_over(input, p, NormParams(dims, has_kink=False))
        if is_seen_within(lengths, ORDINARY_LENGTH):
            return input / lengths.clamp_min(floor)
    unit = unit_of(input.abs() if input.is_complex() else input, dims, floor)  # the norm itself may overflow
    scaled = input / unit
    return scaled / norm_over(scaled, p, NormParams(dims, has_kink=False)).clamp_min(floor / unit)


@op("nn.functional", widens=True)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
    x1, x2 = broadcast_tensors(require_floats(x1), require_floats(x2))
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


@op("nn.functional", widens=True)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last dim."""
    gaps = x1 - x2
    return vector_norm(gaps + as_scalar("eps", eps, gaps), p, -1, keepdim)


def _upper_places(count: int, like: Tensor) -> Tensor:
    """The flat indices above the diagonal of a square matrix. They rise by 1, and by i + 2 at the start of row i."""
    rows = iota(count - 1, like._layout.device)
    starts = rows * count - rows * (rows + 1) // 2
    steps = full(rows._layout.resized((count * (count - 1) // 2,)), 1)
    return steps.scatter(0, starts, where(rows == 0, 1, rows + 2)).cumsum(0)


@op("nn.functional", widens=True)
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows of a matrix: the upper triangle of `cdist`, row by row."""
    count = len(require_floats(require_rank("input", input, 2, 2)))
    order = as_scalar("p", p, input)
    require_that(order >= 0, "p", order, "must not be negative", RuntimeError)
    if count > 1 and has_distance_kernel(input, input, order):  # twice the arithmetic, but no differences in memory
        return reshape(cdist(input, input, p), (count * count,)).index_select(0, _upper_places(count, input))
    first, second = triu_indices(count, count, 1, device=input._layout.device).unbind(0)
    gaps = input.index_select(0, first) - input.index_select(0, second)
    return vector_norm(gaps, p, 1) if gaps._layout.numel else gaps.sum(1)


@op("nn.functional", widens=True)
def local_response_norm(
    input: Tensor, size: int, alpha: Operand = 1e-4, beta: Operand = 0.75, k: Operand = 1.0
) -> Tensor:
    """input / (k + alpha * m) ** beta, where m is the mean square of the `size` channels around each of (N, C, ...)."""
    if input._layout.ndim < 3:
        raise ValueError(f"the input must have at least 3 dims, but has shape {list(input.shape)}")
    if (size := as_int("size", size)) < 1:
        raise RuntimeError(f"size must be positive, not {size}")
    if not input._layout.numel:
        return input.clone()
    squares = pad((input * input).flatten(2), (0, 0, size // 2, (size - 1) // 2))
    means = require_floats(as_floats(reshape(avg_pool2d(squares, (size, 1), 1), input._layout.shape)))
    alpha, beta, k = (as_scalar(name, value, means) for name, value in (("alpha", alpha), ("beta", beta), ("k", k)))
    return input / (means * alpha + k) ** beta
