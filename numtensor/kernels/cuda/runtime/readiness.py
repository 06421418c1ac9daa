"""Whether ops can run on this machine's GPU, and if not, why. It makes no context, which would take GPU memory."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from numtensor.kernels.cuda.runtime import cache

OLDEST_DRIVER = 13000  # CUDA 13.0
OLDEST_GPU = 7, 5  # for which CUDA 13 compiles
_REINSTALL = "Run `pip install --upgrade '.[cuda]'` in numtensor's folder"


def _unavailable(need: str, remedy: str) -> RuntimeError:
    return RuntimeError(f"device 'cuda' needs {need}. {remedy}, or use device 'cpu'.")


def _value(reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise RuntimeError(f"the CUDA driver reported {reply[0].name}")
    return reply[-1]


def _started_driver() -> tuple[Any, Any]:
    """The driver's API, and its first GPU."""
    try:
        api = importlib.import_module("cuda.bindings.driver")
        version = _value(api.cuDriverGetVersion())
        if version >= OLDEST_DRIVER:
            _value(api.cuInit(0))
            return api, _value(api.cuDeviceGet(0))
    except (ImportError, OSError, RuntimeError) as error:
        need = f"an NVIDIA GPU and its driver, and found none ({error})"
        raise _unavailable(need, "See whether `nvidia-smi` lists a GPU") from None
    need = f"a driver for CUDA 13, and this one is for CUDA {version // 1000}.{version % 1000 // 10}"
    raise _unavailable(need, "Install NVIDIA's driver 580 or later")


def _check_toolkit(capability: tuple[int, int]) -> None:
    """A kernel that is in the disk cache was made by these same packages, so this is slow only once."""
    try:
        cache.compiled("generate.iota", (), capability)
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    except Exception as error:  # each of the toolkit's packages has errors of its own
        need = f"CUDA's compiler and cuBLAS, and they do not work here ({type(error).__name__}: {error})"
        raise _unavailable(need, _REINSTALL) from error


def working_gpu() -> tuple[Any, Any, tuple[int, int]]:
    """The driver's API, the first GPU and its compute capability."""
    if importlib.util.find_spec("numba_cuda") is None:
        raise _unavailable(
            "the cuda extra, which is not installed", "Run `pip install '.[cuda]'` in numtensor's folder"
        )
    api, device = _started_driver()
    names = api.CUdevice_attribute
    major = _value(api.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = _value(api.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    if (major, minor) < OLDEST_GPU:
        need = f"a GPU of compute capability 7.5 or later, and this one has {major}.{minor}"
        raise _unavailable(need, "Choose another with CUDA_VISIBLE_DEVICES")
    _check_toolkit((major, minor))
    return api, device, (major, minor)
