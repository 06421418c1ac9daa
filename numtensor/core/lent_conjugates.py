"""Keeps a conjugate in step with an original that NumPy, or another library on the CPU, can write to.

Such a write comes unannounced, so it cannot be repeated on the copy as others are (`core/conjugates.py`). Instead the
copy is *watched*: whatever reads it calls `catch_up` first, which compares it with the original. The short cuts of the
dispatcher do not, so while there is a watch, `observed` has an entry that sends every op down the general path.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from numtensor.base.layout import Layout
from numtensor.core import sharing
from numtensor.core.observers import Observer, observed
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.kernels.cpu.checksum import checksum
from numtensor.kernels.cpu.runtime.memory import as_array


class _Watch(weakref.ref[Tensor]):
    """A plain conjugate. It holds its `_original` itself, so that this record keeps nothing alive."""

    __slots__ = ("address", "last_seen", "layout", "storage_id")
    storage_id: int
    address: int
    layout: Layout  # as it was made
    last_seen: tuple[int, int]  # its version and the original's checksum, when the two last agreed


watched: dict[int, _Watch] = {}  # by the id of the conjugate's storage
_NO_SHORT_CUTS = Observer()  # of no thread


def _is_exposed(original: Tensor) -> bool:
    return sharing.is_lent(original._storage) or id(original._storage) in watched


def watch_if_exposed(copy: Tensor, layout: Layout) -> None:
    """For a conjugate that is up to date, and was made with this layout."""
    original = copy._original
    if original is None or copy._level is not None or not layout.is_on_cpu or not layout.numel:
        return
    with sharing.lock:
        if id(copy._storage) not in watched and _is_exposed(original):
            watch = _Watch(copy, _stop)
            watch.storage_id = id(copy._storage)
            watch.address = copy._address
            watch.layout = layout
            watch.last_seen = copy._storage.version, checksum(original._layout, original._address)
            watched[watch.storage_id] = watch
            if _NO_SHORT_CUTS not in observed:
                observed.append(_NO_SHORT_CUTS)


def _stop(watch: Any) -> None:
    key = watch.storage_id
    with sharing.lock:
        if watched.get(key) is watch:
            del watched[key]
        if not watched and _NO_SHORT_CUTS in observed:
            observed.remove(_NO_SHORT_CUTS)


def rules_out_short_cut(operands: Iterable[Any]) -> bool:
    """If anything is `observed`: a closer test, for a fast path that saves much more than it costs."""
    return bool(state.observers) or any(isinstance(x, Tensor) and id(x._storage) in watched for x in operands)


def catch_up(values: Iterable[Any]) -> None:
    """Before a read of these, if anything is `watched`. A write that it finds makes saved values stale, as any does."""
    with sharing.lock:
        for value in values:
            if isinstance(value, Tensor):
                plain = sharing.in_memory(value)
                _catch_up(plain._storage, plain._layout, plain._address)
        # One whose arrays are gone would otherwise slow all ops until it is read again.
        oldest = next(iter(watched.values()), None)
        copy = None if oldest is None else oldest()
        if copy is not None and copy._original is not None and not _is_exposed(copy._original):
            _catch_up(copy._storage, copy._layout, copy._address)


def _catch_up(storage: Any, layout: Layout, address: int) -> None:
    watch = watched.get(id(storage))
    copy = None if watch is None else watch()
    if watch is None or copy is None:
        return
    original = copy._original
    if original is None or copy._storage is not storage:  # `.data = ...` has given the handle other memory
        return _stop(watch)
    stays_exposed = _is_exposed(original)
    if stays_exposed and _is_small_part(layout, watch, original):  # so that n reads of one row each cost O(n)
        source = original._address + address - watch.address
        _catch_up(original._storage, layout, source)
        return _renew(storage, layout, address, layout, source)
    _catch_up(original._storage, original._layout, original._address)
    now = checksum(original._layout, original._address)
    if watch.last_seen != (storage.version, now):
        _renew(storage, watch.layout, watch.address, original._layout, original._address)
        watch.last_seen = storage.version, now
    if not stays_exposed:
        _stop(watch)


def _is_small_part(part: Layout, watch: _Watch, original: Tensor) -> bool:
    """And one that lies alike in the copy and in the original."""
    whole = watch.layout
    is_alike = part.dtype is whole.dtype and whole.has_strides(original._layout.strides)
    return is_alike and 8 * part.numel <= whole.numel and not part.repeats_elements()


def _renew(storage: Any, layout: Layout, address: int, source_layout: Layout, source: int) -> None:
    """The history stays, as that of the original does."""
    values = as_array(layout, address)
    new = np.conjugate(as_array(source_layout, source))
    if new.tobytes() != values.tobytes():
        values[...] = new
        storage.version = type(storage.version)(new_version("a write through NumPy to the original of conj"))
