"""How pickles spell the values of Python and NumPy, from Python 2 on, and what builds each in place of its class."""

from __future__ import annotations

import datetime
import enum
import re
import struct
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from numtensor.interop.exchange import Array
from numtensor.serialization.arrays import array_of, dtype_named
from numtensor.serialization.format import FACTORIES
from numtensor.serialization.tensors import CheckpointError, expect, extents
from numtensor.serialization.unpickling import Builder, Unfinished
from numtensor.serialization.values import KINDS, dataclass_instance, enum_member, fields_of, known_class, named_tuple

OTHER_NAMES = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}
_PYTHON_2_TYPES = {"long": "int", "unicode": "str"}
_FOLD = 128  # a bit in the month of a datetime, and in the hour of a time


def _bytes(value: Any) -> Any:
    """Python 2 had one type for bytes and text. The unpickler took what is UTF-8 for text."""
    return value.encode() if type(value) is str else value


def _default_dict(factory: Any = None) -> Any:
    if type(factory) is not Builder:  # only a name that was let in gives something to call
        return defaultdict(factory)
    name = factory.name.rpartition(".")[2]
    return defaultdict(FACTORIES[_PYTHON_2_TYPES.get(name, name)])


def _ordered_dict(keys: Any, pairs: Any = ()) -> Any:
    pairs = [expect(pair, (list, tuple), "a dict's item") for pair in expect(pairs, (list, tuple), "a dict")]
    return OrderedDict(zip(keys(key for key, _ in pairs), (value for _, value in pairs)))


def _collection(kind: Any) -> Callable[..., Any]:
    return lambda keys, items=(): kind(keys(expect(items, (list, tuple), f"a {kind.__name__}")))


def _latin1(text: Any, encoding: Any) -> bytes:
    if expect(encoding, str, "an encoding") not in ("latin1", "latin-1"):
        raise CheckpointError("its pickle asks for a codec other than latin1, which is not allowed")
    return expect(text, str, "a string").encode("latin1")


def _bytearray(content: Any = b"", encoding: Any = None) -> bytearray:
    return KINDS["bytearray"].build(content if encoding is None else _latin1(content, encoding))


def _fraction(*parts: Any) -> Any:
    if len(parts) == 1:  # as text, by older Pythons
        parts = tuple(map(int, expect(parts[0], str, "a fraction").split("/", 1)))
    return KINDS["Fraction"].build(*parts)


def _date(packed: Any) -> datetime.date:
    return datetime.date(*struct.unpack(">HBB", _bytes(packed)))


