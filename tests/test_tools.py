"""The profiler, the buffer pool and the command line."""

import weakref

import pytest

import numtensor as torch
from numtensor import __main__ as command_line
from numtensor import warmup
from numtensor.core.state import observed
from numtensor.kernels.cpu import memory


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


def test_the_pool_reuses_a_buffer_until_it_is_emptied_or_full(monkeypatch):
    torch.cpu.empty_cache()
    buffer = weakref.ref(torch.empty(1 << 20)._storage.buffer)
    assert torch.empty(1 << 20)._storage.buffer is buffer()
    torch.cpu.empty_cache()
    assert buffer() is None
    monkeypatch.setattr(memory, "POOL_BYTES", 10 << 20)
    tensors = [torch.empty(1 << 20) for _ in range(5)]
    buffers = [weakref.ref(each._storage.buffer) for each in tensors]
    del tensors
    assert 1 <= sum(each() is not None for each in buffers) <= 2


def test_info(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMTENSOR_CACHE_DIR", str(tmp_path / "absent"))
    command_line.main(["info"])
    printed = capsys.readouterr().out
    assert torch.__version__ in printed
    assert f"{tmp_path / 'absent'} (0 kernels" in printed


def test_every_group_of_the_warmup_runs(capsys):
    command_line.main(["warmup"])
    assert f"{len(warmup.GROUPS)}/{len(warmup.GROUPS)} done" in capsys.readouterr().err
