"""Recurrent layers that run over whole sequences."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

from numtensor.core.overriding.diverting import overridable
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.recurrence import CELL_SIZES
from numtensor.nn import functional as F
from numtensor.nn.layers.linear import blank, fill_by_fan_in
from numtensor.nn.layers.recurrent_cells import as_state, cell_for, check_like_weight, check_weights, result_dtype
from numtensor.nn.module import Module
from numtensor.nn.recurrence.running import Weights, all_steps, autocast_dtype
from numtensor.nn.utils.rnn import PackedSequence, checked_batch_sizes
from numtensor.operations.joining import cat, stack
from numtensor.primitives.copies import cast
from numtensor.primitives.recurrence.cells import CELLS, State
from numtensor.primitives.views import narrow, zeros

_SHOWN_UNLESS = {
    "proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False,
}  # fmt: skip
_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")  # in the order of `Weights`


def _check_options(name: str, sizes: dict[str, Any], proj_size: int, dropout: Any) -> None:
    for what, size in sizes.items():
        if not isinstance(size, numbers.Integral):
            raise TypeError(f"{name}: {what} must be an int, not {type(size).__name__}")
        if size < 1:
            raise ValueError(f"{name}: {what} must be at least 1, not {size}")
    if not 0 <= proj_size < sizes["hidden_size"]:
        raise ValueError(f"{name}: proj_size must be 0, for no projection, or less than hidden_size, not {proj_size}")
    if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) <= 1:
        raise ValueError(f"{name}: dropout must be a probability from 0 to 1, not {dropout!r}")
    if dropout and sizes["num_layers"] == 1:
        warnings.warn(f"{name}: dropout acts between layers, so with num_layers=1 it does nothing", stacklevel=4)


class RNNBase(Module):
    """What `RNN`, `LSTM` and `GRU` share. `mode` is "RNN_TANH", "RNN_RELU", "LSTM" or "GRU".

    The input is (length, batch, input_size), with `batch_first` (batch, length, input_size), unbatched
    (length, input_size), or a `PackedSequence`. A state is (num_layers * directions, batch, width), and starts at zero
    by default. A call returns the last layer's h for each step, with both directions side by side, and the last state.
    `dropout` acts between layers. All parameters start uniform within 1 / sqrt(hidden_size).
    """

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        name = type(self).__name__
        if mode not in CELLS:
            raise ValueError(f"{name}: mode must be one of {list(CELLS)}, not {mode!r}")
        if proj_size and mode != "LSTM":
            raise ValueError(f"{name}: only an LSTM takes proj_size")
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        _check_options(name, sizes, proj_size, dropout)
        self.mode = mode
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        self.num_layers, self.bias, self.bidirectional = num_layers, bias, bidirectional
        self.batch_first, self.dropout = batch_first, float(dropout)
        self._all_weights: list[list[str]] = []
        for layer, reverse in _passes(self):
            shapes = dict(zip(_weight_names(layer, reverse), _weight_shapes(self, layer)))
            self._all_weights.append([each for each, shape in shapes.items() if shape])
            for each in self._all_weights[-1]:
                self.register_parameter(each, blank(*shapes[each], device=device, dtype=dtype))
        self._flat_weights_names = [each for names in self._all_weights for each in names]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_by_fan_in(self.hidden_size, *self.parameters())

    def flatten_parameters(self) -> None:
        """Does nothing, since no kernel needs the weights in one block."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights and biases of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @_flat_weights.setter
    def _flat_weights(self, weights: list[Tensor]) -> None:
        """Libraries refresh PyTorch's list after they have swapped the weights. This one is always current."""
        if any(given is not own for given, own in zip(weights, self._flat_weights, strict=True)):
            raise ValueError("_flat_weights follows the weights, such as weight_ih_l0; assign to those")

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raises unless this is a batch of sequences, or with `batch_sizes` the data of a packed one, that fits."""
        name, rank = type(self).__name__, 3 if batch_sizes is None else 2
        if input.ndim != rank or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: the input must have {rank} dims, the last of input_size {self.input_size}, "
                f"but has shape {list(input.shape)}"
            )
        check_like_weight(name, "input", input, self.weight_ih_l0, ValueError)

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of h for this input."""
        batch = input.shape[0 if self.batch_first else 1] if batch_sizes is None else int(batch_sizes[0])
        return len(self._all_weights), batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: tuple[int, int, int], msg: str = "Expected hidden size {}, got {}"
    ) -> None:
        """Raises unless `hx` has that shape."""
        if hx.shape != expected_hidden_size:
            raise RuntimeError(msg.format(expected_hidden_size, list(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raises unless the input and the state fit the layer and each other."""
        self.check_input(input, batch_sizes)
        *lead, width = self.get_expected_hidden_size(input, batch_sizes)
        name = type(self).__name__
        for letter, part, size in zip("hc", as_state(name, self.mode, hidden), (width, self.hidden_size)):
            message = f"{name}: {letter}_0 must be (layers * directions, batch, width) = {{}}, not {{}}"
            self.check_hidden_size(part, (lead[0], lead[1], size), message)
            check_like_weight(name, f"state {letter}_0", part, self.weight_ih_l0, RuntimeError)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """The state with its sequences in another order."""
        if permutation is None:
            return hx
        if isinstance(hx, Tensor):
            return hx.index_select(1, permutation)
        return tuple(part.index_select(1, permutation) for part in hx)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        name = type(self).__name__
        if isinstance(input, PackedSequence):
            return _on_packed(self, input, hx)
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: the input must be a tensor or a PackedSequence, not {type(input).__name__}")
        if input.ndim not in (2, 3):
            raise ValueError(f"{name}: the input must have 3 dims, or 2 without a batch, not shape {list(input.shape)}")
        if input.ndim == 3:
            return _on_batch(self, input, hx)
        state = None if hx is None else as_state(name, self.mode, hx)
        if state and any(part.ndim != 2 for part in state):
            raise RuntimeError(f"{name}: for an input without a batch, hx must be (layers * directions, width)")
        dim = 0 if self.batch_first else 1
        output, last = _on_batch(self, input.unsqueeze(dim), state and _as_hx([part.unsqueeze(1) for part in state]))
        return output.squeeze(dim), _as_hx([part.squeeze(1) for part in as_state(name, self.mode, last)])

    def extra_repr(self) -> str:
        options = [f"{name}={value}" for name, usual in _SHOWN_UNLESS.items() if (value := vars(self)[name]) != usual]
        return ", ".join([str(self.input_size), str(self.hidden_size), *options])


# These are no methods, since a user's subclass may have private methods of any name.


def _as_hx(state: State) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


def _passes(module: RNNBase) -> list[tuple[int, bool]]:
    """Each layer and whether it runs in reverse, in the order of the states."""
    directions = (False, True) if module.bidirectional else (False,)
    return [(layer, reverse) for layer in range(module.num_layers) for reverse in directions]


def _weight_names(layer: int, reverse: bool) -> list[str]:
    return [f"{name}_l{layer}{'_reverse' if reverse else ''}" for name in _WEIGHT_NAMES]


def _weight_shapes(module: RNNBase, layer: int) -> list[tuple[int, ...]]:
    """An empty one for each that the module does not have."""
    gates = CELL_SIZES[module.mode].gates * module.hidden_size
    width = module.proj_size or module.hidden_size
    inputs = width * (2 if module.bidirectional else 1) if layer else module.input_size
    bias = (gates,) if module.bias else ()
    return [(gates, inputs), (gates, width), bias, bias, (width, module.hidden_size) if module.proj_size else ()]


def _weights(module: RNNBase, layer: int, reverse: bool) -> Weights:
    """They are read on each call, since `functional_call`, pruning and parametrisations replace them."""
    shapes = dict(zip(_weight_names(layer, reverse), _weight_shapes(module, layer)))
    return check_weights(module, shapes)


def _zero_state(module: RNNBase, input: Tensor, batch_sizes: Tensor | None) -> Any:
    *lead, width = module.get_expected_hidden_size(input, batch_sizes)
    widths = (width, module.hidden_size)[: CELL_SIZES[module.mode].states]
    return _as_hx([zeros(input._layout.resized((*lead, each))) for each in widths])


def _checked_state(module: RNNBase, input: Tensor, hx: Any, batch_sizes: Tensor | None) -> Any:
    if hx is None:
        module.check_input(input, batch_sizes)
        return _zero_state(module, input, batch_sizes)
    module.check_forward_args(input, hx, batch_sizes)
    return hx


def _on_batch(module: RNNBase, input: Tensor, hx: Any) -> tuple[Tensor, Any]:
    hx = _checked_state(module, input, hx, None)
    input = input.transpose(0, 1) if module.batch_first else input
    steps, batch, width = input.shape
    if not steps:
        raise RuntimeError(f"{type(module).__name__}: the sequences are empty; they need at least one step")
    rows, last = _all_layers(module, input.reshape(steps * batch, width), [batch] * steps, hx)
    output = rows.reshape(steps, batch, rows.shape[1])
    return output.transpose(0, 1) if module.batch_first else output, last


def _on_packed(module: RNNBase, input: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
    batch_sizes = checked_batch_sizes(type(module).__name__, input)
    hx = module.permute_hidden(_checked_state(module, input.data, hx, input.batch_sizes), input.sorted_indices)
    rows, last = _all_layers(module, input.data, batch_sizes, hx, is_packed=True)
    return input._replace(data=rows), module.permute_hidden(last, input.unsorted_indices)


def _all_layers(
    module: RNNBase, rows: Tensor, batch_sizes: Sequence[int], hx: Any, is_packed: bool = False
) -> tuple[Tensor, Any]:
    cell = CELLS[module.mode]
    initial = as_state(type(module).__name__, module.mode, hx)
    lower = autocast_dtype(rows)
    last: list[State] = []
    outputs: list[Tensor] = []
    for index, (layer, reverse) in enumerate(_passes(module)):
        if layer and not reverse:
            rows = F.dropout(cat(outputs, 1) if module.bidirectional else outputs[0], module.dropout, module.training)
            outputs = []
        weights = _weights(module, layer, reverse)
        state: State = [narrow(part, 0, index, None) for part in initial]
        output, state = all_steps(cell, rows, batch_sizes, weights, state, reverse, lower)
        outputs.append(output)
        last.append(state)
    follows_state = module.mode == "GRU" or (module.mode == "LSTM" and (is_packed or module.proj_size > 0))
    elements = [result_dtype(lower, initial[-1], follows_state)] * len(initial)
    if module.proj_size:
        elements[0] = lower or elements[0]
    # `cat` and `stack` copy, so the caller may write to the results without spoiling what backward needs.
    hx = _as_hx([cast(stack(parts), element) for parts, element in zip(zip(*last), elements)])
    return cast(cat(outputs, 1), elements[0]), hx


class RNN(RNNBase):
    """Elman's layer: h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh), with "tanh" or "relu". See `RNNBase`."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        mode = cell_for("RNN", nonlinearity)
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(mode, input_size, hidden_size, *options, device=device, dtype=dtype)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. Its state is a pair (h, c), and its weights stack the gates i, f, g and o.

    With `proj_size`, one more matrix maps each h to that width. See `RNNBase` for the shapes.

    >>> import numtensor as torch
    >>> output, (h, c) = torch.nn.LSTM(3, 8, num_layers=2, bidirectional=True)(torch.randn(20, 5, 3))
    >>> output.shape, h.shape
    (numtensor.Size([20, 5, 16]), numtensor.Size([4, 5, 8]))
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", input_size, hidden_size, *options, device=device, dtype=dtype)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of c for this input."""
        passes, batch, _ = self.get_expected_hidden_size(input, batch_sizes)
        return passes, batch, self.hidden_size


class GRU(RNNBase):
    """Gated recurrent units. The weights stack the gates r, z and n. See `RNNBase` for the shapes."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", input_size, hidden_size, *options, device=device, dtype=dtype)


# To `__torch_function__`, all layers and steps are one op.
overridable(_on_batch)
overridable(_on_packed)
