"""Fetches a URL into a file that appears only when it is whole."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from typing import IO, Any

from numtensor.hub.progress import progress_bar

CHUNK_BYTES = 1 << 17
SILENCE_SECONDS = 60  # after which a server counts as gone


def download_url_to_file(
    url: Any, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download `url` to the path `dst`. If the download breaks off or fails a check, the path stays as it was.

    `hash_prefix` is how the SHA-256 of the content must start, in hex digits.
    """
    download(url, os.path.expanduser(dst), hash_prefix, progress)


def download(
    url: Any, path: str, hash_prefix: str | None, progress: bool, check: Callable[[IO[bytes]], None] | None = None
) -> None:
    """`check` gets the complete file before it has its name, and raises to refuse it."""
    from numtensor.serialization.destinations import replace_file

    if hash_prefix is not None and not re.fullmatch(r"[0-9a-fA-F]{1,64}", hash_prefix):
        raise ValueError(f"hash_prefix must be the first hex digits of a SHA-256, not {hash_prefix!r}")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise FileNotFoundError(f"cannot download to {path}: its folder does not exist")
    old = os.stat(path) if os.path.exists(path) else None
    if old is not None and not os.path.isfile(path):
        raise OSError(f"cannot download to {path}: it is no regular file; give the path of a file")

    def fill(file: IO[bytes]) -> None:
        check_hash(_copy(url, file, progress), hash_prefix, f"the download for {path}")
        if check is not None:
            file.seek(0)
            check(file)

    replace_file(fill, path, old)


def check_hash(digest: str, prefix: str | None, what: str) -> None:
    if prefix is not None and not digest.startswith(prefix.lower()):
        raise RuntimeError(f'invalid hash value (expected "{prefix}", got "{digest}") of {what}')


def _copy(url: Any, file: IO[bytes], progress: bool) -> str:
    """Gives the SHA-256 of what was copied."""
    import http.client
    import urllib.request

    request = urllib.request.Request(url, headers={"User-Agent": "numtensor"}) if isinstance(url, str) else url
    digest = hashlib.sha256()
    with urllib.request.urlopen(request, timeout=SILENCE_SECONDS) as response:
        length = response.headers.get("Content-Length", "").strip()
        size = int(length) if length.isdecimal() else None
        with progress_bar(total=size, disable=not progress, unit="B", unit_scale=True, unit_divisor=1024) as bar:
            try:
                while chunk := response.read(CHUNK_BYTES):
                    file.write(chunk)
                    digest.update(chunk)
                    bar.update(len(chunk))
                is_whole = size is None or file.tell() >= size
            except http.client.IncompleteRead:
                is_whole = False
    if not is_whole:
        raise ConnectionError(f"the download broke off after {file.tell()} bytes, and nothing was kept; try again")
    return digest.hexdigest()
