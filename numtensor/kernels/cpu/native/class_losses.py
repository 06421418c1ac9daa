"""cross_entropy and nll_loss from log-probabilities, and their gradients. A set is the classes of one sample.

A sample's loss is minus the sum of weight * target * log-probability. Its target has a *dense* part, from smoothing or
from probabilities, and the rest lies on its label. The scratch memory holds float64s: the divisor of the losses, and
then for each block the sum of its losses and its share of that divisor.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import float64

from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, words
from numtensor.kernels.cpu.native.language.elementary import exp
from numtensor.kernels.cpu.native.language.values import F64, Value, Variable
from numtensor.kernels.cpu.native.sets import Block, Place, over_sets
from numtensor.kernels.cpu.native.vectors import I64
from numtensor.kernels.planning.sets import LossWords


class Samples(NamedTuple):
    """A vector of a block's samples."""

    first: Value  # its number in the block
    mask: Value | None
    labels: Value  # int64s, which are 0 where they do not count
    counts: Value
    shares: Value  # of the divisor of a mean


class Loss:
    """The operands are (scores, target, weight, smoothing), and for the backward kernel the result's gradient."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.code = code = block.code
        self.plan, _ = code.record(LossWords, block.more_words)
        self.scores, self.target, self.weight, smoothing = (code.word(code.args, k) for k in range(1, 5))
        self.scratch = code.word(code.args, self.plan.scratch_place)
        self.has_labels = self.plan.has_labels > 0
        self.has_weight = self.plan.has_weight > 0
        self.is_dense = self.plan.is_dense > 0
        self.is_reduced = self.plan.is_reduced > 0
        self.even_part = code.load_one(smoothing) / code.real(block.sets.length)
        self.given_part = 1 - code.load_one(smoothing)

    def _labels(self, index: Value, mask: Value | None) -> tuple[Value, Value]:
        """With those that count. A bad one ends the kernel, with its address as the status."""
        code = self.code
        address = self.target + (self.block.first_set + index) * 8
        labels = code.read(address, I64, code.lanes, mask)
        counts = labels.differs(self.plan.ignored)
        counts = counts if mask is None else counts & mask
        labels = counts.select(labels, 0)
        is_bad = ~labels.is_index_below(self.block.sets.length)
        with code.when(is_bad.anywhere()):
            code.finish(address + is_bad.first_lane() * 8)
        return labels, counts

    def samples(self) -> Iterator[Samples]:
        code = self.code
        for index, mask in code.vectors(self.block.count):
            labels = Variable(code.constant(0, I64, code.lanes))
            counts = Variable(code.all_lanes() if mask is None else mask)
            shares = Variable(code.real(1))
            with code.when(self.has_labels):
                found, counts.value = self._labels(index, mask)
                labels.value = found
                with code.when(self.has_weight):
                    shares.value = code.gather(self.weight, found)
            yield Samples(index, mask, labels.value, counts.value, counts.value.select(shares.value, 0))

    def own(self, samples: Samples, array: Value) -> Value:
        """Their address in an array with an element for each sample."""
        return array + (self.block.first_set + samples.first) * self.code.itemsize

    def dense_target(self, place: Place) -> Value:
        target = Variable(self.even_part)
        with self.code.when(~self.has_labels):
            target.value += place.load(self.target) * self.given_part
        return target.value

    def weighted(self, x: Value, place: Place) -> Value:
        result = Variable(x)
        with self.code.when(self.has_weight):
            result.value *= self.block.load_along(self.weight, place)
        return result.value

    def _labelled_scores(self, samples: Samples) -> Value:
        code, block = self.code, self.block
        sets = code.counting(code.lanes, I64) * (block.set_step // code.itemsize)
        indices = samples.counts.select(sets + samples.labels * block.sets.inner, 0)
        return code.gather(self.scores + block.start + samples.first * block.set_step, indices)

    def forward(self) -> None:
        code, block = self.code, self.block

        def dense_term(place: Place) -> Value:
            """An outcome that is impossible on both sides adds 0."""
            target, score = self.dense_target(place), place.load(self.scores)
            return self.weighted(target * (target.equals(0) & score.equals(-math.inf)).select(0, score), place)

        has_losses = self.plan.only_counts.equals(0)
        with code.when(self.is_dense & has_losses):
            block.find_totals(dense_term)
        losses, shares = (Variable(code.constant(0, F64, code.lanes)) for _ in range(2))
        for samples in self.samples():
            shares.value += samples.shares.to(F64)
            with code.when(has_losses):
                total = Variable(self.is_dense.select(code.load(block.totals + samples.first * code.itemsize), 0))
                with code.when(self.has_labels):
                    total.value += self._labelled_scores(samples) * samples.shares * self.given_part
                loss = samples.counts.select(-total.value, 0)
                losses.value += loss.to(F64)
                with code.when(~self.is_reduced):
                    code.store(self.own(samples, block.out), loss, samples.mask)
        for offset, each in ((8, losses), (16, shares)):
            code.store_one(self.scratch + code.block * 16 + offset, each.value.across_lanes(operator.add))

    def _list_samples(self, labels: Value, at_labels: Value, gradients: Value) -> None:
        """For the backward pass. `totals` goes from the dense part of sum(weight * target) to its gradient's factor."""
        code, block = self.code, self.block
        g = code.word(code.args, 5)
        divisor = code.read(self.scratch, F64).spread(code.lanes).to(code.element)
        for samples in self.samples():
            offset = samples.first * code.itemsize
            given = Variable(code.load_one(g) / divisor)
            with code.when(~self.is_reduced):
                given.value = code.load(self.own(samples, g), samples.mask)
            gradient = samples.counts.select(given.value, 0)
            labelled = self.has_labels.select(samples.shares * self.given_part, 0)
            dense = self.is_dense.select(code.load(block.totals + offset), 0)
            code.store(block.totals + offset, gradient * (labelled + dense))
            code.store(at_labels + offset, gradient * labelled)
            code.store(gradients + offset, gradient)
            marked = samples.counts.select(samples.labels, -1)
            code.store(labels + offset, marked.to(gradient.bits().element))

    def backward(self) -> None:
        """The gradient of a sample's logits is its own times sum(weight * target) * softmax - weight * target."""
        code, block = self.code, self.block
        labels, at_labels, gradients = block.sums, block.peaks, block.factors  # an ignored label is listed as -1

        def at_label(place: Place) -> Value:
            label = place.statistics[0].bits()
            is_labelled = label.equals(block.indices_along(place, label.element))
            return is_labelled.select(place.statistics[1], 0)

        def of_logits(place: Place) -> Value:
            """The scores of a sample that does not count may be NaN."""
            label = place.statistics[0].bits()
            counts = label >= 0
            probability = counts.select(exp(place.load(self.scores), has_subnormals=True), 0)
            return probability * place.statistics[2] - at_label(place)

        with code.when(self.is_dense):
            block.find_totals(lambda place: self.weighted(self.dense_target(place), place))
        self._list_samples(labels, at_labels, gradients)
        takes_logits = self.plan.takes_logits > 0
        with code.when(self.is_dense):
            for place in block.places(labels, at_labels, block.totals, gradients):
                dense = self.weighted(self.dense_target(place), place) * place.statistics[3]
                place.store(block.out, of_logits(place) - dense)
        with code.when(takes_logits & ~self.is_dense):
            for place in block.places(labels, at_labels, block.totals):
                place.store(block.out, of_logits(place))
        with code.when(~takes_logits):
            for place in block.places(labels, at_labels):
                place.store(block.out, 0 - at_label(place))


def forward(name: str, lanes: int, has_rows: int) -> Any:
    return over_sets(lambda block: Loss(block).forward(), name, lanes, has_rows)


def backward(name: str, lanes: int, has_rows: int) -> Any:
    return over_sets(lambda block: Loss(block).backward(), name, lanes, has_rows)


def total(name: str) -> Any:
    """Adds up the blocks' sums. The plan has the scratch memory's place, their count, and two flags."""
    element = float_type(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        blocks, is_mean, writes_result = plan[1], plan[2], plan[3]
        scratch = pointer(args[plan[0]], float64)
        losses = 0.0
        shares = 0.0
        for block in range(blocks):
            losses += scratch[2 * block + 1]
            shares += scratch[2 * block + 2]
        scratch[0] = shares if is_mean else 1.0
        if writes_result:
            pointer(args[0], element)[0] = losses / scratch[0]
        return 0

    return run
