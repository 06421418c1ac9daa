"""`Variable`, with which older PyTorch scripts wrap their tensors."""

from __future__ import annotations

from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.history.leaves import requires_grad_
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.operations.conversion import detach


class _EveryTensor(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_EveryTensor):
    """`data.detach().requires_grad_(requires_grad)`. Every tensor is an instance. `volatile` changes nothing."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise not_a_tensor("Variable", data)
        return requires_grad_(detach(data), requires_grad)
