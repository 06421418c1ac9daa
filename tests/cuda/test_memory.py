"""The pool of device memory."""

import collections
import gc
import itertools
import random
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as torch
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.heap import Heap
from tests.support.cuda.comparing import untouched


@pytest.fixture
def pool():
    """One of its own, since other tests leave tensors that pin parts of segments."""
    own = memory.CachingAllocator()
    yield own
    own.release()
    assert own.reserved == 0


def test_memory_is_counted_reused_and_given_back(pool, monkeypatch):
    monkeypatch.setattr(memory, "tensors", pool)
    x = untouched(1 << 20, torch.float32)
    view, address = x[5:].view(-1, 1).T, x._address
    del x
    assert torch.cuda.memory_allocated() == 4 << 20
    del view
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (0, 4 << 20)
    assert untouched((4 << 20) - 9)._address == address
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_peaks_outlast_their_tensors_until_they_are_reset(pool, monkeypatch):
    monkeypatch.setattr(memory, "tensors", pool)
    kept = untouched(1 << 20)
    for _ in range(2):  # the second time, from the free lists
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.max_memory_allocated() == 1 << 20
        untouched(2 << 20), untouched(4 << 20)
        assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated("cuda:0")) == (1 << 20, 7 << 20)
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()) == (1 << 20, 7 << 20)
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 7 << 20
    assert torch.cuda.memory_summary().split()[:6] == ["allocated", "1.00", "MiB,", "at", "most", "7.00"]
    torch.cuda.memory.reset_peak_memory_stats()
    assert set(torch.cuda.memory_stats().values()) == {1 << 20}
    del kept


def test_a_compiled_function_reads_the_peak_anew(pool, monkeypatch):
    monkeypatch.setattr(memory, "tensors", pool)
    peak = torch.compile(lambda x: (x + 1, torch.cuda.max_memory_allocated()))
    with pytest.warns(UserWarning, match="max_memory_allocated"):
        for mib in 1, 2, 3:
            untouched(mib << 20)
            assert peak(torch.ones(1))[1] == mib << 20


@pytest.mark.parametrize("order", [range(1, 200, 3), range(199, 0, -3), [mib * 37 % 200 for mib in range(200)]])
def test_batches_of_varying_length_reserve_at_most_twice_their_peak(pool, order):
    for mib in order:
        pair = [pool.allocate(mib << 20) for _ in range(2)]
        del pair
        assert pool.reserved <= 2 * 2 * 199 << 20


@pytest.mark.parametrize("seed", range(5))
def test_results_that_are_kept_do_not_pin_the_blocks_of_varying_batches(pool, seed):
    draw, kept = random.Random(seed), collections.deque(maxlen=8)
    for step in range(200):
        batch = [pool.allocate(draw.randint(1, 200) << 20) for _ in range(2)]
        if step % 5 == 0:
            kept.append(pool.allocate(draw.randint(1, 15) << 20))
        del batch
    kept.clear()
    assert pool.usage().most_reserved <= 2 * pool.usage().most_allocated


def test_slack_is_used_before_memory_runs_out(pool, monkeypatch):
    pool.allocate(96 << 20)
    monkeypatch.setattr(gpu(), "allocate", lambda nbytes: None)
    blocks = [pool.allocate(32 << 20) for _ in range(3)]
    assert pool.in_use() == pool.reserved == 96 << 20
    del blocks


def test_a_loop_with_fixed_sizes_stops_asking_the_driver(pool, monkeypatch):
    def step():
        for mib, count in (96, 1), (8, 12), (1, 90), (48, 2), (24, 4):
            blocks = [pool.allocate(mib << 20) for _ in range(count)]
            del blocks

    step(), step()
    monkeypatch.setattr(gpu(), "allocate", lambda nbytes: pytest.fail("a new segment"))
    step(), step()


@given(st.lists(st.integers(-20, 40).filter(bool)))
def test_the_heap_lends_no_byte_twice_and_merges_all_that_returns(requests):
    """A negative request gives a range back. The two segments touch."""
    heap, lent = Heap(), []
    for start in 100, 200:
        heap.segments[start] = 100
        heap.give(start, 100)
    for size in requests:
        if size < 0 and lent:
            heap.give(*lent.pop(size % len(lent)))
        elif size > 0 and (start := heap.take(size)):
            assert start // 100 == (start + size - 1) // 100
            lent.append((start, size))
        assert all(start + size <= later for (start, size), (later, _) in itertools.pairwise(sorted(lent)))
        if size % 5 == 0:
            heap.free_slack()
            assert sum(size for size, _ in heap._by_size) == 200 - sum(size for _, size in lent)
    for each in lent:
        heap.give(*each)
    assert heap.unused_segments() == [100, 200]


def test_out_of_memory_empties_the_cache_and_then_says_how_much(monkeypatch):
    """The driver's limit is imitated, since other tests may be using the GPU."""
    gc.collect()
    torch.cuda.empty_cache()
    limit, allocate = torch.cuda.memory_reserved() + (50 << 20), gpu().allocate
    monkeypatch.setattr(gpu(), "allocate", lambda n: allocate(n) if torch.cuda.memory_reserved() + n <= limit else None)
    untouched(20 << 20)
    held = untouched(40 << 20)  # it fits only once the first is given back
    amount = f"{torch.cuda.memory_allocated() / 2**20:.2f} MiB"
    with pytest.raises(torch.OutOfMemoryError, match=rf"cannot allocate {1 << 30} bytes .* Tensors hold {amount}"):
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    del held


def test_a_table_can_take_memory_that_tensors_have_cached(pool, monkeypatch):
    monkeypatch.setattr(memory, "tensors", pool)
    allocate, tables = gpu().allocate, memory.CachingAllocator()
    pool.allocate(1 << 20)
    monkeypatch.setattr(gpu(), "allocate", lambda nbytes: None if pool.reserved else allocate(nbytes))
    tables.allocate(80)
    assert (pool.reserved, tables.reserved) == (0, 512)
    tables.release()


def test_more_than_the_device_has():
    _, total = torch.cuda.mem_get_info()
    with pytest.raises(torch.OutOfMemoryError, match=f"cannot allocate {2 * total} bytes"):
        torch.empty(2 * total, dtype=torch.uint8, device="cuda")
    assert torch.ones(3, device="cuda").sum().item() == 3


def test_ctrl_c_is_never_swallowed_and_leaks_no_block(pool, monkeypatch):
    swallowed = []
    monkeypatch.setattr(sys, "unraisablehook", swallowed.append)

    def allocate_until_interrupted():
        """A function, because Python 3.13 lets an interrupt at a loop's end slip past the `with` around it."""
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while not swallowed:
            pool.allocate(100)

    pool.allocate(100)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):
                allocate_until_interrupted()
    finally:
        signal.signal(signal.SIGALRM, previous)
    gc.collect()
    assert pool.in_use() == 0
