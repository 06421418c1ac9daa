"""LU and Cholesky factors of many small matrices at once, and solutions by the former. See `lanes`."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.lanes import Code, Matrix, Real, Stack, Variable, kernel


def _exchange_rows(code: Code, a: Matrix, width: Any, row: Any, others: Real) -> None:
    """Exchanges `row` with one at or below it, which differs by lane."""
    for i in code.range(row + 1, code.rows):
        chosen = others.equals(i.real())
        with code.when(chosen.anywhere()):
            for j in code.range(width):
                a.exchange(chosen, (row, j), (i, j))


def _lu(code: Code) -> None:
    """Stacks: a square matrix, its factors and its pivots, which count from 1."""
    source, factors, pivots = (Stack(code, position) for position in range(3))
    n = code.rows
    a = Matrix(code, n, n)
    for j in code.range(n):
        for i in code.range(n):
            a[i, j] = source[i, j]
    for k in code.range(n):
        largest = Variable(code, a[k, k].size())
        row = Variable(code, k.real())
        for i in code.range(k + 1, n):
            is_larger = a[i, k].size() > largest.value
            largest.value = is_larger.select(a[i, k].size(), largest.value)
            row.value = is_larger.select(i.real(), row.value)
        pivots[k] = row.value + 1.0
        _exchange_rows(code, a, n, k, row.value)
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


def _substitute(code: Code, a: Matrix, x: Matrix, is_transposed: Any) -> None:
    """Solves by the lower triangle and then the upper one. The diagonal belongs to U, and that of L is ones."""
    n = code.rows
    for k in code.range(n):
        with code.when(is_transposed):
            x[k] /= a[k, k]
        known = x[k]
        for i in code.range(k + 1, n):
            x[i] -= a[i, k] * known
    for turn in code.range(n):
        k = n - 1 - turn
        with code.when(code.builder.not_(is_transposed)):
            x[k] /= a[k, k]
        known = x[k]
        for i in code.range(k):
            x[i] -= a[i, k] * known


def _solve(code: Code) -> None:
    """Stacks: the factors, the pivots, the right-hand sides and the solutions.

    The option is 1 for the transposed system, whose factors the plan also reads transposed. It is 2 for the inverse.
    """
    factors, pivots, sides, solutions = (Stack(code, position) for position in range(4))
    is_transposed = code.option.equals(1)
    n = code.rows
    a = Matrix(code, n, n)
    x = Matrix(code, n, 1)
    order = Matrix(code, n, 1, is_real=True)
    for j in code.range(n):
        order[j] = j.real()
        for i in code.range(n):
            a[i, j] = factors[i, j]
    for k in code.range(n):
        code.give_up(a[k, k].size().equals(0.0).anywhere())
        _exchange_rows(code, order, 1, k, pivots[k].real - 1.0)
    exchanges_last = code.option.real().equals(1.0)
    for j in code.range(code.columns):
        for i in code.range(n):
            with code.builder.if_else(code.option.equals(2)) as (for_inverse, otherwise):
                with for_inverse:
                    x[i] = order[i].equals(j.real()).select(1.0, 0.0)
                with otherwise:
                    x[i] = sides[exchanges_last.select(i.real(), order[i]), j]
        _substitute(code, a, x, is_transposed)
        for i in code.range(n):
            solutions[exchanges_last.select(order[i], i.real()), j] = x[i]


def _cholesky(code: Code) -> None:
    """Stacks: a matrix, of which the lower triangle is read, and its factor."""
    source = Stack(code, 0)
    factor = Stack(code, 1)
    n = code.rows
    a = Matrix(code, n, n)
    for j in code.range(n):
        for i in code.range(j, n):
            a[i, j] = source[i, j]
        for k in code.range(j):
            factor[k, j] = 0.0
            left = a[j, k].conj()
            for i in code.range(j, n):
                a[i, j] -= a[i, k] * left
        code.give_up((~(a[j, j].real > 0.0)).anywhere())
        root = a[j, j].real.sqrt()
        factor[j, j] = root
        for i in code.range(j + 1, n):
            a[i, j] /= root
            factor[i, j] = a[i, j]


def lu(name: str, lanes: int) -> Any:
    return kernel(_lu, name, lanes)


def solve(name: str, lanes: int) -> Any:
    return kernel(_solve, name, lanes)


def cholesky(name: str, lanes: int) -> Any:
    return kernel(_cholesky, name, lanes)
