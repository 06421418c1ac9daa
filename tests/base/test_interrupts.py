"""Ctrl-C or an exception at any point leaves no mode switched on, and the next call right."""

import contextlib
import gc
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import numtensor as torch
from numtensor.func import functionalize, grad, jvp, vmap
from numtensor.kernels.cpu.runtime import cache
from numtensor.utils.checkpoint import checkpoint
from tests.support.mode_switching import (
    JOBS,
    Cube,
    backward_of,
    modes,
    values,
)
from tests.support.processes import python

pytestmark = pytest.mark.usefixtures("sigint_raises")


def ctrl_c_at(point, job, distinct=None):
    """Runs `job` and sends SIGINT at one of the points where Python looks for signals. Returns how many it passed.

    `distinct` collects the number of the first point of each kind, which is a place in the code and its two callers.
    """
    passed = 0

    def profile(frame, event, function):
        nonlocal passed
        if event == "call" or (event == "c_return" and function.__name__ != "__enter__"):
            passed += 1
            if distinct is not None:
                frames = frame, frame.f_back, frame.f_back.f_back
                distinct.setdefault(tuple((each.f_code, each.f_lasti) for each in frames), passed)
            if passed == point:
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(profile)
    try:
        job()
    finally:
        sys.setprofile(None)
    return passed


# Python drops an exception that strikes while it frees a generator or calls back a weak reference.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", JOBS)
def test_ctrl_c_anywhere(name, slow):
    job, before, distinct, struck = JOBS[name], modes(), {}, 0
    want = job().tolist()
    gc.collect()  # or the callbacks of other tests' garbage would count as points
    counts = [ctrl_c_at(0, job)]
    while len(counts) < 6 and (len(counts) < 2 or counts[-1] != counts[-2]):  # early runs still fill Python's caches
        distinct.clear()
        counts.append(ctrl_c_at(0, job, distinct))
    points = list(distinct.values())
    points = points if slow else points[:: 1 + len(points) // 60]
    for point in points:
        try:
            ctrl_c_at(point, job)
        except KeyboardInterrupt as error:
            struck += 1
            assert modes() == before, error  # while the traceback is alive, as it stays at a prompt
        assert job().tolist() == want
    assert struck > 0.9 * len(points), counts


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_while_random_numbers_are_replayed_leaves_the_generator_where_it_was():
    def backward_pass():
        loss = checkpoint(lambda x: (x * torch.rand(2, 2)).sum(), values().requires_grad_())
        torch.rand(1)
        return loss.backward

    backward_pass()()
    struck = 0
    points = range(1, ctrl_c_at(0, backward_pass()))  # their number depends on the version of Python
    for point in points:
        job, before = backward_pass(), torch.get_rng_state().tolist()
        try:
            ctrl_c_at(point, job)
        except KeyboardInterrupt:
            struck += 1
            assert torch.get_rng_state().tolist() == before
    assert struck > 0.9 * len(points) > 50


def test_a_block_can_be_entered_again_and_by_hand():
    class Counted(torch.no_grad):
        def __enter__(self):
            self.entered = super().__enter__() is None

    block = torch.no_grad()
    with block as value, torch.enable_grad(), block:
        assert value is None and not torch.is_grad_enabled()
    with contextlib.ExitStack() as stack:
        stack.enter_context(block)
        assert not torch.is_grad_enabled()
    block.__enter__()
    assert not torch.is_grad_enabled()
    block.__exit__(None, None, None)
    with pytest.raises(ZeroDivisionError), (counted := Counted()):
        assert counted.entered and not torch.is_grad_enabled()
        fail()
    assert torch.is_grad_enabled()


def fail(*_):
    raise ZeroDivisionError


class Failing(Cube):
    backward = staticmethod(fail)


@pytest.mark.parametrize("outer", [lambda f: f, grad, vmap, lambda f: vmap(functionalize(grad(f))), torch.compile])
@pytest.mark.parametrize(
    "inner",
    [
        fail,
        lambda x: jvp(torch.no_grad()(fail), (x,), (x,)),
        lambda x: grad(lambda y: Failing.apply(y).sum())(x),
        lambda x: grad(lambda y: y.register_hook(fail) and y.sum())(x),
    ],
)
def test_an_exception_of_the_user(outer, inner):
    before = modes()
    with pytest.raises(ZeroDivisionError):
        outer(inner)(values())
    assert modes() == before
    assert backward_of(Cube.apply).tolist() == [[3, 12], [27, 48]]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no timers that send signals")
def test_ctrl_c_from_a_timer():
    """The signal comes from outside, so this does not rest on our idea of where Python looks for it."""
    code = """
import random, signal, sys
from tests.support.mode_switching import JOBS, modes
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda _: None
before, struck = modes(), 0
for name, job in JOBS.items():
    want = job().tolist()
    for _ in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 6e-3 if name == "compile" else 5e-4))
            for _ in range(20):
                job()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            struck += 1
            assert modes() == before, name
    assert job().tolist() == want, name
print(struck)
"""
    assert int(python(code)) > 1000


def test_ctrl_c_while_numba_is_imported_and_while_it_compiles(tmp_path):
    code = """
import signal, sys
import numtensor as torch
signal.signal(signal.SIGINT, signal.default_int_handler)
class Finder:
    def find_spec(name, *_):
        if name in ("llvmlite.binding.module", "numba.core.types", "numba.core.cpu", "numba.cpython.numbers"):
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder)
def in_lowering(frame, event, _):
    if frame.f_code.co_name == "emit_statements":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
struck = 0
for profile in (None, in_lowering):
    sys.setprofile(profile)
    try:
        torch.ones(2)
    except KeyboardInterrupt:
        struck += 1
print(struck, torch.ones(2).tolist(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)) == "2 [1.0, 1.0] True"
    assert {Path(each).suffix for each in tmp_path.iterdir()} == {".kernel"}


def test_a_kernel_that_fails_to_compile_leaves_the_compiler_to_other_threads():
    before = modes()
    with pytest.raises(AttributeError):
        cache.address("copy.no_such_kernel")
    assert modes() == before
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: cache.lock.acquire(timeout=60) and cache.lock.release() is None).result()
