"""`compile` beside a debugger or a profiler, which use the hooks that it follows a call with."""

import contextlib
import math
import sys
import time
import warnings

import pytest

import numtensor as torch
from numtensor import nn
from tests.support.compilation.calling import ONE, replays, strict
from tests.support.compilation.readers import ALIKE, IMPURE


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
