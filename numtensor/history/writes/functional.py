"""Path 3 of a write: inside a transform it changes no memory, and gives the base a new value instead.

    y[0] = v    becomes    y = put(y, v, region of y[0])

`put` is an ordinary primitive, with derivatives and a batch rule, so the transforms need know nothing of writes. The
new value goes into the handle that the user already has. `core/aliases.py` says how the other aliases learn of it.

A write to a small part of a large base costs only that part, since `put` then takes the memory of the old value. See
`core/reuse.py` and `history/lent_views.py`.
"""

from __future__ import annotations

import weakref

from numtensor.core.aliases import LoggedWrite, VirtualStorage, batch_stride
from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.reuse import is_small_part, reusing
from numtensor.core.sharing import Fingerprint, in_memory, is_lent
from numtensor.core.state import state
from numtensor.core.tape import frozen_copy
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.history.aliasing import has_derivatives, keep_history, outermost_base, rebind, set_history
from numtensor.history.lent_views import kept_current, recall, start_lending
from numtensor.history.regions import with_value
from numtensor.history.writes.checks import check_leaf_views
from numtensor.primitives.copies import clone, snapshot
from numtensor.primitives.scatter_into import flat_place, scatter_into
from numtensor.primitives.views import Region, window


def write_out_of_place(
    op: str, level: Level, target: Tensor, base: Tensor, region: Region | None, value: Tensor, replaces_base: bool
) -> None:
    """`target`, which is `region` of `base`, takes `value`, which has its shape. Both are up to date at `level`.

    With `replaces_base`, the target is all of the base and nobody else holds `value`.
    """
    value = kept_current(value)  # it may be a lent view of this very base
    is_small = region is not None and is_small_part(target._layout.numel, base._layout)
    if replaces_base and value._storage.level is level and value._base is None:
        new = value
    elif is_small and _gives_up_its_value(level, base):
        with reusing(base):
            new = with_value(base, target, region, value)
    else:
        new = with_value(base, target, region, value)
    _commit(op, level, target, base, new, value)
    if is_small:
        start_lending(level, base)
    _announce(level, target, base)


def scatter_out_of_place(
    op: str, level: Level, target: Tensor, base: Tensor, region: Region, index: Tensor, values: Tensor, combine: str
) -> None:
    """As `write_out_of_place`, for a few `values` that go to a flat `index` in a large, dense base."""
    values = kept_current(values)
    place = flat_place(region.frame, combine)
    log = level.log_of(base._storage)
    if _gives_up_its_value(level, base):
        if log is not None:  # an entry for all of the target holds the memory
            log.discard(target._address, target._layout, outermost_base(base), state.grad_enabled)
        with reusing(base):
            new = scatter_into(base, index, values, place)
    else:
        new = scatter_into(base, index, values, place)
    written = new if log is None else window(new, region)
    if log is not None and is_small_part(target._layout.numel, base._layout):
        written = snapshot(written)
    _commit(op, level, target, base, new, written)
    start_lending(level, base)
    _announce(level, target, base)


def _gives_up_its_value(level: Level, base: Tensor) -> bool:
    """Whether the coming write may reuse what only `base` holds. It must not be refused later, nor read that."""
    keeps_old_history = not state.grad_enabled and base._node is not None
    return not keeps_old_history and not outermost_base(base)._leaf_views and recall(level, base)


def _commit(op: str, level: Level, target: Tensor, base: Tensor, new: Tensor, value: Tensor) -> None:
    """`base` takes the value `new`, in which `target` has `value`."""
    storage = base._storage
    if outermost_base(base)._leaf_views and has_derivatives(new):
        check_leaf_views(op, target, base)
    if storage.level is not level:
        _schedule_write_back(op, level, base, new)
    log = level.log_of(storage)
    logged_value = value if log is None else _value_to_log(level, value)  # first, since `value` may be `base`

    if state.grad_enabled:
        rebind(base, new)
        set_history(base, new._node)
    else:
        keep_history(base, new, new_tangent=True)
    storage.version = base._synced_at = new_version(op)  # which leaves every other alias out of date

    if log is not None:
        write = LoggedWrite(
            time=storage.version,
            address=target._address,
            layout=target._layout,
            batch_stride=batch_stride(base),
            value=logged_value,
            outermost_base=weakref.ref(outermost_base(base)),
            recorded=state.grad_enabled,
        )
        log.add(write)


def _announce(level: Level, target: Tensor, base: Tensor) -> None:
    """Tell the blocks and the links of a write."""
    for each in level.chain:
        if each.is_block:
            each.written(target)
    for each in level.chain:
        if each.aliasing.links:
            _tell_links(level, base)
            break


def _schedule_write_back(op: str, level: Level, base: Tensor, new: Tensor) -> None:
    """For a base in memory from outside the level, which is about to get the value `new`."""
    detached_from = base._alias_info.detached_from
    stand_in = base if detached_from is None else current(detached_from)
    info = stand_in._alias_info
    if level.is_batched(new) and info.batch_stride is None:
        raise RuntimeError(
            f"{op}: a value that differs between the samples of a vmap cannot be written into a tensor from "
            "outside that all of them share. Pass that tensor in with a batch dim, or write into a clone."
        )
    if info.source is None:  # `take_over` has pointed this handle at a stand-in, and its value is still the source
        stand_in._alias_info = info._replace(source=stand_in._inner)
    earlier = level.aliasing.write_backs.get(id(stand_in))
    fingerprint = _fingerprint_if_lent(stand_in) if earlier is None else earlier.fingerprint
    level.aliasing.schedule_write_back(op, stand_in, state.grad_enabled and stand_in is base, fingerprint)


def _fingerprint_if_lent(stand_in: Tensor) -> Fingerprint | None:
    """From the first write on, the level has its own values, and would miss and then undo a write by NumPy."""
    plain = in_memory(stand_in)
    if not is_lent(plain._storage):
        return None
    fingerprint = Fingerprint(plain)
    fingerprint.take()
    return fingerprint


def _value_to_log(level: Level, value: Tensor) -> Tensor:
    """`value` as it is now. With a storage of its own it never counts as out of date, whatever is written later."""
    logged = frozen_copy(value if value._level is level else clone(value))
    logged._storage = VirtualStorage(level)
    logged._synced_at = 0
    return logged


def _tell_links(level: Level, base: Tensor) -> None:
    """Tell the links of this level, and of those further out, that `base` has been written to.

    There is one exception. If `base` is a sample of some vmap's input, a link from outside that vmap works on the whole
    input, and could not take a value that differs between the samples. It hears of the write later, when that vmap ends
    and writes the whole batch back.
    """
    vmap_level = _level_of_sample(base)
    start = 0 if vmap_level is None else level.chain.index(vmap_level)
    for link in [link for each in level.chain[start:] for link in each.aliasing.links]:
        link.written(base)


def _level_of_sample(base: Tensor) -> Level | None:
    """The innermost vmap that has the memory of `base` as a batched input."""
    while batch_stride(base) is None:
        source = base._alias_info.source
        if source is None:
            return None
        base = source if source._base is None else source._base
    return base._level
