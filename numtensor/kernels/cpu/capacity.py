"""How much memory and CPU time the process may use.

Linux grants more memory than is left, and kills the process once it touches the pages.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cpu.abi import CHECKED_BYTES

_ROOT = Path("/")
# For each version of cgroups: the limit, and the use that cannot be dropped.
_MEMORY_FILES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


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


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's cgroups and of all above them, whose limits hold too."""
    membership = _text(_ROOT / "proc/self/cgroup")
    for line, mount in (("0::", ""), (rf"\d+:(?:\w+,)*{controller}(?:,\w+)*:", controller)):
        for own in map(Path, re.findall(f"^{line}/(.*)", membership, re.MULTILINE) or [""]):
            yield from (_ROOT / "sys/fs/cgroup" / mount / group for group in (own, *own.parents))


def _room() -> float:
    kib = _numbers(_ROOT / "proc/meminfo")
    room = (kib.get("MemTotal", math.inf) - kib.get("AnonPages", 0) - kib.get("Shmem", 0)) * 1024
    for group in _cgroups("memory"):
        for limit_file, used in _MEMORY_FILES:
            if (limit := _text(group / limit_file).strip()).isdecimal():
                room = min(room, int(limit) - _numbers(group / "memory.stat").get(used, 0))
    return room + kib.get("SwapFree", 0) * 1024


def cpu_quotas() -> Iterator[int]:
    """The CPUs that each cgroup with a quota allows, rounded up."""
    for group in _cgroups("cpu"):
        text = " ".join(_text(group / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        if found := re.match(r"\s*(\d+)\s+([1-9]\d*)", text):
            yield math.ceil(int(found[1]) / int(found[2]))
