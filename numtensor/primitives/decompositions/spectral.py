"""Eigenvalues and singular values, with their vectors.

**Repeated values.** A vector's derivative divides by the gaps between its value and the others. Where two values differ
by no more than rounding, that quotient is noise, so the rules make it NaN. Two things keep this NaN from gradients that
do exist. The values have a primitive of their own, whose rule needs no gaps. And a pair of vectors of which neither
counts, by the gradient's mask, is left out. A gradient that is merely 0 is not enough for that: in `v * w.log() @ v.mH`
at the identity the vectors' gradient is 0, and yet 0 / 0 is most of the answer.

**Phases.** A complex vector is fixed only up to a phase. The kernels choose the one that makes its leading entry
positive, and the rules turn each vector so that it stays so. Hence they are right for any function of the vectors.
"""

from __future__ import annotations

import math
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.factors import PREFERENCE
from numtensor.primitives.complex import conjugate, times_conjugate
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.decompositions.packed import (
    Decomposition,
    KnownValue,
    as_column,
    as_row,
    diagonal,
    is_diagonal,
    pack,
    rounding,
)
from numtensor.primitives.indexing import positions
from numtensor.primitives.linalg import matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import imag_part, real_part
from numtensor.primitives.solvers import adjoint, adjoint_times, constant_lu, inverse, times_adjoint
from numtensor.primitives.views import detach, expand, zeros


def _either(flags: Tensor) -> Tensor:
    return as_row(flags) | as_column(flags)


def _over(denominators: Tensor, is_left_out: Tensor | None) -> Tensor:
    if is_left_out is None:
        return 1 / denominators
    return where(is_left_out, 0, 1 / where(is_left_out, 1, denominators))


def _over_gaps(values: Tensor, moves: Tensor | None = None, counts: Tensor | None = None) -> Tensor:
    """1 / (values[j] - values[i]), with 0 on the diagonal and NaN at ties.

    In reverse mode, `moves` says which vectors have a gradient other than 0, and `counts` which are in its mask.
    """
    gaps = as_row(values) - as_column(values)
    is_tied = detach(gaps).abs() <= as_row(detach(values).abs().amax(-1, True)) * rounding(values)
    if moves is not None:
        is_tied = is_tied & _either(moves)  # otherwise 0 / gap is right, and 0 / 0 is NaN by itself
    is_left_out = is_diagonal(gaps) if counts is None else is_diagonal(gaps) | ~_either(counts)
    return _over(where(is_tied, math.nan, gaps), is_left_out)


def _column_dots(a: Tensor, b: Tensor) -> Tensor:
    """The diagonal of a.mH @ b."""
    return times_conjugate(b, a).sum(-2)


def _phase_weights(v: Tensor) -> Tensor:
    """W such that a change dv would turn the leading entries by the angles imag(W * dv).sum(-2)."""
    rows = positions(v._layout, v._layout.ndim - 2)
    weighted = detach(v).abs().square() * (PREFERENCE * v._layout.shape[-2] - rows)
    return _over(real_part(v), rows != weighted.argmax(-2, True))


def _turning_back(v: Tensor, dv: Tensor) -> Tensor:
    """The factor of each column by which dv must be corrected, so that the leading entries stay real."""
    return as_row((_phase_weights(v) * imag_part(dv)).sum(-2) * -1j)


def _through_phases(v: Tensor, dots: Tensor) -> Tensor:
    """The transpose of `_turning_back`. `dots` are those of each column that is turned with its gradient."""
    return _phase_weights(v) * as_row(imag_part(dots) * -1j)


class Spectrum(Decomposition):
    """The values, and then matrices of vectors. params: (whether it has the vectors,), as its rules need."""

    may_raise = True
    dependence = DependenceKind.SPECTRUM
    saves = ((OUT,),)

    def parts(self, packed: Tensor, a: Layout) -> list[Tensor]:
        """The values, and matrices whose columns are the vectors."""
        return self.unpacked(packed, a, (True,))

    def values_vjp(self, g: Tensor, packed: Tensor, a: Layout) -> Tensor:
        raise NotImplementedError

    def values_jvp(self, da: Tensor, packed: Tensor) -> Tensor:
        raise NotImplementedError

    def pulled_back(self, own: list[Tensor], grads: list[Tensor], moves: Tensor, counts: Tensor | None) -> Tensor:
        raise NotImplementedError

    def pushed_forward(self, own: list[Tensor], da: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values, mask: Tensor | None = None) -> Values:
        a = plan.operands[0]
        if not a.numel:
            return (zeros(a),)
        counts = None if mask is None else self._any_of_each_vector(expand(mask, g._layout.shape), a)
        moves = self._any_of_each_vector(g != 0, a)
        return (self.pulled_back(self.parts(saved[OUT], a), self.parts(g, a), moves, counts),)

    def _any_of_each_vector(self, flags: Tensor, a: Layout) -> Tensor:
        first, *others = (each.any(-2) for each in self.parts(flags, a)[1:])
        return first | others[0] if others else first

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        a = plan.operands[0]
        if not a.numel:
            return zeros(plan.layout)
        return pack(plan.layout, *self.pushed_forward(self.parts(out, a), tangents[0]))


