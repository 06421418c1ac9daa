"""Gathering and scattering along one dim."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from numtensor.base import dtypes
from numtensor.base.layout import Ints, broadcast_shapes
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.errors import BadIndexError
from numtensor.history.mutation import can_write_at, write, write_at
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int, wrap_dim
from numtensor.operations.arguments.scalars import as_scalar, is_constant
from numtensor.operations.arguments.tensors import at_least_1d, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.logic import fill_value, require_mask
from numtensor.operations.searching import flat_places
from numtensor.operations.views import broadcast_tensors
from numtensor.primitives import indexing
from numtensor.primitives.copies import cast, clone, contiguous_copy
from numtensor.primitives.indexing import CHECK_RANGE, positions, require, wrapped_index
from numtensor.primitives.pointwise import FLOOR_DIVIDE, where
from numtensor.primitives.reductions import ARGSORT, CUMSUM, RECURRENCE
from numtensor.primitives.shape import PAD, shift_along
from numtensor.primitives.transfer import on_device_of, to_device
from numtensor.primitives.views import constant, detach, expand, narrow, reshape, zeros
from numtensor.primitives.writes import OVERWRITE

P = ParamSpec("P")


def _as_index(index: Tensor) -> Tensor:
    if not index._layout.dtype.is_integer and index._layout.numel:
        raise RuntimeError(f"index must be an integer tensor, not {index._layout.dtype.name}; use .long()")
    return at_least_1d(cast(index, dtypes.int64))


def _corner(what: str, x: Tensor, shape: Ints, free_dim: int | None) -> Tensor:
    """The part of `x` that an index of `shape` covers."""
    own = x._layout.shape
    if len(own) != len(shape) or any(dim != free_dim and a < b for dim, (a, b) in enumerate(zip(own, shape))):
        raise RuntimeError(f"an index of shape {list(shape)} needs as many dims as {what} {list(own)}, and none longer")
    for dim, size in enumerate(shape):
        x = x if dim == free_dim or size == own[dim] else narrow(x, dim, 0, size)
    return x


@op("numtensor", "Tensor", out=True)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """The elements that `index` selects along `dim`. For dim 1, out[i][j] = input[i][index[i][j]]."""
    dim, places = wrap_dim(dim, input._layout.ndim), _as_index(index)
    if not places._layout.numel:
        return clone(reshape(narrow(reshape(input, (input._layout.numel,)), 0, 0, 0), index._layout.shape))
    source = _corner("input", at_least_1d(input), places._layout.shape, dim)
    return reshape(indexing.gather(source, places, dim), index._layout.shape)


def _along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A vector of indices, spread over the other dims of `x`."""
    if index._layout.ndim > 1:
        raise BadIndexError(f"index must be a vector, but has shape {list(index._layout.shape)}; flatten it")
    count, shape = index._layout.numel, at_least_1d(x)._layout.shape
    line = reshape(_as_index(index), (count,) + (1,) * (len(shape) - dim - 1))
    if not x._layout.numel:  # no kernel will read the indices
        wrapped_index("index", line, shape[dim])
    return expand(line, (*shape[:dim], count, *shape[dim + 1 :]))


@op("numtensor", "Tensor", out=True)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    dim = wrap_dim(dim, input._layout.ndim)
    result = indexing.gather(at_least_1d(input), _along(input, dim, index), dim)
    return result if input._layout.ndim else reshape(result, ())


