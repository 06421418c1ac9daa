"""Primitives that take positions from a tensor. Their kernels check every index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Layout, contiguous, strided
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.primitive import LinearPrimitive, Plan, Primitive, Values
from numtensor.core.reuse import is_small_part
from numtensor.core.tensor import Tensor
from numtensor.errors import BadIndexError
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import cast, contiguous_copy
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import AMIN
from numtensor.primitives.rule_helpers import all_batched, not_for_complex, or_zeros
from numtensor.primitives.views import expand, move, reshape, zeros

_MOST_WIDENED = 1 << 12  # conditions; more are reduced to one before they become int64s for the check


def out_of_range(op: str, size: int) -> Callable[[int], Exception]:
    return lambda index: BadIndexError(f"{op}: index {index} is out of bounds for a dim of size {size}")


def halves_as_bits(layout: Layout) -> Layout:
    """For a scatter that only sets elements, which the kernel for integers of their size can do."""
    return strided(layout.shape, layout.strides, dtypes.int16, layout.device) if layout.dtype.is_half else layout


def _check_index(op: str, x: Layout, index: Layout, dim: int) -> None:
    others_match = all(a == b for each, (a, b) in enumerate(zip(x.shape, index.shape)) if each != dim)
    if index.dtype is not dtypes.int64 or index.ndim != x.ndim or not others_match:
        raise RuntimeError(f"{op}: an index like {index} does not fit a tensor like {x} along dim {dim}")


class Iota(Primitive):
    """0, 1, 2, ... in int64. params: the layout."""

    differentiable = False

    def layout(self, operands: Values, params: Layout) -> Layout:
        return params

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Layout) -> Run:
        return backend.generate.iota(out)


class CheckRange(Primitive):
    """int64s that must lie in [low, high); negative ones count from `high`. params: low, high, error type, message.

    A kernel does the check, so that it works on batched values too. `{}` in the message is the culprit.
    """

    may_raise = True
    differentiable = False

    def layout(self, operands: Values, params: Any) -> Layout:
        if operands[0].dtype is not dtypes.int64:
            raise RuntimeError(f"{self.name}: expected int64, got {operands[0]}")
        return operands[0].resized(operands[0].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        low, high, error, message = params
        plan = backend.rows.check_range if self is CHECK_RANGE else backend.rows.require
        return plan(out, operands[0], low, high, lambda value: error(message.format(value)))

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params)


class StaleTraceError(RuntimeError):
    """Of `ASSUME`: values that a trace relies on have changed. `compile` then drops the trace, and starts again."""


class Scattered(NamedTuple):
    """A gradient that is zero but where `index` points. The engine adds many of them into one buffer."""

    frame: Layout
    places: Tensor
    value: Tensor
    dim: int

    def dense(self) -> Tensor:
        return scatter(zeros(self.frame), self.places, self.value, self.dim, "sum")


class Gather(LinearPrimitive):
    """(x, index), of one shape apart from the dim in params."""

    may_raise = True
    saves = ((1,),)
    drops = True
    keeps_operand = False

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: int) -> Layout:
        _check_index(self.name, operands[0], operands[1], params)
        return operands[0].resized(operands[1].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        source, index = operands
        return backend.rows.gather(out, source, index, params, out_of_range(self.name, source.shape[params]))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return Scattered(plan.operands[0].dense(), saved[1], g, plan.params), None

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if batched[0] or not is_small_part(plan.layout.numel, plan.operands[0]):
            return apply(self, *all_batched(args, batched, size), params=plan.params + 1)
        # One longer gather from what the samples share, whose gradient needs no copy of that for each of them.
        x, index = args
        dim, shape = plan.params, plan.layout.shape
        before, after = shape[:dim], shape[dim + 1 :]
        taken = gather(x, reshape(move(index, 0, dim), (*before, size * shape[dim], *after)), dim)
        taken = move(reshape(taken, (*before, size, shape[dim], *after)), dim, 0)
        return contiguous_copy(taken) if dim else taken


class Scatter(LinearPrimitive):
    """(x, index, source). params: the dim, and how values combine: "set" (the last one stays), "sum", "prod",
    "amax" or "amin". Only the first two are linear; `operations` builds the derivatives of the others.
    """

    may_raise = True
    saves = ((1,), (), (1,))
    has_constant_parts = True

    def _make_plan(self, params: tuple[int, str], operands: tuple[Any, ...]) -> Plan:
        plan = super()._make_plan(params, operands)
        plan.drops = params[1] == "set"
        return plan

    def takes_halves(self, params: tuple[int, str]) -> bool:
        return params[1] == "set"

    def layout(self, operands: Values, params: tuple[int, str]) -> Layout:
        x, index, source = operands
        _check_index(self.name, x, index, params[0])
        if (source.shape, source.dtype) != (index.shape, x.dtype):
            raise RuntimeError(f"{self.name}: a source like {source} does not fit index {index} and tensor {x}")
        if x.dtype.is_complex and params[1] in ("amax", "amin"):
            raise not_for_complex(params[1])
        return x.dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, str]) -> Run:
        dim, combine = params
        out, base, index, source = map(halves_as_bits, (out, *operands))
        return backend.rows.scatter(combine, out, base, index, source, dim, out_of_range(self.name, out.shape[dim]))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        dim, combine = plan.params
        index = saved[1]
        by_source = wanted[2] and gather(g, index, dim)
        if combine == "sum":
            return g, None, by_source
        assert combine == "set"
        by_base = wanted[0] and scatter(g, index, zeros(plan.operands[2]), dim)
        return by_base, None, wanted[2] and where(_is_last_write(plan.layout, index, dim), by_source, 0)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        assert plan.params[1] in ("set", "sum")
        base, source = or_zeros(tangents[::2], args[::2])
        return scatter(base, args[1], source, *plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=(plan.params[0] + 1, plan.params[1]))


def _is_last_write(target: Layout, index: Tensor, dim: int) -> Tensor:
    """Which sources no later one overwrites."""
    places = expand(positions(index._layout, dim), index._layout.shape)
    return gather(scatter(zeros(target.dense(dtypes.int64)), index, places, dim), index, dim) == places


IOTA = Iota("iota")
CHECK_RANGE = CheckRange("check_range")
GATHER = Gather("gather")
SCATTER = Scatter("scatter")
REQUIRE = CheckRange("require")  # it raises at once on the GPU too, since callers catch its error and go on
ASSUME = CheckRange("assume")  # as `REQUIRE`, for what a trace relies on


def iota(count: int, device: str) -> Tensor:
    return apply(IOTA, params=contiguous((count,), dtypes.int64, device))


def positions(like: Layout, dim: int) -> Tensor:
    """The index along `dim`, ready to broadcast over `like`."""
    return reshape(iota(like.shape[dim], like.device), (like.shape[dim],) + (1,) * (like.ndim - dim - 1))


def wrapped_index(op: str, index: Tensor, size: int) -> Tensor:
    message = f"{op}: index {{}} is out of bounds for a dim of size {size}"
    return apply1(CHECK_RANGE, index, (-size, size, BadIndexError, message))


def gather(x: Tensor, index: Tensor, dim: int) -> Tensor:
    return apply2(GATHER, x, index, dim)


def scatter(x: Tensor, index: Tensor, source: Tensor, dim: int, combine: str = "set") -> Tensor:
    return apply(SCATTER, x, index, source, params=(dim, combine))


def _check_all(check: CheckRange, holds: Tensor | bool, message: str) -> None:
    if isinstance(holds, Tensor):
        if holds._layout.numel > _MOST_WIDENED:
            holds = apply1(AMIN, holds, (tuple(range(holds._layout.ndim)), False))
        template = message.replace("{", "{{").replace("}", "}}")
        apply1(check, cast(holds, dtypes.int64), (1, 2, RuntimeError, template))
    elif not holds:
        raise RuntimeError(message)


def require(holds: Tensor | bool, message: str) -> None:
    """Raise a RuntimeError unless all of `holds` is true. It reads no value in Python, so it works under vmap.

    The GPU reports it at its next wait, like a bad index. So the kernels that follow must be safe on any values.
    """
    _check_all(CHECK_RANGE, holds, message)


def require_now(holds: Tensor | bool, message: str) -> None:
    """`require` that waits for the GPU. It is for errors that PyTorch raises at once there, so programs catch them."""
    _check_all(REQUIRE, holds, message)
