"""Other views of the same memory. A write through one reaches all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numtensor.base import dtypes, layout
from numtensor.base.layout import Ints, Size, reshaped_strides
from numtensor.core.dispatch import apply_view
from numtensor.core.tensor import Tensor
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cpu.runtime.capacity import may_fit
from numtensor.operations.arguments.dims import Dims, as_int, as_ints, varargs, wrap_dim, wrap_dims
from numtensor.operations.arguments.tensors import as_tensors, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.declaring.in_place import Restride
from numtensor.operations.retyping import view_as_dtype
from numtensor.primitives import copies, views
from numtensor.primitives.views import EXPAND, PERMUTE, RESHAPE, SLICE


@lru_cache(maxsize=1024)
def _inferred(shape: Ints, numel: int) -> Ints:
    if not shape or min(shape) >= 0:
        return shape
    known = -math.prod(shape)
    if min(shape) < -1 or shape.count(-1) > 1 or not known or numel % known:
        raise RuntimeError(
            f"shape {list(shape)} is invalid for {numel} elements; one size may be -1 if the rest fix it"
        )
    return tuple([numel // known if size == -1 else size for size in shape])


@op("numtensor", "Tensor")
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements under another shape, where one size may be -1. It is a view if the strides allow one."""
    return apply_view(RESHAPE, input, _inferred(varargs("shape", sizes, shape), input._layout.numel))


