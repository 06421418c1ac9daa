"""What a block of attention does together: it takes jobs, and multiplies tiles by way of shared memory.

Threads stand in a square. The one at (x, y) has a *patch* of the scores: the queries y, y + SIDE, ... against the keys
x, x + SIDE, ... It also has *sums* for the rows y, y + SIDE, ... of the job's own tile, in one or two packs of columns.

Every access to shared memory in a product moves 16 bytes. Rows there are an odd number of packs apart, so neighbouring
rows share no bank. Each helper starts with a barrier before it writes there, and finds its thread's place anew:
`opaque` keeps the optimiser from holding those addresses in registers all the time.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda import attention_words as words
from numtensor.kernels.cuda.attention_words import COLUMN_STEP, LOCATED, MATRICES, MATRIX_WORDS, ROW_STEP, ROWS, WIDTH
from numtensor.kernels.cuda.native.intrinsics import (
    index_type,
    load,
    load_shared_wide,
    load_wide,
    opaque,
    registers,
    shared,
    type_and_size,
    viewed,
    word,
)
from numtensor.kernels.cuda.native.packs import writer
from numtensor.kernels.cuda.native.target import barrier, block, blocks, inline, thread
from numtensor.kernels.cuda.native.walk import finder
from numtensor.kernels.cuda.runtime.abi import SIDE, THREADS, WIDE, pack_length

Index = index_type("int32")  # for places in a tile
SIDE_BITS = SIDE.bit_length() - 1
CHUNK = 2 * SIDE  # columns of the queries and of the keys that are in shared memory at once
PACKS_IN_FLIGHT = 4  # that a thread fetches between two barriers
REGISTERS = (1 << 16) // (2 * THREADS)  # two blocks to a multiprocessor, so that one multiplies while the other loads

# Shared memory has the job's words, a word for votes, the panels of the operands, and a tile of weights.
VOTE = words.WORDS
PANELS_BYTE = (8 * (VOTE + 1) + WIDE - 1) & -WIDE
WEIGHTS_BYTE = PANELS_BYTE + (PACKS_IN_FLIGHT * THREADS + 8 * SIDE) * WIDE
SHARED_BYTES = WEIGHTS_BYTE + 4 * SIDE * (SIDE + 1) * WIDE


@inline
def words_in(memory: Any) -> Any:
    return viewed(np.int64, memory, 0)


@inline
def about(job: Any, operand: int, field: int) -> int:
    return job[MATRICES + operand * MATRIX_WORDS + field]


@inline
def place() -> tuple[int, int]:
    """(x, y). Each four threads stand in a square: shared memory serves wide loads faster if pairs ask for the same."""
    own = Index(opaque(thread()))
    return Index((own & 1) + (own >> 1 & SIDE - 2)), Index((own >> 1 & 1) + (own >> SIDE_BITS & -2))


@inline
def anywhere(memory: Any, is_true: bool) -> bool:
    """Whether it is true for any thread of the block."""
    cells = words_in(memory)
    barrier()
    if thread() == 0:
        cells[VOTE] = 0
    barrier()
    if is_true:
        cells[VOTE] = 1
    barrier()
    return cells[VOTE] != 0


def over_jobs(work: Any) -> Any:
    """The kernel that calls `work(memory)` for each job, once the job's words are in shared memory."""
    find = finder(LOCATED)

    def attention(
        jobs: int, table: int, walk: int, first_owned: int,
        query: int, key: int, value: int, mask: int, seeds: int, scale: int, threshold: int, trace: int, gradient: int,
        gain: int, flags: int, records: int, out: int,
    ) -> None:  # fmt: skip
        origins = (
            query, key, value, mask, seeds, scale, threshold, trace, gradient, gain, flags, records, out, first_owned,
        )  # fmt: skip
        memory = shared(np.uint8, SHARED_BYTES)
        job, offsets = words_in(memory), registers(np.int64, LOCATED)
        k = LOCATED + thread()
        while k < words.WORDS:
            job[k] = word(table, k - LOCATED)
            k += THREADS
        number = block()
        while number < jobs:
            if thread() == 0:
                find(offsets, number, walk)
                for k in range(LOCATED):
                    job[k] = offsets[k]
                for k in range(len(origins)):
                    job[k] += origins[k]
            barrier()
            work(memory)
            barrier()
            number += blocks()

    vars(attention)["max_registers"] = REGISTERS
    return attention


