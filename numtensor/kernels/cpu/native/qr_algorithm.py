"""Eigenvectors and singular vectors of real matrices that fit in the cache, by the implicitly shifted QR algorithm.

Reflections reduce a matrix to two diagonals, and rotations then wear away the second. Those two are kept in float64.
All else works on whole rows, which are padded with zeros to whole vectors. At these sizes that beats LAPACK's divide
and conquer. A block is one matrix, and plans are those of `lanes`, as is the status that hands a stack to LAPACK.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import float64, int64, void
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import LINE, pointer, words
from numtensor.kernels.cpu.native.lanes import COLUMNS, MEMORY, ROWS, STACKS
from numtensor.kernels.cpu.native.vectors import I64, Vectors
from numtensor.kernels.cpu.native.workspace import allocate, free
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY
from numtensor.kernels.planning.factors import PREFERENCE

USUAL_STEPS = 5  # a value takes about two
MOST_STEPS = 60
GIVEN_UP = 1


def _vector_loops(name: str, lanes: int) -> tuple[Any, Any, Any]:
    """Each takes the addresses of two rows, and the range of their elements, which it widens to whole vectors."""
    element = float_type(name)

    def loop(emit: Any, result: Any, *factors: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vectors = Vectors(builder, name, lanes)
            total = vectors.accumulator()
            with vectors.loop(builder.and_(args[2], I64(-lanes)), args[3], lanes) as index:
                places = [vectors.at(vectors.address(row), index, vectors.itemsize) for row in args[:2]]
                emit(vectors, total, *places, *map(vectors.splat, args[4:]))
            return context.get_dummy_value() if result is void else vectors.totals([builder.load(total)])[0]

        return result(int64, int64, int64, int64, *factors), generate

    def plus_product(vectors: Vectors, start: Any, a: Any, b: Any) -> Any:
        return vectors.builder.fadd(start, vectors.builder.fmul(a, b, flags=["contract"]), flags=["contract"])

    @intrinsic
    def dot(typing: Any, x: Any, y: Any, first: Any, stop: Any) -> Any:
        return loop(lambda vectors, total, x, y: vectors.accumulate(total, vectors.load(x), vectors.load(y)), element)

    @intrinsic
    def add_multiple(typing: Any, x: Any, y: Any, first: Any, stop: Any, factor: Any) -> Any:
        def emit(vectors: Vectors, total: Any, x: Any, y: Any, factor: Any) -> None:
            vectors.store(x, plus_product(vectors, vectors.load(x), vectors.load(y), factor))

        return loop(emit, void, element)

    @intrinsic
    def rotate(typing: Any, x: Any, y: Any, first: Any, stop: Any, cosine: Any, sine: Any) -> Any:
        def emit(vectors: Vectors, total: Any, x: Any, y: Any, cosine: Any, sine: Any) -> None:
            builder = vectors.builder
            a = vectors.load(x)
            b = vectors.load(y)
            vectors.store(x, plus_product(vectors, builder.fmul(b, sine), a, cosine))
            vectors.store(y, plus_product(vectors, builder.fmul(a, builder.fneg(sine)), b, cosine))

        return loop(emit, void, element, element)

    return dot, add_multiple, rotate


@inline
def _rotation(x: float, y: float) -> tuple[float, float, float]:
    """The cosine and the sine that turn (x, y) into (length, 0), and that length."""
    squares = x * x + y * y
    if squares < 1e-290:
        return 1.0, 0.0, x
    length = math.sqrt(squares)
    return x / length, y / length, length


@inline
def _stack(plan: Any, args: Any, position: int, item: int) -> tuple[int, int, int]:
    """A matrix's address, and the bytes between its rows and between its columns."""
    at = STACKS + 5 * position
    return args[plan[at]] + plan[at + 1] + item * plan[at + 2], plan[at + 3], plan[at + 4]


@inline
def _take_least(values: Any, n: int, sign: float) -> tuple[int, float]:
    """The place and the value of the least of sign * values, which the next call passes over."""
    place = 0
    for i in range(n):
        if sign * values[i] < sign * values[place]:
            place = i
    value = values[place]
    values[place] = sign * math.inf
    return place, value


