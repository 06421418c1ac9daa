"""One step of each kind of recurrent layer, and its linearisation, written with other primitives.

A step takes three things: `driven`, the input's share of the gates; `fed_back`, which is `h @ weight.T + bias` for the
last h; and the state before it. A state is a list of tensors, of which h is the first.

Given those, each unit is on its own. So the derivative of a step is a few *slopes* for each unit, which can be worked
out for all steps at once. `push` and `pull` apply them, and their transpose. The kernels keep the same slopes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.core.dispatch import apply1, apply2, apply3
from numtensor.core.tensor import Tensor
from numtensor.primitives.pointwise import RELU, RELU_BACKWARD, SIGMOID, SIGMOID_BACKWARD, TANH, TANH_BACKWARD
from numtensor.primitives.shape import cat
from numtensor.primitives.views import constant, narrow

State = Sequence[Tensor]
Slopes = Sequence[Tensor]


class StepGradients(NamedTuple):
    driven: Tensor
    fed_back: Tensor
    before: Sequence[Tensor | None]  # apart from what reaches h through `fed_back`


def _split(x: Tensor, count: int) -> list[Tensor]:
    width = x._layout.shape[-1] // count
    return [narrow(x, x._layout.ndim - 1, gate * width, width) for gate in range(count)]


def _sigmoid(x: Tensor) -> Tensor:
    return apply1(SIGMOID, x)


def _tanh(x: Tensor) -> Tensor:
    return apply1(TANH, x)


def _times_sigmoid_slope(factor: Tensor, x: Tensor) -> Tensor:
    return apply2(SIGMOID_BACKWARD, factor, x)


def _times_tanh_slope(factor: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return apply3(TANH_BACKWARD, factor, x, y)


class Cell:
    """`name` finds its kernels and its sizes in `kernels.planning.recurrence`."""

    name: str

    def step(self, driven: Tensor, fed_back: Tensor, before: State) -> State:
        """The state after the step."""
        raise NotImplementedError

    def slopes(self, driven: Tensor, fed_back: Tensor, before: State, after: State) -> Slopes:
        raise NotImplementedError

    def push(self, slopes: Slopes, driven: Tensor, fed_back: Tensor, before: State) -> State:
        """The tangent of the state after the step, from those of the step's arguments."""
        raise NotImplementedError

    def pull(self, slopes: Slopes, after: State) -> StepGradients:
        """From the gradient of the state after the step, whose parts are matrices."""
        raise NotImplementedError


class TanhCell(Cell):
    """h = tanh(driven + fed_back)"""

    name = "RNN_TANH"

    def step(self, driven: Tensor, fed_back: Tensor, before: State) -> State:
        return [_tanh(driven + fed_back)]

    def slopes(self, driven: Tensor, fed_back: Tensor, before: State, after: State) -> Slopes:
        return [_times_tanh_slope(constant(1, driven._layout), driven + fed_back, after[0])]

    def push(self, slopes: Slopes, driven: Tensor, fed_back: Tensor, before: State) -> State:
        return [slopes[0] * (driven + fed_back)]

    def pull(self, slopes: Slopes, after: State) -> StepGradients:
        by_sum = slopes[0] * after[0]
        return StepGradients(by_sum, by_sum, [None])


class ReluCell(TanhCell):
    """h = relu(driven + fed_back)"""

    name = "RNN_RELU"

    def step(self, driven: Tensor, fed_back: Tensor, before: State) -> State:
        return [apply1(RELU, driven + fed_back)]

    def slopes(self, driven: Tensor, fed_back: Tensor, before: State, after: State) -> Slopes:
        return [apply2(RELU_BACKWARD, constant(1, driven._layout), after[0])]


