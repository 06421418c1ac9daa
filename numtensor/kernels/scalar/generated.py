"""The sources of scalar functions that are made at run time. Nothing here imports Numba."""

from __future__ import annotations

import hashlib
import re

SOURCES: dict[str, str] = {}


def register(label: str, source: str) -> str:
    """A name for `source`, under which `lookup.scalar_function` finds it. The disk cache trusts the name.

    The source defines `function`: assignments with no branch, then a `return`. `lookup` lists what it may call.
    """
    readable = re.sub(r"[^A-Za-z0-9_]", "", label)[:28] or "function"
    name = f"{readable}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    SOURCES[name] = source
    return name
