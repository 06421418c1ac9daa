"""Row functions, as `native.rows` defines them, that find the order of elements. Equal ones keep theirs."""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, stack, words, write
from numtensor.kernels.cpu.native.rows import above
from numtensor.kernels.formats import kernel_dtype
from numtensor.kernels.scalar.instructions import pick, to_bits

MOST_DIGIT_BITS = 11
COUNTS_BYTES = 8 << MOST_DIGIT_BITS
TILE = 512  # elements; as many winners of lanes fit in its bytes too
TILE_BYTES = 8 * TILE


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


@inline
def _bit_length(value: Any) -> int:
    bits = 0
    while bits < 64 and uint64(value) >> uint64(bits):
        bits += 1
    return bits


def radix_argsort(name: str) -> Any:
    """Like `argsort`, for long rows: a counting sort by each digit of a key, from the lowest.

    Keys count from the row's least, so small integers take one pass. What moves is a word with a place in its low
    bits, and as much of that element's key as fits above them. A longer key is read again for its further digits.
    """
    element = element_type(name)
    floating = kernel_dtype(name).is_real_float
    largest = (1 << element.bitwidth - 1) - 1

    @inline
    def float_key(value: Any) -> Any:
        bits = to_bits(value + element(0))  # -0 equals 0
        return pick(value == value, bits ^ (bits >> 63 & largest), largest)

    key_of = float_key if floating else inline(lambda value: int64(value))

    def run(row: int, addresses: int) -> int:
        w, at, counts = words(row), words(addresses), words(stack(COUNTS_BYTES))
        length, index_step, step, flip = w[0], w[1], w[2], -w[4]
        source = at[1]
        least = most = key_of(pointer(source, element)[0]) ^ flip
        for i in range(length):
            key = key_of(pointer(source + i * step, element)[0]) ^ flip
            least, most = min(least, key), max(most, key)
        key_bits, place_bits = _bit_length(most - least), _bit_length(length)
        widest = min(max(place_bits - 1, 4), MOST_DIGIT_BITS)  # more counters than elements would not pay
        passes = divide(key_bits + widest - 1, widest)[0]
        digit_bits = divide(key_bits + passes - 1, max(passes, 1))[0]
        last_digit, last_place = (1 << digit_bits) - 1, (1 << place_bits) - 1
        old, new = (at[2], at[0]) if passes % 2 else (at[0], at[2])
        for i in range(length):
            words(old + i * index_step)[0] = i
        shift = 64  # of the next digit in a word
        for turn in range(passes):
            if shift + digit_bits > 64:
                shift = place_bits
                for i in range(length):
                    place = words(old + i * index_step)[0] & last_place
                    key = (key_of(pointer(source + place * step, element)[0]) ^ flip) - least
                    words(old + i * index_step)[0] = int64(uint64(key) >> uint64(turn * digit_bits)) << shift | place
            for digit in range(last_digit + 1):
                counts[digit] = 0
            for i in range(length):
                counts[words(old + i * index_step)[0] >> shift & last_digit] += 1
            target = new
            for digit in range(last_digit + 1):  # each count becomes the address for the digit's first word
                counts[digit], target = target, target + counts[digit] * index_step
            kept = last_place if turn == passes - 1 else -1
            for i in range(length):
                word = words(old + i * index_step)[0]
                digit = word >> shift & last_digit
                target = counts[digit]
                counts[digit] = target + index_step
                words(target)[0] = word & kept
            old, new = new, old
            shift += digit_bits
        return 0

    return run


def top(name: str, descending: int) -> Any:
    """The places of the first k in order. The output is a heap of the best so far, with the worst at its root.

    Each element that enters the heap costs several wrong guesses at branches, so a cutoff keeps most of them away.
    The extra words are k, the row's stride, and for a dense row the number of lanes for `first_cutoff`, or 0.
    """
    element = element_type(name)
    precedes = above if descending else inline(lambda a, b: above(b, a))
    is_better = inline(lambda a, b: a > b) if descending else inline(lambda a, b: a < b)  # false for any NaN

    @inline
    def first_cutoff(values: Any, length: int, k: int, lanes: int, bests: Any) -> Any:
        """A value that k elements reach: the k-th among the winners of `lanes` interleaved parts of the row."""
        for lane in range(lanes):
            write(bests, lane, read(values, lane))
        for first in range(lanes, length - lanes + 1, lanes):
            for lane in range(lanes):
                value = read(values, first + lane)
                write(bests, lane, pick(is_better(value, bests[lane]), value, bests[lane]))
        cutoff = bests[0]
        for lane in range(lanes):
            value = bests[lane]
            before = reaching = int32(0)
            for other in range(lanes):
                before = int32(before + precedes(bests[other], value))
                reaching = int32(reaching + (not precedes(value, bests[other])))
            if before < k <= reaching:
                cutoff = value
                break
        return cutoff

    @inline
    def any_precedes(values: Any, first: int, stop: int, cutoff: Any) -> bool:
        """The loop has no exit, so that it runs on vectors. It spares most tiles of a long row a closer look."""
        count = int32(0)
        for i in range(first, stop):
            count = int32(count + precedes(read(values, i), cutoff))
        return count > 0

    @inline
    def sift_down(place: int, node: int, size: int, heap: int, node_step: int, values: Any, step: int) -> None:
        """Put `place` at `node`, and move it down past all that sort after it."""
        value = values[place * step]
        while 2 * node + 1 < size:
            child = 2 * node + 1
            other = min(2 * node + 2, size - 1)
            i = words(heap + child * node_step)[0]
            j = words(heap + other * node_step)[0]
            a, b = values[i * step], values[j * step]
            turns = precedes(a, b) | ((i < j) & ~precedes(b, a))
            child, i, a = pick(turns, other, child), pick(turns, j, i), pick(turns, b, a)
            if precedes(a, value) | ((i < place) & ~precedes(value, a)):
                break
            words(heap + node * node_step)[0], node = i, child
        words(heap + node * node_step)[0] = place

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, node_step, k, step, lanes = w[0], w[2], w[3], w[4], w[5]
        values, heap = pointer(at[0], element), at[1]
        buffer = stack(TILE_BYTES)
        has_cutoff = lanes > 0
        cutoff = first_cutoff(values, length, k, lanes, pointer(buffer, element)) if has_cutoff else values[0]
        candidates = words(buffer)
        free = k  # the heap fills from its leaves
        for first in range(0, length, TILE):
            stop = min(first + TILE, length)
            if not free and step == 1 and not any_precedes(values, first, stop, cutoff):
                continue
            found = 0
            for i in range(first, stop):
                candidates[found] = i
                found += ~(has_cutoff & is_better(cutoff, values[i * step]))
            for each in range(found):
                place = candidates[each]
                if free or precedes(values[place * step], values[words(heap)[0] * step]):
                    free = max(free - 1, 0)
                    sift_down(place, free, k, heap, node_step, values, step)
            if not free:
                has_cutoff, cutoff = True, values[words(heap)[0] * step]
        for node in range(free):  # only if another thread has changed the row meanwhile
            words(heap + node * node_step)[0] = 0
        for size in range(k - 1, 0, -1):
            last, words(heap + size * node_step)[0] = words(heap + size * node_step)[0], words(heap)[0]
            sift_down(last, 0, size, heap, node_step, values, step)
        return 0

    return run