@op("Tensor")
def view(self: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """Like `reshape`, but it always returns a view, and raises if the strides do not allow one.

    `view(dtype)` reads the same bytes as another dtype, and resizes the last dim to fit. Derivatives flow only between
    a complex dtype and that of its parts.
    """
    own = self._layout
    if dtype is not None or (sizes and type(sizes[0]) is dtypes.dtype):
        if len(sizes) != (dtype is None) or size is not None:
            raise TypeError("give either a shape or a dtype; call view twice to change both")
        return view_as_dtype(self, sizes[0] if sizes else dtype)
    shape = _inferred(varargs("size", sizes, size), own.numel)
    if not own.is_contiguous and math.prod(shape) == own.numel and reshaped_strides(own, shape) is None:
        raise RuntimeError(
            f"size {list(shape)} is not compatible with shape {list(own.shape)} and strides {list(own.strides)}; "
            "use reshape"
        )
    return apply_view(RESHAPE, self, shape)


@op("Tensor")
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape(other.shape)`"""
    return apply_view(RESHAPE, self, other._layout.shape)


@op("Tensor")
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view(other.shape)`"""
    return view(self, other._layout.shape)


@op("numtensor", "Tensor")
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`input` with the dims from `start_dim` to `end_dim` merged into one."""
    shape = input._layout.shape
    start, end = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape)) + 1
    if start >= end:
        raise RuntimeError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return views.reshape(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@op("numtensor", "Tensor")
def ravel(input: Tensor) -> Tensor:
    """All elements in one contiguous dim."""
    return apply_view(
        RESHAPE, input if input._layout.is_contiguous else copies.contiguous_copy(input), (input._layout.numel,)
    )


@op("numtensor", "Tensor")
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """`input` with one dim split into several of the given sizes."""
    shape = require_rank("input", input, 1)._layout.shape
    dim = wrap_dim(dim, len(shape))
    parts = _inferred(as_ints("sizes", sizes), shape[dim])
    if not parts or math.prod(parts) != shape[dim]:
        raise RuntimeError(f"sizes {list(parts)} do not multiply up to dim {dim} of shape {list(shape)}")
    return apply_view(RESHAPE, input, (*shape[:dim], *parts, *shape[dim + 1 :]))


@op("numtensor", "Tensor", in_place=Restride())
def squeeze(input: Tensor, dim: Dims = None, *dims: int) -> Tensor:
    """A view with all dims of size 1 removed, or only those of them that are in `dim`."""
    shape = input._layout.shape
    chosen = range(len(shape)) if dim is None else wrap_dims((dim, *dims), len(shape))
    return apply_view(RESHAPE, input, tuple([n for each, n in enumerate(shape) if n != 1 or each not in chosen]))


@op("numtensor", "Tensor", in_place=Restride())
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dim of size 1 at `dim`."""
    shape = input._layout.shape
    dim = wrap_dim(dim, len(shape) + 1)
    return apply_view(RESHAPE, input, shape[:dim] + (1,) + shape[dim:])


@op("numtensor", "Tensor")
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view with the dims in the given order."""
    given, ndim = varargs("dims", order, dims), input._layout.ndim
    if len(given) != ndim:
        raise RuntimeError(f"dims {list(given)} must name each dim of shape {list(input._layout.shape)}")
    return apply_view(PERMUTE, input, wrap_dims(given, ndim))


@op("numtensor", "Tensor", in_place=Restride(), aliases=["swapdims"])
def transpose(input: Tensor, dim0: int | tuple[int, ...] | list[int], dim1: int | None = None) -> Tensor:
    """A view with two dims swapped. Given one sequence of all dims, as in NumPy, it is `permute`."""
    if dim1 is None:
        if not isinstance(dim0, (tuple, list)):
            raise TypeError("expected two dims to swap, or a sequence of all dims in their new order")
        return permute(input, dim0)
    ndim = input._layout.ndim
    first, second = wrap_dim(dim0, ndim), wrap_dim(dim1, ndim)
    return views.swap(input, first, second) if ndim else apply_view(PERMUTE, input, ())


@op("numtensor", "Tensor", in_place=Restride())
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose` with NumPy's names."""
    return transpose(input, axis0, axis1)


@op("numtensor", "Tensor", in_place=Restride())
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and scalars stay as they are."""
    if input._layout.ndim == 2:
        return apply_view(PERMUTE, input, (1, 0))
    return T(require_rank("input", input, 0, 2))


def T(self: Tensor) -> Tensor:
    """A view with the order of all dims reversed."""
    return apply_view(PERMUTE, self, tuple(range(self._layout.ndim))[::-1])


def mT(self: Tensor) -> Tensor:
    """A view with the last two dims swapped."""
    return views.swap(require_rank("a stack of matrices", self, 2)) if self._layout.ndim else T(self)


@op("numtensor", "Tensor", aliases=["moveaxis"])
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the dims in `source` moved to `destination`. The other dims keep their order."""
    ndim = input._layout.ndim
    if len(as_ints("source", source)) != len(as_ints("destination", destination)):
        raise RuntimeError(f"source {source} and destination {destination} must name as many dims")
    placed = dict(zip(wrap_dims(destination, ndim), wrap_dims(source, ndim)))
    others = (dim for dim in range(ndim) if dim not in placed.values())
    return apply_view(PERMUTE, input, tuple([placed[dim] if dim in placed else next(others) for dim in range(ndim)]))


@op("Tensor")
def expand(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view that repeats dims of size 1, and new leading dims, without copying. -1 keeps a dim's size."""
    shape, own = varargs("size", sizes, size), self._layout.shape
    lead = len(shape) - len(own)
    if -1 in shape and lead >= 0:
        shape = shape[:lead] + tuple([old if new == -1 else new for old, new in zip(own, shape[lead:])])
    return apply_view(EXPAND, self, shape)


@op("Tensor")
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """`expand(other.shape)`"""
    return apply_view(EXPAND, self, other._layout.shape)


@op("numtensor", "Tensor")
def broadcast_to(input: Tensor, size: Any) -> Tensor:
    """`input.expand(size)`"""
    return expand(input, size)


@op("numtensor")
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that the given shapes broadcast to."""
    given = [as_ints("shape", shape) for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise ValueError(f"sizes must not be negative, but the shapes are {list(map(list, given))}")
    return Size(layout.broadcast_shapes("broadcast_shapes", given))


@op("numtensor")
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, expanded to their common broadcast shape."""
    shape = layout.broadcast_shapes("broadcast_tensors", [x._layout.shape for x in tensors])
    return tuple([apply_view(EXPAND, x, shape) for x in tensors])


@op("numtensor")
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids, one for each vector. `indexing="xy"` swaps the first two dims of "ij"."""
    axes = as_tensors(tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors)
    if indexing not in (None, "ij", "xy") or not axes:
        raise RuntimeError(f"needs at least one tensor, and indexing 'ij' or 'xy', not {indexing!r}")
    dims = [1, 0, *range(2, len(axes))] if indexing == "xy" and len(axes) > 1 else list(range(len(axes)))
    shape = tuple([require_rank("each tensor", axes[dim], 0, 1)._layout.numel for dim in dims])
    lines = [views.reshape(x, (shape[dim],) + (1,) * (len(shape) - dim - 1)) for x, dim in zip(axes, dims)]
    return tuple([apply_view(EXPAND, line, shape) for line in lines])


def _sliced_dim(x: Tensor, dim: Any) -> tuple[int, int]:
    shape = require_rank("input", x, 1)._layout.shape
    dim = wrap_dim(dim, len(shape))
    return dim, shape[dim]


@op("numtensor", "Tensor")
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of the `length` slices along `dim` that begin at `start`."""
    (dim, size), first, length = _sliced_dim(input, dim), as_int("start", start), as_int("length", length)
    if not -size <= first <= size:
        raise IndexError(f"start {first} is out of range for dim {dim} of size {size}")
    first += size * (first < 0)
    if not 0 <= length <= size - first:
        raise RuntimeError(f"start {first} and length {length} do not fit dim {dim} of size {size}")
    return views.narrow(input, dim, first, length)


@op("numtensor", "Tensor")
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at one index of `dim`, without that dim."""
    if not input._layout.ndim:
        raise IndexError("a 0-d tensor has no dim to select from; use item()")
    (dim, size), index = _sliced_dim(input, dim), as_int("index", index)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dim {dim} of size {size}")
    return views.narrow(input, dim, index % size, None)


def _piece_count(count: int) -> int:
    """Views take no memory for their values, but each takes some for itself."""
    if not may_fit(needed := count * Tensor.__basicsize__):
        raise OutOfMemoryError(f"cannot allocate {needed} bytes for {count} pieces; ask for fewer")
    return count


@op("numtensor", "Tensor")
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All slices along `dim`."""
    if not input._layout.ndim:
        raise IndexError("a 0-d tensor has no dim to unbind; use item()")
    dim, size = _sliced_dim(input, dim)
    return tuple([views.narrow(input, dim, index, None) for index in range(_piece_count(size))])


@op("numtensor")
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Split along `dim` into views of the listed sizes, or of one size, where the last may be shorter."""
    dim, size = _sliced_dim(tensor, dim)
    if isinstance(split_size_or_sections, (list, tuple)):
        lengths: Sequence[int] = as_ints("sections", list(split_size_or_sections))
        if sum(lengths) != size or min(lengths, default=0) < 0:
            raise RuntimeError(f"sections {list(lengths)} must be sizes that add up to {size}, the size of dim {dim}")
    else:
        step = as_int("split_size", split_size_or_sections)
        if step < 0 or (size and not step):
            raise RuntimeError(f"split_size must be positive, not {step}")
        _piece_count(size // (step or 1))
        lengths = [min(step, size - start) for start in range(0, size, step or 1)] or [0]
    starts = itertools.accumulate(lengths, initial=0)
    return tuple([views.narrow(tensor, dim, start, length) for start, length in zip(starts, lengths)])


@op("Tensor", name="split", aliases=["numtensor.unsafe_split", "Tensor.unsafe_split"])
def split_method(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`numtensor.split`"""
    return split(self, split_size, dim)


@op("numtensor", "Tensor", aliases=["unsafe_split_with_sizes"])
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into views of the listed sizes."""
    return split(input, list(as_ints("split_sizes", split_sizes)), dim)


@op("numtensor", "Tensor", aliases=["unsafe_chunk"])
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Split along `dim` into at most `chunks` views of equal size. The last may be shorter."""
    dim, size = _sliced_dim(input, dim)
    if as_int("chunks", chunks) < 1:
        raise RuntimeError(f"chunks must be positive, not {chunks}")
    return split(input, -(-size // chunks) if size else [0] * _piece_count(chunks), dim)


@op("numtensor", "Tensor")
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, *, indices: Any = None, sections: int | None = None
) -> tuple[Tensor, ...]:
    """Split along `dim` at the listed indices, or into exactly that many views, whose sizes differ by at most 1."""
    given = [each for each in (indices_or_sections, indices, sections) if each is not None]
    if len(given) != 1:
        raise TypeError("expected either the indices or the number of sections")
    (indices_or_sections,) = given
    dim, size = _sliced_dim(input, dim)
    if isinstance(indices_or_sections, (list, tuple)) or getattr(indices_or_sections, "ndim", 0) > 0:
        cuts = [None, *as_ints("indices", list(indices_or_sections)), None]
        ranges = [range(size)[start:stop] for start, stop in itertools.pairwise(cuts)]
        return tuple([views.narrow(input, dim, each.start, len(each)) for each in ranges])
    count = as_int("sections", indices_or_sections)
    if count < 1:
        raise RuntimeError(f"sections must be positive, not {count}")
    return split(input, [size // count + (index < size % count) for index in range(_piece_count(count))], dim)


@op("numtensor", "Tensor")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dims, as a new last dim. A positive `offset` lies above the main one."""
    shape, offset = input._layout.shape, as_int("offset", offset)
    rows, columns = wrap_dim(dim1, len(shape)), wrap_dim(dim2, len(shape))
    if rows == columns:
        raise RuntimeError(f"dim1 and dim2 must differ, but both are dim {rows}")
    starts = [0] * len(shape)
    starts[rows], starts[columns] = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - starts[rows], shape[columns] - starts[columns]), 0)
    others = [(size, (dim, 1)) for dim, size in enumerate(shape) if dim not in (rows, columns)]
    return apply_view(SLICE, input, (tuple(starts), (*others, (length, (rows, 1), (columns, 1)))))


@op("Tensor")
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """All windows of `size` along a dim, `step` apart. Each window is a new last dim."""
    shape, size, step = self._layout.shape, as_int("size", size), as_int("step", step)
    dim = wrap_dim(dimension, len(shape))
    length = shape[dim] if shape else 1
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"windows of size {size} and step {step} do not fit dim {dim} of shape {list(shape)}")
    if not shape:
        return apply_view(SLICE, self, ((), ((size,),)))
    dims = [(n, (each, 1)) for each, n in enumerate(shape)]
    dims[dim] = ((length - size) // step + 1, (dim, min(step, length)))
    return apply_view(SLICE, self, ((0,) * len(shape), (*dims, (size, (dim, 1)))))
