"""Affine maps and tables of vectors."""

from __future__ import annotations

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1, apply_view
from numtensor.core.tensor import Tensor
from numtensor.errors import BadIndexError
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.products import product
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import CHECK_RANGE, gather, iota
from numtensor.primitives.linalg import UNROUNDED_MATMUL
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import PERMUTE, detach, expand, reshape, swap


@op("nn.functional")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias"""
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


def _labels(x: Tensor, count: int, error: type[Exception], message: str) -> Tensor:
    if not x._layout.dtype.is_integer:
        raise RuntimeError(f"takes integers, not {x._layout.dtype.name}; convert with .long()")
    return apply1(CHECK_RANGE, cast(x, dtypes.int64), (0, count, error, message))


@op("nn.functional")
def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Tensor:  # fmt: skip
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient. Gradients are always dense."""
    count, width = require_rank("weight", weight, 2, 2)._layout.shape
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise NotImplementedError("max_norm, scale_grad_by_freq and sparse are not supported; leave them out")
    if padding_idx is not None and not -count <= as_int("padding_idx", padding_idx) < count:
        raise IndexError(f"padding_idx {padding_idx} is out of bounds for {count} rows")
    index = _labels(input, count, BadIndexError, f"embedding: index {{}} is out of bounds for {count} rows")
    index = reshape(index, (index._layout.numel, 1))
    rows = gather(weight, expand(index, (index._layout.numel, width)), 0)
    if padding_idx is not None:
        rows = where(index == padding_idx % count, detach(rows), rows)
    return reshape(rows, (*input._layout.shape, width))


@op("nn.functional")
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dim that is 1 at each label and 0 elsewhere. By default the largest label sets its size."""
    if (num_classes := as_int("num_classes", num_classes)) == -1:
        if not input._layout.numel:
            raise RuntimeError("an empty tensor does not tell the number of classes; pass num_classes")
        num_classes = max(int(read(input.amax(), "one_hot", "pass num_classes")) + 1, 1)
    if num_classes < 1:
        raise RuntimeError(f"num_classes must be positive, not {num_classes}")
    input._layout.resized((num_classes,))  # refuses a size that overflows
    labels = _labels(input, num_classes, RuntimeError, f"one_hot: label {{}} lies outside [0, {num_classes})")
    return cast(labels.unsqueeze(-1) == iota(num_classes, input._layout.device), dtypes.int64)
