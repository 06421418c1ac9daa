"""Spells plain values in the pickle language, with the few instructions that `torch.load` takes by default.

Python's Pickler cannot do that job: it writes a name only after importing it, and ours start with `torch`.
"""

from __future__ import annotations

import pickle
import re
import struct
from typing import Any

MAX_ENCODED_BYTES = 1 << 30  # protocol 2 has bytes only as text, which can take twice the room, and at most 4 GiB
_CONSTANTS = {None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}
_PLAIN_NAME = re.compile(r"[\w.]+", re.ASCII)


def constant(value: bool | None) -> bytes:
    return _CONSTANTS[value]


def integer(value: int) -> bytes:
    if 0 <= value < 256:
        return pickle.BININT1 + bytes([value])
    if -(1 << 31) <= value < 1 << 31:
        return pickle.BININT + struct.pack("<i", value)
    content = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    if len(content) < 256:
        return pickle.LONG1 + bytes([len(content)]) + content
    return pickle.LONG4 + struct.pack("<i", len(content)) + content


def real(value: float) -> bytes:
    return pickle.BINFLOAT + struct.pack(">d", value)


def text(value: str) -> bytes:
    content = value.encode(errors="surrogatepass")
    if len(content) < 1 << 32:
        return pickle.BINUNICODE + struct.pack("<I", len(content)) + content
    return pickle.BINUNICODE8 + struct.pack("<Q", len(content)) + content


def binary(value: bytes) -> bytes:
    if len(value) > MAX_ENCODED_BYTES:
        return pickle.BINBYTES8 + struct.pack("<Q", len(value)) + value
    return call("_codecs.encode", text(value.decode("latin1")), text("latin1"))


def in_tuple(*items: bytes) -> bytes:
    return b"".join((pickle.MARK, *items, pickle.TUPLE)) if items else pickle.EMPTY_TUPLE


def integers(values: Any) -> bytes:
    return in_tuple(*(integer(int(value)) for value in values))


def name_in(module: str, name: str) -> bytes:
    if _PLAIN_NAME.fullmatch(module) and _PLAIN_NAME.fullmatch(name):
        return pickle.GLOBAL + f"{module}\n{name}\n".encode()
    return text(module) + text(name) + pickle.STACK_GLOBAL


def named(dotted: str) -> bytes:
    return name_in(*dotted.rsplit(".", 1))


def call(dotted: str, *arguments: bytes) -> bytes:
    return named(dotted) + in_tuple(*arguments) + pickle.REDUCE


def remember(slot: int) -> bytes:
    return pickle.LONG_BINPUT + struct.pack("<I", slot)


def recall(slot: int) -> bytes:
    return pickle.LONG_BINGET + struct.pack("<I", slot)


LITERALS: dict[type, Any] = {type(None): constant, bool: constant, int: integer, float: real, str: text, bytes: binary}
