"""What the kernels promise beyond their values: accuracy, threads, forks, linear cost, and the disk cache."""

import ctypes.util
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite.binding import llvm_version_info

import numtensor as torch
from numtensor.core import primitive
from numtensor.core.observers import Observer, observing
from tests.support.processes import python
from tests.support.threaded_work import digest

pytestmark = pytest.mark.usefixtures("three_threads")


@pytest.mark.parametrize("dims", [None, 0, (0, 2)], ids=str)
def test_float32_sums_stay_accurate_over_hundreds_of_millions_of_elements(dims):
    block = np.random.default_rng(0).uniform(0, 1, (3, 1000)).astype("float32")
    x = torch.from_numpy(block).expand(100_000, 3, 1000)
    want = block.astype("float64")[None].sum(dims) * 100_000
    np.testing.assert_allclose(x.sum(dims).numpy(), want, rtol=1e-6)
    np.testing.assert_allclose(x.mean(dims).numpy(), want * want.size / x.numel(), rtol=1e-6)


def test_a_float32_sum_counts_beyond_its_mantissa():
    assert torch.ones(1).expand(2**28).sum().item() == 2**28
    dense = torch.full((2**24 + 2**22,), 0.1)
    assert dense.sum().item() == pytest.approx(len(dense) * dense[0].item(), rel=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1024, 1024), (1024, 531), (256, 130), (2, 1024, 140), (1000, 1037)])
def test_a_transposing_copy_reaches_every_tile(shape, dtype):
    values = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    assert np.array_equal(torch.from_numpy(values).mT.contiguous().numpy(), values.swapaxes(-1, -2))
    wide = torch.zeros(shape[-1], 2048, dtype=torch.from_numpy(values).dtype)
    first = values.reshape(-1, shape[-1])[:203]
    wide[:, :203] = torch.from_numpy(first).t()
    assert np.array_equal(wide.numpy()[:, :203], first.T) and not wide[:, 203:].any()


def test_the_same_bits_on_any_number_of_threads():
    digests = set()
    for count in (1, 2, 5, 3):
        torch.set_num_threads(count)
        assert torch.get_num_threads() == count
        digests.add(digest())
    assert len(digests) == 1


@pytest.mark.parametrize("count", [0, -1, 1.5, 10**6])
def test_a_bad_number_of_threads(count):
    with pytest.raises(RuntimeError, match="set_num_threads"):
        torch.set_num_threads(count)
    assert torch.get_num_threads() == 3


def test_kernels_from_several_python_threads_at_once():
    want = [digest(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(digest, [0, 1, 2, 3] * 4)) == want * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_kernels_in_a_child_that_was_forked_while_they_ran():
    code = """
import os, signal, threading
from tests.support.threaded_work import digest, torch
torch.set_num_threads(3)
want, stop = digest(), threading.Event()
def keep_busy():
    while not stop.is_set():
        digest()
thread = threading.Thread(target=keep_busy)
thread.start()
for _ in range(4):
    if not (child := os.fork()):
        signal.alarm(120)
        serial = digest()
        torch.set_num_threads(2)
        os._exit(0 if serial == want == digest() else 1)
    print(os.waitpid(child, 0)[1])
stop.set()
print(digest() == want)
"""
    assert python(code).split() == ["0", "0", "0", "0", "True"]


def steps_of(function):
    """How many lines of Python it runs."""
    steps, previous = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal steps
        steps += 1
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)
    return steps


class Traffic(Observer):
    """An observer that counts the elements that kernels write."""

    elements = 0

    def ran(self, plan, args, out):
        self.elements += 0 if plan.primitive.is_view else out.numel()


@pytest.mark.parametrize("join", [torch.cat, torch.stack, lambda parts: torch.cat(torch.cat(parts).split(3))])
def test_joining_costs_linear_work_in_the_number_of_inputs(join):
    def work(count):
        parts, traffic = [torch.ones(3, requires_grad=True) for _ in range(count)], Traffic()
        with observing(traffic):
            steps = steps_of(lambda: join(parts).square().sum().backward())
        assert all(part.grad.tolist() == [2, 2, 2] for part in parts)
        return np.array([steps, traffic.elements])

    work(10)  # it compiles
    assert (work(1600) <= 8.8 * work(200)).all()


def test_a_loop_over_many_rows_keeps_the_plans_of_its_kernels(monkeypatch):
    def kernel_plans():
        return {plan for each in primitive.PRIMITIVES.values() if not each.is_view for plan in each.plans.values()}

    def step():
        x = torch.ones(500, 3, requires_grad=True)
        torch.stack([x[i].sum() for i in range(500)]).sum().backward()

    monkeypatch.setattr(primitive, "MAX_CACHED_OPERANDS", 200)
    primitive.forget_plans()
    step()
    before = kernel_plans()
    step()
    assert before and before <= kernel_plans()


