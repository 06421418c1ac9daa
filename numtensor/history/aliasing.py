"""Brings a handle up to date after a write through one of its aliases.

A write changes the handle of the target's base, and gives the storage a new version. It never visits the other aliases,
since nothing lists them. Instead they catch up when they are next read:

Invariant: a handle is up to date if `_synced_at >= _storage.version`, and every op gets its operands from
`dispatch.current`, which calls `synchronize` for one that is not.

Outside transforms the memory is really shared, so only a view's history can be behind:

    y = x * 1
    v = y[0]
    y.mul_(w)  # y gets a new node
    v.sum()    # v finds that the node of its base has changed, and becomes a window of the new one

Inside a transform the values are behind too, as a write there changes no memory. A view is taken from its base again,
and any other base over the storage replays the log of writes. `core/aliases.py` describes the records.
"""

from __future__ import annotations

from numtensor.core.aliases import NO_ALIAS_INFO, AliasInfo, LoggedWrite, Proxy
from numtensor.core.conjugates import followers, follows
from numtensor.core.dispatch import apply, current, install_synchronizer, make_base
from numtensor.core.level import Level
from numtensor.core.state import state, switched
from numtensor.core.tape import Node, retaining
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.lent_views import to_keep, was_recalled
from numtensor.history.regions import after_write, lies_within, node_from, region_of, taken_from
from numtensor.history.writes.logged import reaches
from numtensor.primitives.copies import clone
from numtensor.primitives.retyping import share_derivatives
from numtensor.primitives.views import Region, detach
from numtensor.primitives.writes import OVERWRITE


def locate(tensor: Tensor) -> tuple[Tensor, Region | None]:
    """The up-to-date base of a tensor, and the tensor's `region_of` it. A view that has lost its base becomes one."""
    if tensor._base is not None:
        base = current(tensor._base)
        if tensor._storage is base._storage and share_derivatives(tensor._layout.dtype, base._layout.dtype):
            region = region_of(tensor, base)
            if region is not None or not _has_moved_away(base, tensor):
                return base, region
        make_base(tensor)
    frame = tensor._layout.dense()
    return tensor, Region(frame, frame, 0)


def _has_moved_away(base: Tensor, view: Tensor) -> bool:
    """Whether `base.data = ...` has given the base another part of the storage."""
    return base._repointed is not None and base._is_data and not lies_within(view, base)


def check_irregular(op: str, view: Tensor, base: Tensor) -> None:
    """For a view without a region, whose values are about to be derived from those of its base, or the reverse."""
    if base._layout.repeats_elements() or not lies_within(view, base):
        raise RuntimeError(
            f"{op}: this view from as_strided reaches outside the tensor that it has its history from, or that tensor "
            "repeats elements. So no derivative or transform can follow a write to their memory; clone() the view."
        )


def outermost_base(base: Tensor) -> Tensor:
    """The base that `base` stands in for, through all levels. Two tensors share a history if they have the same.

    In `grad(f)(a[0], a[1])` the two inputs are bases to `f`, but both lead to `a`. `a.detach()` leads to itself.
    """
    while (source := base._alias_info.source) is not None:
        base = source if source._base is None else source._base
    while base._tapped is not None and base._tapped._storage is base._storage:
        base = base._tapped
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
    """The tensor of `level` that stands in for one from outside."""
    proxies = level.aliasing.proxies
    if id(outside) not in proxies:
        stand_in = level.stand_in(outside)
        stand_in._synced_at = 0  # it has the values from outside, and so has missed all of this level's writes
        if outside._base is not None:
            stand_in._base = outside._base
            stand_in._base_node = outside._base_node
            for observer in state.observers if outside._level is None else ():
                observer.derived(outside)
        proxies[id(outside)] = Proxy(outside, stand_in)
    return proxies[id(outside)].stand_in


def rebind(tensor: Tensor, value: Tensor) -> None:
    """Give a level's tensor the value of another of that level. It keeps its storage, and so its aliases."""
    tensor._inner = value._inner
    tensor._tangent = value._tangent


def synchronize(tensor: Tensor, level: Level | None, may_keep: bool = False) -> Tensor:
    """The up-to-date handle through which code at `level`, the running one, must read `tensor`.

    An op that `may_keep` it gets a snapshot in place of a lent view.
    """
    home = tensor._level
    if home is not level:
        if home is not None and (level is None or home not in level.chain):
            return current(_outside_its_level(tensor, home))
        # It is from further out, so the levels in between may have written to it as well.
        assert level is not None
        state.level = level.parent  # `switched`, written out for speed
        try:
            tensor = current(tensor)
        finally:
            state.level = level
        if followers:
            _check_original_unwritten(tensor, level)
        if id(tensor._storage) not in level.aliasing.logs:
            return tensor
        tensor = proxy(level, tensor)
    since = tensor._synced_at if level is None else abs(tensor._synced_at)  # that of a lent view is negative
    if since < tensor._storage.version:
        if followers and level is not None and tensor._storage.level is not level:
            _check_original_unwritten(tensor, level)
        tensor._synced_at = tensor._storage.version  # in advance, since catching up runs ops on this very tensor
        try:
            if tensor._base is not None:
                _follow_base(tensor, level)
            elif level is not None:
                _replay_writes(tensor, level, since)
        except BaseException:
            tensor._synced_at = since
            raise
        if level is not None and tensor._base is not None:
            level.aliasing.lend(tensor)
    return to_keep(tensor) if may_keep and tensor._synced_at < 0 else tensor


