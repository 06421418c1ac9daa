"""Attention with several heads."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn import init
from numtensor.nn.functional.attention import as_bias, attention_weights
from numtensor.nn.functional.dropouts import check_probability
from numtensor.nn.layers.linear import Linear, blank
from numtensor.nn.module import Module
from numtensor.operations.joining import cat


class OutputProjection(Linear):
    """As in PyTorch, an initialiser that asks for `type(module) == Linear` passes it over."""


class MultiheadAttention(Module):
    """Multi-head attention: it projects queries, keys and values, attends in each head, and projects the result.

    Inputs have the shape (length, batch, width), or with `batch_first` (batch, length, width). Unbatched inputs have
    the shape (length, width).
    """

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, add_bias_kv: bool = False,
        add_zero_attn: bool = False, kdim: int | None = None, vdim: int | None = None, batch_first: bool = False,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: embed_dim {embed_dim} does not split into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = check_probability(dropout), add_zero_attn, batch_first
        joint = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), joint),
            ("q_proj_weight", (embed_dim, embed_dim), not joint),
            ("k_proj_weight", (embed_dim, self.kdim), not joint),
            ("v_proj_weight", (embed_dim, self.vdim), not joint),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, blank(*shape, device=device, dtype=dtype, wanted=wanted))
        self.out_proj = OutputProjection(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        joint, bias = self.in_proj_weight, self.in_proj_bias
        if joint is not None and query is key is value:
            return list(F.linear(query, joint, bias).chunk(3, -1))
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if joint is None else joint.chunk(3)
        return list(map(F.linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)))

    def _bias(self, q: Tensor, keys: int, attn_mask: Tensor | None, key_padding_mask: Tensor | None) -> Tensor | None:
        samples, queries, _ = q.shape
        bias = None
        if attn_mask is not None:
            shapes = (queries, keys), (samples * self.num_heads, queries, keys)
            if attn_mask.shape not in shapes:
                raise RuntimeError(
                    f"attn_mask must have shape {shapes[0]} or {shapes[1]}, not {tuple(attn_mask.shape)}"
                )
            bias = as_bias(attn_mask, q, hides=True)
            bias = bias if bias.ndim == 2 else bias.unflatten(0, (samples, self.num_heads))
        if key_padding_mask is not None:
            if key_padding_mask.shape != (samples, keys):
                raise RuntimeError(
                    f"key_padding_mask must have shape {(samples, keys)}, not {tuple(key_padding_mask.shape)}"
                )
            padding = as_bias(key_padding_mask, q, hides=True).reshape(samples, 1, 1, keys)
            bias = padding if bias is None else bias + padding
        return bias

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """The result and the attention weights. Here a bool mask is True where a key is hidden."""
        alone = query.ndim == 2
        if query.ndim not in (2, 3) or key.ndim != query.ndim or key.shape[:-1] != value.shape[:-1]:
            shapes = [list(x.shape) for x in (query, key, value)]
            raise RuntimeError(f"query, key and value must have 2 or 3 dims and a value for each key, not {shapes}")
        q, k, v = (
            x.unsqueeze(0) if alone else x if self.batch_first else x.transpose(0, 1)
            for x in self._projected(query, key, value)
        )
        if len(q) != len(k):
            raise RuntimeError(f"the query has {len(q)} samples and the key {len(k)}; is batch_first set right?")
        if is_causal and attn_mask is None:
            attn_mask = q.new_ones(q.shape[1], k.shape[1], dtype=dtypes.bool).triu(1)
        if alone and key_padding_mask is not None:
            key_padding_mask = key_padding_mask.unsqueeze(0)
        bias = self._bias(q, k.shape[1], attn_mask, key_padding_mask)
        if self.bias_k is not None:
            k, v = (cat([x, last.expand(len(x), 1, -1)], 1) for x, last in ((k, self.bias_k), (v, self.bias_v)))
        if self.add_zero_attn:
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
        if bias is not None and bias.shape[-1] < k.shape[1]:
            bias = F.pad(bias, (0, k.shape[1] - bias.shape[-1]))

        q, k, v = (x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in (q, k, v))
        weights = F.dropout(attention_weights(q, k, bias, False, None), self.dropout, self.training)
        mixed = (weights @ v).permute((0, 2, 1, 3) if alone or self.batch_first else (2, 0, 1, 3)).flatten(2)
        out = F.linear(mixed[0] if alone else mixed, self.out_proj.weight, self.out_proj.bias)
        if not need_weights:
            return out, None
        weights = weights.mean(1) if average_attn_weights else weights
        return out, weights[0] if alone else weights
