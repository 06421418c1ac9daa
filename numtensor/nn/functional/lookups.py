"""Tables of vectors, and one-hot codes."""

from __future__ import annotations

import math
import warnings

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.frames import users_stacklevel
from numtensor.core.tensor import Tensor
from numtensor.errors import BadIndexError
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.padding import pad
from numtensor.operations.searching import searchsorted
from numtensor.operations.statistics import vector_norm
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import CHECK_RANGE, gather, iota, require, scatter
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import detach, expand, reshape, zeros

BAG_MODES = ("sum", "mean", "max")


def _labels(x: Tensor, count: int, error: type[Exception], message: str) -> Tensor:
    if not x._layout.dtype.is_integer:
        raise RuntimeError(f"takes integers, not {x._layout.dtype.name}; convert with .long()")
    return apply1(CHECK_RANGE, cast(x, dtypes.int64), (0, count, error, message))


def _tally(index: Tensor, count: int) -> Tensor:
    """How often each of `count` places occurs in a column of indices."""
    return scatter(zeros(index._layout.resized((count, 1))), index, index.new_ones(index._layout.shape), 0, "sum")


def _shorten_rows(table: Tensor, places: Tensor, max_norm: float, norm_type: float) -> None:
    rows = gather(require_floats(table), places, 0)
    wide = cast(rows, rows._layout.dtype.compute)
    lengths = vector_norm(wide, norm_type, 1, True)
    shortened = where(lengths > max_norm, wide * (max_norm / (lengths + 1e-7)), wide)
    table.scatter_(0, places, cast(shortened, rows._layout.dtype))


@op("nn.functional")
def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Tensor:  # fmt: skip
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient. Gradients are always dense.

    Those of the rows that are longer than `max_norm` are first shortened, in `weight` itself. `scale_grad_by_freq`
    divides a row's gradient by the number of times that it is named.
    """
    count, width = require_rank("weight", weight, 2, 2)._layout.shape
    if sparse:
        raise NotImplementedError("there are no sparse gradients; leave out sparse=True, and use a dense optimiser")
    if padding_idx is not None and not -count <= as_int("padding_idx", padding_idx) < count:
        raise IndexError(f"padding_idx {padding_idx} is out of bounds for {count} rows")
    index = _labels(input, count, BadIndexError, f"embedding: index {{}} is out of bounds for {count} rows")
    index = reshape(index, (index._layout.numel, 1))
    places = expand(index, (index._layout.numel, width))
    if max_norm is not None:
        _shorten_rows(detach(weight), places, as_number("max_norm", max_norm), as_number("norm_type", norm_type))
    rows = gather(weight, places, 0)
    if scale_grad_by_freq and rows._layout.dtype.has_gradients:
        nothing = where(rows.isfinite(), rows - detach(rows), 0)  # but it carries the derivative
        rows = detach(rows) + nothing / gather(_tally(index, count), index, 0)
    if padding_idx is not None:
        rows = where(index == padding_idx % count, detach(rows), rows)
    return reshape(rows, (*input._layout.shape, width))


def _bags_of(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. An index that is in none gets that number."""
    layout = input._layout
    places = iota(layout.numel, layout.device)
    if layout.ndim == 2 and offsets is None:
        return places // max(layout.shape[1], 1), layout.shape[0]
    if layout.ndim != 1 or offsets is None or offsets._layout.ndim != 1:
        raise ValueError(
            f"takes a matrix of indices without offsets, or a vector with a vector of offsets; the input has shape "
            f"{list(layout.shape)}, and offsets {None if offsets is None else list(offsets.shape)}"
        )
    if not offsets._layout.dtype.is_integer or len(offsets) < include_last_offset:
        raise RuntimeError(f"offsets must hold integers, at least one with include_last_offset, not {offsets._layout}")
    starts = cast(offsets, dtypes.int64)
    is_in_order = (pad(starts, (0, 1), value=layout.numel)[1:] >= starts) & (starts[:1] == 0)
    require(is_in_order, f"embedding_bag: offsets must rise from 0 to at most {layout.numel}, the number of indices")
    return (searchsorted(starts, places, right=True) - 1).clamp_min(0), len(starts) - bool(include_last_offset)


def _bag_maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Of equal maxima the first gets the gradient. An empty bag takes a row of zeros that is put after the others."""
    total, width = rows._layout.shape
    values = detach(rows)
    maxima = scatter(values.new_full((count, width), -math.inf), bags, values, 0, "amax")
    is_maximum = (values == gather(maxima, bags, 0)) | values.isnan()
    candidates = where(is_maximum, reshape(iota(total, rows._layout.device), (total, 1)), total)
    firsts = scatter(candidates.new_full((count, width), total), bags, candidates, 0, "amin")
    return gather(pad(rows, (0, 0, 0, 1)), firsts, 0)


@op("nn.functional")
def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None, norm_type: float = 2,
    scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False,
    per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "mean" or "max" of the embeddings in each bag. An empty bag gives zeros.

    A bag is a row of a matrix `input`, or the part of a vector that starts at one of `offsets`. `padding_idx` counts
    in none. With `include_last_offset`, the last offset is the end of the last bag.
    """
    if input._layout.dtype.is_real_float and weight._layout.dtype is dtypes.int64:  # PyTorch takes this order too
        warnings.warn("embedding_bag takes the indices first, and then the weight", stacklevel=users_stacklevel())
        input, weight = weight, input
    if mode not in BAG_MODES:
        raise ValueError(f"mode must be one of {list(BAG_MODES)}, not {mode!r}")
    if per_sample_weights is not None and per_sample_weights._layout.shape != input._layout.shape:
        raise ValueError(f"per_sample_weights must have the input's shape {list(input.shape)}")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights needs the mode 'sum', not {mode!r}")
    bags, count = _bags_of(input, offsets, include_last_offset)
    index = reshape(input, (input._layout.numel,))
    rows = embedding(index, require_floats(weight), padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = cast(rows, rows._layout.dtype.compute)
    if padding_idx is not None:
        bags = where(index == padding_idx % len(weight), count, bags)
    if per_sample_weights is not None:
        rows = rows * reshape(cast(require_floats(per_sample_weights), rows._layout.dtype), (len(index), 1))

    # One more bag takes the rows that are in none, and is then dropped.
    bags = reshape(bags, (len(index), 1))
    spread = expand(bags, rows._layout.shape)
    if mode == "max":
        results = _bag_maxima(rows, spread, count + 1)
    else:
        results = scatter(zeros(rows._layout.resized((count + 1, rows._layout.shape[1]))), spread, rows, 0, "sum")
    if mode == "mean":
        results = results / _tally(bags, count + 1).clamp_min(1)
    return cast(results[:count], weight._layout.dtype)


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
