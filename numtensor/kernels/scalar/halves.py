"""float16 and bfloat16 in kernels. Numba has neither, so an element is a uint16, and arithmetic is in float32.

Rounding is to the nearest, with ties to even, and happens once whatever the source's type. A NaN stays a NaN.
"""

from __future__ import annotations

import platform
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import config

from numtensor.base import halves
from numtensor.base.dtypes import BY_NAME
from numtensor.kernels.host import host_has
from numtensor.kernels.scalar.jitable import jitable, primitive

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
HALF, FLOAT, DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()
# Bits of float32s.
MAGNITUDE, INFINITY = 0x7FFFFFFF, 0x7F800000
REBIAS = (127 - 15) << 23  # between the exponents of float32 and float16
LEAST_NORMAL_FLOAT16, BEYOND_FLOAT16 = (127 - 14) << 23, (127 + 16) << 23
ONE_HALF = 126 << 23


def _like(value: Any, element: Any) -> Any:
    """`element`, or a vector of them if `value` is one."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _is_gpu(builder: Any) -> bool:
    return bool(builder.module.triple.startswith("nvptx"))


def _cpu_converts_float16() -> bool:
    """Without the instructions, LLVM would call a library that our linker lacks, and that Numba's own aborts on."""
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return is_arm or (host_has("f16c") and host_has("avx2") and bool(vars(config)["ENABLE_AVX"]))


def widened(builder: Any, bits: Any, name: str) -> Any:
    """Emits the float32 for an i16 of the dtype `name`, or a vector for a vector."""
    integers, floats = _like(bits, I32), _like(bits, FLOAT)
    if name == "bfloat16":
        return builder.bitcast(builder.shl(builder.zext(bits, integers), integers(16)), floats)
    if _is_gpu(builder):
        return builder.asm(ir.FunctionType(FLOAT, [I16]), "cvt.f32.f16 $0, $1;", "=f,h", [bits], False)
    if _cpu_converts_float16():
        return builder.fpext(builder.bitcast(bits, _like(bits, HALF)), floats)
    word = builder.zext(bits, integers)
    size = builder.and_(word, integers(0x7FFF))
    shifted = builder.shl(size, integers(13))
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, floats), floats(2.0**-24)), integers)
    result = builder.add(shifted, integers(REBIAS))
    result = builder.select(builder.icmp_signed("<", size, integers(0x0400)), subnormal, result)
    not_finite = builder.or_(shifted, integers(INFINITY))
    result = builder.select(builder.icmp_signed(">=", size, integers(0x7C00)), not_finite, result)
    return builder.bitcast(builder.or_(result, builder.shl(builder.xor(word, size), integers(16))), floats)


def _without_low_bits(builder: Any, word: Any, count: int) -> Any:
    """`word / 2 ** count`, rounded. A carry out of a float's fraction raises its exponent, as it should."""
    integers = word.type
    is_odd = builder.and_(builder.lshr(word, integers(count)), integers(1))
    just_under_half = integers((1 << count - 1) - 1)
    return builder.lshr(builder.add(builder.add(word, just_under_half), is_odd), integers(count))


def narrowed(builder: Any, value: Any, name: str) -> Any:
    """Emits the i16 of the dtype `name` for a float32, or a vector for a vector."""
    integers, shorts = _like(value, I32), _like(value, I16)
    if name == "float16" and _is_gpu(builder):
        return builder.asm(ir.FunctionType(I16, [FLOAT]), "cvt.rn.f16.f32 $0, $1;", "=h,f", [value], False)
    if name == "float16" and _cpu_converts_float16():
        return builder.bitcast(builder.fptrunc(value, _like(value, HALF)), shorts)
    word = builder.bitcast(value, integers)
    is_nan = builder.fcmp_unordered("uno", value, value)
    if name == "bfloat16":
        return builder.trunc(builder.select(is_nan, integers(0x7FC0), _without_low_bits(builder, word, 16)), shorts)
    size = builder.and_(word, integers(MAGNITUDE))
    # The last digit of 0.5 is that of float16's subnormal numbers, so adding it does the rounding.
    aligned = builder.fadd(builder.bitcast(size, value.type), value.type(0.5))
    subnormal = builder.sub(builder.bitcast(aligned, integers), integers(ONE_HALF))
    result = _without_low_bits(builder, builder.sub(size, integers(REBIAS)), 13)
    result = builder.select(builder.icmp_signed("<", size, integers(LEAST_NORMAL_FLOAT16)), subnormal, result)
    result = builder.select(builder.icmp_signed(">=", size, integers(BEYOND_FLOAT16)), integers(0x7C00), result)
    result = builder.select(is_nan, integers(0x7E00), result)
    return builder.trunc(builder.or_(result, builder.lshr(builder.xor(word, size), integers(16))), shorts)


