"""Losses. `reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its old spelling."""

from __future__ import annotations

import math
import warnings
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.frames import users_stacklevel
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.scalars import as_scalar, is_constant, require_that
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.declaring.declaration import op
from numtensor.primitives import activations  # noqa: F401, for `f.log_sigmoid`
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.indexing import require
from numtensor.primitives.pointwise import ABS, where
from numtensor.primitives.rule_helpers import is_differentiated
from numtensor.primitives.views import detach, expand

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


def times_log(share: Tensor, log: Tensor) -> Tensor:
    """An outcome that is impossible on both sides adds 0, not NaN."""
    return share * where((share == 0) & (log == -math.inf), 0, log)


@composite
def _kl_div_of_logs(f: Algebra, x: Any, target: Any) -> Any:
    never = f.eq(target, -math.inf)
    return f.exp(target) * (f.where(never, 0, target) - f.where(never, 0, x))


def _copied_for_backward(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Copies of what `_kl_div_of_logs` saves. PyTorch saves neither operand, so scripts may overwrite them."""
    if is_differentiated(target):
        return clone(input), clone(target)
    return input, clone(target) if is_differentiated(input) else target


@op("nn.functional", widens=True)
def kl_div(
    input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:  # fmt: skip
    """target * (log(target) - input), for log-probabilities `input`. "batchmean" gives the divergence of a sample."""
    reduction = chosen_reduction(size_average, reduce, reduction, "batchmean")
    require_floats(input), require_floats(target)
    if log_target:
        losses = _kl_div_of_logs(*_copied_for_backward(input, target))
    else:
        losses = target.xlogy(target) - times_log(target, input)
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


def __getattr__(name: str) -> Any:
    """Pickles of release 4b3927b look for these two here."""
    if name not in ("cross_entropy", "nll_loss"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from numtensor.nn.functional import class_losses  # which imports this module

    return getattr(class_losses, name)
