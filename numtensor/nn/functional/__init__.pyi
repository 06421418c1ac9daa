# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Layers and losses as functions, which take their weights as arguments."""

import builtins
from collections.abc import Sequence
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Operand
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.likelihoods import Lengths
from numtensor.nn.functional.losses import Flag
from numtensor.nn.functional.margins import Distance
from numtensor.nn.functional.normalization import Maybe
from numtensor.nn.functional.windows import Sizes
from numtensor.operations.arguments.dims import Dims
from typing import Any
from typing import overload

from numtensor.base.namespaces import publish as _publish
from numtensor.operations.declaring.declaration import ops_in as _ops_in

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "alpha_dropout",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "embedding_bag",
    "feature_alpha_dropout",
    "fold",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "gaussian_nll_loss",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hinge_embedding_loss",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mish",
    "mse_loss",
    "multi_head_attention_forward",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pdist",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "rrelu",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
    "unfold",
]

def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` for (N, C, L)."""
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """The means of `output_size` windows that cover (N, C, H, W) evenly. None keeps a dim's size."""
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` for (N, C, D, H, W)."""
def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for (N, C, L)."""
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`max_pool2d` over `output_size` windows that cover (N, C, H, W) evenly. None keeps a dim's size."""
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for (N, C, D, H, W)."""
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps the pixels of images of `size` (N, C, H, W) by the matrices (N, 2, 3).

    Volumes (N, C, D, H, W) take matrices (N, 3, 4).
    """
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu` networks. It sets elements to the floor of `selu`, and restores mean 0 and variance 1."""
def avg_pool1d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Tensor:
    """`avg_pool2d` for (N, C, L)."""
def avg_pool2d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """The mean of each window of (N, C, H, W). With `count_include_pad`, the padding counts as zeros."""
def avg_pool3d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """`avg_pool2d` for (N, C, D, H, W)."""
def batch_norm(input: Tensor, running_mean: Maybe, running_var: Maybe, weight: Maybe = None, bias: Maybe = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-05) -> Tensor:
    """Give each channel of (N, C, ...) mean 0 and variance 1, then scale by `weight` and add `bias`.

    In training it uses the batch's statistics, and moves the running ones towards them in place. Otherwise it uses
    the running ones.
    """
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k] for each output k."""
def binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """-(target * log(input) + (1 - target) * log(1 - input)) for probabilities. Each log is at least -100."""
def binary_cross_entropy_with_logits(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', pos_weight: Tensor | None = None) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), exact for logits of any size. `pos_weight` scales the first term."""
def celu(input: Tensor, alpha: Operand = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and alpha * expm1(input / alpha) elsewhere."""
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """The channels of (N, C, ...) split into `groups`, and interleaved."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1) -> Tensor:
    """`conv2d` for (N, C, L)."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1) -> Tensor:
    """Slides `weight` (O, C / groups, kH, kW) over `input` (N, C, H, W) or (C, H, W).

    `padding` is the width of a border of zeros, "valid" for none, or "same" to keep the size.
    """
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1, groups: int = 1) -> Tensor:
    """`conv2d` for (N, C, D, H, W)."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1) -> Tensor:
    """`conv_transpose2d` for (N, C, L)."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1) -> Tensor:
    """The transpose of `conv2d` in its input, with `weight` (C, O / groups, kH, kW).

    With a stride, `conv2d` maps several sizes to one, and `output_padding` says which of them to give.
    """
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1) -> Tensor:
    """`conv_transpose2d` for (N, C, D, H, W)."""
def cosine_embedding_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: Operand = 0, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """For the cosine of each pair of rows: 1 - cosine where `target` is 1, and max(0, cosine - margin) where -1."""
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08, *, axis: int = ...) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100, reduce: Flag = None, reduction: str = 'mean', label_smoothing: Operand = 0.0) -> Tensor:
    """`nll_loss` of the `log_softmax` of logits. `target` holds labels, or probabilities in the shape of `input`."""
def ctc_loss(log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int = 0, reduction: str = 'mean', zero_infinity: bool = False) -> Tensor:
    """Minus the log of the probability that `log_probs` (T, N, C) gives to all alignments of each target.

    `targets` is padded to (N, S), or concatenated. "mean" first divides each loss by its target's length. A target that
    cannot be aligned has an infinite loss, or with `zero_infinity` none, and gives no gradient.
    """
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and divide the others by 1 - p."""
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, any other rank also counts as (N, C, ...)."""
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
def elu(input: Tensor, alpha: Operand = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and alpha * expm1(input) elsewhere."""
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient. Gradients are always dense.

    Those of the rows that are longer than `max_norm` are first shortened, in `weight` itself. `scale_grad_by_freq`
    divides a row's gradient by the number of times that it is named.
    """
def embedding_bag(input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None, norm_type: float = 2, scale_grad_by_freq: bool = False, mode: str = 'mean', sparse: bool = False, per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag. An empty bag gives zeros.

    A bag is a row of a matrix `input`, or the part of a vector that starts at one of `offsets`. `padding_idx` counts
    in none. With `include_last_offset`, the last offset is the end of the last bag.
    """
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
def fold(input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The transpose of `unfold`, which adds up overlapping patches."""
def fractional_max_pool2d(input: Tensor, kernel_size: Sizes, output_size: Any = None, output_ratio: Any = None, return_indices: bool = False, _random_samples: Tensor | None = None) -> Any:
    """`max_pool2d` with random strides, which shrink (N, C, H, W) to `output_size` or by `output_ratio`.

    `_random_samples` (N, C, 2), in [0, 1), takes the place of the random numbers.
    """
def fractional_max_pool3d(input: Tensor, kernel_size: Sizes, output_size: Any = None, output_ratio: Any = None, return_indices: bool = False, _random_samples: Tensor | None = None) -> Any:
    """`fractional_max_pool2d` for (N, C, D, H, W)."""
def gaussian_nll_loss(input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-06, reduction: str = 'mean') -> Tensor:
    """(log(var) + (input - target) ** 2 / var) / 2, and with `full` the constant too.

    A variance below `eps` counts as `eps`. As in PyTorch it keeps its gradient, so that it can grow again.
    """
def gelu(input: Tensor, approximate: str = 'none') -> Tensor:
    """`input` times the normal distribution's CDF at it, or with "tanh" the usual approximation."""
def glu(input: Tensor, dim: int = -1, *, axis: int = ...) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
def grid_sample(input: Tensor, grid: Tensor, mode: str = 'bilinear', padding_mode: str = 'zeros', align_corners: bool | None = None) -> Tensor:
    """The values of `input` (N, C, H, W) at the points (x, y) of `grid` (N, h, w, 2), or likewise in three dims.

    The coordinates -1 and 1 are the image's outer edges, or with `align_corners` the centres of its corner pixels.
    `mode` is "bilinear", "nearest" or "bicubic". Outside the image lie "zeros", its "border" or its "reflection".
    """
def group_norm(input: Tensor, num_groups: int, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-05) -> Tensor:
    """Give each group of channels of each sample mean 0 and variance 1, then scale and shift each channel."""
def gumbel_softmax(logits: Tensor, tau: Operand = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1, *, axis: int = ...) -> Tensor:
    """A relaxed sample of a class. With `hard` it is one-hot, with the relaxed sample's derivative. `eps` is unused."""
def hardshrink(input: Tensor, lambd: Operand = 0.5) -> Tensor:
    """0 where |input| is at most `lambd`."""
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(input + 3) / 6"""
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * hardsigmoid(input)"""
def hardtanh(input: Tensor, min_val: Operand = -1.0, max_val: Operand = 1.0, inplace: bool = False) -> Tensor:
    """`input` clamped to [min_val, max_val]."""
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: Operand = 1.0, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """The distance `input` where `target` is 1, and max(0, margin - input) where it is -1."""
def huber_loss(input: Tensor, target: Tensor, reduction: str = 'mean', delta: Operand = 1.0, weight: Tensor | None = None) -> Tensor:
    """delta * smooth_l1_loss(beta=delta)"""
def instance_norm(input: Tensor, running_mean: Maybe = None, running_var: Maybe = None, weight: Maybe = None, bias: Maybe = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-05) -> Tensor:
    """`batch_norm` of each sample by itself."""
def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = 'nearest', align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False) -> Tensor:
    """Resize (N, C, ...) to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "trilinear", "bilinear", "bicubic" and "lanczos". With
    `align_corners`, the linear and cubic ones keep the centres of the corner pixels in place, and otherwise their outer
    edges. The last three also take uint8, and `antialias`, which smooths an image as it shrinks; "lanczos" needs it.
    """
def kl_div(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', log_target: bool = False) -> Tensor:
    """target * (log(target) - input), for log-probabilities `input`. "batchmean" gives the divergence of a sample."""
def l1_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', weight: Tensor | None = None) -> Tensor:
    """|input - target|"""
def layer_norm(input: Tensor, normalized_shape: Sizes, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-05) -> Tensor:
    """Give the last dims mean 0 and variance 1, then scale and shift each of their elements."""
def leaky_relu(input: Tensor, negative_slope: Operand = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias"""
def linear_cross_entropy(input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor | None = None, weight: Tensor | None = None, reduction: str = 'mean', ignore_index: int | None = None, label_smoothing: Operand = 0.0, options: None = None) -> Tensor:
    """`cross_entropy` of the logits that `linear` gives. `linear_weight` has shape (classes, ..., features)."""
def local_response_norm(input: Tensor, size: int, alpha: Operand = 0.0001, beta: Operand = 0.75, k: Operand = 1.0) -> Tensor:
    """input / (k + alpha * m) ** beta, where m is the mean square of the `size` channels around each of (N, C, ...)."""
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None, *, axis: int | None = ...) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input)), without underflow."""
def lp_pool1d(input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False) -> Tensor:
    """`lp_pool2d` for (N, C, L)."""
def lp_pool2d(input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False) -> Tensor:
    """sum(window ** p) ** (1 / p) for each window of (N, C, H, W), where p is `norm_type`.

    With `ceil_mode`, the sum of a window that sticks out is scaled up to the full size.
    """
def lp_pool3d(input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False) -> Tensor:
    """`lp_pool2d` for (N, C, D, H, W)."""
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: Operand = 0, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """max(0, margin - target * (input1 - input2)). `target` is 1 where `input1` should rank higher, and else -1."""
def max_pool1d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """`max_pool2d` for (N, C, L)."""
def max_pool2d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """The maximum of each window of (N, C, H, W), and with `return_indices` its place in the flattened image.

    Of equal maxima the first gets the gradient. With `ceil_mode`, a last window may stick out of the image.
    """
def max_pool3d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """`max_pool2d` for (N, C, D, H, W)."""
def max_unpool1d(input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """`max_unpool2d` for (N, C, L)."""
def max_unpool2d(input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with the maxima of `max_pool2d` back at their `indices`. Of several for one place, the last is kept."""
def max_unpool3d(input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """`max_unpool2d` for (N, C, D, H, W)."""
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * tanh(softplus(input))"""
def mse_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', weight: Tensor | None = None) -> Tensor:
    """(input - target) ** 2"""
def multi_head_attention_forward(query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Tensor | None, in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool, dropout_p: float, out_proj_weight: Tensor, out_proj_bias: Tensor | None, training: bool = True, key_padding_mask: Tensor | None = None, need_weights: bool = True, attn_mask: Tensor | None = None, use_separate_proj_weight: bool = False, q_proj_weight: Tensor | None = None, k_proj_weight: Tensor | None = None, v_proj_weight: Tensor | None = None, static_k: Tensor | None = None, static_v: Tensor | None = None, average_attn_weights: bool = True, is_causal: bool = False) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for inputs of shape (length, batch, width) or (length, width).

    `static_k` and `static_v`, of shape (batch * num_heads, keys, width of a head), replace the projected keys and
    values.
    """
def multi_margin_loss(input: Tensor, target: Tensor, p: int = 1, margin: Operand = 1.0, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """max(0, margin - input[target] + input[i]) ** p, summed over the other classes i and divided by all of them."""
def multilabel_margin_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """`multi_margin_loss` for several labels. Each row of `target` lists those of a sample, and ends at a -1."""
def multilabel_soft_margin_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes in the last dim before the reduction."""
def nll_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """Minus the log-probability in `input` (N, C, ...) of each label in `target` (N, ...).

    The mean divides by the summed `weight` of the labels that are not `ignore_index`.
    """
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, *, out: Tensor | None = None, axis: Dims = ...) -> Tensor:
    """`input` over its p-norm along `dim`, or over `eps` if that is larger."""
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dim that is 1 at each label and 0 elsewhere. By default the largest label sets its size."""
def pad(input: Tensor, pad: Sequence[int], mode: str = 'constant', value: Operand | None = None) -> Tensor:
    """`input` with padding added. `pad` holds the widths before and after each dim, starting from the last dim.

    The modes are "constant" (filled with `value`), "reflect", "symmetric" (which repeats the edge), "replicate" and
    "circular". A width may exceed the size, as in `numpy.pad`. A negative width crops: "circular" crops first
    and wraps what is left, and the other modes pad first.
    """
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-06, keepdim: bool = False, *, keepdims: bool = ...) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last dim."""
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows of a matrix: the upper triangle of `cdist`, row by row."""
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) rearranged as (..., C, H * r, W * r)."""
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Flag = None, eps: Operand = 1e-08, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """rate - target * log(rate). `input` is the log of the rate, or without `log_input` the rate, which gets `eps`.

    `full` adds Stirling's approximation of log(target!).
    """
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one in all, or one for each channel."""
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)"""
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` clamped to [0, 6]."""
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Maybe = None, eps: float | None = None) -> Tensor:
    """Give the last dims a mean square of 1, then scale. `eps` is the dtype's by default."""
