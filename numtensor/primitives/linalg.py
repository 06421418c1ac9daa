"""Products and factorisations of stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout, broadcast_shapes
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import observed
from numtensor.core.primitive import OUT, Plan, Primitive, Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import cast
from numtensor.primitives.families.bilinear import BilinearPrimitive
from numtensor.primitives.indexing import positions
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import SUM
from numtensor.primitives.rule_helpers import all_batched
from numtensor.primitives.views import expand, permute, reshape, swap

Transposes = tuple[bool, bool] | None


def _as_read(operands: Values, params: Transposes) -> list[Layout]:
    """The layouts, with the last two dims exchanged in those that are read transposed."""
    return [
        x.restrided((*x.shape[:-2], *x.shape[:-3:-1]), (*x.strides[:-2], *x.strides[:-3:-1])) if is_transposed else x
        for x, is_transposed in zip(operands, params or (False, False))
    ]


def _own_handle(x: Tensor) -> Tensor:
    """The same value and history, which a later `x.data = ...` leaves alone, as it would a transposed view."""
    return shallow_copy(x, x._node) if x._level is None and state.level is None and not observed else x


class Matmul(BilinearPrimitive):
    """(..., m, k) by (..., k, n), of one rank and dtype. Leading dims broadcast.

    params: None, or for each operand whether it is read transposed. That spares a gradient two views and their nodes.
    A complex operand is then also conjugated, which is just what the gradients `g @ b.mH` and `a.mH @ g` need.
    """

    dependence = DependenceKind.MATRIX_PRODUCT
    layer_role = LayerRole.LAYER

    def takes_halves(self, params: Transposes) -> bool:
        return True

    def layout(self, operands: Values, params: Transposes) -> Layout:
        a, b = _as_read(operands, params)
        if a.ndim != b.ndim or a.shape[-1] != b.shape[-2] or a.dtype is not b.dtype:
            raise RuntimeError(f"matmul: cannot multiply {a} by {b}; the inner sizes and the dtypes must match")
        return a.resized((*broadcast_shapes("matmul", (a.shape[:-2], b.shape[:-2])), a.shape[-2], b.shape[-1]))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Transposes) -> Run:
        a, b = _as_read(operands, params)
        return backend.matmul.matmul(out, a, b, params if params and out.dtype.is_complex else (False, False))

    def transpose_first(self, plan: Plan, g: Tensor, b: Tensor) -> Tensor:
        if state.grad_enabled:
            b = _own_handle(b)
        if plan.params is None:
            return apply2(self, g, b, (False, True))
        transposes_a, transposes_b = plan.params
        if transposes_a:
            return apply2(self, b, g, (transposes_b, True))
        return apply2(self, g, b, (False, not transposes_b))

    def transpose_second(self, plan: Plan, g: Tensor, a: Tensor) -> Tensor:
        if state.grad_enabled:
            a = _own_handle(a)
        if plan.params is None:
            return apply2(self, a, g, (True, False))
        transposes_a, transposes_b = plan.params
        if transposes_b:
            return apply2(self, g, a, (True, transposes_a))
        return apply2(self, a, g, (not transposes_a, False))

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if all(batched):
            return apply2(self, args[0], args[1], plan.params)
        pairs = zip(args, plan.params or (False, False))
        return matmul(*[conjugate(swap(x)) if is_transposed else x for x, is_transposed in pairs])


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """For any ranks from 2. A stack times one matrix becomes one product, and so does its gradient."""
    left = a._layout.shape
    right = b._layout.shape
    if len(left) == len(right):
        return apply2(MATMUL, a, b)
    if len(right) == 2:
        return reshape(apply2(MATMUL, reshape(a, (math.prod(left[:-1]), left[-1])), b), (*left[:-1], right[1]))
    if len(left) == 2 and right[-1] == 1:
        return swap(matmul(swap(b), swap(a)))
    rank = max(len(left), len(right))
    return apply2(MATMUL, *(reshape(x, (1,) * (rank - x._layout.ndim) + x._layout.shape) for x in (a, b)))


class Factorisation(Primitive):
    """Takes square float matrices, and any right-hand sides, with the same leading dims."""

    dependence = DependenceKind.PER_MATRIX

    def layout(self, operands: Values, params: Any) -> Layout:
        a, last = operands[0], operands[-1]
        if a.shape[-1] != a.shape[-2] or (a.shape[:-1], a.dtype) != (last.shape[:-1], last.dtype):
            raise RuntimeError(f"linalg.{self.name}: expected square matrices that fit, got {list(operands)}")
        return last.resized(last.shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        return backend.linalg.linalg(self.name, out, operands)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params)


class Solve(Factorisation):
    """(a, b): x such that a @ x = b."""

    may_raise = True
    dependence = DependenceKind.SOLVE
    saves = ((0, OUT), (0,))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_b = solve(swap(saved[0]), g)
        return wanted[0] and -matmul(by_b, swap(saved[OUT])), by_b

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        da, db = tangents
        if da is not None:
            db = -matmul(da, out) if db is None else db - matmul(da, out)
        return solve(args[0], db)


class Triangle(NamedTuple):
    """The part of a matrix that is read. With `unit`, the diagonal counts as ones."""

    upper: bool
    unit: bool = False

    def transposed(self) -> Triangle:
        return self._replace(upper=not self.upper)

    def of(self, x: Tensor) -> Tensor:
        offsets = diagonal_offsets(x._layout)
        return where(offsets >= int(self.unit) if self.upper else offsets <= -int(self.unit), x, 0)


class SolveTriangular(Factorisation):
    """By substitution, so an unknown depends only on the equations before it. params: a Triangle."""

    may_raise = True
    dependence = DependenceKind.SOLVE
    saves = ((0, OUT), (0,))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Triangle) -> Run:
        return backend.triangular.substitute(out, operands[0], operands[1], *params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_b = substitute(swap(saved[0]), g, plan.params.transposed())
        return wanted[0] and plan.params.of(matmul(-by_b, swap(saved[OUT]))), by_b

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        da, db = tangents
        if da is not None:
            moved = matmul(plan.params.of(da), out)
            db = -moved if db is None else db - moved
        return substitute(args[0], db, plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if batched[0]:
            return super().batch(plan, args, batched, size)
        # With one matrix for all, the samples are more right-hand sides.
        (*rows, columns) = plan.layout.shape
        last = plan.layout.ndim
        sides = reshape(permute(args[1], (*range(1, last), 0, last)), (*rows, size * columns))
        solved = reshape(substitute(args[0], sides, plan.params), (*rows, size, columns))
        return permute(solved, (last - 1, *range(last - 1), last))


class Cholesky(Factorisation):
    """The lower factor. Its derivatives are those along symmetric directions."""

    may_raise = True
    saves = ((OUT,),)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        upper = swap(saved[OUT])
        half = substitute(upper, swap(substitute(upper, _lower_half(matmul(upper, g)), UPPER)), UPPER)
        return ((half + swap(half)) * 0.5,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        symmetric = (tangents[0] + swap(tangents[0])) * 0.5
        return matmul(out, _lower_half(substitute(out, swap(substitute(out, symmetric, LOWER)), LOWER)))


class LogAbsDet(Factorisation):
    saves = ((0,),)

    def layout(self, operands: Values, params: None) -> Layout:
        square = super().layout(operands, params)
        return square.resized(square.shape[:-2])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (reshape(g, (*g._layout.shape, 1, 1)) * inverse(swap(saved[0])),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        ndim = plan.operands[0].ndim
        return apply1(SUM, tangents[0] * inverse(swap(args[0])), ((ndim - 2, ndim - 1), False))


class Det(LogAbsDet):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (reshape(g, (*g._layout.shape, 1, 1)) * apply1(COFACTORS, saved[0]),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        ndim = plan.operands[0].ndim
        return apply1(SUM, tangents[0] * apply1(COFACTORS, args[0]), ((ndim - 2, ndim - 1), False))


class Cofactors(Factorisation):
    """The determinant's gradient. Its own Jacobian is a Hessian, so one rule serves both modes."""

    saves = ((0,),)

    def _along(self, a: Tensor, direction: Tensor) -> Tensor:
        """A cofactor is linear in each row but its own, so the rows take the direction in turn. It inverts nothing."""
        shape = a._layout.shape
        turn = reshape(diagonal_offsets(a._layout) == 0, (*shape[-2:], 1))
        stacked = (*shape[:-2], 1, *shape[-2:])
        terms = apply1(self, where(turn, reshape(direction, stacked), reshape(a, stacked)))
        return apply1(SUM, where(turn, 0, terms), ((len(shape) - 2,), False))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (self._along(saved[0], g),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return self._along(args[0], tangents[0])


class DetSign(LogAbsDet):
    differentiable = False


MATMUL = Matmul("matmul")
SOLVE = Solve("solve")
CHOLESKY = Cholesky("cholesky")
SOLVE_TRIANGULAR = SolveTriangular("solve_triangular")
UPPER = Triangle(upper=True)
LOWER = Triangle(upper=False)
LOG_ABS_DET = LogAbsDet("log_abs_det")
DET_SIGN = DetSign("det_sign")
DET = Det("det")
COFACTORS = Cofactors("cofactors")


def diagonal_offsets(like: Layout) -> Tensor:
    """Column minus row, for each element of a matrix."""
    return positions(like, like.ndim - 1) - positions(like, like.ndim - 2)


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with the diagonal halved."""
    offsets = diagonal_offsets(x._layout)
    return where(offsets < 0, x, where(offsets == 0, x * 0.5, 0))


def solve(a: Tensor, b: Tensor) -> Tensor:
    return apply2(SOLVE, a, b)


def substitute(a: Tensor, b: Tensor, triangle: Triangle) -> Tensor:
    return apply2(SOLVE_TRIANGULAR, a, b, triangle)


def inverse(a: Tensor) -> Tensor:
    layout = a._layout
    return solve(a, expand(cast(diagonal_offsets(layout) == 0, layout.dtype), layout.shape))
