"""Attention and its gradients, a *panel* of queries against a *tile* of keys at a time.

Each lane of a vector belongs to another query, so a softmax never combines lanes. The forward kernel keeps a running
peak and total for each query, and rescales its sums when the peak rises. The backward kernel works out each tile's
weights again from the final peak and total. The products are matmul's micro-kernels.

A tile is skipped if it is masked, or if all its weights vanish. Where an operand is *spoiled* by an infinity or a NaN,
none is: zero times that is NaN, and how far it spreads must not depend on the size of a tile.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

from numtensor.kernels.cpu.native.attention_dropout import Dropout
from numtensor.kernels.cpu.native.attention_panels import Head
from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.elementary import exp, log
from numtensor.kernels.cpu.native.language.kernels import kernel_by_blocks
from numtensor.kernels.cpu.native.language.values import Value, Variable
from numtensor.kernels.cpu.native.vectors import I32
from numtensor.kernels.planning.attention import DROPOUT, NO_MASK, SCALE

# The products in a plan. The second is the result in the forward pass, and the queries' gradient in the backward pass.
SCORES, SUMS, BY_WEIGHTS, BY_KEYS, BY_VALUES = range(5)


class Tile:
    """The `count` keys from `first` on, with the addresses of their copies."""

    def __init__(self, head: Head, number: Value, first: Value, count: Value) -> None:
        self.first = first
        self.count = count
        self.keys = head.buffers.keys + number * head.sizes.tile * head.code.padded_bytes(head.sizes.width)
        self.values = head.buffers.values + number * head.sizes.tile * head.code.padded_bytes(head.sizes.value_width)


class Pass(Head):
    """What both directions do. The current panel has `rows` queries from `first` on."""

    first: Value
    rows: Value
    key_share: Value
    key_shares: Value

    def __init__(self, code: Code, product_count: int) -> None:
        super().__init__(code, product_count)
        self.scale = self.number(SCALE)
        self.dropout = Dropout(code, self.number(DROPOUT))
        self.is_causal = self.options.is_causal > 0
        self.has_mask = ~self.options.mask.equals(NO_MASK)
        self.has_dropout = self.options.has_dropout > 0

    def tiles(self, keys: Value) -> Iterator[Tile]:
        for part in self.parts(keys, self.sizes.tile, self.key_share, self.key_shares):
            yield Tile(self, *part)

    def tiles_in_sight(self, is_spoiled: Value) -> Iterator[Tile]:
        keys = self.sizes.keys
        return self.tiles((self.is_causal & ~is_spoiled).select(keys.minimum(self.first + self.rows), keys))

    def panels(self) -> Iterator[None]:
        for _, first, rows in self.parts(self.sizes.queries, self.sizes.panel, self.share, self.sizes.shares):
            self.first, self.rows = first, rows
            yield

    def fetch_keys(self) -> Value:
        """With their values. It says whether they are spoiled."""
        is_spoiled = Variable(self.code.truth(False))
        for tile in self.tiles(self.sizes.keys):
            is_spoiled.value |= self.fetch(tile.keys, self.matrices.key, tile.first, tile.count, self.sizes.width)
            width = self.sizes.value_width
            is_spoiled.value |= self.fetch(tile.values, self.matrices.value, tile.first, tile.count, width)
        return is_spoiled.value

    def fetch_queries(self) -> Value:
        """With their seeds. It says whether they are spoiled."""
        code, buffers, width = self.code, self.buffers, self.sizes.width
        is_spoiled = self.fetch(buffers.query_rows, self.matrices.query, self.first, self.rows, width, self.scale)
        self.turn(buffers.turned_queries, buffers.query_rows, self.rows, width, self.clear)
        with code.when(self.has_dropout):
            for row in code.range(self.rows):
                seed = self.matrices.seeds.offset + (self.first + row) * self.matrices.seeds.row
                code.store(buffers.low_seeds + row * 4, code.read(seed, I32))
                code.store(buffers.high_seeds + row * 4, code.read(seed + 4, I32))
        return is_spoiled

    def dropout_factors(self, lane: Value, key: Value) -> Value:
        halves = self.buffers.low_seeds, self.buffers.high_seeds
        low, high = (self.code.read(seeds + lane * 4, I32, self.code.lanes) for seeds in halves)
        return self.dropout.factors(low, high, key.to(I32).spread(self.code.lanes))

    def hide_future(self, buffer: Value, tile: Tile, value: float) -> None:
        code = self.code
        with code.when(self.is_causal & (tile.first + tile.count - 1 > self.first)):
            for key in code.range(tile.count):
                for lane, offset in self.lanes_of_panel():
                    address = buffer + key * self.pitch + offset
                    earlier = (tile.first + key - self.first - lane).minimum(code.lanes)
                    with code.when(earlier > 0):
                        code.store(address, code.lanes_below(earlier).select(value, code.load(address)))

    def scores(self, tile: Tile, is_spoiled: Value) -> Iterator[None]:
        """Puts them into `weights` and runs the body, unless the mask hides the tile."""
        code, buffers = self.code, self.buffers
        is_shown = Variable(code.truth(True))
        with code.when(self.has_mask):
            is_shown.value = self.fetch_biases(self.first, self.rows, tile.first, tile.count) | is_spoiled
        with code.when(is_shown.value):
            self.multiply(SCORES, buffers.weights, tile.keys, buffers.turned_queries, tile.count, self.sizes.width, 0)
            with code.when(self.has_mask):
                self.turn(buffers.slopes, buffers.rows, self.rows, tile.count, self.hide)
            self.hide_future(self.has_mask.select(buffers.slopes, buffers.weights), tile, -math.inf)
            with code.when(self.has_mask):
                self._add_biases(tile)
            yield

    def _add_biases(self, tile: Tile) -> None:
        code, buffers = self.code, self.buffers
        for _, offset in self.lanes_of_panel():
            is_blind = Variable(code.load(buffers.visible + offset).equals(0))
            for key in code.range(tile.count):
                place = key * self.pitch + offset
                bias = code.load(buffers.slopes + place)
                is_blind.value &= bias.equals(-math.inf)
                code.store(buffers.weights + place, code.load(buffers.weights + place) + bias)
            code.store(buffers.visible + offset, is_blind.value.select(0, 1))


def _shift(peak: Value) -> Value:
    """Scores that are all -inf so far must give weights of 0."""
    return peak.equals(-math.inf).select(0, peak)


class Forward(Pass):
    """A block is a share of one head's panels."""

    def run(self) -> None:
        code, buffers = self.code, self.buffers
        self.key_share, self.key_shares = code.integer(0), code.integer(1)
        is_spoiled = self.fetch_keys()
        for _ in self.panels():
            self.fetch_queries()
            self.hide(buffers.peaks, self.pitch)
            must_run = Variable(code.truth(True))
            for _ in code.range(2):  # the second sweep is only for sums that overflowed; see `_finish`
                with code.when(must_run.value):
                    self._sweep(is_spoiled)
                    must_run.value = self._finish()

    def _sweep(self, is_spoiled: Value) -> None:
        code, buffers, width = self.code, self.buffers, self.sizes.value_width
        self.clear(buffers.totals, self.pitch)
        self.clear(buffers.visible, self.pitch)
        self.clear(buffers.turned_sums, self.pitch * width)
        for tile in self.tiles_in_sight(is_spoiled):
            for _ in self.scores(tile, is_spoiled):
                with code.when(self._weigh(tile) | is_spoiled):
                    self.multiply(SUMS, buffers.turned_sums, tile.values, buffers.weights, width, tile.count, 1)

    def _peak(self, scores: Value, count: Value, before: Value) -> Value:
        """It ignores NaN, which reaches the total anyway."""
        code = self.code
        peaks = [Variable(before) for _ in range(4)]  # so that no maximum waits for the last one
        for key in code.range(count, step=len(peaks)):
            for k, peak in enumerate(peaks):
                peak.value = peak.value.maximum(code.load(scores + (key + k).minimum(count - 1) * self.pitch))
        a, b, c, d = (peak.value for peak in peaks)
        return a.maximum(b).maximum(c.maximum(d))

    def _weigh(self, tile: Tile) -> Value:
        """Turns scores into weights relative to the running peaks, and says whether any is not 0."""
        code, buffers = self.code, self.buffers
        counts = Variable(code.truth(False))
        for lane, offset in self.lanes_of_panel():
            before = code.load(buffers.peaks + offset)
            peak = self._peak(buffers.weights + offset, tile.count, before)
            shift = _shift(peak)
            total = Variable(code.real(0))
            for key in code.range(tile.count):
                address = buffers.weights + key * self.pitch + offset
                weight = exp(code.load(address) - shift, has_subnormals=False)
                total.value += weight
                code.store(address, weight)
            counts.value |= (~total.value.equals(0)).anywhere()
            decay = exp(before - shift, has_subnormals=False)
            code.store(buffers.peaks + offset, peak)
            code.store(buffers.totals + offset, code.load(buffers.totals + offset) * decay + total.value)
            with code.when(((peak > before) & (before > -math.inf)).anywhere()):
                for column in code.range(self.sizes.value_width):
                    address = buffers.turned_sums + column * self.pitch + offset
                    code.store(address, code.load(address) * decay)
            with code.when(self.has_dropout):
                for key in code.range(tile.count):
                    address = buffers.weights + key * self.pitch + offset
                    code.store(address, code.load(address) * self.dropout_factors(lane, tile.first + key))
        return counts.value

    def _finish(self) -> Value:
        """Writes the panel's results, and says whether any is not finite.

        Sums of huge values can overflow before they are divided. So it raises the peaks by the logarithm of the totals,
        and a second sweep would have weights that add up to 1.
        """
        code, buffers, trace, width = self.code, self.buffers, self.matrices.trace, self.sizes.value_width
        for _, offset in self.lanes_of_panel():
            sees_some = self.has_mask.select(code.load(buffers.visible + offset), 1) > 0
            factor = sees_some.select(1 / code.load(buffers.totals + offset), 0)
            code.store(buffers.factors + offset, factor)
            for column in code.range(width):
                address = buffers.turned_sums + column * self.pitch + offset
                code.store(address, sees_some.select(code.load(address) * factor, 0))
        with code.when(self.options.leaves_statistics > 0):
            for row in code.range(self.rows):
                address = trace.offset + (self.first + row) * trace.row + width * code.itemsize
                code.store_one(address, _shift(code.load_one(buffers.peaks + row * code.itemsize)))
                code.store_one(address + code.itemsize, code.load_one(buffers.factors + row * code.itemsize))
        for _, offset in self.lanes_of_panel():
            total = code.real(1).maximum(code.load(buffers.totals + offset))
            code.store(buffers.peaks + offset, code.load(buffers.peaks + offset) + log(total))
        return self.deliver(trace, self.first, self.rows, width, code.real(1), code.truth(False))


