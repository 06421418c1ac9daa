"""Attention with several heads, and its projections. As for a layer, `autocast` applies to each op inside it."""

from __future__ import annotations

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.affine_maps import linear
from numtensor.nn.functional.attention import (
    after_dropout,
    as_bias,
    attention_weights,
    checked_mask,
    scaled_dot_product_attention,
)
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import cat


def project(
    inputs: tuple[Tensor, Tensor, Tensor], weights: Tensor | tuple[Tensor, ...], bias: Tensor | None, batch_first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Queries, keys and values as (batch, length, width), by one stacked weight or by three."""
    query, key, value = inputs
    if query.ndim not in (2, 3) or key.ndim != query.ndim or key.shape[:-1] != value.shape[:-1]:
        shapes = [list(x.shape) for x in inputs]
        raise RuntimeError(f"query, key and value must have 2 or 3 dims and a value for each key, not {shapes}")
    if isinstance(weights, Tensor) and query is key is value:
        projected = list(linear(query, weights, bias).chunk(3, -1))
    else:
        each_weight = weights.chunk(3) if isinstance(weights, Tensor) else weights
        projected = list(map(linear, inputs, each_weight, [None] * 3 if bias is None else bias.chunk(3)))
    if query.ndim == 2:
        projected = [x.unsqueeze(0) for x in projected]
    elif not batch_first:
        projected = [x.transpose(0, 1) for x in projected]
    q, k, v = projected
    return q, k, v


def _shown(mask: Tensor, q: Tensor) -> Tensor:
    """A bool mask of this layer hides keys, and one of `scaled_dot_product_attention` shows them."""
    return ~mask if mask.dtype is dtypes.bool else checked_mask(mask, q)


def _joint_mask(q: Tensor, keys: int, heads: int, attn_mask: Tensor | None, padding: Tensor | None) -> Tensor | None:
    samples, queries, _ = q.shape
    mask = None
    if attn_mask is not None:
        shapes = (queries, keys), (samples * heads, queries, keys)
        if attn_mask.shape not in shapes:
            raise RuntimeError(f"attn_mask must have shape {shapes[0]} or {shapes[1]}, not {tuple(attn_mask.shape)}")
        mask = _shown(attn_mask, q)
        mask = mask if mask.ndim == 2 else mask.unflatten(0, (samples, heads))
    if padding is None:
        return mask
    if padding.shape != (samples, keys):
        raise RuntimeError(f"key_padding_mask must have shape {(samples, keys)}, not {tuple(padding.shape)}")
    padding = _shown(padding, q).reshape(samples, 1, 1, keys)
    if mask is None:
        return padding
    return mask & padding if mask.dtype is padding.dtype is dtypes.bool else as_bias(mask, q) + as_bias(padding, q)


def _with_last(x: Tensor, last: Tensor) -> Tensor:
    """One more key or value at the end of each sequence."""
    return cat([x, last.to(x.dtype).expand(len(x), 1, x.shape[2])], 1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, *, heads: int, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool,
    dropout_p: float, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool, is_batched: bool,
    batch_first: bool, need_weights: bool, average_attn_weights: bool,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """From what `project` gives, the heads' results side by side in the layout of the inputs, and their weights."""
    if len(q) != len(k):
        raise RuntimeError(f"the query has {len(q)} samples and the key {len(k)}; is batch_first set right?")
    is_causal = bool(is_causal) and attn_mask is None
    if is_causal and (bias_k is not None or add_zero_attn):  # every query sees the keys that these add
        attn_mask = q.new_ones(q.shape[1], k.shape[1], dtype=dtypes.bool).triu(1)
        is_causal = False
    if not is_batched and key_padding_mask is not None:
        key_padding_mask = key_padding_mask.unsqueeze(0)
    mask = _joint_mask(q, k.shape[1], heads, attn_mask, key_padding_mask)
    if bias_k is not None and bias_v is not None:
        k, v = _with_last(k, bias_k), _with_last(v, bias_v)
    if add_zero_attn:
        k, v = _with_last(k, k.new_zeros(())), _with_last(v, v.new_zeros(()))
    if mask is not None and mask.shape[-1] < k.shape[1]:
        shown = mask.new_full((*mask.shape[:-1], k.shape[1] - mask.shape[-1]), mask.dtype is dtypes.bool)
        mask = cat([mask, shown], -1)

    q, k, v = (x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2) for x in (q, k, v))
    weights = None
    if need_weights:
        weights = after_dropout(attention_weights(q, k, mask, is_causal, None), dropout_p)
        mixed = weights @ v
        weights = weights if is_batched else weights[0]
        weights = weights.mean(-3) if average_attn_weights else weights
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    mixed = mixed.permute((2, 0, 1, 3) if is_batched and not batch_first else (0, 2, 1, 3)).flatten(2)
    return mixed if is_batched else mixed[0], weights


def _from_heads(name: str, static: Tensor, like: Tensor, heads: int) -> Tensor:
    samples, _, width = like.shape
    if static.ndim != 3 or static.shape[::2] != (samples * heads, width // heads):
        raise RuntimeError(f"{name} must have shape ({samples * heads}, keys, {width // heads}), not {static.shape}")
    return static.to(like.dtype).unflatten(0, (samples, heads)).transpose(1, 2).flatten(2)


@op("nn.functional")
def multi_head_attention_forward(
    query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool, dropout_p: float,
    out_proj_weight: Tensor, out_proj_bias: Tensor | None, training: bool = True,
    key_padding_mask: Tensor | None = None, need_weights: bool = True, attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False, q_proj_weight: Tensor | None = None, k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None, static_k: Tensor | None = None, static_v: Tensor | None = None,
    average_attn_weights: bool = True, is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """What `nn.MultiheadAttention` computes, for inputs of shape (length, batch, width) or (length, width).

    `static_k` and `static_v`, of shape (batch * num_heads, keys, width of a head), replace the projected keys and
    values.
    """
    given = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else (in_proj_weight,)
    weights = tuple(each for each in given if each is not None)
    if len(weights) < len(given):
        raise RuntimeError("pass in_proj_weight, or use_separate_proj_weight=True and the weights for q, k and v")
    if (bias_k is None) != (bias_v is None):
        raise RuntimeError("pass both bias_k and bias_v, or neither")
    if bias_k is not None and (static_k is not None or static_v is not None):
        raise RuntimeError("static_k and static_v cannot take bias_k and bias_v; append those yourself")
    q, k, v = project((query, key, value), weights if use_separate_proj_weight else weights[0], in_proj_bias, False)
    if any(x.shape[-1] != embed_dim_to_check for x in (query, q, k, v)):
        raise RuntimeError(f"the query and all three projections must have the width {embed_dim_to_check}")
    if num_heads < 1 or embed_dim_to_check % num_heads:
        raise RuntimeError(f"a width of {embed_dim_to_check} does not split into {num_heads} heads")
    k = k if static_k is None else _from_heads("static_k", static_k, k, num_heads)
    v = v if static_v is None else _from_heads("static_v", static_v, v, num_heads)
    mixed, attention = attend(
        q, k, v, heads=num_heads, bias_k=bias_k, bias_v=bias_v, add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0, attn_mask=attn_mask, key_padding_mask=key_padding_mask,
        is_causal=is_causal, is_batched=query.ndim == 3, batch_first=False, need_weights=need_weights,
        average_attn_weights=average_attn_weights,
    )  # fmt: skip
    return linear(mixed, out_proj_weight, out_proj_bias), attention
