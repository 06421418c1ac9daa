"""Runs one direction of one recurrent layer over a batch of sequences. The callers have checked the arguments.

The sequences come as the rows of one matrix, step after step, as in a `PackedSequence`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.overriding.diverting import overridable
from numtensor.core.state import state as modes
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.recurrence import CELL_SIZES
from numtensor.nn.recurrence.spans import Span, cut_into_spans
from numtensor.operations.creation import tensor
from numtensor.primitives.affine_map import in_one_step
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.recurrence.cells import Cell, State
from numtensor.primitives.recurrence.sequences import all_states, can_fuse
from numtensor.primitives.shape import PAD, cat
from numtensor.primitives.views import narrow, reshape, swap, zeros

_STEP_OVERHEAD = 2_500_000  # multiply-adds that take as long as the separate ops of one step


class Weights(NamedTuple):
    """In PyTorch's names, `weight_ih`, `weight_hh`, `bias_ih`, `bias_hh` and `weight_hr`."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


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
    is_wide = not weight._layout.dtype.is_half
    if is_wide and bias is not None and (result := in_one_step(x, weight, bias)) is not None:
        return result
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


def _rows(x: Tensor, first: int, count: int) -> Tensor:
    return x if count == x._layout.shape[0] else narrow(x, 0, first, count)


def _picked(x: Tensor, rows: np.ndarray) -> Tensor:
    return x.index_select(0, tensor(rows, dtype=dtypes.int64, device=x.device))


def _step_by_step(
    cell: Cell, driven: Tensor, span: Span, weights: Weights, state: State, reverse: bool
) -> tuple[Tensor, State]:
    steps, batch = range(len(span.batch_sizes)), span.batch_sizes[0]
    outputs = []
    for t in reversed(steps) if reverse else steps:
        state = _advance(cell, _rows(driven, t * batch, batch), weights, state)
        if weights.projection is not None:
            state = [_times_transposed(state[0], weights.projection), *state[1:]]
        outputs.append(state[0])
    return cat(outputs[::-1] if reverse else outputs, 0), state


def _states(cell: Cell, driven: Tensor, weights: Weights, state: State, reverse: bool) -> Tensor:
    """All states, before any projection, as `all_states` gives them.

    An LSTM with a projection is a plain one with the weight `hidden @ projection`. Only its initial h is no projection
    of anything, so that one's share of the gates joins the input's.
    """
    batch = state[0]._layout.shape[0]
    rows, gates = driven._layout.shape
    weight = weights.hidden
    if weights.projection is not None:
        widths = (rows - batch, 0) if reverse else (0, rows - batch)
        driven = driven + apply2(PAD, _times_transposed(state[0], weight), 0, ((widths, (0, 0)), "constant"))
        weight = apply2(MATMUL, weight, weights.projection)
        state = [zeros(state[1]._layout), state[1]]
    return all_states(cell, reshape(driven, (rows // batch, batch, gates)), weight, weights.hidden_bias, state, reverse)


def _fused(
    cell: Cell, driven: Tensor, span: Span, weights: Weights, state: State, reverse: bool
) -> tuple[Tensor, State]:
    batch = span.batch_sizes[0]
    rows = len(span.batch_sizes) * batch
    part_starts = [part * (rows + batch) for part in range(len(state))]
    if span.batch_sizes[-1] == batch:
        states = _states(cell, driven, weights, state, reverse)
        outputs = _rows(states, 0 if reverse else batch, rows)
        last = [_rows(states, start if reverse else start + rows, batch) for start in part_starts]
    else:
        padding = span.padding(reverse)
        states = _states(cell, _picked(driven, padding.rows), weights, state, False)
        outputs = _picked(states, batch + padding.places)
        last = [_picked(states, start + batch + padding.last_places) for start in part_starts]
    if weights.projection is None:
        return outputs, last
    return _times_transposed(outputs, weights.projection), [_times_transposed(last[0], weights.projection), last[1]]


def _fusing_pays(steps: int, rows: int, projection: Tensor | None) -> bool:
    """A single step does not pay for packing the weight, and a narrow projection makes smaller products."""
    if steps == 1 or projection is None:
        return steps > 1
    width, units = projection._layout.shape
    more_products = rows * units * (4 * units - 5 * width) + 4 * units * width * units
    return more_products < steps * _STEP_OVERHEAD


def all_steps(
    cell: Cell, x: Tensor, batch_sizes: Sequence[int], weights: Weights, state: State, reverse: bool,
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
    fuses = can_fuse(driven) and _fusing_pays(len(batch_sizes), x._layout.shape[0], weights.projection)
    run = _fused if fuses else _step_by_step
    spans = cut_into_spans(batch_sizes, may_pad=fuses)
    outputs = []
    for span in reversed(spans) if reverse else spans:
        batch = span.batch_sizes[0]
        own = _rows(driven, span.first_row, sum(span.batch_sizes))
        output, moved = run(cell, own, span, weights, [_rows(part, 0, batch) for part in state], reverse)
        outputs.append(output)
        if idle := batch_sizes[0] - batch:  # those sequences have ended, or in reverse have yet to start
            moved = [cat([new, _rows(old, batch, idle)], 0) for new, old in zip(moved, state)]
        state = moved
    return outputs[0] if len(outputs) == 1 else cat(outputs[::-1] if reverse else outputs, 0), state


# Weights with a `__torch_function__` first meet an op here.
overridable(one_step)
overridable(all_steps)
