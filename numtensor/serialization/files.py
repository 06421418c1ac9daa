"""`save` and `load`, which tells the format of a file by its content."""

from __future__ import annotations

import io
import os
from typing import IO, Any

from numtensor.core.state import switched
from numtensor.serialization.tensors import CheckpointError, placer

File = str | os.PathLike[str] | IO[bytes]
HEAD_BYTES = 512  # a tar file shows only after 257
_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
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

    The file has PyTorch's zip format, or that of safetensors if its name ends in `.safetensors`. A path is replaced
    atomically: after a crash or a full disk it holds the old file. Other threads may go on training meanwhile.
    The other arguments are PyTorch's and change nothing.

    >>> import io, numtensor as torch
    >>> file = io.BytesIO()
    >>> torch.save({"weights": torch.arange(3), "epoch": 7}, file)
    >>> torch.load(io.BytesIO(file.getvalue()))
    {'weights': tensor([0, 1, 2]), 'epoch': 7}
    """
    from numtensor.serialization.destinations import write_to_path, write_to_stream
    from numtensor.serialization.torch_writing import encode_as_zip
    from numtensor.serialization.writing import encode_as_safetensors

    name = f if isinstance(f, os.PathLike) else getattr(f, "name", f)
    is_safetensors = isinstance(name, (str, bytes, os.PathLike)) and os.fsdecode(name).endswith(".safetensors")
    encode = encode_as_safetensors if is_safetensors else encode_as_zip
    if not isinstance(f, (str, os.PathLike)):
        if not hasattr(f, "write") or isinstance(f, io.TextIOBase):
            raise TypeError(f"save: expected a path or a binary file after the object, got {type(f).__name__}")
        write_to_stream(encode(obj), f)
        return
    container = encode(obj)
    try:
        write_to_path(container, os.fsdecode(f))
    except OSError as error:  # which may name the hidden file, or none
        raise OSError(error.errno, f"save: {error.strerror}", os.fspath(f)) from None


def load(
    f: File, map_location: Any = None, pickle_module: Any = None, *, weights_only: bool | None = None,
    mmap: bool | None = None, encoding: str | None = None,
) -> Any:  # fmt: skip
    """Read what `save` wrote, a plain safetensors file, or a file of `torch.save`. No code from the file is run.

    `map_location` is a device, a dict from saved devices to new ones, or a function `(memory, saved_device)` that
    returns the memory on its new device. Tensors keep their dtypes. A damaged or foreign file raises
    `serialization.CheckpointError`.

    Objects of your own classes load once `serialization.safe_globals` admits those. `weights_only=False` admits no more
    than the modules that the program has imported, for a whole model. With `mmap=True`, the tensors of a zip file at a
    path are read as they are used, and without their checksums. `pickle_module` and `encoding` change nothing.
    """
    options = placer(map_location), weights_only is False, bool(mmap)
    if isinstance(f, (str, os.PathLike)):
        with open(f, "rb") as file:
            return _load(os.fspath(f), file if file.seekable() else io.BytesIO(file.read()), *options)
    if not hasattr(f, "read") or isinstance(f, io.TextIOBase):
        raise TypeError(f"load: expected a path or a file opened with 'rb', got {type(f).__name__}")
    return _load(str(getattr(f, "name", f"the {type(f).__name__}")), io.BytesIO(f.read()), *options)


def load_open_file(name: str, file: IO[bytes], map_location: Any) -> Any:
    """`load` of all of a file that can seek, without a copy of it. Errors call it `name`."""
    return _load(name, file, placer(map_location), takes_models=False, maps=False)


def _load(name: str, file: IO[bytes], place: Any, takes_models: bool, maps: bool) -> Any:
    from numtensor.serialization.names import Names
    from numtensor.serialization.reading import read_safetensors
    from numtensor.serialization.torch_files import read_torch_file, reader_for

    head, size = file.read(HEAD_BYTES), file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        with switched(level=None, observers=(), grad_enabled=False):
            if head[8:9] == b"{" and not any(head[5:8]):
                return read_safetensors(file, size, place)
            if reader := reader_for(head, maps):
                return read_torch_file(reader, file, size, place, Names(takes_models))
        if size < 9:
            raise CheckpointError(f"it is {'truncated' if size else 'empty, or an open file that needs seek(0)'}")
        known = (cause for start, cause in _FOREIGN.items() if head.startswith(start))
        unknown = f"it is neither safetensors nor a zip or older file of PyTorch, and starts with {head[:16]!r}"
        raise CheckpointError(next(known, unknown))
    except CheckpointError as error:
        raise CheckpointError(f"load: cannot read {name}: {error}") from error.__cause__
