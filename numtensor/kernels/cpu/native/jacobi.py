"""Eigenvalues and singular values of many small matrices at once, by Jacobi's rotations. See `lanes`.

Jacobi's method suits lanes: every matrix takes the same pairs of columns in the same order, and all need about as many
sweeps. It is also at least as accurate as the QR algorithm. Each kernel's option says whether vectors are wanted.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numtensor.kernels.cpu.native.lanes import Group, Matrix, Stack, over_groups, power_of_two
from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.values import Value, Variable
from numtensor.kernels.planning.factors import PREFERENCE

MOST_SWEEPS = 60  # ten are usual. Columns that must become exactly 0 take up to thirty.


class Rotation:
    """The one that makes the Hermitian [[first, coupling], [conj(coupling), second]] diagonal, where it `is_needed`."""

    def __init__(self, first: Value, second: Value, coupling: Any, is_needed: Value) -> None:
        half_gap = (second - first) * 0.5
        scale = 1.0 / half_gap.size().maximum(coupling.size())  # so that no square leaves the range
        along = half_gap * scale
        across = coupling * scale
        radius = (along.squared() + across.squared()).sqrt()
        tangent = is_needed.select(across / (along + (along < 0.0).select(-radius, radius)), 0.0)
        secant = (1.0 + tangent.squared()).sqrt()
        self.shift = (tangent.conj() * coupling).real  # by which `first` falls and `second` rises
        self.sine = tangent / secant
        self.half_tangent = tangent / (1.0 + secant)

    def of(self, x: Any, y: Any) -> tuple[Any, Any]:
        """As small corrections. A rounded cosine would lengthen the columns a little with each small rotation."""
        return (
            x - self.sine.conj() * (y + self.half_tangent * x),
            y + self.sine * (x - self.half_tangent.conj() * y),
        )

    def turn_columns(self, a: Matrix, p: Value, q: Value, rows: Value) -> None:
        for i in rows.code.range(rows):
            a[i, p], a[i, q] = self.of(a[i, p], a[i, q])


def _sweeps(group: Group, n: Value, turned: Variable) -> Iterator[tuple[Value, Value]]:
    """All pairs of columns, again and again until a sweep leaves `turned` at 0."""
    code = group.code
    turned.value = 1.0
    for _ in code.range(MOST_SWEEPS):
        with code.when((turned.value > 0.0).anywhere()):
            turned.value = 0.0
            for p in code.range(n):
                for q in code.range(p + 1, n):
                    yield p, q
    group.give_up(turned.value > 0.0)


def _load_scaled(group: Group, a: Matrix, source: Stack, is_hermitian: bool) -> tuple[Value, float]:
    """Loads a / unit * boost, for two powers of two, whose product might not be a float. It returns them.

    The largest element then lies as high as sums of squares allow, which leaves the most room for small ones. Of a
    Hermitian matrix it reads the lower triangle, and keeps the upper one.
    """
    code = group.code
    largest = Variable(code.real(group.limits.tiny))
    for j in code.range(group.columns):
        for i in code.range(j if is_hermitian else 0, group.rows):
            element = source[i, j]
            group.give_up(~(element.size() < float("inf")))
            largest.value = largest.value.maximum(element.size())
            a[(j, i) if is_hermitian else (i, j)] = element.conj() if is_hermitian else element
    unit = power_of_two(largest.value)
    boost = 2.0 ** (group.limits.maxexp // 2 - 12)
    # The two factors are applied in the order that neither overflows nor loses small elements.
    is_large = unit > 1.0
    first = is_large.select(boost / unit, 1.0 / unit)
    second = is_large.select(1.0, boost)
    for j in code.range(group.columns):
        for i in code.range(j + 1 if is_hermitian else group.rows):
            a[i, j] = a[i, j] * first * second
    return unit, boost


def _unscaled(value: Value, unit: Value, boost: float) -> Value:
    return (unit > 1.0).select(value * (unit / boost), value / boost * unit)


def _set_identity(code: Code, a: Matrix, rows: Value, columns: Value) -> None:
    for j in code.range(columns):
        for i in code.range(rows):
            a[i, j] = code.real(i).equals(code.real(j)).select(1.0, 0.0)


def _sort(group: Group, values: Matrix, is_descending: bool, *companions: tuple[Matrix, Value]) -> None:
    """Sorts the values, and with them the columns of each (matrix, count of rows)."""
    code = group.code
    for p in code.range(group.columns):
        for q in code.range(p + 1, group.columns):
            is_reversed = values[p] < values[q] if is_descending else values[q] < values[p]
            with code.when(is_reversed.anywhere()):
                values.exchange(is_reversed, p, q)
                for matrix, rows in companions:
                    for i in code.range(rows):
                        matrix.exchange(is_reversed, (i, p), (i, q))


def _orient(group: Group, v: Matrix, j: Value) -> Any:
    """Turns a column so that its leading entry (see `planning.factors`) is positive. It returns the factor."""
    code = group.code
    n = group.columns
    best = Variable(code.real(0.0))
    row = Variable(code.real(0.0))
    leading = Variable(v[0, j])
    for i in code.range(n):
        weighted = v[i, j].squared() * code.real(n * PREFERENCE - i)
        is_better = weighted > best.value
        best.value = best.value.maximum(weighted)
        row.value = is_better.select(code.real(i), row.value)
        leading.value = is_better.select(v[i, j], leading.value)
    modulus = leading.value.squared().sqrt()
    phase = leading.value.conj() / modulus
    for i in code.range(n):
        v[i, j] = row.value.equals(code.real(i)).select(modulus, v[i, j] * phase)
    return phase


def _eigh(group: Group) -> None:
    """Stacks: the matrix, its eigenvalues and its eigenvectors."""
    code = group.code
    source, eigenvalues, eigenvectors = (Stack(group, position) for position in range(3))
    n = group.rows
    vector_rows = n * group.option
    a = Matrix(group, n, n)
    v = Matrix(group, n, n)
    values = Matrix(group, n, 1, is_real=True)
    unit, boost = _load_scaled(group, a, source, is_hermitian=True)
    _set_identity(code, v, vector_rows, n)
    for j in code.range(n):
        values[j] = a[j, j].real
    turned = Variable(code.real(0.0))
    for p, q in _sweeps(group, n, turned):
        # Measured by its own two diagonal elements, so that small eigenvalues keep their digits.
        negligible = (values[p] * values[q]).size() * float(group.limits.eps / 2) ** 2
        is_needed = a[p, q].squared() > negligible.maximum(float(group.limits.tiny))
        with code.when(is_needed.anywhere()):
            turned.value = 1.0
            rotation = Rotation(values[p], values[q], a[p, q], is_needed)
            values[p] -= rotation.shift
            values[q] += rotation.shift
            a[p, q] = is_needed.select(0.0, a[p, q])
            rotation.turn_columns(a, p, q, p)
            for k in code.range(p + 1, q):
                mirrored, a[k, q] = rotation.of(a[p, k].conj(), a[k, q])
                a[p, k] = mirrored.conj()
            for k in code.range(q + 1, n):
                a[p, k], a[q, k] = (each.conj() for each in rotation.of(a[p, k].conj(), a[q, k].conj()))
            rotation.turn_columns(v, p, q, vector_rows)
    _sort(group, values, False, (v, vector_rows))
    for j in code.range(n):
        eigenvalues[j] = _unscaled(values[j], unit, boost)
    for j in code.range(vector_rows):
        _orient(group, v, j)
        for i in code.range(n):
            eigenvectors[i, j] = v[i, j]


def _orthogonalise(group: Group, a: Matrix, v: Matrix, vector_rows: Value) -> None:
    """Rotates the columns of `a` until they are orthogonal, and those of `v` with them."""
    code = group.code
    tolerance = code.real(group.rows).sqrt().maximum(2.0) * float(group.limits.eps)
    vanished = float(group.limits.tiny / group.limits.eps)  # a smaller sum of squares has lost digits
    turned = Variable(code.real(0.0))
    for p, q in _sweeps(group, group.columns, turned):
        first = Variable(code.real(0.0))
        second = Variable(code.real(0.0))
        coupling = Variable(group.number(0.0))
        for i in code.range(group.rows):
            first.value += a[i, p].squared()
            second.value += a[i, q].squared()
            coupling.value += a[i, p].conj() * a[i, q]
        is_oblique = coupling.value.size() > tolerance * first.value.sqrt() * second.value.sqrt()
        is_needed = is_oblique & (first.value > vanished) & (second.value > vanished)
        with code.when(is_needed.anywhere()):
            turned.value = 1.0
            rotation = Rotation(first.value, second.value, coupling.value, is_needed)
            rotation.turn_columns(a, p, q, group.rows)
            rotation.turn_columns(v, p, q, vector_rows)


def _normalise(group: Group, a: Matrix, j: Value, start: Value | int) -> Value:
    """Scales a column from row `start` on to length 1, unless it is 0. It returns the length that it had."""
    code = group.code
    largest = Variable(code.real(group.limits.tiny))
    for i in code.range(start, group.rows):
        largest.value = largest.value.maximum(a[i, j].size())
    unit = power_of_two(largest.value)
    scale = 1.0 / unit
    squares = Variable(code.real(0.0))
    for i in code.range(start, group.rows):
        a[i, j] *= scale
        squares.value += a[i, j].squared()
    length = squares.value.sqrt()
    scale = (length > 0.0).select(1.0 / length, 0.0)
    for i in code.range(start, group.rows):
        a[i, j] *= scale
    return length * unit


def _reflect(group: Group, a: Matrix, k: Value, weight: Value, j: Value) -> None:
    """Applies the reflection I - weight * w @ w.mH to column j, where w is column k from row k on."""
    code = group.code
    product = Variable(group.number(0.0))
    for i in code.range(k, group.rows):
        product.value += a[i, k].conj() * a[i, j]
    along = product.value * weight
    for i in code.range(k, group.rows):
        a[i, j] -= a[i, k] * along


def _complete(group: Group, a: Matrix, phases: Matrix, weights: Matrix, k: Value) -> None:
    """One step of the QR factorisation of columns that are already orthogonal or 0.

    Its Q has the same columns, up to `phases`, and orthogonal ones in place of those that vanished.
    """
    code = group.code
    length = _normalise(group, a, k, k)
    head = a[k, k]
    modulus = head.squared().sqrt()
    direction = (modulus > float(group.limits.eps) ** 2).select(head / modulus, 1.0)
    a[k, k] = head + direction
    phases[k] = -direction
    weights[k] = (length > 0.0).select(1.0 / (1.0 + modulus), 2.0)
    for j in code.range(k + 1, group.columns):
        _reflect(group, a, k, weights[k], j)


def _svd(group: Group) -> None:
    """Stacks: a matrix that is not wide, S, U and Vh."""
    code = group.code
    source, singular_values, left, right = (Stack(group, position) for position in range(4))
    m = group.rows
    n = group.columns
    vector_rows = n * group.option
    a = Matrix(group, m, n + 1)  # U is made in the spare column
    v = Matrix(group, n, n)
    values = Matrix(group, n, 1, is_real=True)
    weights = Matrix(group, n, 1, is_real=True)
    phases = Matrix(group, n, 1)
    unit, boost = _load_scaled(group, a, source, is_hermitian=False)
    _set_identity(code, v, vector_rows, n)
    _orthogonalise(group, a, v, vector_rows)
    for j in code.range(n):
        values[j] = _normalise(group, a, j, 0)
    _sort(group, values, True, (a, m * group.option), (v, vector_rows))
    for j in code.range(n):
        singular_values[j] = _unscaled(values[j], unit, boost)
    for j in code.range(vector_rows):
        _complete(group, a, phases, weights, j)
        phase = phases[j] * _orient(group, v, j)
        for i in code.range(n):
            right[j, i] = v[i, j].conj()
        for i in code.range(m):
            a[i, n] = code.real(i).equals(code.real(j)).select(phase, 0.0)
        for turn in code.range(j + 1):
            _reflect(group, a, j - turn, weights[j - turn], n)
        for i in code.range(m):
            left[i, j] = a[i, n]


def eigh(name: str, lanes: int) -> Any:
    return over_groups(_eigh, name, lanes)


def svd(name: str, lanes: int) -> Any:
    return over_groups(_svd, name, lanes)
