"""Buffers in, buffers out. Nothing here knows a Tensor."""

import importlib
from typing import TYPE_CHECKING, Literal, overload

from numtensor.kernels import cpu
from numtensor.kernels.backend import Backend, GpuBackend


class _Backends(dict[str, Backend]):
    """Back ends by the name of their device. The GPU's is imported when it is first asked for."""

    if TYPE_CHECKING:  # a real `__getitem__` would slow every allocation

        @overload
        def __getitem__(self, name: Literal["cuda"]) -> GpuBackend: ...
        @overload
        def __getitem__(self, name: str) -> Backend: ...
        def __getitem__(self, name: str) -> Backend: ...

    def __missing__(self, name: str) -> Backend:
        backend = self[name] = importlib.import_module(f"{__name__}.{name}").BACKEND
        return backend


BACKENDS = _Backends(cpu=cpu.BACKEND)
