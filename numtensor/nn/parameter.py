"""Tensors that a Module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.history.leaves import requires_grad_
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.operations.conversion import become, deep_copy_without_grad
from numtensor.operations.creation import empty


def _share(name: str, tensor: Tensor, data: Tensor | None) -> None:
    if data is not None and not isinstance(data, Tensor):
        raise not_a_tensor(name, data)
    become(tensor, empty(0) if data is None else data)


class Parameter(Tensor):
    """A leaf that shares the memory of `data` and is trained. It takes attributes of your own."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        _share("Parameter", self, data)
        requires_grad_(self, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """As in PyTorch, the copy of a parameter starts without a gradient, unlike that of a plain tensor."""
        return deep_copy_without_grad(self, memo)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """State that is not trained. Assigning one to a Module is `register_buffer`."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        _share("Buffer", self, data)
        self.persistent = persistent
