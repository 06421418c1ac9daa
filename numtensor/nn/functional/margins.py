"""Losses that ask for a margin between scores or distances. `reduction` is as in `losses.py`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.core.tensor import Operand, Tensor
from numtensor.nn.functional.losses import Flag, chosen_reduction, logistic_loss, reduced
from numtensor.nn.functional.normalization import pairwise_distance
from numtensor.operations.arguments.scalars import as_scalar, require_that
from numtensor.operations.arguments.tensors import as_floats, at_least_1d, require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.padding import pad
from numtensor.operations.searching import searchsorted
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.indexing import gather, iota, require, scatter
from numtensor.primitives.pointwise import where
from numtensor.primitives.rule_helpers import is_differentiated
from numtensor.primitives.views import detach, reshape, zeros

LEAST_SQUARED_LENGTH = 1e-12  # added in a cosine, so that a vector of zeros has one


def _require_one_rank(**tensors: Tensor) -> None:
    if len({x._layout.ndim for x in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in tensors.items())
        raise RuntimeError(f"the tensors must have as many dims each, but their shapes are {shapes}")


@op("nn.functional", widens=True)
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: Operand = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """max(0, margin - target * (input1 - input2)). `target` is 1 where `input1` should rank higher, and else -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_one_rank(input1=input1, input2=input2, target=target)
    lead = as_floats(target * (input1 - input2))
    return reduced((as_scalar("margin", margin, lead) - lead).clamp_min(0), reduction)


@op("nn.functional", widens=True)
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: Operand = 1.0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """The distance `input` where `target` is 1, and max(0, margin - input) where it is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    shortfall = (as_scalar("margin", margin, require_floats(input)) - input).clamp_min(0)
    require_rank("target", target, 0)
    return reduced(where(target != 1, shortfall, 0) + where(target != -1, input, 0), reduction)


@op("nn.functional", widens=True)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: Operand = 0, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """For the cosine of each pair of rows: 1 - cosine where `target` is 1, and max(0, cosine - margin) where -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    rank = require_rank("target", target, 0, 1)._layout.ndim + 1
    first = require_floats(as_floats(require_rank("input1", input1, rank, rank)))
    second = require_floats(as_floats(require_rank("input2", input2, rank, rank)))
    lengths = [((x * x).sum(-1) + LEAST_SQUARED_LENGTH).sqrt() for x in (first, second)]
    cosine = (first * second).sum(-1) / (lengths[0] * lengths[1])
    excess = (cosine - as_scalar("margin", margin, cosine)).clamp_min(0)
    return reduced(where(target == 1, 1 - cosine, where(target == -1, excess, 0)), reduction)


@composite
def _soft_margin_loss(f: Algebra, x: Any, signs: Any) -> Any:
    return -f.log_sigmoid(x * signs)


@op("nn.functional", widens=True)
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1. It is exact for scores of any size."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    signs = cast(target, require_floats(input)._layout.dtype).expand(input._layout.shape)
    return reduced(_soft_margin_loss(input, signs), reduction)


@op("nn.functional", widens=True)
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`binary_cross_entropy_with_logits`, averaged over the classes in the last dim before the reduction."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    require_rank("input", require_floats(input), 1)
    target = cast(target, input._layout.dtype) if target._layout.dtype.is_exact else target
    # For the target's gradient PyTorch does not save the input, so scripts may overwrite it.
    losses = logistic_loss(clone(input) if is_differentiated(target) else input, target)
    return reduced((losses if weight is None else losses * weight).mean(-1), reduction)


def _score_rows(input: Tensor, target: Tensor) -> Tensor:
    """`input` as (samples, classes)."""
    shape = at_least_1d(require_rank("input", require_floats(input), 0, 2))._layout.shape
    if not shape[-1]:
        raise RuntimeError(f"an input of shape {list(shape)} has no classes")
    if not target._layout.dtype.is_integer:
        raise RuntimeError(f"class labels must be integers, not {target._layout.dtype.name}; convert with .long()")
    return reshape(input, (math.prod(shape[:-1]), shape[-1]))


