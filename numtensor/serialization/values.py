"""The standard library's plain values, taken apart for a file and built from parts that nobody vouches for."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import inspect
import keyword
import pathlib
import sys
import types
import uuid
import zoneinfo
from collections import deque, namedtuple
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from numtensor.base import memory_formats, system
from numtensor.base.namespaces import load_if_behind_public_names
from numtensor.serialization.tensors import CheckpointError, expect

MAX_INT_BITS = 1 << 14  # of the parts of a range or a fraction, whose making takes quadratic time
MAX_FIELDS = 256
_NONE = type(None)
_ZONES = (_NONE, datetime.timezone, zoneinfo.ZoneInfo)


class ValueType(NamedTuple):
    """`build(*parts(value))` equals `value`, for the values of `cls`."""

    cls: type
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


def _checked(build: Callable[..., Any], what: str, *signature: Any) -> Callable[..., Any]:
    """`build`, behind a check that each argument has the type, or one of the types, at its place in `signature`."""

    def build_if_well_typed(*parts: Any) -> Any:
        for part, allowed in zip(parts, signature[: len(parts)], strict=True):
            expect(part, allowed, f"a part of {what}")
            if type(part) is int and part.bit_length() > MAX_INT_BITS:
                raise CheckpointError(f"it is damaged: a part of {what} has over {MAX_INT_BITS} bits")
        return build(*parts)

    return build_if_well_typed


def _kind(cls: type, parts: Callable[[Any], Any], *signature: Any, build: Any = None) -> ValueType:
    return ValueType(cls, parts, _checked(build or cls, f"a {cls.__name__}", *signature))


def _path(cls: type[pathlib.PurePath], built_as: type[pathlib.PurePath]) -> ValueType:
    def build(*parts: Any) -> pathlib.PurePath:
        return built_as(*(expect(part, str, "a part of a path") for part in parts))

    return ValueType(cls, lambda path: [str(path)], build)


def _time(*parts: Any) -> datetime.time:
    return datetime.time(*parts[:-1], fold=parts[-1])


def _datetime(*parts: Any) -> datetime.datetime:
    return datetime.datetime(*parts[:-1], fold=parts[-1])


def _zone(key: str) -> zoneinfo.ZoneInfo:
    if key not in _zone_keys():  # for other keys, ZoneInfo would try imports and paths
        raise CheckpointError(f"it names the time zone {key[:60]!r}, which this system lacks; pip install tzdata")
    return zoneinfo.ZoneInfo(key)


_zone_keys = lru_cache(zoneinfo.available_timezones)


def _deque(items: Any = (), most: int | None = None) -> deque[Any]:
    return deque(items, most)


def _memory_format(name: str) -> memory_formats.memory_format:
    return expect(vars(memory_formats).get(name), memory_formats.memory_format, "a memory format")


_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_CLOCK_TYPES = (int, int, int, int, _ZONES, int)
_INDEX = (int, _NONE)
KINDS = {
    "complex": _kind(complex, attrgetter("real", "imag"), float, float),
    "range": _kind(range, attrgetter("start", "stop", "step"), int, int, int),
    "slice": _kind(slice, attrgetter("start", "stop", "step"), _INDEX, _INDEX, _INDEX),
    "Ellipsis": _kind(types.EllipsisType, lambda _: []),
    "bytearray": _kind(bytearray, lambda value: [bytes(value)], bytes),
    "deque": _kind(deque, lambda value: [list(value), value.maxlen], (list, tuple), _INDEX, build=_deque),
    "Decimal": _kind(Decimal, lambda value: [str(value)], str),
    "Fraction": _kind(Fraction, attrgetter("numerator", "denominator"), int, int),
    "UUID": _kind(uuid.UUID, lambda value: [value.int], int, build=lambda number: uuid.UUID(int=number)),
    "date": _kind(datetime.date, attrgetter("year", "month", "day"), int, int, int),
    "time": _kind(datetime.time, attrgetter(*_CLOCK), *_CLOCK_TYPES, build=_time),
    "datetime": _kind(
        datetime.datetime, attrgetter("year", "month", "day", *_CLOCK), int, int, int, *_CLOCK_TYPES, build=_datetime
    ),
    "timedelta": _kind(datetime.timedelta, attrgetter("days", "seconds", "microseconds"), int, int, int),
    "timezone": _kind(datetime.timezone, lambda zone: zone.__getinitargs__(), datetime.timedelta, str),
    "ZoneInfo": _kind(zoneinfo.ZoneInfo, lambda zone: [zone.key], str, build=_zone),
    "PurePosixPath": _path(pathlib.PurePosixPath, pathlib.PurePosixPath),
    "PureWindowsPath": _path(pathlib.PureWindowsPath, pathlib.PureWindowsPath),
    # Python has concrete paths only for the system that it runs on.
    "PosixPath": _path(pathlib.PosixPath, pathlib.PurePosixPath if system.WINDOWS else pathlib.PosixPath),
    "WindowsPath": _path(pathlib.WindowsPath, pathlib.WindowsPath if system.WINDOWS else pathlib.PureWindowsPath),
    "memory_format": _kind(memory_formats.memory_format, lambda value: [value.name], str, build=_memory_format),
}


def loadable_parts(kind: ValueType, value: Any) -> Any:
    """None if there is a part that `load` would refuse, such as a time zone of the user's own."""
    parts = kind.parts(value)
    try:
        kind.build(*parts)
    except CheckpointError:
        return None
    return parts


