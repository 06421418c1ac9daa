"""Making a module without giving its tensors values."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from numtensor.core import devices
from numtensor.nn.module import Module

M = TypeVar("M", bound=Module)


def skip_init(module_cls: type[M], *args: Any, **kwargs: Any) -> M:
    """`module_cls(*args, **kwargs)` with unspecified values in its tensors. It must take `device=`."""
    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise RuntimeError(f"skip_init: expected a subclass of Module, not {module_cls!r}")
    accepted = inspect.signature(module_cls.__init__).parameters
    if "device" not in accepted and all(each.kind is not each.VAR_KEYWORD for each in accepted.values()):
        raise RuntimeError(f"skip_init: {module_cls.__name__} must take the keyword device=")
    device = devices.resolve(kwargs.pop("device", None))
    module = module_cls(*args, **kwargs, device="meta")  # type: ignore[call-arg]
    return module.to_empty(device=device)
