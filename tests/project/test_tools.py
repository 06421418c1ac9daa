"""The profiler, the buffer pool and the command line."""

import gc
import tracemalloc

import pytest

import numtensor as torch
from numtensor.cli import main as command_line
from numtensor.cli import warmup
from numtensor.core.observers import observed
from numtensor.kernels.cpu.runtime import memory


def test_a_profile_counts_each_kernel_once_under_transforms():
    x = torch.ones(8, 100)
    with torch.profiler.profile() as measured:
        grads = torch.vmap(torch.func.grad(lambda row: row.t().exp().sum()))(x)
        grads.add_(1)
    assert torch.allclose(grads, x.exp() + 1)
    assert (measured.rows["exp"].calls, measured.rows["exp"].bytes) == (1, 3200)
    assert 0 < sum(row.seconds for row in measured.rows.values()) < measured.seconds
    names = [line.split()[0] for line in measured.table(sort_by="bytes").splitlines()[1:-1]]
    assert sorted(names) == sorted(measured.rows)
    assert [measured.rows[name].bytes for name in names] == sorted(
        (r.bytes for r in measured.rows.values()), reverse=True
    )
    assert len(measured.table(row_limit=1).splitlines()) == 3
    with pytest.raises(ValueError, match="sort_by"):
        measured.table("cpu_time")


def test_the_time_between_ops_is_not_an_ops(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(torch.profiler, "perf_counter", lambda: now[0])
    with torch.profiler.profile() as measured:
        now[0] += 5
        x = torch.ones(3).exp()
        now[0] += 5
        x.add_(1)
    assert measured.seconds == 10
    assert {row.seconds for row in measured.rows.values()} == {0}


def test_a_profile_ends_with_an_exception():
    with pytest.raises(KeyError), torch.profiler.profile() as measured:
        raise KeyError
    assert not observed
    assert "between ops" in str(measured)


def test_the_pool_reuses_a_buffer_until_it_is_emptied_or_full():
    gc.collect()
    torch.cpu.empty_cache()
    address = torch.empty(1 << 20).data_ptr()
    assert memory.idle_bytes() == 4 << 20
    near = torch.empty((1 << 20) - 1000)
    assert (near.data_ptr(), memory.idle_bytes()) == (address, 0)
    del near
    torch.cpu.empty_cache()
    assert memory.idle_bytes() == 0
    tensors = [torch.empty(memory.POOL_BYTES // 3, dtype=torch.uint8) for _ in range(7)]
    while tensors:
        tensors.pop()
        assert 0 < memory.idle_bytes() <= memory.POOL_BYTES
    torch.cpu.empty_cache()
    torch.empty(memory.POOL_BYTES + 1, dtype=torch.uint8)
    assert memory.idle_bytes() == 0


def test_storages_of_every_size_are_aligned_apart_and_freed():
    sizes = [*range(300), *(2**power + step for power in range(9, 21) for step in (-1, 0, 1))]

    def fill_and_check():
        tensors = [torch.full((size,), size % 251, dtype=torch.uint8) for size in sizes]
        assert all(x._address % (64 if len(x) >= 256 else 16) == 0 for x in tensors)
        assert all((x.numpy() == len(x) % 251).all() for x in tensors)

    fill_and_check()
    torch.cpu.empty_cache()
    tracemalloc.start()
    try:
        for _ in range(3):
            fill_and_check()
        assert tracemalloc.get_traced_memory()[0] > sum(sizes[-12:])
        torch.cpu.empty_cache()
        gc.collect()  # for Python's own lists of idle tuples
        assert tracemalloc.get_traced_memory()[0] < 8 * len(sizes)
    finally:
        tracemalloc.stop()


def test_info(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMTENSOR_CACHE_DIR", str(tmp_path / "absent"))
    command_line.main(["info"])
    printed = capsys.readouterr().out
    assert torch.__version__ in printed
    assert f"{tmp_path / 'absent'} (0 kernels" in printed


def test_every_group_of_the_warmup_runs(capsys):
    command_line.main(["warmup"])
    assert f"{len(warmup.GROUPS)}/{len(warmup.GROUPS)} done" in capsys.readouterr().err


def test_a_huge_tensor_borrows_a_somewhat_larger_idle_block():
    memory.empty_pool()
    address = torch.empty(16 << 20, dtype=torch.uint8).data_ptr()
    much_smaller, smaller = (torch.empty(size << 20, dtype=torch.uint8) for size in (8, 12))
    assert much_smaller.data_ptr() != address == smaller.data_ptr()
    del smaller
    assert memory.idle_bytes() == 16 << 20
    assert torch.empty(16 << 20, dtype=torch.uint8).data_ptr() == address
