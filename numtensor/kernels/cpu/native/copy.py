"""Strided copies. A mover copies or adds one box of three dims, and a piece is made of such boxes."""

from __future__ import annotations

from typing import Any

from numba import int64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import bits_type, element_type
from numtensor.kernels.cpu.native.intrinsics import (
    call,
    external,
    move,
    pointer,
    read,
    splat,
    transposer,
    words,
    write,
)
from numtensor.kernels.formats import NUMBERS, kernel_dtype

memcpy = external("memcpy", int64, 3)
LONG_ROW_BYTES = 2048


@inline
def copy_row(to: int, start: int, nbytes: int) -> None:
    """For 16 bytes or more. The last vector overlaps the one before it, which spares a scalar tail."""
    if nbytes >= 32:
        i = 0
        while i < nbytes - 32:
            move(to + i, start + i, 32)
            i += 32
        move(to + nbytes - 32, start + nbytes - 32, 32)
    else:
        move(to, start, 16)
        move(to + nbytes - 16, start + nbytes - 16, 16)


def copier(size: int) -> Any:
    """Copies elements of `size` bytes. `n`, `d` and `s` are a dim's size and its two strides; 0 is innermost."""
    element = bits_type(size)
    lanes = min(16, 64 // size)
    transpose = transposer(size, lanes)

    def copy(
        dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int
    ) -> int:
        nbytes = n0 * size
        if d0 == size and s0 == size and nbytes >= 16:
            for k in range(n2):
                for j in range(n1):
                    to, start = dst + k * d2 + j * d1, src + k * s2 + j * s1
                    if nbytes >= LONG_ROW_BYTES:
                        memcpy(to, start, nbytes)
                    else:
                        copy_row(to, start, nbytes)
            return 0
        if d0 == size and s0 == 0 and nbytes >= 32:
            for k in range(n2):
                for j in range(n1):
                    to = dst + k * d2 + j * d1
                    value = pointer(src + k * s2 + j * s1, element)[0]
                    i = 0
                    while i < nbytes - 32:
                        splat(to + i, value, 32)
                        i += 32
                    splat(to + nbytes - 32, value, 32)
            return 0
        if d0 == size and s1 == size and n0 >= lanes and n1 >= lanes:
            # Rows that lie a multiple of 1 KiB apart compete for a few cache sets, unless the walk is diagonal.
            skew = lanes if d1 & 1023 == 0 and n1 >= 128 else 0
            for k in range(n2):
                for first in range(0, n0, lanes):
                    column = first
                    for row in range(0, n1, lanes):
                        i, j = min(column, n0 - lanes), min(row, n1 - lanes)
                        transpose(dst + k * d2 + j * d1 + i * size, d1, src + k * s2 + j * size + i * s0, s0)
                        column = column + skew if column + skew < n0 else 0
            return 0
        if n0 < 8 and n0 < n1:
            n0, d0, s0, n1, d1, s1 = n1, d1, s1, n0, d0, s0
        for k in range(n2):
            for j in range(n1):
                to, start = dst + k * d2 + j * d1, src + k * s2 + j * s1
                for i in range(n0):
                    pointer(to + i * d0, element)[0] = pointer(start + i * s0, element)[0]
        return 0

    return copy


def adder(name: str) -> Any:
    """Like a copier, but adds to what is there. The target may repeat elements."""
    element = element_type(name, NUMBERS)
    size = element.bitwidth // 8
    zero = 0 if kernel_dtype(name).is_exact else 0.0  # a float64 total would round large integers

    def add(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        if (n0 < 8 and n0 < n1) or (d1 == 0 and n1 > 256):
            n0, d0, s0, n1, d1, s1 = n1, d1, s1, n0, d0, s0
        for k in range(n2):
            for j in range(n1):
                to, start = dst + k * d2 + j * d1, src + k * s2 + j * s1
                target = pointer(to, element)
                if d0 == size and s0 == size:
                    for i in range(n0):
                        write(target, i, target[i] + read(pointer(start, element), i))
                elif d0 == 0:
                    total = zero
                    for i in range(n0):
                        total += pointer(start + i * s0, element)[0]
                    target[0] += total
                else:
                    for i in range(n0):
                        pointer(to + i * d0, element)[0] += pointer(start + i * s0, element)[0]
        return 0

    return add


def copy_pieces() -> Any:
    """Block b does the b-th share of every piece, in order: one index of its leading dims, and a cut of another."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        for block in range(start, stop):
            at = 1
            for _ in range(plan[0]):
                dst, src = args[0] + plan[at + 1], args[plan[at]] + plan[at + 2]
                mover, cuts, leading, cut, ndim = plan[at + 3], plan[at + 4], plan[at + 5], plan[at + 6], plan[at + 7]
                dims = at + 8 + 3 * leading
                at = dims + 3 * ndim
                share = plan[dims + 3 * cut]
                if cuts > 1 or leading:
                    rest, part = divide(block, cuts)
                    first = divide(share * part, cuts)[0]
                    share = divide(share * (part + 1), cuts)[0] - first
                    dst += first * plan[dims + 3 * cut + 1]
                    src += first * plan[dims + 3 * cut + 2]
                    for back in range(1, leading + 1):
                        rest, index = divide(rest, plan[dims - 3 * back])
                        dst += index * plan[dims - 3 * back + 1]
                        src += index * plan[dims - 3 * back + 2]
                n2 = share if cut == ndim - 3 else plan[at - 9]
                n1 = share if cut == ndim - 2 else plan[at - 6]
                n0 = share if cut == ndim - 1 else plan[at - 3]
                boxes = 1 if share else 0
                for dim in range(ndim - 3):
                    boxes *= share if dim == cut else plan[dims + 3 * dim]
                for box in range(boxes):
                    to, origin, rest = dst, src, box
                    for dim in range(ndim - 4, -1, -1):
                        rest, index = divide(rest, share if dim == cut else plan[dims + 3 * dim])
                        to += index * plan[dims + 3 * dim + 1]
                        origin += index * plan[dims + 3 * dim + 2]
                    d2, s2, d1, s1 = plan[at - 8], plan[at - 7], plan[at - 5], plan[at - 4]
                    call(mover, (to, origin, n2, d2, s2, n1, d1, s1, n0, plan[at - 2], plan[at - 1]))
        return 0

    return run
