"""Linear maps that treat each dim of an image by itself, as interpolation and average pooling do."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

Array = np.ndarray[Any, Any]
MOST_TAPS = 1 << 17  # of one axis; its table takes as much memory as a row of that many float64s, twice
MOST_KEPT_TAPS = 1 << 20  # in each cache that holds tables, since random crops and recordings bring ever new sizes


class Axis:
    """A sparse matrix from `size` pixels to `count`. Equal ones should be one object, which then has one plan.

    Tap t adds pixel `places[t]`, times `weights[t]`, to result `owners[t]`. The owners are in order. Each result is
    then divided by its `divisors`. A pixel with no weight has no tap, since it may be infinite.
    """

    def __init__(
        self, size: int, count: int, owners: Array, places: Array, weights: Array, divisors: Array | None = None
    ) -> None:
        self.size = size
        self.count = count
        self.owners = owners
        self.places = places
        self.weights = weights
        self.divisors = np.ones(count) if divisors is None else divisors
        # Weak, since a cycle would keep both tables until Python's next full collection.
        self._transpose_of: Callable[[], Axis | None] = lambda: None

    def __repr__(self) -> str:
        return f"Axis({self.size} to {self.count})"

    @staticmethod
    def of_table(size: int, places: Array, weights: Array, divisors: Array | None = None) -> Axis:
        """Row i of `places` and of `weights` holds the taps of result i."""
        owners, taps = np.nonzero(weights)
        return Axis(size, len(places), owners, places[owners, taps], weights[owners, taps], divisors)

    @staticmethod
    def of_means(size: int, starts: Array, stops: Array, divisors: Array) -> Axis:
        """The sum of each range of pixels, over its divisor. So the mean of equal integers is exact.

        Both are shrunk by a power of two. That keeps the sum in range, and leaves many divisors 1.
        """
        places = starts[:, None] + np.arange((stops - starts).max())
        shrinking = np.exp2(-np.ceil(np.log2(divisors)))
        return Axis.of_table(size, places, (places < stops[:, None]) * shrinking[:, None], divisors * shrinking)

    @property
    def transposed(self) -> Axis:
        return self._transpose_of() or self._own_transpose

    @cached_property
    def _own_transpose(self) -> Axis:
        order = np.argsort(self.places, kind="stable")
        weights = self.weights / self.divisors[self.owners]
        other = Axis(self.count, self.size, self.places[order], self.owners[order], weights[order])
        other._transpose_of = weakref.ref(self)
        return other

    @property
    def unsigned(self) -> Axis:
        """With the same taps, none of which can cancel another."""
        return self._own_unsigned or self

    @cached_property
    def _own_unsigned(self) -> Axis | None:
        """None in place of itself, which would be a cycle."""
        if (self.weights > 0).all():
            return None
        return Axis(self.size, self.count, self.owners, self.places, np.ones_like(self.weights))

    @cached_property
    def ends(self) -> Array:
        """For each result, how many taps it and those before it have."""
        return np.bincount(self.owners, minlength=self.count).cumsum()

    @cached_property
    def has_empty_results(self) -> bool:
        return bool((np.diff(self.ends, prepend=0) == 0).any())


Axes = tuple[Axis | None, ...]  # for the last dims of a tensor, where None leaves a dim as it is
Arguments = ParamSpec("Arguments")
Made = TypeVar("Made", bound=Axis | Axes | None)


def taps_of(axes: Axis | Axes | None) -> int:
    """A measure of their tables' memory."""
    return sum(len(axis.places) + axis.count for axis in (axes if isinstance(axes, tuple) else (axes,)) if axis)


def keeping_axes(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """`lru_cache`, but it starts afresh when its tables have become long."""
    taps = 0

    @lru_cache(maxsize=256)
    def kept(*args: Any) -> Made:
        nonlocal taps
        made = cast(Callable[..., Made], make)(*args)
        taps += taps_of(made)
        if taps > MOST_KEPT_TAPS:
            taps = taps_of(made)
            kept.cache_clear()
        return made

    return cast(Callable[Arguments, Made], kept)
