"""A compiled function replays only if all that it called or read is pure or guarded, and minds nothing else."""

# ruff: noqa: B008 (defaults hold the state that a case reads)

import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import enum
import fractions
import functools
import gc
import importlib.util
import io
import itertools
import logging
import math
import operator
import os
import queue
import random
import re
import sys
import threading
import time
import tracemalloc
import types
import typing
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn

ONE = torch.ones(())


def strict(f):
    return torch.compile(f, fullgraph=True)


def replays(compiled, *args):
    """The result of a call that ran no Python code of the function."""
    compiled(*args)
    cases = set(map(id, compiled._cases))
    result = compiled(*args)
    assert set(map(id, compiled._cases)) == cases and compiled._cases[0].variant is not None
    return result


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def filled_queue():
    made = queue.Queue()
    for number in range(99):
        made.put(number)
    return made


def hidden_in(wrap):
    source = wrap(np.random.default_rng().random)
    return lambda: source()


def in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(abs, 1).result()


@functools.cache
def shared_generator():
    return np.random.default_rng()


class Clock:
    now = property(lambda self: time.perf_counter())
    __call__ = staticmethod(time.perf_counter)


class Parent:
    def now(self):
        return time.perf_counter()


class Child(Parent):
    def now(self):
        return super().now()


# Each makes a function without arguments that gives a number.
IMPURE = {
    "new NumPy generator": lambda: lambda: np.random.default_rng().random(),
    "generator by its type": lambda: lambda: np.random.Generator(np.random.PCG64()).random(),
    "legacy NumPy": lambda: lambda: np.random.rand(),
    "new Random": lambda: lambda: random.Random().random(),
    "SystemRandom": lambda: lambda: random.SystemRandom().random(),
    "random.gauss": lambda: lambda: random.gauss(0, 1),
    "urandom": lambda: lambda: os.urandom(1)[0],
    "uuid": lambda: lambda: uuid.uuid4().int % 9,
    "clock": lambda: lambda: time.time(),
    "clock itself": lambda: time.time,
    "date": lambda: lambda: datetime.datetime.now().microsecond,
    "NumPy's clock": lambda: lambda: np.datetime64("now").astype(int).item(),
    "property": lambda: lambda clock=Clock(): clock.now,
    "native __call__": Clock,
    "super": lambda: Child().now,
    "called by map": lambda: lambda: next(map(operator.call, [time.time])),
    "called by iter": lambda: lambda: next(iter(time.time, None)),
    "called by a partial": lambda: hidden_in(functools.partial),
    "called by a defaultdict": lambda: lambda table=collections.defaultdict(time.time): table.copy()[0],
    "called by a ufunc": lambda: lambda f=np.frompyfunc(operator.call, 1, 1): f(float),
    "called by vectorize": lambda: lambda f=np.vectorize(lambda _: time.time()): float(f(0)),
    "by a computed name": lambda: lambda: getattr(time, "TIME".lower())(),
    "by attrgetter": lambda: lambda: operator.attrgetter("time")(time)(),
    "of an unknown owner": lambda: lambda boxes=[Box(draw=random.random)]: max(boxes).draw(),
    "by import": lambda: lambda: __import__("time").time(),
    "own variables": lambda: lambda: len(vars()),
    "by eval": lambda: lambda: eval("1"),
    "cached": lambda: lambda first=shared_generator(): shared_generator().random(),
    "queue": lambda: lambda source=filled_queue(): source.get(),
    "simple queue": lambda: lambda source=queue.SimpleQueue(): source.qsize(),
    "counter": lambda: itertools.count().__next__,
    "generator": lambda: lambda source=(k for k in range(99)): next(source),
    "loop over an iterator": lambda: lambda source=iter(range(99)): sum(k for k, _ in zip(source, "a")),
    "property of a file": lambda: lambda file=io.StringIO(): file.closed,
    "open": lambda: lambda: open(os.devnull).close() or 1,
    "stat": lambda: lambda: os.path.exists(__file__),
    "loadtxt": lambda: lambda: np.loadtxt(["1"]).item(),
    "fromfile": lambda: lambda: np.fromfile(__file__, np.uint8, 1).item(),
    "tofile": lambda: lambda: np.ones(1).tofile(os.devnull) or 1,
    "save": lambda: lambda: torch.save({}, io.BytesIO()) or 1,
    "thread": lambda: in_a_thread,
    "print": lambda: lambda: print(end="") or 1,
    "stdout": lambda: lambda: sys.stdout.write(""),
    "format": lambda: lambda: len(f"{ONE:.2f}"),
    "str": lambda: lambda: len(str(ONE)),
    "repr in a list": lambda: lambda: len(repr([ONE])),
    "address": lambda: lambda: ONE.data_ptr() % 2,
    "generator's state": lambda: lambda: len(torch.get_rng_state()),
    "seed": lambda: lambda: torch.initial_seed() % 2,
    "threads": lambda: lambda: torch.get_num_threads(),
    "array of objects": lambda: lambda boxes=np.array([Box(value=1)]): boxes[0].value,
}  # fmt: skip