# A number that is rounded twice can first land on a tie, and then go the wrong way. Rounding to odd avoids that: it
# truncates, and sets the last bit if anything was lost.


def _odd_float32(builder: Any, double: Any) -> Any:
    nearest = builder.fptrunc(double, FLOAT)
    back = builder.fpext(nearest, DOUBLE)
    is_inexact = builder.fcmp_ordered("!=", back, double)
    went_up = builder.fcmp_ordered(">", back, double)
    went_outwards = builder.and_(is_inexact, builder.xor(went_up, builder.fcmp_ordered("<", double, DOUBLE(0))))
    truncated = builder.sub(builder.bitcast(nearest, I32), builder.zext(went_outwards, I32))
    return builder.bitcast(builder.or_(truncated, builder.zext(is_inexact, I32)), FLOAT)


def _odd_float64(builder: Any, integer: Any) -> Any:
    lost = builder.and_(integer, I64(0x7FF))
    odd = builder.and_(builder.or_(integer, builder.add(lost, I64(0x7FF))), I64(~0x7FF))
    is_exact = builder.icmp_unsigned("<", builder.add(integer, I64(1 << 53)), I64(1 << 54))
    return builder.sitofp(builder.select(is_exact, integer, odd), DOUBLE)


def _rounding_signature(source: Any) -> Any:
    if isinstance(source, types.Complex):
        raise TypeError("there is no kernel from complex numbers to 16-bit floats; take their real parts first")
    if isinstance(source, types.Float):
        return types.uint16(source)
    is_short = isinstance(source, types.Boolean) or source.bitwidth <= 16
    return types.uint16(types.float32 if is_short else types.int64)


_unchanged = jitable(lambda value: value)


@cache
def decoder(name: str) -> Any:
    """The jitable function from an element in memory to the number that it stands for."""
    element = BY_NAME[name]
    if not element.is_half:
        return _unchanged
    return primitive(
        lambda bits: types.float32(types.uint16),
        lambda builder, bits: widened(builder, bits, name),
        lambda bits: halves.widened_array(np.array(bits, np.uint16), element)[()],
    )


@cache
def encoder(name: str) -> Any:
    """The jitable function from any real number to what a store converts to an element of this dtype."""
    element = BY_NAME[name]
    if not element.is_half:
        return _unchanged

    def emit(builder: Any, value: Any) -> Any:
        value = _odd_float64(builder, value) if value.type == I64 else value
        value = _odd_float32(builder, value) if value.type == DOUBLE else value
        return narrowed(builder, value, name)

    return primitive(_rounding_signature, emit, lambda value: np.uint16(halves.bits_of(float(value), element)))


@cache
def on_elements(function: Any, result: str, *operands: str) -> Any:
    """A scalar function as one on elements in memory, which have these dtypes."""
    if not any(BY_NAME[name].is_half for name in (result, *operands)):
        return function
    scope = {f"decode{k}": decoder(name) for k, name in enumerate(operands)}
    scope.update(__name__=__name__, function=function, encode=encoder(result))
    elements = ", ".join(f"a{k}" for k in range(len(operands)))
    values = ", ".join(f"decode{k}(a{k})" for k in range(len(operands)))
    return jitable(eval(f"lambda {elements}: encode(function({values}))", scope))
