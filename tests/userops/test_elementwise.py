"""Elementwise functions against the Python that they were written in, and their derivatives against mpmath."""

import copy
import itertools
import math
import os
import pickle
import subprocess
import sys
from types import FunctionType

import mpmath
import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from numtensor.kernels.scalar.generated import SOURCES
from numtensor.kernels.scalar.lookup import scalar_function, usual_case
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.testing import assert_close, check_op
from numtensor.userops.elementwise.primitive import generated

GAIN = 1.5


def doubles(*values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def primitive_of(op):
    return generated(op.__name__, op._translated(), op._count)


def interpreted(op, point, by=()):
    """The generated source of a derivative, run as Python, so that it costs no compilation."""
    primitive, places, args = primitive_of(op), list(range(len(point))), point
    for place in by:
        if place not in places:
            return 0.0
        position = places.index(place)
        places = [None, *(places[each] for each in primitive.derivatives[position].used)]
        primitive, args = primitive._step(position), [1.0, *(point[each] for each in places[1:])]
    with np.errstate(all="ignore"):
        return float(scalar_function(primitive.name)(*map(np.float64, args)))


@torch.elementwise
def soft_clip(x, limit=2.0):
    return limit * math.tanh(x / limit) if limit > 0 else x


def of_product(function):
    return lambda x, y: function(x * y)


UNARY = "acos asin asinh atan atanh cos cosh erf erfc exp expm1 fabs log log10 log1p sin sinh sqrt tan tanh"
FORMULAS = {
    **{name: (of_product(getattr(mpmath, name)), of_product(getattr(math, name))) for name in UNARY.split()},
    "acosh": (lambda x, y: mpmath.acosh(y / x), lambda x, y: math.acosh(y / x)),
    "exp2": (lambda x, y: 2 ** (x - y), lambda x, y: math.exp2(x - y)),
    "log2": (lambda x, y: mpmath.log(x + y, 2), lambda x, y: math.log2(x + y)),
    "log to a base": (lambda x, y: mpmath.log(x, y), lambda x, y: math.log(x, y)),
    "atan2": (lambda x, y: mpmath.atan2(x, -y), lambda x, y: math.atan2(x, -y)),
    "hypot": (lambda x, y: mpmath.sqrt(x * x + y * y + 4), lambda x, y: math.hypot(x, y, 2)),
    "copysign": (lambda x, y: -x * y, lambda x, y: math.copysign(x * y, -y)),
    "fmod": (lambda x, y: (3 * x - y) ** 2, lambda x, y: math.fmod(-y, x) ** 2),
    "remainder": (lambda x, y: (4 * x - y) ** 2, lambda x, y: (-y % x) ** 2),
    "powers": (lambda x, y: x**y + 3**x + y**2.5, lambda x, y: x**y + pow(3, x) + math.pow(y, 2.5)),
    "roots": (lambda x, y: x**0.5 * y**-0.5 + x**-3 * y**12, lambda x, y: x**0.5 * y**-0.5 + x**-3 * y**12),
    "angles": (lambda x, y: x * y, lambda x, y: math.degrees(x) * math.radians(y)),
    "steps": (lambda x, y: x * 5 + y * 2, lambda x, y: x * (y // x + math.ceil(y)) + y * (round(y) + int(y))),
    "extremes": (lambda x, y: x * y**2, lambda x, y: min(y, 2, x) * max(x, y) * abs(-y)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_derivatives_to_third_order(name):
    exact, written = FORMULAS[name]
    op, point = torch.elementwise(written), (0.4, 1.3)
    for by in [(), (0,), (1,), (0, 0), (0, 1), (1, 0), (1, 1), (0, 1, 0), (1, 1, 1)]:
        with mpmath.workdps(30):
            want = float(mpmath.diff(exact, point, (by.count(0), by.count(1))))
        assert interpreted(op, point, by) == pytest.approx(want, rel=1e-11, abs=1e-11), by


def early_returns(x, y):
    """A docstring is allowed."""
    total: float = 1
    if x > 1:
        if y > 1:
            return x * y
        total += y
    elif -1 < x <= y < 2:
        total *= x
        x, y = y, x
    else:
        if not y:
            return 7
        pass
    return total - x / 2 + y


def logic(x, y):
    chosen = (x and y) or GAIN
    either = x > 0 or y > 0
    return chosen + either * 10 + (x == y) + (100 if either and not y > 1 else float(bool(y)))


def calls(x, y):
    return soft_clip(x) + soft_clip(limit=y, x=x * x) + math.isfinite(x) + math.isnan(y) - math.isinf(x * math.inf)


@pytest.mark.parametrize("function", [early_returns, logic, calls])
def test_a_function_means_what_it_means_in_python(function):
    op = torch.elementwise(function)
    plain = FunctionType(function.__code__, function.__globals__ | {"soft_clip": soft_clip.__wrapped__})
    for point in itertools.product([-2.0, -0.5, 0.0, 0.5, 1.5, 2.0], repeat=2):
        assert interpreted(op, point) == pytest.approx(plain(*point), rel=1e-14), point


def test_the_branch_not_taken_leaks_no_nan():
    def guarded(x):
        if x > 0:
            return x * math.log(x)
        return 2 * x

    for written, slope in [(guarded, 2), (lambda x: math.sqrt(max(x, 0.0) if x else 0) + x, 1)]:
        for x in (-1.0, 0.0):
            assert [interpreted(torch.elementwise(written), [x], [0] * order) for order in (1, 2, 3)] == [slope, 0, 0]


def test_powers_of_zero_have_finite_derivatives(monkeypatch):
    monkeypatch.setattr(math, "pow", np.power)  # as in a kernel, it gives infinity and does not raise
    op = torch.elementwise(lambda x, n: x**n)
    assert [interpreted(op, (0, 2), [0] * order) for order in range(5)] == [0, 0, 2, 0, 0]
    assert interpreted(op, (0, 2), [1]) == 0
    assert interpreted(op, (2, 0), [0, 1]) == pytest.approx(0.5)


def test_min_and_max_keep_a_nan_in_either_place():
    op = torch.elementwise(lambda x, y: max(x, y) + min(x, y))
    assert math.isnan(interpreted(op, (math.nan, 1))) and math.isnan(interpreted(op, (1, math.nan)))


def test_common_subexpressions_are_computed_once():
    def nested(x):
        x = math.sin(x) * math.sin(x)
        x = math.sin(x) * math.sin(x)
        return math.sin(x) * math.sin(x)

    third = primitive_of(torch.elementwise(nested))._step(0)._step(1)._step(1)
    assert (SOURCES[third.name].count("sin("), SOURCES[third.name].count("cos("), third.count) == (3, 3, 2)


def test_outside_values_are_read_at_each_call(monkeypatch):
    offset, is_on = 1, False
    op = torch.elementwise(lambda x: undefined if is_on else x * GAIN + offset)  # noqa: F821
    offset = 2
    assert op(doubles(2)).item() == 5
    offset = 3
    monkeypatch.setitem(globals(), "GAIN", 0)
    assert op(doubles(2)).item() == 3


@pytest.mark.parametrize("is_new", [False, True])
def test_a_compiled_caller_follows_the_outside_values_of_what_it_calls(is_new, monkeypatch):
    offset = 2
    inner = torch.elementwise(lambda x: x * GAIN + offset)
    outer = torch.elementwise(lambda x: inner(x) + math.pi * 0)
    if not is_new:
        outer(doubles(2))
    compiled = torch.compile(lambda x: outer(x), fullgraph=True)
    assert [compiled(doubles(2)).item() for _ in range(3)] == [5] * 3
    offset = 3
    assert [compiled(doubles(2)).item() for _ in range(3)] == [6] * 3
    monkeypatch.setitem(globals(), "GAIN", 0)
    assert compiled(doubles(2)).item() == 3


def test_the_name_follows_the_source():
    def scaled(factor):
        return primitive_of(torch.elementwise(lambda x: x * factor))

    assert scaled(2) is scaled(2)
    assert len({scaled(factor).name for factor in (2, 2.0, 3, 0.0, -0.0)}) == 5


def test_it_passes_check_op():
    check_op(soft_clip, doubles([0.5, -1, 3], [2, 0.1, -4]), doubles(2, -1, 0.7))


def test_compile_fuses_it_with_its_neighbours():
    def function(x):
        return soft_clip(x * 3) + 1

    compiled = torch.compile(function, fullgraph=True)
    for x in (doubles(1, 2), doubles(-1, 0.5)):
        assert_close(compiled(x), function(x))
    assert "# 1 kernels" in compiled.explain()


def test_it_is_one_pointwise_step_and_so_is_its_gradient():
    (step,) = func.make_graph(soft_clip)(doubles(1, 2)).steps
    assert isinstance(step.op, Pointwise)
    steps = func.make_graph(lambda x, g: func.vjp(soft_clip, x)[1](g))(doubles(1, 2), doubles(1, 1)).steps
    assert [isinstance(each.op, Pointwise) for each in steps] == [True, True]


def test_arguments_broadcast_and_promote():
    x, limits = torch.tensor([[1], [4]]), doubles(1, -1)
    assert_close(soft_clip(x, limit=limits), doubles([math.tanh(1), 1], [math.tanh(4), 4]))
    assert_close(soft_clip(3, np.array([0.0])), doubles(3))
    assert_close(soft_clip(x), (x / 2).tanh() * 2)
    assert_close(soft_clip(1.0), torch.tensor(2 * math.tanh(0.5)))
    assert soft_clip(torch.ones(2), doubles(1)[0]).dtype is torch.float32
    assert soft_clip(torch.ones(0, 3)).shape == (0, 3)


def test_float32_stays_float32():
    op = torch.elementwise(lambda x: (x + 1e-8) - x + 0.1 * x)
    assert op(torch.ones(1)).item() == float(np.float32(0.1))


def test_integers_stay_exact_and_comparisons_give_bools():
    op = torch.elementwise(lambda n, k: (n * k + 1) // 2 if n % 2 else -(abs(n) ** 2))
    assert_close(op(torch.tensor([2**60 + 1, -7, 4]), 3), torch.tensor([3 * 2**59 + 2, -10, -16]))
    within = torch.elementwise(lambda x, top: -300 < x * 2 < top)
    assert_close(within(torch.tensor([100, 127], dtype=torch.int8), 250), torch.tensor([True, False]))


@pytest.mark.parametrize(
    "wrapped", [lambda f: f, lambda f: torch.compile(f, fullgraph=True)], ids=["eager", "compiled"]
)
def test_integers_that_give_floats_are_not_rounded_first(wrapped):
    op = torch.elementwise(lambda n, period: math.sin(n % period))
    counts = [2**24 + 1, 2**40 + 3, -(2**52) - 1]
    want = torch.tensor([2 * math.sin(n % 7) for n in counts])
    twice = wrapped(lambda n, period: 2 * op(n, period))
    for period in 7, 7, torch.tensor([7], dtype=torch.int8), torch.tensor([7], dtype=torch.int8):
        assert_close(twice(torch.tensor(counts), period), want)


def test_sixteen_arguments_of_any_layout():
    def many(a, b, c, d, e, f, g, h, i, j, k, m, n, o, p, *, q):
        return (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + j * k - m * n + o * p + q) ** 2

    base = torch.arange(3000.0, dtype=torch.float64).reshape(50, 60) / 3000
    forms = [base.clone().requires_grad_(), base[0], 0.25, base.t().contiguous().t(), base[:, :1]]
    args = [forms[0], *(forms[1 + place % 4] * (place + 1) for place in range(14))]
    got, want = torch.elementwise(many)(*args, q=base), many(*args, q=base)
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(y, args[0], base) for y in (got, want)))


def test_a_huge_angle_takes_the_slow_path():
    op = torch.elementwise(lambda x: math.sin(x * 4))
    assert usual_case(primitive_of(op).name) is not None
    for values in ([0.5, 2.0], [0.5, 1e20]):
        assert_close(op(doubles(*values)), doubles(*[math.sin(x * 4) for x in values]), rtol=1e-14, atol=0)


def test_it_is_copied_and_pickled_like_a_function():
    assert copy.deepcopy(soft_clip) is soft_clip
    assert pickle.loads(pickle.dumps(soft_clip)) is soft_clip


def test_a_warm_start_does_not_import_numba(tmp_path):
    soft_clip(doubles(1))
    script = tmp_path / "script.py"
    script.write_text(
        "import math, sys, numtensor\n@numtensor.elementwise\n"
        "def soft_clip(x, limit):\n    return limit * math.tanh(x / limit) if limit > 0 else x\n"
        "print(soft_clip(numtensor.tensor([0.0], dtype=numtensor.float64), 2.0).item(), 'numba' in sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.path.dirname(torch.__path__[0])}
    assert subprocess.check_output([sys.executable, script], env=environment).split() == [b"0.0", b"False"]


REFUSED = {
    "for _ in range(3): x += 1": "is not supported",
    "x = [x][0]": "is not supported",
    "x = x & 1": "is not supported; use",
    "assert x > 0": "is not supported",
    "print(x)": "no effect",
    "x = np.exp(x)": "cannot call np.exp",
    "x = math.ulp(x)": "cannot call math.ulp",
    "x = math.sin(x, x)": "cannot call math.sin like this",
    "x = max(x, 1, key=abs)": "by position",
    "x = soft_clip(x, top=1)": "cannot call soft_clip like this",
    "x = x.sin()": "no methods",
    "x = x * missing": "not defined",
    "x = x * weight": "is a Tensor, not a number",
    "x = x + 1j": "is a complex, not a number",
    "x = x + late; late = 1": "may have no value",
    "x = f(x - 1)": "cannot recurse",
    "math.e = x": "cannot assign",
    "if x: return": "must return a number",
    "if x: return x, x": "not one number",
}


@pytest.mark.parametrize("line", REFUSED)
def test_anything_else_is_refused_with_its_line(line, tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(f"@elementwise\ndef f(x):\n    x = x * 2\n    {line}\n    return x\nf(weight)\n")
    scope = {"elementwise": torch.elementwise, "math": math, "np": np, "soft_clip": soft_clip, "weight": doubles(1)}
    with pytest.raises(TypeError, match=REFUSED[line]) as caught:
        exec(compile(path.read_text(), str(path), "exec"), scope)
    assert str(caught.value).endswith(f'File "{path}", line 4\n    {line}')


def test_bad_definitions_and_calls():
    def one_sided(x):
        if x > 0:
            return x

    def half_assigned(x):
        if x > 0:
            y = x
        return y

    x = doubles(1, 2)
    for action, error, message in [
        (lambda: torch.elementwise(one_sided)(x), TypeError, "can end without returning"),
        (lambda: torch.elementwise(half_assigned)(x), TypeError, "y may have no value"),
        (lambda: torch.elementwise(math.sin), TypeError, "plain Python function"),
        (lambda: torch.elementwise(eval("lambda x: x")), TypeError, "cannot read the source"),
        (lambda: torch.elementwise(lambda *xs: 1), TypeError, "named parameters"),
        (lambda: torch.elementwise(lambda: 1), TypeError, "0 parameters"),
        (lambda: torch.elementwise(lambda x, y=None: x), TypeError, "default of y"),
        (lambda: soft_clip(), TypeError, "^soft_clip: missing .* 'x'"),
        (lambda: soft_clip(x, "1"), TypeError, "^soft_clip: expected a tensor or a number"),
        (lambda: soft_clip(x, doubles(1, 2, 3)), RuntimeError, r"^soft_clip: shapes \[2\] and \[3\]"),
    ]:
        with pytest.raises(error, match=message):
            action()
