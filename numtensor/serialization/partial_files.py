"""The hidden file that a save fills before it takes the checkpoint's name, and those that killed saves left.

A save holds a lock on its file, which the system drops when the process dies. So a file that can be locked is litter.
Not every file system shares locks between hosts, so the name tells the host, and another host's file must be old too.
Where there are no locks, age alone decides.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
import zlib
from collections.abc import Iterator

from numtensor.base import system

ABANDONED_AFTER_SECONDS = 3600
NAMES_PER_SAVE = 1000  # a folder with more is searched only now and then, or filling it would take quadratic time
_NAME = re.compile(r"\.numtensor-[0-9a-f-]+\.partial")
_ASIDE = ".aside"  # added to a partial file's name, for another file that goes when that one goes
_saves_until_sweep: dict[str, int] = {}


def _prefix_of_this_host() -> str:
    return f".numtensor-{zlib.crc32(os.fsencode(system.host_name())):08x}-"


@contextlib.contextmanager
def partial_file(folder: str, mode: int) -> Iterator[str]:
    """The path of a new, empty file that no sweep takes. It is removed at the end unless it was renamed."""
    while True:
        path = os.path.join(folder, f"{_prefix_of_this_host()}{os.urandom(8).hex()}.partial")
        with system.new_locked_file(path, mode):
            try:
                if os.path.exists(path):  # or else a sweep came before the lock
                    yield path
                    return
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(path)


@contextlib.contextmanager
def second_name(path: str) -> Iterator[str]:
    """A hidden hard link to the file. An empty partial file bears its lock, since the user may lock the file itself."""
    with partial_file(os.path.dirname(path), 0o600) as partial:
        try:
            os.link(path, partial + _ASIDE)
            yield partial + _ASIDE
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial + _ASIDE)


def sweep(folder: str) -> None:
    """Remove the partial files of saves that have died."""
    if waiting := _saves_until_sweep.pop(folder, 0):
        _saves_until_sweep[folder] = waiting - 1
        return
    try:
        names = os.listdir(folder)
    except OSError:  # the save itself may still work, and otherwise says why not
        return
    if len(names) >= NAMES_PER_SAVE:
        _saves_until_sweep[folder] = len(names) // NAMES_PER_SAVE
    for name in filter(_NAME.fullmatch, names):
        with contextlib.suppress(OSError):  # it has gone, or is another user's
            _remove_if_abandoned(os.path.join(folder, name), name.startswith(_prefix_of_this_host()))


def _remove_if_abandoned(path: str, is_from_this_host: bool) -> None:
    with system.probed_lock(path) as lock:
        if lock is system.FileLock.HELD:
            return
        has_no_owner = lock is system.FileLock.FREE and is_from_this_host
        if has_no_owner or time.time() - os.lstat(path).st_mtime > ABANDONED_AFTER_SECONDS:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path + _ASIDE)
            os.unlink(path)
