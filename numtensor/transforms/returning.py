"""A result that shares the memory of another tensor does so after its transform too."""

from __future__ import annotations

from typing import Any

from numtensor.core.dispatch import current
from numtensor.core.level import Level
from numtensor.core.state import state, switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.aliasing import has_derivatives, rebind
from numtensor.history.regions import alias_in, is_within, relocation_to
from numtensor.primitives.views import detach


def alias_below(level: Level, result: Tensor) -> Tensor:
    """The value of a result one level down, once the writes of `level` have gone there.

    Mostly that is `result._inner`. But after a write the values of a base and of its view are computed apart, and would
    come out as two unrelated tensors. For `y = x * 2; y[0] = 1; return y, y[0]` the second result is therefore taken
    from the first again, one level down.
    """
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
