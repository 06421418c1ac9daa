"""Kernels that work row by row: gather, scatter, scans, arg-extremes and sorting. A thread takes an item of a walk.

One that meets a bad index reports it, touches no memory through it, and gives a zero in its place.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.faults import failed_elsewhere, report
from numtensor.kernels.cuda.native.intrinsics import (
    INT64,
    accumulator_type,
    load,
    registers,
    store,
    type_and_size,
    word,
)
from numtensor.kernels.cuda.native.reduce import COMBINE
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import finder
from numtensor.kernels.cuda.runtime.abi import COMBINERS

SET, SUM, PROD, AMAX = map(COMBINERS.index, ("set", "sum", "prod", "amax"))


@inline
def _above(a: Any, b: Any) -> Any:
    """The order of sorting, in which NaN is the largest."""
    return (a > b) | ((a != a) & (b == b))


def gather(itemsize: int) -> Any:
    (element, size), find = type_and_size(itemsize), finder(2)

    def gather(count: int, walk: int, limit: int, stride: int, site: int, out: int, source: int, indices: int) -> None:
        place = registers(INT64, 2)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            index = word(indices, place[1])
            if 0 <= index < limit:
                store(element, out + item * size, load(element, source + (place[0] + index * stride) * size))
            else:
                store(element, out + item * size, element(0))
                report(site, index)
            item += grid_threads()

    return gather


def scatter(name: str) -> Any:
    (element, size), find = type_and_size(name), finder(5)
    # A complex number has no order, so its kernel is never asked for an extreme.
    larger, smaller = (COMBINE["sum"],) * 2 if np.dtype(element).kind == "c" else (COMBINE["amax"], COMBINE["amin"])

    @inline
    def update(op: int, target: int, new: Any) -> None:
        if op != SET:
            old = load(element, target)
            if op == SUM:
                new = element(old + new)
            elif op == PROD:
                new = element(old * new)
            else:
                new = larger(old, new) if op == AMAX else smaller(old, new)
        store(element, target, new)

    def scatter(
        count: int, walk: int, op: int, length: int, limit: int, stride: int, index_step: int, step: int,
        order_step: int, site: int, out: int, indices: int, source: int, order: int,
    ) -> None:  # fmt: skip
        """With an `order` that sorts each row of indices, the thread at the start of a run of equal ones takes it."""
        if failed_elsewhere(site):  # the indices may be the zeros that stand for bad ones
            return
        place = registers(INT64, 5)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            row = indices + 8 * place[1]
            ranks = order + 8 * place[3]
            rank = place[4]
            own = 0
            if order:
                own = word(row, word(ranks, rank * order_step) * index_step)
                if rank and word(row, word(ranks, (rank - 1) * order_step) * index_step) == own:
                    rank = length
            while rank < length:
                position = word(ranks, rank * order_step) if order else rank
                index = word(row, position * index_step)
                if order and index != own:
                    break
                if 0 <= index < limit:
                    value = load(element, source + (place[2] + position * step) * size)
                    update(op, out + (place[0] + index * stride) * size, value)
                else:
                    report(site, index)
                rank += 1
            item += grid_threads()

    return scatter


def check_range() -> Any:
    find = finder(1)

    def check_range(count: int, walk: int, low: int, high: int, site: int, out: int, source: int) -> None:
        place = registers(INT64, 1)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            index = word(source, place[0])
            if low <= index < high:
                store(np.int64, out + 8 * item, index + high if index < 0 else index)
            else:
                store(np.int64, out + 8 * item, 0)
                report(site, index)
            item += grid_threads()

    return check_range


def arg_extreme(name: str) -> Any:
    (element, size), find = type_and_size(name), finder(3)

    @inline
    def better(a: Any, b: Any, largest: int) -> Any:
        return _above(a, b) if largest else (a < b) | ((a != a) & (b == b))

    def arg_extreme(
        count: int, walk: int, largest: int, length: int, apart: int, step: int, candidate_step: int,
        out: int, source: int, candidates: int,
    ) -> None:  # fmt: skip
        """The winner among every `apart`-th candidate of a row. With no `candidates`, each position is one."""
        place = registers(INT64, 3)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            i = place[2]
            winner = -1
            best = element(0)
            while i < length:
                position = word(candidates, place[1] + i * candidate_step) if candidates else i
                value = load(element, source + (place[0] + position * step) * size)
                if (
                    winner < 0
                    or better(value, best, largest)
                    or (position < winner and not better(best, value, largest))
                ):
                    winner, best = position, value
                i += apart
            store(np.int64, out + 8 * item, winner)
            item += grid_threads()

    return arg_extreme


def scan(op: str, name: str) -> Any:
    """state = factor * state + term, where a "sum" has no factors and a "prod" no terms."""
    (element, size), find = type_and_size(name), finder(4)
    wide = accumulator_type(name)
    multiplies = op != "sum"
    adds = op != "prod"
    initial = int(op == "prod")

    def scan(
        count: int, walk: int, length: int, chunk: int, chunk_step: int, out_step: int, factor_step: int,
        term_step: int, out: int, factors: int, terms: int, states: int,
    ) -> None:  # fmt: skip
        """With no `out`, it stores each chunk's last state. Else it starts each chunk from `states`."""
        place = registers(INT64, 4)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            first = place[3] * chunk
            state = wide(initial)
            if (out != 0) & (first > 0):
                state = load(wide, states + 8 * (item - chunk_step))
            for i in range(first, min(first + chunk, length)):
                if multiplies:
                    factor = wide(load(element, factors + (place[1] + i * factor_step) * size))
                    if i > 0 or not adds:  # a recurrence ignores the factor of a state it lacks
                        state *= factor
                if adds:
                    state += wide(load(element, terms + (place[2] + i * term_step) * size))
                if out:
                    store(element, out + (place[0] + i * out_step) * size, state)
            if not out:
                store(wide, states + 8 * item, state)
            item += grid_threads()

    return scan


def argsort(name: str) -> Any:
    (element, size), find = type_and_size(name), finder(3)

    @inline
    def precedes(a: Any, b: Any, wins_ties: bool, descending: int) -> Any:
        if descending:
            a, b = b, a
        return (not _above(a, b)) if wins_ties else _above(b, a)

    def argsort(
        count: int, walk: int, length: int, out_step: int, step: int, descending: int, ranked: int,
        width: int, new: int, old: int, source: int,
    ) -> None:  # fmt: skip
        """Each element finds its own place: by counting in the first pass, and then by searching the other run."""
        place = registers(INT64, 3)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            row = old + 8 * place[0]
            keys = source + place[1] * size
            own = place[2]
            position = word(row, own * out_step) if width else own
            key = load(element, keys + position * step * size)
            if width:
                is_right = (own & width) != 0
                other = (own & -width) ^ width
                low = other
                high = min(other + width, length)
                while low < high:
                    middle = (low + high) >> 1
                    rival = load(element, keys + word(row, middle * out_step) * step * size)
                    if precedes(rival, key, is_right, descending):
                        low = middle + 1
                    else:
                        high = middle
                rank = (own & ~width) + low - other
            else:
                rank = own & -ranked
                for i in range(rank, min(rank + ranked, length)):
                    if precedes(load(element, keys + i * step * size), key, i < own, descending):
                        rank += 1
            store(np.int64, new + 8 * (place[0] + rank * out_step), position)
            item += grid_threads()

    return argsort