class Eigh(Spectrum):
    """Of the Hermitian matrix with the operand's lower triangle. Its derivatives are along Hermitian directions."""

    def values_vjp(self, g: Tensor, packed: Tensor, a: Layout) -> Tensor:
        v = self.parts(packed, a)[1]
        return times_adjoint(v * as_row(g), v)

    def values_jvp(self, da: Tensor, packed: Tensor) -> Tensor:
        v = self.parts(packed, da._layout)[1]
        return real_part(_column_dots(v, matmul(da, v)))

    def pulled_back(self, own: list[Tensor], grads: list[Tensor], moves: Tensor, counts: Tensor | None) -> Tensor:
        values, v = own
        by_values, by_v = grads
        if v._layout.dtype.is_complex:
            by_v = by_v + _through_phases(v, _column_dots(v, by_v))
        inner = adjoint_times(v, by_v)
        mixing = (inner - adjoint(inner)) * 0.5 * _over_gaps(real_part(values), moves, counts)
        return matmul(v, times_adjoint(where(is_diagonal(mixing), as_row(real_part(by_values)), mixing), v))

    def pushed_forward(self, own: list[Tensor], da: Tensor) -> list[Tensor]:
        values, v = own
        inner = adjoint_times(v, matmul((da + adjoint(da)) * 0.5, v))
        dv = matmul(v, inner * _over_gaps(real_part(values)))
        if v._layout.dtype.is_complex:
            dv = dv + v * _turning_back(v, dv)
        return [real_part(diagonal(inner)), dv]


class Svd(Spectrum):
    """S, U and Vh of a matrix that is not wide. U has as many columns as the matrix.

    With P = U.mH @ da @ V, the Hermitian part of P turns U and V alike, and the rest turns them against each other.
    """

    def parts(self, packed: Tensor, a: Layout) -> list[Tensor]:
        values, u, vh = super().parts(packed, a)
        return [real_part(values), u, adjoint(vh)]

    def values_vjp(self, g: Tensor, packed: Tensor, a: Layout) -> Tensor:
        _, u, vh = self.unpacked(packed, a, (True,))
        return matmul(u * as_row(g), vh)

    def values_jvp(self, da: Tensor, packed: Tensor) -> Tensor:
        _, u, vh = self.unpacked(packed, da._layout, (True,))
        return real_part(_column_dots(u, times_adjoint(da, vh)))

    def _over_sums(self, values: Tensor, is_complex: bool, counts: Tensor | None = None) -> Tensor:
        sums = as_row(values) + as_column(values)
        is_left_out = None if counts is None else ~_either(counts)
        if not is_complex:  # the diagonal only turns phases
            is_left_out = is_diagonal(sums) if is_left_out is None else is_left_out | is_diagonal(sums)
        return _over(sums, is_left_out)

    def pulled_back(self, own: list[Tensor], grads: list[Tensor], moves: Tensor, counts: Tensor | None) -> Tensor:
        values, u, v = own
        by_values, by_u, by_v = grads
        is_complex = v._layout.dtype.is_complex
        if is_complex:
            by_v = by_v + _through_phases(v, _column_dots(u, by_u) + _column_dots(v, by_v))
        left = adjoint_times(u, by_u)
        right = adjoint_times(v, by_v)
        alike = left + right
        against = left - right
        mixing = (alike - adjoint(alike)) * _over_gaps(values, moves, counts)
        mixing = (mixing + (against - adjoint(against)) * self._over_sums(values, is_complex, counts)) * 0.5
        by_product = matmul(u, mixing) + u * as_row(by_values)  # the gradient of a @ V
        if u._layout.shape != v._layout.shape:
            by_product = by_product + (by_u - matmul(u, left)) * as_row(
                _over(values, None if counts is None else ~counts)
            )
        return times_adjoint(by_product, v)

    def pushed_forward(self, own: list[Tensor], da: Tensor) -> list[Tensor]:
        values, u, v = own
        is_complex = v._layout.dtype.is_complex
        moved = matmul(da, v)
        inner = adjoint_times(u, moved)
        alike = (inner + adjoint(inner)) * 0.5 * _over_gaps(values)
        against = (inner - adjoint(inner)) * 0.5 * self._over_sums(values, is_complex)
        du = matmul(u, alike + against)
        dv = matmul(v, alike - against)
        if u._layout.shape != v._layout.shape:
            du = du + (moved - matmul(u, inner)) / as_row(values)
        if is_complex:
            turns = _turning_back(v, dv)
            du = du + u * turns
            dv = dv + v * turns
        return [real_part(diagonal(inner)), du, adjoint(dv)]