def _time(packed: Any, zone: Any = None) -> datetime.time:
    hour, minute, second, micro = struct.unpack(">BBB3s", _bytes(packed))
    return KINDS["time"].build(hour % _FOLD, minute, second, int.from_bytes(micro), zone, hour // _FOLD)


def _datetime(packed: Any, zone: Any = None) -> datetime.datetime:
    year, month, *rest, micro = struct.unpack(">HBBBBB3s", _bytes(packed))
    return KINDS["datetime"].build(year, month % _FOLD, *rest, int.from_bytes(micro), zone, month // _FOLD)


def _attribute(owner: Any, name: Any) -> Any:
    """A file may ask only for the member of an enum, and for what makes a time zone."""
    if isinstance(cls := owner.cls if type(owner) is Builder else owner, enum.EnumType):
        return enum_member(cls.__module__, cls.__qualname__, name)
    if type(owner) is not Builder or (owner.name, name) != ("zoneinfo.ZoneInfo", "_unpickle"):
        raise CheckpointError("its pickle calls builtins.getattr, which is not on the allow-list")
    return Builder("zoneinfo.ZoneInfo._unpickle", lambda key, _is_cached: KINDS["ZoneInfo"].build(key))


def _dtype(code: Any, state: Any) -> np.dtype[Any]:
    dtype_named(code)  # which names the cause if it is a record
    byte_order, unit = ">" if expect(state, tuple, "a dtype")[1] == ">" else "<", ""
    if re.fullmatch("[Mm]8", code):
        name, multiple = expect(_bytes(state[-1][1][0]), bytes, "a unit of time").decode(), state[-1][1][1]
        unit = "" if name == "generic" else f"[{expect(multiple, int, 'a unit of time')}{name}]"
    return dtype_named(byte_order + code + unit)


def _array_from_state(state: Any) -> Array:
    _, shape, dtype, is_fortran, content = expect(state, tuple, "an array")
    # Objects are listed by rows whatever the order.
    return array_of(_bytes(content), dtype, shape, "F" if is_fortran is True and type(content) is not list else "C")


def _array_from_buffer(content: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Array:
    array = array_of(content, dtype, shape, order)
    return array if axes is None else array.transpose(extents(axes, "an order of dims"))


# A name with None may be mentioned, but not called.
ALLOWED: dict[str, Callable[..., Any] | None] = {
    "builtins.set": _collection(set),
    "builtins.frozenset": _collection(frozenset),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": _bytearray,
    "builtins.xrange": KINDS["range"].build,
    "builtins.getattr": _attribute,
    "_codecs.encode": _latin1,
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda counts: Counter(expect(counts, dict, "a Counter")),
    "collections.defaultdict": _default_dict,
    "collections.deque": KINDS["deque"].build,
    "argparse.Namespace": lambda: Namespace(),
    "types.SimpleNamespace": lambda: SimpleNamespace(),
    "decimal.Decimal": KINDS["Decimal"].build,
    "fractions.Fraction": _fraction,
    "uuid.UUID": lambda: Unfinished(lambda state: KINDS["UUID"].build(expect(state, dict, "a UUID")["int"])),
    "datetime.date": _date,
    "datetime.time": _time,
    "datetime.datetime": _datetime,
    "datetime.timedelta": KINDS["timedelta"].build,
    "datetime.timezone": KINDS["timezone"].build,
    "pytz._UTC": lambda: datetime.UTC,
    "numpy.dtype": lambda code, *_: Unfinished(lambda state: _dtype(code, state)),
    "numpy._core.multiarray.scalar": lambda dtype, content: array_of(_bytes(content), dtype, ())[()],
    "numpy._core.multiarray._reconstruct": lambda *_: Unfinished(_array_from_state),
    "numpy._core.numeric._frombuffer": _array_from_buffer,
    **{f"builtins.{name}": KINDS[name].build for name in ("complex", "range", "slice")},
    **{f"pathlib.{name}": kind.build for name, kind in KINDS.items() if name.endswith("Path")},
    **dict.fromkeys(f"builtins.{name}" for name in ("list", "dict", "int", "float", "str", *_PYTHON_2_TYPES)),
    "zoneinfo.ZoneInfo": KINDS["ZoneInfo"].build,
    "numpy.ndarray": None,
}
HASHING = ("builtins.set", "builtins.frozenset", "collections.OrderedDict")


def builder_of_known_class(module: str, name: str) -> Builder | None:
    """For an enum or a named tuple that the program has imported. The class itself is never called."""
    cls: Any = known_class(module, name)

    def member(keys: Any, value: Any) -> Any:
        found = cls._value2member_map_.get(keys([value])[0])
        if found is None:
            raise CheckpointError(f"it holds a value that no member of the enum {module}.{name} has")
        return found

    def instance(*items: Any) -> Any:
        if len(items) != len(cls._fields):
            raise CheckpointError(f"it holds a {module}.{name} of {len(items)} fields, unlike the program's")
        return tuple.__new__(cls, items)

    if isinstance(cls, enum.EnumType):
        return Builder(f"{module}.{name}", member, hashes=True, cls=cls)
    return None if fields_of(cls) is None else Builder(f"{module}.{name}", instance, only_holds=True)


def builder_of_described_class(module: str, name: str, kind: Any, fields: Any) -> Builder:
    """For a named tuple or a dataclass that `save` has described, whether or not the program has it."""
    fields = [expect(field, str, "a field's name") for field in expect(fields, list, "a list of fields")]

    def dataclass(state: Any) -> Any:
        if type(state) is list:
            state = dict(zip(fields, state, strict=True))
        in_dict, in_slots = state if type(state) is tuple else (state, {})
        return dataclass_instance(module, name, expect(in_dict, dict, "a dataclass") | in_slots)

    def instance(*items: Any) -> Any:
        return named_tuple(module, name, dict(zip(fields, items, strict=True)))

    if kind == "dataclass":
        return Builder(f"{module}.{name}", lambda: Unfinished(dataclass))
    return Builder(f"{module}.{name}", instance, only_holds=True)
