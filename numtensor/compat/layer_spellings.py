"""More functions of `nn.functional` under PyTorch's other names: in place, with indices, or with numbered options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn.functional.grids import MODES, PADDING_MODES

REDUCTIONS = ("none", "mean", "sum")  # PyTorch's top-level losses take the place of one, and by default the first

celu_ = partial(F.celu, inplace=True)
elu_ = partial(F.elu, inplace=True)
hardtanh_ = partial(F.hardtanh, inplace=True)
leaky_relu_ = partial(F.leaky_relu, inplace=True)
relu_ = partial(F.relu, inplace=True)
rrelu_ = partial(F.rrelu, inplace=True)
selu_ = partial(F.selu, inplace=True)
threshold_ = partial(F.threshold, inplace=True)


def _with_indices(pool: Callable[..., Any], place: int) -> Callable[..., Any]:
    """It gives the indices whatever `return_indices`, the argument at `place`, says."""

    def call(*args: Any, **options: Any) -> Any:
        if len(args) > place:
            return pool(*args[:place], True, *args[place + 1 :], **options)
        return pool(*args, **options | {"return_indices": True})

    return call


adaptive_max_pool1d_with_indices = _with_indices(F.adaptive_max_pool1d, 2)
adaptive_max_pool2d_with_indices = _with_indices(F.adaptive_max_pool2d, 2)
adaptive_max_pool3d_with_indices = _with_indices(F.adaptive_max_pool3d, 2)
fractional_max_pool2d_with_indices = _with_indices(F.fractional_max_pool2d, 4)
fractional_max_pool3d_with_indices = _with_indices(F.fractional_max_pool3d, 4)
max_pool1d_with_indices = _with_indices(F.max_pool1d, 6)
max_pool2d_with_indices = _with_indices(F.max_pool2d, 6)
max_pool3d_with_indices = _with_indices(F.max_pool3d, 6)


def _named(what: str, names: Sequence[str], number: int) -> str:
    if number not in range(len(names)):
        raise ValueError(f"{what} must be the place of one of {list(names)}, not {number!r}")
    return names[number]


_reduction = partial(_named, "reduction", REDUCTIONS)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    mode = _named("interpolation_mode", MODES, interpolation_mode)
    return F.grid_sample(input, grid, mode, _named("padding_mode", PADDING_MODES, padding_mode), align_corners)


def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.alpha_dropout(input, p, train)


def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.feature_alpha_dropout(input, p, train)


def instance_norm(
    input: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, use_input_stats: bool, momentum: float,
    eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    return F.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, channels) with a weight (taps, in_channels, out_channels)."""
    return F.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1).contiguous()


def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 0
) -> Tensor:
    return F.binary_cross_entropy_with_logits(input, target, weight, None, None, _reduction(reduction), pos_weight)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0, reduction: int = 0,
    zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity)


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 0) -> Tensor:
    return F.hinge_embedding_loss(input, target, margin, reduction=_reduction(reduction))


def kl_div(input: Tensor, target: Tensor, reduction: int = 0, *, log_target: bool = False) -> Tensor:
    return F.kl_div(input, target, reduction=_reduction(reduction), log_target=log_target)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int) -> Tensor:
    return F.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_reduction(reduction))


def triplet_margin_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2.0, eps: float = 1e-6,
    swap: bool = False, reduction: int = 0,
) -> Tensor:  # fmt: skip
    return F.triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, reduction=_reduction(reduction))
