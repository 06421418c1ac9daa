"""A result that shares the memory of another tensor does so after its transform too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, current
from numtensor.core.level import Level
from numtensor.core.primitive import Plan, Values, View
from numtensor.core.state import state, switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.aliasing import has_derivatives, rebind, region_of
from numtensor.primitives.views import WINDOW, Patch, Region, detach, window


class AliasParams(NamedTuple):
    """A region, and the layout and the offset that it has in a source with these strides."""

    region: Region
    strides: Ints
    layout: Layout
    offset: int

    def __repr__(self) -> str:
        return repr(self.region)


class Alias(View):
    """params: a AliasParams. It is a window that needs no copy of a source with gaps."""

    drops = True

    def view(self, source: Layout, params: AliasParams) -> tuple[Layout, int] | None:
        as_window = WINDOW.view(source, params.region)
        return (params.layout, params.offset) if source.has_strides(params.strides) else as_window

    def reframed(self, x: Tensor, params: AliasParams) -> Tensor:
        return WINDOW.reframed(x, params.region)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (Patch(plan.params.region, g),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return window(args[0], plan.params.region.batched(size))


ALIAS = Alias("alias")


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
    place = AliasParams(region, base._layout.strides, result._layout, offset)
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
