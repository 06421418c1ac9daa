"""Reductions, scans and orderings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import OUT, LinearPrimitive, Plan, Primitive, ShortCut, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.complex import conjugate, times_conjugate
from numtensor.primitives.copies import cast
from numtensor.primitives.pointwise import where
from numtensor.primitives.rule_helpers import all_batched, is_final_pass, not_for_complex
from numtensor.primitives.shape import flip, shift_along
from numtensor.primitives.views import dims_in_batch, expand, reshape


def _with_kept_dims(plan: Plan, reduced: Tensor) -> Tensor:
    """A tensor in the shape of a reduction's result, ready to broadcast over its operand."""
    dims, keepdim = plan.params
    if keepdim or not dims or dims[-1] == len(dims) - 1:  # leading dims broadcast by themselves
        return reduced
    return reshape(reduced, tuple([1 if dim in dims else size for dim, size in enumerate(plan.operands[0].shape)]))


def with_order(primitive: Primitive, x: Layout) -> Layout:
    if x.dtype.is_complex:
        raise not_for_complex(primitive.name)
    return x


class Reduction(Primitive):
    """params: the sorted dims, and keepdim. Integers and bools give int64."""

    widens_integers = True

    def layout(self, operands: Values, params: tuple[Ints, bool]) -> Layout:
        (x,) = operands
        dims, keepdim = params
        shape = [1 if dim in dims else size for dim, size in enumerate(x.shape) if keepdim or dim not in dims]
        return x.resized(shape, dtypes.int64 if self.widens_integers and x.dtype.is_exact else x.dtype)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Ints, bool]) -> Run:
        return backend.reduce.reduce(self.name, out, operands[0], params[0])

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], (dims_in_batch(plan.params[0]), plan.params[1]))


