"""The GPU: whether there is one, waiting for it, and its memory. A process uses the first GPU that it can see."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from numtensor.base.namespaces import publish
from numtensor.core import devices
from numtensor.kernels import BACKENDS
from numtensor.operations import random
from numtensor.tensor_api.legacy import tensor_types

if TYPE_CHECKING:
    from numtensor.cuda import amp as amp
    from numtensor.kernels.protocols import MemoryPool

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
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "memory_allocated",
    "memory_reserved",
    "set_device",
    "synchronize",
]

BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = tensor_types("cuda")[:6]
FloatTensor, DoubleTensor, HalfTensor, BFloat16Tensor = tensor_types("cuda")[6:10]


def _check(op: str, device: Any) -> None:
    if devices.resolve("cuda" if device is None else device) != "cuda":
        raise ValueError(f"cuda.{op}: expected a CUDA device, got {device!r}")


def _pool(op: str, device: Any) -> MemoryPool | None:
    """The pool of tensors' memory, or None if nothing has used the GPU."""
    if device is not None:
        _check(op, device)
    return BACKENDS["cuda"].memory.tensors if "numtensor.kernels.cuda" in sys.modules else None


def is_available() -> bool:
    """Whether ops run on `device="cuda"`. Where they do not, `python -m numtensor info` gives the reason."""
    return devices.has_gpu()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU takes bfloat16. Before compute capability 8.0 its products are emulated in float32."""
    return is_available() and (including_emulation or BACKENDS["cuda"].device.gpu().capability >= (8, 0))


def device_count() -> int:
    """How many GPUs numtensor can use: 0 or 1. CUDA_VISIBLE_DEVICES chooses which."""
    return int(is_available())


def current_device() -> int:
    """0, the number of the one GPU."""
    _check("current_device", None)
    return 0


def set_device(device: Any) -> None:
    """Checks that `device` is the one GPU."""
    _check("set_device", device)


def manual_seed(seed: int) -> None:
    """Seed the GPU's random numbers, without changing the CPU's."""
    if is_available():
        random.default_generator._seed_gpu(seed)


manual_seed_all = manual_seed


def synchronize(device: Any = None) -> None:
    """Wait until the GPU has finished all its work. Ops return as soon as they are launched.

    If one of them met a bad index, its error is raised here.
    """
    _check("synchronize", device)
    BACKENDS["cuda"].faults.synchronize()


def memory_allocated(device: Any = None) -> int:
    """The bytes of GPU memory that tensors hold."""
    pool = _pool("memory_allocated", device)
    return pool.in_use() if pool else 0


def memory_reserved(device: Any = None) -> int:
    """`memory_allocated`, and the bytes that are cached for later tensors."""
    pool = _pool("memory_reserved", device)
    return pool.reserved if pool else 0


def empty_cache() -> None:
    """Give cached memory back to the driver, for other libraries and processes to use."""
    if _pool("empty_cache", None):
        BACKENDS["cuda"].memory.empty_cache()


publish(__name__, deferred={"amp": "numtensor.cuda.amp"})