class Backward(Pass):
    """A block is a share of one head's panels against a share of its tiles.

    The blocks of one stage have neither in common, so they add into the gradients in an order that is always the same.
    """

    def run(self) -> None:
        code, sizes, buffers = self.code, self.sizes, self.buffers
        self.key_share, self.key_shares = (self.share + sizes.turn) % sizes.shares, sizes.shares
        keys_are_spoiled = self.fetch_keys()
        with code.when(sizes.turn.equals(0)):
            for tile in self.tiles(sizes.keys):
                for gradient in (self.matrices.by_key, self.matrices.by_value):  # one that is not wanted has empty rows
                    self.clear(gradient.offset + tile.first * gradient.row, tile.count * gradient.row)
        for _ in self.panels():
            is_spoiled = keys_are_spoiled | self.fetch_queries() | self._fetch_gradients()
            self.clear(buffers.turned_sums, self.pitch * sizes.width)
            for tile in self.tiles_in_sight(is_spoiled):
                for _ in self.scores(tile, is_spoiled):
                    with code.when(self._weigh(tile) | is_spoiled):
                        self._add_gradients(tile, is_spoiled)
            with code.when(self.options.wanted.query > 0):
                scale = code.load_one(self.scale)
                self.deliver(self.matrices.by_query, self.first, self.rows, sizes.width, scale, sizes.turn > 0)

    def _fetch_gradients(self) -> Value:
        """With what the forward kernel left for those queries. It says whether they are spoiled."""
        code, buffers, trace, width = self.code, self.buffers, self.matrices.trace, self.sizes.value_width
        is_spoiled = self.fetch(buffers.gradient_rows, self.matrices.gradient, self.first, self.rows, width)
        is_spoiled |= self.fetch(buffers.rows, trace, self.first, self.rows, width)
        self.turn(buffers.turned_gradients, buffers.gradient_rows, self.rows, width, self.clear)
        for each in (buffers.peaks, buffers.factors, buffers.dots):
            self.clear(each, self.pitch)
        pitch = code.padded_bytes(width)
        for row in code.range(self.rows):
            dot = Variable(code.real(0))
            for place in code.range(row * pitch, row * pitch + pitch, step=code.lanes * code.itemsize):
                dot.value += code.load(buffers.gradient_rows + place) * code.load(buffers.rows + place)
            offset = row * code.itemsize
            statistics = trace.offset + (self.first + row) * trace.row + width * trace.column
            code.store_one(buffers.dots + offset, dot.value.across_lanes(operator.add))
            code.store_one(buffers.peaks + offset, code.load_one(statistics))
            code.store_one(buffers.factors + offset, code.load_one(statistics + trace.column))
        return is_spoiled

    def _weigh(self, tile: Tile) -> Value:
        """Turns scores into weights, and says whether any is not 0. A query whose factor is 0 takes no part."""
        code, buffers = self.code, self.buffers
        total = Variable(code.real(0))
        for _, offset in self.lanes_of_panel():
            peak = code.load(buffers.peaks + offset)
            factor = code.load(buffers.factors + offset)
            for key in code.range(tile.count):
                address = buffers.weights + key * self.pitch + offset
                weight = exp(code.load(address) - peak, has_subnormals=False) * factor
                weight = factor.equals(0).select(0, weight)
                total.value += weight
                code.store(address, weight)
        return (~total.value.equals(0)).anywhere()

    def _through_softmax(self, tile: Tile, has_dropout: bool) -> None:
        """The gradients of the weights become those of the scores. The weights become those that met the values."""
        code, buffers = self.code, self.buffers
        for lane, offset in self.lanes_of_panel():
            dot = code.load(buffers.dots + offset)
            is_idle = code.load(buffers.factors + offset).equals(0)
            for key in code.range(tile.count):
                place = key * self.pitch + offset
                weight = code.load(buffers.weights + place)
                by_weight = code.load(buffers.slopes + place)
                if has_dropout:
                    kept = self.dropout_factors(lane, tile.first + key)
                    by_weight = by_weight * kept
                    code.store(buffers.weights + place, weight * kept)
                code.store(buffers.slopes + place, is_idle.select(0, (by_weight - dot) * weight))

    def _add_gradients(self, tile: Tile, is_spoiled: Value) -> None:
        code, sizes, buffers, wanted = self.code, self.sizes, self.buffers, self.options.wanted
        slopes = buffers.slopes
        self.multiply(BY_WEIGHTS, slopes, tile.values, buffers.turned_gradients, tile.count, sizes.value_width, 0)
        with code.when(self.has_dropout):
            self._through_softmax(tile, has_dropout=True)
        with code.when(~self.has_dropout):
            self._through_softmax(tile, has_dropout=False)
        with code.when(is_spoiled & ~self.has_mask):
            self.hide_future(slopes, tile, 0)
        with code.when(wanted.value > 0):
            by_values = self.matrices.by_value.offset + tile.first * self.matrices.by_value.row
            self.multiply(BY_VALUES, by_values, buffers.weights, buffers.gradient_rows, tile.count, self.rows, 1)
        with code.when(wanted.key > 0):
            by_keys = self.matrices.by_key.offset + tile.first * self.matrices.by_key.row
            self.multiply(BY_KEYS, by_keys, slopes, buffers.query_rows, tile.count, self.rows, 1)
        with code.when(wanted.query > 0):
            self.multiply(SUMS, buffers.turned_sums, tile.keys, slopes, sizes.width, tile.count, 1)


def forward(name: str, lanes: int) -> Any:
    return kernel_by_blocks(lambda code: Forward(code, SUMS + 1).run(), name, lanes)


def backward(name: str, lanes: int) -> Any:
    return kernel_by_blocks(lambda code: Backward(code, BY_VALUES + 1).run(), name, lanes)
