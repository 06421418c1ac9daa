"""The masks of patches and of sums of gradients. As for the gradients themselves, n parts cost O(n)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply2
from numtensor.core.primitive import DeferredSum, Plan
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.masks.boxes import Outline, outline
from numtensor.history.masks.masked import PENDING, Branch, Mask, Masked, cleaned, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import as_counts, can_read, from_counts, unless_full, with_rank, without_repeats
from numtensor.history.sparse_gradients import Pieces, Viewed, dense, joined, through_view
from numtensor.primitives.indexing import Scattered
from numtensor.primitives.pointwise import ADD, OR
from numtensor.primitives.views import Patch, Region, constant, expand
from numtensor.primitives.writes import assemble

SPARSE = (Patch, Scattered, Viewed)
_MOST_DEFERRED_TERMS = 16  # each keeps a whole gradient alive
_MOST_GATES = 4  # of an LSTM
_LARGEST_CACHED = 1 << 16  # elements of a mask


def _with_value(part: Any, value: Any) -> Any:
    if type(part) is Patch:
        return Patch(part.region, value)
    if type(part) is Viewed:
        return Viewed(_with_value(part.part, value), part.views)
    return Scattered(part.frame, part.places, value, part.dim)


def _value_layout(part: Any) -> Layout:
    if type(part) is Viewed:
        return _value_layout(part.part)
    return part.region.layout if type(part) is Patch else part.frame.resized(part.places._layout.shape)


def _takes_rows(part: Any) -> bool:
    if type(part) is Patch:
        frame, layout, _ = part.region
        keeps_last_dim = frame.ndim < 2 or layout.shape[-1:] == frame.shape[-1:]
        return keeps_last_dim and layout.numel < frame.numel
    if type(part) is Viewed:
        return _takes_rows(part.part)
    return part.dim < max(part.frame.ndim - 1, 1)


def _drawn(regions: Sequence[Region]) -> Tensor:
    return from_counts(assemble([Patch(region, constant(1, region.layout)) for region in regions]))


@lru_cache(maxsize=256)
def _drawn_once(regions: tuple[Region, ...]) -> Tensor:
    with switched(level=None):
        return _drawn(regions)


def _outlined(shape: Outline) -> Tensor | None:
    if shape.is_full:
        return None
    frame = shape.regions[0].frame
    return _drawn_once(shape.regions) if frame.numel <= _LARGEST_CACHED and can_read(frame) else _drawn(shape.regions)


class _OfParts(Mask):
    """A mask that is the union of `parts()`."""

    __slots__ = ()

    def parts(self) -> Sequence[Mask]:
        raise NotImplementedError

    def needs(self) -> Sequence[Mask | None]:
        return [part.inner if type(part) is Placed else part for part in self.parts()]

    def _outline(self, dims: Ints) -> Outline | None:
        """If it is made of plain slices alone."""
        regions = []
        for part in self.parts():
            if type(part) is not Placed or part.region is None:
                return None
            regions.append(part.region)
        return outline(tuple(regions), dims)

    def evaluate(self) -> Tensor | None:
        if (shape := self._outline(())) is not None:
            return _outlined(shape)
        parts = self.parts()
        tensors: list[Any] = [part.found for part in parts if type(part) is not Placed]
        if any(tensor is None for tensor in tensors):
            return None
        if counts := [part.counts() for part in parts if type(part) is Placed]:
            in_place = state.level is None and not state.observers
            tensors.append(from_counts(dense(reduce(lambda old, new: joined(old, new, in_place), counts))))
        return unless_full(reduce(lambda a, b: apply2(OR, a, b), tensors))

    def over(self, dims: Ints, saves_launches: bool = False) -> Tensor | None:
        is_outlined = self.found is PENDING and (self.drops_rows or not saves_launches)
        shape = self._outline(dims) if is_outlined else None
        return super().over(dims, saves_launches) if shape is None else _outlined(shape)


class Placed(_OfParts):
    """The mask of a sparse gradient, whose own value has the mask `inner`."""

    __slots__ = ("inner", "region", "where")

    def __init__(self, part: Any, inner: Mask | None) -> None:
        self.where, self.inner, self.found = _with_value(part, None), inner, PENDING
        self.region: Region | None = part.region if inner is None and type(part) is Patch else None  # if that is all
        self.drops_rows = _takes_rows(part) or (inner is not None and inner.drops_rows)
        self.wider = None

    def parts(self) -> Sequence[Mask]:
        return (self,)

    def counts(self) -> Any:
        """A gradient of the same form, of ones and zeros."""
        return _with_value(self.where, as_counts(tensor_of(self.inner), _value_layout(self.where)))

    def evaluate(self) -> Tensor | None:
        return self._of_whole_rows() if type(self.where) is Scattered else super().evaluate()

    def _of_whole_rows(self) -> Tensor | None:
        """An index that takes whole rows was expanded along them, and the mask need not be."""
        frame, places, _, dim = self.where
        inner = tensor_of(self.inner)
        shapes = [without_repeats(places)._layout.shape]
        shapes += [] if inner is None else [with_rank(inner, frame.ndim)._layout.shape]
        shape = [size if any(own[each] != 1 for own in shapes) else 1 for each, size in enumerate(frame.shape)]
        small_frame = frame.resized([*shape[:dim], frame.shape[dim], *shape[dim + 1 :]])
        values = frame.resized([*shape[:dim], places._layout.shape[dim], *shape[dim + 1 :]])
        small = Scattered(small_frame, expand(without_repeats(places), values.shape), as_counts(inner, values), dim)
        return unless_full(from_counts(small.dense()))

    def over(self, dims: Ints, saves_launches: bool = False) -> Tensor | None:
        part = self.where
        if type(part) is Scattered and part.dim - part.frame.ndim in dims and part.places._layout.numel:
            # It does not matter which elements of a row were taken.
            return None if self.inner is None else self.inner.over(dims, saves_launches)
        return super().over(dims, saves_launches)


def placed(part: Any, inner: Mask | None, edge: Node) -> Any:
    """A sparse gradient with its mask, unless it goes to a leaf or leaves nothing out."""
    if not edge.edges:
        return part
    if inner is None and type(part) is Patch:
        frame, layout, _ = part.region
        if layout.numel == frame.numel and layout.is_dense:
            return part
    return Masked(part, Placed(part, inner), True)


class Union(_OfParts):
    """The mask of a sum of gradients. It is computed in one go, however many patches the sum has."""

    __slots__ = ("terms",)

    def __init__(self, first: Mask, second: Mask) -> None:
        self.terms, self.found = [first, second], PENDING
        self.drops_rows = first.drops_rows and second.drops_rows
        self.wider = None
        if not self.drops_rows and (rows := first.of_rows()) and (other_rows := second.of_rows()):
            self.wider = rows if rows is other_rows else Union(rows, other_rows)

    def extend(self, term: Mask) -> Union:
        """In place, so only while one gradient alone has this mask."""
        self.terms.append(term)
        self.drops_rows, self.wider = self.drops_rows and term.drops_rows, None
        return self

    def parts(self) -> Sequence[Mask]:
        return self.terms

    def forget_sources(self) -> None:
        self.terms = []


def _union(masks: Sequence[Mask]) -> Mask:
    return masks[0] if len(masks) == 1 else reduce(Union.extend, masks[2:], Union(masks[0], masks[1]))


def terms_of(mask: Mask | None) -> Sequence[Mask | None]:
    """Masks of which it is the union."""
    return mask.terms if type(mask) is Union and mask.found is PENDING else [mask]


def through_to_the_base(plan: Plan, g: Any, edge: Node) -> Any:
    """The gradient of a view's operand, if that of the view is sparse and can stay so. Otherwise None."""
    value, mask = g.value if type(g) is Masked else g, mask_of(g)
    if type(value) in SPARSE:
        viewed = through_view(plan, value, edge)
        return placed(viewed, mask.inner, edge) if viewed and type(mask) is Placed else viewed
    if type(value) is not Pieces or not value.is_sparse():
        return None
    terms: Any = [] if mask is None else terms_of(mask)
    if any(type(term) is not Placed for term in terms):
        return None
    parts = [through_view(plan, part, edge) for part in value.parts()]
    places = [through_view(plan, term.where, edge) for term in terms]
    if not (all(parts) and all(places)):
        return None
    total = reduce(Pieces.add, parts, Pieces(plan.operands[0].dense(), value.in_place))
    masks: list[Mask] = [Placed(place, term.inner) for place, term in zip(places, terms)]
    return Masked(total, _union(masks), True) if masks and edge.edges else total


