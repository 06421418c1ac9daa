"""How much memory is left. Linux grants more than that, and kills the process once it touches the pages."""

from __future__ import annotations

import math
import re
import sys
from pathlib import Path

from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cpu.abi import CHECKED_BYTES

_ROOT = Path("/")
# For each version of cgroups: its line in /proc/self/cgroup, its folder, the limit, and the use that cannot be dropped.
_CGROUPS = (
    ("0::", "sys/fs/cgroup", "memory.max", "anon"),
    (r"\d+:memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)


def may_fit(nbytes: int) -> bool:
    """False only if the bytes cannot be had even with all caches dropped and all swap used."""
    return nbytes < CHECKED_BYTES or nbytes <= min(_room(), sys.maxsize)


def out_of_memory(nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"cannot allocate {nbytes} bytes ({nbytes / 2**30:.1f} GiB); use smaller tensors or batches"
    )


def require(nbytes: int) -> None:
    """For memory that is taken piece by piece, or by Python itself."""
    if not may_fit(nbytes):
        raise out_of_memory(nbytes)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", _text(path), re.MULTILINE)}


def _room() -> float:
    kib = _numbers(_ROOT / "proc/meminfo")
    room = (kib.get("MemTotal", math.inf) - kib.get("AnonPages", 0) - kib.get("Shmem", 0)) * 1024
    membership = _text(_ROOT / "proc/self/cgroup")
    for line, mount, limit_file, used in _CGROUPS:
        for own in map(Path, re.findall(f"^{line}/(.*)", membership, re.MULTILINE)):
            for group in (own, *own.parents):
                if (limit := _text(_ROOT / mount / group / limit_file).strip()).isdecimal():
                    room = min(room, int(limit) - _numbers(_ROOT / mount / group / "memory.stat").get(used, 0))
    return room + kib.get("SwapFree", 0) * 1024