def _steps(name: str, lanes: int) -> Any:
    """What both kernels do. The matrices in their own memory are an address, and the bytes between rows."""
    element = float_type(name)
    size = element.bitwidth // 8
    limits = np.finfo(name)
    tiny = float(limits.tiny)
    rounding = float(limits.eps) / 4
    vanished = max(tiny / float(limits.eps), 1e-100)  # beside the largest element; its square is a normal float64
    dot, add_multiple, rotate = _vector_loops(name, lanes)

    @inline
    def row_bytes(length: int) -> int:
        """An odd count of vectors, so that a column's elements do not evict each other from the cache."""
        return ((length + lanes - 1) // lanes | 1) * lanes * size

    @inline
    def load(a: int, step: int, source: Any, rows: int, columns: int, is_symmetric: bool) -> float:
        """The transpose of `source`, over a power of two near its largest element. It returns that, or 0 for a NaN."""
        largest = tiny
        for i in range(rows):
            for j in range(i + 1 if is_symmetric else columns):
                value = pointer(source[0] + i * source[1] + j * source[2], element)[0]
                if not abs(value) < math.inf:
                    return 0.0
                largest = max(largest, float64(abs(value)))
                pointer(a + j * step, element)[i] = value
                if is_symmetric:
                    pointer(a + i * step, element)[j] = value
        unit = 1.0
        while not unit <= largest < 2 * unit:
            unit *= 2.0 if unit < largest else 0.5
        scale = 1 / unit
        for k in range(columns * step // size):
            pointer(a, element)[k] *= scale
        return unit

    @inline
    def make_reflection(row: int, first: int, stop: int) -> float:
        """Replaces x = row[first:stop] by the u for which x - u * dot(u, x) is (pivot, 0, ...). Returns the pivot."""
        x = pointer(row, element)
        for i in range(first):
            x[i] = 0
        head = float64(x[first])
        tail = 0.0
        for i in range(first + 1, stop):
            tail += float64(x[i]) * x[i]
        pivot = head
        scale = 0.0
        if tail > vanished * vanished:
            pivot = -math.copysign(math.sqrt(head * head + tail), head)
            scale = 1 / math.sqrt(pivot * (pivot - head))
        x[first] = (head - pivot) * scale
        for i in range(first + 1, stop):
            x[i] *= scale
        return pivot

    @inline
    def multiply_out(q: int, reflections: int, step: int, count: int, length: int, offset: int) -> None:
        """Fills zeros with the first rows of the product of the reflections, of which the kth starts at k + offset."""
        for first in range(count - 1, -1, -1):
            pointer(q + first * step, element)[first] = 1
            u = reflections + (first - offset) * step
            for i in range(first, count if first >= offset else 0):
                add_multiple(q + i * step, u, first, length, -dot(q + i * step, u, first, length))

    @inline
    def unreduced_start(d: Any, e: Any, last: int, steps: int) -> int:
        """Where the block starts that ends at `last` and has nothing negligible beside its diagonal.

        An element is measured by its neighbours, so that small values keep their digits. But a shift can get lost on
        its way through very small rows, so after many `steps` it is measured by the whole matrix too.
        """
        floor = vanished if steps < USUAL_STEPS else rounding
        first = last
        while first and abs(e[first - 1]) > floor + rounding * (abs(d[first - 1]) + abs(d[first])):
            first -= 1
        if first:
            e[first - 1] = 0
        return first

    @inline
    def leading_sign(row: int, n: int) -> float:
        """That of the entry which `planning.factors` describes."""
        best = leading = 0.0
        for i in range(n):
            value = float64(pointer(row, element)[i])
            weighted = value * value * (PREFERENCE * n - i)
            if weighted > best:
                best = weighted
                leading = value
        return math.copysign(1.0, leading)

    @inline
    def store(target: int, step: int, row: int, length: int, sign: float) -> None:
        for i in range(length):
            pointer(target + i * step, element)[0] = pointer(row, element)[i] * element(sign) + element(0)  # never -0

    return SimpleNamespace(
        element=element, rounding=rounding, vanished=vanished, dot=dot, add_multiple=add_multiple, rotate=rotate,
        row_bytes=row_bytes, load=load, make_reflection=make_reflection, multiply_out=multiply_out,
        unreduced_start=unreduced_start, leading_sign=leading_sign, store=store,
    )  # fmt: skip


def _for_each_matrix(decompose: Any) -> Any:
    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        memory = allocate(plan[MEMORY] + LINE)
        if not memory:
            return NO_MEMORY
        aligned = (memory + LINE - 1) & -LINE
        status = 0
        while start < stop and not status:
            for k in range(plan[MEMORY] // 8):
                words(aligned)[k] = 0
            status = decompose(plan, words(args_address), aligned, start)
            start += 1
        free(memory)
        return status

    return run


def eigh(name: str, lanes: int) -> Any:
    """Stacks: the matrix, of which the lower triangle is read, its eigenvalues and its eigenvectors."""
    steps = _steps(name, lanes)
    element, dot, add_multiple, rotate = steps.element, steps.dot, steps.add_multiple, steps.rotate
    row_bytes, load, make_reflection, store = steps.row_bytes, steps.load, steps.make_reflection, steps.store
    multiply_out, unreduced_start, leading_sign = steps.multiply_out, steps.unreduced_start, steps.leading_sign

    @inline
    def make_tridiagonal(a: int, step: int, n: int, d: Any, e: Any, w: int) -> None:
        """Each row of `a` becomes a reflection u, which changes the rest by -outer(u, w) - outer(w, u)."""
        for k in range(n - 1):
            u = a + k * step
            d[k] = pointer(u, element)[k]
            e[k] = make_reflection(u, k + 1, n)
            pointer(w, element)[k] = 0
            for i in range(k + 1, n):
                pointer(w, element)[i] = dot(a + i * step, u, k + 1, n)
            add_multiple(w, u, k + 1, n, -0.5 * dot(w, u, k + 1, n))
            for i in range(k + 1, n):
                add_multiple(a + i * step, w, k + 1, n, -pointer(u, element)[i])
                add_multiple(a + i * step, u, k + 1, n, -pointer(w, element)[i])
        d[n - 1] = pointer(a + (n - 1) * step, element)[n - 1]

    @inline
    def qr_step(d: Any, e: Any, first: int, last: int, v: int, step: int, n: int) -> None:
        """With Wilkinson's shift, the eigenvalue of the last two rows that is nearer to the last element."""
        half_gap = (d[last - 1] - d[last]) * 0.5
        coupling = e[last - 1] * e[last - 1]
        shift = d[last] - coupling / (half_gap + math.copysign(math.sqrt(half_gap * half_gap + coupling), half_gap))
        x = d[first] - shift
        bulge = e[first]
        for i in range(first, last):
            cosine, sine, length = _rotation(x, bulge)
            if i > first:
                e[i - 1] = length
            mixed = sine * (d[i + 1] - d[i]) + 2 * cosine * e[i]
            d[i] += sine * mixed
            d[i + 1] -= sine * mixed
            x = cosine * mixed - e[i]
            bulge = sine * e[i + 1]
            e[i + 1] *= cosine
            rotate(v + i * step, v + (i + 1) * step, 0, n, cosine, sine)
        e[last - 1] = x

    @inline
    def decompose(plan: Any, args: Any, a: int, item: int) -> int:
        n = plan[ROWS]
        step = row_bytes(n)
        v = a + n * step
        spare = v + n * step
        d = pointer(spare + step, float64)
        e = pointer(spare + step + 8 * n, float64)
        unit = load(a, step, _stack(plan, args, 0, item), n, n, True)
        if not unit:
            return GIVEN_UP
        make_tridiagonal(a, step, n, d, e, spare)
        multiply_out(v, a, step, n, n, 1)
        for last in range(n - 1, 0, -1):
            for count in range(MOST_STEPS):
                first = unreduced_start(d, e, last, count)
                if first == last:
                    break
                qr_step(d, e, first, last, v, step, n)
            else:
                return GIVEN_UP
        values = _stack(plan, args, 1, item)
        vectors = _stack(plan, args, 2, item)
        for j in range(n):
            place, value = _take_least(d, n, 1.0)
            pointer(values[0], element)[j] = value * unit
            store(vectors[0] + j * vectors[2], vectors[1], v + place * step, n, leading_sign(v + place * step, n))
        return 0

    return _for_each_matrix(decompose)


def svd(name: str, lanes: int) -> Any:
    """Stacks: a matrix that is not wide, S, U and Vh. The columns of the matrix, of U and of V are kept as rows."""
    steps = _steps(name, lanes)
    element, dot, add_multiple, rotate = steps.element, steps.dot, steps.add_multiple, steps.rotate
    row_bytes, load, make_reflection, store = steps.row_bytes, steps.load, steps.make_reflection, steps.store
    multiply_out, unreduced_start, leading_sign = steps.multiply_out, steps.unreduced_start, steps.leading_sign
    rounding, vanished = steps.rounding, steps.vanished

    @inline
    def make_bidiagonal(a: int, right: int, m: int, n: int, d: Any, e: Any, spare: int) -> None:
        """The rows of `a` become the reflections from the left, and those of `right` the ones from the right."""
        step = row_bytes(m)
        for k in range(n):
            u = a + k * step
            d[k] = make_reflection(u, k, m)
            if k == n - 1:
                break
            v = right + k * row_bytes(n)
            for j in range(k + 1, n):
                add_multiple(a + j * step, u, k, m, -dot(a + j * step, u, k, m))
                pointer(v, element)[j] = pointer(a + j * step, element)[k]
            e[k] = make_reflection(v, k + 1, n)
            for i in range(m):
                pointer(spare, element)[i] = 0
            for j in range(k + 1, n):
                add_multiple(spare, a + j * step, k + 1, m, pointer(v, element)[j])
            for j in range(k + 1, n):
                add_multiple(a + j * step, spare, k + 1, m, -pointer(v, element)[j])

    @inline
    def split_at_zero(d: Any, e: Any, first: int, last: int, u: int, m: int) -> bool:
        """A QR step cannot pass a 0 on the diagonal. This clears the row of the last such 0, if there is one."""
        step = row_bytes(m)
        for k in range(last - 1, first - 1, -1):
            if abs(d[k]) <= vanished + rounding * abs(e[k]):
                bulge = e[k]
                d[k] = e[k] = 0
                for j in range(k + 1, last + 1):
                    cosine, sine, d[j] = _rotation(d[j], bulge)
                    bulge = -sine * e[j]
                    e[j] *= cosine
                    rotate(u + j * step, u + k * step, 0, m, cosine, sine)
                return True
        return False

    @inline
    def qr_step(d: Any, e: Any, first: int, last: int, u: int, v: int, m: int, n: int) -> None:
        """Golub and Kahan's, shifted by the smaller singular value of the last two rows."""
        u_step = row_bytes(m)
        v_step = row_bytes(n)
        p = abs(d[last - 1])
        q = abs(d[last])
        coupling = e[last - 1] * e[last - 1]
        shift = 2 * p * q / (math.sqrt((p + q) * (p + q) + coupling) + math.sqrt((p - q) * (p - q) + coupling))
        x = (d[first] - shift) * (1 + shift / d[first])
        bulge = e[first]
        for i in range(first, last):
            cosine, sine, length = _rotation(x, bulge)
            if i > first:
                e[i - 1] = length
            beside = cosine * e[i] - sine * d[i]
            following = cosine * d[i + 1]
            rotate(v + i * v_step, v + (i + 1) * v_step, 0, n, cosine, sine)
            cosine, sine, d[i] = _rotation(cosine * d[i] + sine * e[i], sine * d[i + 1])
            x = cosine * beside + sine * following
            d[i + 1] = cosine * following - sine * beside
            bulge = sine * e[i + 1]
            e[i + 1] *= cosine
            rotate(u + i * u_step, u + (i + 1) * u_step, 0, m, cosine, sine)
        e[last - 1] = x

    @inline
    def decompose(plan: Any, args: Any, a: int, item: int) -> int:
        m = plan[ROWS]
        n = plan[COLUMNS]
        u_step = row_bytes(m)
        v_step = row_bytes(n)
        u = a + n * u_step
        right = u + n * u_step
        v = right + n * v_step
        spare = v + n * v_step
        d = pointer(spare + u_step, float64)
        e = pointer(spare + u_step + 8 * n, float64)
        unit = load(a, u_step, _stack(plan, args, 0, item), m, n, False)
        if not unit:
            return GIVEN_UP
        make_bidiagonal(a, right, m, n, d, e, spare)
        multiply_out(u, a, u_step, n, m, 0)
        multiply_out(v, right, v_step, n, n, 1)
        for last in range(n - 1, 0, -1):
            for count in range(MOST_STEPS):
                first = unreduced_start(d, e, last, count)
                if first == last:
                    break
                if not split_at_zero(d, e, first, last, u, m):
                    qr_step(d, e, first, last, u, v, m, n)
            else:
                return GIVEN_UP
        signs = e  # which is free now
        for j in range(n):
            signs[j] = math.copysign(1.0, d[j])
            d[j] = abs(d[j])
        values = _stack(plan, args, 1, item)
        left = _stack(plan, args, 2, item)
        vh = _stack(plan, args, 3, item)
        for j in range(n):
            place, value = _take_least(d, n, -1.0)
            pointer(values[0], element)[j] = value * unit
            sign = leading_sign(v + place * v_step, n)
            store(left[0] + j * left[2], left[1], u + place * u_step, m, sign * signs[place])
            store(vh[0] + j * vh[1], vh[2], v + place * v_step, n, sign)
        return 0

    return _for_each_matrix(decompose)
