"""Keeps the handles that share memory in step after a write.

Eagerly the memory itself is shared, and only a view's history can fall behind its base's. Inside a transform
a write gives the base a new value out of place. Its views are then taken again when they are next read, and
other bases over the same memory (detached aliases, overlapping inputs) replay a log of the writes. A tensor
from outside that was written to is read through a proxy until the transform ends.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, current, make_base
from numtensor.core.level import Level
from numtensor.core.overlap import overlap
from numtensor.core.state import state, switched
from numtensor.core.tape import Node, retaining
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.primitives.views import OVERWRITE, WINDOW, Region, clone, detach, put, window, zeros


class Write(NamedTuple):
    time: int
    address: int
    layout: Layout
    batch_stride: int | None
    family: weakref.ref[Tensor]  # of the base that was written to, which holds the log
    recorded: bool  # it is part of that family's history
    value: Tensor


def region_of(view: Tensor, base: Tensor) -> Region | None:
    """Where a view lies in its base, or None if `base.data = ...` has since parted them."""
    outer, inner = base._layout, view._layout
    if view._storage is not base._storage or outer.dtype is not inner.dtype:
        return None
    frame, offset = outer.dense(), (view._address - base._address) // inner.dtype.itemsize
    if not inner.numel:
        return Region(frame, inner, 0)
    if frame is not outer:

        def in_frame(position: int) -> int:
            total = 0
            for dim in outer.order:
                if outer.shape[dim] > 1 and outer.strides[dim]:
                    index, position = divmod(position, outer.strides[dim])
                    total += index * frame.strides[dim]
            return total

        steps = zip(inner.shape, inner.strides)
        inner = inner.restrided(
            inner.shape, [in_frame(offset + by) - in_frame(offset) if n > 1 else 0 for n, by in steps]
        )
        offset = in_frame(offset)
    inside = offset >= 0 and offset + inner.span <= frame.numel and min(inner.strides, default=0) >= 0
    return Region(frame, inner, offset) if inside else None


def locate(tensor: Tensor) -> tuple[Tensor, Region]:
    """The up-to-date base of a tensor, and the tensor's place in it."""
    if tensor._base is not None:
        base = current(tensor._base)
        if (region := region_of(tensor, base)) is not None:
            return base, region
        make_base(tensor)
    frame = tensor._layout.dense()
    return tensor, Region(frame, frame, 0)


def outermost_base(base: Tensor) -> Tensor:
    """The outermost base that `base` stands for."""
    while base._source is not None:
        base = base._source if base._source._base is None else base._source._base
    return base


def has_derivatives(tensor: Tensor, even_unrecorded: bool = False) -> bool:
    """Whether, at any level, a derivative would flow through an op on this tensor."""
    tensor = current(tensor)
    while tensor._node is None or not (state.grad_enabled or even_unrecorded):
        if tensor._level is None or tensor._tangent is not None:
            return tensor._level is not None
        tensor = tensor._inner
    return True


def proxy(level: Level, outside: Tensor) -> Tensor:
    """The tensor of `level` that stands for one from outside. It starts out stale."""
    if id(outside) not in level.proxies:
        tensor = level.stand_in(outside)
        tensor._synced_at = 0
        if outside._base is not None:
            tensor._base, tensor._base_node = outside._base, outside._base_node
        level.proxies[id(outside)] = outside, tensor
    return level.proxies[id(outside)][1]


def rebind(tensor: Tensor, value: Tensor) -> None:
    tensor._inner, tensor._tangent = value._inner, value._tangent


def _current(tensor: Tensor, level: Level | None) -> Tensor:
    home = tensor._level
    if home is not level:
        if home is not None and (level is None or home not in level.chain):
            return current(_outside_its_level(tensor, home))
        assert level is not None
        state.level = level.parent
        try:
            tensor = current(tensor)
        finally:
            state.level = level
        if id(tensor._storage) not in level.logs:
            return tensor
        tensor = proxy(level, tensor)
    since, version = tensor._synced_at, tensor._storage.version
    if since < version:
        tensor._synced_at = version
        try:
            if tensor._base is not None:
                _follow_base(tensor, level)
            elif level is not None:
                _replay_writes(tensor, level, since)
        except BaseException:
            tensor._synced_at = since
            raise
    return tensor


Tensor._current = _current  # type: ignore[method-assign, assignment]


def _follow_base(view: Tensor, level: Level | None) -> None:
    assert view._base is not None
    if level is None and (view._base_node is TAKEN_UNDER_NO_GRAD or view._base_node is view._base._node):
        return
    base, region = locate(view)
    if base is view:
        return
    history = view._base_node is not TAKEN_UNDER_NO_GRAD and view._base_node is not base._node
    if level is not None:
        with switched(grad_enabled=view._base_node is not TAKEN_UNDER_NO_GRAD):
            fresh = window(base, region)
        rebind(view, fresh)
        node = fresh._node
    else:
        node = base._node and Node(WINDOW.plan((region, region.frame)), (base._node,), view._layout)
    if history:
        set_history(view, node)
        view._base_node = base._node