class Sum(Reduction, LinearPrimitive):
    dependence = DependenceKind.SUM
    layer_role = LayerRole.PART

    def takes_halves(self, params: Any) -> bool:
        return True

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Ints, bool]) -> Run:
        out, x = (each.in_parts(each.dtype.to_real()) for each in (out, *operands))  # the two parts add up apart
        return super().kernel(backend, out, [x], params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (expand(_with_kept_dims(plan, g), plan.operands[0].shape),)


class Mean(Sum):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        count = math.prod(plan.operands[0].shape[dim] for dim in plan.params[0])
        return super().vjp(plan, g / (count or 1), saved, wanted)


class Extreme(Reduction):
    """amax and amin. Ties share the gradient evenly."""

    dependence = DependenceKind.LINEAR  # its rule only moves and shares the gradient
    widens_integers = False
    saves = ((0, OUT),)
    drops = True

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: tuple[Ints, bool]) -> Layout:
        shape = with_order(self, operands[0]).shape
        if operands[0].dtype is not dtypes.bool and any(not shape[dim] for dim in params[0]):
            raise IndexError(f"{self.name}: cannot reduce the empty dims among {list(params[0])} of {list(shape)}")
        return super().layout(operands, params)

    def _hits(self, plan: Plan, x: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        hits = (x == _with_kept_dims(plan, out)) | (x != x)
        return hits, cast(apply1(SUM, hits, (plan.params[0], True)), x._layout.dtype.compute)

    # `where`, since multiplying by 0 would let an infinite gradient leak to the other elements as NaN.
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        hits, count = self._hits(plan, saved[0], saved[OUT])
        return (where(hits, _with_kept_dims(plan, g) / count, 0),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        hits, count = self._hits(plan, args[0], out)
        return apply1(SUM, where(hits, tangents[0] / count, 0), plan.params)


class Prod(Reduction):
    """Over one dim. The derivative is the product of the others, formed without dividing, so zeros are safe."""

    dependence = DependenceKind.REDUCTION
    saves = ((0,),)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Ints, bool]) -> Run:
        if not out.dtype.is_complex:
            return super().kernel(backend, out, operands, params)
        (x,), (dim,) = operands, params[0]
        if not x.shape[dim]:
            fill = backend.copy.copy(out, None)
            return lambda target, _: fill(target, 1)
        # A reduction's totals have 8 bytes. So this is a running product, whose values all go to one place.
        kept = x.resized(1 if each == dim else size for each, size in enumerate(x.shape))
        return backend.rows.scan("prod", x.restrided(x.shape, kept.broadcast_strides(x.shape)), x, dim)

    def _others(self, x: Tensor, dim: int) -> Tensor:
        return _product_before(x, dim) * flip(_product_before(flip(x, (dim,)), dim), (dim,))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if _has_backward_kernel(g):
            return (apply2(PROD_BACKWARD, g, saved[0], *plan.params[0]),)
        return (times_conjugate(_with_kept_dims(plan, g), self._others(saved[0], *plan.params[0])),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply1(SUM, tangents[0] * self._others(args[0], *plan.params[0]), plan.params)


class ProductBackward(ShortCut):
    """(g, x), and for `cumprod` its result: the gradient in one kernel, without rules. params: the dim."""

    differentiable = False

    def layout(self, operands: Values, params: int) -> Layout:
        return operands[1].resized(operands[1].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.products.planners(out.dtype).backward(self.name.removesuffix("_backward"), out, operands, params)


def _has_backward_kernel(g: Tensor) -> bool:
    return is_final_pass() and g._layout.dtype in backend_of(g).products.dtypes


def _product_before(x: Tensor, dim: int) -> Tensor:
    return shift_along(apply1(CUMPROD, x, dim), dim, 1, 1)


class AlongDim(Primitive):
    """params: the dim."""

    def layout(self, operands: Values, params: int) -> Layout:
        if any((each.shape, each.dtype) != (operands[0].shape, operands[0].dtype) for each in operands):
            raise RuntimeError(f"{self.name}: operands {list(operands)} differ")
        return operands[0].resized(operands[0].shape)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return self(*all_batched(args, batched, size), params=plan.params + 1)


class Scan(AlongDim):
    """The running sum or product."""

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.rows.scan(self.name.removeprefix("cum"), out, operands[0], params)


class Cumsum(Scan, LinearPrimitive):
    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        out, x = (each.in_parts(each.dtype.to_real()) for each in (out, *operands))  # the two parts add up apart
        return super().kernel(backend, out, [x], params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        dims = (plan.params,)
        return (flip(apply1(self, flip(g, dims), plan.params), dims),)


class Cumprod(Scan):
    """Its rules divide by nothing, so zeros are safe."""

    dependence = DependenceKind.SCAN
    saves = ((0, OUT),)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if _has_backward_kernel(g):
            return (CUMPROD_BACKWARD(g, saved[0], saved[OUT], params=plan.params),)
        before = shift_along(saved[OUT], plan.params, 1, 1)
        return (times_conjugate(recur_backwards(saved[0], g, plan.params), before),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply2(RECURRENCE, args[0], tangents[0] * shift_along(out, plan.params, 1, 1), plan.params)


class Recurrence(AlongDim):
    """(a, b): y[i] = a[i] * y[i - 1] + b[i]. Its derivatives are recurrences too, and so are cumprod's."""

    dependence = DependenceKind.SCAN
    saves = ((0, OUT), (0,))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.rows.recurrence(out, operands[0], operands[1], params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_terms = recur_backwards(saved[0], g, plan.params)
        return wanted[0] and times_conjugate(by_terms, shift_along(saved[OUT], plan.params, 1, 0)), by_terms

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        by_factors, terms = tangents
        if by_factors is not None:
            carried = by_factors * shift_along(out, plan.params, 1, 0)
            terms = carried if terms is None else terms + carried
        return apply2(self, args[0], terms, plan.params)


def recur_backwards(factors: Tensor, terms: Tensor, dim: int) -> Tensor:
    """y[i] = conj(factors[i + 1]) * y[i + 1] + terms[i]"""
    later = shift_along(flip(conjugate(factors), (dim,)), dim, 1, 0)
    return flip(apply2(RECURRENCE, later, flip(terms, (dim,)), dim), (dim,))


class ArgExtreme(AlongDim):
    """The first place of the extreme, with the dim kept."""

    differentiable = False

    def layout(self, operands: Values, params: int) -> Layout:
        shape = with_order(self, operands[0]).shape
        if not shape[params]:
            raise IndexError(f"{self.name}: dim {params} of shape {list(shape)} is empty, so it has no extreme")
        return operands[0].resized((*shape[:params], 1, *shape[params + 1 :]), dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.rows.arg_extreme(self.name, out, operands[0], params)


class Argsort(Primitive):
    """Stable. params: the dim, and whether descending."""

    differentiable = False

    def layout(self, operands: Values, params: tuple[int, bool]) -> Layout:
        return with_order(self, operands[0]).resized(operands[0].shape, dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, bool]) -> Run:
        return backend.rows.argsort(out, operands[0], *params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], (plan.params[0] + 1, *plan.params[1:]))


class ArgsortUniform(Argsort):
    """The same ascending order, of uniform draws from [0, 1). A back end may count on their even spread."""

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, bool]) -> Run:
        (draws,) = operands
        if draws.dtype not in backend.shuffles.dtypes:
            return super().kernel(backend, out, operands, params)
        return backend.shuffles.planners(draws.dtype).argsort_uniform(out, draws, params[0])


class Top(Argsort):
    """The start of `argsort`. params: the dim, whether descending, and how many."""

    def layout(self, operands: Values, params: Any) -> Layout:
        shape = with_order(self, operands[0]).shape
        dim, _, count = params
        if count > shape[dim]:
            raise RuntimeError(f"top: dim {dim} of shape {list(shape)} has fewer than {count} elements")
        return operands[0].resized((*shape[:dim], count, *shape[dim + 1 :]), dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        dim, descending, _ = params
        return backend.top.planners(operands[0].dtype).top(out, operands[0], dim, descending)


SUM = Sum("sum")
MEAN = Mean("mean")
PROD = Prod("prod")
AMAX = Extreme("amax")
AMIN = Extreme("amin")
CUMSUM = Cumsum("cumsum")
CUMPROD = Cumprod("cumprod")
PROD_BACKWARD = ProductBackward("prod_backward")
CUMPROD_BACKWARD = ProductBackward("cumprod_backward")
RECURRENCE = Recurrence("recurrence")
ARGMAX = ArgExtreme("argmax")
ARGMIN = ArgExtreme("argmin")
ARGSORT = Argsort("argsort")
ARGSORT_UNIFORM = ArgsortUniform("argsort_uniform")
TOP = Top("top")


def sum_to(x: Tensor, shape: Ints) -> Tensor:
    """Undo broadcasting."""
    own = x._layout.shape
    lead = len(own) - len(shape)
    if own[lead:] == shape:
        return apply1(SUM, x, (tuple(range(lead)), False)) if lead else x
    dims = tuple([dim for dim, size in enumerate(own) if dim < lead or size != shape[dim - lead]])
    return reshape(apply1(SUM, x, (dims, True)), shape)
