"""Attention with several heads."""

import numpy as np

from tests.support.op_table.nn.convolutions import S
from tests.support.op_table.nn.norms import attention
from tests.support.op_table.nn.rows import row
from tests.support.op_table.rows import bad, call


def multi_head(q, k, v, width, heads, weight, bias, bias_k, bias_v, add_zero, dropout, out_weight, out_bias):
    projections = zip((q, k, v), np.split(weight, 3), np.split(bias, 3))
    q, k, v = (np.moveaxis((x @ w.T + b).reshape(*x.shape[:-1], heads, -1), 0, -2) for x, w, b in projections)
    weights = attention(q, k, np.eye(k.shape[-2]))
    mixed = np.moveaxis(weights @ v, -2, 0)
    return mixed.reshape(*mixed.shape[:-2], width) @ out_weight.T + out_bias, weights.mean(-3)


def arguments(q, k, heads=2):
    return q, k, k, 2, heads, S(6, 2), S(6), None, None, False, 0.0, S(2, 2), S(2)


ATTENTION = [
    row(
        "multi_head_attention_forward",
        multi_head,
        call(*arguments(S(2, 2, 2), S(3, 2, 2))),
        errors=[
            bad(RuntimeError, *arguments(S(2, 2, 2), S(3, 1, 2))),
            bad(RuntimeError, *arguments(S(2, 2), S(3, 2), heads=3)).unlike_pytorch("it fails an assertion"),
        ],
    ),
]
