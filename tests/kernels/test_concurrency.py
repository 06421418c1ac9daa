"""Threads and processes get the serial answers."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
from numtensor.core.primitive import forget_plans
from tests.support.mode_switching import JOBS
from tests.support.processes import python
from tests.support.threaded_work import digest


@pytest.fixture
def quick_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_eight_threads_of_ops_backward_passes_and_transforms(quick_switches, three_threads):
    # That job looks at its module between calls, while another thread may have swapped the tensors.
    jobs = [lambda job=job: job().tolist() for name, job in JOBS.items() if name != "functional_call"] + [digest]
    want, start = [job() for job in jobs], threading.Barrier(8)

    def work(first):
        start.wait(60)
        order = [(first + step) % len(jobs) for step in range(3 * len(jobs))]
        forget_plans()
        return [place for place in order if jobs[place]() != want[place]]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[]] * 8


def test_eight_threads_add_to_the_gradient_of_one_leaf(quick_switches):
    x = torch.ones(100_000, requires_grad=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: [(x * 2).sum().backward() for _ in range(100)], range(8)))
    assert (x.grad == 1600).all()


def test_eight_threads_call_one_module_with_weights_of_their_own(quick_switches):
    layer = torch.nn.Linear(2, 1, bias=False)
    own, slope = layer.weight, torch.func.grad(lambda x, w: torch.func.functional_call(layer, {"weight": w}, x).sum())

    def work(number):
        return {slope(torch.ones(2), torch.full((1, 2), float(number)))[0].item() for _ in range(200)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{number} for number in range(8)]
    assert layer.weight is own


def test_grad_mode_and_levels_belong_to_a_thread():
    def elsewhere():
        x = torch.ones(2, requires_grad=True)
        (x * x).sum().backward()
        torch.set_grad_enabled(False)
        return x.grad.numpy().tolist()  # which no transform would allow

    def inside(row):
        with torch.no_grad(), ThreadPoolExecutor(1) as pool:
            assert pool.submit(elsewhere).result() == [2, 2]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(elsewhere).result()
        return (row * row).sum()

    assert torch.vmap(torch.func.grad(inside))(torch.ones(2, 1)).tolist() == [[2], [2]]
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("method", ["fork", "spawn"] if hasattr(os, "fork") else ["spawn"])
def test_children_after_parallel_kernels(method):
    code = f"""
import multiprocessing
from tests.support.threaded_work import digest, first_digest, in_a_child, torch
torch.set_num_threads(3)
want, x = digest(), torch.arange(60_000.0).view(200, 300).mT
with multiprocessing.get_context("{method}").Pool(1) as pool:
    y, got = pool.apply_async(in_a_child, (x,)).get(200)
loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=first_digest, multiprocessing_context="{method}")
print(torch.equal(y, x * 2), [got, *loader, digest()] == [want] * 3)
"""
    assert python(code) == "True True"
