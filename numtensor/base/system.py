"""All that depends on the operating system. No other module tests which system it runs on.

Linux is the tested system. Each function says what Windows and macOS do in its place, or what is left out there.
Only 64-bit systems are supported.

This module imports nothing of numtensor, since `interop.mpi.join_watcher` also loads it outside the package.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import errno
import math
import os
import re
import signal
import stat
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import IO, Any

NAME = sys.platform
LINUX = NAME == "linux"
MACOS = NAME == "darwin"
WINDOWS = NAME == "win32"

if WINDOWS:
    _libc = ctypes.CDLL("ucrtbase")
    _kernel32 = ctypes.CDLL("kernel32")
else:
    import fcntl

    _libc = ctypes.CDLL(None)


# ---- C functions for kernels


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def c_functions() -> dict[str, int]:
    """The addresses of the functions that kernels call, by names that are the same on every system.

    The linker is given these, so a kernel's source never depends on the system. `malloc` and `free` are here because
    Windows can have several C libraries in a process, and memory must go back to the one that it came from.
    """
    if WINDOWS:
        functions = {
            "yield": _kernel32.SwitchToThread,
            "get_thread_local": _kernel32.FlsGetValue,
            "set_thread_local": _kernel32.FlsSetValue,  # the systems disagree on which result means success
        }
    else:
        functions = {
            "yield": _libc.sched_yield,
            "get_thread_local": _libc.pthread_getspecific,
            "set_thread_local": _libc.pthread_setspecific,
            "madvise": _libc.madvise,
        }
    functions |= {"malloc": _libc.malloc, "free": _libc.free}
    return {f"numtensor_{name}": _address(function) for name, function in functions.items()}


HUGE_PAGE_ADVICE = 14 if LINUX else 0  # MADV_HUGEPAGE. With 0, kernels do not call `madvise`.

# Lets another thread have this core. Unlike `os.sched_yield`, it keeps the GIL.
yield_with_gil = ctypes.PYFUNCTYPE(ctypes.c_int)(c_functions()["numtensor_yield"])


# ---- Threads

_ThreadAttributes = ctypes.c_int64 * 16  # room for a pthread_attr_t on any system
_NO_MORE_KEYS = -1  # FLS_OUT_OF_INDEXES
_RESERVE_STACK = 0x10000  # STACK_SIZE_PARAM_IS_A_RESERVATION: pages are committed only when they are touched
_FOR_EVER = -1  # INFINITE


def new_thread_local_key() -> int:
    """A key under which each thread can keep one block from `malloc`, which is freed when the thread ends."""
    if WINDOWS:
        index = _kernel32.FlsAlloc(_libc.free)
        error = errno.EAGAIN if index == _NO_MORE_KEYS else 0
    else:
        key = ctypes.c_uint64()  # Linux fills the low half of it, and macOS all
        error = _libc.pthread_key_create(byref(key), _libc.free)
        index = key.value
    if error:
        raise OSError(error, f"numtensor cannot make a key for thread-local memory: {os.strerror(error)}")
    return int(index)


def stack_bytes() -> int:
    """The size of this thread's stack, or 0 if the system does not tell."""
    if WINDOWS:
        low, high = c_size_t(), c_size_t()
        _kernel32.GetCurrentThreadStackLimits(byref(low), byref(high))
        return high.value - low.value
    _libc.pthread_self.restype = c_void_p
    thread = c_void_p(_libc.pthread_self())
    if MACOS:
        _libc.pthread_get_stacksize_np.restype = c_size_t
        return int(_libc.pthread_get_stacksize_np(thread))
    attributes, size = _ThreadAttributes(), c_size_t()
    if not _libc.pthread_getattr_np(thread, attributes):
        _libc.pthread_attr_getstacksize(attributes, byref(size))
        _libc.pthread_attr_destroy(attributes)
    return size.value


@ctypes.CFUNCTYPE(c_void_p, ctypes.py_object)
def _thread_main(work: Callable[[], None]) -> None:
    work()


