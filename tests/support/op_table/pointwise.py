import math
import operator
from dataclasses import replace

import numpy as np

from tests.support.op_table.operands import ALL, FLOATS, INTEGERS, NUMBERS, Dtype, X, extremes, given, mask
from tests.support.op_table.promotion import analytic, promoted
from tests.support.op_table.rows import Op, bad, call

BITS = ("bool", *INTEGERS)
MISMATCH = bad(RuntimeError, X(2, 3), X(2))
NO_BOOLS = bad(RuntimeError, mask(2))


def unary(name, reference, low=-3.0, high=3.0, more=(), **options):
    samples = [call(X(*shape, low=low, high=high)) for shape in ((2, 3), (), (0, 2))]
    return Op(name, reference, [*samples, call(extremes()), *more], **options)


def binary(name, reference, left=None, right=None, numbers=(2, 1.5), more=(), errors=(MISMATCH,), **options):
    """`left` and `right` are the options for each side's values."""
    left, right = left or {}, right or {}
    shapes = (((2, 3), (2, 3)), ((2, 1), (3,)), ((), ()), ((3,), ()), ((0, 2), (1,)))
    samples = [call(X(*a, **left), X(*b, **right)) for a, b in shapes]
    samples += [call(X(3, **left), number) for number in numbers]
    at_the_ends = call(extremes(-1, 1), extremes(nonzero=right.get("nonzero", False)))
    if name in ("gcd", "lcm"):
        at_the_ends = at_the_ends.unlike_pytorch("its greatest common divisor of -128 and 127 in int8 is -1")
    samples.append(at_the_ends)
    if options.get("dtypes") not in (BITS, INTEGERS):
        samples.append(call(X(3, **left), X(3, dtype="int64", **right)).only(FLOATS))
    return Op(name, reference, [*samples, *more], errors, **options)


def rounding(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


def sinc(x):
    return np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x))


def logit(x, eps=None):
    x = x if eps is None else np.clip(x, eps, 1 - eps)
    return analytic(lambda x: np.log(x / (1 - x)))(np.asarray(x))


def scaled(function):
    return lambda a, b, alpha=1: promoted(lambda a, b: function(a, b * np.asarray(alpha).astype(b.dtype)))(a, b)


def trunc_divide(a, b):
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def div(a, b, rounding_mode=None):
    modes = {None: analytic(np.divide), "floor": promoted(np.floor_divide), "trunc": promoted(trunc_divide)}
    return modes[rounding_mode](a, b)


def logaddexp(a, b):
    if a.dtype.kind != "c":
        return np.logaddexp(a, b)
    larger = np.where(a.real > b.real, a, b)  # whose branch the result is on
    return larger + np.log(np.exp(a - larger) + np.exp(b - larger))


def power(a, b):
    if a.dtype.kind in "fc":
        return a**b
    return np.where(b >= 0, a ** np.maximum(b, 0), np.where(abs(a) == 1, a ** (b % 2), 0)).astype(a.dtype)


def lcm(a, b):
    """A product that does not fit wraps before its sign is taken off."""
    divisor = np.gcd(a, b)
    return np.abs(a // np.where(divisor == 0, 1, divisor) * b)


def clamp(x, min=None, max=None):
    x = x if min is None else promoted(np.maximum)(x, min)
    return x if max is None else promoted(np.minimum)(np.asarray(x), max)


def where(condition, a, b):
    return promoted(lambda a, b: np.where(condition, a, b))(a, b)


def isclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=False):
    return np.isclose(a, b, rtol, atol, equal_nan)


def comparison(name, function):
    # NumPy compares an integer array with any Python int exactly.
    wide = [call(extremes(), number).only(INTEGERS).unlike_pytorch("it wraps the number") for number in (2**32, -300)]

    def reference(a, b):
        return function(a, b) if type(b) is int and a.dtype.kind in "iu" else promoted(function)(a, b)

    return binary(name, reference, more=wide)


def operators(name, reference, errors=(), **options):
    """The rows for an operator and its reflected form."""
    row = binary(f"Tensor.__{name}__", reference, takes_out=False, errors=errors, **options)
    left = options.get("right", {})
    numbers = [call(X(3, **left), number) for number in options.get("numbers", (2, 1.5))]
    mirror = replace(row, name=f"Tensor.__r{name}__", reference=lambda a, b: reference(b, a), samples=numbers)
    return [row, mirror]


