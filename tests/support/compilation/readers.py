"""Functions that read what a trace cannot see in its tensors: impure state, and arguments that only look alike."""

# ruff: noqa: B008 (defaults hold the state that a case reads)

import array
import collections
import copy
import dataclasses
import datetime
import enum
import fractions
import functools
import io
import itertools
import math
import operator
import os
import queue
import random
import re
import sys
import time
import types
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import numtensor as torch
from tests.support.compilation.calling import ONE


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


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    scale: float = 1.0


class Level(enum.IntEnum):
    LOW = 2
    HIGH = 3


class Foreign:
    """An array of another library."""

    # ruff: noqa: B008 (defaults hold the state that a case reads)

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
