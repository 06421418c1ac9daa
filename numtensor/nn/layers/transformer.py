"""The encoder and the decoder of a transformer, and their layers.

Sequences have the shapes that `MultiheadAttention` takes. A bool mask is True where a key is hidden, and a float mask
is added to the scores. `is_causal` hides later keys if no mask is given; a given mask is used as it is.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn import init
from numtensor.nn.containers import ModuleList
from numtensor.nn.layers.activations import Dropout
from numtensor.nn.layers.attention import MultiheadAttention
from numtensor.nn.layers.linear import Linear
from numtensor.nn.layers.normalization import LayerNorm
from numtensor.nn.module import Module
from numtensor.operations.creation import full

Activation = str | Callable[[Tensor], Tensor]
Mask = Tensor | None


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation must be 'relu', 'gelu' or a function, not {activation!r}")
    return F.relu if activation == "relu" else F.gelu


def _build(
    layer: Module, attentions: tuple[str, ...], width: int, heads: int, inner_width: int, dropout: float,
    activation: Activation, eps: float, batch_first: bool, **shared: Any,
) -> None:  # fmt: skip
    """A layer has a block for each attention and one that feeds forward. Each block has a norm and a dropout."""
    for name in attentions:
        layer.add_module(name, MultiheadAttention(width, heads, dropout, batch_first=batch_first, **shared))
    layer.linear1 = Linear(width, inner_width, **shared)
    layer.dropout = Dropout(dropout)
    layer.linear2 = Linear(inner_width, width, **shared)
    blocks = range(1, len(attentions) + 2)
    for block in blocks:
        layer.add_module(f"norm{block}", LayerNorm(width, eps, **shared))
    for block in blocks:
        layer.add_module(f"dropout{block}", Dropout(dropout))
    layer.activation = activation if callable(activation) else _get_activation_fn(activation)


def _residual(norm_first: bool, norm: Module, block: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    return x + block(norm(x), *args) if norm_first else norm(x + block(x, *args))


def _attended(attention: Module, x: Tensor, source: Tensor, mask: Mask, padding: Mask, is_causal: bool) -> Any:
    options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
    return attention(x, source, source, need_weights=False, **options)[0]


def _fed_forward(layer: Module, x: Tensor) -> Any:
    return layer.linear2(layer.dropout(layer.activation(layer.linear1(x))))


class TransformerEncoderLayer(Module):
    """Self-attention and then two linear layers, each added to its input.

    A layer norm follows each sum, or with `norm_first` comes before each block.
    """

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: Activation = F.relu, layer_norm_eps: float = 1e-5, batch_first: bool = False,
        norm_first: bool = False, bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.norm_first = norm_first
        options = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first
        _build(self, ("self_attn",), *options, bias=bias, device=device, dtype=dtype)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        x = _residual(self.norm_first, self.norm1, self._sa_block, src, src_mask, src_key_padding_mask, is_causal)
        return _residual(self.norm_first, self.norm2, self._ff_block, x)

    # Subclasses that were written for PyTorch call and override the blocks by these names.

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Tensor:
        return self.dropout1(_attended(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout2(_fed_forward(self, x))


class TransformerDecoderLayer(Module):
    """A `TransformerEncoderLayer` with a third block between the two, which attends to the encoder's `memory`."""

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: Activation = F.relu, layer_norm_eps: float = 1e-5, batch_first: bool = False,
        norm_first: bool = False, bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.norm_first = norm_first
        options = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first
        _build(self, ("self_attn", "multihead_attn"), *options, bias=bias, device=device, dtype=dtype)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None, tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        own_masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = _residual(self.norm_first, self.norm1, self._sa_block, tgt, *own_masks)
        x = _residual(self.norm_first, self.norm2, self._mha_block, x, memory, *memory_masks)
        return _residual(self.norm_first, self.norm3, self._ff_block, x)

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Tensor:
        return self.dropout1(_attended(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Tensor:
        return self.dropout2(_attended(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout3(_fed_forward(self, x))


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList([copy.deepcopy(module) for _ in range(N)])


class TransformerEncoder(Module):
    """Copies of a layer, which all start with its weights, and then an optional norm.

    `enable_nested_tensor` and `mask_check` permit a short cut for padding in PyTorch. Here padded places are always
    computed.
    """

    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None, enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
        self.num_layers = num_layers
        self.norm = norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = False

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """Copies of a layer, which all start with its weights and attend to one memory, and then an optional norm."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = _get_clones(decoder_layer, num_layers)
        self.num_layers = num_layers
        self.norm = norm

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None, tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        for layer in self.layers:
            tgt = layer(
                tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask, tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask, tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )  # fmt: skip
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder and a decoder, each with a final layer norm. All matrices start with Xavier's uniform distribution."""

    def __init__(
        self, d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6, num_decoder_layers: int = 6,
        dim_feedforward: int = 2048, dropout: float = 0.1, activation: Activation = F.relu, custom_encoder: Any = None,
        custom_decoder: Any = None, layer_norm_eps: float = 1e-5, batch_first: bool = False, norm_first: bool = False,
        bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        options = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
        shared = {"bias": bias, "device": device, "dtype": dtype}

        def stacked(stack: Any, layer: Any, count: int) -> Any:
            made = stack(layer(*options, **shared), count, LayerNorm(d_model, layer_norm_eps, **shared))
            for module in made.modules():
                if isinstance(module, LayerNorm):
                    module.eps = layer_norm_eps  # if it is a tensor, the layers have copies, which it would not train
            return made

        if custom_encoder is None:
            custom_encoder = stacked(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stacked(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for matrix in (each for each in self.parameters() if each.ndim > 1):
            init.xavier_uniform_(matrix)

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Mask = None, tgt_mask: Mask = None, memory_mask: Mask = None,
        src_key_padding_mask: Mask = None, tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None, tgt_is_causal: bool | None = None, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        if {src.shape[-1:], tgt.shape[-1:]} != {(self.d_model,)}:
            shapes = f"{list(src.shape)} and {list(tgt.shape)}"
            raise RuntimeError(f"Transformer: the last size of src and tgt must be {self.d_model}, but got {shapes}")
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        return self.decoder(
            tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask, tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask, tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )  # fmt: skip

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """The float mask that hides later keys: -inf above the diagonal, and 0 elsewhere."""
        return full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)
