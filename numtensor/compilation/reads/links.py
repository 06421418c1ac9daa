"""The links that many kinds of object have, and what it means that two values are the same."""

from __future__ import annotations

import enum
import functools
import operator
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from numtensor.compilation.reads import purity
from numtensor.compilation.reads.paths import AccessPath, CompareBy, DictGet, Dot, GetAttr, PassTo, Subscript
from numtensor.core.dispatch import current
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor

SEQUENCES = (list, tuple, deque)
CONTAINERS = (*SEQUENCES, dict, OrderedDict, defaultdict, set, frozenset)


def same(a: Any, b: Any) -> bool:
    """Equal in every way that can reach a result, so 1 is not 1.0 and 0.0 is not -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(b) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(b, (float, complex, range, np.inexact)):
        return repr(a) == repr(b)
    return purity.is_atom(b) and bool(a == b)


# Any object

ITSELF = AccessPath(comparison=CompareBy.WHOLE)  # an object with this link cannot be replaced by one like it
TYPE = AccessPath(PassTo(type))
IDENTITY = AccessPath(PassTo(id), label="which object $ is", comparison=CompareBy.ID)
LENGTH = AccessPath(PassTo(len), comparison=CompareBy.SIZE)
KEYS = AccessPath(PassTo(tuple), label="the keys of $", comparison=CompareBy.WHOLE)
ATTRIBUTE_COUNT = AccessPath(Dot("__dict__"), PassTo(len), label="the attributes of $", comparison=CompareBy.SIZE)
ATTRIBUTE_NAMES = AccessPath(Dot("__dict__"), PassTo(tuple), label="the attributes of $", comparison=CompareBy.WHOLE)
FUNCTION = AccessPath(Dot("__func__"), label="$")  # of a method


@functools.lru_cache(maxsize=4096)
def own_attribute(name: str) -> AccessPath:
    """An entry of an object's `__dict__`."""
    return AccessPath(Dot("__dict__"), DictGet(name), label=f"$.{name}")


@functools.lru_cache(maxsize=4096)
def named_entry(name: str) -> AccessPath:
    """An entry of a namespace, such as a global variable."""
    return AccessPath(DictGet(name), label=name)


def slot(name: str) -> AccessPath:
    return AccessPath(GetAttr(name), label=f"$.{name}")


@functools.lru_cache(maxsize=4096, typed=True)
def item_at(key: int | str) -> AccessPath:
    return AccessPath(Subscript(key))


def cell(index: int, name: str) -> AccessPath:
    """A variable of a function's closure."""
    return AccessPath(Dot("__closure__"), Subscript(index), Dot("cell_contents"), label=name)


# Tensors


class History(enum.Enum):
    """What a backward pass finds at a tensor. A trace holds only for tensors with the same kind of history."""

    NONE = enum.auto()  # it needs no gradient
    LEAF = enum.auto()
    COMPUTED = enum.auto()
    HOOKED = enum.auto()  # the pass would call a hook, or fill the `.grad` of a result


# Each guard calls `history_of` for each tensor, and a global is found faster than a member of an enum.
_NONE, _LEAF, _COMPUTED, _HOOKED = History


def _up_to_date(tensor: Tensor) -> Tensor:
    """A plain view that is first reached inside a transform counts as it was before that transform's writes."""
    if tensor._level is not None or state.level is None:
        return current(tensor)
    with switched(level=None):
        return current(tensor)


def history_of(tensor: Tensor) -> History:
    node = (tensor if tensor._base is None and tensor._level is None else _up_to_date(tensor))._node
    if node is None:
        return _NONE
    if node.hooks or tensor._backward_listener or (node.plan and node.tensor):
        return _HOOKED
    return _COMPUTED if node.plan else _LEAF


def extras(tensor: Tensor) -> tuple[str, ...]:
    """The attributes that a user gave it."""
    return tuple(name for name in vars(tensor) if not hasattr(Tensor, name))


def _made_by(tensor: Tensor) -> str | None:
    node = tensor._node
    return node.name() if node is not None and node.plan else None


HISTORY = AccessPath(
    PassTo(history_of), label="whether $ needs a gradient, is a leaf or has hooks", comparison=CompareBy.WHOLE
)
LAYOUT = AccessPath(Dot("_layout"), label="the shape, strides or dtype of $")
EXTRAS = AccessPath(PassTo(extras), label="the attributes of $", comparison=CompareBy.WHOLE)
GRAD = AccessPath(Dot("_grad"), label="$.grad")
GRAD_FN_NAME = AccessPath(PassTo(_made_by), label="$.grad_fn")
IS_NO_VIEW = AccessPath(Dot("_base"), PassTo(operator.is_, (None,)), label="$._base")
