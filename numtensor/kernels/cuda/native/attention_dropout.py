"""Attention's dropout, with the CPU's hash of a query's 64-bit seed and of a key's number."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda.attention_words import GAIN, QUERIES, ROW_STEP
from numtensor.kernels.cuda.native.attention_tiles import about, place
from numtensor.kernels.cuda.native.intrinsics import from_word, load, opaque, store, type_and_size
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import divider
from numtensor.kernels.cuda.runtime.abi import SIDE, pack_length
from numtensor.kernels.planning import attention
from numtensor.kernels.planning.attention import DROPOUT, SEEDS

Bits = np.uint32
GOLDEN, FIRST_MIXER, SECOND_MIXER = map(Bits, (attention.GOLDEN, *attention.MIXERS))


@inline
def _is_dropped(seed: int, key: int, threshold: int) -> Any:
    """`seed` is an address."""
    bits = Bits(load(Bits, seed) + Bits(key & 0xFFFFFFFF) * GOLDEN)
    bits = Bits(Bits((bits ^ bits >> Bits(16)) * FIRST_MIXER) ^ load(Bits, seed + 4))
    return Bits((bits ^ bits >> Bits(13)) * SECOND_MIXER) < Bits(threshold)


@cache
def dropper(name: str) -> Any:
    """`drop(patch, job, top, left)` multiplies a patch by dropout's factors, if the job has seeds."""
    element, size = type_and_size(name)
    pack = pack_length(size)

    @inline
    def drop(patch: Any, job: Any, top: int, left: int) -> None:
        if job[SEEDS]:
            x, y = place()
            gain = from_word(element, job[GAIN])
            for i in range(pack):
                seed = job[SEEDS] + min(top + y + i * SIDE, job[QUERIES] - 1) * about(job, SEEDS, ROW_STEP) * 8
                for j in range(pack):
                    patch[i * pack + j] *= element(0) if _is_dropped(seed, left + x + j * SIDE, job[DROPOUT]) else gain

    return drop


def factors(name: str) -> Any:
    """For the rules that hold all the weights."""
    element, size = type_and_size(name)
    divide = divider("int64")

    def factors(
        count: int, keys: int, multiplier: int, shift: int, out: int, seeds: int, threshold: int, gain: int
    ) -> None:
        number = grid_thread()
        while number < count:
            query, key = divide(number, keys, multiplier, shift)
            is_dropped = _is_dropped(seeds + 8 * query, key, threshold)
            store(element, out + number * size, element(0) if is_dropped else from_word(element, gain))
            number = opaque(number + grid_threads())

    return factors
