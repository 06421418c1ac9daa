"""A derivative with its mask, and a mask that is computed only if something needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Tensor
from numtensor.history.masks.tensors import any_over, both, unbroadcast, unless_full, varying, without_repeats
from numtensor.history.sparse_gradients import dense
from numtensor.primitives.pointwise import EQ, where
from numtensor.primitives.reductions import sum_to

PENDING: Any = object()


class Mask:
    """`compute(tensor of the source)`, on demand. Most gradients reach a leaf or meet a dense one before that.

    It `drops_rows` if shapes alone show that it drops whole rows. Once an op such as `clamp` has narrowed that mask
    element by element, the new one remembers it as `wider`.
    """

    __slots__ = ("compute", "drops_rows", "found", "sources", "wider")

    def __init__(self, compute: Callable[..., Tensor | None] | None, source: Mask | None = None) -> None:
        self.compute = compute
        self.sources: tuple[Mask | None, ...] = (source,)
        self.drops_rows: bool = source is not None and source.drops_rows
        self.wider: Mask | None = None
        self.found: Tensor | None = PENDING

    def of_rows(self) -> Mask | None:
        return self if self.drops_rows else self.wider

    def within(self, outer: Mask | None) -> Mask:
        """Marks it as a part of `outer` that was chosen element by element."""
        self.drops_rows, self.wider = False, outer and outer.of_rows()
        return self

    def needs(self) -> Sequence[Mask | None]:
        return self.sources

    def evaluate(self) -> Tensor | None:
        """Once all that it `needs` is found."""
        assert self.compute is not None
        return unless_full(self.compute(tensor_of(self.sources[0])))

    def forget_sources(self) -> None:
        self.compute, self.sources = None, ()

    def tensor(self) -> Tensor | None:
        """A loop and no recursion, since a chain of masks is as long as the graph."""
        if self.found is not PENDING:
            return self.found
        stack = [self]
        while stack:
            mask = stack[-1]
            if mask.found is not PENDING:
                stack.pop()
            elif pending := [source for source in mask.needs() if source and source.found is PENDING]:
                stack += pending
            else:
                mask.found = mask.evaluate()
                mask.forget_sources()
        return self.found

    def over(self, dims: Ints, saves_launches: bool = False) -> Tensor | None:
        """Where any element along `dims` counts.

        The mask that a layer (a product or a norm) passes on costs launches in all the layers before it, and on a GPU
        nobody sees that it drops no row. So there a layer `saves_launches`: it takes only the mask `of_rows`, and does
        not ask whether all rows were dropped.
        """
        is_at_hand = isinstance(self.found, Tensor) and not varying(self.found, dims)
        if saves_launches and not (self.drops_rows or is_at_hand):
            return None if self.wider is None else self.wider.over(dims, saves_launches)
        mask = self.tensor()
        if mask is None or not (reduced := varying(mask, dims)):
            return mask
        if saves_launches and len(reduced) == sum(size != 1 for size in mask._layout.shape):
            return None
        return unless_full(any_over(mask, dims))


class Branch(Mask):
    """The part of the mask `outer` in which a condition `holds`, or does not."""

    __slots__ = ("condition", "holds", "outer")

    def __init__(self, outer: Mask | None, condition: Tensor, holds: bool) -> None:
        super().__init__(None, outer)
        self.outer, self.condition, self.holds = outer, condition, holds

    def evaluate(self) -> Tensor | None:
        condition = without_repeats(self.condition)
        return unless_full(both(tensor_of(self.outer), condition if self.holds else apply2(EQ, condition, False)))

    def complements(self, other: Mask) -> bool:
        """Whether the two together are `outer`."""
        if type(other) is not Branch:
            return False
        return other.outer is self.outer and other.condition is self.condition and other.holds != self.holds


def tensor_of(mask: Mask | None) -> Tensor | None:
    return None if mask is None else mask.tensor()


def known(tensor: Tensor | None, drops_rows: bool = False) -> Mask | None:
    if tensor is None:
        return None
    mask = Mask(None)
    mask.found, mask.drops_rows = tensor, drops_rows
    return mask


def derived(function: Callable[[Tensor], Tensor | None], source: Mask) -> Mask:
    """For a function that turns a full mask into a full one."""
    mask = Mask(lambda tensor: None if tensor is None else function(tensor), source)
    if source.wider is not None:
        mask.wider = derived(function, source.wider)
    return mask


class Masked:
    """A gradient or tangent that is exactly zero outside `mask`.

    Unless it `is_clean`, its value may hold NaN there: a run of pointwise ops pays for one `where`, at its end.
    The value is a tensor, or if it is clean any form of `pieces`.
    """

    __slots__ = ("is_clean", "mask", "value")

    def __init__(self, value: Any, mask: Mask, is_clean: bool) -> None:
        self.value, self.mask, self.is_clean = value, mask, is_clean


def masked(value: Any, mask: Mask | None, is_clean: bool) -> Any:
    return value if value is None or mask is None or mask.found is None else Masked(value, mask, is_clean)


def mask_of(derivative: Any) -> Mask | None:
    return derivative.mask if type(derivative) is Masked and derivative.mask.found is not None else None


def cleaned(derivative: Any) -> Any:
    """The value, with zeros outside the mask."""
    if type(derivative) is not Masked:
        return derivative
    if not derivative.is_clean:
        if (mask := derivative.mask.tensor()) is not None:
            derivative.value = where(mask, derivative.value, 0)
        derivative.is_clean = True
    return derivative.value


def as_tensor(derivative: Any) -> Any:
    return dense(cleaned(derivative))


def summed_to(g: Masked, shape: Ints) -> Masked:
    """Undoes broadcasting."""
    return Masked(sum_to(cleaned(g), shape), derived(partial(unbroadcast, shape=shape), g.mask), True)
