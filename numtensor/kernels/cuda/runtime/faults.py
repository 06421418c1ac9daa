"""Bad indices and other bad values, which kernels report without making the host wait.

The device has one record of two words: the site of the first launch that met a bad index, and the lowest bad index
there. The host reads it whenever it waits for the GPU anyway, and raises before any result reaches the user.

While the record holds a fault, indexed writes, optimisers' steps and a compiled function's writes do nothing. So the
fault concerns every thread that launched one of those or a check, and each of them gets the error at its next wait.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial

from numtensor.base import system
from numtensor.base.interrupts import uninterrupted
from numtensor.errors import running_op
from numtensor.kernels.backend import Complain, Run
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.program import nothing, upload
from numtensor.kernels.cuda.runtime.recording import active, needs_host

CLEAR = 0, (1 << 63) - 1  # no site, and an index that any other lowers
MOST_UNCHECKED = 1 << 16  # launches. Their list must not grow for ever in a program that never waits.
_LATE = (
    "On the GPU this error is raised at the first wait after the op, and what was computed since then is not valid. "
    "To find the line, run on the CPU or add calls of cuda.synchronize()."
)


class Site:
    """One planned op that checks indices. Kernels know it by the address of a word that points to the record."""

    def __init__(self, complain: Complain, is_late: bool, usual_ops: Sequence[str]) -> None:
        self.complain, self.is_late, self.usual_ops = complain, is_late, usual_ops
        self.pointer = upload([record().address])
        # Unlike a weak dictionary's, this callback runs no Python code, which would swallow Ctrl-C.
        _sites[self.pointer.address] = weakref.ref(self, partial(_sites.pop, self.pointer.address))


Launched = tuple[Site, str | None]  # with the public op that launched it, which a compiled function does not know


class _Thread(threading.local):
    faults_before: int | None = None  # how many had been found when it first relied on the record since its last wait


_sites: dict[int, weakref.ref[Site]] = {}
_unchecked: list[Launched] = []  # since the record was last read
_under_way: dict[int, Sequence[Launched]] = {}  # by thread: launches that may have been made, and are not listed yet
_found: tuple[int, Callable[[], Exception]] = 0, RuntimeError  # how many faults so far, and the last one's error
_thread = _Thread()
_lock = threading.RLock()
_record = cache(lambda: upload(CLEAR))


def _forget_parent() -> None:
    """A forked child has no GPU to ask, and its work on the CPU must go on."""
    global _lock
    _lock, _thread.faults_before = threading.RLock(), None
    _unchecked.clear()
    _under_way.clear()


system.after_fork_in_child(_forget_parent)


def record() -> memory.DeviceBlock:
    with _lock:  # two threads must not each make one
        return _record()


def rely_on_record() -> None:
    """Call this before a launch that a fault would spoil or cancel."""
    if _thread.faults_before is None:
        _thread.faults_before = _found[0]


def run_noting(sites: Sequence[Launched], launch: Run, *words: int) -> None:
    rely_on_record()
    thread = threading.get_ident()
    _under_way[thread] = sites
    try:
        launch(*words)
    finally:  # also after Ctrl-C, since the kernels may be under way
        _unchecked.extend(sites)
        _under_way.pop(thread, None)
    if len(_unchecked) > MOST_UNCHECKED:
        raise_pending()


def checked(launch: Run, complain: Complain, waits: bool = False, usual_ops: Sequence[str] = ()) -> Run:
    """For a kernel that takes a site first, and passes it to `native.faults.report` with each bad index.

    If it `waits`, the error is raised at once. A message that names no op gets `usual_ops` in a compiled function.
    """
    if launch is nothing:
        return nothing
    site = Site(complain, not waits, usual_ops)
    address = site.pointer.address

    def run(*words: int) -> None:
        if waits:
            needs_host()
        if active.recording is None:
            run_noting([(site, running_op())], launch, address, *words)
        else:
            active.recording.sites.append(site)
            launch(address, *words)
        if waits:
            raise_pending()

    return run


def _error(site: Site, index: int, ops: Sequence[str]) -> Exception:
    error = site.complain(index)
    if not site.is_late:
        return error
    if ops and not str(error).startswith(f"{ops[0]}:"):
        error.args = (f"{' or '.join(ops)}: {error}",)
    if any(frame.f_code.co_name == "__getitem__" for frame, _ in traceback.walk_stack(sys._getframe())):
        error = RuntimeError(*error.args)  # a for loop would take an IndexError for the end of the sequence
    error.add_note(_LATE)
    vars(error)["is_from_earlier_op"] = True
    return error


def _take_fault(address: int, index: int) -> None:
    """The record is cleared first, or a thread could note the new count and still have its write skipped."""
    global _found
    site = _sites[address]()
    assert site is not None  # the lists of launches keep it
    launched = [each for sites in list(_under_way.values()) for each in sites] + _unchecked
    ops = sorted({op for each, op in launched if each is site and op})
    rely_on_record()  # this thread may be reading spoilt values
    gpu().upload_bytes(record().address, struct.pack("2q", *CLEAR))
    _found = _found[0] + 1, partial(_error, site, index, ops or site.usual_ops)


def _read_record() -> None:
    with _lock:
        count = len(_unchecked)
        words = (ctypes.c_int64 * 2)()
        gpu().download(ctypes.addressof(words), record().address, 16)
        if words[0]:
            uninterrupted(_take_fault, *words)
        del _unchecked[:count]


def raise_pending() -> None:
    """Raise the error for a bad index, if there was one. It waits for the GPU only if there can have been."""
    if _under_way or _unchecked:
        _read_record()
    count, make_error = _found
    error = None if _thread.faults_before in (None, count) else make_error()
    _thread.faults_before = None  # only now, so that Ctrl-C cannot lose the error
    if error is not None:
        try:
            raise error
        finally:
            del error  # or its traceback would hold it in a cycle, with the tensors of all the frames


def download(target: int, source: int, nbytes: int) -> None:
    """Copy to the host, unless a bad index may have spoilt the values."""
    gpu().download(target, source, nbytes)
    raise_pending()


def synchronize() -> None:
    gpu().synchronize()
    raise_pending()