POSITIVE, NONZERO = {"low": 0.3}, {"nonzero": True}
ZERO_DIVISION = bad(RuntimeError, X(2, dtype="int64"), given([1, 0], "int64"))
DIVIDING = {"right": NONZERO, "dtypes": NUMBERS, "errors": [MISMATCH, ZERO_DIVISION]}
BITWISE = {"dtypes": BITS, "numbers": (1, True)}
BITWISE_ERRORS = [bad(RuntimeError, X(2), X(2)), bad(RuntimeError, mask(2), mask(3))]
LOGIT_WITH_EPS = [call(given([-1.0, 0.1, 0.6, 0.9], smooth=True), 0.25).only(FLOATS)]
SHIFTING = {"dtypes": INTEGERS, "numbers": (1, 7, 70)}
NOT_INTEGERS = [bad(RuntimeError, X(2), X(2)), bad(RuntimeError, mask(2), mask(2))]
CLOSE = [
    call(X(2, 3), X(3), 0.5, 1.0),
    call(X(), X()),
    call(X(0), X(1)),
    call(given([1.0, np.nan, np.inf, np.inf]), given([1.0, np.nan, np.inf, -np.inf]), equal_nan=True).only(FLOATS),
]
CLOSE_ERRORS = [MISMATCH, bad(RuntimeError, X(2), X(2, dtype="float64")), bad(RuntimeError, X(2), X(2), rtol=-1.0)]
FAR_POWERS = call(given([1e-30, -3e30, 0.0]), given([200, -200, 5000], "int64")).only(FLOATS).real_only()

