"""Joins two ops for which the CPU has one kernel. Eager code calls that kernel, but a trace sees the parts."""

from __future__ import annotations

from dataclasses import replace

from numtensor.compilation.program import LoweredOp, Ref
from numtensor.compilation.rewriting import Uses, is_a, planned_op
from numtensor.kernels import BACKENDS
from numtensor.kernels.planning.norms import Norm
from numtensor.kernels.planning.windows import IMAGE, RESPONSE
from numtensor.primitives.affine_norm import CHANNEL_SUMS, NORMALIZE, NORMALIZE_BACKWARD
from numtensor.primitives.convolution import BIASED, CONVOLUTIONS
from numtensor.primitives.normalization import MOMENTS, RMS_MOMENTS, RMS_STANDARDIZE, STANDARDIZE
from numtensor.primitives.pooling import POOL_ARGMAX, POOL_TAKE

Joined = tuple[LoweredOp, LoweredOp]  # an earlier op, and what takes its place and does the later one's work too


def _biased_convolution(add: LoweredOp, uses: Uses) -> Joined | None:
    """If only pointwise ops read the sum, the bias costs nothing in their kernel, and is left to that."""
    sums, bias = add.args
    is_stored = add.out.buffer in uses.needed or any(op.plan for op in uses.readers[add.out.buffer])
    if type(sums) is not Ref or type(bias) is not Ref or not is_stored:
        return None
    first, layout = uses.maker(sums), add.out.layout
    role = next((role for role in (IMAGE, RESPONSE) if is_a(first, CONVOLUTIONS[role])), None)
    if first is None or first.plan is None or role is None or layout.dtype not in BACKENDS["cpu"].biased_conv.dtypes:
        return None
    if first.out != sums or sums.layout is not layout or uses.maker(add.out) is not add:
        return None
    is_by_channel = bias.layout.broadcast_strides(layout.shape) == (0, 1, *[0] * (layout.ndim - 2))
    if not is_by_channel or bias.layout.dtype is not layout.dtype or not all(ref.layout.numel for ref in first.reads):
        return None
    if not uses.is_only_for(sums, add) or not uses.stay_the_same([bias], first, add):
        return None
    vector = bias._replace(layout=layout.resized(layout.shape[1:2]))
    return first, planned_op(BIASED[role], add.out, [*first.args, vector], first.plan.params)


def _whole_norm(second: LoweredOp, norm: Norm, uses: Uses) -> Joined | None:
    """The moments, and the norm that uses them."""
    x, moments, *affine, eps = second.args
    first = uses.maker(moments)
    if first is None or first.plan is None or not is_a(first, MOMENTS if norm.centres else RMS_MOMENTS):
        return None
    if (first.args, first.plan.params, first.out) != ([x], norm.sets(), moments):
        return None
    if not uses.stay_the_same([x, *affine], first, second):
        return None
    planners = BACKENDS["cpu"].whole_norm.planners(x.layout.dtype)
    run = planners.forward([each.layout for each in (x, *affine)], norm, False)
    return first, replace(second, args=[x, *affine, moments, eps], run=run, also_writes=(moments,))


def _whole_pool(second: LoweredOp, uses: Uses) -> Joined | None:
    """The places of the maxima, and the values there. The places are stored only if something else reads them."""
    assert second.plan is not None
    (x, places), (windows,) = second.args, second.plan.params
    first = uses.maker(places)
    if first is None or first.plan is None or not is_a(first, POOL_ARGMAX):
        return None
    if (first.args, first.plan.params, first.out) != ([x], windows, places):
        return None
    if not uses.stay_the_same([x], first, second):
        return None
    kept = () if uses.is_only_for(places, second) else (places,)
    run = BACKENDS["cpu"].whole_pools.planners(x.layout.dtype).maxima(x.layout, windows, bool(kept))
    return first, replace(second, args=[x, *kept], run=run, also_writes=kept)


def _whole_backward(second: LoweredOp, uses: Uses) -> Joined | None:
    """The gradients of a norm's weight and bias, and that of its input."""
    assert second.plan is not None
    (g, x, moments, weight, eps, *known), norm = second.args, second.plan.params
    siblings = (op for op in uses.readers[g.buffer] if is_a(op, CHANNEL_SUMS) and op.args == [g, x, moments, eps])
    first = next((op for op in siblings if uses.places[op] < uses.places[second]), None)
    if first is None or first.plan is None or first.plan.params != norm or known not in ([], [first.out]):
        return None
    if not uses.stay_the_same([g, x, moments, weight], first, second):
        return None
    row = first.out.layout.resized(first.out.layout.shape[1:])
    sums = Ref(first.out.buffer, row, first.out.offset + row.nbytes), Ref(first.out.buffer, row, first.out.offset)
    planners = BACKENDS["cpu"].whole_norm.planners(x.layout.dtype)
    run = planners.backward([g.layout, x.layout, moments.layout, weight.layout], norm)
    return first, replace(second, args=[g, x, moments, weight, eps, *sums], run=run, also_writes=sums)


def _joined(op: LoweredOp, uses: Uses) -> Joined | None:
    if op.plan is None:
        return _biased_convolution(op, uses) if op.name == "add" else None
    if is_a(op, NORMALIZE):
        return _whole_norm(op, op.plan.params, uses)
    if (is_a(op, STANDARDIZE) or is_a(op, RMS_STANDARDIZE)) and op.plan.params[0] == 1:
        _, outer, count, inner = op.plan.params
        return _whole_norm(op, Norm(outer, count, 1, inner, True, is_a(op, STANDARDIZE)), uses)
    if is_a(op, POOL_TAKE):
        return _whole_pool(op, uses)
    return _whole_backward(op, uses) if is_a(op, NORMALIZE_BACKWARD) else None


def with_joined_ops(uses: Uses) -> list[LoweredOp]:
    replacements: dict[LoweredOp, LoweredOp] = {}
    kept = []
    for op in uses.ops:
        first, both = _joined(op, uses) or (None, op)
        if first is None or first in replacements:
            kept.append(op)
        else:
            replacements[first] = both
    return [replacements.get(op, op) for op in kept]
