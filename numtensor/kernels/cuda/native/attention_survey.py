"""The pass before attention's kernels. It flags the tiles that may not be skipped, and writes the queries' records."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda import attention_words as words
from numtensor.kernels.cuda.attention_words import COLUMN_STEP, OWN, QUERIES, QUERY_TILES, ROW_STEP, ROWS, WIDTH
from numtensor.kernels.cuda.native.attention_tiles import about, anywhere, over_jobs, place, row_joiner, words_in
from numtensor.kernels.cuda.native.intrinsics import load, registers, store, type_and_size
from numtensor.kernels.cuda.native.target import inline, thread
from numtensor.kernels.cuda.runtime.abi import SIDE, pack_length
from numtensor.kernels.planning.attention import GRADIENT, KEY, QUERY, TRACE, VALUE


def survey(name: str) -> Any:
    """A job owns a tile of queries or, after those, one of keys."""
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    add_up = row_joiner(name, adds=True)

    @inline
    def is_finite(x: Any) -> bool:
        return abs(x) < element(np.inf)

    @inline
    def element_of(job: Any, operand: int, row: int, column: int) -> Any:
        """Rows past the edge repeat the last one."""
        offset = min(row, about(job, operand, ROWS) - 1) * about(job, operand, ROW_STEP)
        return load(element, job[operand] + (offset + column * about(job, operand, COLUMN_STEP)) * size)

    @inline
    def has_finite_rows(job: Any, operand: int, top: int) -> bool:
        x, y = place()
        found, column = True, np.int64(x)
        while column < about(job, operand, WIDTH):
            for i in range(pack):
                found &= is_finite(element_of(job, operand, top + y + i * SIDE, column))
            column += SIDE
        return found

    @inline
    def write_records(memory: Any, top: int) -> bool:
        """Returns whether they are finite. The spare queries of a last tile get a factor of 0."""
        job, dots = words_in(memory), registers(element, pack)
        x, y = place()
        columns = about(job, GRADIENT, WIDTH)
        for i in range(pack):
            dots[i] = element(0)
        column = np.int64(x)
        while column < columns:
            for i in range(pack):
                query = top + y + i * SIDE
                dots[i] += element_of(job, GRADIENT, query, column) * element_of(job, TRACE, query, column)
            column += SIDE
        add_up(dots, memory)
        found = True
        if x == 0:
            for i in range(pack):
                query = top + y + i * SIDE
                peak = element_of(job, TRACE, query, columns + words.PEAK)
                factor = element_of(job, TRACE, query, columns + words.FACTOR)
                found &= is_finite(peak) & is_finite(factor) & is_finite(dots[i])
                record = job[words.RECORDS] + query * words.RECORD_LENGTH * size
                store(element, record + words.PEAK * size, peak)
                store(element, record + words.FACTOR * size, factor if query < job[QUERIES] else element(0))
                store(element, record + words.DOT * size, dots[i])
        return found

    @inline
    def work(memory: Any) -> None:
        job = words_in(memory)
        if job[OWN] < job[QUERY_TILES]:
            is_clean = has_finite_rows(job, QUERY, job[OWN] * tile)
            if job[GRADIENT]:
                is_clean &= write_records(memory, job[OWN] * tile)
        else:
            top = (job[OWN] - job[QUERY_TILES]) * tile
            is_clean = has_finite_rows(job, KEY, top) & has_finite_rows(job, VALUE, top)
        is_spoiled = anywhere(memory, not is_clean)
        if thread() == 0:
            store(np.uint8, job[words.FLAGS] + job[OWN], np.uint8(is_spoiled))

    return over_jobs(work)
