"""Recurrent layers that take one step a call, and the checks that they share with those for whole sequences."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core.overriding.diverting import overridable
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.recurrence import CELL_SIZES
from numtensor.nn.layers.linear import blank, fill_by_fan_in
from numtensor.nn.module import Module
from numtensor.nn.recurrence.running import Weights, autocast_dtype, one_step
from numtensor.primitives.copies import cast
from numtensor.primitives.recurrence.cells import CELLS, State
from numtensor.primitives.views import zeros


def cell_for(name: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{name}: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def as_state(name: str, cell: str, hx: Any) -> State:
    """The user's `hx` as a list of tensors."""
    if cell != "LSTM":
        if not isinstance(hx, Tensor):
            raise TypeError(f"{name}: hx must be a tensor, not {type(hx).__name__}")
        return [hx]
    is_pair = isinstance(hx, (tuple, list)) or (isinstance(hx, Tensor) and hx.ndim > 1)
    if not is_pair or len(hx) != 2 or not all(isinstance(part, Tensor) for part in hx):
        raise TypeError(f"{name}: hx must be a pair of tensors, (h_0, c_0)")
    return list(hx)


def check_like_weight(name: str, what: str, x: Tensor, weight: Tensor, error: type[Exception]) -> None:
    own, wanted = x._layout, weight._layout
    if own.device != wanted.device:
        raise RuntimeError(f"{name}: the {what} is on {own.device} and the weights on {wanted.device}; use .to()")
    if own.dtype is not wanted.dtype and not (autocast_dtype(x) and autocast_dtype(weight)):
        raise error(f"{name}: the {what} is {own.dtype.name} and the weights are {wanted.dtype.name}; use .to()")


def check_weights(module: Module, shapes: dict[str, tuple[int, ...]]) -> Weights:
    """The module's attributes of these names, which a user may have replaced. An empty shape stands for None."""
    found: list[Any] = [getattr(module, name) if shape else None for name, shape in shapes.items()]
    for (name, shape), weight in zip(shapes.items(), found):
        if not shape:
            continue
        if not isinstance(weight, Tensor) or weight._layout.shape != shape:
            has = list(weight.shape) if isinstance(weight, Tensor) else weight
            raise RuntimeError(f"{type(module).__name__}: {name} must have shape {list(shape)}, not {has}")
        check_like_weight(type(module).__name__, name, weight, found[0], RuntimeError)
    return Weights(*found)


def result_dtype(lower: dtypes.dtype | None, state: Tensor, follows_state: bool) -> dtypes.dtype:
    """Under autocast it is the `lower` dtype. But as in PyTorch, on the CPU some layers keep a wider state's."""
    if lower is None:
        return state._layout.dtype
    return dtypes.promote_types(lower, state._layout.dtype) if follows_state and state._layout.is_on_cpu else lower


class RNNCellBase(Module):
    """The parameters of a cell with `num_chunks` gates, which start uniform within 1 / sqrt(hidden_size).

    A cell takes an input of shape (batch, input_size) or (input_size,), and a state that is zero by default. It returns
    the next state.
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = blank(gates, input_size, device=device, dtype=dtype)
        self.weight_hh = blank(gates, hidden_size, device=device, dtype=dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, blank(gates, device=device, dtype=dtype, wanted=bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_by_fan_in(self.hidden_size, *self.parameters())

    def extra_repr(self) -> str:
        bias = "" if self.bias is True else f", bias={self.bias}"
        nonlinearity = vars(self).get("nonlinearity", "tanh")
        shown = "" if nonlinearity == "tanh" else f", nonlinearity={nonlinearity}"
        return f"{self.input_size}, {self.hidden_size}{bias}{shown}"


def _next_state(module: RNNCellBase, cell: str, input: Tensor, hx: Any) -> State:
    name = type(module).__name__
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: the input must be a tensor, not {type(input).__name__}")
    if input.ndim not in (1, 2):
        raise ValueError(f"{name}: the input must have 2 dims, or 1 without a batch, not shape {list(input.shape)}")
    if input.shape[-1] != module.input_size:
        raise RuntimeError(f"{name}: the input has {input.shape[-1]} features, but input_size is {module.input_size}")
    gates = CELL_SIZES[cell].gates * module.hidden_size
    shapes = {"weight_ih": (gates, module.input_size), "weight_hh": (gates, module.hidden_size)}
    biases = {each: () if getattr(module, each) is None else (gates,) for each in ("bias_ih", "bias_hh")}
    weights = check_weights(module, {**shapes, **biases})
    check_like_weight(name, "input", input, weights.input, RuntimeError)

    shape = (*input._layout.shape[:-1], module.hidden_size)
    state = [zeros(input._layout.resized(shape))] * CELL_SIZES[cell].states if hx is None else as_state(name, cell, hx)
    for part in state:
        if part._layout.shape != shape:
            raise RuntimeError(f"{name}: for this input the state must be {list(shape)}, not {list(part.shape)}")
        check_like_weight(name, "state", part, weights.input, RuntimeError)

    lower = autocast_dtype(input)
    element = result_dtype(lower, state[-1], follows_state=cell in ("LSTM", "GRU"))
    if is_alone := input.ndim == 1:
        input, state = input.unsqueeze(0), [part.unsqueeze(0) for part in state]
    state = one_step(CELLS[cell], input, weights, state, lower)
    return [cast(part.squeeze(0) if is_alone else part, element) for part in state]


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh", device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        cell_for("RNNCell", nonlinearity)
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return _next_state(self, cell_for("RNNCell", self.nonlinearity), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`. Its state is a pair (h, c)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        h, c = _next_state(self, "LSTM", input, hx)
        return h, c


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return _next_state(self, "GRU", input, hx)[0]


# To `__torch_function__`, a step is one op.
overridable(_next_state)