@pytest.mark.parametrize("make", IMPURE.values(), ids=IMPURE)
def test_what_is_not_known_to_be_pure_runs_eagerly(make):
    number = make()
    with pytest.raises(RuntimeError, match=r"fullgraph=True demands, because (it|Python)") as raised:
        strict(lambda x: x * number())(ONE)
    assert "could not be followed" not in str(raised.value)
    compiled = torch.compile(lambda x: x * number())
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        for _ in range(5):
            compiled(ONE)
    assert len(caught) == 1 and all(case.variant is None for case in compiled._cases)


def test_output_happens_on_every_call(capsys, caplog):
    logger = logging.getLogger("compiled step")
    printing = torch.compile(lambda x: print(f"{x:.1f}") or x + 1)
    logs = torch.compile(lambda x: logger.warning("step") or x + 1)
    with pytest.warns(UserWarning, match="runs eagerly"):
        for k in range(5):
            printing(ONE * k), logs(ONE)
    assert (capsys.readouterr().out.split(), caplog.messages) == (["0.0", "1.0", "2.0", "3.0", "4.0"], ["step"] * 5)


def test_a_logger_that_is_off_does_no_harm(caplog):
    logger = logging.getLogger("quiet step")
    logger.setLevel(logging.INFO)
    f = torch.compile(lambda x: logger.debug("step") or x + 1)
    with warnings.catch_warnings(action="error"):
        f(ONE)
        assert replays(f, ONE).item() == 2
    with caplog.at_level(logging.DEBUG, "quiet step"), pytest.warns(UserWarning, match="runs eagerly"):
        for _ in range(4):
            f(ONE)
    assert caplog.messages == ["step"] * 4


def test_a_call_that_sets_up_state_may_do_anything():
    made = {}

    @strict
    def f(x):
        if not made:
            made["weight"] = torch.tensor(np.random.default_rng(0).integers(3, 4))
        return x * made["weight"]

    f(ONE)
    assert replays(f, ONE).item() == 3


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    scale: float = 1.0


class Level(enum.IntEnum):
    LOW = 2
    HIGH = 3


class Foreign:
    """An array of another library."""

    def __init__(self, value):
        self._values = array.array("d", [value])

    def __array__(self, dtype=None, copy=None):
        return np.array(self._values)


class Defaults:
    a = b = 1

    def __init__(self, **changed):
        vars(self).update(changed)


def scaled(scale):
    return lambda: scale


def matched(box):
    match box:
        case Box(scale=scale):
            return scale


