"""Reductions of runs of neighbouring elements, as for the graphs or the ragged rows of a batch."""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.padding import constant_pad_nd
from numtensor.operations.searching import searchsorted
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import iota, require

# For each reduction, its name in `scatter_reduce` and its value for no elements.
_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


def _edges(data: Tensor, lengths: Tensor | None, offsets: Tensor | None, dim: int, unsafe: bool) -> Tensor:
    """Where each segment starts, and then where the last one ends."""
    given = offsets if lengths is None else lengths
    if given is None or (lengths is not None and offsets is not None):
        raise RuntimeError("give either lengths or offsets")
    shape, size = given._layout.shape, data._layout.shape[dim]
    if not given._layout.dtype.is_integer or len(shape) != dim + 1 or shape[:-1] != data._layout.shape[:dim]:
        wanted = [*data._layout.shape[:dim], "segments"]
        raise RuntimeError(f"lengths or offsets must be integers of shape {wanted}, not {given._layout}")
    edges = cast(given, dtypes.int64)
    if lengths is not None:
        edges = constant_pad_nd(edges.cumsum(-1), (1, 0))
        require(unsafe or edges[..., -1] == size, f"segment_reduce: the lengths must add up to {size}")
    elif not shape[-1]:
        raise RuntimeError("offsets must hold at least the start of the first segment")
    require(edges.diff() >= 0, "segment_reduce: a segment has a negative length")
    require((edges >= 0) & (edges <= size), f"segment_reduce: the segments must lie within the {size} elements")
    return edges


@op("numtensor")
def segment_reduce(
    data: Tensor, reduce: str, *, lengths: Tensor | None = None, offsets: Tensor | None = None, dim: int = 0,
    unsafe: bool = False, initial: float | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "mean", "prod", "max" or "min" of each run of elements along `dim`, or `axis`.

    `lengths` gives the runs' lengths, which must cover the dim unless `unsafe` is set. Or `offsets` gives their starts
    and the last one's end. Each reduction starts from `initial`.

    >>> import numtensor as torch
    >>> torch.segment_reduce(torch.arange(5.0), "sum", lengths=torch.tensor([2, 0, 3]))
    tensor([1., 0., 9.])
    """
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"reduce must be one of {list(_REDUCTIONS)}, not {reduce!r}")
    combine, neutral = _REDUCTIONS[reduce]
    layout = require_floats(require_rank("data", data, 1))._layout
    dim = wrap_dim(dim, layout.ndim)
    edges = _edges(data, lengths, offsets, dim, unsafe)
    count = edges._layout.shape[-1] - 1
    spread = (..., *(None,) * (layout.ndim - dim - 1))
    # Elements before the first segment go to slot 0, and those after the last to a slot of their own.
    places = iota(layout.shape[dim], layout.device).expand(layout.shape[: dim + 1])
    slots = searchsorted(edges, places, right=True)[spread].expand(layout.shape)
    start = neutral if initial is None else as_number("initial", initial)
    starts = data.new_full((*layout.shape[:dim], count + 2, *layout.shape[dim + 1 :]), start)
    result = starts.scatter_reduce(dim, slots, data, combine).narrow(dim, 1, count).contiguous()
    return result / edges.diff().clamp_min(0 if initial is None else 1)[spread] if reduce == "mean" else result
