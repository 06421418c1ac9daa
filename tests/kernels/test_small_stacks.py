"""Every op runs on a thread with 128 KiB of stack, which is what musl gives by default."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
from numtensor.kernels import stacks
from numtensor.kernels.cpu.runtime import cache
from tests.support.processes import python

MOST_BYTES = 96 << 10  # the rest is for the caller


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells where a thread's stack is")
@pytest.mark.parametrize(
    "work", ["some_ops", pytest.param("every_op", marks=pytest.mark.slow), "large_ops", "first_compilations"]
)
def test_work_leaves_room_on_a_small_stack(work, tmp_path):
    settings = {"NUMTENSOR_CACHE_DIR": str(tmp_path)} if work == "first_compilations" else {}
    used = python(f"from tests.support import small_stack; small_stack.measure(small_stack.{work})", **settings)
    assert 4096 < int(used) < MOST_BYTES


def test_a_kernel_with_large_buffers_on_the_stack_does_not_compile():
    from numtensor.kernels.cpu.native.build import object_code
    from numtensor.kernels.cpu.native.intrinsics import stack

    with cache.lock, pytest.raises(ValueError, match="puts 32768 bytes on the stack"):
        object_code(lambda offset: stack(16384) + stack(16384) + offset, "greedy", cache.target_machine())


def test_a_helper_thread_passes_on_results_and_errors(monkeypatch):
    monkeypatch.setattr(stacks._this_thread, "has_large_stack", False)
    assert stacks.on_large_stack(threading.get_ident) != threading.get_ident()
    assert torch.linalg.inv(torch.eye(40) * 2).equal(torch.eye(40) / 2)
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        torch.linalg.inv(torch.zeros(40, 40))


def test_threads_do_not_share_a_workspace():
    def products(value):
        x = torch.full((150, 150), float(value))
        return all((x.T @ x.T + x.T).eq(150 * value**2 + value).all() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(products, range(1, 5)))
