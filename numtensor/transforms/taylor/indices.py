"""Multi-indices, which name derivatives: (2, 1) is twice by the first variable, and once by the second."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from functools import lru_cache

Index = tuple[int, ...]


def unit(variable: int, count: int) -> Index:
    """The first derivative by one of `count` variables."""
    return tuple([int(each == variable) for each in range(count)])


def plus(first: Index, second: Index) -> Index:
    return tuple(map(int.__add__, first, second))


def minus(first: Index, second: Index) -> Index:
    return tuple(map(int.__sub__, first, second))


@lru_cache(maxsize=4096)
def up_to(index: Index) -> list[Index]:
    """All that are nowhere above `index`, each after those that are below itself. The first is the value's."""
    return list(itertools.product(*[range(order + 1) for order in index]))


def closure(indices: Iterable[Index]) -> list[Index]:
    """The derivatives that these are computed from, themselves included, in an order that works."""
    return sorted({below for index in indices for below in up_to(index) if any(below)})


@lru_cache(maxsize=4096)
def splits(index: Index) -> list[tuple[int, Index, Index]]:
    """The terms of Leibniz's rule: a weight, and the derivative of each factor."""
    return [(math.prod(map(math.comb, index, part)), part, minus(index, part)) for part in up_to(index)]


@lru_cache(maxsize=4096)
def peeled(index: Index) -> tuple[Index, Index]:
    """A first derivative, and the rest. The rarest variable leaves the fewest terms."""
    variable = index.index(min(filter(None, index)))
    first = unit(variable, len(index))
    return first, minus(index, first)


@lru_cache(maxsize=4096)
def chain_terms(index: Index) -> list[tuple[int, Index, Index]]:
    """Those of the chain rule, `slope * x'`: a weight, the derivative of the slope, and that of x."""
    first, rest = peeled(index)
    return [(weight, of_slope, plus(of_x, first)) for weight, of_slope, of_x in splits(rest)]