install_synchronizer(synchronize)


def _check_original_unwritten(tensor: Tensor, level: Level) -> None:
    if follows(tensor, level.aliasing.logs):
        raise RuntimeError(
            f"{level.name}: the function wrote to a tensor, and then read its conj(), H or mH from outside. "
            "Take the conjugate inside the function."
        )


def _follow_base(view: Tensor, level: Level | None) -> None:
    """Take a view from its base again: its history if the base has a new one, and inside a transform its value."""
    assert view._base is not None
    shares_history = view._base_node is not TAKEN_UNDER_NO_GRAD
    if level is None and (not shares_history or view._base_node is view._base._node):
        return
    base, region = locate(view)
    if base is view:
        return
    if region is None and (level is not None or base._layout.repeats_elements()):
        check_irregular("as_strided", view, base)
    if level is not None:
        with switched(grad_enabled=shares_history):
            fresh = taken_from(base, view, region)
        rebind(view, fresh)
        node = fresh._node
    elif region is None:
        with switched(grad_enabled=True, observers=()):
            node = taken_from(base, view, None)._node
    else:
        node = base._node and node_from(base, view, region)
    if shares_history and view._base_node is not base._node:
        set_history(view, node)
        view._base_node = base._node


def set_history(tensor: Tensor, node: Node | None) -> None:
    """Give a tensor that was written to its new node. `retain_grad` moves along; hooks stay with the old value."""
    old = tensor._node
    if node and old and old.tensor and old.tensor() is tensor:
        is_input = not (old.plan and old.edges) or tensor._alias_info.source is not None
        if not is_input:  # the gradient by a leaf or by a transform's input is that of its first value
            node.tensor = old.tensor
            old.tensor = None
            if old in retaining:
                retaining.add(node)
    tensor._node = node


def _replay_writes(base: Tensor, level: Level, since: int) -> None:
    log = level.log_of(base._storage)
    if log is not None:
        for write in log.since(since):
            if reaches(write, base, level):
                _replay(write, base, level)


def _replay(write: LoggedWrite, base: Tensor, level: Level) -> None:
    shares_history = write.outermost_base() is outermost_base(base)
    is_recorded = shares_history and write.recorded
    if is_recorded and base._layout.repeats_elements():
        raise RuntimeError(f"{level.name}: an expanded input was changed through another tensor; clone it")
    with switched(grad_enabled=is_recorded):
        value = clone(after_write(base, write.address, write.layout, write.value))
    if is_recorded:
        rebind(base, value)
        base._node = value._node
    else:
        keep_history(base, value, new_tangent=shares_history)


def keep_history(base: Tensor, value: Tensor, new_tangent: bool) -> None:
    """Give `base` new values behind the back of every tape, as a write under no_grad or through `detach` does.

    Leaving `base._node` alone would do for this level's tape only. The tapes further out hang on `_inner`, which is
    replaced. So the new value comes from OVERWRITE, which has the numbers of `value` and the gradient of `base`.
    """
    if base._node is not None or not new_tangent:
        with switched(grad_enabled=True):
            value = apply(OVERWRITE, base, value, params=new_tangent)
    rebind(base, value)


def _outside_its_level(tensor: Tensor, level: Level) -> Tensor:
    """A tensor that was left behind turns into a plain one, unless it means something only inside its transform.

    A module may fill a cache on its first call, and that call may be inside grad. The cached tensor is then good for
    later use, provided that it has no batch dim, tangent or history at that level, and has missed no write there.
    """
    if level in state.levels_in_backward:
        return _taken_again(tensor) if was_recalled(tensor) else tensor._inner
    inner = level.counterpart(tensor)
    missed_a_write = tensor._storage is not inner._storage and abs(tensor._synced_at) < tensor._storage.version
    if not level.is_closed or missed_a_write or level.binds(tensor):
        raise RuntimeError(
            f"a tensor escaped from {level.name} and is used outside it, where it has no meaning. "
            "Return it from the transformed function (has_aux=True allows extra results) instead of storing it."
        )
    inner = current(inner)
    was_made_a_leaf = tensor._node is not None and tensor._node is tensor._leaf
    if was_made_a_leaf:
        take_over(tensor, detach(inner))
    else:
        take_over(tensor, inner)
        tensor._node = inner._node
    return tensor


def _taken_again(view: Tensor) -> Tensor:
    """The value one level down of a recalled view whose level has ended, as a hook may read it."""
    base = view._base
    assert base is not None
    return taken_from(base._inner if base._level is view._level else base, view, region_of(view, base))


def take_over(tensor: Tensor, other: Tensor) -> None:
    """Point a handle at the value of another. Its own history is left to the caller."""
    for name in ("_layout", "_storage", "_address", "_synced_at", "_level", "_base"):
        setattr(tensor, name, getattr(other, name))
    tensor._base_node = other._base_node if other._base is not None else None
    if tensor._extent or other._extent:
        tensor._extent = other._extent
        if tensor._original is not None or other._original is not None:
            tensor._original = other._original if other._original is None or other is tensor else other
    own, others = tensor._alias_info, other._alias_info
    if own is not NO_ALIAS_INFO or others is not NO_ALIAS_INFO:
        tensor._alias_info = AliasInfo(detached_from=others.detached_from, is_linked=own.is_linked)
    if other._level is not None:
        rebind(tensor, other)