# A negative base has no derivative by the exponent, which the tests in float64 ask for.
SQUARES = call(X(3, low=0.3), 2), call(X(3), 2).only(["float32", "int64"])
OPS = [
    unary("positive", np.copy, dtypes=NUMBERS, errors=[NO_BOOLS], takes_out=False, takes_complex=True, is_view=True),
    unary("deg2rad", analytic(np.deg2rad)),
    unary("rad2deg", analytic(np.rad2deg)),
    unary("isposinf", lambda x: x == np.inf),
    unary("isneginf", lambda x: x == -np.inf),
    unary("signbit", np.signbit),
    unary("frexp", np.frexp, dtypes=FLOATS, errors=[bad(RuntimeError, X(2, dtype="int64"))]),
    binary("copysign", analytic(np.copysign), NONZERO, NONZERO),
    binary("nextafter", promoted(np.nextafter), dtypes=FLOATS, errors=[MISMATCH, bad(RuntimeError, mask(2), mask(2))]),
    Op(
        "ldexp",
        analytic(lambda a, b: np.where(a == 0, 0, a * 2**b)),
        [call(X(2, 1), X(3)), call(X(), X()), call(X(0), X(1)), call(X(3), X(3, dtype="int32")), FAR_POWERS],
        [MISMATCH],
        takes_complex=True,
    ),
    binary("fmax", promoted(np.fmax)),
    binary("fmin", promoted(np.fmin)),
    binary("heaviside", promoted(lambda a, b: np.where(a == 0, b, a > 0))),
    binary("gcd", promoted(np.gcd), dtypes=INTEGERS, numbers=(6,), errors=NOT_INTEGERS),
    binary("lcm", promoted(lcm), dtypes=INTEGERS, numbers=(6,), errors=NOT_INTEGERS),
    Op(
        "float_power",
        lambda a, b: np.asarray(np.float_power(a, b)),
        [call(X(2, 1, low=0.3), X(3)), *SQUARES, call(2, X(3)), call(X(0), X())],
        [MISMATCH],
        takes_complex=True,
    ),
    Op(
        "rsub",
        lambda a, b, alpha=1: scaled(np.subtract)(b, a, alpha),
        [call(X(2, 1), X(3)), call(X(3), 2, 3), call(X(), X(), alpha=2)],
        [MISMATCH],
        NUMBERS,
        takes_out=False,
        takes_complex=True,
    ),
    unary("neg", np.negative, dtypes=NUMBERS, errors=[NO_BOOLS]),
    unary("abs", np.abs, dtypes=NUMBERS, errors=[NO_BOOLS]),
    unary("sign", lambda x: x if x.dtype == bool else np.nan_to_num(np.sign(x))),
    unary("square", lambda x: np.square(x.astype("int64") if x.dtype == bool else x)),
    unary("relu", lambda x: np.maximum(x, 0), dtypes=NUMBERS, errors=[NO_BOOLS]),
    unary("sqrt", analytic(np.sqrt), 0.3),
    unary("rsqrt", analytic(lambda x: 1 / np.sqrt(x)), 0.3),
    unary("reciprocal", analytic(np.reciprocal), 0.3),
    unary("exp", analytic(np.exp)),
    unary("exp2", analytic(np.exp2)),
    unary("expm1", analytic(np.expm1)),
    unary("log", analytic(np.log), 0.3),
    unary("log2", analytic(np.log2), 0.3),
    unary("log10", analytic(np.log10), 0.3),
    unary("log1p", analytic(np.log1p), -0.7),
    unary("sin", analytic(np.sin)),
    unary("cos", analytic(np.cos)),
    unary("tan", analytic(np.tan), -1.2, 1.2),
    unary("asin", analytic(np.arcsin), -0.8, 0.8),
    unary("acos", analytic(np.arccos), -0.8, 0.8),
    unary("atan", analytic(np.arctan)),
    unary("sinh", analytic(np.sinh)),
    unary("cosh", analytic(np.cosh)),
    unary("tanh", analytic(np.tanh)),
    unary("asinh", analytic(np.arcsinh)),
    unary("acosh", analytic(np.arccosh), 1.3),
    unary("atanh", analytic(np.arctanh), -0.8, 0.8),
    unary("erf", analytic(np.vectorize(math.erf, otypes="d"))),
    unary("erfc", analytic(np.vectorize(math.erfc, otypes="d"))),
    unary("sigmoid", analytic(lambda x: 1 / (1 + np.exp(-x)))),
    unary("logit", logit, 0.1, 0.9, more=LOGIT_WITH_EPS, errors=[bad(TypeError, X(2), "small")]),
    unary("sinc", analytic(sinc), more=[call(given([0.0, 1e-9, 0.3], smooth=True)).only(FLOATS)]),
    unary("floor", rounding(np.floor), dtypes=NUMBERS),
    unary("ceil", rounding(np.ceil), dtypes=NUMBERS),
    unary("trunc", rounding(np.trunc), dtypes=NUMBERS),
    unary("frac", lambda x: x - np.trunc(x), dtypes=FLOATS, errors=[NO_BOOLS]),
    unary(
        "round",
        np.round,
        dtypes=NUMBERS,
        more=[call(X(4), decimals=1).only(FLOATS), call(X(4, high=300), decimals=-1).only(FLOATS)],
        errors=[bad(TypeError, X(2), decimals=0.5), bad(RuntimeError, X(2, dtype="int64"), decimals=1)],
    ),
    unary(
        "nan_to_num",
        lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(x, True, nan, posinf, neginf),
        more=[call(extremes(), 1.0, 2.0, -3.0)],
        errors=[bad(TypeError, X(2), "1")],
    ),
    unary("isnan", np.isnan, takes_out=False),
    unary("isinf", np.isinf, takes_out=False),
    unary("isfinite", np.isfinite, takes_out=False),
    unary("logical_not", np.logical_not),
    unary("bitwise_not", np.invert, dtypes=BITS, errors=[bad(RuntimeError, X(2))]),
    unary("clone", np.copy, takes_out=False),
    unary("Tensor.contiguous", np.copy, takes_out=False),
    unary("Tensor.cpu", np.copy, takes_out=False),
    unary("Tensor.__pos__", np.copy, dtypes=NUMBERS, takes_out=False),
    unary("detach", np.copy, takes_out=False, is_differentiable=False, is_view=True),
    *[
        Op(
            f"Tensor.{name}",
            operator.methodcaller("astype", dtype),
            [call(X(2, 3, low=0)), call(X(low=0)), call(X(0))],
            takes_out=False,
        )
        for name, dtype in zip(("bool", "byte", "char", "short", "int", "long", "float", "double"), ALL)
    ],
    Op(
        "Tensor.to",
        lambda x, to, copy=False: x.astype(to.dtype if isinstance(to, np.ndarray) else to),
        [call(X(2, 3), Dtype("float64")), call(X(), Dtype(), copy=True), call(X(2), X(0, dtype="int64"))],
        [bad(TypeError, X(2), dtype=1.5), bad(RuntimeError, X(2), "nowhere")],
        takes_out=False,
    ),
    Op(
        "Tensor.type_as",
        lambda x, y: x.astype(y.dtype),
        [call(X(2), X(3, dtype="float64")), call(X(), mask(0))],
        takes_out=False,
    ),
    binary(
        "add",
        scaled(np.add),
        more=[call(X(3), X(3), alpha=2).only(NUMBERS), call(2.5, X(3))],
        errors=[MISMATCH, bad(RuntimeError, X(2, dtype="int64"), X(2, dtype="int64"), alpha=0.5)],
    ),
    binary(
        "sub",
        scaled(np.subtract),
        more=[call(X(3), X(3), alpha=2), call(2, X(3))],
        dtypes=NUMBERS,
        errors=[MISMATCH, bad(RuntimeError, mask(2), mask(2))],
    ),
    binary("mul", promoted(np.multiply), numbers=(2, 1.5, True)),
    binary(
        "div",
        div,
        right=NONZERO,
        more=[
            call(a, b, rounding_mode=mode).only(NUMBERS).real_only()
            for mode in ("floor", "trunc")
            for a, b in ((X(2, 3, low=-9, high=9), X(3, nonzero=True)), (X(), 2), (X(0), X(1, nonzero=True)))
        ],
        errors=[
            MISMATCH,
            bad(RuntimeError, X(2), X(2), rounding_mode="up"),
            bad(RuntimeError, X(2, dtype="int64"), 0, rounding_mode="trunc"),
        ],
    ),
    binary("true_divide", analytic(np.divide), right=NONZERO),
    binary("floor_divide", promoted(np.floor_divide), **DIVIDING),
    binary("remainder", promoted(np.remainder), more=[call(5, X(3, nonzero=True))], **DIVIDING),
    binary("fmod", promoted(np.fmod), **DIVIDING),
    binary(
        "pow",
        promoted(power),
        POSITIVE,
        {"low": 0},
        numbers=(0, 1, 2, 3, 4, 5, 0.5, -0.5, 2.5, -1.0, -2.0),
        more=[call(2, X(3, low=0)), call(X(4), 3), call(given([0.0, -1.0], smooth=True), 2).only(FLOATS)],
        errors=[MISMATCH, bad(RuntimeError, X(2, dtype="int64"), -1)],
        dtypes=NUMBERS,
    ),
    binary("maximum", promoted(np.maximum), numbers=()),
    binary("minimum", promoted(np.minimum), numbers=()),
    binary("atan2", analytic(np.arctan2), NONZERO, numbers=()),
    binary("hypot", analytic(np.hypot), NONZERO, numbers=(), dtypes=FLOATS),
    binary("logaddexp", analytic(logaddexp), numbers=(), dtypes=FLOATS),
    binary("logaddexp2", analytic(np.logaddexp2), numbers=(), dtypes=FLOATS),
    binary(
        "xlogy",
        analytic(lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y))),
        right=POSITIVE,
        more=[call(2.0, X(3, low=0.3))],
    ),
    binary("clamp_min", clamp, dtypes=NUMBERS),
    binary("clamp_max", lambda x, max: clamp(x, None, max), dtypes=NUMBERS),
    Op(
        "clamp",
        clamp,
        [
            call(X(2, 3), 0, 2),
            call(X(2, 3), max=1.5),
            call(X(2, 3), X(3), X(2, 1)),
            call(X(), min=X()),
            call(X(0), 1),
            call(X(4), 2, 1),
            call(extremes(), 0, 1),
        ],
        [bad(RuntimeError, X(2)), bad(RuntimeError, X(2), X(3)), bad(RuntimeError, X(2, dtype="int8"), 300)],
        NUMBERS,
    ),
    Op(
        "lerp",
        analytic(lambda a, b, weight: a + weight * (b - a)),
        [call(X(2, 3), X(3), X(2, 1)), call(X(3), X(3), 0.25), call(X(), X(), 0.75), call(X(0), X(1), X())],
        [bad(RuntimeError, X(2), X(3), 0.5), bad(RuntimeError, X(2, dtype="int64"), X(2, dtype="int64"), 1)],
        FLOATS,
    ),
    Op(
        "addcmul",
        lambda x, a, b, value=1: x + value * a * b,
        [call(X(2, 3), X(3), X(2, 1), value=2), call(X(), X(), X()), call(X(0), X(1), X(0))],
        [bad(RuntimeError, X(2), X(2), X(3))],
        NUMBERS,
    ),
    Op(
        "addcdiv",
        lambda x, a, b, value=1: x + value * a / b,
        [call(X(2, 3), X(3), X(2, 1, low=1), value=0.5), call(X(), X(), X(low=1)), call(X(0), X(1), X(0))],
        [bad(RuntimeError, X(3), X(2), X(2))],
        FLOATS,
    ),
    *[comparison(name, getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")],
    *[binary(f"logical_{name}", getattr(np, f"logical_{name}"), numbers=()) for name in ("and", "or", "xor")],
    *[
        binary(f"bitwise_{name}", promoted(getattr(np, f"bitwise_{name}")), errors=BITWISE_ERRORS, **BITWISE)
        for name in ("and", "or", "xor")
    ],
    *[
        row
        for side, function in (("left", promoted(np.left_shift)), ("right", promoted(np.right_shift)))
        for row in (
            binary(f"bitwise_{side}_shift", function, errors=NOT_INTEGERS, **SHIFTING),
            *operators(f"{side[0]}shift", function, **SHIFTING),
        )
    ],
    Op("isclose", isclose, CLOSE, CLOSE_ERRORS, takes_out=False),
    Op(
        "where",
        where,
        [
            call(mask(2, 3), X(2, 3), X(2, 3)),
            call(mask(2, 1), X(3), X()),
            call(mask(), X(), X()),
            call(mask(0), X(1), X(1)),
            call(mask(3), X(3), 2),
            call(mask(3), 0.5, X(3)),
            call(mask(3), 1, 2.0),
        ],
        [bad(RuntimeError, X(2), X(2), X(2)), bad(RuntimeError, mask(3), X(2), X(2)), bad(TypeError, mask(2), X(2))],
    ),
    Op(
        "Tensor.where",
        lambda x, condition, y: where(condition, x, y),
        [call(X(2, 3), mask(3), X(2, 1))],
        takes_out=False,
    ),
    Op(
        "masked_fill",
        lambda x, where, value: np.where(where, np.asarray(value).astype(x.dtype), x),
        [call(X(2, 3), mask(3), 2), call(X(2, 3), mask(2, 3), X()), call(X(), mask(), 1.0), call(X(0, 2), mask(2), 1)],
        [
            bad(RuntimeError, X(2), X(2), 1),
            bad(RuntimeError, X(2), mask(3), 1),
            bad(RuntimeError, X(2), mask(2), X(2)),
            bad(RuntimeError, X(2, dtype="int8"), mask(2), 300),
        ],
        takes_out=False,
    ),
    *operators("add", promoted(np.add)),
    *operators("sub", promoted(np.subtract), dtypes=NUMBERS),
    *operators("mul", promoted(np.multiply)),
    *operators("truediv", analytic(np.divide), right=NONZERO),
    *operators("floordiv", promoted(np.floor_divide), right=NONZERO, dtypes=NUMBERS),
    *operators("mod", promoted(np.remainder), right=NONZERO, dtypes=NUMBERS),
    *operators("pow", promoted(power), left=POSITIVE, right={"low": 0}, dtypes=NUMBERS),
    *[
        row
        for name in ("and", "or", "xor")
        for row in operators(name, promoted(getattr(np, f"bitwise_{name}")), **BITWISE)
    ],
    *[
        replace(comparison(f"Tensor.__{name}__", getattr(operator, name)), takes_out=False, errors=())
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ],
]
