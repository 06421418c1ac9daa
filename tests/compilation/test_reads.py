"""A compiled function replays only if all that it called or read is pure or guarded, and minds nothing else."""

import collections
import contextlib
import contextvars
import enum
import functools
import gc
import importlib.util
import io
import itertools
import logging
import operator
import os
import random
import re
import sys
import threading
import time
import types
import typing
import warnings

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn
from tests.support.compilation.calling import ONE, replays, strict
from tests.support.compilation.readers import ALIKE, IMPURE, Box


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
