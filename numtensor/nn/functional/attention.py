"""Attention."""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.core.overriding.diverting import overridable
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.dropouts import dropout
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.products import product
from numtensor.operations.statistics import softmax
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import diagonal_offsets
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import constant, detach, swap


def as_bias(mask: Tensor, like: Tensor, hides: bool) -> Tensor:
    """A mask as what to add to the scores. In a bool mask, the value `hides` forbids a pair."""
    dtype = like._layout.dtype
    if mask._layout.dtype is dtypes.bool:
        return where(mask == hides, -math.inf, constant(0, like._layout.resized(())))
    if not mask._layout.dtype.is_real_float:
        raise RuntimeError(f"a mask must be bool or float, not {mask._layout.dtype.name}")
    return cast(mask, dtype)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, is_causal: bool, scale: float | None) -> Tensor:
    """A query that may see no key gets weights of 0."""
    if query._layout.dtype.is_half:  # the scores could overflow, and their differences need more digits
        weights = attention_weights(query.float(), key.float(), bias, is_causal, scale)
        return cast(weights, query._layout.dtype)
    scale = 1 / math.sqrt(query._layout.shape[-1] or 1) if scale is None else scale
    scores = product(query * scale, swap(key))
    if is_causal:
        future = diagonal_offsets(scores._layout) > 0
        if bias is None:
            return softmax(where(future, -math.inf, scores), -1)
        bias = where(future, -math.inf, bias)
    if bias is None:
        return softmax(scores, -1)
    blind = (detach(bias) == -math.inf).all(-1, True)
    biased = scores + where(blind, 0, bias)
    if biased._layout.shape != scores._layout.shape:
        raise RuntimeError(f"a mask of shape {list(bias.shape)} does not broadcast to the scores' {list(scores.shape)}")
    return where(blind, 0, softmax(biased, -1))


def _shared_heads(x: Tensor, heads: int) -> Tensor:
    *lead, own, length, width = require_rank("with enable_gqa, each input", x, 3)._layout.shape
    if not own or heads % own:
        raise RuntimeError(f"the {heads} heads of the query must be a multiple of the {own} of key and value")
    return x.unsqueeze(-3).expand(*lead, own, heads // own, length, width).flatten(-4, -3)


@op("nn.functional", widens=True)
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """softmax(query @ key.mT * scale + attn_mask) @ value, for (..., L, E), (..., S, E) and (..., S, V).

    A bool mask is True where a query may see a key; one that sees none gives zeros. With `is_causal`, query i sees
    only keys up to i. `scale` is 1 / sqrt(E) by default. With `enable_gqa`, groups of heads (dim -3) share their keys.
    """
    q, k, v = (require_rank("each input", require_floats(x), 2)._layout for x in (query, key, value))
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2] or not q.dtype is k.dtype is v.dtype:
        raise RuntimeError(f"expected (..., L, E), (..., S, E) and (..., S, V) of one dtype, got {q}, {k} and {v}")
    if enable_gqa:
        heads = require_rank("with enable_gqa, each input", query, 3)._layout.shape[-3]
        key, value = _shared_heads(key, heads), _shared_heads(value, heads)
    bias = None if attn_mask is None else as_bias(attn_mask, query, hides=False)
    return product(dropout(attention_weights(query, key, bias, is_causal, scale), dropout_p), value)


overridable(attention_weights)  # `MultiheadAttention` calls it as it does the public ops
