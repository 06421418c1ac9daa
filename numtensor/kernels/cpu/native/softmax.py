"""softmax, log_softmax and their derivatives."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.language.elementary import exp, log
from numtensor.kernels.cpu.native.language.values import Value
from numtensor.kernels.cpu.native.sets import Block, Place, over_sets
from numtensor.kernels.planning.sets import SoftmaxWords


def _arguments(block: Block) -> tuple[Value, Value, Value]:
    """Whether it is logarithmic, and the addresses of the operands."""
    code = block.code
    plan, _ = code.record(SoftmaxWords, block.more_words)
    first = code.word(code.args, plan.first_place) + plan.first_offset
    return plan.is_logarithmic > 0, first, code.word(code.args, plan.second_place) + plan.second_offset


def _forward(block: Block) -> None:
    code, out = block.code, block.out
    is_logarithmic, x, _ = _arguments(block)

    def weight(place: Place) -> Value:
        # The other passes wait for memory, and this one has time to ask for theirs.
        code.prefetch(out + place.offset, level=1)
        code.prefetch(x + block.to_next_block + place.offset, level=1)
        gap = place.load(x) - place.statistics[0]
        found = exp(place.inside(gap, 0), has_subnormals=True)
        code.store(place.spare, is_logarithmic.select(gap, found), place.mask)
        return found

    block.find_peaks(x)
    block.find_totals(weight, block.peaks)
    with code.when(is_logarithmic):
        block.replace_totals(log)
        for place in block.places(block.totals):
            place.store(out, code.load(place.spare, place.mask) - place.statistics[0])
    with code.when(~is_logarithmic):
        block.replace_totals(lambda total: 1 / total)
        for place in block.places(block.totals):
            place.store(out, code.load(place.spare, place.mask) * place.statistics[0])


def _backward(block: Block) -> None:
    code, out = block.code, block.out
    is_logarithmic, g, y = _arguments(block)
    with code.when(is_logarithmic):
        block.find_totals(lambda place: place.load(g))
        for place in block.places(block.totals):
            code.prefetch(g + block.to_next_block + place.offset, level=1)
            place.store(out, place.load(g) - exp(place.load(y), has_subnormals=True) * place.statistics[0])
    with code.when(~is_logarithmic):
        block.find_totals(lambda place: place.load(g) * place.load(y))
        for place in block.places(block.totals):
            place.store(out, (place.load(g) - place.statistics[0]) * place.load(y))


def forward(name: str, lanes: int, has_rows: int) -> Any:
    return over_sets(_forward, name, lanes, has_rows)


def backward(name: str, lanes: int, has_rows: int) -> Any:
    return over_sets(_backward, name, lanes, has_rows)
