"""Puts a checkpoint at a path: under a new file's name if that loses nothing, and else into the file that is there."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import threading
from collections.abc import Callable, Iterator
from typing import IO

from numtensor.base import system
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
        replace_file(container.write, path, None)
        return
    if not stat.S_ISREG(old.st_mode):  # a pipe or a device
        with open(path, "wb") as stream:
            write_to_stream(container, stream)
        return
    if not system.may_write(path):  # a renaming would ask only the folder
        os.close(os.open(path, os.O_WRONLY))  # which raises with the cause
    # An open handle, as after NamedTemporaryFile, would never see a new file. An empty file is most likely a temporary
    # one that another process has open.
    if old.st_size and not system.is_open_for_writing(old):
        try:
            replace_file(container.write, path, old)
            return
        except OSError as error:
            if error.errno not in _CANNOT_REPLACE:
                raise
    uninterrupted(_write_into, container.snapshot(), path, old)


def replace_file(write: Callable[[IO[bytes]], None], path: str, old: os.stat_result | None) -> None:
    """After a crash or a full disk, the path holds the old file."""
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    sweep(folder)
    with partial_file(folder, 0o666 if old is None else 0o600) as partial:
        with open(partial, "r+b") as file:
            if old is not None:
                system.copy_access(partial, path, old)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    system.sync_folder(folder)


_overwriting = threading.RLock()  # a signal's handler may save too
system.hold_across_fork(_overwriting)


@contextlib.contextmanager
def _opened_alone(path: str) -> Iterator[IO[bytes]]:
    """The file with its content, while other threads and processes wait to save into it."""
    with _overwriting, open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        system.lock_for_writing(file)
        yield file


def _write_into(pieces: list[memoryview], path: str, old: os.stat_result) -> None:
    """Fill the very file that is at the path. If the folder allows it, a copy takes the file's place meanwhile."""
    real_path = os.path.realpath(path)
    with _opened_alone(path) as file, contextlib.ExitStack() as cleanup:
        aside = None
        try:
            if old.st_nlink and system.RENAMES_OPEN_FILES:  # a path through a descriptor may lead to a nameless file
                link = cleanup.enter_context(second_name(real_path))
                replace_file(lambda copy: copy.writelines(pieces), real_path, old)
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
