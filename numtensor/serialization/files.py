"""Writes a file atomically, and tells the format of one by its content."""

from __future__ import annotations

import contextlib
import io
import os
import re
import stat
from collections.abc import Callable
from typing import IO, Any

from numtensor.core.state import switched
from numtensor.serialization.tensors import CheckpointError, placer

File = str | os.PathLike[str] | IO[bytes]
_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"\x80\x02\x8a\x0al\xfc\x9cF": "it has the format of PyTorch before 1.6; load it there and save it again",
    b"\x80": "it is a plain pickle, which could run code; if you trust it, use pickle.load",
    b"\x93NUMPY": "it is a NumPy file; use numpy.load",
    b"\x89HDF": "it is an HDF5 file",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"<": "it is HTML or XML, perhaps the error page of a download",
}


def save(
    obj: Any, f: File, pickle_module: Any = None, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True
) -> None:
    """Write tensors, and containers of them and of plain values, to a path or a binary file.

    A path is replaced atomically: after a crash or a full disk it holds the old file. The other arguments are
    PyTorch's and change nothing.

    >>> import io, numtensor as torch
    >>> file = io.BytesIO()
    >>> torch.save({"weights": torch.arange(3), "epoch": 7}, file)
    >>> torch.load(io.BytesIO(file.getvalue()))
    {'weights': tensor([0, 1, 2]), 'epoch': 7}
    """
    import safetensors.numpy

    from numtensor.serialization.writing import encode

    if not isinstance(f, (str, os.PathLike)) and not hasattr(f, "write"):
        raise TypeError(f"save: expected a path or a binary file after the object, got {type(f).__name__}")
    arrays, metadata = encode(obj)
    if not isinstance(f, (str, os.PathLike)):
        _write_all(f, safetensors.numpy.save(arrays, metadata))
        return
    try:
        if os.path.exists(f) and not os.path.isfile(f):  # a pipe or a device must not be replaced
            with open(f, "wb") as stream:
                stream.write(safetensors.numpy.save(arrays, metadata))
        else:
            _replace(os.path.realpath(f), lambda path: safetensors.numpy.save_file(arrays, path, metadata))
    except (OSError, safetensors.SafetensorError) as error:
        found = re.search(r"os error (\d+)", str(error))
        number = int(found[1]) if found else getattr(error, "errno", None)
        if number is None:
            raise OSError(f"save: cannot write {os.fspath(f)}: {error}") from None
        raise OSError(number, f"save: {os.strerror(number)}", os.fspath(f)) from None


def _write_all(file: IO[bytes], content: bytes) -> None:
    written = file.write(content)
    while isinstance(file, io.RawIOBase) and written < len(content):  # an unbuffered file may take only a part
        written += file.write(memoryview(content)[written:])
    if hasattr(file, "flush"):
        file.flush()


def _replace(path: str, write: Callable[[str], None]) -> None:
    folder = os.path.dirname(path)
    partial = os.path.join(folder, f".numtensor-{os.urandom(8).hex()}.partial")
    open(partial, "xb").close()
    try:
        mode = stat.S_IMODE(os.stat(path if os.path.exists(path) else partial).st_mode)
        write(partial)
        with open(partial, "r+b") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # some file systems have no modes
            os.chmod(partial, mode)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def load(
    f: File, map_location: Any = None, pickle_module: Any = None, *, weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:  # fmt: skip
    """Read what `save` wrote, a plain safetensors file, or a zip file of `torch.save`. No code from the file is run.

    `map_location` is a device, a dict from saved devices to new ones, or a function `(memory, saved_device)` that
    returns the memory on its new device. float16 and bfloat16 become float32. A damaged or foreign file raises
    `serialization.CheckpointError`. `pickle_module`, `weights_only` and `mmap` change nothing.
    """
    place = placer(map_location)
    if isinstance(f, (str, os.PathLike)):
        with open(f, "rb") as file:
            return _load(os.fspath(f), file if file.seekable() else io.BytesIO(file.read()), place)
    if not hasattr(f, "read") or isinstance(f, io.TextIOBase):
        raise TypeError(f"load: expected a path or a file opened with 'rb', got {type(f).__name__}")
    return _load(str(getattr(f, "name", f"the {type(f).__name__}")), io.BytesIO(f.read()), place)


def _load(name: str, file: IO[bytes], place: Any) -> Any:
    from numtensor.serialization.reading import read_safetensors
    from numtensor.serialization.torch_zip import read_torch_zip

    head, size = file.read(32), file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        with switched(level=None, observers=(), grad_enabled=False):
            if head[8:9] == b"{" and not any(head[5:8]):
                return read_safetensors(file, size, place)
            if head.startswith(b"PK\x03\x04"):
                return read_torch_zip(file, size, place)
        if size < 9:
            raise CheckpointError(f"it is {'truncated' if size else 'empty, or an open file that needs seek(0)'}")
        known = (cause for start, cause in _FOREIGN.items() if head.startswith(start))
        raise CheckpointError(next(known, f"it is neither safetensors nor a zip file, and starts with {head[:16]!r}"))
    except CheckpointError as error:
        raise CheckpointError(f"load: cannot read {name}: {error}") from error.__cause__
