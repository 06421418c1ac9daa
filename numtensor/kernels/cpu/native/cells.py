"""The pointwise part of a recurrent step, and of its gradient. `primitives/recurrence/cells.py` names the slopes.

A kernel is `step(addresses, rows, count, units, plane)`, for `count` of the `units` of `rows` sequences. The gates of a
sequence lie `units` elements apart, and the parts of a state and the slopes `plane` elements.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import interleave, pointer, words
from numtensor.kernels.planning.recurrence import CELL_SIZES
from numtensor.kernels.scalar.elementary import exp, expm1
from numtensor.kernels.scalar.instructions import copysign, pick

# A step writes to too many places for LLVM to test them all for overlap. So each access names its region, and promises
# that different regions do not overlap. All that a step only reads is region 0.
_REGIONS = 9


def _in_region(access: Any, region: int) -> Any:
    module = access.module
    domain = module.add_metadata([ir.MetaDataString(module, "cells")])
    scopes = [module.add_metadata([ir.MetaDataString(module, f"region {k}"), domain]) for k in range(_REGIONS)]
    access.set_metadata("alias.scope", module.add_metadata([scopes.pop(region)]))
    access.set_metadata("noalias", module.add_metadata(scopes))
    return access


@intrinsic(prefer_literal=True)
def load(typing: Any, region: Any, source: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _in_region(builder.load(builder.gep(args[1], [args[2]])), region.literal_value)

    return source.dtype(region, source, types.int64), generate


@intrinsic(prefer_literal=True)
def store(typing: Any, region: Any, target: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _in_region(builder.store(args[3], builder.gep(args[1], [args[2]])), region.literal_value)

    return types.void(region, target, types.int64, target.dtype), generate


def forward(cell: str, name: str, lanes: int, keeps_slopes: int) -> Any:
    """The addresses are those of the fed-back share without its bias, driven, the bias, before, after and slopes."""
    element = float_type(name)
    zero, one, two = map(element, (0, 1, 2))
    size = element.bitwidth // 8
    gates = CELL_SIZES[cell].gates
    is_relu = cell == "RNN_RELU"

    @inline
    def sigmoids(x: Any) -> Any:
        """Of x and of -x. Their product is the slope, which `1 - y` would round to zero in one tail."""
        small = exp(-abs(x))
        large = one / (one + small)
        return pick(x < zero, small, one) * large, pick(x < zero, one, small) * large

    @inline
    def tanh_and_slope(x: Any) -> Any:
        grown = expm1(two * abs(x))
        below_one = two / (grown + two)
        magnitude = pick(grown > two, one - below_one, grown * below_one / two)
        return copysign(magnitude, x), below_one * (two - below_one)

    def rnn(j: int, fed: Any, driven: Any, bias: Any, old: Any, new: Any, slopes: Any, units: int, plane: int) -> None:
        x = load(0, driven, j) + (load(0, fed, j) + load(0, bias, j))
        h, slope = (pick(x <= zero, zero, x), pick(x <= zero, zero, one)) if is_relu else tanh_and_slope(x)
        store(1, new, j, h)
        if keeps_slopes:
            store(2, slopes, j, slope)

    def lstm(j: int, fed: Any, driven: Any, bias: Any, old: Any, new: Any, slopes: Any, units: int, plane: int) -> None:
        at_f, at_g, at_o = j + units, j + 2 * units, j + 3 * units
        i, not_i = sigmoids(load(0, driven, j) + (load(0, fed, j) + load(0, bias, j)))
        f, not_f = sigmoids(load(0, driven, at_f) + (load(0, fed, at_f) + load(0, bias, at_f)))
        g, g_slope = tanh_and_slope(load(0, driven, at_g) + (load(0, fed, at_g) + load(0, bias, at_g)))
        o, not_o = sigmoids(load(0, driven, at_o) + (load(0, fed, at_o) + load(0, bias, at_o)))
        kept = f * load(0, old, j + plane)
        added = i * g
        c = kept + added
        squashed, c_slope = tanh_and_slope(c)
        h = o * squashed
        store(1, new, j, h)
        store(2, new, j + plane, c)
        if keeps_slopes:
            store(3, slopes, j, added * not_i)
            store(4, slopes, j + plane, kept * not_f)
            store(5, slopes, j + 2 * plane, i * g_slope)
            store(6, slopes, j + 3 * plane, h * not_o)
            store(7, slopes, j + 4 * plane, f)
            store(8, slopes, j + 5 * plane, o * c_slope)

    def gru(j: int, fed: Any, driven: Any, bias: Any, old: Any, new: Any, slopes: Any, units: int, plane: int) -> None:
        at_z, at_n = j + units, j + 2 * units
        r, not_r = sigmoids(load(0, driven, j) + (load(0, fed, j) + load(0, bias, j)))
        z, not_z = sigmoids(load(0, driven, at_z) + (load(0, fed, at_z) + load(0, bias, at_z)))
        recalled = r * (load(0, fed, at_n) + load(0, bias, at_n))
        n, n_slope = tanh_and_slope(load(0, driven, at_n) + recalled)
        kept = z * (load(0, old, j) - n)
        store(1, new, j, n + kept)
        if keeps_slopes:
            h_by_n = not_z * n_slope
            store(2, slopes, j, h_by_n * recalled * not_r)
            store(3, slopes, j + plane, kept * not_z)
            store(4, slopes, j + 2 * plane, h_by_n)
            store(5, slopes, j + 3 * plane, h_by_n * r)
            store(6, slopes, j + 4 * plane, z)

    unit = inline({"LSTM": lstm, "GRU": gru}.get(cell, rnn))

    def run(addresses: int, rows: int, count: int, units: int, plane: int) -> int:
        at = words(addresses)
        # Units that are left over would go one by one. It is quicker to do the last whole vector, and so some again.
        extra = count % lanes if count > lanes else 0
        for piece in range(2 if extra else 1):
            first, length = (count - lanes, lanes) if piece else (0, count - extra)
            for row in range(rows):
                skipped = (row * units + first) * size
                gates_skipped = (row * gates * units + first) * size
                fed, driven = pointer(at[0] + gates_skipped, element), pointer(at[1] + gates_skipped, element)
                bias = pointer(at[2] + first * size, element)
                old, new = pointer(at[3] + skipped, element), pointer(at[4] + skipped, element)
                slopes = pointer(at[5] + skipped, element)
                for j in range(length):
                    unit(j, fed, driven, bias, old, new, slopes, units, plane)
                    interleave(1)
        return 0

    return run


def backward(cell: str, name: str) -> Any:
    """The addresses are those of the carried gradient, the gates' gradients, the slopes, and what was `given`.

    That is the gradient that reaches the first and the last part of the state before this step from outside the layer.
    The carried gradient is that of the state after the step, and becomes that of the state before it. The next product
    adds what reaches that through the weight.
    """
    element = float_type(name)
    zero = element(0)
    size = element.bitwidth // 8
    gradients = CELL_SIZES[cell].gate_gradients
    is_relu = cell == "RNN_RELU"

    def rnn(j: int, carried: Any, out: Any, slopes: Any, given: Any, given_c: Any, units: int, plane: int) -> None:
        slope = load(0, slopes, j)
        by_sum = slope * load(1, carried, j)
        store(2, out, j, pick(slope == zero, zero, by_sum) if is_relu else by_sum)
        store(1, carried, j, load(0, given, j))

    def lstm(j: int, carried: Any, out: Any, slopes: Any, given: Any, given_c: Any, units: int, plane: int) -> None:
        by_h = load(1, carried, j)
        by_c = load(2, carried, j + units) + load(0, slopes, j + 5 * plane) * by_h
        store(3, out, j, load(0, slopes, j) * by_c)
        store(4, out, j + units, load(0, slopes, j + plane) * by_c)
        store(5, out, j + 2 * units, load(0, slopes, j + 2 * plane) * by_c)
        store(6, out, j + 3 * units, load(0, slopes, j + 3 * plane) * by_h)
        store(1, carried, j, load(0, given, j))
        store(2, carried, j + units, load(0, given_c, j) + load(0, slopes, j + 4 * plane) * by_c)

    def gru(j: int, carried: Any, out: Any, slopes: Any, given: Any, given_c: Any, units: int, plane: int) -> None:
        by_h = load(1, carried, j)
        by_r = load(0, slopes, j) * by_h
        by_z = load(0, slopes, j + plane) * by_h
        store(2, out, j, by_r)
        store(3, out, j + units, by_z)
        store(4, out, j + 2 * units, load(0, slopes, j + 2 * plane) * by_h)
        store(5, out, j + 3 * units, by_r)
        store(6, out, j + 4 * units, by_z)
        store(7, out, j + 5 * units, load(0, slopes, j + 3 * plane) * by_h)
        store(1, carried, j, load(0, given, j) + load(0, slopes, j + 4 * plane) * by_h)

    unit = inline({"LSTM": lstm, "GRU": gru}.get(cell, rnn))

    def run(addresses: int, rows: int, count: int, units: int, plane: int) -> int:
        at = words(addresses)
        for row in range(rows):
            skipped = row * units * size
            carried, out = pointer(at[0] + gradients * skipped, element), pointer(at[1] + gradients * skipped, element)
            slopes = pointer(at[2] + skipped, element)
            given, given_c = pointer(at[3] + skipped, element), pointer(at[4] + skipped, element)
            for j in range(count):
                unit(j, carried, out, slopes, given, given_c, units, plane)
                interleave(1)
        return 0

    return run
