"""Path 3 of a write: inside a transform, the base gets a new value out of place."""

from __future__ import annotations

import weakref

from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.state import state
from numtensor.core.tape import VirtualStorage, frozen_copy
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.history.aliasing import (
    Write,
    batch_stride,
    has_derivatives,
    keep_history,
    outermost_base,
    rebind,
    set_history,
)
from numtensor.history.writes.checks import check_leaf_views
from numtensor.primitives.views import Region, clone, put


def write_out_of_place(
    op: str, level: Level, target: Tensor, base: Tensor, region: Region, value: Tensor, replaces: bool
) -> None:
    storage, recorded = base._storage, state.grad_enabled
    replaces = replaces and value._storage.level is level and value._base is None
    new = value if replaces else put(base, value, region)
    if outermost_base(base)._leaf_views and has_derivatives(new):
        check_leaf_views(op, target, base)
    if storage.level is level:
        log = storage.writes
    else:
        log = level.logs[id(storage)]
        cover = base if base._cover is None else current(base._cover)
        if level.is_batched(new) and cover._batch_stride is None:
            raise RuntimeError(
                f"{op}: a value that differs between the samples of a vmap cannot be written into a tensor from "
                "outside that all of them share. Pass that tensor in with a batch dim, or write into a clone."
            )
        if cover._source is None:
            cover._source = cover._inner
        was_recorded = level.dirty.get(id(cover), (cover, False))[1]
        level.dirty[id(cover)] = cover, was_recorded or (recorded and cover is base)
    entry = frozen_copy(value if value._level is level else clone(value)) if log is not None else value
    if recorded:
        rebind(base, new)
        set_history(base, new._node)
    else:
        keep_history(base, new, new_tangent=True)
    storage.version = base._synced_at = new_version(op)
    if log is not None:
        family = outermost_base(base)
        key = (target._address, target._layout, id(family), recorded)
        log.pop(key, None)  # a later write to the same place hides the earlier one
        entry._storage, entry._synced_at = VirtualStorage(level), 0
        place = (target._address, target._layout, batch_stride(base))
        log[key] = Write(storage.version, *place, weakref.ref(family), recorded, entry)
    if any(each.links for each in level.chain):
        _tell_links(level, base)


def _tell_links(level: Level, base: Tensor) -> None:
    """Those further out than a vmap hear of a write to its samples only when it ends, with the whole batch."""
    sample: Tensor | None = base
    while sample is not None and batch_stride(sample) is None:
        source = sample._source
        sample = source if source is None or source._base is None else source._base
    outermost = level.chain.index(sample._level) if sample is not None and sample._level is not None else 0
    for link in [link for each in level.chain[outermost:] for link in each.links]:
        link(base)
