"""Losses that are minus the log-likelihood of a target: under a normal or Poisson law, or over all its alignments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base import dtypes
from numtensor.core.tensor import Operand, Tensor
from numtensor.interop.exchange import read
from numtensor.nn.functional.losses import Flag, chosen_reduction, reduced
from numtensor.nn.functional.reading import may_read
from numtensor.operations.arguments.dims import as_int, as_ints
from numtensor.operations.arguments.scalars import as_number, as_scalar, require_that
from numtensor.operations.arguments.tensors import as_floats, require_floats, require_rank
from numtensor.operations.creation import tensor
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import stack
from numtensor.operations.padding import pad
from numtensor.primitives.alignment import alignment_scores
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import gather, iota, require
from numtensor.primitives.pointwise import where
from numtensor.primitives.transfer import to_device
from numtensor.primitives.views import detach, expand, reshape, swap, zeros

Lengths = Tensor | Sequence[int] | int
IMPOSSIBLE = -1e30  # stands for the log of 0, whose derivatives would be NaN; 1e8 of them still add up in float32


def _fitted_variance(var: Tensor, input: Tensor) -> Tensor:
    shape, given = input._layout.shape, var._layout.shape
    if given != shape and given == shape[:-1]:
        return var.unsqueeze(-1)
    if len(given) != len(shape) or any(size not in (1, full) for size, full in zip(given, shape)):
        raise ValueError(
            f"var must have the input's shape {list(shape)}, with some sizes 1 or without the last dim, "
            f"not {list(given)}"
        )
    return var


@op("nn.functional", widens=True)
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """(log(var) + (input - target) ** 2 / var) / 2, and with `full` the constant too.

    A variance below `eps` counts as `eps`. As in PyTorch it keeps its gradient, so that it can grow again.
    """
    reduction, eps = chosen_reduction(None, None, reduction), as_number("eps", eps)
    gaps = require_floats(input) - target
    var = _fitted_variance(var, input) if isinstance(var, Tensor) else as_number("var", var)
    require_that(~(var < 0) if isinstance(var, Tensor) else not var < 0, "var", var, "cannot be negative", ValueError)
    var = (
        where(var < eps, var - detach(var) + eps, var) if isinstance(var, Tensor) else gaps.new_full((), max(var, eps))
    )
    losses = (require_floats(var).log() + require_floats(gaps) * gaps / var) * 0.5
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


@op("nn.functional", widens=True)
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Flag = None,
    eps: Operand = 1e-8, reduce: Flag = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """rate - target * log(rate). `input` is the log of the rate, or without `log_input` the rate, which gets `eps`.

    `full` adds Stirling's approximation of log(target!).
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    x = require_floats(as_floats(input))
    losses = x.exp() - target * x if log_input else x - target * (x + as_scalar("eps", eps, x)).log()
    if full:
        count = where(target > 1, as_floats(target), 1)
        losses = losses + where(target > 1, count * count.log() - count + 0.5 * (2 * math.pi * count).log(), 0)
    return reduced(require_floats(losses), reduction)


def _lengths(what: str, given: Lengths, batch: int, most: int, device: str) -> Tensor:
    lengths = given if isinstance(given, Tensor) else tensor(as_ints(what, given), dtype=dtypes.int64, device=device)
    if not lengths._layout.dtype.is_integer or lengths._layout.numel != batch:
        raise RuntimeError(f"{what} must hold {batch} integers, one for each sample, but is like {lengths._layout}")
    lengths = reshape(cast(lengths, dtypes.int64), (batch, 1))
    require((lengths >= 0) & (lengths <= most), f"ctc_loss: each of {what} must lie in [0, {most}]")
    return to_device(lengths, device)


def _longest(lengths: Lengths, at_most: int) -> int:
    """It takes the lengths as they were given, since only those on the GPU cost a wait."""
    if not isinstance(lengths, Tensor):
        return max(min(max(as_ints("target_lengths", lengths)), at_most), 0)
    return min(int(read(lengths.amax(), "ctc_loss")), at_most) if at_most and may_read() else at_most


