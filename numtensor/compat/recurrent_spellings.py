"""The recurrent layers as functions of their weights: `torch.lstm`, `torch._VF.gru_cell` and their kin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.nn.layers.recurrent import RNNBase
from numtensor.nn.layers.recurrent_cells import GRUCell, LSTMCell, RNNCell, as_state
from numtensor.nn.utils.rnn import PackedSequence

__all__ = ["gru", "gru_cell", "lstm", "lstm_cell", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell"]


@functools.lru_cache(maxsize=64)
def _template(kind: type, *args: Any, **options: Any) -> Any:
    """A layer whose weights have no memory. Making it is no part of a transform or a trace."""
    with switched(level=None, observers=()):
        return kind(*args, **options, device="meta")


def _forward_of(template: Any, **attributes: Any) -> Callable[..., Any]:
    """That of a copy, so that threads can share the template. No module hook hears of the call."""
    layer = object.__new__(type(template))
    vars(layer).update(vars(template), **attributes)
    return layer.forward


def _layers(
    mode: str, params: Sequence[Tensor], has_biases: bool, num_layers: int, dropout: float, train: bool,
    bidirectional: bool, batch_first: bool,
) -> Callable[..., Any]:  # fmt: skip
    per_pass = len(params) // (num_layers * (2 if bidirectional else 1))
    proj_size, hidden_size = params[per_pass - 1].shape if per_pass in (3, 5) else (0, params[1].shape[1])
    sizes = params[0].shape[1], hidden_size, num_layers
    template = _template(RNNBase, mode, *sizes, has_biases, batch_first, 0.0, bidirectional, proj_size)
    names = template._flat_weights_names
    if len(params) != len(names):
        raise RuntimeError(f"{mode.lower()}: params must be the {len(names)} tensors {names}, but has {len(params)}")
    return _forward_of(template, dropout=dropout, training=train, **dict(zip(names, params)))


def _padded(
    mode: str, input: Tensor, hx: Any, params: Sequence[Tensor], has_biases: bool, num_layers: int, dropout: float,
    train: bool, bidirectional: bool, batch_first: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    output, last = _layers(mode, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)(input, hx)
    return output, *as_state(mode.lower(), mode, last)


def _packed(
    mode: str, data: Tensor, batch_sizes: Tensor, hx: Any, params: Sequence[Tensor], has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    forward = _layers(mode, params, has_biases, num_layers, dropout, train, bidirectional, False)
    output, last = forward(PackedSequence(data, batch_sizes), hx)
    return output.data, *as_state(mode.lower(), mode, last)


def _over_sequences(mode: str, *args: Any, **named: Any) -> tuple[Tensor, ...]:
    """The output and each part of the last state. The form for packed data has `batch_sizes` in second place."""
    has_batch_sizes = len(args) > 1 and isinstance(args[1], Tensor) and args[1].dtype.is_exact
    form: Any = _packed if has_batch_sizes or "batch_sizes" in named else _padded
    return form(mode, *args, **named)


def _one_step(
    kind: type, options: tuple[Any, ...], input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor,
    b_ih: Tensor | None = None, b_hh: Tensor | None = None,
) -> Any:  # fmt: skip
    template = _template(kind, w_ih.shape[1], w_hh.shape[1], True, *options)
    return _forward_of(template, weight_ih=w_ih, weight_hh=w_hh, bias_ih=b_ih, bias_hh=b_hh)(input, hx)


gru = functools.partial(_over_sequences, "GRU")
lstm = functools.partial(_over_sequences, "LSTM")
rnn_relu = functools.partial(_over_sequences, "RNN_RELU")
rnn_tanh = functools.partial(_over_sequences, "RNN_TANH")
gru_cell = functools.partial(_one_step, GRUCell, ())
lstm_cell = functools.partial(_one_step, LSTMCell, ())
rnn_relu_cell = functools.partial(_one_step, RNNCell, ("relu",))
rnn_tanh_cell = functools.partial(_one_step, RNNCell, ("tanh",))
