"""The two kernels of convolution. They take the same words, but for the last. See `kernels.cuda.conv_product`.

Neither lets the padding take part in a result, so an infinite weight spoils only the windows in which it meets a pixel.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.conv_axes import (
    OTHER,
    PLACE,
    TERMS,
    WINDOWED,
    Job,
    bounds_test,
    job_finder,
    term_finder,
)
from numtensor.kernels.cuda.native.intrinsics import (
    element_type,
    index_type,
    load,
    load_shared_wide,
    opaque,
    registers,
    shared,
    store,
    viewed,
)
from numtensor.kernels.cuda.native.target import barrier, block, blocks, inline, thread
from numtensor.kernels.cuda.runtime.abi import SIDE, THREADS, UNROLL, WARP, pack_length

WARPS = THREADS // WARP
WARP_BITS, WARPS_BITS, THREAD_BITS = (each.bit_length() - 1 for each in (WARP, WARPS, THREADS))
REGISTER_FILE = 1 << 16  # of a multiprocessor
SECTOR = min(8, SIDE)  # threads whose neighbouring stores fill the smallest unit of memory


def _recorder(index: str, capacity: int) -> Any:
    """A list of terms in shared memory has `capacity` pairs of WINDOWED and PLACE, and then as many of OTHER."""
    Index = index_type(index)
    find_terms = term_finder(index)

    @inline
    def record(entries: Any, slot: int, number: int, axis: int) -> None:
        terms = registers(Index, TERMS)
        find_terms(terms, number, axis)
        entries[2 * slot + WINDOWED] = terms[WINDOWED]
        entries[2 * slot + PLACE] = terms[PLACE]
        entries[2 * capacity + slot] = terms[OTHER]

    return record


def _multiplier(element: Any, height: int, width: int, down: int, across: int, step: int) -> Any:
    """A patch is made of packs. Those of neighbouring threads are neighbours, so their loads share no bank."""
    pack = pack_length(np.dtype(element).itemsize)
    row_pitch, column_pitch = height * down + pack, width * across + pack
    row_packs, column_packs = height // pack, width // pack

    if step > 1:  # the compiler would not unroll a loop over the depth, so it is halved until none is left
        half = step // 2
        multiply_half = _multiplier(element, height, width, down, across, half)

        @inline
        def multiply_halves(totals: Any, panels: Any, rows_at: int, columns_at: int) -> None:
            multiply_half(totals, panels, rows_at, columns_at)
            multiply_half(totals, panels, rows_at + half * row_pitch, columns_at + half * column_pitch)

        return multiply_halves

    @inline
    def multiply(totals: Any, panels: Any, rows_at: int, columns_at: int) -> None:
        left, right = registers(element, height), registers(element, width)
        for i in range(row_packs):
            load_shared_wide(left, i * pack, pack, panels, rows_at + i * pack * down)
        for j in range(column_packs):
            load_shared_wide(right, j * pack, pack, panels, columns_at + j * pack * across)
        for i in range(height):
            for j in range(width):
                totals[i * width + j] += left[i] * right[j]

    return multiply


def _exact_sum(element: Any, index: str) -> Any:
    size = np.dtype(element).itemsize
    Index = index_type(index)
    find_terms = term_finder(index)
    is_inside = bounds_test(index)

    @inline
    def exact_sum(row: int, column: int, place: int, job: Job, last: int, signs: int) -> Any:
        """One result, slowly, with no term for the padding. `row` and `column` are addresses in the operands."""
        terms = registers(Index, TERMS)
        total = element(0)
        number = job.first
        while (number < job.first + job.depth) & (total == total):
            find_terms(terms, number, job.depth_axis)
            if is_inside(place + terms[PLACE], last, signs):
                total += load(element, row + terms[OTHER] * size) * load(element, column + terms[WINDOWED] * size)
            number += 1
        return total

    return exact_sum


def tiled(name: str, index: str, height: int, width: int, across: int, rounds: int, resident: int) -> Any:
    """Each thread keeps a patch of `height` by `width` results in registers. A row of the tile has `across` threads.

    A step multiplies a panel of each operand in shared memory, while the next two panels are on their way from global
    memory. Those go to a second buffer, so a step needs one barrier. Nothing is divided in a step: the block lists the
    terms of its columns once, and those of the depth a chunk ahead.

    Registers are scarce. `opaque` keeps the optimiser from computing early, and so holding, what is only needed late.
    """
    element = element_type(name)
    Index = index_type(index)
    stored_index = element_type(index)
    size = np.dtype(element).itemsize
    pack = pack_length(size)
    down = THREADS // across
    across_bits = across.bit_length() - 1
    tile_rows, tile_columns, step = height * down, width * across, rounds * WARPS
    # With a pack of padding, threads that stand along the depth store to different banks.
    row_pitch, column_pitch = tile_rows + pack, tile_columns + pack
    buffer = step * (row_pitch + column_pitch)
    row_loads, column_loads = tile_rows // WARP, tile_columns // WARP  # of a thread in a round
    chunk = max(THREADS, 2 * step)
    ring = 2 * chunk
    chunk_turns = chunk // THREADS
    column_turns = -(-tile_columns // THREADS)
    depths_byte = 2 * buffer * size
    columns_byte = depths_byte + TERMS * ring * np.dtype(index).itemsize
    shared_bytes = columns_byte + TERMS * tile_columns * np.dtype(index).itemsize
    results, row_values, column_values = height * width, rounds * row_loads, rounds * column_loads

    find_job = job_finder(index, tile_rows)
    is_inside = bounds_test(index)
    record_depth, record_column = _recorder(index, ring), _recorder(index, tile_columns)
    multiply = _multiplier(element, height, width, down, across, step)
    exact_sum = _exact_sum(element, index)

    @inline
    def loader(own: int, along_depth: int) -> tuple[int, int]:
        """The depth and the first line that this thread loads, such that a warp follows the operand's memory."""
        if along_depth:
            return Index(own & WARPS - 1), Index(own >> WARPS_BITS)
        return Index(own >> WARP_BITS), Index(own & WARP - 1)

    @inline
    def in_tile(own: int) -> tuple[int, int]:
        """Each four threads stand in a square: shared memory serves wide loads faster if pairs ask for the same."""
        return (own & 1) + (own >> 1 & across - 2), (own >> 1 & 1) + (own >> across_bits & -2)

    @inline
    def column_in(slot: int, along_depth: int) -> int:
        """Columns are dealt out to the packs, so that neighbouring threads store neighbouring results.

        Loads along the depth gain more from having neighbouring taps side by side.
        """
        dealt = (slot & -pack * SECTOR) + (slot & pack - 1) * SECTOR + (slot // pack & SECTOR - 1)
        return slot if along_depth else dealt

    @inline
    def in_patch(own: int, k: int, threads: int) -> int:
        """The k-th row or slot of a thread's patch."""
        return (k & -pack) * threads + own * pack + (k & pack - 1)

    @inline
    def list_chunk(depths: Any, start: int, job: Job) -> None:
        for turn in range(chunk_turns):
            d = Index(start + turn * THREADS + thread())
            if d < job.depth:
                record_depth(depths, d & ring - 1, job.first + d, job.depth_axis)

    @inline
    def fetch_rows(values: Any, plain: int, offsets: Any, depths: Any, start: int, count: int) -> None:
        """Beyond the depth both operands are zero, since a zero in only one could meet an infinity."""
        for k in range(row_values):
            values[k] = element(0)
        for r in range(rounds):
            d = Index(start + r * WARPS)
            if d < count:
                term = Index(depths[2 * ring + (d & ring - 1)])
                for i in range(row_loads):
                    values[r * row_loads + i] = load(element, plain + Index(offsets[i] + term) * size)

    @inline
    def fetch_columns(
        values: Any, windowed: int, columns: Any, line: int, depths: Any, start: int, count: int, last: int, signs: int
    ) -> None:
        of_depth, of_column = registers(stored_index, 2), registers(stored_index, 2)
        for k in range(column_values):
            values[k] = element(0)
        for r in range(rounds):
            d = Index(start + r * WARPS)
            if d < count:
                load_shared_wide(of_depth, 0, 2, depths, 2 * (d & ring - 1))
                for j in range(column_loads):
                    load_shared_wide(of_column, 0, 2, columns, 2 * (line + j * WARP))
                    address = windowed + Index(of_column[WINDOWED] + of_depth[WINDOWED]) * size
                    if is_inside(Index(of_column[PLACE] + of_depth[PLACE]), last, signs):
                        values[r * column_loads + j] = load(element, address)

    @inline
    def store_panels(panels: Any, rows_to: int, of_rows: Any, columns_to: int, of_columns: Any) -> None:
        for r in range(rounds):
            for i in range(row_loads):
                panels[rows_to + r * WARPS * row_pitch + i * WARP] = of_rows[r * row_loads + i]
            for j in range(column_loads):
                panels[columns_to + r * WARPS * column_pitch + j * WARP] = of_columns[r * column_loads + j]

    @inline
    def accumulate(
        totals: Any, memory: Any, job: Job, plain: int, rows: int, plain_row: int, plain_along_depth: int,
        windowed: int, along_depth: int, last: int, signs: int,
    ) -> None:  # fmt: skip
        panels = viewed(element, memory, 0)
        depths, columns = viewed(stored_index, memory, depths_byte), viewed(stored_index, memory, columns_byte)
        of_rows, of_columns = registers(element, row_values), registers(element, column_values)
        own = Index(opaque(thread()))
        x, y = in_tile(own)
        rows_at, columns_at = Index(y * pack), Index(step * row_pitch + x * pack)
        row_depth, row_line = loader(own, plain_along_depth)
        column_depth, column_line = loader(own, along_depth)
        rows_to = Index(row_depth * row_pitch + row_line)
        columns_to = Index(step * row_pitch + column_depth * column_pitch + column_line)

        # Rows and columns past the edge repeat the last one. Their results are not stored.
        row_offsets = registers(Index, row_loads)
        for i in range(row_loads):
            row_offsets[i] = Index(opaque(min(job.top + row_line + i * WARP, rows - 1) * plain_row))
        for turn in range(column_turns):
            slot = turn * THREADS + own
            if slot < tile_columns:
                number = job.left + min(column_in(slot, along_depth), job.columns - 1)
                record_column(columns, slot, number, job.column_axis)
        list_chunk(depths, 0, job)
        barrier()
        fetch_rows(of_rows, plain, row_offsets, depths, row_depth, job.depth)
        fetch_columns(of_columns, windowed, columns, column_line, depths, column_depth, job.depth, last, signs)
        store_panels(panels, rows_to, of_rows, columns_to, of_columns)

        for k in range(results):
            totals[k] = element(0)
        done = Index(0)
        while done < job.depth:
            if not done & chunk - 1:
                list_chunk(depths, done + chunk, job)
            barrier()
            current = Index((done & step) * (row_pitch + column_pitch))  # where this step's buffer starts
            done = Index(done + step)
            fetch_rows(of_rows, plain, row_offsets, depths, done + row_depth, job.depth)
            fetch_columns(
                of_columns, windowed, columns, column_line, depths, done + column_depth, job.depth, last, signs
            )
            multiply(totals, panels, current + rows_at, current + columns_at)
            store_panels(panels, buffer - current + rows_to, of_rows, buffer - current + columns_to, of_columns)

    @inline
    def store_patch(totals: Any, columns: Any, job: Job, out: int, rows: int, out_row: int, along_depth: int) -> bool:
        """Returns whether the patch has a NaN."""
        x, y = in_tile(opaque(thread()))
        has_nan = False
        for j in range(width):
            slot = in_patch(x, j, across)
            is_used = Index(column_in(slot, along_depth)) < job.columns
            offset = Index(columns[2 * tile_columns + slot])
            for i in range(height):
                row = Index(job.top + in_patch(y, i, down))
                total = totals[i * width + j]
                has_nan |= total != total
                if is_used & (row < Index(rows)):
                    store(element, out + Index(offset + row * out_row) * size, total)
        return has_nan

    @inline
    def redo_nans(
        columns: Any, job: Job, out: int, rows: int, out_row: int, plain: int, plain_row: int,
        windowed: int, along_depth: int, last: int, signs: int,
    ) -> None:  # fmt: skip
        """The panels hold zeros for the padding, and a NaN may be just such a zero times an infinity."""
        x, y = in_tile(opaque(thread()))
        unchecked = opaque(results)
        while unchecked:
            unchecked -= 1
            row = job.top + in_patch(y, unchecked & height - 1, down)
            slot = in_patch(x, unchecked // height, across)
            if (row < rows) & (column_in(slot, along_depth) < job.columns):
                target = out + (Index(columns[2 * tile_columns + slot]) + row * out_row) * size
                total = load(element, target)
                if total != total:
                    row_start = plain + row * plain_row * size
                    column_start = windowed + Index(columns[2 * slot + WINDOWED]) * size
                    place = Index(columns[2 * slot + PLACE])
                    store(element, target, exact_sum(row_start, column_start, place, job, last, signs))

    def tiled(
        tiles: int, high: int, high_multiplier: int, high_shift: int, wide: int, wide_multiplier: int, wide_shift: int,
        groups: int, groups_multiplier: int, groups_shift: int, shares: int, shares_multiplier: int, shares_shift: int,
        axes: int, axis_words: int, rows: int, last: int, signs: int,
        out_share: int, out_group: int, out_row: int, plain_group: int, plain_row: int, windowed_group: int,
        along_depth: int, plain_along_depth: int, out: int, windowed: int, plain: int,
    ) -> None:  # fmt: skip
        divisors = (
            (high, high_multiplier, high_shift), (wide, wide_multiplier, wide_shift),
            (groups, groups_multiplier, groups_shift), (shares, shares_multiplier, shares_shift),
        )  # fmt: skip
        memory = shared(np.uint8, shared_bytes)
        totals = registers(element, results)
        columns = viewed(stored_index, memory, columns_byte)
        tile = block()
        while tile < tiles:
            job = find_job(tile, divisors, axes, axis_words)
            own_plain = opaque(plain + job.group * plain_group * size)
            own_windowed = opaque(windowed + job.group * windowed_group * size)
            accumulate(
                totals, memory, job, own_plain, rows, plain_row, plain_along_depth,
                own_windowed, along_depth, last, signs,
            )  # fmt: skip
            job = find_job(opaque(tile), divisors, axes, axis_words)  # the steps had no registers to keep it in
            own_out = out + (job.share * out_share + job.group * out_group) * size
            has_nan = store_patch(totals, columns, job, own_out, rows, out_row, along_depth)
            if has_nan & (signs != 0):
                redo_nans(
                    columns, job, own_out, rows, out_row, own_plain, plain_row, own_windowed, along_depth, last, signs
                )
            barrier()  # the next tile writes where this one still reads
            tile += blocks()

    vars(tiled)["max_registers"] = REGISTER_FILE // (resident * THREADS) & -8
    return tiled


def thin(name: str, index: str, height: int) -> Any:
    """For few rows, as in depthwise layers and the gradient of an RGB image, where a tile would be mostly empty.

    A thread has one column and `height` rows, so it loads the windowed operand straight into registers. Where a block
    has fewer columns than threads, lanes of threads share a column's depth, and join in a fixed tree.
    """
    element = element_type(name)
    Index = index_type(index)
    stored_index = element_type(index)
    size = np.dtype(element).itemsize
    pack = pack_length(size)
    packs = height // pack
    depths_byte = THREADS * height * size
    shared_bytes = depths_byte + 2 * THREADS * np.dtype(index).itemsize
    find_job = job_finder(index, height)
    find_terms = term_finder(index)
    is_inside = bounds_test(index)

    @inline
    def stage(panel: Any, depths: Any, job: Job, d: int, plain: int, rows: int, plain_row: int) -> None:
        """Shares the terms of one depth, and the plain operand's values there."""
        terms = registers(Index, TERMS)
        find_terms(terms, job.first + d, job.depth_axis)
        depths[2 * thread() + WINDOWED] = terms[WINDOWED]
        depths[2 * thread() + PLACE] = terms[PLACE]
        for i in range(height):
            offset = Index(min(job.top + i, rows - 1) * plain_row + terms[OTHER])
            panel[thread() * height + i] = load(element, plain + offset * size)

    @inline
    def add_terms(
        totals: Any, panel: Any, depths: Any, start: int, lanes: int, count: int,
        windowed: int, column: Any, last: int, signs: int,
    ) -> None:  # fmt: skip
        """All loads start before the first is used."""
        values, counted = registers(element, UNROLL), registers(np.int32, UNROLL)
        of_depth, factors = registers(stored_index, 2), registers(element, height)
        for u in range(UNROLL):
            d = Index(start + u * lanes)
            load_shared_wide(of_depth, 0, 2, depths, 2 * min(d, Index(count - 1)))
            counted[u] = (d < count) & is_inside(Index(column[PLACE] + of_depth[PLACE]), last, signs)
            address = windowed + Index(column[WINDOWED] + of_depth[WINDOWED]) * size
            values[u] = load(element, address) if counted[u] else element(0)
        for u in range(UNROLL):
            if counted[u]:
                for i in range(packs):
                    load_shared_wide(factors, i * pack, pack, panel, Index(start + u * lanes) * height + i * pack)
                for i in range(height):
                    totals[i] += factors[i] * values[u]

    @inline
    def join(totals: Any, tree: Any, lane: int, lanes: int, lane_shift: int) -> None:
        """Leaves the sum of all lanes in lane 0."""
        half = lanes >> 1
        while half:
            if (half <= lane) & (lane < 2 * half):
                for i in range(height):
                    tree[i * THREADS + thread()] = totals[i]
            barrier()
            if lane < half:
                for i in range(height):
                    totals[i] += tree[i * THREADS + thread() + (half << lane_shift)]
            half >>= 1
        barrier()  # the next tile writes where this one still reads

    def thin(
        tiles: int, high: int, high_multiplier: int, high_shift: int, wide: int, wide_multiplier: int, wide_shift: int,
        groups: int, groups_multiplier: int, groups_shift: int, shares: int, shares_multiplier: int, shares_shift: int,
        axes: int, axis_words: int, rows: int, last: int, signs: int,
        out_share: int, out_group: int, out_row: int, plain_group: int, plain_row: int, windowed_group: int,
        along_depth: int, column_bits: int, out: int, windowed: int, plain: int,
    ) -> None:  # fmt: skip
        divisors = (
            (high, high_multiplier, high_shift), (wide, wide_multiplier, wide_shift),
            (groups, groups_multiplier, groups_shift), (shares, shares_multiplier, shares_shift),
        )  # fmt: skip
        memory = shared(np.uint8, shared_bytes)
        panel, depths = viewed(element, memory, 0), viewed(stored_index, memory, depths_byte)
        totals, column = registers(element, height), registers(Index, TERMS)
        lanes = Index(THREADS >> column_bits)
        lane_shift = 0 if along_depth else column_bits
        lane = Index(thread() >> lane_shift & lanes - 1)
        slot = thread() >> THREAD_BITS - column_bits if along_depth else thread() & (1 << column_bits) - 1

        tile = block()
        while tile < tiles:
            job = find_job(tile, divisors, axes, axis_words)
            own_plain = opaque(plain + job.group * plain_group * size)
            own_windowed = opaque(windowed + job.group * windowed_group * size)
            find_terms(column, job.left + min(slot, job.columns - 1), job.column_axis)

            for i in range(height):
                totals[i] = element(0)
            done = Index(0)
            while done < job.depth:
                staged = Index(min(job.depth - done, THREADS))
                if thread() < staged:
                    stage(panel, depths, job, done + thread(), own_plain, rows, plain_row)
                barrier()
                d = lane if slot < job.columns else staged
                while d < staged:
                    add_terms(totals, panel, depths, d, lanes, staged, own_windowed, column, last, signs)
                    d = Index(d + UNROLL * lanes)
                barrier()
                done = Index(done + THREADS)

            if lanes > 1:
                join(totals, panel, lane, lanes, lane_shift)
            target = out + (job.share * out_share + job.group * out_group + column[OTHER]) * size
            for i in range(height):
                if (lane == 0) & (slot < job.columns) & (job.top + i < rows):
                    store(element, target + (job.top + i) * out_row * size, totals[i])
            tile += blocks()

    vars(thin)["max_registers"] = REGISTER_FILE // (4 * THREADS)
    return thin
