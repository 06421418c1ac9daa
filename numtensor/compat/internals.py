"""The harmless parts of `torch._C` and `torch._utils`, and small functions of the top level that libraries use."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from numtensor.base import dtypes
from numtensor.base.memory_formats import strided
from numtensor.core import devices
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.interop.mpi.world import DEFAULT_TIMEOUT_SECONDS
from numtensor.operations.creation import tensor
from numtensor.operations.joining import cat

newaxis = absent = None
default_pg_timeout = timedelta(seconds=DEFAULT_TIMEOUT_SECONDS)
TensorMeta = type(Tensor)
layout = type(strided)
sparse_coo, sparse_csr, sparse_csc = map(layout, ("sparse_coo", "sparse_csr", "sparse_csc"))
sparse_bsr, sparse_bsc = map(layout, ("sparse_bsr", "sparse_bsc"))
yes, no = True, False
uint16, uint32, uint64 = map(dtypes.RefusedDtype, ("uint16", "uint32", "uint64"))
float8_e4m3fn, float8_e5m2 = map(dtypes.RefusedDtype, ("float8_e4m3fn", "float8_e5m2"))
qint8, quint8, qint32 = map(dtypes.RefusedDtype, ("qint8", "quint8", "qint32"))


def false(*_: Any, **__: Any) -> bool:
    """Always false."""
    return False


def true(*_: Any, **__: Any) -> bool:
    """Always true."""
    return True


def zero() -> int:
    """Always 0."""
    return 0


def nothing(*_: Any, **__: Any) -> None:
    """Does nothing, and returns None."""


def baseline_cpu() -> str:
    """PyTorch's name for kernels without special instructions. Libraries ask in order to pick one of its fast paths."""
    return "DEFAULT"


def typename(obj: Any, /) -> str:
    """The qualified name of a class or function, or of the class of any other object. For a tensor, `type()`."""
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"


def shape_as_tensor(x: Tensor) -> Tensor:
    return tensor(x.shape, dtype=dtypes.int64, device="cpu")


def flatten_dense_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return cat([each.reshape(-1) for each in tensors])


def unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    sizes = [each.numel() for each in tensors]
    return tuple(part.view(each.shape) for part, each in zip(flat[: sum(sizes)].split(sizes), tensors))


def element_size(dtype: dtypes.dtype) -> int:
    return dtype.itemsize


def parse_to(
    *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> tuple[Any, ...]:
    """The arguments of `to`, in whichever of its forms, as (device, dtype, non_blocking, memory_format)."""
    for arg in args:
        if isinstance(arg, Tensor):
            device = arg.device
            dtype = arg.dtype
        elif isinstance(arg, bool):
            non_blocking = arg
        elif isinstance(arg, (str, int, devices.device)):
            device = arg
        elif arg is not None:
            dtype = dtypes.check("to", arg)
    return None if device is None else devices.device(device), dtype, non_blocking, memory_format


def are_transforms_active() -> bool:
    return state.level is not None


def is_wrapped_by_transform(x: Tensor) -> bool:
    return x._level is not None


class ProcessGroups:
    """`distributed.group`. The group of all ranks is the one that `group=None` means."""

    WORLD = None


class DispatchKey(enum.StrEnum):
    """What `Library.impl` takes to say when an implementation applies."""

    CPU = "CPU"
    CUDA = "CUDA"
    Meta = "Meta"
    Autograd = "Autograd"
    AutocastCPU = "AutocastCPU"
    AutocastCUDA = "AutocastCUDA"
    AutocastXPU = "AutocastXPU"
    CompositeExplicitAutograd = "CompositeExplicitAutograd"
    CompositeImplicitAutograd = "CompositeImplicitAutograd"


def DispatchKeySet(key: DispatchKey) -> frozenset[DispatchKey]:
    return frozenset([key])
