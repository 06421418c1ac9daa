"""Buffers in, buffers out. Nothing here knows a Tensor."""

import importlib
from typing import Any

from numtensor.kernels import cpu


class _Backends(dict[str, Any]):
    """Back ends by the name of their device. The GPU's is imported when it is first asked for."""

    def __missing__(self, name: str) -> Any:
        backend = self[name] = importlib.import_module(f"{__name__}.{name}")
        return backend


BACKENDS = _Backends(cpu=cpu)
