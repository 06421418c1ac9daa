"""Arrays that a pattern keeps between calls, and hands to ops as tensors."""

from __future__ import annotations

from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array, from_own_array
from numtensor.primitives.transfer import to_device


def tensor_from(array: Array, device: str) -> Tensor:
    """A plain tensor, whatever transform is running. A trace takes it as a constant."""
    with switched(level=None):
        return to_device(from_own_array(array), device)


class Constant:
    """An array that never changes. Its tensors must not reach the user, who could write to them."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._tensors: dict[str, Tensor] = {}

    def on(self, device: str) -> Tensor:
        if state.observers:  # a trace refuses a tensor from an earlier call, which no guard could check
            return tensor_from(self.array, device)
        if device not in self._tensors:
            self._tensors[device] = tensor_from(self.array, device)
        return self._tensors[device]
