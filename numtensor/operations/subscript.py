"""`x[index]` and `x[index] = value`. Basic indices take a view; tensors among them then gather or scatter."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.layout import Ints, broadcast_shapes
from numtensor.core.dispatch import apply_view
from numtensor.core.level import Level
from numtensor.core.overriding.diverting import has_failed_for_tensor_like, retry
from numtensor.core.state import is_staging, state, switched
from numtensor.core.tensor import Tensor
from numtensor.errors import BatchedValueError
from numtensor.history.aliasing import outermost_base
from numtensor.history.mutation import can_write_at, update, write, write_at
from numtensor.history.writes.checks import check_assignable
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import PLAIN_OPERANDS, as_operand
from numtensor.operations.creation import SEQUENCES, as_tensor, from_data, tensor
from numtensor.operations.declaring.declaration import op
from numtensor.operations.logic import fill_value
from numtensor.operations.searching import nonzero
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.indexing import gather, iota, scatter, wrapped_index
from numtensor.primitives.pointwise import where
from numtensor.primitives.transfer import on_device_of, to_device
from numtensor.primitives.views import SLICE, constant, expand, narrow, permute, reshape

ALL = (None, None, None)
_READY = (dtypes.int64, dtypes.bool)  # the dtypes that an index needs no conversion from
Indices = dict[int, Tensor]  # by dim of the view; a mask stands at the first of its dims


@lru_cache(maxsize=4096)
def _slicing(shape: Ints, parts: tuple[Any, ...]) -> tuple[tuple[Ints, tuple[Any, ...]], list[int]]:
    """The params of the view for ints, None, ... and (start, stop, step); and the view's dim for each part."""
    used = len(parts) - parts.count(None) - parts.count(...)
    if used > len(shape):
        raise IndexError(f"too many indices: {used} for a tensor of shape {list(shape)}")
    if parts.count(...) > 1:
        raise IndexError("an index can have only one ...")
    starts: list[int] = []
    dims: list[Any] = []
    places = []
    for given in parts if ... in parts else (*parts, ...):
        places.append(len(dims))
        for part in [ALL] * (len(shape) - used) if given is ... else [given]:
            dim = len(starts)
            if part is None:
                dims.append((1,))
            elif type(part) is int:
                if not -shape[dim] <= part < shape[dim]:
                    raise IndexError(f"index {part} is out of bounds for dim {dim} of size {shape[dim]}")
                starts.append(part % shape[dim])
            elif part[2] is not None and part[2] < 1:
                raise ValueError(f"a slice's step must be greater than zero, not {part[2]}; use flip to reverse")
            else:
                chosen = range(shape[dim])[slice(*part)]
                starts.append(chosen.start)
                dims.append((len(chosen), (dim, chosen.step if len(chosen) > 1 else 1)))
    return (tuple(starts), tuple(dims)), places


def _bounds(item: slice) -> tuple[Any, ...]:
    start, stop, step = item.start, item.stop, item.step
    if step is None and (start is None or type(start) is int) and (stop is None or type(stop) is int):
        return start, stop, None
    return tuple([None if each is None else as_int("a slice's bound", each) for each in (start, stop, step)])


def _index_tensor(item: Any, device: str) -> Tensor | int:
    if type(item) is Tensor and item._layout.dtype in _READY and item._layout.ndim and item._layout.device == device:
        return item
    if not isinstance(item, (Tensor, np.ndarray, list, tuple, range, bool, np.bool_)):
        if hasattr(item, "__index__"):
            return as_int("index", item)
        raise IndexError(f"only ints, slices, ..., None and int or bool tensors are indices, not {type(item).__name__}")
    index = item if isinstance(item, Tensor) else tensor(item, device="cpu")
    if not index._layout.dtype.is_exact and (index is item or index._layout.numel):
        raise IndexError(f"tensors used as indices must be int or bool, not {index._layout.dtype.name}; use .long()")
    if index._layout.dtype in (dtypes.bool, dtypes.uint8):
        return to_device(cast(index, dtypes.bool), device)
    if not index._layout.ndim and not is_staging():  # a traced body must fit any index
        try:
            return read(index, "indexing").item()
        except BatchedValueError:
            pass
    return to_device(cast(index, dtypes.int64), device)