class Eig(Spectrum):
    """Of any square matrix. The result is complex, and each vector has length 1."""

    def result(self, operands: Values, params: Any) -> Layout:
        packed = super().result(operands, params)
        return packed.dense(packed.dtype.to_complex())

    def _left_vectors(self, values: Tensor, v: Tensor) -> Tensor:
        """The rows of inv(v). They are NaN for a repeated value that lacks vectors, and so has no derivative."""
        left = inverse(v, constant_lu(v), checks=False)
        values = detach(values)
        gaps = (as_row(values) - as_column(values)).abs()
        # Rounding splits such a value by about its own square root, and leaves vectors that are as close to parallel.
        root = math.sqrt(rounding(v))
        is_repeated = ((gaps <= as_row(values.abs().amax(-1, True)) * root) & ~is_diagonal(gaps)).any(-1, True)
        is_defective = is_repeated & (detach(left).abs().amax(-1, True) > 0.1 / root)
        return left * where(is_defective, math.nan, real_part(values).new_ones(()))

    def values_vjp(self, g: Tensor, packed: Tensor, a: Layout) -> Tensor:
        values, v = self.parts(packed, a)
        return times_adjoint(adjoint(self._left_vectors(values, v)) * as_row(g), v)

    def values_jvp(self, da: Tensor, packed: Tensor) -> Tensor:
        values, v = self.parts(packed, da._layout)
        return (self._left_vectors(values, v).mT * matmul(cast(da, v._layout.dtype), v)).sum(-2)

    def pulled_back(self, own: list[Tensor], grads: list[Tensor], moves: Tensor, counts: Tensor | None) -> Tensor:
        values, v = own
        by_values, by_v = grads
        by_v = by_v + _through_phases(v, _column_dots(v, by_v))
        by_v = by_v - v * as_row(real_part(_column_dots(v, by_v)))  # the lengths stay 1
        mixing = adjoint_times(v, by_v) * conjugate(_over_gaps(values, moves, counts))
        mixing = where(is_diagonal(mixing), as_row(by_values), mixing)
        return adjoint_times(self._left_vectors(values, v), times_adjoint(mixing, v))

    def pushed_forward(self, own: list[Tensor], da: Tensor) -> list[Tensor]:
        values, v = own
        inner = matmul(self._left_vectors(values, v), matmul(cast(da, v._layout.dtype), v))
        dv = matmul(v, inner * _over_gaps(values))
        dv = dv - v * as_row(real_part(_column_dots(v, dv)))
        return [diagonal(inner), dv + v * _turning_back(v, dv)]


class SpectrumValues(KnownValue):
    """(a, its packed spectrum, the values). params: the Spectrum. Its rules skip those of the vectors."""

    saves = ((1,), (), ())

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        a = plan.operands[0]
        if not wanted[0]:
            return None, None, None
        return plan.params.values_vjp(g, saved[1], a) if a.numel else zeros(a), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        if tangents[0] is None or not plan.layout.numel:
            return zeros(plan.layout)
        return plan.params.values_jvp(tangents[0], args[1])


EIGH = Eigh("eigh")
SVD = Svd("svd")
EIG = Eig("eig")
SPECTRUM_VALUES = SpectrumValues("spectrum_values")


def _as_values(spectrum: Spectrum, found: Tensor) -> Tensor:
    return found if spectrum is EIG else real_part(found)


def constant_values(spectrum: Spectrum, a: Tensor) -> Tensor:
    """Without derivatives, which spares the work for the vectors."""
    found = apply1(spectrum, detach(a), (False,))
    values = _as_values(spectrum, found)
    return values if values is found else clone(values)


def decompose(spectrum: Spectrum, a: Tensor, has_derivatives: bool) -> list[Tensor]:
    """The values, which have memory of their own, and views of the other factors."""
    packed = apply1(spectrum, a, (True,))
    values, *vectors = spectrum.unpacked(packed, a._layout, (True,))
    values = _as_values(spectrum, values)
    if has_derivatives:
        return [SPECTRUM_VALUES(a, packed, detach(values), params=spectrum), *vectors]
    return [clone(values), *vectors]