def test_the_backward_of_a_sum_is_a_view_and_a_leafs_gradient_is_its_own():
    x, y = (torch.zeros(50, 40, requires_grad=True) for _ in range(2))
    seen = {}

    class Strides(Observer):  # a hook would get a copy
        def differentiated(self, node, grads):
            seen[node.name()] = grads[0].stride()

    with observing(Strides()):
        torch.autograd.grad((x + y).sum(), x)
    assert seen == {"SumBackward": (0, 0), "AddBackward": (0, 0)}
    (x + y).sum().backward()
    x.grad[0, 0] = 5
    assert (x.grad.is_contiguous(), x.grad.sum().item(), y.grad.sum().item()) == (True, 2004, 2000)


def test_the_import_compiles_nothing(tmp_path):
    code = "import sys, numtensor; print('numba' in sys.modules)"
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)) == "False"
    assert not list(tmp_path.iterdir())


def test_a_second_process_loads_from_the_disk_cache_and_mends_a_damaged_file(tmp_path):
    def run():
        code = "import sys, numtensor; print(numtensor.ones(2).tolist(), 'numba' in sys.modules)"
        return python(code, NUMTENSOR_CACHE_DIR=str(tmp_path))

    assert run() == "[1.0, 1.0] True"
    assert run() == "[1.0, 1.0] False"
    damaged = min(tmp_path.glob("*.kernel"), key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:100])
    assert run() == "[1.0, 1.0] True"
    assert run() == "[1.0, 1.0] False"


EXP_LOOP = """
from numtensor import float32
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu import pointwise as planner
from numtensor.kernels.cpu.native import build, pointwise
from numtensor.base.layout import contiguous
from numtensor.primitives.pointwise import EXP

asked, layout = {}, contiguous((1000,), float32, "cpu")
cache.address = lambda name, *arguments: len(asked.setdefault(name, arguments))
planner.program = lambda *_: None  # this CPU may be unable to run what is built for the other
planner.pointwise("exp", layout, [layout], EXP.cost)

module, _ = build._optimised(pointwise.loop(*asked["pointwise.loop"]), 2, cache.target_machine())
print(module)
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is about x86 CPUs")


@on_x86
@pytest.mark.parametrize(
    ("cpu", "features", "lanes", "uses_ldexp"),
    [
        ("icelake-server", "+avx512f,+avx512vl", 16, llvm_version_info >= (22,)),
        ("knl", "+avx512f", 16, False),
        ("haswell", "+avx,+avx2,+fma", 8, False),
    ],
)
def test_exp_interleaves_four_of_the_widest_vectors(cpu, features, lanes, uses_ldexp):
    code = python(EXP_LOOP, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)
    assert code.count(f"store <{lanes} x float>") == 4
    assert ("llvm.ldexp" in code) == uses_ldexp


@on_x86
@pytest.mark.parametrize(("dtype", "subnormal"), [(torch.float32, -100), (torch.float64, -720)])
def test_exp_of_a_masked_score_avoids_the_slow_underflow(dtype, subnormal):
    libm, underflow = ctypes.CDLL(ctypes.util.find_library("m")), 0x10

    def underflows(value):
        x = torch.full((101,), value, dtype=dtype)
        x.exp()  # compiling may raise the flag too
        libm.feclearexcept(underflow)
        x.exp()
        return bool(libm.fetestexcept(underflow))

    assert [underflows(value) for value in (subnormal, -1e4, -1e9, -np.inf)] == [True, False, False, False]


NARROWING = """
import numpy as np, numtensor as torch
values = np.arange(300) * -301.25 + 200
x = torch.tensor(values, dtype=torch.float32)
for dtype in torch.uint8, torch.int8, torch.int16:
    wrapped = values.astype(np.int64).astype(dtype.numpy).tolist()
    fused = torch.compile(lambda x, dtype: (x + 1 - 1).to(dtype), fullgraph=True)
    print(x.to(dtype).tolist() == fused(x, dtype).tolist() == fused(x, dtype).tolist() == wrapped)
"""


@on_x86
def test_a_float_wraps_into_a_narrow_integer_wherever_it_lies_in_the_tensor():
    """This CPU's vector instructions would saturate, and its scalar ones wrap."""
    assert python(NARROWING, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma").split() == ["True"] * 3
