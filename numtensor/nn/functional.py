"""The functions of `torch.nn.functional`."""

from numtensor.core.tensor import Tensor
from numtensor.ops import elementary
from numtensor.ops.padding import pad

__all__ = ["pad", "relu"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)"""
    return input.relu_() if inplace else elementary.relu(input)
