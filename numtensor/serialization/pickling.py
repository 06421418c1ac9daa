"""Writes Python's and NumPy's values, and the program's own objects, as a pickle that `load` can read."""

from __future__ import annotations

import copyreg
import dataclasses
import datetime
import enum
import pathlib
import pickle
import types
import uuid
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from numtensor.serialization import arrays, format, values
from numtensor.serialization import instructions as spell
from numtensor.serialization.names import has_builder
from numtensor.serialization.refusals import Path, metadata_of, too_deep, unsavable

_VALUE_KINDS = {kind.cls: kind for kind in values.KINDS.values()}
_NAMED_TYPES = (type, types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_EMPTY: dict[type, bytes] = {
    list: pickle.EMPTY_LIST, dict: pickle.EMPTY_DICT, OrderedDict: spell.call("collections.OrderedDict"),
}  # fmt: skip
_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")


class Pickler:
    """Each method adds to `pieces` the instructions that leave one value on the reader's stack."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.protocol = 2
        self.slots: dict[int, tuple[int, Any]] = {}  # by id; the object is kept, so that no other gets that id
        self.unfinished: dict[int, int] = {}  # for the id of a list or dict, `open_objects` when it began
        self.open_objects = 0
        self.labels: dict[type, str] = {}
        self.classes: dict[str, Any] = {}  # see format.CLASSES

    def value(self, value: Any, path: Path) -> None:
        if literal := spell.LITERALS.get(type(value)):
            self.pieces.append(literal(value))
        elif len(path) >= format.MAX_DEPTH or self.unfinished.get(id(value)) == self.open_objects:
            raise too_deep()
        elif id(value) in self.slots:
            self.pieces.append(spell.recall(self.slots[id(value)][0]))
        else:
            self.compound(value, path)

    def compound(self, value: Any, path: Path) -> None:
        kind = type(value)
        if kind is tuple:
            self.tuple_of(value, path)
        elif kind in _EMPTY:
            self.container(value, path)
        elif kind in (set, frozenset):
            self.pieces += spell.name_in("builtins", kind.__name__), pickle.EMPTY_LIST
            self.append(value, path)
            self.pieces += pickle.TUPLE1, pickle.REDUCE
            self.remember(value)
        elif kind is Counter:
            self.pieces.append(spell.named("collections.Counter"))
            self.dict_of(value, path)
            self.pieces += pickle.TUPLE1, pickle.REDUCE
            self.remember(value)
        elif kind is defaultdict:
            self.default_dict(value, path)
        elif kind in (Namespace, types.SimpleNamespace):
            self.pieces.append(spell.call(f"{kind.__module__}.{kind.__name__}"))
            self.dict_of(vars(value), path)
            self.pieces.append(pickle.BUILD)
            self.remember(value)
        elif kind in _VALUE_KINDS:
            self.plain_value(value, path)
        elif kind is np.ndarray or isinstance(value, (np.generic, np.dtype)):
            self.numpy(value, path)
        elif kind is type and value in arrays.SCALAR_TYPES.values():
            self.pieces.append(spell.name_in("numpy", value.__name__))
        elif isinstance(value, enum.Enum):
            self.member(value, path)
        elif (fields := values.fields_of(kind)) is not None and len(fields) <= values.MAX_FIELDS:
            self.described_class(kind, "namedtuple", fields)
            self.tuple_of(value, path)
            self.pieces.append(pickle.NEWOBJ)
        elif values.is_plain_dataclass(kind) and not hasattr(kind, "state_dict"):
            self.dataclass(value, path)
        elif isinstance(value, _NAMED_TYPES):
            self.reference(value, path, value)
        else:
            self.reduced(value, path)

    def remember(self, value: Any) -> None:
        slot = self.slots.setdefault(id(value), (len(self.slots), value))[0]
        self.pieces.append(spell.remember(slot))

    # Containers. Another thread may add to one meanwhile, so each is read through a copy.

    def between(self, items: Iterable[Any], path: Path, closing: bytes) -> None:
        self.pieces.append(pickle.MARK)
        for index, item in enumerate(list(items)):
            self.value(item, (*path, index))
        self.pieces.append(closing)

    def tuple_of(self, items: Iterable[Any], path: Path) -> None:
        self.between(items, path, pickle.TUPLE)

    def append(self, items: Iterable[Any], path: Path) -> None:
        self.between(items, path, pickle.APPENDS)

    def set_items(self, pairs: Iterable[tuple[Any, Any]], path: Path) -> None:
        self.pieces.append(pickle.MARK)
        for key, item in pairs:
            self.value(key, (*path, "key"))
            self.value(item, (*path, key))
        self.pieces.append(pickle.SETITEMS)

    def dict_of(self, mapping: Any, path: Path) -> None:
        self.pieces.append(pickle.EMPTY_DICT)
        self.set_items(mapping.copy().items(), path)

    def container(self, value: Any, path: Path) -> None:
        self.pieces.append(_EMPTY[type(value)])
        self.remember(value)
        self.unfinished[id(value)] = self.open_objects
        if type(value) is list:
            self.append(value, path)
        else:
            self.set_items(value.copy().items(), path)
        if own := {name: item for name, item in getattr(value, "__dict__", {}).items() if name != "_metadata"}:
            self.dict_of(own, path)
            self.pieces.append(pickle.BUILD)
        if hasattr(value, "_metadata"):
            self.pieces += pickle.EMPTY_DICT, spell.text("_metadata"), spell.call("collections.OrderedDict")
            self.set_items(metadata_of(value, path).items(), (*path, "_metadata"))
            self.pieces += pickle.SETITEM, pickle.BUILD
        del self.unfinished[id(value)]

    def default_dict(self, value: defaultdict[Any, Any], path: Path) -> None:
        factory: Any = value.default_factory
        self.pieces += spell.named("collections.defaultdict"), pickle.MARK
        if factory in format.FACTORIES.values():
            self.pieces.append(spell.name_in(factory.__module__, factory.__name__))
        elif factory is not None:
            self.reference(factory, path, value)
        self.pieces += pickle.TUPLE, pickle.REDUCE
        self.set_items(value.copy().items(), path)
        self.remember(value)

    # Values for which `load` has builders.

    def call(self, function: str, arguments: Iterable[Any], path: Path) -> None:
        self.pieces.append(spell.named(function))
        self.tuple_of(arguments, path)
        self.pieces.append(pickle.REDUCE)

    def plain_value(self, value: Any, path: Path) -> None:
        kind = type(value)
        parts = values.loadable_parts(_VALUE_KINDS[kind], value)
        if parts is None:
            raise unsavable(value, path)
        if value is ...:
            self.pieces.append(spell.named("builtins.Ellipsis"))
        elif kind is uuid.UUID:
            self.pieces += spell.named("uuid.UUID"), pickle.EMPTY_TUPLE, pickle.NEWOBJ
            self.dict_of({"int": value.int}, path)
            self.pieces.append(pickle.BUILD)
        elif isinstance(value, (datetime.date, datetime.time)):
            self.call(f"datetime.{kind.__name__}", value.__reduce_ex__(4)[1], path)  # 4 keeps the fold
        else:
            module = "pathlib" if isinstance(value, pathlib.PurePath) else kind.__module__
            self.call(f"{module}.{kind.__name__}", parts, path)
            if kind in (deque, bytearray):  # which can change, so that it matters who shares them
                self.remember(value)

    def numpy(self, value: Any, path: Path) -> None:
        dtype = value if isinstance(value, np.dtype) else value.dtype
        if not arrays.is_plain(dtype):
            raise unsavable(value, path)
        if value is dtype:
            self.pieces.append(_numpy_dtype(dtype))
        elif isinstance(value, np.generic):
            content = spell.binary(value.tobytes()[: dtype.itemsize])
            self.pieces.append(spell.call("numpy._core.multiarray.scalar", _numpy_dtype(dtype), content))
        else:
            self.array(value, path)

    def array(self, array: Any, path: Path) -> None:
        blank = spell.named("numpy.ndarray"), spell.integers([0]), spell.binary(b"b")
        self.pieces += spell.call("numpy._core.multiarray._reconstruct", *blank), pickle.MARK, spell.integer(1)
        self.pieces += spell.integers(array.shape), _numpy_dtype(array.dtype), spell.constant(False)
        if not array.dtype.hasobject:
            self.pieces.append(spell.binary(array.tobytes()))
        elif arrays.holds_plain_objects(items := array.ravel().tolist()):
            self.pieces.append(pickle.EMPTY_LIST)
            self.append(items, path)
        else:
            raise unsavable(array, path)
        self.pieces += pickle.TUPLE, pickle.BUILD
        self.remember(array)

    def member(self, member: enum.Enum, path: Path) -> None:
        kind = type(member)
        if member.name not in kind.__members__ or not values.is_findable(kind):
            raise unsavable(member, path)
        if type(member.value) in (int, str) and kind._value2member_map_.get(member.value) is member:
            self.name(kind.__module__, kind.__qualname__)
            self.pieces += spell.in_tuple(spell.LITERALS[type(member.value)](member.value)), pickle.REDUCE
        else:
            self.pieces.append(spell.named("builtins.getattr"))
            self.name(kind.__module__, kind.__qualname__)
            self.pieces += spell.text(member.name), pickle.TUPLE2, pickle.REDUCE

    def described_class(self, cls: type, kind: str, fields: Iterable[str], is_ours_alone: bool = False) -> None:
        """A class that `load` can do without. With a number behind its name, other readers will not find it."""
        if cls not in self.labels:
            is_found = values.is_findable(cls) and not is_ours_alone
            self.labels[cls] = cls.__qualname__ + ("" if is_found else f"#{len(self.labels)}")
            self.classes[f"{cls.__module__}.{self.labels[cls]}"] = [kind, list(fields)]
        self.name(cls.__module__, self.labels[cls])

    def dataclass(self, instance: Any, path: Path) -> None:
        """Its attributes, in the form in which Python's own unpickler would set them."""
        cls, attributes = type(instance), values.attributes_of(instance)
        fields = [field.name for field in dataclasses.fields(cls)]
        methods = [getattr(cls, name) for name in _PICKLING_METHODS if _overrides(cls, name)]
        # A frozen dataclass with slots gets methods that take a list.
        is_listed = bool(methods) and all(getattr(method, "__module__", "") == "dataclasses" for method in methods)
        self.described_class(cls, "dataclass", fields, bool(methods) and not is_listed)
        self.pieces += pickle.EMPTY_TUPLE, pickle.NEWOBJ
        if is_listed and attributes.keys() == set(fields):
            self.pieces.append(pickle.EMPTY_LIST)
            self.append([attributes[name] for name in fields], path)
        elif hasattr(cls, "__slots__"):
            in_dict = getattr(instance, "__dict__", {})
            self.dict_of(in_dict, path)
            self.dict_of({name: item for name, item in attributes.items() if name not in in_dict}, path)
            self.pieces.append(pickle.TUPLE2)
        else:
            self.dict_of(attributes, path)
        self.pieces.append(pickle.BUILD)
        self.remember(instance)

    # What `load` builds only once the program has admitted its class.

    def name(self, module: str, name: str) -> None:
        if not name.isidentifier():  # Python finds nested classes only from this protocol on
            self.protocol = 4
        self.pieces.append(spell.name_in(module, name))

    def reference(self, target: Any, path: Path, owner: Any) -> None:
        """A class or a function, by its name. `owner` is the value that needs it."""
        module, name = getattr(target, "__module__", None) or "", getattr(target, "__qualname__", "")
        if values.attribute_named(module, name) is not target or has_builder(module, name):
            raise unsavable(owner, path)
        self.name(module, name)

    def reduced(self, value: Any, path: Path) -> None:
        """By the protocol of `pickle`."""
        try:
            reduction: Any = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(2))(value)
        except (TypeError, pickle.PicklingError) as error:
            raise unsavable(value, path) from error
        if isinstance(reduction, str) or any(reduction[5:]):
            raise unsavable(value, path)
        parts: list[Any] = [*reduction, None, None, None]
        make, arguments, state, items, pairs = parts[:5]
        is_new = getattr(make, "__name__", "") == "__newobj__"
        self.reference(arguments[0] if is_new else make, path, value)
        self.tuple_of(arguments[is_new:], path)
        self.pieces.append(pickle.NEWOBJ if is_new else pickle.REDUCE)
        self.remember(value)
        self.open_objects += 1
        if items is not None:
            self.append(items, path)
        if pairs is not None:
            self.set_items(list(pairs), path)
        if state is not None:
            (self.dict_of if type(state) is dict else self.value)(state, path)
            self.pieces.append(pickle.BUILD)
        self.open_objects -= 1


def _overrides(cls: type, method: str) -> bool:
    return getattr(cls, method, None) is not getattr(object, method, None)


def _numpy_dtype(dtype: np.dtype[Any]) -> bytes:
    def plain(value: Any) -> bytes:
        if value == {}:
            return pickle.EMPTY_DICT
        return spell.in_tuple(*map(plain, value)) if type(value) is tuple else spell.LITERALS[type(value)](value)

    reduction: Any = np.dtype(dtype.str).__reduce__()
    return spell.named("numpy.dtype") + plain(reduction[1]) + pickle.REDUCE + plain(reduction[2]) + pickle.BUILD
