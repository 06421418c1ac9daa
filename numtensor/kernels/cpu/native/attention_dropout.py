"""Attention's dropout. Whether a weight stays is a hash of its query's random 64-bit seed and of its key's number."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numtensor.kernels.cpu.native.emitter import Emitter, Word, kernel
from numtensor.kernels.cpu.native.lanes import Mask, Real
from numtensor.kernels.cpu.native.vectors import I32

GOLDEN = 0x9E3779B9
MIXERS = 0x85EBCA6B, 0xC2B2AE35  # the multipliers of MurmurHash3's finaliser


class Dropout:
    """`probability` is the address of a float64."""

    def __init__(self, code: Emitter, probability: Word) -> None:
        builder, double = code.builder, ir.DoubleType()
        self.code = code
        self.integers = ir.VectorType(I32, code.lanes)
        p = code.read(probability, double)
        drops_all = builder.fcmp_ordered(">=", p, double(1))
        threshold = builder.fptoui(builder.select(drops_all, double(0), builder.fmul(p, double(2.0**32))), I32)
        self.threshold = code.vectors.splat(threshold)
        gain = builder.select(drops_all, double(0), builder.fdiv(double(1), builder.fsub(double(1), p)))
        self.gain = code.narrowed(Real(code.untyped, code.vectors.splat(gain)))

    def same_key(self, key: Word) -> Any:
        return self.code.vectors.splat(self.code.builder.trunc(key.value, I32))

    def factors(self, low_seeds: Any, high_seeds: Any, keys: Any) -> Real:
        """0 or 1 / (1 - p), from vectors of 32-bit integers."""
        builder, constant = self.code.builder, self.integers

        def mixed(bits: Any, shift: int, mixer: int) -> Any:
            return builder.mul(builder.xor(bits, builder.lshr(bits, constant(shift))), constant(mixer))

        bits = mixed(builder.add(low_seeds, builder.mul(keys, constant(GOLDEN))), 16, MIXERS[0])
        bits = mixed(builder.xor(bits, high_seeds), 13, MIXERS[1])
        return Mask(self.code.untyped, builder.icmp_unsigned(">=", bits, self.threshold)).select(self.gain, 0)


def factors(name: str, lanes: int) -> Any:
    """(out, seeds, p), for the rules that hold all the weights. A block is a row. The plan has its length."""

    def emit(code: Emitter) -> None:
        dropout = Dropout(code, code.word(code.args, 2))
        length = code.word(code.plan)
        out = code.word(code.args) + code.block * length * code.itemsize
        seed = code.word(code.args, 1) + code.block * 8
        low, high = (code.vectors.splat(code.read(seed + offset, I32)) for offset in (0, 4))
        for key, mask in code.vectors_in(length):
            keys = code.builder.add(dropout.same_key(key), dropout.integers(list(range(lanes))))
            code.store(out + key * code.itemsize, dropout.factors(low, high, keys), mask)

    return kernel(emit, name, lanes)
