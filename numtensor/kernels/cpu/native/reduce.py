"""Reductions. Their totals are kept in float64 or int64, in an order that depends on the sizes alone."""

from __future__ import annotations

from typing import Any

from numba import float64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import accumulator_type, element_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, call, pointer, read, stack, words, write
from numtensor.kernels.cpu.runtime.abi import DIVIDE_AND_REPORT, STORE, TILE_BYTES
from numtensor.kernels.formats import ELEMENTWISE, kernel_dtype
from numtensor.kernels.scalar.halves import decoder, encoder

TOTALS_BYTES = TILE_BYTES + 128  # a fold on vectors may run over the last total
SHRINK = 2.0**-64  # exact, and enough that no sum of finite float64s overflows
COMBINE = {
    "sum": lambda a, b: a + b,
    "shrunk_sum": lambda a, b: a + b * SHRINK,
    "squares": lambda a, b: a + b * b,
    "prod": lambda a, b: a * b,
    "amax": lambda a, b: a if (a > b) | (a != a) else b,
    "amin": lambda a, b: a if (a < b) | (a != a) else b,
}


def _widener(name: str) -> Any:
    """The function from an element to an accumulator."""
    wide, decode = accumulator_type(name), decoder(name)
    return inline(lambda element: wide(decode(element))) if kernel_dtype(name, ELEMENTWISE).is_half else wide


def fold(op: str, name: str) -> Any:
    """Folds a box of `kept` by `count` elements into `kept` accumulators."""
    element = element_type(name, ELEMENTWISE)
    wide = accumulator_type(name)
    widen = _widener(name)
    size = element.bitwidth // 8
    combine = inline(COMBINE[op])
    combine_lanes = add_any_order if op == "sum" and wide is float64 else combine
    if op == "squares":
        combine_lanes = inline(lambda a, b: add_any_order(a, b * b))

    def run(totals_address: int, src: int, kept: int, kept_step: int, count: int, step: int) -> int:
        totals = pointer(totals_address, wide)
        if step == size and (count >= 16 or kept == 1):
            for k in range(kept):
                row = pointer(src + k * kept_step, element)
                total = totals[k]
                for i in range(count):
                    total = combine_lanes(total, widen(row[i]))
                totals[k] = total
            return 0
        # Four rows at a time, so that an accumulator is loaded and stored once for four elements.
        done = 0
        while done + 4 <= count and kept_step == size:
            at = src + done * step
            a, b = pointer(at, element), pointer(at + step, element)
            c, d = pointer(at + 2 * step, element), pointer(at + 3 * step, element)
            for k in range(kept):
                total = combine(combine(totals[k], widen(read(a, k))), widen(read(b, k)))
                write(totals, k, combine(combine(total, widen(read(c, k))), widen(read(d, k))))
            done += 4
        for i in range(done, count):
            row = pointer(src + i * step, element)
            if kept_step == size:
                for k in range(kept):
                    write(totals, k, combine(totals[k], widen(read(row, k))))
            else:
                for k in range(kept):
                    totals[k] = combine(totals[k], widen(pointer(src + i * step + k * kept_step, element)[0]))
        return 0

    return run


def fold_short_rows(op: str, name: str, length: int) -> Any:
    """A fold for packed rows of a constant length, which LLVM turns into shuffles."""
    element = element_type(name, ELEMENTWISE)
    wide = accumulator_type(name)
    widen = _widener(name)
    combine = inline(COMBINE[op])

    def run(totals_address: int, src: int, kept: int, kept_step: int, count: int, step: int) -> int:
        totals, rows = pointer(totals_address, wide), pointer(src, element)
        for k in range(kept):
            total = totals[k]
            for i in range(length):
                total = combine(total, widen(read(rows, k * length + i)))
            write(totals, k, total)
        return 0

    return run


def finish(name: str, ending: int) -> Any:
    """Stores accumulators. For a float64 mean it returns 1 where one is not finite, which may be an overflow."""
    element = element_type(name, ELEMENTWISE)
    wide = accumulator_type(name)
    size = element.bitwidth // 8
    reports = ending == DIVIDE_AND_REPORT and not kernel_dtype(name, ELEMENTWISE).has_wider_accumulator
    encode = encoder(name)
    scale = inline((lambda total, by: encode(total)) if ending == STORE else (lambda total, by: encode(total / by)))

    def run(dst: int, step: int, totals_address: int, kept: int, divisor_address: int) -> int:
        totals = pointer(totals_address, wide)
        divisor = pointer(divisor_address, float64)[0]
        if step == size:
            for k in range(kept):
                write(pointer(dst, element), k, scale(read(totals, k), divisor))
        else:
            for k in range(kept):
                pointer(dst + k * step, element)[0] = scale(totals[k], divisor)
        if reports:
            return 0 if all_finite(totals_address, kept) else 1
        return 0

    return run


@inline
def all_finite(totals_address: int, count: int) -> bool:
    totals = pointer(totals_address, float64)
    finite = True
    for k in range(count):
        finite &= totals[k] - totals[k] == 0
    return finite


def driver() -> Any:
    """A block is a tile of outputs and one of `splits` shares of what is reduced into them."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        fold = plan[0]
        finish = plan[1]
        identity = plan[2]
        divisor = plan_address + 24
        target = args[plan[4]]
        source = args[plan[5]]
        splits = plan[6]
        split_step = plan[7]
        tile, chunk, chunks, units, outer_kept, outer_reduced = plan[8], plan[9], plan[10], plan[11], plan[12], plan[13]
        kept, kept_step, target_step, count, step = plan[14], plan[15], plan[16], plan[17], plan[18]
        careful_fold = plan[19]
        kept_dims = 20
        reduced_dims = 20 + 3 * outer_kept
        totals = stack(TOTALS_BYTES)
        tiles = (kept + tile - 1) // tile
        for block in range(start, stop):
            rest, split = divide(block, splits)
            rest, first = divide(rest, tiles)
            first *= tile
            dst, src = target + first * target_step + split * split_step, source + first * kept_step
            for dim in range(outer_kept - 1, -1, -1):
                rest, index = divide(rest, plan[kept_dims + 3 * dim])
                src += index * plan[kept_dims + 3 * dim + 1]
                dst += index * plan[kept_dims + 3 * dim + 2]
            width = min(tile, kept - first)
            chosen = fold
            while True:
                for k in range(width):
                    words(totals)[k] = identity
                for unit in range(units * split // splits, units * (split + 1) // splits):
                    rest, part = divide(unit, chunks)
                    at = src + part * chunk * step
                    for dim in range(outer_reduced - 1, -1, -1):
                        rest, index = divide(rest, plan[reduced_dims + 2 * dim])
                        at += index * plan[reduced_dims + 2 * dim + 1]
                    call(chosen, (totals, at, width, kept_step, min(chunk, count - part * chunk), step))
                if chosen == careful_fold or all_finite(totals, width):
                    break
                chosen = careful_fold
            if call(finish, (dst, target_step, totals, width, divisor)):
                return 1
        return 0

    return run
