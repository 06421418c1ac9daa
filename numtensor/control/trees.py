"""The containers that branches return and loops carry, seen as flat lists of tensors that must match."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from numtensor.base import dtypes, pytree
from numtensor.base.layout import Layout, contiguous
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.subclasses import in_class_of
from numtensor.primitives.copies import clone, full

_NUMBERS = (bool, int, float, complex)


class MismatchError(RuntimeError):
    """Two branches, or two steps of a loop, give values of different kinds."""


def require_callable(op: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{op}: {name} must be a function, not {type(function).__name__}")


def require_sequence(op: str, name: str, value: Any) -> None:
    if not isinstance(value, (tuple, list)):
        raise TypeError(f"{op}: {name} must be a tuple or a list, not {type(value).__name__}; write (x,) for one value")


def own_copy(x: Tensor) -> Tensor:
    """What crosses from one step or branch to the next is a value, which a later write to its source leaves alone."""
    return clone(x) if type(x) is Tensor else in_class_of(x, clone(x))


def _plain(leaf: Any) -> Any:
    return leaf.item() if isinstance(leaf, (np.number, np.bool_)) else leaf


def _number_as_tensor(op: str, number: Any, beside: Sequence[Layout]) -> Tensor:
    """A float takes the precision of the tensors beside it, as it would in arithmetic with them."""
    dtype = dtypes.of_number(type(number))
    inexact = [layout.dtype for layout in beside if not layout.dtype.is_exact]
    if inexact and not dtype.is_exact:
        widest = reduce(dtypes.promote_types, inexact)
        dtype = widest.to_complex() if dtype.is_complex else widest.to_real()
    device = beside[0].device if beside else state.default_device
    return full(contiguous((), dtype, device), dtypes.convert(op, number, dtype))


def _described(leaf: Any) -> str:
    return f"{leaf} on {leaf.device}" if isinstance(leaf, Layout) else repr(leaf)


class Template:
    """The structure of a container, and the shape, dtype and device of each of its tensors.

    Numbers count as 0-d tensors. None and strings are part of the structure.
    """

    def __init__(self, op: str, name: str, tree: Any, beside: Sequence[Tensor] = ()) -> None:
        self.op = op
        self.name = name
        leaves = list(map(_plain, pytree.leaves(tree)))
        others = [x._layout for x in (*leaves, *beside) if isinstance(x, Tensor)]
        self._numbers = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, _NUMBERS)}
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, _NUMBERS):
                leaves[place] = _number_as_tensor(op, leaf, others)
            elif not (leaf is None or isinstance(leaf, (Tensor, str))):
                raise TypeError(
                    f"{op}: {name} must be tensors or numbers, or tuples, lists and dicts of those, but has a "
                    f"{type(leaf).__name__}"
                )
        self.tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]  # of `tree` itself
        self._tree = tree
        self._is_one_tensor = isinstance(tree, (Tensor, *_NUMBERS))  # a short cut for each step of a loop
        self._leaves = [leaf._layout if isinstance(leaf, Tensor) else leaf for leaf in leaves]

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        if self._is_one_tensor:
            return tensors[0]
        supply = iter(tensors)
        return pytree.rebuild(self._tree, [next(supply) if type(leaf) is Layout else leaf for leaf in self._leaves])

    def fit_numbers_to(self, tree: Any) -> None:
        """Gives its numbers the dtypes and devices of their counterparts in `tree`, where those can hold them."""
        found = pytree.spread(tree, self._tree, exact=True) if self._numbers else None
        if found is None:
            return
        beside = [each for each in self._leaves if type(each) is Layout]
        for place, number in self._numbers.items():
            other, own = _plain(found[place]), self._leaves[place]
            if isinstance(other, _NUMBERS) and dtypes.of_number(type(other)).kind > own.dtype.kind:
                other = _number_as_tensor(self.op, other, [own, *beside])
            if isinstance(other, Tensor) and dtypes.of_number(type(number)).kind <= other._layout.dtype.kind:
                self._leaves[place] = contiguous((), other._layout.dtype, other._layout.device)

    def with_fitted_numbers(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Its own tensors, or what has become of them, with the numbers made anew after `fit_numbers_to`."""
        places = [place for place, leaf in enumerate(self._leaves) if type(leaf) is Layout]
        return [
            self._like(self._leaves[place], self._numbers[place], self.name, place) if place in self._numbers else x
            for place, x in zip(places, tensors, strict=True)
        ]

    def matching(self, name: str, tree: Any) -> list[Tensor]:
        """The tensors of another container, in this one's order."""
        if self._is_one_tensor and type(tree) is Tensor and tree._layout is self._leaves[0]:
            return [tree]
        found = pytree.spread(tree, self._tree, exact=True)
        if found is None:
            raise MismatchError(
                f"{self.op}: {name} must have the structure of {self.name}, which is {pytree.describe(self._tree)}, "
                f"but has {pytree.describe(tree)}"
            )
        tensors = []
        for place, (given, wanted) in enumerate(zip(found, self._leaves)):
            if type(wanted) is Layout:
                tensors.append(self._like(wanted, given, name, place))
            elif type(given) is not type(wanted) or given != wanted:
                raise self._mismatch(name, place, given)
        return tensors

    def _like(self, wanted: Layout, given: Any, name: str, place: int) -> Tensor:
        if isinstance(given, Tensor):
            has = given._layout
            if has is wanted or (has.shape, has.dtype, has.device) == (wanted.shape, wanted.dtype, wanted.device):
                return given
        number = _plain(given)
        if (
            isinstance(number, _NUMBERS)
            and not wanted.ndim
            and dtypes.of_number(type(number)).kind <= wanted.dtype.kind
        ):
            return full(wanted, dtypes.convert(self.op, number, wanted.dtype))
        raise self._mismatch(name, place, given)

    def _mismatch(self, name: str, place: int, given: Any) -> MismatchError:
        has = _described(given._layout if isinstance(given, Tensor) else given)
        return MismatchError(
            f"{self.op}: value {place} of {name} is {has}, but that of {self.name} is "
            f"{_described(self._leaves[place])}. Give both the same shape, dtype and device."
        )