def set_history(tensor: Tensor, node: Node | None) -> None:
    """Give a tensor that was written to its new node. `retain_grad` moves along; hooks stay with the old value."""
    old = tensor._node
    if node and old and old.plan and old.edges and old.tensor and old.tensor() is tensor and tensor._source is None:
        node.tensor, old.tensor = old.tensor, None
        if old in retaining:
            retaining.add(node)
    tensor._node = node


def _replay_writes(base: Tensor, level: Level, since: int) -> None:
    storage = base._storage
    log = storage.writes if storage.level is level else level.logs.get(id(storage))
    missed = []
    for write in reversed((log or {}).values()):
        if write.time <= since:
            break
        missed.append(write)
    for write in reversed(missed):
        if not _reaches(write, base, level):
            continue
        is_kin = write.family() is outermost_base(base)
        if is_kin and write.recorded:
            if base._layout.repeats_elements():
                raise RuntimeError(f"{level.name}: an expanded input was changed through another tensor; clone it")
            with switched(grad_enabled=True):
                value = _after(write, base)
            rebind(base, value)
            base._node = value._node
        else:
            with switched(grad_enabled=False):
                value = _after(write, base)
            keep_history(base, value, new_tangent=is_kin)


def keep_history(base: Tensor, value: Tensor, new_tangent: bool) -> None:
    """Give `base` new values behind the back of every tape, as a write under no_grad or through `detach` does."""
    if base._node is not None or not new_tangent:
        with switched(grad_enabled=True):
            value = apply(OVERWRITE, base, value, params=new_tangent)
    rebind(base, value)


def _after(write: Write, base: Tensor) -> Tensor:
    """The values of `base` after a write that may reach beyond it, by way of one flat buffer that holds both."""
    parts = [(base._address, base._layout, base), (write.address, write.layout, write.value)]
    size = base._layout.dtype.itemsize
    start = min(address for address, _, _ in parts)
    frame = base._layout.resized([max((address - start) // size + layout.span for address, layout, _ in parts)])
    regions = [Region(frame, layout, (address - start) // size) for address, layout, _ in parts]
    return clone(window(put(put(zeros(frame), base, regions[0]), write.value, regions[1]), regions[0]))


def batch_stride(base: Tensor) -> int | None:
    cover = base if base._cover is None else base._cover
    return cover._batch_stride if cover._level is base._level else None


def _reaches(write: Write, base: Tensor, level: Any) -> bool:
    """Whether a write changes `base`. Under vmap each sample may see only its own writes."""
    mine, theirs = batch_stride(base), write.batch_stride

    def samples(address: int, layout: Layout, stride: int | None, skip: int = 0) -> tuple[int, Layout]:
        if stride is None:
            return address, layout
        several = layout.restrided((max(level.size - skip, 0), *layout.shape), (stride, *layout.strides))
        return address + skip * stride * layout.dtype.itemsize, several

    own, written = (base._address, base._layout), (write.address, write.layout)
    if not overlap(*samples(*own, mine), *samples(*written, theirs)):
        return False
    if write.layout.dtype is not base._layout.dtype:
        raise RuntimeError(f"{level.name}: a tensor was changed through an alias of another dtype; clone one of them")
    if mine != theirs or (
        mine is not None and (overlap(*own, *samples(*written, mine, 1)) or overlap(*written, *samples(*own, mine, 1)))
    ):
        raise RuntimeError(
            "vmap: a write to one sample of an input changes a tensor that another sample reads, so the result "
            "would depend on their order. Pass a clone."
        )
    return True


def _outside_its_level(tensor: Tensor, level: Level) -> Tensor:
    """A tensor that was left behind turns into a plain one, unless it means something only inside its transform."""
    if level in state.levels_in_backward:
        return tensor._inner
    inner = tensor._inner if tensor._source is None else tensor._source
    stale = tensor._storage is not inner._storage and tensor._synced_at < tensor._storage.version
    if not level.is_closed or stale or level.binds(tensor):
        raise RuntimeError(
            f"a tensor escaped from {level.name} and is used outside it, where it has no meaning. "
            "Return it from the transformed function (has_aux=True allows extra results) instead of storing it."
        )
    inner = current(inner)
    own_leaf = tensor._node is not None and tensor._node is tensor._leaf
    take_over(tensor, detach(inner) if own_leaf else inner)
    tensor._node = tensor._leaf if own_leaf else inner._node
    return tensor


def take_over(tensor: Tensor, other: Tensor) -> None:
    """Point a handle at the value of another. Its own history is left to the caller."""
    for name in ("_layout", "_storage", "_address", "_synced_at", "_level", "_base"):
        setattr(tensor, name, getattr(other, name))
    tensor._base_node = other._base_node if other._base is not None else None
    tensor._source, tensor._cover, tensor._batch_stride = None, other._cover, None
    if other._level is not None:
        rebind(tensor, other)
