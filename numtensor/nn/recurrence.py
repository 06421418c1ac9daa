"""Runs one direction of one recurrent layer over a batch of sequences. The callers have checked the arguments.

The sequences come as the rows of one matrix, step after step, as in a `PackedSequence`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.state import state as modes
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.recurrence import CELL_SIZES
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.recurrence.cells import Cell, State
from numtensor.primitives.recurrence.sequences import can_fuse, run_fused
from numtensor.primitives.shape import cat
from numtensor.primitives.views import narrow, reshape, swap

_STEP_OVERHEAD = 2_500_000  # multiply-adds that take as long as the separate ops of one step


class Weights(NamedTuple):
    """In PyTorch's names, `weight_ih`, `weight_hh`, `bias_ih`, `bias_hh` and `weight_hr`."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


class Stretch(NamedTuple):
    """Consecutive steps that the same sequences take part in: the first `batch` of them."""

    first_row: int
    steps: int
    batch: int


def autocast_dtype(x: Tensor) -> dtypes.dtype | None:
    """The dtype in which `autocast` wants products with x, if it has a say."""
    element, device = x._layout.dtype, x._layout.device
    if modes.autocast is None or device not in modes.autocast.enabled:
        return None
    return getattr(modes.autocast, device) if element.is_real_float and element is not dtypes.float64 else None


def _widened(x: Tensor) -> Tensor:
    return cast(x, x._layout.dtype.compute)


def _times_transposed(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The product is in the weight's dtype, and the result in 32 bits or more."""
    x = cast(x, weight._layout.dtype)
    if weight._layout.dtype.is_complex:  # an operand that is read transposed would also be conjugated
        product = apply2(MATMUL, x, swap(weight))
    else:
        product = _widened(apply2(MATMUL, x, weight, (False, True)))
    return product if bias is None else product + bias


def _advance(cell: Cell, driven: Tensor, weights: Weights, state: State) -> State:
    """The next state, before any projection."""
    return cell.step(driven, _times_transposed(state[0], weights.hidden, weights.hidden_bias), state)


def one_step(cell: Cell, x: Tensor, weights: Weights, state: State, lower: dtypes.dtype | None) -> State:
    """The next state, in 32 bits or more. Both products are in the `lower` dtype, if there is one."""
    if lower is not None:
        weights = weights._replace(input=cast(weights.input, lower), hidden=cast(weights.hidden, lower))
    driven = _times_transposed(x, weights.input, weights.input_bias)
    return _advance(cell, driven, weights, [_widened(part) for part in state])


def _step_by_step(cell: Cell, driven: Tensor, weights: Weights, state: State, reverse: bool) -> tuple[Tensor, State]:
    steps = range(driven._layout.shape[0])
    outputs = []
    for t in reversed(steps) if reverse else steps:
        state = _advance(cell, narrow(driven, 0, t, None), weights, state)
        if weights.projection is not None:
            state = [_times_transposed(state[0], weights.projection), *state[1:]]
        outputs.append(state[0])
    return cat(outputs[::-1] if reverse else outputs, 0), state


def _fused_with_projection(
    cell: Cell, driven: Tensor, weights: Weights, state: State, reverse: bool
) -> tuple[Tensor, State]:
    """From the second step on, this is a plain LSTM with the weight `hidden @ projection`, whose h is projected."""
    assert weights.projection is not None
    steps = driven._layout.shape[0]
    first = _advance(cell, narrow(driven, 0, steps - 1 if reverse else 0, None), weights, state)
    rest = narrow(driven, 0, 0 if reverse else 1, steps - 1)
    folded = apply2(MATMUL, weights.hidden, weights.projection)
    later, (h, c) = run_fused(cell, rest, folded, weights.hidden_bias, first, reverse)
    outputs = cat([later, first[0]] if reverse else [first[0], later], 0)
    return _times_transposed(outputs, weights.projection), [_times_transposed(h, weights.projection), c]


def _folding_pays(projection: Tensor, steps: int, batch: int) -> bool:
    width, units = projection._layout.shape
    more_products = steps * batch * units * (4 * units - 5 * width) + 4 * units * width * units
    return more_products < steps * _STEP_OVERHEAD


def _stretch(cell: Cell, driven: Tensor, weights: Weights, state: State, reverse: bool) -> tuple[Tensor, State]:
    steps, batch, _ = driven._layout.shape
    if steps > 1 and can_fuse(driven):  # a single step does not pay for packing the weight
        if weights.projection is None:
            return run_fused(cell, driven, weights.hidden, weights.hidden_bias, state, reverse)
        if _folding_pays(weights.projection, steps, batch):
            return _fused_with_projection(cell, driven, weights, state, reverse)
    return _step_by_step(cell, driven, weights, state, reverse)


def _rows(x: Tensor, first: int, count: int) -> Tensor:
    return x if count == x._layout.shape[0] else narrow(x, 0, first, count)


def all_steps(
    cell: Cell, x: Tensor, stretches: Sequence[Stretch], weights: Weights, state: State, reverse: bool,
    lower: dtypes.dtype | None,
) -> tuple[Tensor, State]:  # fmt: skip
    """The h for each row of x, and the last state of each sequence.

    Only the input's product is in the `lower` dtype, or in that of 16-bit weights. The recurrence and the results are
    in 32 bits or more, since rounding errors would pile up from step to step.
    """
    others: list[Any] = [None if each is None else _widened(each) for each in weights[1:]]
    weights = Weights(weights.input if lower is None else cast(weights.input, lower), *others)
    if weights.input_bias is not None and weights.hidden_bias is not None and CELL_SIZES[cell.name].adds_shares:
        weights = weights._replace(input_bias=None, hidden_bias=weights.input_bias + weights.hidden_bias)
    driven = _times_transposed(x, weights.input, weights.input_bias)
    state = [_widened(part) for part in state]
    sequences = state[0]._layout.shape[0]
    outputs = []
    for first_row, steps, batch in reversed(stretches) if reverse else stretches:
        own = reshape(_rows(driven, first_row, steps * batch), (steps, batch, driven._layout.shape[1]))
        output, moved = _stretch(cell, own, weights, [_rows(part, 0, batch) for part in state], reverse)
        outputs.append(output)
        if batch < sequences:  # the others have ended, or in reverse have yet to start
            moved = [cat([new, _rows(old, batch, sequences - batch)], 0) for new, old in zip(moved, state)]
        state = moved
    return outputs[0] if len(outputs) == 1 else cat(outputs[::-1] if reverse else outputs, 0), state
