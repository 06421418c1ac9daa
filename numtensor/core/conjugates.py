"""The results of `conj`, which are views in PyTorch. Here they are copies, so that no kernel needs a flag for them.

Two rules hide the difference, and `history/conjugates.py` carries them out. A write to the original is repeated on each
copy that is still alive. And a write to a copy goes to the original, from where it comes back by the first rule.

    h = z.mH     # a copy, listed in `followers` under the storage of z
    z[0] = 1j    # also writes -1j to h[:, 0]
    h[0] = 2j    # writes -2j to z[:, 0], and so 2j to h[0]

`core/lent_conjugates.py` deals with writes that NumPy makes to the original.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.extents import addresses_of
from numtensor.core.lent_conjugates import watch_if_exposed, watched
from numtensor.core.state import state
from numtensor.core.tensor import Tensor


class ConjugateVersion(int):
    """The version of a copy's storage, by which all of its aliases know that they may not be written directly."""


class Follower(weakref.ref[Tensor]):
    """A copy. It holds its `_original` itself, so that this record keeps nothing alive."""

    __slots__ = ("is_recorded", "layout", "observer_ids", "storage_id")
    storage_id: int  # of the original
    layout: Layout  # as it was made; an op such as `t_` may give the handle another
    is_recorded: bool  # grad mode was on
    observer_ids: tuple[int, ...]  # of those that saw it made


# By the id of the original's storage, and then by their own. While it is empty, a write pays one test of that.
followers: dict[int, dict[int, Follower]] = {}


def as_conjugate(copy: Tensor, original: Tensor) -> Tensor:
    """Ties a new tensor to a view of its original that nobody else has. So are their values at all levels below."""
    copy._storage.version = ConjugateVersion(copy._storage.version)
    copy._original = original
    copy._extent = addresses_of(copy)  # which makes `detach` look for `_original`
    follower = Follower(copy, _forget)
    follower.storage_id = id(original._storage)
    follower.layout = copy._layout
    follower.is_recorded = state.grad_enabled
    follower.observer_ids = tuple(map(id, state.observers))
    followers.setdefault(follower.storage_id, {})[id(follower)] = follower
    if copy._level is not None:
        as_conjugate(copy._inner, original._inner)
    elif original._storage.sharing or watched:
        watch_if_exposed(copy, follower.layout)
    return copy


def _forget(follower: Any, followers: dict[int, dict[int, Follower]] = followers) -> None:
    siblings = followers.get(follower.storage_id, {})
    siblings.pop(id(follower), None)
    if not siblings:
        followers.pop(follower.storage_id, None)


def is_conjugate(x: Tensor) -> bool:
    return type(x._storage.version) is ConjugateVersion


def involve(x: Tensor) -> bool:
    """Whether its memory is a copy's or an original's. A short cut must then leave a write to the general path."""
    return id(x._storage) in followers or is_conjugate(x)


def copies_following(storage_id: int) -> Iterator[Tensor]:
    """The conjugates that a write to the storage would change, with their own conjugates."""
    for follower in list(followers.get(storage_id, {}).values()):
        if (copy := follower()) is not None and is_conjugate(copy):
            yield copy
            yield from copies_following(id(copy._storage))


def watch_followers(storage: Any) -> None:
    """Another library has just got this memory."""
    for follower in list(followers.get(id(storage), {}).values()):
        if (copy := follower()) is not None and is_conjugate(copy):
            watch_if_exposed(copy, follower.layout)
            watch_followers(copy._storage)


def follows(x: Tensor, storage_ids: Iterable[int]) -> bool:
    """Whether `x` is in the memory of a conjugate that a write to one of these storages would change."""
    return is_conjugate(x) and any(c._storage is x._storage for each in storage_ids for c in copies_following(each))


def original_storages(x: Tensor) -> list[Any]:
    """The storages that `x` follows: none, or that of its original, and so on if that is a conjugate too."""
    original = (x if x._base is None else x._base)._original
    return [] if original is None else [original._storage, *original_storages(original)]
