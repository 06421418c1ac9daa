"""Methods of Tensor whose modules are imported on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base import first_use
from numtensor.core.tensor import Tensor


class UnloadedMethod:
    """Stands in Tensor for a method until that is first looked up, and then puts `load(name)` in its own place."""

    __slots__ = ("load", "name")

    def __init__(self, name: str, load: Callable[[str], Any]) -> None:
        self.name = name
        self.load = load

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        method = self.load(self.name)
        if vars(Tensor).get(self.name) is self:  # or the user has replaced it
            setattr(Tensor, self.name, method)
        return method.__get__(instance, owner)


def _load_all() -> None:
    for member in list(vars(Tensor).values()):
        if type(member) is UnloadedMethod:
            member.__get__(None, Tensor)


first_use.completed_by(_load_all)
