# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Layers and losses as functions, which take their weights as arguments."""

import builtins
from collections.abc import Sequence
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Operand
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.losses import Flag
from numtensor.nn.functional.normalization import Maybe
from numtensor.nn.functional.windows import Sizes
from numtensor.operations.arguments.dims import Dims
from typing import Any
from typing import overload

from numtensor.base.namespaces import publish as _publish
from numtensor.nn.functional import activations, affine, attention, convolutions, dropouts, grids, losses, multi_head, normalization, pooling, resampling
from numtensor.operations.declaring.declaration import ops_in as _ops_in

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "fold",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "multi_head_attention_forward",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "unfold",
]

def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` for (N, C, L)."""
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """The means of `output_size` windows that cover (N, C, H, W) evenly. None keeps a dim's size."""
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` for (N, C, D, H, W)."""
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps the pixels of images of `size` (N, C, H, W) by the matrices (N, 2, 3).

    Volumes (N, C, D, H, W) take matrices (N, 3, 4).
    """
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
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08, *, axis: int = ...) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Flag = None, ignore_index: int = -100, reduce: Flag = None, reduction: str = 'mean', label_smoothing: Operand = 0.0) -> Tensor:
    """`nll_loss` of the `log_softmax` of logits. `target` holds labels, or probabilities in the shape of `input`."""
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
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient. Gradients are always dense."""
def fold(input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The transpose of `unfold`, which adds up overlapping patches."""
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
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None, *, axis: int | None = ...) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input)), without underflow."""
def max_pool1d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """`max_pool2d` for (N, C, L)."""
def max_pool2d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """The maximum of each window of (N, C, H, W), and with `return_indices` its place in the flattened image.

    Of equal maxima the first gets the gradient. With `ceil_mode`, a last window may stick out of the image.
    """
def max_pool3d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """`max_pool2d` for (N, C, D, H, W)."""
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * tanh(softplus(input))"""
def mse_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', weight: Tensor | None = None) -> Tensor:
    """(input - target) ** 2"""
def multi_head_attention_forward(query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Tensor | None, in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool, dropout_p: float, out_proj_weight: Tensor, out_proj_bias: Tensor | None, training: bool = True, key_padding_mask: Tensor | None = None, need_weights: bool = True, attn_mask: Tensor | None = None, use_separate_proj_weight: bool = False, q_proj_weight: Tensor | None = None, k_proj_weight: Tensor | None = None, v_proj_weight: Tensor | None = None, static_k: Tensor | None = None, static_v: Tensor | None = None, average_attn_weights: bool = True, is_causal: bool = False) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for inputs of shape (length, batch, width) or (length, width).

    `static_k` and `static_v`, of shape (batch * num_heads, keys, width of a head), replace the projected keys and
    values.
    """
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
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) rearranged as (..., C, H * r, W * r)."""
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one in all, or one for each channel."""
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)"""
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` clamped to [0, 6]."""
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Maybe = None, eps: float | None = None) -> Tensor:
    """Give the last dims a mean square of 1, then scale. `eps` is the dtype's by default."""
def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    A bool mask is True where a query may see a key; one that sees none gives zeros. With `is_causal`, query i sees
    only keys up to i. `scale` is 1 / sqrt(E) by default. With `enable_gqa`, groups of heads (dim -3) share their keys.
    """
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep a mean of 0 and a variance of 1."""
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + exp(-x))"""
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)"""
def smooth_l1_loss(input: Tensor, target: Tensor, size_average: Flag = None, reduce: Flag = None, reduction: str = 'mean', beta: Operand = 1.0) -> Tensor:
    """|input - target| - beta / 2, which turns into a parabola within `beta` of 0."""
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
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The patches of (N, C, H, W) as the columns of (N, C * kH * kW, patches)."""
