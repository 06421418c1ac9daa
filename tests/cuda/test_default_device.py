"""With the GPU as the default device, and the names of `cuda` that scripts use around their work."""

import threading

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn


def test_factories_and_modules_follow_it():
    on_cpu = torch.ones(2)
    with torch.device("cuda"):
        made = [torch.zeros(2), torch.tensor([1]), torch.as_tensor(np.ones(1)), torch.arange(2), torch.randn(2)]
        assert all(x.is_cuda for x in [*made, nn.Linear(2, 2).weight]) and torch.get_default_device().type == "cuda"
        kept = [torch.zeros(2, device="cpu"), torch.from_numpy(np.ones(1)), on_cpu.new_zeros(1), on_cpu[[0]] + 1]
        assert all(x.is_cpu for x in [*kept, torch.ones_like(on_cpu), torch.FloatTensor(1)])
        thread = threading.Thread(target=lambda: kept.append(torch.ones(1)))
        thread.start()
        thread.join()
        assert kept[-1].is_cpu
    assert torch.zeros(1).is_cpu


def test_work_on_the_host_stays_there():
    with torch.device("cuda"):
        assert nn.init.orthogonal_(torch.empty(2, 2)).is_cuda and nn.init.trunc_normal_(torch.empty(2)).is_cuda
        (batch,) = torch.utils.data.DataLoader([np.full(1, 3), np.full(1, 4)], batch_size=2, shuffle=True)
    assert batch.is_cuda and sorted(batch.flatten().tolist()) == [3, 4]


def test_a_compiled_function_follows_it():
    made = torch.compile(lambda: torch.ones(2) + 1, fullgraph=True)
    assert made().is_cpu and made().is_cpu
    try:
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        assert made().is_cuda and made().is_cuda
    finally:
        torch.set_default_device(None)


def test_events_and_streams():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    with pytest.raises(RuntimeError, match="recorded"):
        start.elapsed_time(end)
    with torch.cuda.device(0), torch.cuda.stream(side := torch.cuda.Stream()):
        x = torch.ones(2, device=torch.accelerator.current_accelerator()) * 2
    torch.cuda.current_stream().wait_stream(side)
    end.record()
    assert x.tolist() == [2, 2] and start.elapsed_time(end) > 0


def test_what_the_gpu_is():
    gpu = torch.cuda.get_device_properties(0)
    assert gpu.name == torch.cuda.get_device_name("cuda") and gpu.name.isprintable() and gpu.multi_processor_count > 0
    assert (gpu.major, gpu.minor) == torch.cuda.get_device_capability() >= (7, 5)
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == gpu.total_memory
    with pytest.raises(ValueError, match="get_device_name: expected a CUDA device"):
        torch.cuda.get_device_name("cpu")


def test_marks_for_profilers_leave_the_work_alone():
    torch.cuda.nvtx.range_push("step")
    with torch.cuda.nvtx.range("layer {}", 1):
        assert torch.ones(2, device="cuda").sum().item() == 2
    torch.cuda.nvtx.range_pop()
