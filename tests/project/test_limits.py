"""Deep graphs, huge tensors, and the limits that docs/limits.md states."""

import functools
import gc
import io
import os
import re
import struct
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import numtensor as torch
from numtensor.base import system
from numtensor.kernels.cpu.runtime import capacity, threads

GIB = 1 << 30


@pytest.mark.parametrize("runs_backward", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_graph_a_million_ops_deep_is_freed_without_the_collector(runs_backward):
    x = torch.ones((), requires_grad=True)
    y = x * x
    first = weakref.ref(y.grad_fn)
    gc.disable()
    try:
        for _ in range(500_000):
            y = y * x + 1
        if runs_backward:
            y.backward()
            assert x.grad.item() == pytest.approx(2 + 500_000 * 500_001 / 2, rel=1e-3)
        del y
        assert first() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    """It takes 4.3 GiB."""
    count = 2**31 + 8
    x = torch.ones(count, dtype=torch.int8)
    x[-3:], x[:3] = torch.tensor([2, 3, 4]), torch.tensor([7, 6, 5])
    total = count + 6 + 15
    assert (x.sum().item(), x.view(2, -1).sum(1).tolist()) == (total, [count // 2 + 15, count // 2 + 6])
    y = torch.pad(x, (2, 2), "reflect")
    assert (len(y), y[:4].tolist(), y[-5:].tolist()) == (count + 4, [5, 6, 7, 6], [2, 3, 4, 3, 2])
    assert y.sum().item() == total + 16
    del y
    y = torch.pad(x.view(-1, 8), (1, 0), value=-1)
    assert (y[-1].tolist(), y.sum().item()) == ([-1, 1, 1, 1, 1, 1, 2, 3, 4], total - count // 8)
    del y
    y = torch.cat([x[:2], x, torch.tensor([9], dtype=torch.int8)])
    assert (y[-4:].tolist(), y.sum().item(), y.argmax().item()) == ([2, 3, 4, 9], total + 22, count + 2)
    assert y[torch.tensor([count + 1])].item() == 4


@pytest.mark.parametrize(
    ("make", "nbytes"),
    [
        (lambda: torch.empty(2**48), 2**50),
        (lambda: torch.zeros(2**40, 2**40), 2**82),
        (lambda: torch.arange(2**50), 2**53),
        (lambda: torch.ones(1).expand(2**48) + 1, 2**50),
        (lambda: torch.pad(torch.ones(2), (2**48 - 2, 0), "circular"), 2**50),
        (lambda: torch.ones(2**24, 0) @ torch.ones(0, 2**24), 2**50),
        (lambda: torch.ones(2).repeat(2**47), 2**50),
        (lambda: torch.nn.functional.interpolate(torch.ones(1, 16, 3), 2**44), 2**50),
        (lambda: torch.nn.Linear(2**24, 2**24), 2**50),
        (lambda: torch.tensor([range(2**47)]), 2**50),
        (lambda: torch.ones(1).expand(2**45).tolist(), 2**50),
        (lambda: torch.vmap(torch.neg, chunk_size=2)(torch.ones(1).expand(2**48)), 2**50),
    ],
)
def test_a_size_that_cannot_be_is_refused_with_its_bytes(make, nbytes):
    with pytest.raises(RuntimeError, match=f" {nbytes} bytes"):
        make()


@pytest.mark.parametrize("cut", [torch.chunk, torch.tensor_split, lambda x, n: x.expand(n, 0).unbind()])
def test_more_pieces_than_memory_holds(cut):
    with pytest.raises(torch.OutOfMemoryError, match=f"{2**60} pieces"):
        cut(torch.ones(0), 2**60)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not say how much memory is left")
def test_a_size_that_linux_would_grant_and_could_not_deliver():
    kib = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    nbytes = (int(kib["MemTotal"]) + int(kib["SwapFree"])) * 1024 - (1 << 20)
    assert not capacity.may_fit(nbytes)  # or else the next line might take the machine down
    with pytest.raises(torch.OutOfMemoryError, match=f" {nbytes} bytes"):
        torch.empty(nbytes, dtype=torch.uint8)


@pytest.fixture
def system_files(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(system, "_ROOT", tmp_path)
    return write


SWAP = {"proc/meminfo": "MemTotal:  67108864 kB\nSwapFree:  8388608 kB"}


@pytest.mark.parametrize(
    "files",
    [
        {"proc/meminfo": "MemTotal:  4194304 kB\nSwapFree:  524288 kB\nAnonPages:  3670016 kB"},
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": f"{3 * GIB}\n",
            "sys/fs/cgroup/job/memory.stat": f"anon {2 * GIB}\nfile {GIB}",
        },
        {"proc/self/cgroup": "4:memory:/docker/1", "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{GIB}\n"},
        SWAP | {"sys/fs/cgroup/memory.max": f"{GIB}\n", "sys/fs/cgroup/memory.swap.max": "0\n"},
        SWAP
        | {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": f"{GIB}\n",
            "sys/fs/cgroup/job/step/memory.stat": f"anon {GIB // 4}\nshmem {GIB // 4}",
            "sys/fs/cgroup/job/step/memory.swap.max": "max\n",
            "sys/fs/cgroup/job/memory.swap.max": f"{2 * GIB}\n",
            "sys/fs/cgroup/job/memory.swap.current": f"{3 * GIB // 2}\n",
        },
        {"proc/meminfo": "MemTotal:  1048576 kB\nSwapFree:  8388608 kB", "sys/fs/cgroup/memory.swap.max": "0\n"},
        SWAP
        | {
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{GIB // 2}\n",
            "sys/fs/cgroup/memory/memory.memsw.limit_in_bytes": f"{2 * GIB}\n",
            "sys/fs/cgroup/memory/memory.stat": f"total_swap {GIB}",
        },
    ],
    ids=["machine", "cgroup 2", "cgroup 1", "no swap", "some swap", "only a limit on swap", "swap in cgroup 1"],
)
def test_one_gib_is_left(files, system_files):
    system_files(files)
    assert capacity.may_fit(GIB)
    with pytest.raises(torch.OutOfMemoryError, match=f" {GIB + 4} bytes"):
        torch.zeros(GIB // 4 + 1)


@pytest.mark.parametrize(
    ("membership", "groups", "asked", "count"),
    [
        ("", {}, "", 8),
        ("", {}, " 3, 2", 3),
        ("", {}, "0", 8),
        ("0::/", {"cpu.max": "max 100000\n"}, "64", 8),
        ("0::/", {"cpu.max": "50000 100000\n"}, "", 1),
        ("0::/job/step", {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 100000\n"}, "4", 3),
        ("0::/job", {"job/cpu.max": "200000 100000\n", "other/cpu.max": "100000 100000\n"}, "", 2),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "200\n", "cpu/job/cpu.cfs_period_us": "100\n"}, "", 2),
        ("2:cpu:/docker/1", {"cpu/cpu.cfs_quota_us": "400\n", "cpu/cpu.cfs_period_us": "100\n"}, "", 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, "", 8),
    ],
)
def test_threads_stay_within_affinity_quotas_and_omp_num_threads(
    membership, groups, asked, count, system_files, monkeypatch
):
    system_files({"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in groups.items()})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.usable_cpus() == count


def nested(depth, wrap, innermost):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), innermost)


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def in_lists(depth, innermost):
    return nested(depth, lambda inner: [inner], innermost)


LIMITS = {
    "dims of a tensor": lambda n: repr(torch.pad(torch.ones([1] * n), (1, 1)).sum(-1, keepdim=True)),
    "transforms inside one another": lambda n: nested(n, torch.func.functionalize, torch.neg)(torch.ones(1)),
    "depth of the containers that a transform": lambda n: torch.vmap(lambda x: x)(in_lists(n - 1, torch.ones(1))),
    "depth of the containers in a checkpoint": lambda n: saved_and_loaded(in_lists(n - 1, torch.ones(1))),
}


def stated(what):
    text = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    return int(re.search(rf"^\| {what}[^|]*\| ([\d,]+)", text, re.MULTILINE)[1].replace(",", ""))


@pytest.mark.parametrize("what", LIMITS)
def test_a_stated_limit_can_be_reached_and_not_passed(what):
    limit = stated(what)
    LIMITS[what](limit)
    for beyond in (limit + 1, 50 * limit):
        with pytest.raises((RuntimeError, ValueError), match=f"at most {limit} ") as caught:
            LIMITS[what](beyond)
        assert not isinstance(caught.value, RecursionError)


@pytest.mark.parametrize("use", [torch.tensor, torch.vmap(torch.neg), torch.func.grad(torch.sum), saved_and_loaded])
def test_a_list_that_holds_itself(use):
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match=r"\b(64|100)\b"):
        use(endless)


def test_a_header_beyond_the_limit_is_not_read(tmp_path):
    limit = stated("bytes in a checkpoint's header")
    with (tmp_path / "file").open("wb") as file:
        file.write(struct.pack("<Q", limit + 1) + b"{")
        file.truncate(limit + 9)
    with pytest.raises(torch.serialization.CheckpointError, match="header"):
        torch.load(tmp_path / "file")


LENDERS = {
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "dlpack": np.from_dlpack,
    "numpy and back": lambda x: torch.from_numpy(x.numpy()),
    "numpy, and back by dlpack": lambda x: torch.from_dlpack(x.numpy()),
    "capsule": lambda x: torch.from_dlpack(x.__dlpack__()),
}


@pytest.mark.parametrize("size", [8, 100_000])
@pytest.mark.parametrize("lend", LENDERS)
@pytest.mark.parametrize("leave", ["dropped", "given other data"])
def test_lent_memory_is_not_handed_out_again(lend, size, leave):
    x = torch.full((size,), 7.0)
    address, kept = x.data_ptr(), LENDERS[lend](x[1:])[1:]
    assert np.asarray(kept).ctypes.data == address + 8
    if leave == "dropped":
        del x
    else:
        x.data = torch.ones(1)
    gc.collect(0)
    assert address not in [each.data_ptr() for each in [torch.zeros(size) for _ in range(20)]]
    assert (kept == 7).all()


@pytest.mark.parametrize("borrow", [torch.from_numpy, torch.from_dlpack, torch.as_tensor])
def test_borrowed_memory_never_enters_the_pool(borrow):
    array = np.full(1 << 16, 7, "float32")
    assert borrow(array).data_ptr() == array.ctypes.data
    assert array.ctypes.data not in [each.data_ptr() for each in [torch.zeros(1 << 16) for _ in range(20)]]
    assert (array == 7).all()
