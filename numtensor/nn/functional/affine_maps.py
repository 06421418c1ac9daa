"""Affine maps."""

from __future__ import annotations

from numtensor.core.dispatch import apply_view
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.products import product
from numtensor.primitives.affine_map import in_one_step
from numtensor.primitives.copies import cast
from numtensor.primitives.linalg import UNROUNDED_MATMUL
from numtensor.primitives.views import PERMUTE, reshape, swap


@op("nn.functional")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias"""
    if bias is not None and (result := in_one_step(input, weight, bias)) is not None:
        return result
    x, w = input._layout, weight._layout
    if not 1 <= w.ndim <= 2 or x.shape[-1:] != w.shape[-1:] or x.dtype is not w.dtype:
        raise RuntimeError(f"an input like {x} does not fit a weight like {w}; their last sizes and dtypes must match")
    columns = apply_view(PERMUTE, weight, (1, 0)) if w.ndim == 2 else weight
    if bias is None:
        return product(input, columns)
    if x.dtype.is_half and bias._layout.dtype is x.dtype:
        return cast(_biased(product(input, columns, UNROUNDED_MATMUL), cast(bias, x.dtype.compute)), x.dtype)
    return _biased(product(input, columns), bias)


def _biased(x: Tensor, bias: Tensor) -> Tensor:
    result = x + bias
    if bias._layout.dtype is not x._layout.dtype or result._layout.shape != x._layout.shape:
        raise RuntimeError(f"a bias like {bias._layout} does not fit a result like {x._layout}")
    return result


@op("nn.functional", widens=True)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k] for each output k."""
    (outputs, left, right), lead = require_rank("weight", weight, 3, 3).shape, input1._layout.shape[:-1]
    if (input1._layout.shape, input2._layout.shape) != ((*lead, left), (*lead, right)):
        raise RuntimeError(f"inputs {list(input1.shape)}, {list(input2.shape)} do not fit weight {list(weight.shape)}")
    halfway = product(input1, reshape(swap(weight, 0, 1), (left, outputs * right)))
    result = (reshape(halfway, (*lead, outputs, right)) * input2.unsqueeze(-2)).sum(-1)
    return result if bias is None else _biased(result, bias)