def _cover_all(first: Mask, second: Mask) -> bool:
    """Whether they are a few slices that cover their tensor, as gates do. That is common, and no mask need travel."""
    if type(second) is not Placed or second.region is None or len(earlier := terms_of(first)) >= _MOST_GATES:
        return False
    regions = [second.region]
    count = second.region.layout.numel
    for term in earlier:
        if type(term) is not Placed or term.region is None:
            return False
        regions.append(term.region)
        count += term.region.layout.numel
    shape = outline(tuple(regions), ()) if count >= second.region.frame.numel else None
    return shape is not None and shape.is_full


def _with_deferred(deferred: DeferredSum, other: Any, in_place: bool) -> Any:
    terms, total = deferred
    if len(terms) < _MOST_DEFERRED_TERMS:
        if type(other) is Tensor:
            return DeferredSum((*terms, other), total)
        if type(other) is DeferredSum and other.total is total:
            return DeferredSum(terms + other.terms, total)
    return added(total(terms), other, in_place)


def added(old: Any, new: Any, in_place: bool) -> Any:
    """The sum of two gradients of any form."""
    if type(old) is Tensor and type(new) is Tensor:
        return apply2(ADD, old, new)
    if type(old) is DeferredSum:
        return _with_deferred(old, new, in_place)
    if type(new) is DeferredSum:
        return _with_deferred(new, old, in_place)
    if type(old) is not Masked:
        return joined(old, cleaned(new) if type(new) is Masked else new, in_place)
    if type(new) is not Masked:
        return joined(cleaned(old), new, in_place)
    if old.mask is new.mask:
        return Masked(joined(old.value, new.value, in_place), old.mask, old.is_clean and new.is_clean)
    new_terms: Any = terms_of(new.mask) if type(new.value) is Pieces else [new.mask]
    total = joined(cleaned(old), cleaned(new), in_place)
    if old.mask.found is None or new.mask.found is None or _cover_all(old.mask, new.mask):
        return total
    if type(old.mask) is Branch and old.mask.complements(new.mask):
        return masked(total, old.mask.outer, True)
    if type(old.value) is Pieces and type(old.mask) is Union and old.mask.found is PENDING:
        return Masked(total, reduce(Union.extend, new_terms, old.mask), True)  # pieces are never shared
    return Masked(total, _union([old.mask, *new_terms]), True)
