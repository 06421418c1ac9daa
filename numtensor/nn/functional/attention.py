"""Attention."""

from __future__ import annotations

import math
from functools import lru_cache

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout, broadcast_shapes
from numtensor.core.overriding.diverting import overridable
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.masks.tensors import without_repeats
from numtensor.kernels import BACKENDS
from numtensor.nn.functional.dropouts import check_probability, dropout
from numtensor.operations.arguments.scalars import as_scalar
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.products import product
from numtensor.operations.random import draw
from numtensor.primitives import attention
from numtensor.primitives.attention import ABSENT, masked_softmax, tiled_attention
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.rule_helpers import count_samples, has_tangent, is_differentiated
from numtensor.primitives.views import narrow, reshape, swap


def checked_mask(mask: Tensor, like: Tensor) -> Tensor:
    """Bools, or floats in the dtype of `like`."""
    if mask._layout.dtype is dtypes.bool:
        return mask
    if not mask._layout.dtype.is_real_float:
        raise RuntimeError(f"a mask must be bool or float, not {mask._layout.dtype.name}")
    return cast(mask, like._layout.dtype)


def as_bias(mask: Tensor, like: Tensor) -> Tensor:
    """A mask as what to add to the scores. A bool mask is True where a query may see a key."""
    return attention.as_bias(~mask, like) if mask._layout.dtype is dtypes.bool else mask


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: Operand | None
) -> Tensor:
    """A query that may see no key gets weights of 0."""
    if query._layout.dtype.is_half:  # the scores could overflow, and their differences need more digits
        weights = attention_weights(query.float(), key.float(), mask, is_causal, scale)
        return cast(weights, query._layout.dtype)
    scores = product(query * _scale_of(query, scale), swap(key))
    return masked_softmax(scores, None if mask is None else as_bias(mask, query), is_causal)


def _seeds(like: Layout, queries: Ints) -> Tensor:
    return draw("integers", like.resized((*queries, 1), dtypes.int64), None, -(2**63), 2**63 - 1)


def after_dropout(weights: Tensor, p: float) -> Tensor:
    """A seed drops the same weights as it does in the tiled kernel."""
    layout, p = weights._layout, check_probability(p)
    if not (p and layout.numel and layout.dtype in BACKENDS[layout.device].attention.dtypes):
        return dropout(weights, p)
    return weights * attention.dropout_factors(_seeds(layout, layout.shape[:-1]), float(p), layout)


def _scale_of(query: Tensor, scale: Operand | None) -> Operand:
    return 1 / math.sqrt(query._layout.shape[-1] or 1) if scale is None else as_scalar("scale", scale, query)


@lru_cache(maxsize=1024)
def _scores_shape(q: Ints, k: Ints, own: Ints) -> Ints:
    """From the shapes of the query, the key and the mask."""
    shape = (*broadcast_shapes("the query and the key", (q[:-2], k[:-2])), q[-2], k[-2])
    if len(own) > len(shape) or any(size not in (1, full) for size, full in zip(own[::-1], shape[::-1])):
        raise RuntimeError(f"a mask of shape {list(own)} does not broadcast to the scores' {list(shape)}")
    return shape


def _with_rank(x: Tensor, ndim: int) -> Tensor:
    shape = x._layout.shape
    return x if len(shape) == ndim else reshape(x, (1,) * (ndim - len(shape)) + shape)


def _is_tiled(query: Tensor, key: Tensor, value: Tensor) -> bool:
    q, k, v = query._layout, key._layout, value._layout
    kernels = BACKENDS[q.device].attention
    if q.dtype not in kernels.dtypes or not (q.numel and k.numel and v.numel):
        return False
    samples = 1 if state.level is None else max(map(count_samples, (query, key, value)))
    return kernels.planners(q.dtype).is_worthwhile(q, k, v, samples)


def _copied_for_backward(query: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Copies of those that PyTorch does not save, since scripts may overwrite them before backward."""
    has_heads = query._layout.ndim >= 4
    if mask is not None and (mask._layout.dtype is dtypes.bool or not has_heads):
        mask = clone(without_repeats(mask))
    return query if has_heads else clone(query), mask


def _attended(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, p: float, is_causal: bool, scale: Operand
) -> Tensor:
    layout = query._layout
    *lead, queries, keys = _scores_shape(layout.shape, key._layout.shape, () if mask is None else mask._layout.shape)
    ndim = max(len(lead) + 2, value._layout.ndim)
    if is_causal and keys > queries:  # no query sees the other keys
        key, value = (narrow(x, x._layout.ndim - 2, 0, queries) for x in (key, value))
        if mask is not None and mask._layout.shape[-1:] == (keys,):
            mask = narrow(mask, mask._layout.ndim - 1, 0, queries)
    if not _is_tiled(query, key, value):
        return product(after_dropout(attention_weights(query, key, mask, is_causal, scale), p), value)
    if isinstance(scale, Tensor):
        query, scale = query * scale, 1.0
    has_tangents = state.level is not None and any(map(has_tangent, (query, key, value)))
    needs_weights = has_tangents or (mask is not None and is_differentiated(mask))
    if not needs_weights and any(map(is_differentiated, (query, key, value))):
        query, mask = _copied_for_backward(query, mask)
    seeds = _seeds(layout, (*lead, queries)) if p else None
    tensors = [ABSENT if x is None else _with_rank(x, ndim) for x in (query, key, value, mask, seeds)]
    args = (*tensors, float(scale), float(p))
    return attention.composite(args, is_causal) if needs_weights else tiled_attention(args, is_causal)


def _grouped(x: Tensor, groups: int) -> Tensor:
    """With its heads in groups. A mask may have one for all."""
    *lead, heads, length, width = _with_rank(x, max(3, x._layout.ndim))._layout.shape
    return reshape(x, (*lead, *((groups, heads // groups) if heads > 1 else (1, 1)), length, width))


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
    Its memory is linear in L and S, also for the gradients of query, key and value.
    """
    q, k, v = (require_rank("each input", require_floats(x), 2)._layout for x in (query, key, value))
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2] or not q.dtype is k.dtype is v.dtype:
        raise RuntimeError(f"expected (..., L, E), (..., S, E) and (..., S, V) of one dtype, got {q}, {k} and {v}")
    mask = None if attn_mask is None else checked_mask(attn_mask, query)
    options = check_probability(dropout_p), bool(is_causal), _scale_of(query, scale)
    if not enable_gqa:
        return _attended(query, key, value, mask, *options)
    heads, own, values_own = (require_rank("with enable_gqa, each input", x, 3).shape[-3] for x in (query, key, value))
    fits_groups = mask is None or mask._layout.shape[-3:-2] in ((), (1,), (heads,))
    if own != values_own or not 0 < own < heads or heads % own or not fits_groups:
        return _attended(query, _shared_heads(key, heads), _shared_heads(value, heads), mask, *options)
    query, key, value = (_grouped(x, own) for x in (query, key, value))
    return _attended(query, key, value, None if mask is None else _grouped(mask, own), *options).flatten(-4, -3)


# `MultiheadAttention` calls these as it does the public ops.
overridable(attention_weights)
overridable(after_dropout)
