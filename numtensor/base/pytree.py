"""Nested tuples, lists, dicts and registered containers, seen as a flat list of leaves."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

MAX_DEPTH = 100
_TOO_DEEP = f"containers nest at most {MAX_DEPTH} deep; does one hold itself?"
_MAPPINGS = (dict, OrderedDict, defaultdict)
_CONTAINERS: Any = (tuple, list, dict)  # or subclasses, most of which are leaves


class _Registered(NamedTuple):
    flatten: Callable[[Any], tuple[Iterable[Any], Any]]  # gives the children, and a context that holds the rest
    unflatten: Callable[[Iterable[Any], Any], Any]


_registered: dict[type, _Registered] = {}


def register(kind: type, flatten: Callable[[Any], Any], unflatten: Callable[[Any, Any], Any]) -> None:
    """Makes a user's class a container."""
    global _CONTAINERS
    _registered[kind] = _Registered(flatten, unflatten)
    _CONTAINERS = (*_CONTAINERS, kind)


def _children(tree: Any) -> Collection[Any] | None:
    kind = type(tree)
    if kind is tuple or kind is list:
        return tree
    if kind in _registered:
        return list(_registered[kind].flatten(tree)[0])
    if isinstance(tree, tuple) and hasattr(kind, "_fields"):
        return tree
    return tree.values() if kind in _MAPPINGS else None


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _CONTAINERS):
        return [tree]
    found: list[Any] = []
    _collect(tree, found, 0)
    return found


def _collect(tree: Any, found: list[Any], depth: int) -> None:
    children = tree if type(tree) is tuple else _children(tree)
    if children is None:
        found.append(tree)
        return
    if depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    for child in children:
        if isinstance(child, _CONTAINERS):
            _collect(child, found, depth + 1)
        else:
            found.append(child)


def is_leaf(tree: Any) -> bool:
    return not isinstance(tree, _CONTAINERS) or _children(tree) is None


def tree_map(function: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    if not isinstance(tree, _CONTAINERS) or (children := _children(tree)) is None:
        return function(tree)
    if depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    items, kind = [], type(tree)
    for child in children:
        items.append(tree_map(function, child, depth + 1) if isinstance(child, _CONTAINERS) else function(child))
    if kind is tuple:
        return tuple(items)
    if kind in _MAPPINGS:
        mapping = tree.copy()
        mapping.update(zip(tree, items))
        return mapping
    if kind in _registered:
        return _registered[kind].unflatten(items, _registered[kind].flatten(tree)[1])
    return items if kind is list else kind(*items)


def rebuild(like: Any, new_leaves: Iterable[Any]) -> Any:
    """A tree shaped as `like`, with other leaves."""
    supply = iter(new_leaves)
    return tree_map(lambda _: next(supply), like) if isinstance(like, _CONTAINERS) else next(supply)


def spread(prefix: Any, tree: Any, exact: bool = False) -> list[Any] | None:
    """For each leaf of `tree`, the leaf of `prefix` at or above its place; None if the two do not match."""
    given, children = _children(prefix), _children(tree)
    if given is None:
        return None if exact and children is not None else [prefix] * len(leaves(tree))
    if children is None or len(given) != len(children):
        return None
    if (type(prefix) in _MAPPINGS) != (type(tree) in _MAPPINGS):
        return None
    if type(tree) in _registered and type(prefix) is type(tree):
        flatten = _registered[type(tree)].flatten
        if flatten(prefix)[1] != flatten(tree)[1]:
            return None
    elif type(tree) in _MAPPINGS:
        if prefix.keys() != tree.keys():
            return None
        given = [prefix[key] for key in tree]
    found = []
    for part, child in zip(given, children):
        below = spread(part, child, exact)
        if below is None:
            return None
        found += below
    return found


def describe(tree: Any) -> str:
    return repr(tree_map(lambda _: ..., tree)).replace("Ellipsis", "*")
