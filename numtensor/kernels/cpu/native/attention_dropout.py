"""Attention's dropout. Whether a weight stays is a hash of its query's random 64-bit seed and of its key's number."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel_by_blocks
from numtensor.kernels.cpu.native.language.values import F64, Value
from numtensor.kernels.cpu.native.vectors import I32
from numtensor.kernels.planning.attention import GOLDEN, MIXERS


class Dropout:
    """`probability` is the address of a float64."""

    def __init__(self, code: Code, probability: Value) -> None:
        p = code.read(probability, F64)
        drops_all = p >= 1
        threshold = code.builder.fptoui(drops_all.select(0, p * 2.0**32).raw, I32)
        self.threshold = Value(code, threshold).spread(code.lanes)
        self.gain = drops_all.select(0, 1 / (1 - p)).spread(code.lanes).to(code.element)

    def factors(self, low_seeds: Value, high_seeds: Value, keys: Value) -> Value:
        """0 or 1 / (1 - p), from vectors of 32-bit integers."""

        def mixed(bits: Value, shift: int, mixer: int) -> Value:
            return (bits ^ bits >> shift) * mixer

        bits = mixed(low_seeds + keys * GOLDEN, 16, MIXERS[0])
        bits = mixed(bits ^ high_seeds, 13, MIXERS[1])
        return bits.is_index_below(self.threshold).select(0, self.gain)


def factors(name: str, lanes: int) -> Any:
    """(out, seeds, p), for the rules that hold all the weights. A block is a row. The plan has its length."""

    def emit(code: Code) -> None:
        dropout = Dropout(code, code.word(code.args, 2))
        length = code.word(code.plan)
        out = code.word(code.args) + code.block * length * code.itemsize
        seed = code.word(code.args, 1) + code.block * 8
        low, high = (code.read(seed + offset, I32).spread(lanes) for offset in (0, 4))
        for key, mask in code.vectors(length):
            keys = key.to(I32) + code.counting(lanes)
            code.store(out + key * code.itemsize, dropout.factors(low, high, keys), mask)

    return kernel_by_blocks(emit, name, lanes)
