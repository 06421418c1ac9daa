"""The folder of compiled kernels, for both devices. We run what it holds, so nobody else may write there."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import warnings
from functools import cache
from pathlib import Path

_DIGEST_BYTES = 32
_OWN_NAME = re.compile(r".+\.kernel|tmp\w{8}\.partial")  # other programs have partial files too
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def directory() -> Path:
    if chosen := os.environ.get("NUMTENSOR_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numtensor")


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _is_protected(status: os.stat_result) -> bool:
    """Whether only this user and root can write to a file or a folder."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & _OTHERS_WRITE


def _protect(folder: Path) -> bool:
    """Whether the folder is protected, once we have closed it to others if it is ours and holds only the cache."""
    status = folder.stat()
    if _is_protected(status):
        return True
    found = list(folder.iterdir())
    has_other_uses = status.st_mode & stat.S_ISVTX or not all(_OWN_NAME.fullmatch(each.name) for each in found)
    if status.st_uid != os.geteuid() or has_other_uses:
        return False
    folder.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS_WRITE)
    for each in found:  # anyone may have put it there
        each.unlink(missing_ok=True)
    return _is_protected(folder.stat())  # some file systems ignore modes


def _make(folder: Path) -> None:
    """`mkdir(parents=True)` would leave the modes of the parents to the umask."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(0o755, exist_ok=True)


def read(path: Path) -> bytes | None:
    """What `write` left at the path, unless it is missing, damaged, or could be someone else's work."""
    try:
        if not _protect(path.parent):
            return None
        with path.open("rb") as file:
            # Whoever can write to a folder further up can swap ours for another, so ask the open file too.
            content = file.read() if _is_protected(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    return code if content[:_DIGEST_BYTES] == _checksum(path, code) else None


def write(path: Path, code: bytes) -> None:
    partial = None
    try:
        _make(path.parent)
        if not _protect(path.parent):
            _warn_unusable(path.parent, "other users can write there, and so could make us run their code")
            return
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            partial = file.name
            file.write(_checksum(path, code) + code)
        os.chmod(partial, 0o644)
        os.replace(partial, path)
    except OSError as error:
        if partial:
            with contextlib.suppress(OSError):
                os.unlink(partial)
        _warn_unusable(path.parent, error.strerror)


@cache
def _warn_unusable(folder: Path, cause: str) -> None:
    warnings.warn(
        f"numtensor cannot write its kernel cache in {folder} ({cause}), so every process compiles again. "
        "Set NUMTENSOR_CACHE_DIR to a folder that you, and only you, can write to.",
        stacklevel=2,
    )