def run_on_new_thread(work: Callable[[], None], stack_size: int) -> None:
    """Run `work`, which must not raise, and wait for it. An OSError means that no thread could start.

    `threading` will not do: it has one stack size for the whole process, which is the user's to set.
    """
    argument = ctypes.py_object(work)
    if WINDOWS:
        _kernel32.CreateThread.restype = c_void_p
        handle = _kernel32.CreateThread(None, c_size_t(stack_size), _thread_main, argument, _RESERVE_STACK, None)
        if not handle:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        _kernel32.WaitForSingleObject(c_void_p(handle), _FOR_EVER)
        _kernel32.CloseHandle(c_void_p(handle))
        return
    attributes, thread = _ThreadAttributes(), c_void_p()
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, c_size_t(stack_size))
    error = _libc.pthread_create(byref(thread), attributes, _thread_main, argument)
    _libc.pthread_attr_destroy(attributes)
    if error:
        raise OSError(error, os.strerror(error))
    _libc.pthread_join(thread, None)


# ---- Processes


def after_fork_in_child(hook: Callable[[], Any]) -> None:
    """For state that belongs to threads, since a forked child has only the thread that forked. Windows never forks."""
    if not WINDOWS:
        os.register_at_fork(after_in_child=hook)


def hold_across_fork(lock: threading.RLock) -> None:
    """Make a fork wait for the lock, so that the child never inherits the half-done work that the lock guards."""
    if not WINDOWS:
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def kill(process: int) -> None:
    """End a process without running any of its handlers. On Windows, `os.kill` does that for SIGTERM."""
    os.kill(process, signal.SIGTERM if WINDOWS else signal.SIGKILL)


def maker_of_socket(descriptor: int) -> int:
    """The process that made a pair of sockets. It is 0 on systems other than Linux, and if the socket is not open."""
    import socket

    if LINUX:
        credentials = struct.Struct("3i")  # the process, its user and its group
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as link:
            return int(credentials.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))[0])
    return 0


def living_children(parent: int) -> int:
    """How many children of a process we can see running. Only Linux shows any."""
    count = 0
    for path in (_ROOT / "proc").glob("[0-9]*") if LINUX else ():
        with contextlib.suppress(OSError, ValueError):  # it has ended since
            state, its_parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            count += int(its_parent) == parent and state != b"Z"
    return count


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "") if WINDOWS else os.uname().nodename


# ---- Limits on CPUs and memory. Only Linux has these files.

_ROOT = Path("/")


def _text(path: Path) -> str:
    try:
        return path.read_text() if LINUX else ""
    except OSError:
        return ""


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", _text(path), re.MULTILINE)}


def _limit(path: Path) -> float:
    text = _text(path).strip()
    return int(text) if text.isdecimal() else math.inf


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's cgroups and of all above them, whose limits hold too."""
    membership = _text(_ROOT / "proc/self/cgroup")
    version_2 = ("0::", "")
    version_1 = (rf"\d+:(?:\w+,)*{controller}(?:,\w+)*:", controller)
    for line_start, mount in version_2, version_1:
        for own in map(Path, re.findall(f"^{line_start}/(.*)", membership, re.MULTILINE) or [""]):
            yield from (_ROOT / "sys/fs/cgroup" / mount / group for group in (own, *own.parents))


def allowed_cpus() -> set[int]:
    """The numbers of the CPUs that this process may run on. Other systems than Linux count all."""
    return set(os.sched_getaffinity(0) if LINUX else range(os.cpu_count() or 1))


def cpu_quotas() -> Iterator[int]:
    """The CPUs that each cgroup with a quota allows, rounded up."""
    for group in _cgroups("cpu"):
        text = " ".join(_text(group / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        if found := re.match(r"\s*(\d+)\s+([1-9]\d*)", text):
            yield math.ceil(int(found[1]) / int(found[2]))


def obtainable_bytes() -> float:
    """The memory that we could get with all caches dropped and all allowed swap used; infinite if nothing tells."""
    kib = _numbers(_ROOT / "proc/meminfo")
    memory = (kib.get("MemTotal", math.inf) - kib.get("AnonPages", 0) - kib.get("Shmem", 0)) * 1024
    swap = kib.get("SwapFree", 0) * 1024.0
    both = math.inf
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


# ---- Who may write to a file

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
PROTECTED_FOLDER = "a folder inside your user profile" if WINDOWS else "a folder that you, and only you, can write to"


def user_cache_folder() -> Path:
    """Where the system's programs keep a user's caches."""
    if WINDOWS:
        return Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local"))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/Library/Caches" if MACOS else "~/.cache"))