Made = dataclasses.make_dataclass("Made", ["scale"])
Pair = collections.namedtuple("Pair", ["scale", "other"])
SHARED = {"scale": 1}
# A function of an argument, and arguments that are alike but give other numbers.
ALIKE = {
    "ufuncs": (lambda f: float(f(0.5)), [np.sin, np.cos]),
    "NumPy's functions": (lambda f: float(f([1, 3])), [np.mean, np.sum, np.linalg.norm, np.max]),
    "built-in functions": (lambda f: f(0.5), [math.sin, math.cos, abs]),
    "methods of ufuncs": (lambda f: float(f([2, 3])), [np.add.reduce, np.multiply.reduce]),
    "closures": (operator.call, [scaled(2), scaled(3)]),
    "defaults": (operator.call, [lambda k=k: k for k in (2, 3)]),
    "keyword defaults": (operator.call, [lambda *, k=k: k for k in (2, 3)]),
    "partials": (lambda f: f(), [functools.partial(lambda a, b: a * b, 1, b=k) for k in (2, 3)]),
    "foreign arrays": (lambda a: np.asarray(a).item(), [Foreign(2), Foreign(3)]),
    "buffers": (lambda a: np.asarray(a).item(), [array.array("i", [1 << 30]), array.array("f", [2])]),
    "masked arrays": (lambda a: a.sum().item(), [np.ma.array([2, 3], mask=mask) for mask in ([0, 1], [1, 0])]),
    "polynomials": (lambda p: float(p(1)), [np.poly1d([2]), np.poly1d([3])]),
    "dataclasses": (lambda c: c.scale, [Frozen(2), Frozen(3), Made(4), Made(5)]),
    "equal dataclasses": (lambda c: 1 + (c == Frozen(2)), [Frozen(2), Frozen(3)]),
    "replace": (lambda c: dataclasses.replace(c).scale, [Frozen(2), Frozen(3)]),
    "asdict": (lambda c: dataclasses.asdict(c)["scale"], [Made(2), Made(3)]),
    "named tuples": (lambda p: p.scale, [Pair(2, 0), Pair(3, 0)]),
    "namespaces": (lambda n: len(repr(n)), [types.SimpleNamespace(a=2), types.SimpleNamespace(a=30)]),
    "enums": (lambda level: level.value * len(level.name), list(Level)),
    "fractions": (lambda q: float(q * 2), [fractions.Fraction(1, 2), fractions.Fraction(1, 4)]),
    "patterns": (lambda p: len(p.findall("aab")), [re.compile("a"), re.compile("b")]),
    "copies": (lambda box: copy.copy(box).scale, [Box(scale=2), Box(scale=3)]),
    "deep copies": (lambda box: copy.deepcopy(box).scale[0], [Box(scale=[2]), Box(scale=[3])]),
    "attrgetter": (operator.attrgetter("a.b"), [Box(a=Box(b=2)), Box(a=Box(b=3))]),
    "attrgetters": (lambda get: get(Box(a=2, b=3)), [operator.attrgetter("a"), operator.attrgetter("b")]),
    "str.format": (lambda box: int("{0.scale}".format(box)), [Box(scale=2), Box(scale=3)]),  # noqa: UP030, UP032
    "vars": (lambda box: sum(vars(box).values()), [Box(a=2), Box(a=3), Box(b=4)]),
    "match": (matched, [Box(scale=2), Box(scale=3)]),
    "shadowed defaults": (lambda d: max([d]).a, [Defaults(b=2), Defaults(a=2)]),
    "one table": (lambda table: 1 + (table is SHARED), [dict(SHARED), SHARED]),
    "memory formats": (
        lambda how: torch.ones(1, 2, 2, 2).contiguous(memory_format=how).stride(1),
        [torch.channels_last, torch.contiguous_format],
    ),
    "seeds": (lambda seed: np.random.default_rng(seed).random(), [0, 1]),
    "one function": (lambda f: 1 + (f is math.sin), [time.time, math.sin]),
    "tuple keys": (lambda table: table[0, 1], [{(0, 1): 2}, {(0, 1): 3}]),
    "absent keys": (lambda table: table.get("a", 1) + ("b" in table), [{}, {"a": 3}, {"b": 0}]),
    "class bodies": (lambda k: type("T", (), {"k": k}).k, [2, 3]),
    "ids": (lambda x: {id(ONE): 2}.get(id(x), 3), [ONE, torch.ones(())]),
    "ids by map": (lambda x: 1 + (id(ONE) in map(id, [x])), [torch.ones(()), ONE]),
}  # fmt: skip


