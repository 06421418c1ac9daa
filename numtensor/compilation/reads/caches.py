"""What a function under `functools.cache` or `lru_cache` has kept."""

from __future__ import annotations

import functools
import gc
from typing import Any

CACHED_FUNCTION: Any = type(functools.cache(abs))


def entries(function: Any) -> list[Any]:
    """Its keys and results in turn, in the order in which they came. Only the garbage collector is shown them."""
    _, _, limit, count = function.cache_info()
    held = [each for each in gc.get_referents(function) if not _is_machinery(each)]
    # A cache with a limit first shows each key with its result. Its table then has only a link for each key.
    listed = 0 if limit is None else 2 * count
    results = dict(zip(map(id, held[:listed:2]), held[1:listed:2]))
    table = next(each for each in held[listed:] if type(each) is dict)
    if len(table) != count or (listed and results.keys() != set(map(id, table))):
        raise TypeError("this version of Python lays out the cache of a function in an unknown way")
    return [each for key, value in table.items() for each in (key, results[id(key)] if listed else value)]


def _is_machinery(value: Any) -> bool:
    return value is CACHED_FUNCTION or (type(value) is type and value.__name__ == "_lru_list_elem")
