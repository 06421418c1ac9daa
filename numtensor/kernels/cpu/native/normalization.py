"""The norm layers and their derivatives. A strip of sets goes through all its passes while it is in the cache.

`runtime.norm_plan` has the plan, and `native.strips` the loops. Below, y is the standardised x. The steps that keep
squares in range are those of `scalar.ranges`, on vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import F64, FLOAT_TYPES, Value, Variable, bytes_of
from numtensor.kernels.cpu.native.strips import WALKS, Place, Strip
from numtensor.kernels.cpu.runtime.norm_plan import Operands, Sizes
from numtensor.kernels.scalar.ranges import DOWN, LARGE, SMALL, UP


def _is_finite(x: Value) -> Value:
    return (x - x).equals(0)


def _about(strip: Strip, guess: Value, factor: Value | None) -> tuple[Value, Value]:
    """The mean and the deviation, from the sums of the gaps to a guess and of their squares."""
    centres = strip.sizes.centres.differs(0)
    guess = (centres & _is_finite(guess)).select(guess, 0)
    # A factor shrinks before the subtraction and grows after it, so that neither step overflows.
    one = strip.code.constant(1, F64, strip.lanes)
    before, after = (one, one) if factor is None else (factor.minimum(1), factor.maximum(1))
    centre = guess * before

    def gaps(at: Place) -> list[Value]:
        x = at(strip.operands.x).to(F64)
        gap = x - at.own(centre) if factor is None else (x * at.own(before) - at.own(centre)) * at.own(after)
        return [gap, gap * gap]

    total, squares = strip.totals(gaps, 2, F64)
    shift = centres.select(total / strip.per_set, 0)
    deviation = (squares / strip.per_set - shift * shift).maximum(0).sqrt()
    return (centre + shift / after) / before, deviation / (before * after)


def _measured(strip: Strip) -> tuple[Value, Value]:
    """Any element will do as the guess for float32, since float64 has the digits that cancel and the range for the
    squares. For float64, a first pass finds the guess, and the factor that keeps the squares in range.
    """
    leaders = strip.leaders().to(F64)
    mean, deviation = _about(strip, leaders, None)
    if strip.element == F64:
        usual = strip.code.constant(1, F64)
        factor = (deviation < SMALL).select(UP, (deviation <= LARGE).select(usual, DOWN))
        mean, deviation = _about(strip, _is_finite(mean).select(mean, leaders), factor)
    return mean.to(strip.element), deviation.to(strip.element)


def _scale(strip: Strip, deviation: Value) -> Value:
    """1 / sqrt(deviation ** 2 + eps)"""
    eps = strip.code.read(strip.operands.eps, F64)
    deviation = deviation.to(F64)
    factor = strip.code.constant(1, F64)
    if strip.element == F64:
        is_tiny = (deviation < SMALL) & (abs(eps) < SMALL * SMALL)
        factor = (deviation > LARGE).select(DOWN, is_tiny.select(UP, factor))
    scaled = deviation * factor
    return (factor / (scaled * scaled + eps * factor * factor).sqrt()).to(strip.element)


def _standardizer(strip: Strip, mean: Value, scale: Value) -> Callable[[Place], Value]:
    """(x - mean) * scale, by halves, since the difference may overflow."""
    offset = mean * -0.5
    doubled = scale + scale
    return lambda at: at(strip.operands.x).times_plus(0.5, at.own(offset)) * at.own(doubled)


def _track(strip: Strip, mean: Value, deviation: Value) -> None:
    operands = strip.operands
    momentum = strip.code.read(operands.momentum, F64)
    deviation = deviation.to(F64)
    # The momentum comes between the factors of the square, which may be too large by itself.
    unbiased = deviation * (momentum * (strip.per_set / (strip.per_set - 1))) * deviation
    for running, share in ((operands.running_mean, mean.to(F64) * momentum), (operands.running_var, unbiased)):
        strip.store(running, strip.first_set, strip.by_set(running).to(F64) * (1 - momentum) + share, strip.mask)


def _forward(strip: Strip) -> None:
    """The moments, the running statistics, and y * weight + bias."""
    code, operands = strip.code, strip.operands
    mean, deviation = strip.zeros(2, strip.element)
    for measures in code.either(strip.sizes.measures.differs(0)):
        mean.value, deviation.value = _measured(strip) if measures else strip.moments()
        if measures:
            strip.store_moments(mean.value, deviation.value)
    with code.when(operands.running_mean.differs(0)):
        _track(strip, mean.value, deviation.value)
    with code.when(operands.out.differs(0)):
        y = _standardizer(strip, mean.value, _scale(strip, deviation.value))
        strip.map(lambda at: y(at).times_plus(at.weight, at.bias))


def _by_running(strip: Strip) -> None:
    """The result from the running statistics, where the sets are the channels."""
    operands = strip.operands
    eps = strip.code.read(operands.eps, F64).to(strip.element)
    scale = 1 / (strip.by_set(operands.running_var) + eps).sqrt() * strip.by_set(operands.weight, 1.0)
    shift = (-strip.by_set(operands.running_mean)).times_plus(scale, strip.by_set(operands.bias, -0.0))
    strip.map(lambda at: at(operands.x).times_plus(at.own(scale), at.own(shift)))


class _Derivative:
    """Of y along a direction: the direction without its parts along the ones and along y, and scaled."""

    def __init__(self, strip: Strip) -> None:
        mean, deviation = strip.moments()
        self.strip = strip
        self.scale = _scale(strip, deviation)
        self.y = _standardizer(strip, mean, self.scale)

    def terms(self, at: Place, direction: Value) -> list[Value]:
        own = at(direction)
        return [own, own * self.y(at)]

    def parts(self, total: Value, products: Value) -> tuple[Value, Value]:
        """Along the ones and along y, from the sums of `terms`."""
        strip = self.strip
        level = strip.sizes.centres.differs(0).select(total / strip.per_set, 0)
        return level.to(strip.element), (products / strip.per_set).to(strip.element)

    def along(self, at: Place, direction: Value, level: Value, slope: Value) -> Value:
        return self.y(at).times_plus(-at.own(slope), direction - at.own(level)) * at.own(self.scale)


def _backward(strip: Strip) -> None:
    """The channel sums of g and of g * y, and the derivative of y along g * weight."""
    code, operands = strip.code, strip.operands
    derivative = _Derivative(strip)
    total, products = strip.zeros(2)
    for is_known in code.either(operands.known_sums.differs(0)):
        if is_known:
            weight = strip.by_set(operands.weight).to(F64)
            rows = operands.known_sums, operands.known_sums + strip.sizes.count * strip.itemsize
            total.value, products.value = (strip.by_set(row).to(F64) * weight for row in rows)
        else:
            targets = operands.bias_sums, operands.weight_sums
            total.value, products.value = strip.weighted_totals(lambda at: derivative.terms(at, operands.g), targets)
    with code.when(operands.out.differs(0)):
        parts = derivative.parts(total.value, products.value)
        strip.map(lambda at: derivative.along(at, at(operands.g) * at.weight, *parts))


def _double_backward(strip: Strip) -> None:
    """The second derivative of y along h and g * weight, and the gradients by g and by the weight of the first.

    The product of g and h is never formed, since it may overflow.
    """
    code, operands = strip.code, strip.operands
    g, h = operands.g, operands.h
    derivative = _Derivative(strip)
    nowhere = [code.constant(0)] * 2
    g_level, g_slope = derivative.parts(*strip.weighted_totals(lambda at: derivative.terms(at, g), nowhere))
    h_level, h_slope = derivative.parts(*strip.totals(lambda at: derivative.terms(at, h), 2, strip.element))

    def along_h(at: Place) -> Value:
        return derivative.along(at, at(h), h_level, h_slope)

    (crossed,) = strip.weighted_totals(lambda at: [at(g) * along_h(at)], [operands.weight_sums])
    crossed = (crossed / strip.per_set).to(strip.element)

    def curvature(at: Place) -> Value:
        own = along_h(at)
        terms = derivative.along(at, at(g) * at.weight, g_level, g_slope) * at.own(h_slope)
        terms = derivative.y(at).times_plus(at.own(crossed), own.times_plus(at.own(g_slope), terms))
        with code.when(operands.by_g.differs(0)):
            at.write(operands.by_g, own * at.weight)
        return terms * -at.own(derivative.scale)

    strip.map(curvature)


_JOBS = {"forward": _forward, "by_running": _by_running, "backward": _backward, "double_backward": _double_backward}


def over_strips(job: str, walk: str, name: str, lanes: int) -> Any:
    def emit(code: Code) -> None:
        sizes, rest = code.record(Sizes, code.plan)
        places = code.words(rest, 2 * len(Operands._fields))
        operands = Operands(*map(code.operand, places[::2], places[1::2]))
        end = (code.stop * sizes.strips_per_block).minimum(sizes.strips)
        for index in code.range(code.start * sizes.strips_per_block, end):
            _JOBS[job](WALKS[walk](code, sizes, operands, index))

    return kernel(emit, name, lanes)


def column_sums(name: str, lanes: int) -> Any:
    """Adds up the rows of the channel sums. A block is `lanes` columns of each kind.

    A plan is the kinds, the rows and the columns, and then the place and offset of each source and of its target.
    """
    element = FLOAT_TYPES[name]
    size = bytes_of(element)

    def emit(code: Code) -> None:
        kinds, rows, columns = code.words(code.plan, 3)
        for which in code.range(kinds):
            places = code.words(code.plan + 24 + which * 32, 4)
            source, target = code.operand(*places[:2]), code.operand(*places[2:])
            for block in code.blocks():
                first = block * lanes
                mask = code.first_lanes(columns - first, lanes)
                total = Variable(code.constant(0, F64, lanes))
                for row in code.range(rows):
                    total.value += code.load(source + (row * columns + first) * size, mask).to(F64)
                code.store(target + first * size, total.value.to(element), mask)

    return kernel(emit, name, lanes)
