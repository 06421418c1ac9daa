"""What libraries import from `torch.nn.modules.utils` to write layers of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

__all__ = [
    "_ntuple", "_pair", "_quadruple", "_reverse_repeat_tuple", "_single", "_triple",
    "consume_prefix_in_state_dict_if_present",
]  # fmt: skip


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Iterable[Any], n: int) -> tuple[Any, ...]:
    """With n = 2, it turns the padding of a convolution into that of `pad`."""
    return sum(((item,) * n for item in tuple(t)[::-1]), ())


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Takes a prefix such as "module." off the keys that have it, in place."""
    for table in (state_dict, getattr(state_dict, "_metadata", {})):
        renamed = {key: key.removeprefix(prefix) for key in table if key.startswith(prefix)}
        if table is not state_dict and prefix.rstrip(".") in table:  # there a module's key has no final dot
            renamed[prefix.rstrip(".")] = ""
        table.update({new: table.pop(old) for old, new in renamed.items()})