@pytest.mark.parametrize(("number", "arguments"), ALIKE.values(), ids=ALIKE)
def test_arguments_that_are_alike_are_told_apart(number, arguments):
    want = [pytest.approx(number(each)) for each in arguments]
    f = strict(lambda x, argument: x * number(argument))
    assert [replays(f, ONE, each).item() for each in arguments * 2] == want * 2


def test_a_table_of_ids():
    weight, bias = torch.ones(1), torch.ones(1)
    exempt = {id(bias)}
    decay = strict(lambda p: p if id(p) in exempt else p.mul_(0.5))
    for each in (weight, bias) * 2:
        decay(each)
    assert (weight.item(), bias.item()) == (0.25, 1)


def test_the_environment_and_other_state_of_the_standard_library(monkeypatch):
    variable, local = contextvars.ContextVar("scale", default=1), threading.local()
    f = strict(lambda x: x * int(os.getenv("SCALE", "1")) * variable.get() * len(sys.argv) * getattr(local, "k", 1))
    monkeypatch.setattr(sys, "argv", ["script"])
    monkeypatch.delenv("SCALE", raising=False)
    got = [replays(f, ONE).item()]
    for change in [
        lambda: monkeypatch.setenv("SCALE", "2"),
        lambda: variable.set(3),
        lambda: sys.argv.append("--fast"),
        lambda: setattr(local, "k", 5),
    ]:
        change()
        got.append(replays(f, ONE).item())
    assert got == [1, 2, 6, 12, 60]


@pytest.mark.parametrize("name", ["wave", "signal", "re", "numpy"])
def test_a_users_file_with_a_known_name(name, tmp_path):
    (tmp_path / f"{name}.py").write_text("SPEED = 1.0\ndef residual(x):\n    return x * SPEED\n")
    spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    f = strict(lambda x: module.residual(x))
    for module.SPEED in (1.0, 2.0):
        assert replays(f, ONE).item() == module.SPEED


def test_the_closure_of_a_function_that_only_the_library_holds():
    gain = 2.0
    layer, x = nn.Identity(), torch.ones(1, requires_grad=True)

    class Gain(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad * gain)

    layer.register_forward_hook(lambda module, args, y: Gain.apply(y))
    f = strict(lambda x: torch.autograd.grad(layer(x).sum(), x)[0])
    for gain in (2.0, 3.0):
        assert replays(f, x).item() == gain