def is_protected(path: Path, status: os.stat_result) -> bool:
    """Whether only this user and the administrator can write to a file or a folder.

    On Windows `status` does not tell. There we trust only the user's profile, which Windows closes to other users.
    """
    if WINDOWS:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(os.path.expanduser("~")))
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & _OTHERS_WRITE


def close_to_others(folder: Path) -> bool:
    """Take the right to write from other users, unless the folder is another's or is meant to be shared, as /tmp is.

    The result says whether that was tried. Some file systems ignore modes, and on Windows nothing is tried.
    """
    status = folder.stat()
    if WINDOWS or status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        return False
    folder.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS_WRITE)
    return True


def make_protected_folder(folder: Path) -> None:
    """With its missing parents, whose modes `mkdir(parents=True)` would leave to the umask."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(0o755, exist_ok=True)


def let_all_read(path: str) -> None:
    """Only the owner can write to the file afterwards. On Windows it keeps the rights of its folder."""
    os.chmod(path, 0o644)


def may_write(path: str) -> bool:
    """For the user that the process now acts as, who need not be the one that started it."""
    return os.access(path, os.W_OK, effective_ids=not WINDOWS)


def copy_access(new_path: str, old_path: str, old: os.stat_result) -> None:
    """The group, the owner, the mode and the extended attributes, as far as this user and file system can set them.

    On Windows the new file keeps the rights of its folder.
    """
    import shutil

    if WINDOWS:
        return
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(new_path, owner, group)
    with contextlib.suppress(OSError):
        shutil.copystat(old_path, new_path)
    with contextlib.suppress(OSError):
        os.utime(new_path)  # `copystat` has given it the old file's time
        mode = stat.S_IMODE(old.st_mode)
        if os.stat(new_path).st_gid != old.st_gid:  # our group gets no more than it had as one of the others
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        os.chmod(new_path, mode)


# ---- Open files and their locks. We take none on Windows, where an open file can be neither renamed nor removed.

RENAMES_OPEN_FILES = not WINDOWS


class FileLock(enum.Enum):
    HELD = enum.auto()
    FREE = enum.auto()
    UNKNOWN = enum.auto()  # there are no locks here


@contextlib.contextmanager
def new_locked_file(path: str, mode: int) -> Iterator[None]:
    """Make an empty file, and hold a shared lock on it until the block or the process ends. It can still be renamed."""
    # Read-only, so that `is_open_for_writing` does not count this descriptor.
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, mode)
    if WINDOWS:
        os.close(descriptor)
        yield
        return
    try:
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def probed_lock(path: str) -> Iterator[FileLock]:
    """The state of the lock of `new_locked_file`. If it is free, nobody can take it until the block ends."""
    if WINDOWS:
        yield FileLock.UNKNOWN
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = FileLock.FREE
        except BlockingIOError:
            found = FileLock.HELD
        except OSError:
            found = FileLock.UNKNOWN
        yield found
    finally:
        os.close(descriptor)


def lock_for_writing(file: IO[bytes]) -> None:
    """Wait for other processes that called this for the same file, and keep them out until it is closed."""
    if not WINDOWS:
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.lockf(file, fcntl.LOCK_EX)


def is_open_for_writing(file: os.stat_result) -> bool:
    """Whether this process has the file open so. Windows does not tell, but refuses to replace such a file."""
    if WINDOWS:
        return False
    try:
        descriptors = map(int, os.listdir("/dev/fd"))
    except OSError:  # Linux without /proc
        descriptors = map(int, range(os.sysconf("SC_OPEN_MAX")))
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # it was closed since
            if os.path.samestat(os.fstat(descriptor), file):
                writes = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                if writes and os.path.samestat(os.fstat(descriptor), file):  # another thread may reuse the number
                    return True
    return False


def sync_folder(folder: str) -> None:
    """Make the names in a folder outlast a power cut. Windows and some file systems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
