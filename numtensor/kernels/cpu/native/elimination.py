"""LU and Cholesky factors of many small matrices at once, and solutions by the former. See `lanes`."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.lanes import Group, Matrix, Stack, over_groups
from numtensor.kernels.cpu.native.language.values import Value, Variable


def _exchange_rows(group: Group, a: Matrix, width: Value | int, row: Value, others: Value) -> None:
    """Exchanges `row` with one at or below it, which differs by lane."""
    code = group.code
    for i in code.range(row + 1, group.rows):
        chosen = others.equals(code.real(i))
        with code.when(chosen.anywhere()):
            for j in code.range(width):
                a.exchange(chosen, (row, j), (i, j))


def _lu(group: Group) -> None:
    """Stacks: a square matrix, its factors and its pivots, which count from 1."""
    code = group.code
    source, factors, pivots = (Stack(group, position) for position in range(3))
    n = group.rows
    a = Matrix(group, n, n)
    for j in code.range(n):
        for i in code.range(n):
            a[i, j] = source[i, j]
    for k in code.range(n):
        largest = Variable(a[k, k].size())
        row = Variable(code.real(k))
        for i in code.range(k + 1, n):
            is_larger = a[i, k].size() > largest.value
            largest.value = is_larger.select(a[i, k].size(), largest.value)
            row.value = is_larger.select(code.real(i), row.value)
        pivots[k] = row.value + 1.0
        _exchange_rows(group, a, n, k, row.value)
        pivot = largest.value.equals(0.0).select(1.0, a[k, k])
        for i in code.range(k + 1, n):
            a[i, k] /= pivot
        for j in code.range(k + 1, n):
            above = a[k, j]
            for i in code.range(k + 1, n):
                a[i, j] -= a[i, k] * above
    for j in code.range(n):
        for i in code.range(n):
            factors[i, j] = a[i, j]


def _substitute(group: Group, a: Matrix, x: Matrix, is_transposed: Value) -> None:
    """Solves by the lower triangle and then the upper one. The diagonal belongs to U, and that of L is ones."""
    code = group.code
    n = group.rows
    for k in code.range(n):
        with code.when(is_transposed):
            x[k] /= a[k, k]
        known = x[k]
        for i in code.range(k + 1, n):
            x[i] -= a[i, k] * known
    for turn in code.range(n):
        k = n - 1 - turn
        with code.when(~is_transposed):
            x[k] /= a[k, k]
        known = x[k]
        for i in code.range(k):
            x[i] -= a[i, k] * known


def _solve(group: Group) -> None:
    """Stacks: the factors, the pivots, the right-hand sides and the solutions.

    The option is 1 for the transposed system, whose factors the plan also reads transposed. It is 2 for the inverse.
    """
    code = group.code
    factors, pivots, sides, solutions = (Stack(group, position) for position in range(4))
    is_transposed = group.option.equals(1)
    n = group.rows
    a = Matrix(group, n, n)
    x = Matrix(group, n, 1)
    order = Matrix(group, n, 1, is_real=True)
    for j in code.range(n):
        order[j] = code.real(j)
        for i in code.range(n):
            a[i, j] = factors[i, j]
    for k in code.range(n):
        group.give_up(a[k, k].size().equals(0.0))
        _exchange_rows(group, order, 1, k, pivots[k].real - 1.0)
    exchanges_last = code.real(group.option).equals(1.0)
    for j in code.range(group.columns):
        for i in code.range(n):
            for is_inverse in code.either(group.option.equals(2)):
                if is_inverse:
                    x[i] = order[i].equals(code.real(j)).select(1.0, 0.0)
                else:
                    x[i] = sides[exchanges_last.select(code.real(i), order[i]), j]
        _substitute(group, a, x, is_transposed)
        for i in code.range(n):
            solutions[exchanges_last.select(order[i], code.real(i)), j] = x[i]


def _cholesky(group: Group) -> None:
    """Stacks: a matrix, of which the lower triangle is read, and its factor."""
    code = group.code
    source = Stack(group, 0)
    factor = Stack(group, 1)
    n = group.rows
    a = Matrix(group, n, n)
    for j in code.range(n):
        for i in code.range(j, n):
            a[i, j] = source[i, j]
        for k in code.range(j):
            factor[k, j] = 0.0
            left = a[j, k].conj()
            for i in code.range(j, n):
                a[i, j] -= a[i, k] * left
        group.give_up(~(a[j, j].real > 0.0))
        root = a[j, j].real.sqrt()
        factor[j, j] = root
        for i in code.range(j + 1, n):
            a[i, j] /= root
            factor[i, j] = a[i, j]


def lu(name: str, lanes: int) -> Any:
    return over_groups(_lu, name, lanes)


def solve(name: str, lanes: int) -> Any:
    return over_groups(_solve, name, lanes)


def cholesky(name: str, lanes: int) -> Any:
    return over_groups(_cholesky, name, lanes)
