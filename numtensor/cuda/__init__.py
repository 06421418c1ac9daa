"""The GPU: whether there is one, waiting for it, and its memory. A process uses the first GPU that it can see."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numtensor.base.namespaces import publish
from numtensor.core import devices
from numtensor.cuda import memory
from numtensor.cuda.choosing import check_device
from numtensor.cuda.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_peak_memory_stats,
)
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import GpuProperties
from numtensor.operations import random
from numtensor.tensor_api.legacy import tensor_types

if TYPE_CHECKING:
    from numtensor.cuda import amp as amp

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_peak_memory_stats",
    "set_device",
    "synchronize",
]

BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = tensor_types("cuda")[:6]
FloatTensor, DoubleTensor, HalfTensor, BFloat16Tensor = tensor_types("cuda")[6:10]


def is_available() -> bool:
    """Whether ops run on `device="cuda"`. Where they do not, `python -m numtensor info` gives the reason."""
    return devices.has_gpu()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU takes bfloat16. Before compute capability 8.0 its products are emulated in float32."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def device_count() -> int:
    """How many GPUs numtensor can use: 0 or 1. CUDA_VISIBLE_DEVICES chooses which."""
    return int(is_available())


def current_device() -> int:
    """0, the number of the one GPU."""
    check_device("current_device", None)
    return 0


def set_device(device: Any) -> None:
    """Checks that `device` is the one GPU."""
    check_device("set_device", device)


def get_device_properties(device: Any = None) -> GpuProperties:
    """The GPU's `name`, `major` and `minor` compute capability, `total_memory` in bytes and `multi_processor_count`."""
    check_device("get_device_properties", device)
    return BACKENDS["cuda"].device.gpu().properties()


def get_device_name(device: Any = None) -> str:
    """The GPU's name, such as "NVIDIA H200"."""
    check_device("get_device_name", device)
    return BACKENDS["cuda"].device.gpu().properties().name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The GPU's compute capability, such as (9, 0)."""
    check_device("get_device_capability", device)
    return BACKENDS["cuda"].device.gpu().capability


def manual_seed(seed: int) -> None:
    """Seed the GPU's random numbers, without changing the CPU's."""
    if is_available():
        random.default_generator._seed_gpu(seed)


manual_seed_all = manual_seed


def synchronize(device: Any = None) -> None:
    """Wait until the GPU has finished all its work. Ops return as soon as they are launched.

    If one of them met a bad index, its error is raised here.
    """
    check_device("synchronize", device)
    BACKENDS["cuda"].faults.synchronize()


publish(__name__, deferred={"amp": "numtensor.cuda.amp"})
