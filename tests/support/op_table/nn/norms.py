"""Normalisations and attention."""

import numpy as np

from tests.support.op_table.nn.convolutions import S
from tests.support.op_table.nn.rows import row
from tests.support.op_table.operands import X, mask
from tests.support.op_table.rows import bad, call


def standardized(x, dims, eps):
    return (x - x.mean(dims, keepdims=True)) / np.sqrt(x.var(dims, keepdims=True) + eps)


def by_channel(x, weight, bias):
    return np.moveaxis(np.moveaxis(x, 1, -1) * (1 if weight is None else weight) + (0 if bias is None else bias), -1, 1)


def batch_norm(x, mean, var, weight=None, bias=None, training=False, eps=1e-5):
    if not training:
        return by_channel(by_channel(by_channel(x, None, -mean), (var + eps) ** -0.5, None), weight, bias)
    return by_channel(standardized(x, (0, *range(2, x.ndim)), eps), weight, bias)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return by_channel(standardized(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape), weight, bias)


def length(x, p, dim):
    return np.linalg.norm(x, p, dim, keepdims=True)


def attention(q, k, v, attn_mask=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    visible = np.tri(q.shape[-2], k.shape[-2], dtype=bool) if is_causal else np.asarray(attn_mask)
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    weights = np.exp(scores) * (visible if visible.dtype == bool else np.exp(visible))
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v


def P(*shape):
    return X(*shape, low=0.2, high=0.8)


NORMS = [
    row(
        "batch_norm",
        batch_norm,
        call(X(2, 3, 2, 5), None, None, X(3), X(3), True),
        call(X(5, 2), None, None, training=True, eps=0.1),
        call(X(2, 3, 2), X(3), P(3), X(3), X(3)),
        errors=[
            bad(ValueError, X(1, 3), X(3), P(3), training=True),
            bad(RuntimeError, X(2, 3), None, None),
            bad(RuntimeError, X(2, 3), X(3), P(2), training=True),
            bad(RuntimeError, X(2, 3), X(3), P(3), X(2), training=True),
        ],
    ),
    row(
        "instance_norm",
        lambda x, **options: group_norm(x, x.shape[1], **options),
        call(X(2, 2, 3, 3), weight=X(2), bias=X(2)),
        errors=[bad(ValueError, X(2, 3, 1))],
    ),
    row("group_norm", group_norm, call(X(2, 4, 5), 2, None, X(4)), errors=[bad(RuntimeError, X(2, 3, 2), 2)]),
    row(
        "layer_norm",
        lambda x, shape, w=1, b=0: standardized(x, tuple(range(-len(shape), 0)), 1e-5) * w + b,
        call(X(3, 2, 5), (2, 5), X(2, 5), X(2, 5)),
        call(X(2, 4), (4,), X(4)),
        errors=[bad(RuntimeError, X(2, 3), (2,)), bad(RuntimeError, X(2, 3), ()), bad(RuntimeError, X(3), (3,), X(1))],
    ),
    row("rms_norm", lambda x, _, w: x / np.sqrt((x * x).mean(-1, keepdims=True)) * w, call(X(2, 6), (6,), X(6))),
    row("normalize", lambda x, p=2, dim=1: x / length(x, p, dim), call(X(2, 3)), call(X(3, 2), 1, 0), takes_out=True),
    row("cosine_similarity", lambda x, y: (x * y / length(x, 2, 1) / length(y, 2, 1)).sum(1), call(X(2, 3), X(1, 3))),
    row("pairwise_distance", lambda x, y: length(x - y + 1e-6, 2, -1)[:, 0], call(X(2, 3), X(2, 3))),
    row(
        "scaled_dot_product_attention",
        attention,
        call(S(2, 3, 2), S(2, 4, 2), S(2, 4, 3), S(3, 4)),
        call(S(5, 2), S(2, 2), S(2, 3), mask(5, 2), scale=2.0),
        call(S(1, 4, 2, 2), S(1, 2, 3, 2), S(1, 2, 3, 2), is_causal=True, enable_gqa=True),
        errors=[
            bad(RuntimeError, S(3, 2), S(3, 3), S(3, 2)),
            bad(RuntimeError, S(3, 2), S(3, 2), S(3, 2), S(2, 3, 3)),
            bad(RuntimeError, S(3, 2), S(3, 2), S(3, 2), X(3, 3, dtype="int64")),
        ],
    ),
]