@op("nn.functional", widens=True)
def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: Operand = 1.0, weight: Tensor | None = None,
    size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """max(0, margin - input[target] + input[i]) ** p, summed over the other classes i and divided by all of them."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    scores = _score_rows(input, target)
    samples, classes = scores._layout.shape
    if target._layout.ndim > 1 or target._layout.numel != samples:
        raise RuntimeError(f"an input of shape {list(input.shape)} needs {samples} labels, not {list(target.shape)}")
    if weight is not None and weight._layout.shape != (classes,):
        raise ValueError(f"weight must have one value for each of the {classes} classes, not {list(weight.shape)}")
    labels = reshape(cast(target, dtypes.int64), (samples, 1))
    require((labels >= 0) & (labels < classes), f"multi_margin_loss: each label must lie in [0, {classes})")
    hinges = (as_scalar("margin", margin, scores) - gather(scores, labels, 1) + scores).relu()
    losses = where(labels == iota(classes, scores._layout.device), 0, hinges if p == 1 else hinges * hinges).mean(1)
    if weight is not None:
        losses = losses * gather(cast(weight, scores._layout.dtype), reshape(labels, (samples,)), 0)
    return reduced(reshape(losses, target._layout.shape), reduction)


@op("nn.functional", widens=True)
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
) -> Tensor:
    """`multi_margin_loss` for several labels. Each row of `target` lists those of a sample, and ends at a -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    scores = _score_rows(input, target)
    samples, classes = scores._layout.shape
    if at_least_1d(target)._layout.shape != at_least_1d(input)._layout.shape:
        raise RuntimeError(f"the target must have the input's shape {list(input.shape)}, not {list(target.shape)}")
    labels = reshape(cast(target, dtypes.int64), (samples, classes))
    require((labels >= -1) & (labels < classes), f"multilabel_margin_loss: each label must lie in [-1, {classes})")
    is_listed = (labels < 0).cumsum(1) == 0
    labels = where(is_listed, labels, classes)
    marks = zeros(labels._layout.resized((samples, classes + 1)))
    is_label = scatter(marks, labels, cast(is_listed, dtypes.int64), 1)[:, :classes] > 0

    # Comparing each label with each rival would take classes ** 2 steps. Once the rivals are sorted, those that come
    # within the margin of a label are the last ones, and their sum is read from a running total.
    rivals = where(is_label, -math.inf, scores).sort(1)[0]
    tails = pad(where(rivals == -math.inf, 0, rivals).flip(1).cumsum(1), (1, 0))
    bars = gather(scores, labels.clamp_max(classes - 1), 1) - 1
    counts = classes - searchsorted(detach(rivals), detach(bars), right=True)
    losses = where(is_listed, gather(tails, counts, 1) - counts * bars, 0).sum(1) / classes
    return reduced(reshape(losses, input._layout.shape[:-1]), reduction)


Distance = Callable[[Tensor, Tensor], Tensor]


@op("nn.functional")
def triplet_margin_with_distance_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, *, distance_function: Distance | None = None,
    margin: Operand = 1.0, swap: bool = False, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """`triplet_margin_loss` with a distance of your own, which is `pairwise_distance` by default."""
    reduction = chosen_reduction(None, None, reduction)
    if distance_function is None:
        return triplet_margin_loss(anchor, positive, negative, margin, swap=swap, reduction=reduction)
    _require_one_rank(anchor=anchor, positive=positive, negative=negative)
    near, far = distance_function(anchor, positive), distance_function(anchor, negative)
    if swap:
        far = far.minimum(distance_function(positive, negative))
    margin = as_scalar("margin", margin, near)
    require_that(margin > 0, "margin", margin, "must be positive", ValueError)
    return reduced((near + margin - far).clamp_min(0), reduction)


@op("nn.functional", widens=True)
def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: Operand = 1.0, p: float = 2, eps: float = 1e-6,
    swap: bool = False, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """max(0, d(anchor, positive) - d(anchor, negative) + margin), where d is `pairwise_distance`.

    With `swap`, the negative is measured from the nearer of the other two.
    """
    return triplet_margin_with_distance_loss(
        anchor, positive, negative, distance_function=lambda a, b: pairwise_distance(a, b, p, eps), margin=margin,
        swap=swap, reduction=chosen_reduction(size_average, reduce, reduction),
    )  # fmt: skip
