"""A row function, as `native.rows` defines them, that finds the order of uniform draws in linear time."""

from __future__ import annotations

from typing import Any

from numba import float64, int32, int64, uint64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import pointer, words
from numtensor.kernels.cpu.native.workspace import workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

DRAW_BITS = 53  # a draw is a multiple of 2**-53
MOST_BUCKET_BITS, MOST_SLOT_BITS = 11, 13
USUAL_BUCKET_BITS = 10  # of a bucket's length, with which it stays in the first-level cache
BUCKETS_BYTES = 4 << MOST_BUCKET_BITS


@inline
def _key(draws: Any, place: int) -> Any:
    """The draw's binary digits, from the top of a word."""
    return uint64(int64(draws[place] * 2.0**DRAW_BITS)) << uint64(64 - DRAW_BITS)


@inline
def _leading(word: Any, bits: int) -> Any:
    return int64(uint64(word) >> uint64(64 - bits))


def argsort_uniform() -> Any:
    """For dense rows of the output, draws and scratch memory. Extra words: a place's bits, the workspace's key.

    The draws are dealt into buckets by their first digits, and those of a bucket into slots by the next. Few then
    share a slot, so an insertion sort ends the work. What moves is a word with a place in its low bits, and above
    them the digits that follow the bucket's. Equal draws keep their order.
    """

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, place_bits = w[0], w[4]
        out, draws, dealt = pointer(at[0], uint64), pointer(at[1], float64), pointer(at[2], uint64)
        counters = workspace(w[5])
        if not counters:
            return NO_MEMORY
        buckets, slots = pointer(counters, int32), pointer(counters + BUCKETS_BYTES, int32)
        bucket_bits = min(max(place_bits - USUAL_BUCKET_BITS, 1), MOST_BUCKET_BITS)
        slot_bits = min(place_bits - bucket_bits + 2, MOST_SLOT_BITS)
        place_mask = uint64((1 << place_bits) - 1)

        for bucket in range(1 << bucket_bits):
            buckets[bucket] = 0
        for i in range(length):
            buckets[_leading(_key(draws, i), bucket_bits)] += 1
        total = 0
        for bucket in range(1 << bucket_bits):  # each count becomes the bucket's start, and by dealing its end
            buckets[bucket], total = total, total + buckets[bucket]
        for i in range(length):
            key = _key(draws, i)
            bucket = _leading(key, bucket_bits)
            target = buckets[bucket]
            buckets[bucket] = target + 1
            dealt[target] = key << uint64(bucket_bits) & ~place_mask | uint64(i)

        start = 0
        for bucket in range(1 << bucket_bits):
            end = buckets[bucket]
            for slot in range(1 << slot_bits):
                slots[slot] = 0
            for i in range(start, end):
                slots[_leading(dealt[i], slot_bits)] += 1
            total = start
            for slot in range(1 << slot_bits):
                slots[slot], total = total, total + slots[slot]
            for i in range(start, end):
                word = dealt[i]
                slot = _leading(word, slot_bits)
                target = slots[slot]
                slots[slot] = target + 1
                out[target] = word
            for i in range(start + 1, end):
                word, target = out[i], i
                while target > start and out[target - 1] >= word & ~place_mask:
                    earlier = out[target - 1]
                    is_tied = earlier ^ word <= place_mask  # in the digits that a word has room for
                    if is_tied and draws[int64(earlier & place_mask)] <= draws[int64(word & place_mask)]:
                        break
                    out[target], out[target - 1] = earlier, word
                    target -= 1
            for i in range(start, end):
                out[i] &= place_mask
            start = end
        return 0

    return run