@op("numtensor", "Tensor", out=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` that broadcasts the other dims and takes negative indices. With no `dim` it flattens both."""
    if dim is None:
        input, indices, dim = reshape(input, (input._layout.numel,)), reshape(indices, (indices._layout.numel,)), 0
    if input._layout.ndim != indices._layout.ndim:
        raise RuntimeError(f"input {list(input.shape)} and indices {list(indices.shape)} must have as many dims")
    dim, pair = wrap_dim(dim, input._layout.ndim), [at_least_1d(input), _as_index(indices)]
    pair[1] = wrapped_index("take_along_dim", pair[1], pair[0].shape[dim])
    rest = broadcast_shapes("take_along_dim", [x._layout.shape[:dim] + x._layout.shape[dim + 1 :] for x in pair])
    source, index = (expand(x, (*rest[:dim], x.shape[dim], *rest[dim:])) for x in pair)
    result = indexing.gather(source, index, dim)
    return result if input._layout.ndim else reshape(result, ())


@op("numtensor", "Tensor", out=True)
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements of the flattened tensor at `index`."""
    return reshape(take_along_dim(input, index), index._layout.shape)


@op("numtensor", "Tensor", out=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, as a vector. The two broadcast."""
    input, mask = broadcast_tensors(input, require_mask("mask", mask))
    return indexing.gather(reshape(input, (input._layout.numel,)), flat_places(mask), 0)


def _product(base: Tensor, index: Tensor, source: Tensor, dim: int) -> Tensor:
    """Running products over the sources in order of their index. It divides by nothing, so zeros are safe."""
    order = apply1(ARGSORT, index, (dim, False))
    index, source = indexing.gather(index, order, dim), indexing.gather(source, order, dim)
    goes_on = (index == shift_along(index, dim, 1, 0)) & (positions(index._layout, dim) > 0)
    running = apply2(RECURRENCE, where(goes_on, source, 0), where(goes_on, 0, source), dim)
    return base * indexing.scatter(constant(1, base._layout), index, running, dim)


def _reduced(x: Tensor, index: Tensor, source: Tensor, dim: int, reduce: str, include_self: bool) -> Tensor:
    dtype = x._layout.dtype
    if dtype.is_half and reduce not in ("set", "sum"):  # 16 bits would not even hold the counts
        return cast(_reduced(x.float(), index, source.float(), dim, reduce, include_self), dtype)

    def marked(base: Tensor, value: dtypes.Number, combine: str = "set") -> Tensor:
        return indexing.scatter(base, index, constant(value, index._layout.dense(base._layout.dtype)), dim, combine)

    identity = dtypes.limits(dtype)[reduce == "amin"] if reduce in ("amax", "amin") else int(reduce == "prod")
    base = x if include_self else marked(x, identity)
    if reduce in ("set", "sum"):
        return indexing.scatter(base, index, source, dim, reduce)
    if reduce == "mean":
        if dtype is dtypes.bool:
            raise RuntimeError("bools have no mean; convert with .float()")
        count = marked(constant(int(include_self), x._layout.dense(dtypes.int64)), 1, "sum").clamp(min=1)
        total = indexing.scatter(base, index, source, dim, "sum")
        return cast(FLOOR_DIVIDE(total, count), dtype) if dtype.is_exact else total / count
    values = indexing.scatter(detach(base), index, detach(source), dim, reduce)
    if not dtype.has_gradients:
        return values
    if reduce == "prod":
        return apply(OVERWRITE, _product(base, index, source, dim), values, params=False)
    own_hits, hits = (
        (base == values) | (base != base),
        (source == indexing.gather(values, index, dim)) | (source != source),
    )
    own_hits = own_hits if include_self else marked(own_hits, False)
    count = indexing.scatter(cast(own_hits, dtype), index, cast(hits, dtype), dim, "sum")
    shared = indexing.scatter(where(own_hits, base, 0), index, where(hits, source, 0), dim, "sum") / count
    return apply(OVERWRITE, shared, values, params=False)


class _Scattering:
    """The checked arguments of a scatter."""

    def __init__(
        self, input: Tensor, dim: int, index: Tensor, src: Any, reduce: str, include_self: bool = True
    ) -> None:
        x, self.index, dtype = at_least_1d(input), _as_index(index), input._layout.dtype
        self.input, self.dim, self.reduce, self.include_self = input, wrap_dim(dim, input.ndim), reduce, include_self
        if not isinstance(src, Tensor):
            src = constant(dtypes.convert("value", src, dtype), self.index._layout.dense(dtype))
        if src._layout.dtype is not dtype:
            raise RuntimeError(f"input is {dtype.name} and the source {src._layout.dtype.name}; convert one")
        if self.index._layout.numel:
            self.part = _corner("input", x, self.index._layout.shape, self.dim)
            self.source = _corner("src", at_least_1d(src), self.index._layout.shape, None)
        else:
            self.source = narrow(at_least_1d(src), 0, 0, 0)

    def result(self) -> Tensor:
        if not self.index._layout.numel:  # taking away a sum of nothing keeps the source in the graph
            return self.input - self.source.sum() if self.input._layout.dtype.has_gradients else clone(self.input)
        result = _reduced(self.part, self.index, self.source, self.dim, self.reduce, self.include_self)
        if self.part._layout.numel != self.input._layout.numel:
            changed, result = result, clone(self.input)
            write("scatter", _corner("input", result, self.index._layout.shape, self.dim), changed)
        return reshape(result, self.input._layout.shape)

    def write_few(self, name: str) -> bool:
        """Write into the input at a cost that is free of its size, if that is possible and pays."""
        target, index = self.input._layout, self.index._layout
        is_linear = self.reduce in ("set", "sum") and self.include_self
        is_few = 0 < 8 * index.numel < target.numel
        if not (is_linear and is_few and can_write_at(self.input, index.numel, self.reduce)):
            return False
        size = target.shape[self.dim]
        message = f"{name}: index {{}} is out of bounds for a dim of size {size}"
        offsets = apply1(CHECK_RANGE, self.index, (0, size, BadIndexError, message)) * target.strides[self.dim]
        for dim in set(range(index.ndim)) - {self.dim}:
            offsets = offsets + positions(index, dim) * target.strides[dim]
        write_at(name, self.input, reshape(offsets, (index.numel,)), reshape(self.source, (index.numel,)), self.reduce)
        return True


def _scatters(describe: Callable[P, _Scattering]) -> Callable[P, Tensor]:
    """The op that `describe` checks the arguments of. Its in-place form finds that in `scattering`."""
    describe.__annotations__["return"] = "Tensor"

    @functools.wraps(describe)
    def function(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        return describe(*args, **kwargs).result()

    vars(function)["scattering"] = describe
    return function


@op("numtensor", "Tensor", out=True, in_place=True)
@_scatters
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None,
    reduce: str | None = None,
) -> _Scattering:  # fmt: skip
    """A copy with `src` written at the positions in `index` along `dim`. For duplicate indices the last value wins."""
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"reduce must be None, 'add' or 'multiply', not {reduce!r}; see scatter_reduce")
    source = value if src is None else src
    if not isinstance(source, Tensor):
        source = fill_value(source, input)
    elif not source._layout.ndim:  # it stands for a number
        source = expand(cast(to_device(source, input._layout.device), input._layout.dtype), index._layout.shape)
    return _Scattering(input, dim, index, source, {None: "set", "add": "sum", "multiply": "prod"}[reduce])


@op("numtensor", "Tensor", out=True, in_place=True)
@_scatters
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> _Scattering:
    """A copy with `src` added at the positions in `index` along `dim`."""
    return _Scattering(input, dim, index, src, "sum")


@op("numtensor", "Tensor", out=True, in_place=True)
@_scatters
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> _Scattering:
    """`scatter` that combines the values for each position by "sum", "prod", "mean", "amax" or "amin"."""
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise RuntimeError(f"reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not {reduce!r}")
    return _Scattering(input, dim, index, src, reduce, bool(include_self))


def _slices(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> _Scattering:
    dim = wrap_dim(dim, input._layout.ndim)
    places, source = _along(input, dim, index), at_least_1d(source)
    if source._layout.shape != places._layout.shape:
        raise RuntimeError(f"source must have shape {list(places.shape)} for this index, not {list(source.shape)}")
    return _Scattering(input, dim, places, source, reduce, include_self)


@op("numtensor", "Tensor", out=True, in_place=True)
@_scatters
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> _Scattering:
    """A copy with the slices of `alpha * source` added along `dim`, at the positions in `index`."""
    if not is_constant(alpha, 1):
        source = source * fill_value(as_scalar("alpha", alpha, source), source)
    return _slices(input, dim, index, source, "sum")


@op("numtensor", "Tensor", out=True, in_place=True)
@_scatters
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> _Scattering:
    """A copy in which the slices along `dim` at the positions in `index` are replaced by those of `source`."""
    return _slices(input, dim, index, source, "set")


@op("numtensor", "Tensor", out=True, in_place=True)
@_scatters
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> _Scattering:
    """`index_add` that combines the slices for each position by "prod", "mean", "amax" or "amin"."""
    if reduce not in ("prod", "mean", "amax", "amin"):
        raise RuntimeError(f"reduce must be 'prod', 'mean', 'amax' or 'amin', not {reduce!r}; index_add sums")
    return _slices(input, dim, index, source, reduce, bool(include_self))


@op("numtensor", "Tensor", in_place=True)
@_scatters
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> _Scattering:
    """A copy in which the slices along `dim` at the positions in `index` are filled with `value`."""
    dim, fill = wrap_dim(dim, input._layout.ndim), fill_value(value, input)
    places = _along(input, dim, wrapped_index("index_fill", _as_index(index), at_least_1d(input).shape[dim]))
    return _Scattering(
        input, dim, places, expand(fill, places._layout.shape) if isinstance(fill, Tensor) else fill, "set"
    )


class _FlatScattering(_Scattering):
    """A scatter into the flattened tensor."""

    def __init__(self, input: Tensor, index: Tensor, source: Tensor, reduce: str) -> None:
        self.original = input._layout
        super().__init__(reshape(input, (input._layout.numel,)), 0, index, source, reduce)

    def result(self) -> Tensor:
        return reshape(super().result(), self.original.shape)

    def write_few(self, name: str) -> bool:
        return self.original.is_contiguous and super().write_few(name)  # or else flattening may have made a copy


@op("numtensor", "Tensor", in_place=True)
@_scatters
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> _Scattering:
    """A copy with `source` written, or added, at `index` in the flattened tensor. It is the counterpart of `take`."""
    count = index._layout.numel
    if source._layout.numel != count:
        raise BadIndexError(f"index has {count} elements, and source {source._layout.numel}")
    places = wrapped_index("put", reshape(_as_index(index), (count,)), input._layout.numel)
    return _FlatScattering(input, places, reshape(source, (count,)), "sum" if accumulate else "set")


@op("numtensor", "Tensor", in_place=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where `mask` holds take the elements of `source`, in row-major order."""
    if source._layout.dtype is not input._layout.dtype:
        raise RuntimeError(
            f"input is {input._layout.dtype.name} and the source {source._layout.dtype.name}; convert one"
        )
    input, mask = broadcast_tensors(input, require_mask("mask", mask))
    size = mask._layout.numel
    taken = apply1(CUMSUM, reshape(cast(mask, dtypes.int64), (size,)), 0)  # how many so far
    available = min(source._layout.numel, size)
    if available < size:
        require(taken[-1] <= available, f"masked_scatter: the mask selects more than the source's {available} elements")
    values = narrow(reshape(source, (source._layout.numel,)), 0, 0, available)
    values = apply2(PAD, values, 0, (((1, 0),), "constant"))  # so that the counts are places in it
    return where(mask, reshape(indexing.gather(values, taken, 0), mask._layout.shape), input)


@op("numtensor", "Tensor")
def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along `dim`, or each element, repeated in its place. `output_size` lets `repeats` be batched."""
    output_size = None if output_size is None else as_int("output_size", output_size)
    if repeats is None:
        places = indexing.iota(input._layout.numel, input._layout.device)
        return cast(repeat_interleave(places, input, output_size=output_size), input._layout.dtype)
    x = reshape(input, (input._layout.numel,)) if dim is None else at_least_1d(input)
    shape = x._layout.shape
    dim = wrap_dim(dim or 0, len(shape))
    if not isinstance(repeats, Tensor):
        if (times := as_int("repeats", repeats)) < 0 or output_size not in (None, shape[dim] * times):
            raise RuntimeError(f"repeats {times} must not be negative, and must agree with output_size {output_size}")
        before, after = shape[: dim + 1], shape[dim + 1 :]
        copies = contiguous_copy(expand(reshape(x, (*before, 1, *after)), (*before, times, *after)))
        return reshape(copies, (*shape[:dim], shape[dim] * times, *after))
    counts = expand(_as_index(on_device_of(require_rank("repeats", repeats, 0, 1), x._layout)), (shape[dim],))
    require(counts >= 0, "repeat_interleave: repeats must not be negative")
    if output_size is None:
        output_size = read(counts.sum(), "the result's size", "pass output_size").item()
    else:
        adds_up = output_size >= 0 and counts.sum() == output_size
        require(adds_up, f"repeat_interleave: repeats do not add up to output_size {output_size}")
    return index_select(x, dim, repeated_positions(counts, output_size))


def repeated_positions(counts: Tensor, total: int) -> Tensor:
    """Each position of a vector, as often as it says. The counts are not negative, and add up to `total`."""
    ends = apply1(CUMSUM, counts, 0)
    steps = indexing.scatter(zeros(ends._layout.resized([total + 1])), ends, constant(1, ends._layout), 0, "sum")
    return apply1(CUMSUM, narrow(steps, 0, 0, total), 0)
