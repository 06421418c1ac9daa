"""Stand-ins for what numtensor will not have.

A library that supports a feature imports its names even in a program that never uses it. So each such name is a class
that can be imported, subclassed and given to `isinstance`, and that raises when it is called.
"""

from __future__ import annotations

from typing import Any, NoReturn


class Refused(type):
    """The type of a stand-in."""

    refusal: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls.refusal)

    def __getitem__(cls, parameters: Any) -> Refused:
        """For annotations and generic bases."""
        return cls


def refused(module: str, name: str, reason: str) -> Refused:
    refusal = f"{module}.{name} cannot be used: {reason}"
    return Refused(name, (), {"refusal": refusal, "__module__": module, "__doc__": f"Raises when it is used: {reason}"})
