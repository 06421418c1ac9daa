"""Reads the zip files of `torch.save`, without PyTorch: a pickle, and one file for each storage."""

from __future__ import annotations

import contextlib
import io
import json
import mmap
import pickletools
import struct
import zipfile
import zlib
from typing import IO, Any

from numtensor.kernels.stacks import on_large_stack
from numtensor.serialization import format
from numtensor.serialization.names import Names, NotAdmitted
from numtensor.serialization.tensors import CheckpointError, Placer, as_memory, elements, expect, extents
from numtensor.serialization.torch_pickles import PickledStorage, storage_dtype

MAX_INFLATION = 64  # PyTorch compresses nothing, but someone may have packed the file again
_HEADER = struct.Struct("<26xHH")  # before a member's data: the lengths of the two fields that follow it


def read_torch_zip(file: IO[bytes], size: int, place: Placer, names: Names, maps: bool) -> Any:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise CheckpointError(f"it is a truncated or damaged zip file ({error})") from None
    with archive:
        # A zip file is read from its end, which would give the last of them in place of the first.
        if min((member.header_offset for member in archive.infolist()), default=0) > 0:
            raise CheckpointError(
                "it holds several checkpoints, one after another. Save a list of the objects, or each in its own file"
            )
        return _Archive(archive, size, place, _mapping(file) if maps else None).load(names)


def only_member(file: IO[bytes]) -> bytes | None:
    """The content of a zip file that merely packs one other file, or None for any other."""
    size = file.seek(0, io.SEEK_END)
    with contextlib.suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if len(members) == 1 and members[0].file_size <= MAX_INFLATION * size and "data.pkl" not in members[0].filename:
            with archive.open(members[0]) as member:
                return member.read(members[0].file_size)
    return None


def _mapping(file: IO[bytes]) -> memoryview | None:
    """Writes to it stay private. A pipe or an object in memory has none, and is read as usual."""
    with contextlib.suppress(OSError):
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return None


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, size: int, place: Placer, mapping: memoryview | None) -> None:
        self.archive, self.place, self.mapping = archive, place, mapping
        self.credit = MAX_INFLATION * size + (1 << 20)
        self.storages: dict[str, PickledStorage] = {}
        self.members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in self.members:
            raise CheckpointError("it is a TorchScript program; in PyTorch, save the module's state_dict()")
        if "data.pkl" not in self.members:
            raise CheckpointError("it is a zip file without data.pkl, so torch.save did not write it")
        self.byte_order = {b"little": "<", b"big": ">"}[self.read("byteorder")] if "byteorder" in self.members else "<"

    def load(self, names: Names) -> Any:
        if format.CLASSES in self.members:
            names.described = expect(on_large_stack(json.loads, self.read(format.CLASSES)), dict, "the list of classes")
        program = self.read("data.pkl")
        try:
            return names.unpickle(io.BytesIO(program), self.storage)
        except NotAdmitted as error:
            raise NotAdmitted(*dict.fromkeys([*error.names, *_not_admitted(program, names)])) from None

    def read(self, name: str, may_map: bool = False) -> Any:
        if name not in self.members:
            raise CheckpointError(f"it is damaged: {name[:60]} is missing from the zip file")
        member = self.members[name]
        self.credit -= member.file_size
        if self.credit < 0:
            raise CheckpointError(
                f"it would unpack to over {MAX_INFLATION} times its size; pack it without compression"
            )
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CheckpointError(f"{name[:60]} is encrypted, or compressed by an unusual method")
        if may_map and self.mapping is not None and member.compress_type == zipfile.ZIP_STORED:
            start = member.header_offset + _HEADER.size + sum(_HEADER.unpack_from(self.mapping, member.header_offset))
            return self.mapping[start : start + member.file_size]
        if getattr(member, "CRC", None) == 0:  # PyTorch can be told to skip checksums
            del member.CRC
        with self.archive.open(member) as file:
            return file.read(member.file_size)

    def storage(self, reference: Any) -> PickledStorage:
        _, kind, key, location, count = expect(reference, tuple, "a reference to a storage")
        dtype = storage_dtype(kind)
        if expect(key, str, "a storage's key") not in self.storages:
            flat = elements(self.read(f"data/{key}", may_map=True), dtype, self.byte_order)
            if flat.size != extents([count], "a storage's size")[0]:
                raise CheckpointError(f"it is damaged: storage {key[:40]} has {flat.size} elements in place of {count}")
            memory = self.place(as_memory(flat, "a tensor"), expect(location, str, "a device"))
            self.storages[key] = PickledStorage(memory, dtype)
        if self.storages[key].dtype != dtype:
            raise CheckpointError(f"it is damaged: storage {key[:40]} is used with two dtypes")
        return self.storages[key]


def _not_admitted(program: bytes, names: Names) -> list[str]:
    """All such names in a pickle, so that the user need not find them one by one."""
    missing: list[str] = []
    for opcode, argument, _ in pickletools.genops(program):
        if opcode.name == "GLOBAL":
            try:
                names.find(*str(argument).split(" ", 1))
            except NotAdmitted as error:
                missing += error.names
    return missing