def known_class(module: str, name: str) -> type | None:
    """The class of this name, if it is ours or the program has imported it. Looking it up runs no foreign code."""
    parts = expect(name, str, "a class's name").split(".")
    if expect(module, str, "a module's name").startswith("numtensor."):
        load_if_behind_public_names(module)
        # A module that has moved since the file was written finds its classes only through `__getattr__`.
        found: Any = getattr(sys.modules.get(module), parts.pop(0), None)
    else:
        found = sys.modules.get(module)
    for part in parts:
        # `isinstance` and `vars` would wake a lazy module or a proxy.
        if issubclass(type(found), types.ModuleType):
            found = types.ModuleType.__getattribute__(found, "__dict__").get(part)
        elif issubclass(type(found), type):
            found = type.__getattribute__(found, "__dict__").get(part)
        else:
            return None
    return found if issubclass(type(found), type) else None


def attribute_named(module: str, name: str) -> Any:
    """What `pickle` would find under this name among the imported modules. Only `save` may ask: it can run code."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def is_findable(cls: type) -> bool:
    return known_class(cls.__module__, cls.__qualname__) is cls


def enum_member(module: str, name: str, member: str) -> enum.Enum:
    cls = known_class(module, name)
    if not isinstance(cls, enum.EnumType) or expect(member, str, "a member's name") not in cls._member_map_:
        raise CheckpointError(
            f"it holds a member of the enum {module[:100]}.{name[:100]}, and the program has no such member; "
            "import or define the enum before you load"
        )
    return cls._member_map_[member]


def fields_of(cls: type | None) -> tuple[str, ...] | None:
    """The fields of a class that `namedtuple` or `NamedTuple` made."""
    return vars(cls).get("_fields") if cls is not None and cls.__base__ is tuple else None


def named_tuple(module: str, name: str, items: dict[str, Any]) -> Any:
    """Of the program's own class if it has one with these fields, and else of a new class that is like it."""
    cls: Any = known_class(module, name)
    if fields_of(cls) != tuple(items):
        cls = _tuple_class(module, name.rpartition(".")[2], tuple(items))
    return tuple.__new__(cls, items.values())


@lru_cache(256)
def _tuple_class(module: str, name: str, fields: tuple[str, ...]) -> type:
    words = [expect(word, str, "a field's name") for word in (name, *fields)]
    if len(fields) > MAX_FIELDS or not all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
        raise CheckpointError(f"it is damaged: a named tuple has over {MAX_FIELDS} fields, or one with a bad name")
    return namedtuple(name, fields, rename=True, module=module)


def is_plain_dataclass(cls: Any) -> bool:
    """Whether its attributes are all there is to an instance, and none of its code runs when one is made or freed."""
    return dataclasses.is_dataclass(cls) and cls.__new__ is object.__new__ and not hasattr(cls, "__del__")


def attributes_of(instance: Any) -> dict[str, Any]:
    """Those in its dict and in its slots."""
    state: Any = object.__getstate__(instance)
    in_dict, in_slots = state if type(state) is tuple else (state, None)
    return (in_dict or {}) | (in_slots or {})


def dataclass_instance(module: str, name: str, attributes: dict[str, Any]) -> Any:
    """Of the program's own class, whose `__init__` is not called. Without such a class it is a SimpleNamespace."""
    cls: Any = known_class(module, name)
    if not is_plain_dataclass(cls):
        return types.SimpleNamespace(**attributes)
    instance = object.__new__(cls)
    for key, value in attributes.items():
        slot = inspect.getattr_static(cls, expect(key, str, "an attribute's name"), None)
        if type(slot) is types.MemberDescriptorType and slot.__objclass__ in cls.__mro__:
            slot.__set__(instance, value)
        elif cls.__dictoffset__:
            object.__getattribute__(instance, "__dict__")[key] = value
        else:  # the class has lost this slot since
            return types.SimpleNamespace(**attributes)
    return instance