def rrelu(input: Tensor, lower: Operand = 0.125, upper: Operand = 0.3333333333333333, training: bool = False, inplace: bool = False) -> Tensor:
    """`leaky_relu`. In training each element has a random slope between `lower` and `upper`, and else their mean."""
def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    A bool mask is True where a query may see a key; one that sees none gives zeros. With `is_causal`, query i sees
    only keys up to i. `scale` is 1 / sqrt(E) by default. With `enable_gqa`, groups of heads (dim -3) share their keys.
    Its memory is linear in L and S, also for the gradients of query, key and value.
    """
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep a mean of 0 and a variance of 1."""
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + exp(-x))"""
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)"""
def smooth_l1_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', beta: Operand = 1.0) -> Tensor:
    """|input - target| - beta / 2, which turns into a parabola within `beta` of 0."""
def soft_margin_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1. It is exact for scores of any size."""
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None, *, axis: int | None = ...) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None, *, axis: int | None = ...) -> Tensor:
    """softmax(-input, dim)"""
def softplus(input: Tensor, beta: Operand = 1.0, threshold: Operand = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, and `input` itself where beta * input exceeds `threshold`."""
def softshrink(input: Tensor, lambd: Operand = 0.5) -> Tensor:
    """`input` moved towards 0 by `lambd`, and no further than 0."""
def softsign(input: Tensor) -> Tensor:
    """input / (1 + |input|)"""
def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
def tanhshrink(input: Tensor) -> Tensor:
    """input - tanh(input)"""
def threshold(input: Tensor, threshold: Operand, value: Operand, inplace: bool = False) -> Tensor:
    """`value` where `input` is at most `threshold`."""
def triplet_margin_loss(anchor: Tensor, positive: Tensor, negative: Tensor, margin: Operand = 1.0, p: float = 2, eps: float = 1e-06, swap: bool = False, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean') -> Tensor:
    """max(0, d(anchor, positive) - d(anchor, negative) + margin), where d is `pairwise_distance`.

    With `swap`, the negative is measured from the nearer of the other two.
    """
def triplet_margin_with_distance_loss(anchor: Tensor, positive: Tensor, negative: Tensor, *, distance_function: Distance | None = None, margin: Operand = 1.0, swap: bool = False, reduction: str = 'mean') -> Tensor:
    """`triplet_margin_loss` with a distance of your own, which is `pairwise_distance` by default."""
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The patches of (N, C, H, W) as the columns of (N, C * kH * kW, patches)."""