def through(backward):
    class Through(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

    Through.backward = staticmethod(lambda ctx, grad: backward(grad))
    return Through.apply


def test_a_backward_rule_reads_its_state_when_the_backward_pass_runs():
    options = Box(gain=1.0)
    f, x = strict(through(lambda grad: grad * options.gain)), torch.ones(1, requires_grad=True)
    for gain in (1.0, 1.0, 2.0):
        options.gain = 1.0
        y = f(x)
        options.gain = gain
        assert torch.autograd.grad(y.sum(), x)[0].item() == gain


@pytest.mark.parametrize("effect", ["print", "append"])
def test_the_effect_of_a_backward_rule_happens_once_for_each_pass(effect, capsys):
    calls, x = [], torch.ones(1, requires_grad=True)
    f = torch.compile(through(lambda grad: (print("call") if effect == "print" else calls.append("call")) or grad))
    with pytest.warns(UserWarning, match="in the backward pass of its results"):
        for _ in range(3):
            f(x).sum().backward()
    assert calls + capsys.readouterr().out.split() == ["call"] * 3


def test_what_the_garbage_collector_runs_is_no_part_of_the_call():
    times, thresholds = [], gc.get_threshold()
    gc.callbacks.append(lambda *_: times.append(time.time()))
    gc.set_threshold(1, 1000, 1000)
    try:
        assert replays(strict(lambda x: sum([x] * len([[] for _ in range(3)]))), ONE).item() == 3
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert times


def test_an_enum_that_is_only_passed_on():
    colour = enum.Enum("Colour", ["RED", "BLUE"])
    f = strict(lambda x, member: (x + 1, member))
    assert [replays(f, ONE, member)[1] for member in colour] == list(colour)


class Cluttered(nn.Module):
    """It holds much that its forward pass never touches."""

    def __init__(self):
        super().__init__()
        self.log, self._rng, self.stream = logging.StreamHandler(), np.random.default_rng(), io.StringIO()
        self.options = {"scale": 2.0, "file": io.StringIO(), "history": list(range(9999)), "step": 0}
        self.layer0, self.count, self.verbose = nn.Identity(), 0, False

    def forward(self, batch, step=0, noise=random.random):
        if self.verbose:
            print(step, time.time(), self.count)
        for k in range(1):
            x = getattr(self, f"layer{k}")(batch["x"]) + (noise() if self.verbose else 0)
        return self.scaled(x, self.options).exp().log() + self.options["history"][3]

    def scaled(self, x, options):
        return x * options["scale"] if "scale" in options else x


def test_what_it_never_touches_may_be_anything_and_may_change():
    model = Cluttered()
    f = strict(model)
    for step in range(4):
        model.count = model.options["step"] = step
        model.options["history"].append(step)
        assert f({"x": ONE, "name": str(step), "source": iter("abc")}, step).item() == pytest.approx(5)
    assert len(f._compiled._cases) == 1
    model.verbose = True
    with pytest.raises(RuntimeError, match=r"uses time\.time"):
        f({"x": ONE})


def test_a_namespace_may_hold_anything_that_is_not_named():
    options = types.SimpleNamespace(scale=2, rng=np.random.default_rng())
    assert replays(strict(lambda x: x * max([options]).scale), ONE).item() == 2
    with pytest.raises(RuntimeError, match=r"uses options\.rng"):
        strict(lambda x: x * max([options]).rng.random())(ONE)


def test_ordinary_python_replays():
    @contextlib.contextmanager
    def doubled(x):
        try:
            yield x * 2
        finally:
            pass

    def f(x, *rest, **options):
        @functools.wraps(abs)
        def inner(y: typing.Optional[int]) -> list[int]:  # noqa: UP045
            return typing.cast(int, y)

        class Local:
            scale = len(rest)

        with doubled(x) as y, torch.no_grad(), np.errstate(all="ignore"):
            terms = [y * k for k, _ in enumerate(itertools.product("ab", repeat=2)) if re.match("a", "a")]
        first, *others = sorted(collections.Counter("aab").values())
        grid = torch.tensor(np.linspace(0, 1, 3) * np.finfo(np.float32).eps ** 0)
        return functools.reduce(operator.add, terms) + inner(first) + others[0] + grid.sum() + Local.scale

    assert replays(strict(f), ONE, 1).item() == f(ONE, 1).item() == 17.5


class TestLargeArrays:
    def test_a_guard_reads_only_the_part_that_the_call_did(self):
        data, row = np.zeros((2000, 1000)), 3
        f = strict(lambda x: x + data[row, 5] + torch.tensor(data[row + 1 : row + 3]).sum() + len(data) + data.ndim)
        f(ONE)
        tracemalloc.start()
        try:
            assert replays(strict(f.func), ONE).item() == 2003
            assert tracemalloc.get_traced_memory()[1] < data.nbytes / 10
        finally:
            tracemalloc.stop()
        data[9] = 1
        assert (f(ONE).item(), len(f._cases)) == (2003, 1)
        data[3, 5], data[5, -1] = 1, 2
        assert f(ONE).item() == 2006

    def test_parts_by_an_index_array_and_of_a_long_list(self):
        data, numbers, index = np.zeros(500_000), list(range(9999)), np.array([1, 2])
        f = strict(lambda x, k: x + data[index].sum() + data[-k] + sum(numbers[-k:]))
        got = [replays(f, ONE, 1).item()]
        for owner, place, value in [(data, 2, 1), (data, -1, 2), (index, 0, 2), (numbers, -1, 0)]:
            owner[place] = value
            got.append(replays(f, ONE, 1).item())
        assert got == [9999, 10000, 10002, 10003, 5]

    def test_one_that_is_read_whole_is_checked_whole(self):
        data = np.zeros((600, 600))[:, ::-1]
        f = strict(lambda x: (torch.tensor(data) * x).sum())
        for data[-1, -1] in (1, 2):
            assert replays(f, ONE).item() == data[-1, -1]

    def test_a_check_may_not_cost_far_more_than_the_call(self):
        data = np.zeros(500_000)
        with pytest.raises(RuntimeError, match="checking all of the array data"):
            strict(lambda x: x + np.take(data, 3))(ONE)


class TestHandlers:
    @staticmethod
    def pick(x, index):
        noise = torch.rand(())
        try:
            return x[index] + noise
        except IndexError:
            return -noise

    def test_an_except_clause_that_the_trace_did_not_enter(self):
        runs = []
        for f in (self.pick, strict(self.pick)):
            torch.manual_seed(0)
            runs.append([f(torch.ones(3), torch.tensor([k])).item() for k in (0, 1, 7, 2)])
        assert runs[0] == runs[1] and runs[0][2] < 0

    def test_an_error_that_a_block_suppresses(self):
        @strict
        def f(x, index):
            with contextlib.suppress(IndexError):
                return x[index]
            return -x[:1]

        assert [f(torch.ones(3), torch.tensor([k])).item() for k in (0, 1, 7)] == [1, 1, -1]

    def test_a_call_cannot_start_again_after_a_write(self):
        with pytest.raises(RuntimeError, match="may catch an error"):
            strict(lambda x, index: self.pick(x.add_(1), index))(torch.ones(3), torch.tensor([0]))


@contextlib.contextmanager
def hooks(trace=None, profile=None):
    before = sys.gettrace(), sys.getprofile()
    sys.settrace(trace), sys.setprofile(profile)
    try:
        yield
    finally:
        sys.settrace(before[0]), sys.setprofile(before[1])


def ignore(*_):
    return None


class TestOtherHooks:
    @pytest.mark.parametrize(("number", "arguments"), ALIKE.values(), ids=ALIKE)
    def test_under_a_debugger_no_value_is_stale(self, number, arguments):
        want = [pytest.approx(number(each)) for each in arguments]
        f = torch.compile(lambda x, argument: x * number(argument))
        with hooks(trace=ignore), warnings.catch_warnings(action="ignore"):
            assert [f(ONE, each).item() for each in arguments * 2] == want * 2

    @pytest.mark.parametrize("make", IMPURE.values(), ids=IMPURE)
    def test_under_a_debugger_nothing_impure_replays(self, make):
        number = make()
        with hooks(trace=ignore), pytest.raises(RuntimeError, match="fullgraph=True demands"):
            strict(lambda x: x * number())(ONE)

    @pytest.mark.parametrize("hook", ["trace", "profile"])
    def test_one_hook_is_enough(self, hook):
        layer = nn.Sequential(nn.Linear(1, 1), nn.Tanh())
        with hooks(**{hook: ignore}):
            got = replays(strict(lambda x: layer(x) * math.sqrt(4)), torch.ones(1))
            assert getattr(sys, f"get{hook}")() is ignore
        assert got.item() == pytest.approx(2 * layer(torch.ones(1)).item())

    def test_a_call_from_a_debuggers_prompt(self):
        f, errors = strict(lambda: torch.ones(()) * time.time()), []

        def prompt(*_):
            try:
                f()
            except RuntimeError as error:
                errors.append(str(error))

        with hooks(trace=prompt):
            ignore()
        assert "a debugger's prompt" in errors[0]

    @pytest.mark.skipif(sys.version_info >= (3, 12), reason="sys.monitoring has room for it")
    def test_with_both_taken_it_says_so(self):
        with hooks(ignore, ignore):
            with pytest.raises(RuntimeError, match="a debugger and a profiler"):
                strict(torch.neg)(ONE)
            with pytest.warns(UserWarning, match="a debugger and a profiler"):
                assert torch.compile(torch.neg)(ONE).item() == -1
