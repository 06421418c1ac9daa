"""The version of PyTorch whose API numtensor has."""

from __future__ import annotations

import re
from typing import Any

__all__ = ["TorchVersion", "__version__", "cuda", "debug", "git_version", "hip", "xpu"]

_RELEASE = re.compile(r"v?(\d+(?:\.\d+)*)([-_.]?(?:a|b|c|rc|dev|pre))?")


def _ordering_key(version: Any) -> tuple[tuple[int, ...], bool]:
    """The numbers of a release without trailing zeros, and whether it is final."""
    text = ".".join(map(str, version)) if isinstance(version, (tuple, list)) else str(version)
    found = _RELEASE.match(text)
    if found is None:
        raise ValueError(f"{version!r} is not a version such as '2.1' or (2, 1)")
    numbers = [int(part) for part in found[1].split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers), found[2] is None


class TorchVersion(str):
    """A version as text, which is ordered as a version: "2.13" comes after "2.9" and after `(2, 9)`."""

    __slots__ = ()

    def __lt__(self, other: Any) -> bool:
        return _ordering_key(self) < _ordering_key(other)

    def __le__(self, other: Any) -> bool:
        return _ordering_key(self) <= _ordering_key(other)

    def __gt__(self, other: Any) -> bool:
        return _ordering_key(self) > _ordering_key(other)

    def __ge__(self, other: Any) -> bool:
        return _ordering_key(self) >= _ordering_key(other)


__version__ = TorchVersion("2.13.0+numtensor")  # as in search_path/, where the package's metadata is

# Libraries read these to choose among their compiled extensions, none of which numtensor can load.
cuda = hip = xpu = None
debug = False
git_version = "unknown"
