"""Tells a person at a terminal why a program is slow to start."""

from __future__ import annotations

import sys
from contextlib import suppress

from numtensor.kernels import disk_cache

NOTICEABLE_KERNELS = 10  # fewer take well under a second, and most new programs need a few
_compiled = 0


def before_compiling() -> None:
    """Speaks once in a process: at its first kernel if the cache is empty, and otherwise when the wait gets long."""
    global _compiled
    _compiled += 1
    if _compiled == 1 and disk_cache.is_empty():
        _compiled = NOTICEABLE_KERNELS
    if _compiled == NOTICEABLE_KERNELS:
        with suppress(AttributeError, OSError, ValueError):  # stderr may be None, gone or closed
            if sys.stderr.isatty():
                where = f"They are cached in {disk_cache.directory()}, so later runs start faster."
                print(f"numtensor: compiling kernels for this machine. {where}", file=sys.stderr, flush=True)