def _parse(x: Tensor, index: Any) -> tuple[Tensor, Indices]:
    if type(index) is list and 0 < len(index) < 32 and any(map(_makes_a_tuple, index)):
        index = tuple(index)
    parts: list[Any] = []
    found = {}
    for item in index if isinstance(index, tuple) else (index,):
        if type(item) is slice:
            parts.append(_bounds(item))
        elif type(item) is int or item is None or item is ...:
            parts.append(item)
        elif isinstance(item := _index_tensor(item, x._layout.device), Tensor):
            found[len(parts)] = item
            parts += ([ALL] * item._layout.ndim or [None]) if item._layout.dtype is dtypes.bool else [ALL]
        else:
            parts.append(item)
    params, places = _slicing(x._layout.shape, tuple(parts))
    indices = {places[part]: item for part, item in found.items()}
    # A needless view would make the gradient of each read dense.
    view = x if found and parts.count(ALL) + parts.count(...) == len(parts) else apply_view(SLICE, x, params)
    for dim, item in indices.items():
        own = view._layout.shape[dim : dim + item._layout.ndim]
        if item._layout.dtype is dtypes.bool and item._layout.shape != own:
            raise IndexError(f"a mask of shape {list(item._layout.shape)} does not match the indexed dims {list(own)}")
    return view, indices


def _makes_a_tuple(item: Any) -> bool:
    """PyTorch reads a short list with such an item as it reads a tuple."""
    return item is None or item is ... or isinstance(item, (slice, list, tuple)) or getattr(item, "ndim", 0) > 0


@lru_cache(maxsize=1024)
def _arrangement(shape: Ints, indexed: Ints, index_shapes: tuple[Ints, ...]) -> tuple[Ints, int, Ints, Ints, Ints]:
    """For indices into these dims: their common shape, the dim at which it stands in the result, the order that takes
    the indexed dims there, and the sizes of the other dims before and after it."""
    try:
        index_shape = broadcast_shapes("index", index_shapes)
    except RuntimeError as error:
        raise IndexError(str(error)) from None
    # A 0-d index is a batched int. Like an int, it has no say in where the indexed dims go.
    others = [dim for dim in range(len(shape)) if dim not in indexed]
    before = {sum(other < dim for other in others) for dim, own in zip(indexed, index_shapes) if own}
    place = before.pop() if len(before) == 1 else 0
    sizes = tuple(shape[dim] for dim in others)
    return index_shape, place, (*others[:place], *indexed, *others[place:]), sizes[:place], sizes[place:]


