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
from numtensor.kernels.cpu.runtime.abi import CHECKED_BYTES

_ROOT = Path("/")


def may_fit(nbytes: int) -> bool:
    """False only if the bytes cannot be had even with all caches dropped and all allowed swap used."""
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


def _limit(path: Path) -> float:
    text = _text(path).strip()
    return int(text) if text.isdecimal() else math.inf


def _room() -> float:
    kib = _numbers(_ROOT / "proc/meminfo")
    memory = (kib.get("MemTotal", math.inf) - kib.get("AnonPages", 0) - kib.get("Shmem", 0)) * 1024
    swap, both = kib.get("SwapFree", 0) * 1024.0, math.inf
    for group in _cgroups("memory"):
        used = _numbers(group / "memory.stat")
        # Version 2 of cgroups limits memory and swap apart. Shared memory, unlike other files, cannot be dropped.
        memory = min(memory, _limit(group / "memory.max") - used.get("anon", 0) - used.get("shmem", 0))
        swapped = int(_text(group / "memory.swap.current") or 0) - used.get("swapcached", 0)
        swap = min(swap, max(0, _limit(group / "memory.swap.max") - swapped))
        # Version 1 limits memory, and the sum of both.
        resident = used.get("total_rss", 0) + used.get("total_shmem", 0)
        memory = min(memory, _limit(group / "memory.limit_in_bytes") - resident)
        both = min(both, _limit(group / "memory.memsw.limit_in_bytes") - resident - used.get("total_swap", 0))
    return min(memory + swap, both)


def cpu_quotas() -> Iterator[int]:
    """The CPUs that each cgroup with a quota allows, rounded up."""
    for group in _cgroups("cpu"):
        text = " ".join(_text(group / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        if found := re.match(r"\s*(\d+)\s+([1-9]\d*)", text):
            yield math.ceil(int(found[1]) / int(found[2]))
