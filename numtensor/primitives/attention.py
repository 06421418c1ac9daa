"""softmax(scale * query @ key.mT + mask) @ value, without holding the weights. params: an Attention.

| operand | shape | |
| --- | --- | --- |
| query, key, value | (..., L, E), (..., S, E), (..., S, V) | all tensors have one rank, and leading dims broadcast |
| mask | (..., L or 1, S or 1) | bools that are True where a query sees a key, or what to add to the scores |
| seeds | (..., L, 1) | random int64s, from which dropout decides on each query's weights |
| scale, p | | Python floats; p is the probability of dropping |
| trace | (..., L, V + 2) | the result, and each query's *peak* and *factor*: weight = exp(score - peak) * factor |

The mask, the seeds and the trace may be ABSENT. `attention_trace` does the work, and has no derivative. `attention`
copies the result out of the trace, or without one does the work itself. A gradient that nothing will differentiate
again comes from the backward kernel. All other derivatives hold the weights, and are written with ordinary ops.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout, broadcast_shapes
from numtensor.core.dispatch import apply, apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import may_be_transformed_later
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.attention import DROPOUT, GRADIENT, MASK, SEEDS, STATISTICS, TRACE, Wanted
from numtensor.primitives.copies import contiguous_copy
from numtensor.primitives.linalg import MATMUL, diagonal_offsets
from numtensor.primitives.pointwise import where
from numtensor.primitives.rule_helpers import is_differentiated, is_final_pass, sum_of_terms
from numtensor.primitives.softmax import SOFTMAX_BACKWARD, softmax_along
from numtensor.primitives.views import Region, constant, detach, expand, narrow, reshape, window

ABSENT = 0
_TURNS_FIRST, _TURNS_SECOND = (True, False), (False, True)


class Attention(NamedTuple):
    is_causal: bool
    wanted: Wanted | None = None  # only for the backward primitive


def as_bias(is_hidden: Tensor, like: Tensor) -> Tensor:
    """What to add to the scores."""
    return where(is_hidden, -math.inf, constant(0, like._layout.resized(())))


def masked_softmax(scores: Tensor, bias: Tensor | None, is_causal: bool) -> Tensor:
    """A query that may see no key gets weights of 0."""
    last = scores._layout.ndim - 1
    if is_causal:
        future = diagonal_offsets(scores._layout) > 0
        if bias is None:
            return softmax_along(where(future, -math.inf, scores), last, False)
        bias = where(future, -math.inf, bias)
    if bias is None:
        return softmax_along(scores, last, False)
    blind = (detach(bias) == -math.inf).all(-1, True)
    return where(blind, 0, softmax_along(scores + where(blind, 0, bias), last, False))


def _weights(args: Values, is_causal: bool) -> Tensor:
    """Before dropout, with the leading dims of all the operands."""
    query, key, _, mask, _, scale = args[:DROPOUT]
    scores = apply2(MATMUL, query * scale, key, _TURNS_SECOND)
    bias = mask if isinstance(mask, Tensor) else None
    if bias is not None and bias._layout.dtype is dtypes.bool:
        bias = as_bias(~bias, query)
    weights = masked_softmax(scores, bias, is_causal)
    lead = _lead([each._layout for each in args[:DROPOUT] if isinstance(each, Tensor)])
    return expand(weights, (*lead, *weights._layout.shape[-2:]))


def dropout_factors(seeds: Tensor, p: float, weights: Layout) -> Tensor:
    return apply(DROPOUT_FACTORS, contiguous_copy(seeds), p, params=(weights.shape[-1], weights.dtype))


def _dropout_factors(args: Values, weights: Tensor) -> Tensor | None:
    return dropout_factors(args[SEEDS], args[DROPOUT], weights._layout) if isinstance(args[SEEDS], Tensor) else None


def _times(x: Tensor, factors: Tensor | None) -> Tensor:
    return x if factors is None else x * factors


def composite(args: Values, is_causal: bool) -> Tensor:
    weights = _weights(args, is_causal)
    return apply2(MATMUL, _times(weights, _dropout_factors(args, weights)), args[2])


def _lead(operands: Values) -> Ints:
    return broadcast_shapes("attention", [each.shape[:-2] for each in operands if type(each) is Layout])


class _OverHeads(Primitive):
    def _result_shape(self, operands: Values) -> Ints:
        """It checks all the operands."""
        query, key, value = operands[:MASK]
        *_, queries, width = query.shape
        *_, keys, value_width = value.shape
        allowed = {
            0: ([queries], [width], [query.dtype]),
            1: ([keys], [width], [query.dtype]),
            2: ([keys], [value_width], [query.dtype]),
            MASK: ([queries, 1], [keys, 1], [query.dtype, dtypes.bool]),
            SEEDS: ([queries], [1], [dtypes.int64]),
            TRACE: ([queries], [value_width + STATISTICS], [query.dtype]),
            GRADIENT: ([queries], [value_width], [query.dtype]),
        }
        for position, each in enumerate(operands):
            if type(each) is Layout:
                rows, columns, kinds = allowed[position]
                fits = each.ndim == query.ndim and each.shape[-2] in rows and each.shape[-1] in columns
                if not fits or each.dtype not in kinds or 0 in (keys, width, value_width):
                    raise RuntimeError(f"{self.name}: {each} does not fit {query}, {key} and {value}")
        return (*_lead(operands), queries, value_width)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        operands = [
            reshape(arg, (1, *arg._layout.shape)) if isinstance(arg, Tensor) and not has else arg
            for arg, has in zip(args, batched)
        ]
        return apply(self, *operands, params=plan.params)


class AttentionTrace(_OverHeads):
    """(query, key, value, mask, seeds, scale, p): the trace."""

    differentiable = False

    def layout(self, operands: Values, params: Attention) -> Layout:
        *lead, width = self._result_shape(operands)
        return operands[0].resized((*lead, width + STATISTICS))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Attention) -> Run:
        return backend.attention.planners(out.dtype).forward(out, operands, params.is_causal)


class AttentionBackward(_OverHeads):
    """(query, key, value, mask, seeds, scale, p, trace, g): for each head a row of its wanted gradients, end to end."""

    differentiable = False

    def layout(self, operands: Values, params: Attention) -> Layout:
        assert params.wanted is not None
        length = sum(math.prod(each.shape[-2:]) for each, is_wanted in zip(operands, params.wanted) if is_wanted)
        return operands[0].resized((*self._result_shape(operands)[:-2], length))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Attention) -> Run:
        assert params.wanted is not None
        return backend.attention.planners(out.dtype).backward(out, operands, params.is_causal, params.wanted)


@lru_cache(maxsize=256)
def _gradients_in(rows: Layout, operands: tuple[Layout, ...], wanted: Wanted) -> list[Region | None]:
    """Where those of query, key and value lie in the result of `attention_backward`."""
    regions: list[Region | None] = []
    start = 0
    for operand, is_wanted in zip(operands, wanted):
        length, width = operand.shape[-2:]
        part = rows.restrided((*rows.shape[:-1], length, width), (*rows.strides[:-1], width, 1))
        regions.append(Region(rows, part, start) if is_wanted else None)
        start += length * width * is_wanted
    return regions


def _pull_by_kernel(g: Tensor, saved: Values, plan: Plan, wanted: Wanted) -> list[Tensor | None]:
    trace = saved[TRACE]
    if not isinstance(trace, Tensor):
        trace = apply(ATTENTION_TRACE, *saved[:TRACE], params=plan.params)
    rows = apply(ATTENTION_BACKWARD, *saved[:TRACE], trace, g, params=Attention(plan.params.is_causal, wanted))
    return [region and window(rows, region) for region in _gradients_in(rows._layout, plan.operands[:MASK], wanted)]


def _pull_by_ops(g: Tensor, saved: Values, params: Attention, wanted: Values) -> list[Tensor | None]:
    query, key, value, _, _, scale = saved[:DROPOUT]
    weights = _weights(saved, params.is_causal)
    if isinstance(trace := saved[TRACE], Tensor):  # as in the kernel, a query whose factor is 0 takes no part
        is_idle = narrow(trace, trace._layout.ndim - 1, trace._layout.shape[-1] - 1, 1) == 0
        weights = where(is_idle, 0, weights)
    factors = _dropout_factors(saved, weights)
    by_scores = apply2(SOFTMAX_BACKWARD, _times(apply2(MATMUL, g, value, _TURNS_SECOND), factors), weights)
    return [
        wanted[0] and apply2(MATMUL, by_scores, key) * scale,
        wanted[1] and apply2(MATMUL, by_scores, query * scale, _TURNS_FIRST),
        wanted[2] and apply2(MATMUL, _times(weights, factors), g, _TURNS_FIRST),
        wanted[MASK] and by_scores,
    ]


def _needs_derivatives(*values: Any) -> bool:
    return may_be_transformed_later() or any(is_differentiated(each) for each in values if isinstance(each, Tensor))


class AttentionResult(_OverHeads):
    """(query, key, value, mask, seeds, scale, p, trace)"""

    dependence = DependenceKind.ATTENTION
    layer_role = LayerRole.LAYER
    saves = (tuple(range(TRACE + 1)),) * (MASK + 1)

    def _make_plan(self, params: Attention, operands: tuple[Any, ...]) -> Plan:
        plan = super()._make_plan(params, operands)
        plan.drops = type(operands[MASK]) is Layout  # a query that sees no key
        return plan

    def layout(self, operands: Values, params: Attention) -> Layout:
        return operands[0].resized(self._result_shape(operands))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Attention) -> Run:
        planners = backend.attention.planners(out.dtype)
        if type(operands[TRACE]) is Layout:
            return planners.result(out, operands)
        return planners.forward(out, operands, params.is_causal)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if wanted[MASK] or (not is_final_pass() and _needs_derivatives(g, *saved[: MASK + 1])):
            grads = _pull_by_ops(g, saved, plan.params, wanted)
        else:
            grads = _pull_by_kernel(g, saved, plan, Wanted._make(map(bool, wanted[:MASK])))
        return grads + [None] * (len(wanted) - len(grads))

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        query, key, value, _, _, scale = args[:DROPOUT]
        d_query, d_key, d_value, d_mask = tangents[: MASK + 1]
        weights = _weights(args, plan.params.is_causal)
        factors = _dropout_factors(args, weights)
        terms = [None if d_value is None else apply2(MATMUL, _times(weights, factors), d_value)]
        of_scores = [
            None if d_query is None else apply2(MATMUL, d_query * scale, key, _TURNS_SECOND),
            None if d_key is None else apply2(MATMUL, query * scale, d_key, _TURNS_SECOND),
            d_mask,
        ]
        if any(each is not None for each in of_scores):
            d_scores = expand(sum_of_terms(*of_scores), weights._layout.shape)
            terms.append(apply2(MATMUL, _times(apply2(SOFTMAX_BACKWARD, d_scores, weights), factors), value))
        return sum_of_terms(*terms)


class DropoutFactors(Primitive):
    """(seeds, p): what the kernels multiply each weight by, for contiguous seeds. params: S, and the dtype."""

    differentiable = False

    def layout(self, operands: Values, params: tuple[int, dtypes.dtype]) -> Layout:
        seeds = operands[0]
        if seeds.shape[-1] != 1 or seeds.dtype is not dtypes.int64 or not seeds.is_contiguous:
            raise RuntimeError(f"{self.name}: expected a contiguous column of int64s, got {seeds}")
        return seeds.resized((*seeds.shape[:-1], params[0]), params[1])

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, dtypes.dtype]) -> Run:
        return backend.attention.planners(out.dtype).dropout_factors(out)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, contiguous_copy(args[0]), args[1], params=plan.params)


ATTENTION_TRACE = AttentionTrace("attention_trace")
ATTENTION = AttentionResult("attention")
ATTENTION_BACKWARD = AttentionBackward("attention_backward")
DROPOUT_FACTORS = DropoutFactors("attention_dropout_factors")


def tiled_attention(args: Values, is_causal: bool) -> Tensor:
    """`args` are the first seven operands."""
    params = Attention(is_causal)
    needs_trace = any(is_differentiated(each) for each in args[: MASK + 1] if isinstance(each, Tensor))
    trace = apply(ATTENTION_TRACE, *args, params=params) if needs_trace else ABSENT
    return apply(ATTENTION, *args, trace, params=params)
