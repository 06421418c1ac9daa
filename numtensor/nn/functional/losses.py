"""Losses. `reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its old spelling."""

from __future__ import annotations

import math
import warnings
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.frames import users_stacklevel
from numtensor.core.primitive import backend_of
from numtensor.core.tensor import Operand, Tensor
from numtensor.errors import BadIndexError
from numtensor.nn.functional.affine_maps import linear
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_scalar, is_constant, require_that
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.statistics import log_softmax
from numtensor.primitives import activations  # noqa: F401, for `f.log_sigmoid`
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.indexing import CHECK_RANGE, gather, require
from numtensor.primitives.labels import PICK, Labelling, bad_label_message
from numtensor.primitives.pointwise import ABS, where
from numtensor.primitives.views import detach, expand, reshape

Flag = bool | None
LOG_FLOOR = -100.0  # of binary cross entropy, so that a certain and wrong prediction has a finite loss


def chosen_reduction(size_average: Flag, reduce: Flag, reduction: str, *others: str) -> str:
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is not None and not reduce else "mean" if size_average in (None, True) else "sum"
        message = f"size_average and reduce are deprecated; pass reduction={reduction!r}"
        warnings.warn(message, stacklevel=users_stacklevel())
    if reduction not in ("mean", "sum", "none", *others):
        raise ValueError(f"reduction must be one of {['mean', 'sum', 'none', *others]}, not {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _warn_if_broadcast(input: Tensor, target: Tensor) -> None:
    if input._layout.shape != target._layout.shape:
        warnings.warn(
            f"the input has shape {list(input.shape)} and the target {list(target.shape)}. They are broadcast, "
            "which is seldom meant; give them one shape.",
            stacklevel=users_stacklevel(),
        )


def _real_pair(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    _warn_if_broadcast(input, target)
    if input._layout.dtype.is_complex or target._layout.dtype.is_complex:  # their squares would be no sizes
        raise RuntimeError("takes real tensors, not complex ones; compare their view_as_real(), or use l1_loss")
    return input, target


@composite
def _mse_loss(f: Algebra, x: Any, y: Any) -> Any:
    return f.square(x - y)


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    if weight._layout.shape != losses._layout.shape:
        raise ValueError(f"weight must have the input's shape {list(losses.shape)}, not {list(weight.shape)}")
    return (losses * weight).sum() / weight.sum() if reduction == "mean" else reduced(losses * weight, reduction)


@op("nn.functional", widens=True)
def mse_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """(input - target) ** 2"""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _weighted(_mse_loss(*_real_pair(input, target)), weight, reduction)


@op("nn.functional", widens=True)
def l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """|input - target|"""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _warn_if_broadcast(input, target)
    return _weighted(apply1(ABS, input - target), weight, reduction)


@composite
def _smooth_l1_loss(f: Algebra, x: Any, y: Any, width: Any, curvature: Any) -> Any:
    gap = x - y
    size = f.abs(gap)
    inside = size < width
    return f.where(inside, f.square(f.where(inside, gap, 0)) * curvature, size - 0.5 * width)


@composite
def _huber_loss(f: Algebra, x: Any, y: Any, width: Any, curvature: Any) -> Any:
    return _smooth_l1_loss.function(f, x, y, width, curvature) * width


def _curvature(width: Operand) -> Operand:
    return 0.5 / (where(width == 0, 1, width) if isinstance(width, Tensor) else width)


@op("nn.functional", widens=True)
def smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    beta: Operand = 1.0,
) -> Tensor:  # fmt: skip
    """|input - target| - beta / 2, which turns into a parabola within `beta` of 0."""
    beta = as_scalar("beta", beta, input)
    require_that(beta >= 0, "beta", beta, "cannot be negative", RuntimeError)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if is_constant(beta, 0):
        return l1_loss(input, target, reduction=reduction)
    return reduced(_smooth_l1_loss(*_real_pair(input, target), beta, _curvature(beta)), reduction)


@op("nn.functional", widens=True)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: Operand = 1.0, weight: Tensor | None = None
) -> Tensor:
    """delta * smooth_l1_loss(beta=delta)"""
    delta = as_scalar("delta", delta, input)
    require_that(delta > 0, "delta", delta, "must be positive", RuntimeError)
    losses = _huber_loss(*_real_pair(input, target), delta, _curvature(delta))
    return reduced(_scaled(losses, weight), chosen_reduction(None, None, reduction))