@cache
def row_joiner(name: str, adds: bool) -> Any:
    """`join(values, memory)`: a thread's value for each of its rows becomes the sum or the maximum over the row."""
    element, size = type_and_size(name)
    pack = pack_length(size)
    pitch = (SIDE + 1) * pack

    @inline
    def join(values: Any, memory: Any) -> None:
        parts, others = viewed(element, memory, PANELS_BYTE), registers(element, pack)
        x, y = place()
        barrier()
        for i in range(pack):
            parts[Index(x * pitch + y * pack) + i] = values[i]
        barrier()
        load_shared_wide(values, 0, pack, parts, Index(y * pack))
        for other in range(1, SIDE):
            load_shared_wide(others, 0, pack, parts, Index(y * pack) + other * pitch)
            for i in range(pack):
                values[i] = values[i] + others[i] if adds else max(values[i], others[i])

    return join


@cache
def _panel_movers(name: str, rows: int, columns: int, pitch: int) -> tuple[Any, Any]:
    """`fetch` takes a part of an operand into registers, with zeros beyond its edges, and `put` shares it."""
    element, size = type_and_size(name)
    pack = pack_length(size)
    across = columns // pack
    across_bits, down = across.bit_length() - 1, THREADS // across
    count = rows // down
    held = count * pack

    @inline
    def corner() -> tuple[int, int]:
        own = Index(opaque(thread()))
        return Index(own >> across_bits), Index((own & across - 1) * pack)

    @inline
    def fetch(values: Any, job: Any, operand: int, top: int, left: int) -> None:
        row, column = corner()
        row_step, column_step = about(job, operand, ROW_STEP), about(job, operand, COLUMN_STEP)
        address = job[operand] + ((top + row) * row_step + (left + column) * column_step) * size
        rows_left = about(job, operand, ROWS) - top - row
        room = about(job, operand, WIDTH) - left - column
        for k in range(held):
            values[k] = element(0)
        # One choice for all the packs, so that their loads are in flight together.
        if (room >= pack) & (column_step == 1) & ((address | row_step * size) & WIDE - 1 == 0):
            for k in range(count):
                if k * down < rows_left:
                    load_wide(values, k * pack, pack, address + k * down * size * row_step)
        elif room > 0:
            for k in range(count):
                for i in range(pack):
                    if (k * down < rows_left) & (i < room):
                        values[k * pack + i] = load(element, address + (k * down * row_step + i * column_step) * size)

    @inline
    def put(panels: Any, start: int, values: Any, factor: Any) -> None:
        row, column = corner()
        at = Index(start + row * pitch + column)
        for k in range(count):
            for i in range(pack):
                panels[at + k * down * pitch + i] = values[k * pack + i] * factor

    return fetch, put


@cache
def row_multiplier(name: str) -> Any:
    """`multiply(patch, memory, first, top, factor, second, left)`, for two operands of one width.

    The patch becomes the dot products of the rows of `first * factor` from `top` on with those of `second` from `left`.
    """
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    pairs, pitch = pack * pack, CHUNK + pack
    second_at, held = tile * pitch, tile * CHUNK // THREADS
    fetch, put = _panel_movers(name, tile, CHUNK, pitch)

    @inline
    def add_pack(patch: Any, panels: Any, rows_at: int, columns_at: int) -> None:
        of_rows, of_column = registers(element, pairs), registers(element, pack)
        for i in range(pack):
            load_shared_wide(of_rows, i * pack, pack, panels, rows_at + i * SIDE * pitch)
        for j in range(pack):
            load_shared_wide(of_column, 0, pack, panels, columns_at + j * SIDE * pitch)
            for d in range(pack):
                for i in range(pack):
                    patch[i * pack + j] += of_rows[i * pack + d] * of_column[d]

    @inline
    def multiply(patch: Any, memory: Any, first: int, top: int, factor: Any, second: int, left: int) -> None:
        job, panels = words_in(memory), viewed(element, memory, PANELS_BYTE)
        of_first, of_second = registers(element, held), registers(element, held)
        for k in range(pairs):
            patch[k] = element(0)
        done = 0
        while done < about(job, first, WIDTH):
            fetch(of_first, job, first, top, done)
            fetch(of_second, job, second, left, done)
            barrier()
            put(panels, 0, of_first, factor)
            put(panels, second_at, of_second, element(1))
            barrier()
            x, y = place()
            rows_at, columns_at = Index(y * pitch), Index(second_at + x * pitch)
            end = Index(rows_at + min(about(job, first, WIDTH) - done, CHUNK))
            while rows_at < end:
                add_pack(patch, panels, rows_at, columns_at)
                rows_at, columns_at = Index(rows_at + pack), Index(columns_at + pack)
            done += CHUNK

    return multiply


