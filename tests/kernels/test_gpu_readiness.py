"""`is_available()` on machines where a GPU is present and ops could not run. The driver's answers are imitated."""

import enum
import importlib.machinery
import sys
from types import SimpleNamespace

import pytest

import numtensor as torch
from numtensor.cli.info import print_info
from numtensor.kernels.cuda.runtime import cache
from numtensor.kernels.cuda.runtime import device as runtime

OK = enum.IntEnum("Status", ["CUDA_SUCCESS"], start=0).CUDA_SUCCESS


def fail(*_):
    raise OSError("PTX version too new")


@pytest.fixture
def machine(monkeypatch):
    def imitate(driver=13000, capability=(9, 0), compile_kernel=lambda *_: None, load_library=lambda _: None):
        api = SimpleNamespace(
            cuDriverGetVersion=lambda: (OK, driver),
            cuInit=lambda flags: (OK,),
            cuDeviceGet=lambda number: (OK, number),
            cuDeviceGetAttribute=lambda which, device: (OK, capability[which]),
            CUdevice_attribute=SimpleNamespace(
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=0, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=1
            ),
            CUstream=int,
        )
        extra = SimpleNamespace(__spec__=importlib.machinery.ModuleSpec("numba_cuda", None))
        monkeypatch.setitem(sys.modules, "numba_cuda", extra)
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", api)
        monkeypatch.setitem(sys.modules, "cuda.pathfinder", SimpleNamespace(load_nvidia_dynamic_lib=load_library))
        monkeypatch.setattr(cache, "compiled", compile_kernel)
        monkeypatch.setattr(runtime, "SIMULATED", False)
        monkeypatch.setattr(runtime, "_gpu", None)

    return imitate


def test_a_sound_machine(machine):
    machine(capability=(7, 5))
    assert torch.cuda.is_available()


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        (dict(driver=12040), "this one is for CUDA 12.4. Install NVIDIA's driver 580"),
        (dict(capability=(7, 0)), "compute capability 7.5 or later, and this one has 7.0"),
        (dict(compile_kernel=fail), "PTX version too new"),
        (dict(load_library=fail), "pip install --upgrade"),
    ],
)
def test_info_says_why_there_is_no_gpu(machine, flaw, reason, capsys):
    machine(**flaw)
    assert not torch.cuda.is_available()
    print_info()
    assert reason in capsys.readouterr().out


def test_info_reports_a_gpu_that_has_no_room_for_another_process(machine, monkeypatch, capsys):
    def refuse(driver):
        raise torch.OutOfMemoryError("the GPU is out of memory")

    machine()
    monkeypatch.setattr(runtime.Driver, "properties", refuse)
    print_info()
    assert "none: the GPU is out of memory" in capsys.readouterr().out
