"""Attention with several heads."""

from __future__ import annotations

from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn import init
from numtensor.nn.functional.dropouts import check_probability
from numtensor.nn.functional.multi_head import attend, project
from numtensor.nn.layers.linear import Linear, blank
from numtensor.nn.module import Module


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
        joint = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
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

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """The result and the attention weights. Here a bool mask is True where a key is hidden."""
        joint = self.in_proj_weight
        matrices = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if joint is None else joint
        mixed, weights = attend(
            *project((query, key, value), matrices, self.in_proj_bias, self.batch_first), heads=self.num_heads,
            bias_k=self.bias_k, bias_v=self.bias_v, add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0, attn_mask=attn_mask, key_padding_mask=key_padding_mask,
            is_causal=is_causal, is_batched=query.ndim == 3, batch_first=self.batch_first, need_weights=need_weights,
            average_attn_weights=average_attn_weights,
        )  # fmt: skip
        return F.linear(mixed, self.out_proj.weight, self.out_proj.bias), weights

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask for self-attention on a query of (batch, length, width), and a code for its shape.

        The code is None for no mask, 1 for (batch, length), and 2 for (batch, num_heads, length, length).
        """
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        samples, length, _ = query.shape
        merged = attn_mask.unflatten(0, (samples, -1)) if attn_mask.ndim == 3 else attn_mask
        if key_padding_mask is not None:
            merged = merged + key_padding_mask.reshape(samples, 1, 1, length)
        return merged.expand(samples, self.num_heads, length, length), 2
