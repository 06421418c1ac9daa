"""Stand-ins for the names in `refused`."""

from __future__ import annotations

import functools
from typing import Any, ClassVar


class Refused:
    """The base of the stand-ins."""

    _refusal: ClassVar[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Refused:
        raise NotImplementedError(cls._refusal)

    def __class_getitem__(cls, parameters: Any) -> type[Refused]:
        """For annotations and generic bases."""
        return cls


@functools.cache
def stand_in(name: str, reason: str) -> type[Refused]:
    """A name that several modules list for one reason is one class."""
    refusal = f"{name} cannot be used: {reason}."
    return type(name, (Refused,), {"_refusal": refusal, "__doc__": refusal})
