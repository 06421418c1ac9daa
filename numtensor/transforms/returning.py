"""A result that shares the memory of another tensor does so after its transform too."""

from __future__ import annotations

from typing import Any

from numtensor.core.conjugates import as_conjugate, followers, is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.state import state, switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor, handle
from numtensor.history.aliasing import has_derivatives, rebind
from numtensor.history.regions import alias_in, is_within, relocation_to
from numtensor.primitives.complex import CONJ
from numtensor.primitives.views import detach


def alias_below(level: Level, result: Tensor) -> Tensor:
    """The value of a result one level down, once the writes of `level` have gone there.

    Mostly that is `result._inner`. But after a write the values of a base and of its view are computed apart, and would
    come out as two unrelated tensors. For `y = x * 2; y[0] = 1; return y, y[0]` the second result is therefore taken
    from the first again, one level down.
    """
    if followers and (conjugate := conjugate_below(level, result)) is not None:
        return conjugate
    own_base = result if result._base is None else result._base
    base = _base_with_all_memory(level, own_base, result._storage)
    below = level.counterpart(base)
    # A write, or a copy of a source with gaps, parts a value from the memory of its base. A link must hold on to it.
    is_parted = result._inner._storage is not below._storage or (base is not own_base and base._alias_info.is_linked)
    if not is_parted or result._storage is not base._storage:
        return result._inner
    relocation = relocation_to(result._address, result._layout, base)
    if not is_within(relocation):
        return result._inner
    dtype = result._layout.dtype
    if base is own_base:
        shares_history = result._base is None or result._base_node is not TAKEN_UNDER_NO_GRAD
        with switched(grad_enabled=state.grad_enabled and shares_history):
            return alias_in(current(below), relocation, dtype)
    if not has_derivatives(result._inner, even_unrecorded=True):
        return detach(alias_in(below, relocation, dtype))
    if state.observers:  # a graph could not repeat what follows
        return result._inner
    alias = detach(alias_in(below, relocation, dtype))  # it was detached, and then got a history of its own
    alias._node = result._inner._node
    if alias._level is not None:
        rebind(alias, result._inner)
    return alias


def _base_with_all_memory(level: Level, base: Tensor, storage: Any) -> Tensor:
    """For a detached alias, the base that it was detached from, if that is alive and up to date. Otherwise `base`."""
    if storage.level is not level:
        detached_from = base._alias_info.detached_from
        return base if detached_from is None or base._level is not level else detached_from
    first = None if storage.log is None else storage.first_base()
    return base if first is None or first._synced_at < storage.version else first


def conjugate_below(level: Level, result: Tensor) -> Tensor | None:
    """For a conjugate, or an alias of one, whose original `level` has written to: the same, of the original below.

    Each write gave both new values, which are not tied to each other as their first ones were.
    """
    copy, is_detached = result if result._base is None else result._base, False
    while copy._original is not None and copy._original._storage is copy._storage:
        copy, is_detached = copy._original, True
    original = copy._original
    if original is None or copy._level is not level or not is_conjugate(copy):
        return None
    base = original if original._base is None else original._base
    if is_detached and has_derivatives(result._inner, even_unrecorded=True):  # it has a history of its own
        return None
    is_from_outside = base._level is not level or base._alias_info.source is not None
    if not is_from_outside and base._synced_at < base._storage.version:
        return None
    below = conjugate_below(level, base)
    below = current(level.counterpart(base) if below is None else below)
    tied_to = (result._inner if result._inner._base is None else result._inner._base)._original
    if tied_to is not None and tied_to._storage is below._storage:
        return None
    as_made = handle(original._layout.dense(), None, copy._address)  # an op such as `t_` may have changed the copy
    keeps_history = original._base_node is not TAKEN_UNDER_NO_GRAD and not is_detached
    if result._base is not None and result._base_node is TAKEN_UNDER_NO_GRAD:
        keeps_history = False
    with switched(grad_enabled=state.grad_enabled and keeps_history):
        part = _view_below(original, base, below)
        if part is None or level.is_batched(result) != (part._layout.ndim > original._layout.ndim):
            return None
        found = _view_below(result, as_made, as_conjugate(CONJ(part), part))
        return detach(found) if found is not None and is_detached else found


def _view_below(view: Tensor, base: Tensor, below: Tensor) -> Tensor | None:
    """What lies in `below` as `view` does in `base`, if that has its strides. Under vmap it has all the samples."""
    layout, outer = view._layout, below._layout
    batch_dims = outer.ndim - base._layout.ndim
    if not base._layout.has_strides(outer.strides[batch_dims:]):
        return None
    if batch_dims:
        step = outer.strides[0] * outer.dtype.itemsize // layout.dtype.itemsize
        layout = layout.restrided((outer.shape[0], *layout.shape), (step, *layout.strides))
    relocation = relocation_to(below._address + view._address - base._address, layout, below)
    return alias_in(below, relocation, layout.dtype) if is_within(relocation) else None
