"""Row functions, as `native.rows` defines them, that find the order of elements. Equal ones keep theirs."""

from __future__ import annotations

from typing import Any

from numba import int64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import pointer, stack, words
from numtensor.kernels.cpu.native.rows import above
from numtensor.kernels.formats import kernel_dtype
from numtensor.kernels.scalar.instructions import pick, to_bits


def argsort(name: str) -> Any:
    """A stable merge sort of positions, which go back and forth between the output and scratch memory."""
    element = element_type(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length = w[0]
        index_step = w[1]
        step = w[2]
        descending = w[4]
        source = at[1]
        passes = 0
        while 1 << passes < length:
            passes += 1
        old, new = (at[2], at[0]) if passes % 2 else (at[0], at[2])
        for i in range(length):
            words(old + i * index_step)[0] = i
        for power in range(passes):
            width = 1 << power
            for first in range(0, length, 2 * width):
                middle, end = min(first + width, length), min(first + 2 * width, length)
                left, right = first, middle
                for i in range(first, end):
                    from_right = left == middle
                    if left < middle and right < end:
                        a = pointer(source + words(old + left * index_step)[0] * step, element)[0]
                        b = pointer(source + words(old + right * index_step)[0] * step, element)[0]
                        from_right = above(b, a) if descending else above(a, b)
                    words(new + i * index_step)[0] = words(old + (right if from_right else left) * index_step)[0]
                    left = left + 1 - from_right
                    right = right + from_right
            old, new = new, old
        return 0

    return run


def radix_argsort(name: str) -> Any:
    """Like `argsort`, for long rows: a counting sort by each byte of a key, from the lowest."""
    element = element_type(name)
    size = element.bitwidth // 8
    floating = kernel_dtype(name).is_real_float
    sign = -(1 << 8 * size - 1) if kernel_dtype(name).is_signed else 0
    nan_key = -1

    @inline
    def float_key(value: Any) -> Any:
        bits = to_bits(value + element(0))  # -0 equals 0
        return pick(value == value, bits ^ (bits >> 63 | sign), nan_key)

    key_of = float_key if floating else inline(lambda value: int64(value) ^ sign)

    def run(row: int, addresses: int) -> int:
        w, at, counts = words(row), words(addresses), words(stack(16384))
        length = w[0]
        index_step = w[1]
        step = w[2]
        flip = -w[4]
        source = at[1]
        old, new = (at[2], at[0]) if size % 2 else (at[0], at[2])
        for i in range(256 * size):
            counts[i] = 0
        for i in range(length):
            words(old + i * index_step)[0] = i
            key = key_of(pointer(source + i * step, element)[0]) ^ flip
            for byte in range(size):
                counts[256 * byte + (key >> 8 * byte & 255)] += 1
        for byte in range(size):
            total = 0
            for digit in range(256 * byte, 256 * byte + 256):
                counts[digit], total = total, total + counts[digit]
            for i in range(length):
                place = words(old + i * index_step)[0]
                digit = 256 * byte + ((key_of(pointer(source + place * step, element)[0]) ^ flip) >> 8 * byte & 255)
                words(new + counts[digit] * index_step)[0] = place
                counts[digit] += 1
            old, new = new, old
        return 0

    return run


def top(name: str, descending: int) -> Any:
    """The places of the first k in order. The output is a heap of the best so far, with the worst at its root."""
    element = element_type(name)
    precedes = above if descending else inline(lambda a, b: above(b, a))

    @inline
    def sift_down(place: int, node: int, size: int, heap: int, node_step: int, source: int, step: int) -> None:
        """Put `place` at `node`, and move it down past all that sort after it."""
        value = pointer(source + place * step, element)[0]
        while 2 * node + 1 < size:
            child = 2 * node + 1
            other = min(2 * node + 2, size - 1)
            i = words(heap + child * node_step)[0]
            j = words(heap + other * node_step)[0]
            a = pointer(source + i * step, element)[0]
            b = pointer(source + j * step, element)[0]
            turns = precedes(a, b) | ((i < j) & ~precedes(b, a))
            child, i, a = pick(turns, other, child), pick(turns, j, i), pick(turns, b, a)
            if precedes(a, value) | ((i < place) & ~precedes(value, a)):
                break
            words(heap + node * node_step)[0], node = i, child
        words(heap + node * node_step)[0] = place

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length = w[0]
        step = w[1]
        node_step = w[2]
        k = w[3]
        source = at[0]
        heap = at[1]
        for i in range(k):
            sift_down(i, k - 1 - i, k, heap, node_step, source, step)
        worst = pointer(source + words(heap)[0] * step, element)[0]
        for i in range(k, length):
            if precedes(pointer(source + i * step, element)[0], worst):
                sift_down(i, 0, k, heap, node_step, source, step)
                worst = pointer(source + words(heap)[0] * step, element)[0]
        for size in range(k - 1, 0, -1):
            last, words(heap + size * node_step)[0] = words(heap + size * node_step)[0], words(heap)[0]
            sift_down(last, 0, size, heap, node_step, source, step)
        return 0

    return run