def _scaled(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * expand(weight, losses._layout.shape)


def _class_dim(scores: Tensor, weight: Tensor | None) -> int:
    dim = min(require_rank("input", require_floats(scores), 1)._layout.ndim - 1, 1)
    classes = scores._layout.resized([scores._layout.shape[dim]])
    if weight is not None and (weight._layout.shape, weight._layout.dtype) != (classes.shape, classes.dtype):
        raise RuntimeError(f"weight must be like {classes}, with one value for each class, not {weight._layout}")
    return dim


def _by_class(scores: Tensor, weight: Tensor | None, dim: int) -> Tensor:
    return scores if weight is None else scores * reshape(weight, (len(weight),) + (1,) * (scores.ndim - dim - 1))


def _picked(
    scores: Tensor, target: Tensor, weight: Tensor | None, labelling: Labelling, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """Each sample's loss and its share of the mean's divisor. Both are 0 for a sample that does not count."""
    losses = apply2(PICK, scores, target, labelling)
    if weight is None:
        return losses, counts
    shape = scores._layout.shape
    weights = expand(reshape(weight, (len(weight),) + (1,) * (len(shape) - labelling.dim - 1)), shape)
    shares = apply2(PICK, weights, target, labelling._replace(negates=False))
    return losses * shares, shares


def _gathered(scores: Tensor, target: Tensor, weight: Tensor | None, dim: int, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The composite form of `_picked`, except that a sample that does not count may have any loss."""
    shape, samples = scores._layout.shape, target._layout.shape
    labels = apply1(CHECK_RANGE, target * counts, (0, shape[dim], BadIndexError, bad_label_message(shape[dim])))
    losses = -reshape(gather(scores, reshape(labels, (*shape[:dim], 1, *shape[dim + 1 :])), dim), samples)
    if weight is None:
        return losses, counts
    shares = where(counts, reshape(gather(weight, reshape(labels, (labels.numel(),)), 0), samples), 0)
    return where(counts, losses, 0) * shares, shares


def _labelled_loss(
    scores: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: Operand = 0.0
) -> Tensor:
    dim, shape = _class_dim(scores, weight), scores._layout.shape
    samples, classes = shape[:dim] + shape[dim + 1 :], shape[dim]
    if not target._layout.dtype.is_integer:
        raise RuntimeError(f"class labels must be integers, not {target._layout.dtype.name}; convert with .long()")
    if target._layout.shape != samples and (samples, target._layout.shape) != ((), (1,)):
        raise ValueError(
            f"an input of shape {list(shape)} needs labels of shape {list(samples)}, not {list(target.shape)}"
        )
    target = reshape(cast(target, dtypes.int64), samples)
    has_kernel = scores._layout.dtype in backend_of(scores).labels.dtypes
    if not isinstance(ignore_index, Tensor):
        ignore_index = as_int("ignore_index", ignore_index)
    can_pick = has_kernel and scores._layout.numel and type(ignore_index) is int
    counts = target != ignore_index
    if can_pick:
        losses, shares = _picked(scores, target, weight, Labelling(dim, classes, ignore_index, negates=True), counts)
    else:
        losses, shares = _gathered(scores, target, weight, dim, counts)
    smooths = not is_constant(smoothing, 0)
    if smooths:
        share, total = smoothing / classes, _by_class(scores, weight, dim).sum(dim)
        losses = losses * (1 - smoothing) - (_times_log(share, total) if isinstance(share, Tensor) else total * share)
    if smooths or not can_pick:
        losses = where(counts, losses, 0)
    return losses.sum() / shares.sum() if reduction == "mean" else reduced(losses, reduction)


@op("nn.functional", widens=True)
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-probability in `input` (N, C, ...) of each label in `target` (N, ...).

    The mean divides by the summed `weight` of the labels that are not `ignore_index`.
    """
    return _labelled_loss(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction))


def _times_log(share: Tensor, log: Tensor) -> Tensor:
    """An outcome that is impossible on both sides adds 0, not NaN."""
    return share * where((share == 0) & (log == -math.inf), 0, log)


@op("nn.functional", widens=True)
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean", label_smoothing: Operand = 0.0,
) -> Tensor:  # fmt: skip
    """`nll_loss` of the `log_softmax` of logits. `target` holds labels, or probabilities in the shape of `input`.

    >>> import numtensor as torch
    >>> torch.nn.functional.cross_entropy(torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """
    reduction, dim = chosen_reduction(size_average, reduce, reduction), _class_dim(input, weight)
    smoothing = as_scalar("label_smoothing", label_smoothing, input)
    require_that((smoothing >= 0) & (smoothing <= 1), "label_smoothing", smoothing, "must lie in [0, 1]", RuntimeError)
    scores = log_softmax(input, dim)
    if target._layout.shape != input._layout.shape or not target._layout.dtype.is_real_float:
        return _labelled_loss(scores, target, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise RuntimeError("ignore_index needs class labels as the target, not probabilities")
    if not is_constant(smoothing, 0):
        target = target * (1 - smoothing) + smoothing / input._layout.shape[dim]
    return reduced(-_by_class(_times_log(target, scores), weight, dim).sum(dim), reduction)


@op("nn.functional", widens=True)
def linear_cross_entropy(
    input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor | None = None,
    weight: Tensor | None = None, reduction: str = "mean", ignore_index: int | None = None,
    label_smoothing: Operand = 0.0, options: None = None,
) -> Tensor:  # fmt: skip
    """`cross_entropy` of the logits that `linear` gives. `linear_weight` has shape (classes, ..., features)."""
    if options is not None:
        raise NotImplementedError("the logits are always computed whole; leave out options, or split the batch")
    *outputs, features = require_rank("linear_weight", linear_weight, 2)._layout.shape
    if linear_bias is not None and list(linear_bias.shape) != outputs:
        raise RuntimeError(f"linear_bias must have shape {outputs}, not {list(linear_bias.shape)}")
    matrix = reshape(linear_weight, (math.prod(outputs), features))
    logits = linear(require_rank("input", input, 1, 2), matrix, None if linear_bias is None else linear_bias.flatten())
    return cross_entropy(
        logits.unflatten(-1, outputs), target, weight, ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction, label_smoothing=label_smoothing,
    )  # fmt: skip


@composite
def _kl_div_of_logs(f: Algebra, x: Any, target: Any) -> Any:
    never = f.eq(target, -math.inf)
    return f.exp(target) * (f.where(never, 0, target) - f.where(never, 0, x))


@op("nn.functional", widens=True)
def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:  # fmt: skip
    """target * (log(target) - input), for log-probabilities `input`. "batchmean" gives the divergence of a sample."""
    reduction = chosen_reduction(size_average, reduce, reduction, "batchmean")
    require_floats(input), require_floats(target)
    losses = _kl_div_of_logs(input, target) if log_target else target.xlogy(target) - _times_log(target, input)
    total = reduced(losses, reduction)
    return total / len(input) if reduction == "batchmean" and input._layout.ndim else total


def _require_one_shape(input: Tensor, target: Tensor) -> None:
    if require_floats(input)._layout.shape != target._layout.shape:
        raise ValueError(f"the target must have the input's shape {list(input.shape)}, not {list(target.shape)}")


@composite
def _binary_cross_entropy(f: Algebra, x: Any, target: Any, fixed: Any, least: Any) -> Any:
    """Where a log is held at its floor, or 1 / x would overflow, it has no derivative. `fixed` is x without any."""
    low, high = x < least, f.eq(x, 1)
    log_yes = f.where(low, f.clamp_min(f.log(fixed), LOG_FLOOR), f.log(f.where(low, 1, x)))
    log_no = f.where(high, LOG_FLOOR, f.log1p(f.where(high, 0, -x)))
    return (target - 1) * log_no - target * log_yes


@composite
def logistic_loss(f: Algebra, x: Any, target: Any) -> Any:
    return (target - 1) * f.log_sigmoid(-x) - target * f.log_sigmoid(x)


@composite
def _weighted_logistic_loss(f: Algebra, x: Any, target: Any, weight_of_yes: Any) -> Any:
    return (target - 1) * f.log_sigmoid(-x) - target * f.log_sigmoid(x) * weight_of_yes


@op("nn.functional", widens=True)
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """-(target * log(input) + (1 - target) * log(1 - input)) for probabilities. Each log is at least -100."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_one_shape(input, target)
    for name, x in (("input", input), ("target", target)):
        require((x >= 0) & (x <= 1), f"binary_cross_entropy: all of {name} must lie in [0, 1]; is a sigmoid missing?")
    least = max(math.exp(LOG_FLOOR), dtypes.finfo(input._layout.dtype).tiny)
    losses = _binary_cross_entropy(input, cast(target, input._layout.dtype), detach(input), least)
    return reduced(_scaled(losses, weight), reduction)


@op("nn.functional", widens=True)
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """`binary_cross_entropy` of sigmoid(input), exact for logits of any size. `pos_weight` scales the first term."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_one_shape(input, target)
    target = cast(target, input._layout.dtype) if target._layout.dtype.is_exact else target
    if pos_weight is None:
        losses = logistic_loss(input, target)
    else:
        losses = _weighted_logistic_loss(input, target, expand(pos_weight, input._layout.shape))
    return reduced(_scaled(losses, weight), reduction)
