"""Steps on a parameter whose class has a `__torch_function__` of its own, which may watch or change its updates."""

from __future__ import annotations

from numtensor.core.overriding import protocol
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import STEP, write
from numtensor.operations.creation import ones_like, zeros_like

_INHERITED = vars(Tensor)["__torch_function__"].__func__


def has_own_override(param: Tensor) -> bool:
    """Tensor's own only gives results their class, so a step need not call it."""
    if not protocol.overriders((param,)):
        return False
    return getattr(type(param).__torch_function__, "__func__", None) is not _INHERITED


def write_step(param: Tensor, value: Tensor, method: str = "add_") -> None:
    """Gives the parameter its new value. An override gets the change through `method`, as it would from PyTorch."""
    if not has_own_override(param):
        return write(STEP, param, value)
    change = zeros_like(param, dtype=value.dtype)  # which it stays if the GPU skips the step
    write(STEP, change, value - param)
    function = getattr(Tensor, method)
    if method == "add_":
        result = protocol.hand_over(function, [param], (param, change), {"alpha": 1})
    else:
        result = protocol.hand_over(function, [param], (param, change, ones_like(change)), {"value": 1})
    if result is NotImplemented:
        raise protocol.unhandled(function, [param])
