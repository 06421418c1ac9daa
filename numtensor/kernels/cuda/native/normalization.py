"""The norms. An address of 0 among the given words stands for a tensor that is missing."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import from_word, load, registers, store, type_and_size
from numtensor.kernels.cuda.native.sets import Steps, add_both, over_sets, pack_movers
from numtensor.kernels.cuda.native.target import inline
from numtensor.kernels.cuda.runtime.abi import packs_in_flight
from numtensor.kernels.formats import FLOATS, kernel_dtype
from numtensor.kernels.scalar.ranges import (
    inverse_spread_for,
    mean_and_deviation,
    rescaling,
    scaled_gap,
    standardized,
    usable_guess,
)

MEAN, SCALE, LEVEL, SLOPE = range(4)  # what is known of a set


@cache
def _moment_reader(name: str) -> Any:
    element, size = type_and_size(name)
    inverse_spread = inverse_spread_for(element)

    @inline
    def read_moments(known: Any, address: int, eps_bits: int) -> None:
        known[MEAN] = load(element, address)
        known[SCALE] = inverse_spread(load(element, address + size), from_word(element, eps_bits))

    return read_moments


@cache
def _channel_reader(name: str, length: int) -> Any:
    element, size = type_and_size(name)
    read, _ = pack_movers(name, length)

    @inline
    def read_channels(values: Any, address: int, side: int, side_step: int, default: int) -> None:
        """The weight or the bias of each element of a pack."""
        if (address != 0) & (side_step != 0):
            read(values, 0, address + side * size)
        else:
            value = load(element, address + side * size) if address else element(default)
            for k in range(length):
                values[k] = value

    return read_channels


def moments(name: str, length: int, index: str) -> Any:
    """(x), given (guesses, running mean, running variance, momentum, about zero): each set's mean and deviation.

    The totals are the float64 sums of the gaps to a guess and of their squares. `guesses` are the moments of an earlier
    pass, which also tell by what factor to keep the squares in range. Without them the guess is the first element.
    """
    (element, size), unroll = type_and_size(name), packs_in_flight(length)
    rescales = not kernel_dtype(name, FLOATS).has_wider_accumulator

    @inline
    def begin(totals: Any, known: Any, number: int, address: int, side: int, given: Any) -> None:
        mean = leader = load(element, address)
        known[SCALE] = 1
        if rescales and given[0]:
            mean = load(element, given[0] + 2 * number * size)
            known[SCALE] = rescaling(load(element, given[0] + (2 * number + 1) * size))
        known[MEAN] = usable_guess(mean, leader, given[4] == 0)
        totals[0] = totals[1] = 0.0

    @inline
    def add(totals: Any, known: Any, x: Any, _: Any, sides: Any, count: int, side_step: int, given: Any) -> None:
        for u in range(unroll):
            if u < count:
                for k in range(u * length, u * length + length):
                    if rescales:
                        gap = scaled_gap(x[k], known[MEAN], known[SCALE])
                    else:
                        gap = np.float64(x[k]) - np.float64(known[MEAN])
                    add_both(totals, gap, gap * gap)

    @inline
    def track(running: int, number: int, share: Any, momentum: Any) -> None:
        if running:
            address = running + number * size
            store(element, address, load(element, address) * (1 - momentum) + share)

    @inline
    def finish(totals: Any, known: Any, number: int, count: int, is_leader: bool, out: int, given: Any) -> None:
        if is_leader:
            guess, factor = np.float64(known[MEAN]), np.float64(known[SCALE])
            mean, deviation = mean_and_deviation(guess, factor, totals[0], totals[1], count, given[4] == 0)
            store(element, out + 2 * number * size, mean)
            store(element, out + (2 * number + 1) * size, deviation)
            momentum = from_word(np.float64, given[3])
            track(given[1], number, mean * momentum, momentum)
            track(given[2], number, deviation * momentum * count / (count - 1) * deviation, momentum)

    return over_sets(Steps(1, begin, add, add_both, finish), name, length, index)


def normalize(name: str, length: int, index: str) -> Any:
    """(x), given (moments, eps, weight, bias). The side offset is the channel."""
    element, size = type_and_size(name)
    read_moments = _moment_reader(name)
    read_channels = _channel_reader(name, length)

    @inline
    def begin(totals: Any, known: Any, number: int, address: int, side: int, given: Any) -> None:
        read_moments(known, given[0] + 2 * number * size, given[1])

    @inline
    def map_pack(results: Any, known: Any, x: Any, _: Any, first: int, side: int, side_step: int, given: Any) -> None:
        weights, biases = registers(element, length), registers(element, length)
        read_channels(weights, given[2], side, side_step, 1)
        read_channels(biases, given[3], side, side_step, 0)
        for k in range(length):
            results[k] = standardized(x[first + k], known[MEAN], known[SCALE]) * weights[k] + biases[k]

    return over_sets(Steps(1, begin, map=map_pack), name, length, index)


def backward(name: str, length: int, index: str) -> Any:
    """(g, x), given (moments, eps, weight, bias sums, weight sums, about zero). The side offset is the channel.

    It gives g * weight without its parts along the ones and along the standardised x, and scaled. Where the sets are
    the channels, `channel_sums` has found those parts already, and the launch reads no totals of its own.
    """
    element, size = type_and_size(name)
    read_moments = _moment_reader(name)
    read_channels = _channel_reader(name, length)
    unroll = packs_in_flight(length)

    @inline
    def begin(totals: Any, known: Any, number: int, address: int, side: int, given: Any) -> None:
        read_moments(known, given[0] + 2 * number * size, given[1])
        totals[0] = totals[1] = 0.0
        if given[3]:
            weight = np.float64(load(element, given[2] + side * size))
            totals[0] = load(element, given[3] + side * size) * weight
            totals[1] = load(element, given[4] + side * size) * weight

    @inline
    def add(totals: Any, known: Any, g: Any, x: Any, sides: Any, count: int, side_step: int, given: Any) -> None:
        weights = registers(element, length)
        total = products = element(0)
        for u in range(unroll):
            if u < count:
                read_channels(weights, given[2], sides[u], side_step, 1)
                for k in range(length):
                    weighted = g[u * length + k] * weights[k]
                    total += weighted
                    products += weighted * standardized(x[u * length + k], known[MEAN], known[SCALE])
        add_both(totals, np.float64(total), np.float64(products))

    @inline
    def finish(totals: Any, known: Any, number: int, count: int, is_leader: bool, out: int, given: Any) -> None:
        known[LEVEL] = element(0) if given[5] else element(totals[0]) / element(count)
        known[SLOPE] = element(totals[1]) / element(count)

    @inline
    def map_pack(results: Any, known: Any, g: Any, x: Any, first: int, side: int, side_step: int, given: Any) -> None:
        weights = registers(element, length)
        read_channels(weights, given[2], side, side_step, 1)
        for k in range(length):
            along = standardized(x[first + k], known[MEAN], known[SCALE]) * known[SLOPE]
            results[k] = (g[first + k] * weights[k] - known[LEVEL] - along) * known[SCALE]

    return over_sets(Steps(2, begin, add, add_both, finish, map_pack), name, length, index)


def channel_sums(name: str, length: int, index: str) -> Any:
    """(g, x), given (moments, eps, channels): the sums of g, and then those of g times the standardised x.

    Its sets are the channels, and the side offset leads to the moments of the norm's own set.
    """
    (element, size), read_moments, unroll = type_and_size(name), _moment_reader(name), packs_in_flight(length)

    @inline
    def begin(totals: Any, known: Any, number: int, address: int, side: int, given: Any) -> None:
        totals[0] = totals[1] = 0.0

    @inline
    def add(totals: Any, known: Any, g: Any, x: Any, sides: Any, count: int, side_step: int, given: Any) -> None:
        total = products = element(0)
        for u in range(unroll):
            if u < count:
                read_moments(known, given[0] + sides[u] * size, given[1])
                for k in range(u * length, u * length + length):
                    total += g[k]
                    products += g[k] * standardized(x[k], known[MEAN], known[SCALE])
        add_both(totals, np.float64(total), np.float64(products))

    @inline
    def finish(totals: Any, known: Any, number: int, count: int, is_leader: bool, out: int, given: Any) -> None:
        if is_leader:
            store(element, out + number * size, totals[0])
            store(element, out + (given[2] + number) * size, totals[1])

    return over_sets(Steps(2, begin, add, add_both, finish), name, length, index)