class _Selection:
    """The elements of a view that index tensors choose."""

    def __init__(self, view: Tensor, indices: Indices) -> None:
        self.view = view
        self.by_dim: Indices = {}
        for dim, index in indices.items():
            if index._layout.dtype is dtypes.bool:
                self.by_dim.update(enumerate(nonzero(index, as_tuple=True), dim))
            else:
                self.by_dim[dim] = wrapped_index("index", index, view._layout.shape[dim])
        index_shapes = tuple([index._layout.shape for index in self.by_dim.values()])
        arrangement = _arrangement(view._layout.shape, tuple(self.by_dim), index_shapes)
        self.index_shape, self.dim, self.order, self.before, self.after = arrangement
        self.shape = self.before + self.index_shape + self.after

    def _merged(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` with the indexed dims as one, and an index along that dim."""
        linear, size = None, 1
        for dim, index in self.by_dim.items():
            linear = index if linear is None else linear * x._layout.shape[dim] + index
            size *= x._layout.shape[dim]
        assert linear is not None
        count = linear._layout.numel
        linear = reshape(linear, (count,) + (1,) * len(self.after))
        if self.before or self.after:
            linear = expand(linear, (*self.before, count, *self.after))
        ordered = x if self.order == tuple(range(len(self.order))) else permute(x, self.order)
        return reshape(ordered, (*self.before, size, *self.after)), linear

    def taken(self) -> Tensor:
        return reshape(gather(*self._merged(self.view), self.dim), self.shape)

    def _changed(self, x: Tensor, values: Tensor, combine: str) -> Tensor:
        merged, index = self._merged(x)
        result = scatter(merged, index, reshape(values, index._layout.shape), self.dim, combine)
        result = reshape(result, tuple([x._layout.shape[dim] for dim in self.order]))
        return permute(result, tuple(map(self.order.index, range(len(self.order)))))

    def _offsets(self) -> Tensor:
        layout = self.view._layout
        terms = [
            reshape(index * layout.strides[dim], index._layout.shape + (1,) * len(self.after))
            for dim, index in self.by_dim.items()
        ]
        others = [dim for dim in self.order if dim not in self.by_dim]
        for place, dim in enumerate(others):
            trailing = len(others) - place - 1 + len(self.index_shape) * (place < self.dim)
            steps = iota(layout.shape[dim], layout.device) * layout.strides[dim]
            terms.append(reshape(steps, (layout.shape[dim],) + (1,) * trailing))
        return sum(terms[1:], terms[0])

    def assign(self, name: str, value: Any, combine: str) -> None:
        view, count = self.view, math.prod(self.shape)
        if isinstance(value, Tensor):
            value = on_device_of(value, view._layout)
            values = expand(cast(_fitted(value, len(self.shape)), view._layout.dtype), self.shape)
        else:
            values = constant(dtypes.convert(name, value, view._layout.dtype), view._layout.resized(self.shape))
        if can_write_at(view, count, combine):
            write_at(name, view, reshape(self._offsets(), (count,)), reshape(values, (count,)), combine)
        else:
            check_assignable(name, view)
            write(name, view, self._changed(view, values, combine), is_temporary=True)


class SelectionLink:
    """The `core.hooks.ViewLink` for a selection by batched ints, which each sample alone would get as a view."""

    def __init__(self, selection: _Selection, result: Tensor, level: Level) -> None:
        self.selection = selection
        self.result = weakref.ref(result)
        self.level = level
        self.is_busy = False  # it must not answer its own writes
        result._alias_info = result._alias_info._replace(is_linked=True)
        level.aliasing.links.append(self)

    def handles(self) -> list[Tensor]:
        result = self.result()
        return [] if result is None else [result, self.selection.view, *self.selection.by_dim.values()]

    def continue_at(self, level: Level, handles: list[Tensor]) -> None:
        result, view, *indices = handles
        selection = copy.copy(self.selection)
        selection.view = view
        selection.by_dim = dict(zip(selection.by_dim, indices))
        SelectionLink(selection, result, level)

    def written(self, base: Tensor) -> None:
        result = self.result()
        if result is None and self in self.level.aliasing.links:
            self.level.aliasing.links.remove(self)
        if result is None or self.is_busy:
            return
        self.is_busy = True
        try:
            if base._storage is result._storage:
                with switched(grad_enabled=state.grad_enabled and outermost_base(base) is result):
                    self.selection.assign("index", result, "set")
            elif base._storage is self.selection.view._storage:
                with switched(grad_enabled=True):
                    write("index", result, self.selection.taken())
        finally:
            self.is_busy = False


def _linked(selection: _Selection, level: Level) -> Tensor:
    """The link has handles of its own, which the user cannot reshape in place or make leaves."""
    with switched(grad_enabled=True):
        selection.view = _whole(selection.view)
        own = result = clone(selection.taken())
    strides = [stride for dim, stride in enumerate(selection.view._layout.strides) if dim not in selection.by_dim]
    as_view = result._layout.restrided(selection.shape, strides)
    while own._layout.shape == selection.shape and not as_view.repeats_elements():
        own._layout, own = as_view, own._inner  # the strides decide whether `reshape` copies
    SelectionLink(selection, result, level)
    return _whole(result)


def _whole(x: Tensor) -> Tensor:
    return apply_view(SLICE, x, _slicing(x._layout.shape, ())[0])


def _fitted(value: Tensor, ndim: int) -> Tensor:
    """Without the leading dims of size 1 that the target lacks."""
    shape = value._layout.shape
    extra = len(shape) - ndim
    return reshape(value, shape[extra:]) if extra > 0 and set(shape[:extra]) == {1} else value


def _with_flat_mask(view: Tensor, indices: Indices) -> tuple[Tensor, Indices]:
    """For reading. If the only index is a mask, its dims become one, so that no coordinates are worked out."""
    (dim, mask), *others = indices.items()
    if others or mask._layout.dtype is not dtypes.bool or mask._layout.ndim < 2:
        return view, indices
    shape, count = view._layout.shape, mask._layout.numel
    return reshape(view, (*shape[:dim], count, *shape[dim + mask._layout.ndim :])), {dim: reshape(mask, (count,))}


def getitem(self: Tensor, index: Any) -> Tensor:
    if type(index) is slice:
        return apply_view(SLICE, self, _slicing(self._layout.shape, (_bounds(index),))[0])
    if type(index) is int and (shape := self._layout.shape) and -shape[0] <= index < shape[0]:
        return narrow(self, 0, index % shape[0], None)
    try:
        view, indices = _parse(self, index)
    except (IndexError, TypeError):
        if has_failed_for_tensor_like((self, index), {}):
            return retry(getitem, (self, index), {})
        raise
    if not indices:
        return view
    selection = _Selection(*_with_flat_mask(view, indices))
    if state.level is None or selection.index_shape:
        return selection.taken()
    return _linked(selection, state.level)


def _assign(name: str, target: Tensor, index: Any, value: Any, combine: str) -> None:
    if type(value) not in PLAIN_OPERANDS and isinstance(value, (*SEQUENCES, np.ndarray)):
        # As in NumPy, tensors in a sequence keep their shapes here, even those of one element.
        value = from_data(value, target._layout.dtype, target._layout.device, as_numbers=False)
    value = as_operand(value)
    view, indices = (getitem(target, index), {}) if type(index) is int else _parse(target, index)
    is_one_value = not isinstance(value, Tensor) or value._layout.numel == 1
    if not indices:
        value = _fitted(value, view._layout.ndim) if isinstance(value, Tensor) else value
        write(name, view, value if combine == "set" else view + value)
    elif is_one_value and combine == "set" and [each._layout.dtype for each in indices.values()] == [dtypes.bool]:
        ((dim, mask),) = indices.items()  # no count is needed, so the mask may be batched
        mask = reshape(mask, mask._layout.shape + (1,) * (view._layout.ndim - dim - mask._layout.ndim))
        fill = fill_value(reshape(value, ()) if isinstance(value, Tensor) else value, view)
        update(name, view, lambda x, mask, fill: where(mask, fill, x), mask, fill)
    else:
        _Selection(view, indices).assign(name, value, combine)


def setitem(self: Tensor, index: Any, value: Any) -> None:
    try:
        _assign("setitem", self, index, value, "set")
    except (IndexError, TypeError):
        if not has_failed_for_tensor_like((self, index, value), {}):
            raise
        retry(setitem, (self, index, value), {})


@op("numtensor", "Tensor")
def index_put_(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`. For duplicate indices the last value wins, or with `accumulate` all are added."""
    if not isinstance(indices, (list, tuple)):
        raise TypeError(f"indices must be a tuple of tensors, not a {type(indices).__name__}; write (index,)")
    index = tuple(slice(None) if each is None else each for each in indices)
    _assign("index_put_", input, index, as_tensor(values), "sum" if accumulate else "set")
    return input


@op("numtensor", "Tensor")
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(clone(input), indices, values, accumulate)
