"""Linear systems, inverses, determinants and Cholesky factors, of stacks of matrices.

Several of these take a matrix together with its LU factors. The kernel reads only the factors, and derivatives go only
to the matrix. So one factorisation serves the result and its derivatives of all orders.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import OUT, Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.complex import conjugate, times_conjugate
from numtensor.primitives.linalg import MATMUL, diagonal_offsets, matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import SUM
from numtensor.primitives.retyping import imag_part, real_part
from numtensor.primitives.rule_helpers import all_batched
from numtensor.primitives.views import detach, move, reshape, swap


def adjoint(a: Tensor) -> Tensor:
    return swap(conjugate(a))


def adjoint_times(a: Tensor, b: Tensor) -> Tensor:
    """a.mH @ b, of stacks with one rank."""
    return apply2(MATMUL, a, b, (True, False))


def times_adjoint(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.mH, of stacks with one rank."""
    return apply2(MATMUL, a, b, (False, True))


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with the diagonal halved."""
    offsets = diagonal_offsets(x._layout)
    return where(offsets < 0, x, where(offsets == 0, x * 0.5, 0))


def for_each_matrix(numbers: Tensor) -> Tensor:
    return reshape(numbers, (*numbers._layout.shape, 1, 1))


def _total(x: Tensor) -> Tensor:
    ndim = x._layout.ndim
    return apply1(SUM, x, ((ndim - 2, ndim - 1), False))


def as_more_columns(solver: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """For one matrix that serves all of the first dim of `b`: those right-hand sides stand side by side."""
    size, *rows, columns = b._layout.shape
    solved = solver(reshape(move(b, 0, len(rows)), (*rows, size * columns)))
    return move(reshape(solved, (*rows, size, columns)), len(rows), 0)


class MatrixPrimitive(Primitive):
    """Its first operand is a stack of matrices, and all others and the result have the same leading dims.

    params: a tuple of options for the kernel, or None. The result is like the operand at `like`.
    """

    dependence = DependenceKind.PER_MATRIX
    like = 0

    def __init__(self, name: str, routine: str | None = None) -> None:
        super().__init__(name)
        self.routine = routine or name

    def layout(self, operands: Values, params: Any) -> Layout:
        leading = operands[0].shape[:-2]
        if operands[0].ndim < 2 or any(each.shape[: len(leading)] != leading for each in operands):
            raise RuntimeError(f"{self.name}: expected stacks of matrices that fit, got {list(operands)}")
        return self.result(operands, params)

    def result(self, operands: Values, params: Any) -> Layout:
        return operands[self.like].resized(operands[self.like].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        return backend.linalg.linalg(self.routine, out, operands, params or ())

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply(self, *all_batched(args, batched, size), params=plan.params)


class ConstantLu(MatrixPrimitive):
    """The packed LU factors and pivots of a square matrix, as `decompositions.triangular` has them with derivatives."""

    differentiable = False

    def result(self, operands: Values, params: Any) -> Layout:
        *leading, rows, columns = operands[0].shape
        return operands[0].resized((*leading, (rows + 1) * columns))


class System(NamedTuple):
    is_transposed: bool = False
    checks: bool = True  # or else the solution of a singular system is NaN


class Solve(MatrixPrimitive):
    """(a, b, factors): x such that a @ x = b. params: a System."""

    may_raise = True
    dependence = DependenceKind.SOLVE
    saves = ((0, 2, OUT), (0, 2), ())
    like = 1

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        is_transposed, checks = plan.params
        by_b = conjugate(self(saved[0], conjugate(g), saved[2], params=System(not is_transposed, checks)))
        by_a = wanted[0] and times_adjoint(-by_b, saved[OUT])
        return swap(by_a) if wanted[0] and is_transposed else by_a, by_b, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        da, db, _ = tangents
        if da is not None:
            moved = matmul(swap(da) if plan.params.is_transposed else da, out)
            db = -moved if db is None else db - moved
        return self(args[0], db, args[2], params=plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if batched[0] or batched[2]:
            return super().batch(plan, args, batched, size)
        return as_more_columns(lambda sides: self(args[0], sides, args[2], params=plan.params), args[1])


class Inverse(MatrixPrimitive):
    """(a, factors). params: (whether it raises for a singular matrix,)."""

    may_raise = True
    saves = ((OUT,), ())

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return adjoint_times(saved[OUT], times_adjoint(-g, saved[OUT])), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return matmul(out, matmul(-tangents[0], out))


class Triangle(NamedTuple):
    """The part of a matrix that is read. With `unit`, the diagonal counts as ones."""

    upper: bool
    unit: bool = False

    def transposed(self) -> Triangle:
        return self._replace(upper=not self.upper)

    def of(self, x: Tensor) -> Tensor:
        offsets = diagonal_offsets(x._layout)
        return where(offsets >= int(self.unit) if self.upper else offsets <= -int(self.unit), x, 0)


class SolveTriangular(MatrixPrimitive):
    """(a, b), by substitution, so an unknown depends only on the equations before it. params: a Triangle."""

    may_raise = True
    dependence = DependenceKind.SOLVE
    saves = ((0, OUT), (0,))
    like = 1

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Triangle) -> Run:
        return backend.triangular.substitute(out, operands[0], operands[1], *params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_b = substitute_adjoint(saved[0], g, plan.params)
        return wanted[0] and plan.params.of(times_adjoint(-by_b, saved[OUT])), by_b

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        da, db = tangents
        if da is not None:
            moved = matmul(plan.params.of(da), out)
            db = -moved if db is None else db - moved
        return substitute(args[0], db, plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if batched[0]:
            return super().batch(plan, args, batched, size)
        return as_more_columns(lambda sides: substitute(args[0], sides, plan.params), args[1])


class Cholesky(MatrixPrimitive):
    """The lower factor. Its derivatives are those along Hermitian directions. params: (whether it may raise,)."""

    may_raise = True
    saves = ((OUT,),)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        factor = saved[OUT]
        inner = substitute_adjoint(factor, lower_half(adjoint_times(factor, g)), LOWER)
        half = substitute_adjoint(factor, adjoint(inner), LOWER)
        return ((half + adjoint(half)) * 0.5,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        da = (tangents[0] + adjoint(tangents[0])) * 0.5
        inner = adjoint(substitute(out, adjoint(substitute(out, da, LOWER)), LOWER))
        return matmul(out, lower_half(inner))


class Det(MatrixPrimitive):
    """(a, factors)"""

    saves: Sequence[Sequence[int]] = ((0, 1), ())

    def result(self, operands: Values, params: None) -> Layout:
        return operands[0].resized(operands[0].shape[:-2])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return times_conjugate(for_each_matrix(g), cofactors(saved[0], saved[1])), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return _total(tangents[0] * cofactors(*args))


class LogAbsDet(Det):
    """The real part of log(det(a)), whose differential is trace(inv(a) @ da)."""

    def result(self, operands: Values, params: None) -> Layout:
        return operands[0].resized(operands[0].shape[:-2], operands[0].dtype.to_real())

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return times_conjugate(for_each_matrix(g), swap(inverse(saved[0], saved[1]))), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return real_part(_total(tangents[0] * swap(inverse(*args))))


class DetPhase(Det):
    """det(a) / |det(a)| of a complex matrix. It turns by the imaginary part of the same differential."""

    saves = ((0, 1, OUT), ())

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        turn = imag_part(times_conjugate(g, saved[OUT])) * 1j
        return times_conjugate(for_each_matrix(turn), swap(inverse(saved[0], saved[1]))), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return imag_part(_total(tangents[0] * swap(inverse(*args)))) * 1j * out


class DetSign(Det):
    differentiable = False


class Cofactors(MatrixPrimitive):
    """(a, det(a), inv(a)): the determinant's slopes, also where there is no inverse. The last two are constants.

    Its own Jacobian is a Hessian, so one rule serves both modes.
    """

    saves = ((0,), (), ())

    def _along(self, a: Tensor, direction: Tensor) -> Tensor:
        """A cofactor is linear in each row but its own, so the rows take the direction in turn. It inverts nothing."""
        shape = a._layout.shape
        turn = reshape(diagonal_offsets(a._layout) == 0, (*shape[-2:], 1))
        stacked = (*shape[:-2], 1, *shape[-2:])
        mixed = where(turn, reshape(direction, stacked), reshape(a, stacked))
        return apply1(SUM, where(turn, 0, cofactors(mixed, constant_lu(mixed))), ((len(shape) - 2,), False))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return conjugate(self._along(saved[0], conjugate(g))), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return self._along(args[0], tangents[0])


CONSTANT_LU = ConstantLu("constant_lu", "lu")
SOLVE = Solve("solve")
INVERSE = Inverse("inverse")
SOLVE_TRIANGULAR = SolveTriangular("solve_triangular")
CHOLESKY = Cholesky("cholesky")
DET = Det("det")
LOG_ABS_DET = LogAbsDet("log_abs_det")
DET_PHASE = DetPhase("det_phase", "det_sign")
DET_SIGN = DetSign("det_sign")
COFACTORS = Cofactors("cofactors")
UPPER = Triangle(upper=True)
LOWER = Triangle(upper=False)


def constant_lu(a: Tensor) -> Tensor:
    return apply1(CONSTANT_LU, a, (True, False))


def inverse(a: Tensor, factors: Tensor, checks: bool = True) -> Tensor:
    return apply2(INVERSE, a, factors, (checks,))


def cofactors(a: Tensor, factors: Tensor) -> Tensor:
    fixed = detach(a)
    return COFACTORS(a, apply2(DET, fixed, factors), inverse(fixed, factors, checks=False))


def substitute(a: Tensor, b: Tensor, triangle: Triangle) -> Tensor:
    return apply2(SOLVE_TRIANGULAR, a, b, triangle)


def substitute_adjoint(a: Tensor, b: Tensor, triangle: Triangle) -> Tensor:
    """x such that a.mH @ x = b. `triangle` is that of a."""
    return conjugate(substitute(swap(a), conjugate(b), triangle.transposed()))


def with_nan_pivots(a: Tensor, is_lost: Tensor) -> Tensor:
    """For `substitute`, which then gives NaN for a singular system, where it would raise."""
    return where(is_lost & (diagonal_offsets(a._layout) == 0), math.nan, a)
