"""A result that shares the memory of another tensor does so after its transform too."""

from __future__ import annotations

from numtensor.core.dispatch import apply, current
from numtensor.core.level import Level
from numtensor.core.state import state, switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.aliasing import has_derivatives, rebind, region_of
from numtensor.primitives.views import ALIAS, StridedRegion, detach


def alias_below(level: Level, result: Tensor) -> Tensor:
    """The value of a result one level down, once the writes of `level` have gone there."""
    storage, own = result._storage, result if result._base is None else result._base
    if storage.level is not level:
        base = own if own._cover is None or own._level is not level else own._cover
    else:
        root = storage.root and storage.root()
        base = own if root is None or root._synced_at < storage.version else root
    below = base if base._level is not level else base._inner if base._source is None else base._source
    # A write, or a copy of a source with gaps, parts a value from the memory of its base. A link must hold on to it.
    is_parted = result._inner._storage is not below._storage or (base is not own and base._is_linked)
    if not is_parted or (region := region_of(result, base)) is None:
        return result._inner
    offset = (result._address - base._address) // result._layout.dtype.itemsize
    place = StridedRegion(region, base._layout.strides, result._layout, offset)
    if base is own:
        with switched(
            grad_enabled=state.grad_enabled and (result._base is None or result._base_node is not TAKEN_UNDER_NO_GRAD)
        ):
            return apply(ALIAS, current(below), params=place)
    if not has_derivatives(result._inner, True):
        return detach(apply(ALIAS, below, params=place))
    if state.observers:  # a graph could not repeat what follows
        return result._inner
    alias = detach(apply(ALIAS, below, params=place))  # it was detached, and then got a history of its own
    alias._node = result._inner._node
    if alias._level is not None:
        rebind(alias, result._inner)
    return alias
