"""Single instructions on a float32 or float64 that Numba lacks or widens, each with an equivalent in plain Python."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from numtensor.kernels.host import host_has
from numtensor.kernels.scalar.jitable import primitive

I32, I64 = ir.IntType(32), ir.IntType(64)


def _like_first(*args: Any) -> Any:
    kind = args[0] if isinstance(args[0], types.Float) else types.float64
    return kind(*[kind] * len(args))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        kind = args[0].type
        function = builder.module.declare_intrinsic(f"llvm.{name}", [kind], ir.FunctionType(kind, [kind] * len(args)))
        return builder.call(function, args)

    return emit


def _libdevice_or(name: str, on_cpu: Callable[..., Any]) -> Callable[..., Any]:
    """CUDA's compiler refuses llvm.trunc and llvm.rint, and its frem is not exact."""

    def emit(builder: Any, *args: Any) -> Any:
        if not builder.module.triple.startswith("nvptx"):
            return on_cpu(builder, *args)
        kind = args[0].type
        symbol = {ir.FloatType: f"__nv_{name}f", ir.DoubleType: f"__nv_{name}"}[type(kind)]
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(args)), symbol)
        return builder.call(function, args)

    return emit


def _integer_like(x: Any) -> Any:
    return {ir.FloatType: I32, ir.DoubleType: I64}[type(x.type)]


def _emit_polynomial(builder: Any, x: Any, coefficients: Any) -> Any:
    *rest, total = (builder.extract_value(coefficients, i) for i in range(coefficients.type.count))
    for coefficient in reversed(rest):
        total = _llvm("fmuladd")(builder, total, x, coefficient)
    return total


def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    total = type(x)(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _fma(a: Any, b: Any, c: Any) -> Any:
    rounded = a * b + c
    if not math.isfinite(rounded):
        return rounded
    return type(a)(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))


def _emit_ldexp_or(builder: Any, x: Any, n: Any, otherwise: Any) -> Any:
    # With avx512f alone, LLVM 22 gives wrong results on the narrow vectors of a loop's tail. LLVM 20 does not
    # vectorise a loop that has the instruction.
    if builder.module.triple.startswith("nvptx") or not host_has("avx512vl") or binding.llvm_version_info < (22,):
        return otherwise
    function = builder.module.declare_intrinsic("llvm.ldexp", [x.type, I32], ir.FunctionType(x.type, [x.type, I32]))
    return builder.call(function, [x, builder.trunc(n, I32)])


def _from_bits(bits: int, like: Any) -> Any:
    return np.dtype(f"u{like.itemsize}").type(bits % 256**like.itemsize).view(like.dtype)


# a * b + c in the type of a. Fused only where the hardware has it, so callers must not rely on one rounding.
muladd = primitive(_like_first, _llvm("fmuladd"), lambda a, b, c: a * b + c)
# a * b + c with one rounding. Where the hardware lacks it, it is a slow call to libm.
fma = primitive(_like_first, _llvm("fma"), _fma)
# polynomial(x, (c0, c1, ...)) is c0 + c1 x + ..., in the type of x.
polynomial = primitive(lambda x, c: x(x, types.UniTuple(x, len(c))), _emit_polynomial, _polynomial)
# `a if condition else b` in the type of a, with no branch. Negated, LLVM folds more of these into masked instructions.
pick = primitive(
    lambda condition, a, b: a(types.boolean, a, a),
    lambda builder, condition, a, b: builder.select(builder.not_(condition), b, a),
    lambda condition, a, b: a if condition else type(a)(b),
)
# The bits as a signed integer. Numba computes with them in int64, and LLVM narrows that again for a float32.
to_bits = primitive(
    lambda x: types.int64(x),
    lambda builder, x: builder.sext(builder.bitcast(x, _integer_like(x)), I64),
    lambda x: int(x.view(f"i{x.itemsize}")),
)
# from_bits(bits, like) is the float of the type of `like` with the low bits of `bits`.
from_bits = primitive(
    lambda bits, like: like(types.int64, like),
    lambda builder, bits, like: builder.bitcast(builder.trunc(bits, _integer_like(like)), like.type),
    _from_bits,
)
# ldexp_or(x, n, otherwise) is x 2**n where that is one instruction. Elsewhere it is `otherwise`, which must equal it.
ldexp_or = primitive(lambda x, n, otherwise: x(x, types.int64, x), _emit_ldexp_or, lambda x, n, otherwise: otherwise)
copysign = primitive(_like_first, _llvm("copysign"), lambda a, b: type(a)(math.copysign(a, b)))

# `math` rounds to an int, which has no room for large floats, infinities, NaN or -0.
floor = primitive(_like_first, _llvm("floor"), lambda x: np.floor(x))
ceil = primitive(_like_first, _llvm("ceil"), lambda x: np.ceil(x))
trunc = primitive(_like_first, _libdevice_or("trunc", _llvm("trunc")), lambda x: np.trunc(x))
rint = primitive(_like_first, _libdevice_or("rint", _llvm("rint")), lambda x: np.rint(x))
fmod = primitive(_like_first, _libdevice_or("fmod", ir.IRBuilder.frem), lambda a, b: np.fmod(a, b))