def _split(targets: Tensor, lengths: Tensor, width: int) -> Tensor:
    """Concatenated targets as rows of this width."""
    total = targets._layout.numel
    require(lengths.sum() == total, f"ctc_loss: target_lengths must add up to the {total} concatenated targets")
    places = lengths.cumsum(0) - lengths + iota(width, targets._layout.device)
    return targets[places.clamp_max(total - 1)]


def _log_likelihoods(log_probs: Tensor, labels: Tensor, blank: int, durations: Tensor, lengths: Tensor) -> Tensor:
    """The forward algorithm. Its states are the labels, with a blank before, between and after them.

    A path stays in its state, moves to the next, or skips a blank between two labels that differ.
    """
    steps, batch, _ = log_probs._layout.shape
    device, width = log_probs._layout.device, labels._layout.shape[1]
    count = 2 * width + 1
    pairs = pad(labels.unsqueeze(-1), (1, 0), value=blank)
    states = pad(reshape(pairs, (batch, 2 * width)), (0, 1), value=blank)
    nothing = zeros(log_probs._layout.resized((batch, count)))
    skip_costs = where(states == pad(states, (2, 0), value=blank)[:, :count], IMPOSSIBLE, nothing)
    first_scores = where(iota(count, device) == 0, nothing, IMPOSSIBLE)
    emissions = gather(swap(log_probs, 0, 1), expand(states.unsqueeze(1), (batch, steps, count)), 2)
    is_heard = reshape(iota(steps, device) < durations, (batch, steps, 1))
    emissions = where(is_heard, emissions.clamp_min(IMPOSSIBLE), 0)  # padding may be NaN

    scores = alignment_scores(emissions, stack([first_scores, skip_costs], 1))
    last = gather(scores, expand(durations.unsqueeze(1), (batch, 1, count)), 1)[:, 0]
    last = pad(last, (1, 0), value=IMPOSSIBLE)
    ends = 2 * lengths.clamp_max(width)  # of the last label; the last blank follows
    total = gather(last, ends, 1).logaddexp(gather(last, ends + 1, 1))
    return reshape(where(lengths > width, IMPOSSIBLE, total), (batch,))


@op("nn.functional", widens=True)
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int = 0,
    reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Minus the log of the probability that `log_probs` (T, N, C) gives to all alignments of each target.

    `targets` is padded to (N, S), or concatenated. "mean" first divides each loss by its target's length. A target that
    cannot be aligned has an infinite loss, or with `zero_infinity` none, and gives no gradient.
    """
    reduction = chosen_reduction(None, None, reduction)
    is_batched = require_rank("log_probs", require_floats(log_probs), 2, 3)._layout.ndim == 3
    log_probs = log_probs if is_batched else log_probs.unsqueeze(1)
    steps, batch, classes = log_probs._layout.shape
    device = log_probs._layout.device
    if not log_probs._layout.numel:
        raise RuntimeError(f"log_probs cannot be empty, but has shape {list(log_probs.shape)}")
    if not 0 <= (blank := as_int("blank", blank)) < classes:
        raise RuntimeError(f"blank must be one of the {classes} classes, not {blank}")
    if require_rank("targets", targets, 1, 2)._layout.shape[:-1] not in ((), (batch,)):
        raise RuntimeError(f"padded targets need a row for each of the {batch} samples, not {list(targets.shape)}")
    durations = _lengths("input_lengths", input_lengths, batch, steps, device)
    lengths = _lengths("target_lengths", target_lengths, batch, targets._layout.shape[-1], device)
    labels = to_device(cast(targets, dtypes.int64), device)
    if labels._layout.ndim == 1:
        # What lies beyond `steps` is left out, since no such target can be aligned.
        most = min(labels._layout.numel, steps)
        labels = _split(labels, lengths, _longest(target_lengths, most)) if is_batched else labels.unsqueeze(0)
    labels = where(iota(labels._layout.shape[1], device) < lengths, labels, blank)
    require((labels >= 0) & (labels < classes), f"ctc_loss: each target must lie in [0, {classes})")

    likelihoods = _log_likelihoods(log_probs, labels, blank, durations, lengths)
    losses = where(likelihoods < IMPOSSIBLE / 2, 0 if zero_infinity else math.inf, -likelihoods)
    if reduction == "mean":
        losses = losses / reshape(lengths, (batch,)).clamp_min(1)
    return reduced(losses if is_batched else losses[0], reduction)
