"""Attention and its gradients, a tile of queries against a tile of keys at a time. See `cuda.attention_words`.

The forward kernel keeps a running peak and total for each query, and rescales its sums when the peak rises. The
backward kernel works out each tile's weights again from the final ones. Each of its jobs makes one of the three
gradients for rows that it owns, so nothing is added with atomics, and a thread holds only one set of sums.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda import attention_words as words
from numtensor.kernels.cuda.attention_words import KEYS, OUT, OWN, QUERIES, SHARE, SHARES, SLAB, WIDTH
from numtensor.kernels.cuda.native.attention_dropout import dropper
from numtensor.kernels.cuda.native.attention_scores import HIDDEN, cutter, scorer
from numtensor.kernels.cuda.native.attention_tiles import (
    about,
    anywhere,
    over_jobs,
    place,
    row_joiner,
    row_multiplier,
    sums_writer,
    weighted_adder,
    words_in,
)
from numtensor.kernels.cuda.native.intrinsics import from_word, load, registers, store, type_and_size
from numtensor.kernels.cuda.native.sets import exp
from numtensor.kernels.cuda.native.target import inline
from numtensor.kernels.cuda.runtime.abi import SIDE, pack_length
from numtensor.kernels.planning.attention import GRADIENT, KEY, NO_MASK, QUERY, SCALE, VALUE


def forward(name: str, packs: int) -> Any:
    """A slab is `packs` tiles wide."""
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    slab, width = packs * tile, packs * pack
    pairs, results = pack * pack, pack * width
    score, drop = scorer(name), dropper(name)
    highest, add_up = row_joiner(name, adds=False), row_joiner(name, adds=True)
    add_weighted, write = weighted_adder(name, packs), sums_writer(name, packs)

    @inline
    def shift_for(peak: Any) -> Any:
        """Scores that are all -inf so far must give weights of 0."""
        return element(0) if peak == element(HIDDEN) else peak

    @inline
    def weigh(patch: Any, sums: Any, peaks: Any, totals: Any, memory: Any, shrink: Any) -> None:
        """Turns scores into weights relative to the running peaks. Those ignore NaN, which reaches the total anyway."""
        risen = registers(element, pack)
        for i in range(pack):
            risen[i] = peaks[i]
            for j in range(pack):
                risen[i] = patch[i * pack + j] if patch[i * pack + j] > risen[i] else risen[i]
        highest(risen, memory)
        for i in range(pack):
            shift = shift_for(risen[i])
            decay = exp(peaks[i] - shift)
            peaks[i] = risen[i]
            totals[i] *= decay
            for j in range(width):
                sums[i * width + j] *= decay
            for j in range(pack):
                weight = exp(patch[i * pack + j] - shift)
                totals[i] += weight
                patch[i * pack + j] = weight * shrink

    @inline
    def sweep(sums: Any, peaks: Any, totals: Any, sees: Any, memory: Any, shrink: Any) -> None:
        job, patch = words_in(memory), registers(element, pairs)
        for k in range(results):
            sums[k] = element(0)
        for i in range(pack):
            peaks[i], totals[i] = element(HIDDEN), element(0)
            sees[i] = element(job[words.MASK_KIND] == NO_MASK)
        other = job[SHARE]
        while other * tile < job[KEYS]:
            if score(patch, sees, memory, job[OWN], other):
                weigh(patch, sums, peaks, totals, memory, shrink)
                drop(patch, job, job[OWN] * tile, other * tile)
                add_weighted(sums, patch, memory, False, VALUE, other * tile, job[SLAB] * slab, element(1))
            other += job[SHARES]
        add_up(totals, memory)
        highest(sees, memory)

    @inline
    def normalise(sums: Any, totals: Any, sees: Any, is_share: bool, shrink: Any) -> bool:
        """Returns whether all results are finite. A share without weights keeps its sums, which are 0 or NaN."""
        is_finite, growth = True, element(1) / shrink
        for i in range(pack):
            factor = element(1) if is_share & (totals[i] == 0) else element(1) / totals[i]
            for j in range(width):
                result = sums[i * width + j] * factor * growth if is_share | (sees[i] != 0) else element(0)
                is_finite &= abs(result) < element(np.inf)
                sums[i * width + j] = result
        return is_finite

    @inline
    def write_statistics(peaks: Any, totals: Any, sees: Any, job: Any) -> None:
        x, y = place()
        columns = about(job, VALUE, WIDTH)
        for i in range(pack):
            query = job[OWN] * tile + y + i * SIDE
            at = job[OUT] + (query * (columns + job[words.EXTRA]) + columns) * size
            if (x == 0) & (query < job[QUERIES]):
                if job[SHARES] > 1:
                    store(element, at + words.PEAK * size, peaks[i])
                    store(element, at + words.TOTAL * size, totals[i])
                    store(element, at + words.SEES * size, sees[i])
                else:
                    store(element, at + words.PEAK * size, shift_for(peaks[i]))
                    store(element, at + words.FACTOR * size, element(1) / totals[i] if sees[i] else element(0))

    @inline
    def work(memory: Any) -> None:
        job, sums = words_in(memory), registers(element, results)
        peaks, totals, sees = registers(element, pack), registers(element, pack), registers(element, pack)
        shrink = element(1)
        while True:
            sweep(sums, peaks, totals, sees, memory, shrink)
            is_finite = normalise(sums, totals, sees, job[SHARES] > 1, shrink)
            if shrink < 1 or not anywhere(memory, not is_finite):
                break
            # Sums of huge values can overflow before they are divided, but not with weights that add up to under 1.
            shrink = from_word(element, job[words.SHRINK])
        columns = about(job, VALUE, WIDTH)
        write(sums, job[OUT], job[OWN] * tile, job[QUERIES], job[SLAB] * slab, columns, columns + job[words.EXTRA])
        if job[words.EXTRA] and job[SLAB] == 0:
            write_statistics(peaks, totals, sees, job)

    return over_jobs(work)


def backward(name: str, packs: int) -> Any:
    """A gradient is a weighted sum of the rows of one operand, which tells the three kinds of job apart.

    | gradient of | adds up the rows of | weighted by |
    | --- | --- | --- |
    | the queries | KEY | the gradients of the scores |
    | the keys | QUERY | the gradients of the scores |
    | the values | GRADIENT | the weights, after dropout |
    """
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    slab, width = packs * tile, packs * pack
    pairs, results = pack * pack, pack * width
    score, cut, drop, multiply = scorer(name), cutter(name), dropper(name), row_multiplier(name)
    add_weighted, write = weighted_adder(name, packs), sums_writer(name, packs)

    @inline
    def recorded(job: Any, query: int, field: int) -> Any:
        return load(element, job[words.RECORDS] + (query * words.RECORD_LENGTH + field) * size)

    @inline
    def weigh(patch: Any, job: Any, top: int) -> None:
        """Turns scores into weights. A query whose factor is 0 takes no part."""
        _, y = place()
        for i in range(pack):
            peak, factor = (
                recorded(job, top + y + i * SIDE, words.PEAK),
                recorded(job, top + y + i * SIDE, words.FACTOR),
            )
            for j in range(pack):
                weight = exp(patch[i * pack + j] - peak) * factor
                patch[i * pack + j] = element(0) if factor == 0 else weight

    @inline
    def through_softmax(patch: Any, memory: Any, top: int, left: int) -> None:
        """Turns weights into the gradients of the scores."""
        job, slopes = words_in(memory), registers(element, pairs)
        multiply(slopes, memory, GRADIENT, top, element(1), VALUE, left)
        drop(slopes, job, top, left)
        _, y = place()
        for i in range(pack):
            dot, factor = recorded(job, top + y + i * SIDE, words.DOT), recorded(job, top + y + i * SIDE, words.FACTOR)
            for j in range(pack):
                slope = (slopes[i * pack + j] - dot) * patch[i * pack + j]
                patch[i * pack + j] = element(0) if factor == 0 else slope
        cut(patch, job, top, left, element(0))

    @inline
    def summed_operand(job: Any) -> tuple[int, int]:
        """With the slab's first column."""
        if job[SLAB] >= job[words.FIRST_SLABS]:
            return GRADIENT, (job[SLAB] - job[words.FIRST_SLABS]) * slab
        return QUERY if job[words.OWNS_KEYS] else KEY, job[SLAB] * slab

    @inline
    def add_tile(sums: Any, memory: Any, other: int) -> None:
        job, patch, sees = words_in(memory), registers(element, pairs), registers(element, pack)
        query_tile, key_tile = (other, job[OWN]) if job[words.OWNS_KEYS] else (job[OWN], other)
        if score(patch, sees, memory, query_tile, key_tile):
            weigh(patch, job, query_tile * tile)
            if job[SLAB] >= job[words.FIRST_SLABS]:
                drop(patch, job, query_tile * tile, key_tile * tile)
            else:
                through_softmax(patch, memory, query_tile * tile, key_tile * tile)
            operand, left = summed_operand(job)
            factor = from_word(element, job[SCALE]) if operand == QUERY else element(1)
            add_weighted(sums, patch, memory, operand != KEY, operand, other * tile, left, factor)

    @inline
    def work(memory: Any) -> None:
        job, sums = words_in(memory), registers(element, results)
        for k in range(results):
            sums[k] = element(0)
        other = job[SHARE]
        while other * tile < job[QUERIES if job[words.OWNS_KEYS] else KEYS]:
            add_tile(sums, memory, other)
            other += job[SHARES]
        operand, left = summed_operand(job)
        if operand == KEY:
            for k in range(results):
                sums[k] *= from_word(element, job[SCALE])
        out = job[OUT] + (job[words.VALUES_AT] if operand == GRADIENT else 0)
        columns = about(job, operand, WIDTH)
        write(sums, out, job[OWN] * tile, job[QUERIES if operand == KEY else KEYS], left, columns, columns)

    return over_jobs(work)
