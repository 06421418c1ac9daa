"""Puts a checkpoint at a path: under a new file's name if that loses nothing, and else into the file that is there."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from typing import IO

from numtensor.base.interrupts import uninterrupted
from numtensor.serialization.container import CHUNK_BYTES, Container, chunks
from numtensor.serialization.partial_files import partial_file, second_name, sweep

# The folder takes no new file, or the name is not ours to give away: in a sticky folder, or on a file that is mounted.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)
_NO_HARD_LINKS = (errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)


def write_to_stream(container: Container, file: IO[bytes]) -> None:
    for piece in container.snapshot():
        for chunk in chunks(piece):
            _write_all(file, chunk)
    if hasattr(file, "flush"):
        file.flush()


def _write_all(file: IO[bytes], content: bytes | memoryview) -> None:
    written = file.write(content)
    while isinstance(file, io.RawIOBase) and written < len(content):  # an unbuffered file may take only a part
        written += file.write(memoryview(content)[written:])


def write_to_path(container: Container, path: str) -> None:
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):  # it names a folder, which `realpath` would hide
            raise
        _replace(container.write, path, None)
        return
    if not stat.S_ISREG(old.st_mode):  # a pipe or a device
        with open(path, "wb") as stream:
            write_to_stream(container, stream)
        return
    if not os.access(path, os.W_OK, effective_ids=True):  # a renaming would ask only the folder
        os.close(os.open(path, os.O_WRONLY))  # which raises with the cause
    # An empty file is most likely a temporary one that some process has open.
    if old.st_size and not _is_open_for_writing(old):
        try:
            _replace(container.write, path, old)
            return
        except OSError as error:
            if error.errno not in _CANNOT_REPLACE:
                raise
    uninterrupted(_write_into, container.snapshot(), path, old)


def _replace(write: Callable[[IO[bytes]], None], path: str, old: os.stat_result | None) -> None:
    """After a crash or a full disk, the path holds the old file."""
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    sweep(folder)
    with partial_file(folder, 0o666 if old is None else 0o600) as partial:
        with open(partial, "r+b") as file:
            if old is not None:
                _inherit_access(partial, path, old)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _inherit_access(new_path: str, old_path: str, old: os.stat_result) -> None:
    """The group, the owner, the mode and the extended attributes, as far as this user and file system can set them."""
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(new_path, owner, group)
    with contextlib.suppress(OSError):
        shutil.copystat(old_path, new_path)
    with contextlib.suppress(OSError):
        os.utime(new_path)  # with the old file's time, a sweep might take it for abandoned
        mode = stat.S_IMODE(old.st_mode)
        if os.stat(new_path).st_gid != old.st_gid:  # our group gets no more than it had as one of the others
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        os.chmod(new_path, mode)


def _is_open_for_writing(file: os.stat_result) -> bool:
    """Whether this process holds it so, as after NamedTemporaryFile. That handle would never see a new file."""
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


_overwriting = threading.RLock()  # a signal's handler may save too
os.register_at_fork(
    before=_overwriting.acquire, after_in_parent=_overwriting.release, after_in_child=_overwriting.release
)


@contextlib.contextmanager
def _opened_alone(path: str) -> Iterator[IO[bytes]]:
    """The file with its content, while other threads and processes wait to save into it."""
    with _overwriting, open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.lockf(file, fcntl.LOCK_EX)
        yield file


def _write_into(pieces: list[memoryview], path: str, old: os.stat_result) -> None:
    """Fill the very file that is at the path. If the folder allows it, a copy takes the file's place meanwhile."""
    real_path = os.path.realpath(path)
    with _opened_alone(path) as file, contextlib.ExitStack() as cleanup:
        aside = None
        try:
            if old.st_nlink:  # a file that is reached through /dev/fd may have no name
                link = cleanup.enter_context(second_name(real_path))
                _replace(lambda copy: copy.writelines(pieces), real_path, old)
                aside = link
        except OSError as error:
            if error.errno not in (*_CANNOT_REPLACE, *_NO_HARD_LINKS):
                raise
        _overwrite(pieces, file)
        if aside:
            os.replace(aside, real_path)


def _overwrite(pieces: list[memoryview], file: IO[bytes]) -> None:
    """The file grows before anything in it is lost, so that a full disk leaves it as it was."""
    size, old_size = sum(map(len, pieces)), file.seek(0, os.SEEK_END)
    try:
        for start in range(old_size, size, CHUNK_BYTES):
            _write_all(file, bytes(min(CHUNK_BYTES, size - start)))
    except OSError:
        file.truncate(old_size)
        raise
    file.seek(0)
    for piece in pieces:
        _write_all(file, piece)
    file.truncate(size)
    os.fsync(file.fileno())
