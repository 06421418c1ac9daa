"""The folder of compiled kernels, for both devices. We run what it holds, so nobody else may write there."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import warnings
from functools import cache
from pathlib import Path

from numtensor.base import system

_DIGEST_BYTES = 32
_OWN_NAME = re.compile(r".+\.kernel|tmp\w{8}\.partial")  # other programs have partial files too


def directory() -> Path:
    if chosen := os.environ.get("NUMTENSOR_CACHE_DIR"):
        return Path(chosen)
    return system.user_cache_folder() / "numtensor"


def is_empty() -> bool:
    try:
        return not any(directory().glob("*.kernel"))
    except OSError:
        return True


def path_for(name: str, arguments: tuple[object, ...], *ingredients: object) -> Path:
    """The file of the kernel that a builder makes from these arguments. `ingredients` are all else that shapes it."""
    label = "_".join(map(str, (name.replace(".", "_"), *arguments)))
    key = hashlib.sha256(repr((name, arguments, ingredients)).encode()).hexdigest()[:24]
    return directory() / f"{label}_{key}.kernel"


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _protect(folder: Path) -> bool:
    """Whether the folder is protected, once we have closed it to others if it is ours and holds only the cache."""
    if system.is_protected(folder, folder.stat()):
        return True
    found = list(folder.iterdir())
    if not all(_OWN_NAME.fullmatch(each.name) for each in found) or not system.close_to_others(folder):
        return False
    for each in found:  # anyone may have put it there
        each.unlink(missing_ok=True)
    return system.is_protected(folder, folder.stat())  # some file systems ignore modes


def read(path: Path) -> bytes | None:
    """What `write` left at the path, unless it is missing, damaged, or could be someone else's work."""
    try:
        if not _protect(path.parent):
            return None
        with path.open("rb") as file:
            # Whoever can write to a folder further up can swap ours for another, so ask the open file too.
            content = file.read() if system.is_protected(path, os.fstat(file.fileno())) else b""
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    return code if content[:_DIGEST_BYTES] == _checksum(path, code) else None


def write(path: Path, code: bytes) -> None:
    import tempfile  # a warm start does without it and the compression modules that it imports

    partial = None
    try:
        system.make_protected_folder(path.parent)
        if not _protect(path.parent):
            _warn_unusable(path.parent, "other users can write there, and so could make us run their code")
            return
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            partial = file.name
            file.write(_checksum(path, code) + code)
        system.let_all_read(partial)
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
        f"Set NUMTENSOR_CACHE_DIR to {system.PROTECTED_FOLDER}.",
        stacklevel=2,
    )