@cache
def weighted_adder(name: str, packs: int) -> Any:
    """`add(sums, patch, memory, owns_keys, operand, top, left, factor)`

    To each of the job's own rows it adds the rows of `operand * factor` from `top` on, weighted by the block's patches.
    The slab starts at column `left`.
    """
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    slab, width = packs * tile, packs * pack
    depth = min(tile, PACKS_IN_FLIGHT * SIDE // packs)
    held = depth * slab // THREADS
    pitch = (SIDE + 1) * pack
    fetch, put = _panel_movers(name, depth, slab, slab)

    @inline
    def share_weights(weights: Any, patch: Any, owns_keys: bool) -> None:
        """With a line for each row of the other side, in which the own rows of one thread make up a pack."""
        x, y = place()
        first_line, slot = (y, x) if owns_keys else (x, y)
        at = Index(opaque(first_line * (SIDE + 1) + slot) * pack)
        for line in range(pack):
            for k in range(pack):
                weights[at + line * SIDE * pitch + k] = patch[line * pack + k] if owns_keys else patch[k * pack + line]

    @inline
    def add_row(sums: Any, weights: Any, weights_at: int, panel: Any, panel_at: int) -> None:
        factors, values = registers(element, pack), registers(element, width)
        load_shared_wide(factors, 0, pack, weights, weights_at)
        for j in range(packs):
            load_shared_wide(values, j * pack, pack, panel, panel_at + j * tile)
        for i in range(pack):
            for j in range(width):
                sums[i * width + j] += factors[i] * values[j]

    @inline
    def add(
        sums: Any, patch: Any, memory: Any, owns_keys: bool, operand: int, top: int, left: int, factor: Any
    ) -> None:
        job, values = words_in(memory), registers(element, held)
        panel, weights = viewed(element, memory, PANELS_BYTE), viewed(element, memory, WEIGHTS_BYTE)
        share_weights(weights, patch, owns_keys)  # the product that made the patch had barriers
        rows = Index(min(about(job, operand, ROWS) - top, tile))
        done = Index(0)
        while done < rows:
            fetch(values, job, operand, top + done, left)
            barrier()
            put(panel, 0, values, factor)
            barrier()
            x, y = place()
            weights_at, panel_at = Index(done * pitch + y * pack), Index(x * pack)
            end = Index(min(rows - done, depth) * slab)
            while panel_at < end:
                for k in range(pack):
                    add_row(sums, weights, weights_at + k * pitch, panel, panel_at + k * slab)
                weights_at, panel_at = Index(weights_at + pack * pitch), Index(panel_at + pack * slab)
            done = Index(done + depth)

    return add


@cache
def sums_writer(name: str, packs: int) -> Any:
    """`write(sums, out, top, rows, left, columns, pitch)`, for a result of `rows` by `columns` elements at `out`."""
    element, size = type_and_size(name)
    pack, tile = pack_length(size), words.tile_length(size)
    write_pack = writer(element, pack)

    @inline
    def write(sums: Any, out: int, top: int, rows: int, left: int, columns: int, pitch: int) -> None:
        values = registers(element, pack)
        x, y = place()
        for i in range(pack):
            row = top + y + i * SIDE
            for j in range(packs):
                column = left + j * tile + x * pack
                for k in range(pack):
                    values[k] = sums[(i * packs + j) * pack + k]
                if row < rows:
                    write_pack(values, out + (row * pitch + column) * size, column, columns)

    return write
