"""The elementary functions at kernel level: compiled, and as plain Python, which has no fused multiply-add."""

import math
import os
import platform
import subprocess
import sys
from functools import cache

import mpmath
import numpy as np
import pytest

from numtensor.base import dtypes, layout
from numtensor.kernels.cpu.pointwise import pointwise
from numtensor.kernels.scalar import bivariate, elementary

MAX_ULP = 4
EXACT = {
    "exp": mpmath.exp,
    "exp2": lambda x: mpmath.exp(x * mpmath.ln2),
    "expm1": mpmath.expm1,
    "log": mpmath.log,
    "log2": lambda x: mpmath.log(x, 2),
    "log10": mpmath.log10,
    "log1p": mpmath.log1p,
    "sin": mpmath.sin,
    "cos": mpmath.cos,
    "tanh": mpmath.tanh,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "erf": mpmath.erf,
} | {name: getattr(mpmath, name) for name in ("tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh")}
PERIODIC, WITHIN_ONE = ("sin", "cos", "tan"), ("asin", "acos", "atanh")
NOT_IN_NUMPY = {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "erf": np.vectorize(math.erf)}
each_function = pytest.mark.parametrize("name", EXACT)
each_type = pytest.mark.parametrize("kind", [np.float32, np.float64])


def layout_of(array):
    strides = tuple(each // array.itemsize for each in array.strides)
    return layout.strided(array.shape, strides, dtypes.BY_NAME[array.dtype.name], "cpu")


def compiled(name, *operands, out=None):
    out = np.empty_like(operands[0]) if out is None else out
    run = pointwise(name, layout_of(out), [layout_of(each) for each in operands])
    run(*(each.ctypes.data for each in (out, *operands)))
    return out


def plain(name, x):
    results = [getattr(elementary, name)(each) for each in x]
    assert {type(each) for each in results} == {x.dtype.type}
    return np.array(results)


def libm(name, x):
    with np.errstate(all="ignore"):
        return (NOT_IN_NUMPY.get(name) or getattr(np, name))(x.astype(np.float64))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def arguments(name, kind, count):
    """Finite arguments in the domain: of every size, and crowded where the method or the result changes."""
    random, info = np.random.default_rng(0), np.finfo(kind)
    lowest = info.minexp - info.nmant
    sizes = [
        np.exp2(random.uniform(lowest, info.maxexp - 0.01, count)),
        np.exp2(random.uniform(lowest, info.minexp + 2, count // 4)),
        np.exp2(random.uniform(-info.nmant - 4, 5, count)),
        1 + random.choice([-1, 1], count // 4) * np.exp2(random.uniform(-info.nmant, 0, count // 4)),
        random.uniform(0, 2, count),
        random.uniform(0, 7, count),
    ]
    edges = [info.smallest_subnormal, info.smallest_normal, 1, math.sqrt(0.5), math.sqrt(2)]
    if name in PERIODIC:
        limit = elementary.ANGLE_LIMIT[kind]
        sizes += [random.uniform(0, limit, count), np.rint((2 * limit) ** random.random(count)) * (math.pi / 2)]
        # Among the floats closest to a multiple of pi / 2.
        edges += [limit, 161 * math.pi / 2, 29 * math.pi / 2, 204551 * math.pi / 2, 33433 * math.pi / 2]
    elif "log" not in name:
        unit = 1 if name == "exp2" else math.log(2)
        sizes += [random.uniform(0, 4 - lowest, count) * unit]
        sizes += [random.uniform(info.maxexp - 4, 4 - lowest, count) * unit]
        edges += [info.maxexp * unit, -lowest * unit, (1 - lowest) * unit]
    edges = np.array(edges, kind)
    x = np.concatenate([*sizes, edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), [info.max]]).astype(kind)
    x = np.concatenate([x * random.choice(np.array([-1, 1], kind), x.size), edges, -edges])
    x = x[x != 0]
    if name in WITHIN_ONE or name == "acosh":
        return x[abs(x) < 1] if name in WITHIN_ONE else abs(x[abs(x) > 1])
    return np.where(x > -1, x, -x) if name == "log1p" else abs(x) if "log" in name else x


@cache
def reference(name, kind, count=300):
    """Arguments, the correctly rounded results, and the exact results' distances from those in ulp."""
    x = arguments(name, kind, count)
    with mpmath.workprec(100), np.errstate(all="ignore"):
        bounded = x if "log" in name or name in PERIODIC or name[0] == "a" else x.clip(-2000, 2000)
        exact = [EXACT[name](mpmath.mpf(float(each))) for each in bounded]
        rounded = np.array([float(each) for each in exact]).astype(kind)
        rest = [float((a - float(b)) / float(c)) for a, b, c in zip(exact, rounded, ulp(rounded))]
    return x, rounded, np.array(rest)


def ulp(values):
    return np.spacing(np.minimum(abs(values), np.finfo(values.dtype).max * 0.75))


def errors(actual, rounded, rest):
    with np.errstate(all="ignore"):
        error = abs((actual - rounded) / ulp(rounded) - rest)
    return np.where(np.isinf(rounded) & (actual == rounded), 0, np.where(np.isnan(error), np.inf, error))


def assert_accurate(x, actual, rounded, rest):
    error = errors(actual, rounded, rest)
    assert error.max() <= MAX_ULP, f"{error.max():.2f} ulp at {x[error.argmax()]!r}"


@each_function
@each_type
@pytest.mark.parametrize("run", [compiled, plain])
def test_accuracy(name, kind, run):
    x, rounded, rest = reference(name, kind)
    assert_accurate(x, run(name, x), rounded, rest)


@each_function
def test_float32_accuracy_on_many_arguments(name):
    x = np.sort(arguments(name, np.float32, 30_000))
    exact = libm(name, x)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        rest = (exact - rounded) / ulp(rounded)
    assert_accurate(x, compiled(name, x), rounded, rest)


@each_function
@each_type
@pytest.mark.parametrize("run", [compiled, plain])
def test_special_values(name, kind, run):
    values = [0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan]
    if "log" in name:
        values += [-1, -1.5, -np.finfo(kind).max] + ([] if name == "log1p" else [1, -np.finfo(kind).smallest_subnormal])
    elif name[0] == "a":
        values += [1, -1] + ([2000, -2000] if name in WITHIN_ONE else [0.5, -2000] if name == "acosh" else [])
    elif name not in PERIODIC:
        values += [2000, -2000, np.finfo(kind).max, -np.finfo(kind).max]
    x = np.array(values * 13, kind)  # long enough for the vector loop and its tail
    actual, expected = run(name, x), libm(name, x)
    rounded = np.isfinite(expected) & (expected != np.rint(expected))  # such as pi / 2
    assert_same(actual[~rounded], expected[~rounded])
    np.testing.assert_allclose(actual[rounded], expected[rounded], rtol=MAX_ULP / 2 * np.finfo(kind).eps)


@each_type
def test_whole_powers_are_exact(kind):
    info = np.finfo(kind)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(kind(1), n)
    assert_same(compiled("exp2", n.astype(kind)), powers)
    assert_same(compiled("log2", powers), n)
    assert_same(compiled("log10", np.array([10**k for k in range(11)], kind)), np.arange(11))


@each_type
@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_stay_in_range(name, kind):
    assert abs(compiled(name, np.linspace(-45, 45, 200_001, dtype=kind))).max() <= 1


@each_function
@each_type
def test_result_does_not_depend_on_position_or_neighbours(name, kind):
    x = np.random.default_rng(1).permutation(reference(name, kind)[0])
    together = compiled(name, x)
    moderate = abs(x) < 1e4
    assert_same(compiled(name, x[moderate]), together[moderate])
    assert_same(np.concatenate([compiled(name, x[i : i + 1]) for i in range(200)]), together[:200])
    for values, expected in (x.copy(), together), (x[moderate], together[moderate]):
        assert_same(compiled(name, values, out=values), expected)


@each_type
@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "rint"])
def test_rounding(name, kind):
    x = np.array([0, 0.3, 0.5, 1.5, 2.5, 2**23 - 0.5, 1e30, math.inf, math.nan], kind)
    x = np.concatenate([x, -x])
    assert_same(compiled("round" if name == "rint" else name, x), getattr(np, name)(x))
    assert_same(plain(name, x), getattr(np, name)(x))


def of_two(name, a, b, run):
    if run is compiled:
        return compiled(name, a, b)
    return np.array([getattr(bivariate, name)(*pair) for pair in zip(a, b)])


def pairs(name, kind, count):
    random, info = np.random.default_rng(2), np.finfo(kind)
    a = random.permutation(arguments("log", kind, count))
    if name == "pow":  # results of every size
        a = a[a != 1]
        logs = random.uniform(info.minexp - info.nmant - 3, info.maxexp + 3, a.size) * random.choice([1, 0.01], a.size)
        return a, (logs / np.log2(a.astype(np.float64))).astype(kind)
    with np.errstate(all="ignore"):
        near = np.clip(a * random.uniform(0.2, 3, a.size).astype(kind), info.smallest_subnormal, info.max)
    a, b = np.tile(a, 2), np.concatenate([near, random.permutation(a)])
    return a * random.choice(np.array([-1, 1], kind), a.size), b * random.choice(np.array([-1, 1], kind), a.size)


@each_type
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot"])
@pytest.mark.parametrize("run", [compiled, plain])
def test_functions_of_two_arguments(name, kind, run):
    a, b = pairs(name, kind, 200)
    with mpmath.workprec(100), np.errstate(all="ignore"):
        exact = [getattr(mpmath, name.replace("pow", "power"))(float(x), float(y)) for x, y in zip(a, b)]
        rounded = np.array([float(each) for each in exact]).astype(kind)
        rest = [float((x - float(y)) / float(step)) for x, y, step in zip(exact, rounded, ulp(rounded))]
    assert_accurate(np.stack([a, b], 1), of_two(name, a, b, run), rounded, np.array(rest))

    values = np.array([0, 0.5, 1, 2, 3, 2.5, 2**24 - 1, 1e30, np.finfo(kind).max, math.inf, math.nan], kind)
    values = np.concatenate([values, -values])
    a, b = np.repeat(values, values.size), np.tile(values, values.size)
    with np.errstate(all="ignore"):
        expected = {"pow": np.float_power, "atan2": np.arctan2, "hypot": np.hypot}[name](a, b).astype(kind)
    actual, is_special = of_two(name, a, b, run), ~np.isfinite(expected) | (expected == 0)
    assert_same(actual[is_special], expected[is_special])
    assert errors(actual[~is_special], expected[~is_special], 0).max() <= MAX_ULP


@each_type
@pytest.mark.parametrize("run", [compiled, plain])
def test_a_power_that_a_float_can_hold_is_exact(kind, run):
    limit = 2 ** (np.finfo(kind).nmant + 1)
    cases = [(base, n, base**n) for base in range(-400, 400) for n in range(54) if abs(base) ** n <= limit]
    cases += [(base * base, n / 2, base**n) for base, n, _ in cases if base > 0]
    a, b, expected = np.array(cases, kind).T.copy()
    assert_same(of_two("pow", a, b, run), expected)


@each_type
def test_fmod(kind):
    values = np.array([0, -0.0, 3, -4, 0.1, 1e30, -1e-30, math.inf, math.nan], kind)
    a, b = np.repeat(values, values.size), np.tile(values, values.size)
    with np.errstate(all="ignore"):
        assert_same(compiled("fmod", a, b), np.fmod(a, b))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="names an x86 CPU")
def test_compiled_for_a_cpu_without_fma():
    cases = [f"{__file__}::test_accuracy[compiled-{each}]" for each in ("float32-sin", "float64-exp")]
    environment = {**os.environ, "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *cases], env=environment, check=True)
