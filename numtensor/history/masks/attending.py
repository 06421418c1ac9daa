"""How masks pass through attention."""

from __future__ import annotations

from typing import Any

from numtensor.core.dispatch import apply, apply1
from numtensor.core.primitive import PRIMITIVES, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import as_tensor, known, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import (
    any_over,
    as_counts,
    both,
    can_read,
    from_counts,
    is_seen_to_be_spoiled,
    unbroadcast,
    unless_full,
    with_rank,
)
from numtensor.kernels.planning.attention import KEY, QUERY, STATISTICS, TRACE, VALUE
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import CUMSUM
from numtensor.primitives.shape import cat, flip
from numtensor.primitives.views import expand, narrow


def _counting_keys(plan: Plan, queries: Tensor) -> Tensor | None:
    """As (..., S, 1): those of a head in which a query counts, and if it is causal, up to the last such query."""
    count, keys = plan.layout.shape[-2], plan.operands[KEY].shape[-2]
    if not plan.params.is_causal or keys > count:
        return unless_full(any_over(queries, [-2]))
    dim = plan.layout.ndim - 2
    counts = as_counts(queries, plan.layout.resized((*queries._layout.shape[:-2], count, 1)))
    later = flip(apply1(CUMSUM, flip(counts, (dim,)), dim), (dim,))
    return unless_full(from_counts(narrow(later, dim, 0, keys)))


def _blanked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else where(unbroadcast(mask, x._layout.shape), x, 0)


class Attending(Dependence):
    """A query counts if any element of its result does, and if it sees a key."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        mask, factors = mask_of(g), list(saved)
        queries = None if mask is None else mask.over((-1,))
        columns = None if mask is None else mask.over((-2,))
        if queries is None and columns is None and not plan.drops:
            return super().pull_back(plan, g, saved, edges)
        if not isinstance(factors[TRACE], Tensor):
            factors[TRACE] = apply(PRIMITIVES["attention_trace"], *saved[:TRACE], params=plan.params)
        last, width = plan.layout.ndim - 1, plan.layout.shape[-1]
        trace = factors[TRACE]
        keys = None if queries is None else _counting_keys(plan, with_rank(queries, last + 1))
        values = columns if keys is None else both(columns, keys)
        if plan.drops:
            queries = unless_full(both(queries, narrow(trace, last, width + STATISTICS - 1, 1) != 0))
        if queries is None and values is None:
            return super().pull_back(plan, g, factors, edges)

        if not can_read(plan.layout) or any(map(is_seen_to_be_spoiled, (*saved[: VALUE + 1], trace))):
            for place, own in ((QUERY, queries), (KEY, keys), (VALUE, values)):
                factors[place] = _blanked(saved[place], own)
            if (elements := tensor_of(mask)) is not None:
                elements = expand(with_rank(elements, last + 1), plan.layout.shape)
                rows = expand(any_over(elements, [-1]), (*plan.layout.shape[:-1], STATISTICS))
                factors[TRACE] = where(cat([elements, rows], last), trace, 0)
        grads = list(plan.primitive.vjp(plan, as_tensor(g), factors, edges))
        for place, own in ((QUERY, queries), (KEY, keys), (VALUE, values)):
            grads[place] = masked(grads[place], known(own, drops_rows=columns is None or place != VALUE), False)
        return grads