class LstmCell(Cell):
    """With the gates i, f, g and o:  c = sigmoid(f) * c + sigmoid(i) * tanh(g)  and  h = sigmoid(o) * tanh(c)."""

    name = "LSTM"

    def step(self, driven: Tensor, fed_back: Tensor, before: State) -> State:
        i, f, g, o = _split(driven + fed_back, 4)
        c = _sigmoid(f) * before[1] + _sigmoid(i) * _tanh(g)
        return [_sigmoid(o) * _tanh(c), c]

    def slopes(self, driven: Tensor, fed_back: Tensor, before: State, after: State) -> Slopes:
        i, f, g, o = _split(driven + fed_back, 4)
        candidate = _tanh(g)
        squashed = _tanh(after[1])
        c_by_i = _times_sigmoid_slope(candidate, i)
        c_by_f = _times_sigmoid_slope(before[1], f)
        c_by_g = _times_tanh_slope(_sigmoid(i), g, candidate)
        h_by_o = _times_sigmoid_slope(squashed, o)
        h_by_c = _times_tanh_slope(_sigmoid(o), after[1], squashed)
        return [c_by_i, c_by_f, c_by_g, h_by_o, _sigmoid(f), h_by_c]

    def push(self, slopes: Slopes, driven: Tensor, fed_back: Tensor, before: State) -> State:
        c_by_i, c_by_f, c_by_g, h_by_o, c_by_c, h_by_c = slopes
        i, f, g, o = _split(driven + fed_back, 4)
        c = c_by_i * i + c_by_f * f + c_by_g * g + c_by_c * before[1]
        return [h_by_o * o + h_by_c * c, c]

    def pull(self, slopes: Slopes, after: State) -> StepGradients:
        c_by_i, c_by_f, c_by_g, h_by_o, c_by_c, h_by_c = slopes
        by_h = after[0]
        by_c = after[1] + h_by_c * by_h
        by_gates = cat([c_by_i * by_c, c_by_f * by_c, c_by_g * by_c, h_by_o * by_h], 1)
        return StepGradients(by_gates, by_gates, [None, c_by_c * by_c])


class GruCell(Cell):
    """With the gates r, z and n:  h = (1 - sigmoid(z)) * tanh(driven n + sigmoid(r) * fed-back n) + sigmoid(z) * h."""

    name = "GRU"

    def step(self, driven: Tensor, fed_back: Tensor, before: State) -> State:
        (r, z, n), (fed_r, fed_z, fed_n) = _split(driven, 3), _split(fed_back, 3)
        candidate = _tanh(n + _sigmoid(r + fed_r) * fed_n)
        return [candidate + _sigmoid(z + fed_z) * (before[0] - candidate)]

    def slopes(self, driven: Tensor, fed_back: Tensor, before: State, after: State) -> Slopes:
        (r, z, n), (fed_r, fed_z, fed_n) = _split(driven, 3), _split(fed_back, 3)
        r = r + fed_r
        z = z + fed_z
        reset = _sigmoid(r)
        n = n + reset * fed_n
        candidate = _tanh(n)
        h_by_n = _times_tanh_slope(_sigmoid(-z), n, candidate)
        h_by_r = _times_sigmoid_slope(h_by_n * fed_n, r)
        h_by_z = _times_sigmoid_slope(before[0] - candidate, z)
        return [h_by_r, h_by_z, h_by_n, h_by_n * reset, _sigmoid(z)]

    def push(self, slopes: Slopes, driven: Tensor, fed_back: Tensor, before: State) -> State:
        h_by_r, h_by_z, h_by_n, h_by_fed_n, h_by_h = slopes
        (r, z, n), (fed_r, fed_z, fed_n) = _split(driven, 3), _split(fed_back, 3)
        return [h_by_r * (r + fed_r) + h_by_z * (z + fed_z) + h_by_n * n + h_by_fed_n * fed_n + h_by_h * before[0]]

    def pull(self, slopes: Slopes, after: State) -> StepGradients:
        by_r, by_z, by_n, by_fed_n, by_h = [slope * after[0] for slope in slopes]
        return StepGradients(cat([by_r, by_z, by_n], 1), cat([by_r, by_z, by_fed_n], 1), [by_h])


CELLS = {cell.name: cell for cell in (TanhCell(), ReluCell(), LstmCell(), GruCell())}
