"""A thread's patch of attention's scores, with the mask and causality. Both passes get the same bits from it."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda import attention_words as words
from numtensor.kernels.cuda.attention_words import COLUMN_STEP, FLAGS, IS_CAUSAL, KEYS, MASK_KIND, QUERIES, ROW_STEP
from numtensor.kernels.cuda.native.attention_tiles import Index, about, anywhere, place, row_multiplier, words_in
from numtensor.kernels.cuda.native.intrinsics import from_word, load, registers, type_and_size
from numtensor.kernels.cuda.native.target import inline
from numtensor.kernels.cuda.runtime.abi import SIDE, pack_length
from numtensor.kernels.planning.attention import BOOLS, KEY, MASK, NO_MASK, QUERY, SCALE

HIDDEN = -np.inf


@cache
def _filler(name: str) -> Any:
    _, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)

    @inline
    def fill(patch: Any, job: Any, top: int, left: int, is_causal: bool, value: Any) -> None:
        """Fills in `value` past the last key, and if it is causal, past each query's own."""
        x, y = place()
        room = Index(min(job[KEYS] - left, tile) - x)
        ahead = Index(max(-tile, min(top - left, tile)) + y - x) if is_causal else Index(tile)
        for i in range(pack):
            end = min(room, Index(ahead + i * SIDE + 1))
            for j in range(pack):
                patch[i * pack + j] = patch[i * pack + j] if j * SIDE < end else value

    return fill


@cache
def cutter(name: str) -> Any:
    """`cut(patch, job, top, left, value)` fills in `value` for the pairs that take no part at all.

    With a mask, those of a query and a later key do: as in the composite form, -inf is added to their scores.
    """
    fill = _filler(name)

    @inline
    def cut(patch: Any, job: Any, top: int, left: int, value: Any) -> None:
        fill(patch, job, top, left, (job[IS_CAUSAL] != 0) & (job[MASK_KIND] == NO_MASK), value)

    return cut


def _mask_reader(name: str, stored: Any) -> Any:
    element, size = type_and_size(name)
    pack = pack_length(size)
    stored_size, has_bools = np.dtype(stored).itemsize, stored is np.uint8

    @inline
    def read(biases: Any, job: Any, top: int, left: int) -> None:
        """Past the edges it repeats the last row and column, so that no load waits for a branch."""
        x, y = place()
        for i in range(pack):
            row = min(top + y + i * SIDE, job[QUERIES] - 1) * about(job, MASK, ROW_STEP)
            for j in range(pack):
                column = min(left + x + j * SIDE, job[KEYS] - 1) * about(job, MASK, COLUMN_STEP)
                value = load(stored, job[MASK] + (row + column) * stored_size)
                if has_bools:
                    biases[i * pack + j] = element(0) if value else element(HIDDEN)
                else:
                    biases[i * pack + j] = element(value)

    return read


@cache
def scorer(name: str) -> Any:
    """`score(patch, sees, memory, query_tile, key_tile)` says whether the pair of tiles counts. If so it scores it.

    It sets `sees` to 1 for the thread's queries that a mask lets see one of its keys. A pair that is hidden does not
    count, unless an operand is *spoiled* there by an infinity or a NaN: zero times that is NaN, and how far it spreads
    must not depend on the size of a tile.
    """
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    pairs = pack * pack
    read_bools, read_biases = _mask_reader(name, np.uint8), _mask_reader(name, element)
    multiply, fill, cut = row_multiplier(name), _filler(name), cutter(name)

    @inline
    def is_spoiled(job: Any, query_tile: int, key_tile: int) -> bool:
        of_keys = job[FLAGS] + job[words.QUERY_TILES]
        return (load(np.uint8, job[FLAGS] + query_tile) | load(np.uint8, of_keys + key_tile)) != 0

    @inline
    def fetch_biases(biases: Any, sees: Any, job: Any, top: int, left: int) -> bool:
        """Returns whether they show any key."""
        if job[MASK_KIND] == BOOLS:
            read_bools(biases, job, top, left)
        else:
            read_biases(biases, job, top, left)
        fill(biases, job, top, left, job[IS_CAUSAL] != 0, element(HIDDEN))
        shows_any = False
        for i in range(pack):
            for j in range(pack):
                is_shown = biases[i * pack + j] != element(HIDDEN)
                sees[i] = element(1) if is_shown else sees[i]
                shows_any |= is_shown
        return shows_any

    @inline
    def score(patch: Any, sees: Any, memory: Any, query_tile: int, key_tile: int) -> bool:
        job, biases = words_in(memory), registers(element, pairs)
        top, left = query_tile * tile, key_tile * tile
        if job[IS_CAUSAL] and key_tile > query_tile and not is_spoiled(job, query_tile, key_tile):
            return False
        for k in range(pairs):
            biases[k] = element(0)
        if job[MASK_KIND] != NO_MASK:
            is_shown = anywhere(memory, fetch_biases(biases, sees, job, top, left))
            if not is_shown and not is_spoiled(job, query_tile, key_tile):
                return False
        multiply(patch, memory, QUERY, top, from_word(element, job[SCALE]), KEY, left)
        for k in range(pairs):
            patch[k] += biases[k]
        cut(patch, job, top, left, element(HIDDEN))
        return True

    return score
