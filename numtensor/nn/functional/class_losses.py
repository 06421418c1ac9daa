"""Losses over classes, with the reductions of `losses`."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.observers import may_be_transformed_later
from numtensor.core.primitive import backend_of
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.errors import BadIndexError
from numtensor.history.aliasing import has_derivatives
from numtensor.kernels.planning.sets import ClassLoss
from numtensor.nn.functional.affine_maps import linear
from numtensor.nn.functional.losses import Flag, chosen_reduction, reduced, times_log
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_scalar, is_constant, require_that
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.statistics import log_softmax
from numtensor.primitives.class_losses import CLASS_LOSS, NORMALIZED_LOGITS, in_order
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import CHECK_RANGE, gather
from numtensor.primitives.labels import PICK, Labelling, bad_label_message
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import expand, move, reshape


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
        losses = losses * (1 - smoothing) - (times_log(share, total) if isinstance(share, Tensor) else total * share)
    if smooths or not can_pick:
        losses = where(counts, losses, 0)
    return losses.sum() / shares.sum() if reduction == "mean" else reduced(losses, reduction)


@lru_cache(maxsize=1024)
def _fused_form(scores: Layout, target: Layout, weight: Layout | None, *options: Any) -> ClassLoss | None:
    """None where the kernel does not apply, and for bad arguments, which the composite form explains."""
    loss = ClassLoss(min(scores.ndim - 1, 1), *options)
    if not (scores.ndim and scores.numel):
        return None
    classes, samples = scores.shape[loss.dim], scores.shape[: loss.dim] + scores.shape[loss.dim + 1 :]
    if (
        classes >> 31
        or abs(loss.ignored) >> 63
        or (weight and (weight.shape, weight.dtype) != ((classes,), scores.dtype))
    ):
        return None
    if not target.dtype.is_integer:
        has_probabilities = (target.shape, target.dtype) == (scores.shape, scores.dtype) and loss.ignored < 0
        return loss if has_probabilities and loss.takes_logits else None
    if target.shape != samples:
        return None
    order = [*range(loss.dim), *range(loss.dim + 1, scores.ndim), loss.dim]
    classes_last = scores.restrided([scores.shape[dim] for dim in order], [scores.strides[dim] for dim in order])
    if classes_last.is_contiguous and not scores.is_contiguous:  # as from transpose(1, 2)
        return loss._replace(dim=scores.ndim - 1)
    return loss if loss.takes_logits or scores.is_contiguous else None


def _fused_loss(
    scores: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str, takes_logits: bool,
    smoothing: Operand,
) -> Tensor | None:  # fmt: skip
    if (
        scores._layout.dtype not in backend_of(scores).class_losses.dtypes
        or state.level is not None
        or may_be_transformed_later()
        or type(ignored) is not int
        or isinstance(smoothing, Tensor)
    ):
        return None
    options = ignored, reduction, takes_logits, smoothing != 0
    loss = _fused_form(scores._layout, target._layout, None if weight is None else weight._layout, *options)
    if loss is None or (weight is not None and has_derivatives(weight)):
        return None
    if target._layout.dtype.is_integer:
        target = cast(target, dtypes.int64)
    elif has_derivatives(target):
        return None
    if loss.dim > 1:
        scores = move(scores, 1, loss.dim)
    if takes_logits:
        scores = apply1(NORMALIZED_LOGITS, scores, scores._layout.ndim - 1 - loss.dim)
    weights = 0 if weight is None else in_order(weight)
    return apply(CLASS_LOSS, scores, in_order(target), weights, float(smoothing), params=loss)


@op("nn.functional", widens=True)
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100,
    reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-probability in `input` (N, C, ...) of each label in `target` (N, ...).

    The mean divides by the summed `weight` of the labels that are not `ignore_index`.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    fused = _fused_loss(input, target, weight, ignore_index, reduction, False, 0.0)
    return _labelled_loss(input, target, weight, ignore_index, reduction) if fused is None else fused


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
    reduction = chosen_reduction(size_average, reduce, reduction)
    smoothing = as_scalar("label_smoothing", label_smoothing, input)
    require_that((smoothing >= 0) & (smoothing <= 1), "label_smoothing", smoothing, "must lie in [0, 1]", RuntimeError)
    if (fused := _fused_loss(input, target, weight, ignore_index, reduction, True, smoothing)) is not None:
        return fused
    dim = _class_dim(input, weight)
    scores = log_softmax(input, dim)
    if target._layout.shape != input._layout.shape or not target._layout.dtype.is_real_float:
        return _labelled_loss(scores, target, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise RuntimeError("ignore_index needs class labels as the target, not probabilities")
    if not is_constant(smoothing, 0):
        target = target * (1 - smoothing) + smoothing / input._layout.shape[dim]
    return reduced(-_by_class(times_log(target, scores), weight, dim).sum(dim), reduction)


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
