"""Pooling. Max pooling finds where the maximum of each window is, and then takes the elements at those places.

Taking them is linear, and so is average pooling. A back end may have kernels for them and for their transposes.
Another uses a gather, and `primitives.resampling` or sums of patches.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply1, apply2, current
from numtensor.core.mask_traits import LayerRole
from numtensor.core.primitive import LinearPrimitive, Plan, Primitive, Values, backend_of
from numtensor.core.state import state
from numtensor.core.tape import record
from numtensor.core.tensor import Tensor, allocate
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.windows import Windows
from numtensor.primitives.convolution import patches
from numtensor.primitives.indexing import Gather, iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import AMAX, AMIN
from numtensor.primitives.rule_helpers import all_batched, is_unseen
from numtensor.primitives.views import detach, reshape

LARGEST_POOL = 1 << 29  # the kernels count in 32 bits, and add up to three lengths


class PoolArgmax(Primitive):
    """(..., *image) to (..., *counts): the flat place in the image of each window's first maximum or NaN."""

    differentiable = False

    def layout(self, operands: Values, params: Windows) -> Layout:
        x = operands[0]
        rank = len(params.image)
        if x.shape[-rank:] != params.image:
            raise RuntimeError(f"{self.name}: {x} does not fit {params}")
        return x.resized(x.shape[:-rank] + params.counts, dtypes.int32)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Windows) -> Run:
        return backend.max_pools.planners(operands[0].dtype).argmax(out, operands[0], params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params)


class GatherMaxima(Gather):
    """What stands for `POOL_TAKE` on a back end without it."""

    may_raise = False  # its index comes from a search for maxima
    layer_role = LayerRole.ROUTINELY_DROPS


class Pool(LinearPrimitive):
    """A linear map from (..., *image) to (..., *counts), or its transpose. params: the windows, then any options.

    A second operand holds places from `POOL_ARGMAX`, which the kernels do not check.
    """

    transpose: Pool

    def __init__(self, name: str, has_places: bool, is_transposed: bool) -> None:
        super().__init__(f"pool_{name}")
        self.has_places = has_places
        self.is_transposed = is_transposed
        self.saves = ((1,),) if has_places else ()
        self.drops = has_places and not is_transposed
        self.layer_role = LayerRole.ROUTINELY_DROPS if self.drops else LayerRole.NONE

    def layout(self, operands: Values, params: tuple[Any, ...]) -> Layout:
        x, *places = operands
        windows = params[0]
        lead = x.shape[: -len(windows.image)]
        image = lead + windows.image
        pooled = lead + windows.counts
        places_fit = all((each.shape, each.dtype) == (pooled, dtypes.int32) for each in places)
        if x.shape != (pooled if self.is_transposed else image) or not places_fit:
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit {windows}")
        return x.resized(image if self.is_transposed else pooled)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Any, ...]) -> Run:
        windows = params[0]
        if self.has_places:
            pools = backend.max_pools.planners(out.dtype)
            take = pools.take_transposed if self.is_transposed else pools.take
            return take(out, operands[0], operands[1], windows)
        means = backend.mean_pools.planners(out.dtype)
        mean = means.mean_transposed if self.is_transposed else means.mean
        return mean(out, operands[0], windows, params[1])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply(self.transpose, g, *saved[1 : len(plan.operands)], params=plan.params),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params)


def _with_transpose(name: str, has_places: bool) -> Pool:
    pool, transpose = Pool(name, has_places, False), Pool(f"{name}_transposed", has_places, True)
    pool.transpose = transpose
    transpose.transpose = pool
    return pool


POOL_ARGMAX = PoolArgmax("pool_argmax")
GATHER_MAXIMA = GatherMaxima("gather_maxima")
POOL_TAKE = _with_transpose("take", has_places=True)
POOL_MEAN = _with_transpose("mean", has_places=False)  # its option is a Divisor


@lru_cache(maxsize=1024)
def _is_small(windows: Windows) -> bool:
    lengths = math.prod(windows.image), math.prod(windows.counts), math.prod(windows.taps)
    return max(*lengths, *windows.spans(), *windows.stride, *windows.dilation) < LARGEST_POOL


def has_max_pools(x: Tensor, windows: Windows) -> bool:
    backend = backend_of(x)
    kernels = backend.max_pools if all(windows.stride) else backend.whole_pools
    return x._layout.dtype.compute in kernels.dtypes and _is_small(windows)


def has_mean_pools(x: Tensor, windows: Windows) -> bool:
    return x._layout.dtype.compute in backend_of(x).mean_pools.dtypes and _is_small(windows)


@lru_cache(maxsize=1024)
def _maxima_kernel(x: Layout, windows: Windows, with_places: bool) -> tuple[Plan, Run]:
    """With the plan of the primitive whose result it gives."""
    plan = POOL_TAKE.plan(((windows,), x, POOL_ARGMAX.plan((windows, x)).layout))
    return plan, BACKENDS[x.device].whole_pools.planners(x.dtype).maxima(x, windows, with_places)


def pooled_maxima(x: Tensor, windows: Windows, wants_places: bool) -> tuple[Tensor, Tensor | None]:
    """Where `has_max_pools`: the maxima, and their int32 places unless nothing needs those."""
    if x._layout.dtype not in backend_of(x).whole_pools.dtypes or not is_unseen(x):
        places = apply1(POOL_ARGMAX, x, windows)
        return apply2(POOL_TAKE, x, places, (windows,)), places
    x = current(x)
    is_recorded = state.grad_enabled and x._node is not None
    plan, run = _maxima_kernel(x._layout, windows, wants_places or is_recorded)
    out = allocate(plan.layout)
    if not (wants_places or is_recorded):
        run(out._address, x._address)
        return out, None
    places = allocate(plan.operands[1])
    run(out._address, x._address, places._address)
    if is_recorded:
        record(plan, (x, places), (x._node, None), out)
    return out, places


def composite_argmax(x: Tensor, windows: Windows) -> Tensor:
    """Every window must have a tap inside the image."""
    layout = x._layout
    size = math.prod(windows.image)
    taps = tuple(range(layout.ndim - len(windows.image), layout.ndim))
    values = patches(detach(x), windows, dtypes.limits(layout.dtype)[0])
    places = patches(reshape(iota(size, layout.device), windows.image), windows, size)
    hits = (values == apply1(AMAX, values, (taps, True))) | (values != values)
    return apply1(AMIN, where(hits, places, size), (taps, False))
