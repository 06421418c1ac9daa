"""Tells the three formats of `torch.save` apart, and gives their readers one error."""

from __future__ import annotations

import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from numtensor.serialization.names import Names
from numtensor.serialization.tensors import CheckpointError, Placer
from numtensor.serialization.torch_legacy import MAGIC, read_torch_stream, read_torch_tar
from numtensor.serialization.torch_zip import read_torch_zip

Reader = Callable[[IO[bytes], int, Placer, Names], Any]
_MALFORMED = (
    ArithmeticError, AttributeError, EOFError, LookupError, NotImplementedError, OSError, RecursionError, TypeError,
    ValueError, struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def reader_for(head: bytes, maps: bool) -> Reader | None:
    if head.startswith(b"PK\x03\x04"):
        return partial(read_torch_zip, maps=maps)
    if head.startswith(b"\x80") and MAGIC in head[:24]:
        return read_torch_stream
    return read_torch_tar if head[257:262] == b"ustar" else None


def read_torch_file(reader: Reader, file: IO[bytes], size: int, place: Placer, names: Names) -> Any:
    try:
        return reader(file, size, place, names)
    except _MALFORMED as error:
        raise CheckpointError(f"it is truncated or damaged ({type(error).__name__}: {str(error)[:200]})") from error
