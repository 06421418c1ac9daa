"""All steps of a recurrent layer as one primitive. params: a Recurrence.

| operand | shape | |
| --- | --- | --- |
| driven | (steps, batch, gates * units) | the input's share of the gates |
| bias, weight | (gates * units,), (gates * units, units) | they give the state's share |
| initial | (parts, batch, units) | the state before the first step |
| trace | (steps + 1, parts + slopes, batch, units) | all that the forward kernel leaves |

`recurrence_trace` does the work, and has no derivative. `recurrence` copies the states out of the trace, and has the
derivatives by the other operands. A gradient that nothing will differentiate again comes from the backward kernel and
the slopes in the trace. All other derivatives take the slopes from `cells`, and a loop of ordinary ops over the steps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import may_be_transformed_later
from numtensor.core.primitive import OUT, Plan, Primitive, Values, backend_of
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.recurrence import Recurrence
from numtensor.primitives.linalg import MATMUL, matmul
from numtensor.primitives.recurrence.cells import CELLS, Cell, Slopes, State
from numtensor.primitives.reductions import SUM
from numtensor.primitives.rule_helpers import all_batched, is_differentiated, or_zeros, sum_of_terms
from numtensor.primitives.shape import cat
from numtensor.primitives.views import move, narrow, reshape, swap, zeros


def _parts(x: Tensor) -> list[Tensor]:
    return [narrow(x, 0, index, None) for index in range(x._layout.shape[0])]


def _at(sequences: Sequence[Tensor], t: int) -> list[Tensor]:
    return [narrow(each, 0, t, None) for each in sequences]


def _as_rows(x: Tensor) -> Tensor:
    *lead, width = x._layout.shape
    return reshape(x, (math.prod(lead), width))


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    return reshape(cat(parts, 0), (len(parts), *parts[0]._layout.shape))


class _OverSteps(Primitive):
    """The sequences of a batch do not meet, so the samples of a vmap are more of them, unless the weights differ."""

    batch_dims: ClassVar[tuple[int | None, ...]]  # of each operand; None for the weights
    result_batch_dim: ClassVar[int]

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if not size:
            return zeros(plan.layout.resized((0, *plan.layout.shape)))
        if any(has and dim is None for has, dim in zip(batched, self.batch_dims)):
            samples = zip(*(_parts(arg) if has else [arg] * size for arg, has in zip(args, batched)))
            return _stacked([apply(self, *sample, params=plan.params) for sample in samples])
        operands = list(args)
        for place, (arg, dim) in enumerate(zip(all_batched(args, batched, size), self.batch_dims)):
            if dim is not None:
                shape = plan.operands[place].shape
                operands[place] = reshape(move(arg, 0, dim), (*shape[:dim], size * shape[dim], *shape[dim + 1 :]))
        dim, shape = self.result_batch_dim, plan.layout.shape
        out = apply(self, *operands, params=plan.params)
        return move(reshape(out, (*shape[:dim], size, *shape[dim:])), dim, 0)

    def _require(self, operands: Values, shapes: Sequence[tuple[int, ...]], params: Recurrence) -> None:
        fit = all(each.shape == shape and each.dtype is operands[0].dtype for each, shape in zip(operands, shapes))
        if not fit or not operands[0].numel:
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit {params}")


class RecurrenceTrace(_OverSteps):
    """(driven, bias, weight, initial): the trace."""

    differentiable = False
    batch_dims: ClassVar[tuple[int | None, ...]] = (1, None, None, 1)
    result_batch_dim = 2

    def layout(self, operands: Values, params: Recurrence) -> Layout:
        steps, batch, _ = operands[0].shape
        units = operands[2].shape[1]
        gates = params.sizes.gates * units
        trace = params.trace_shape(steps, batch, units)
        initial = params.sizes.states, batch, units
        self._require(operands, [(steps, batch, gates), (gates,), (gates, units), initial, trace], params)
        return operands[0].resized(trace)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Recurrence) -> Run:
        return backend.recurrence.planners(out.dtype).trace(out, operands, params)


class RecurrenceBackward(_OverSteps):
    """(g, trace, weight): a matrix for each step, and one more, of `gate_gradients * units` columns.

    A step's has the gradients of `driven`, and last those of the fed-back share, which may be the same columns. The
    extra matrix starts with the gradients of the parts of the initial state, side by side.
    """

    differentiable = False
    batch_dims = (2, 2, None)
    result_batch_dim = 1

    def layout(self, operands: Values, params: Recurrence) -> Layout:
        _, count, batch, units = operands[0].shape
        sizes = params.sizes
        trace = count, sizes.states + sizes.slopes, batch, units
        self._require(operands, [(sizes.states, count, batch, units), trace, (sizes.gates * units, units)], params)
        return operands[0].resized((count, batch, sizes.gate_gradients * units))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Recurrence) -> Run:
        return backend.recurrence.planners(out.dtype).backward(out, operands, params)


class _Gradients(NamedTuple):
    driven: Tensor
    fed_back: Tensor
    initial: Tensor


def _shifted(states: Tensor, first: int) -> State:
    """For each part of the state, its values before all the steps, or after them."""
    return [narrow(part, 0, first, states._layout.shape[1] - 1) for part in _parts(states)]


def _all_slopes(driven: Tensor, bias: Tensor, weight: Tensor, states: Tensor, recurrence: Recurrence) -> Slopes:
    before = _shifted(states, recurrence.before)
    fed_back = matmul(before[0], swap(weight)) + bias
    return CELLS[recurrence.cell].slopes(driven, fed_back, before, _shifted(states, recurrence.after))


def _pull_by_kernel(g: Tensor, trace: Tensor, weight: Tensor, recurrence: Recurrence) -> _Gradients:
    parts, count, batch, units = g._layout.shape
    gates = weight._layout.shape[0]
    found = apply(RECURRENCE_BACKWARD, g, trace, weight, params=recurrence)
    by_driven = by_fed_back = narrow(found, 0, 0, count - 1)
    if not recurrence.sizes.adds_shares:
        by_driven, by_fed_back = narrow(by_driven, 2, 0, gates), narrow(by_driven, 2, gates, gates)
    by_initial = narrow(narrow(found, 0, count - 1, None), 1, 0, parts * units)
    return _Gradients(by_driven, by_fed_back, swap(reshape(by_initial, (batch, parts, units)), 0, 1))


def _pull_by_ops(g: Tensor, slopes: Slopes, weight: Tensor, recurrence: Recurrence) -> _Gradients:
    cell = CELLS[recurrence.cell]
    given = _parts(g)
    steps = g._layout.shape[1] - 1
    order = recurrence.order(steps)
    by_state = _at(given, order[-1] + recurrence.after)
    by_step = {}
    for t in reversed(order):
        by_step[t] = found = cell.pull(_at(slopes, t), by_state)
        by_state = list(map(sum_of_terms, _at(given, t + recurrence.before), found.before))
        by_state[0] = by_state[0] + apply2(MATMUL, found.fed_back, weight)
    by_driven = by_fed_back = _stacked([by_step[t].driven for t in range(steps)])
    if not recurrence.sizes.adds_shares:
        by_fed_back = _stacked([by_step[t].fed_back for t in range(steps)])
    return _Gradients(by_driven, by_fed_back, _stacked(by_state))


class RecurrentStates(RecurrenceTrace):
    """(driven, bias, weight, initial, trace): all the states, as (parts, steps + 1, batch, units)."""

    differentiable = True
    dependence = DependenceKind.RECURRENCE
    layer_role = LayerRole.LAYER
    saves = ((0, 1, 2, 4, OUT),) * 4
    batch_dims = (1, None, None, 1, 2)

    def layout(self, operands: Values, params: Recurrence) -> Layout:
        count, _, batch, units = super().layout(operands, params).shape
        return operands[0].resized((params.sizes.states, count, batch, units))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Recurrence) -> Run:
        return backend.recurrence.planners(out.dtype).states(out, operands)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        driven, bias, weight, _, trace, states = saved
        recurrence = plan.params
        is_last = not (any(map(is_differentiated, (g, driven, bias, weight, states))) or may_be_transformed_later())
        if recurrence.keeps_slopes and is_last:
            found = _pull_by_kernel(g, trace, weight, recurrence)
        else:
            found = _pull_by_ops(g, _all_slopes(driven, bias, weight, states, recurrence), weight, recurrence)
        by_fed_back = _as_rows(found.fed_back)
        steps, batch, _ = plan.operands[0].shape
        h_before = narrow(_as_rows(states), 0, recurrence.before * batch, steps * batch)
        return (
            wanted[0] and found.driven,
            wanted[1] and apply1(SUM, by_fed_back, ((0,), False)),
            wanted[2] and apply2(MATMUL, by_fed_back, h_before, (True, False)),
            wanted[3] and found.initial,
            None,
        )

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        driven, bias, weight, _, _ = args
        recurrence = plan.params
        slopes = _all_slopes(driven, bias, weight, out, recurrence)
        d_driven, d_bias, _, d_initial = or_zeros(tangents[:4], args[:4])
        d_weights = zeros(driven._layout) + d_bias  # the part of the fed-back tangent that no earlier step changes
        if tangents[2] is not None:
            d_weights = d_weights + matmul(_shifted(out, recurrence.before)[0], swap(tangents[2]))
        d_states: list[State] = [_parts(d_initial)]
        for t in recurrence.order(driven._layout.shape[0]):
            own_driven, own_weights = _at((d_driven, d_weights), t)
            d_fed_back = apply2(MATMUL, d_states[-1][0], weight, (False, True)) + own_weights
            d_states.append(CELLS[recurrence.cell].push(_at(slopes, t), own_driven, d_fed_back, d_states[-1]))
        in_order = d_states[::-1] if recurrence.reverse else d_states
        return reshape(cat([each for part in zip(*in_order) for each in part], 0), plan.layout.shape)


RECURRENCE_TRACE = RecurrenceTrace("recurrence_trace")
RECURRENCE = RecurrentStates("recurrence")
RECURRENCE_BACKWARD = RecurrenceBackward("recurrence_backward")


def can_fuse(driven: Tensor) -> bool:
    return driven._layout.dtype in backend_of(driven).recurrence.dtypes and driven._layout.numel > 0


def all_states(
    cell: Cell, driven: Tensor, weight: Tensor, bias: Tensor | None, initial: State, reverse: bool
) -> Tensor:
    """The result of `recurrence` as rows, which backward needs. A chain of slices would cost a gradient for each."""
    bias = zeros(weight._layout.resized(weight._layout.shape[:1])) if bias is None else bias
    operands = driven, bias, weight, _stacked(initial)
    recurrence = Recurrence(cell.name, reverse, state.grad_enabled and any(map(is_differentiated, operands)))
    trace = apply(RECURRENCE_TRACE, *operands, params=recurrence)
    return _as_rows(apply(RECURRENCE, *operands, trace, params=recurrence))
