"""Bad indices, which kernels report without making the host wait.

The device has one record of two words: the site of the first launch that met a bad index, and the lowest bad index
there. The host reads it whenever it waits for the GPU anyway, and raises before any result reaches the user.
"""

from __future__ import annotations

import ctypes
import struct
import threading
import weakref
from collections.abc import Callable
from functools import cache

from numtensor.kernels.cuda import memory
from numtensor.kernels.cuda.program import Run, nothing, upload
from numtensor.kernels.cuda.recording import active
from numtensor.kernels.cuda.runtime import gpu

Complain = Callable[[int], Exception]
CLEAR = 0, (1 << 63) - 1  # no site, and an index that any other lowers
MOST_UNCHECKED = 1 << 16  # launches. Their list must not grow for ever in a program that never waits.
_LATE = (
    "On the GPU this error is raised at the first wait after the op, and what was computed since then is not valid. "
    "To find the line, run on the CPU or add calls of cuda.synchronize()."
)


class Site:
    """One planned op that checks indices. Kernels know it by the address of a word that points to the record."""

    def __init__(self, complain: Complain) -> None:
        self.complain = complain
        self.pointer = upload([record().address])
        _sites[self.pointer.address] = self


_sites: weakref.WeakValueDictionary[int, Site] = weakref.WeakValueDictionary()
_unchecked: list[Site] = []  # launched since the record was last read
_lock = threading.RLock()
_record = cache(lambda: upload(CLEAR))


def record() -> memory.Block:
    with _lock:  # two threads must not each make one
        return _record()


def checked(launch: Run, complain: Complain) -> Run:
    """For a kernel that takes a site first, and passes it to `native.faults.report` with each bad index."""
    if launch is nothing:
        return nothing
    site = Site(complain)
    address = site.pointer.address

    def run(*words: int) -> None:
        try:
            launch(address, *words)
        finally:  # also after Ctrl-C, since the kernel may be under way
            (_unchecked if active.recording is None else active.recording.sites).append(site)
        _limit_unchecked()

    return run


def launched(sites: list[Site]) -> None:
    """A graph has run these sites."""
    _unchecked.extend(sites)
    _limit_unchecked()


def _limit_unchecked() -> None:
    if len(_unchecked) > MOST_UNCHECKED and active.recording is None:
        raise_pending()


def raise_pending() -> None:
    """Raise the error for a bad index, if there was one. It waits for the GPU only if there can have been."""
    if not _unchecked:
        return
    with _lock:
        count, words = len(_unchecked), (ctypes.c_int64 * 2)()
        gpu().download(ctypes.addressof(words), record().address, 16)
        if not words[0]:
            del _unchecked[:count]
            return
        error = _sites[words[0]].complain(words[1])
        error.add_note(_LATE)
        gpu().upload_bytes(record().address, struct.pack("2q", *CLEAR))
        del _unchecked[:count]
    raise error


def download(target: int, source: int, nbytes: int) -> None:
    """Copy to the host, unless a bad index may have spoilt the values."""
    gpu().download(target, source, nbytes)
    raise_pending()


def synchronize() -> None:
    gpu().synchronize()
    raise_pending()
