"""What a variable, an attribute, a subscript or a call reads of the objects that it acts on.

Each method runs just before the instruction that it stands for, and returns the value that the instruction will give,
or UNKNOWN. It never runs the objects' own code. UNKNOWN is always safe, provided that whatever the value could be has
been passed to `Snapshot.use`.
"""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import importlib.util
import inspect
import re
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.compilation.reads import purity
from numtensor.compilation.reads.links import CONTAINERS, MISSING, SEQUENCES, own_attribute
from numtensor.compilation.reads.objects import BY_ANY_NAME, NAMES_FOR_ANY_NAME, has_dict
from numtensor.compilation.reads.snapshot import MAX_ITEMS, Seen, Snapshot, Variable
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import from_numpy
from numtensor.nn.module import Module
from numtensor.operations.creation import as_tensor

UNKNOWN: Any = object()
_BY_NAME = (getattr, hasattr, setattr, delattr, object.__getattribute__, object.__setattr__, object.__delattr__)
_ARRAY_FACTS = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes")
_MUTATORS = ("add", "append", "appendleft", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")
_TABLES = (dict, OrderedDict, defaultdict)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks", "_compiled_call")
_READS_AN_ATTRIBUTE = re.compile(r"\{[^{}:]*\.")  # as "{0.scale}" does
_COLLECTS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Method(NamedTuple):
    """A bound method that the call is about to make."""

    function: Any
    owner: Any


# Where an assignment or a loop puts a value: a local variable, several targets, or None for any other place.
Target = str | tuple[Any, ...] | None


def plain_int(value: Any) -> Any:
    """As an index, one of NumPy's integers means what an int does."""
    return int(value) if issubclass(type(value), np.integer) else value


def is_literal(key: Any) -> bool:
    """Whether its repr() is an expression for it."""
    if type(key) in (tuple, slice):
        return all(map(is_literal, key if type(key) is tuple else (key.start, key.stop, key.step)))
    return type(key) in (str, bytes, int, bool, type(None), type(...))


def _among(value: Any, choices: Sequence[Any]) -> bool:
    return any(value is choice for choice in choices)


class Access:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def use(self, *values: Any) -> Any:
        for value in values:
            if type(value) is Method:
                self._use_method(*value)
            elif id(value) in self.snapshot.seen:
                self.snapshot.handled.add(id(value))
                self.snapshot.use(value)
            elif type(value) not in (int, float, str, object):
                self.snapshot.use(value)
        return UNKNOWN

    def _use_method(self, function: Any, owner: Any) -> None:
        if type(owner) is str:
            if _among(function, BY_ANY_NAME) and _READS_AN_ATTRIBUTE.search(owner):
                self.snapshot.expose_all()
        elif _among(function, BY_ANY_NAME):
            self._expose(owner)
        else:
            if type(function) is types.MethodDescriptorType and function.__name__ in _MUTATORS:
                self.changes(owner)
            self.use(function, owner)

    def changes(self, value: Any) -> None:
        """Changes are found after the call. This is only for a call that must not get that far."""
        if self.snapshot.is_read_only and id(value) in self.snapshot.seen and not issubclass(type(value), Tensor):
            self.snapshot.refuse(f"it changes {self.snapshot.seen[id(value)].path}")

    def _get(self, owner: Any, template: str, shown: str | None = None) -> Any:
        """An object that the call made itself needs no link, and all that it holds has been used."""
        seen = self.snapshot.seen.get(id(owner))
        return self.snapshot.peek(owner, template) if seen is None else self.snapshot.link(seen, template, shown)

    # Variables and imports

    def start(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The compiled call itself. An argument that the function never reads is free to change."""
        function, bound = self._function_behind(func)
        if function is None:
            self.use(args, kwargs)
            return
        _, positional, named = self.snapshot.roots
        self.snapshot.link(positional, "len($)")
        self.snapshot.link(named, "tuple($)", "the keys of $", whole=True)
        for index, name in zip(range(len(args)), function.__code__.co_varnames[bound:]):
            self.snapshot.wait(positional, f"$[{index}]", f"$[{index}]", Variable(name))
        for name in kwargs:
            self.snapshot.wait(named, f"$[{name!r}]", f"$[{name!r}]", Variable(name))

    def variable(self, name: str) -> None:
        self.snapshot.happened(Variable(name))

    def global_variable(self, frame: types.FrameType, name: str) -> Any:
        for namespace in (frame.f_globals, frame.f_builtins):
            value = namespace.get(name, MISSING)
            if namespace is frame.f_globals or not purity.is_constant(value):
                self.snapshot.link(self.snapshot.fix(namespace, "globals()"), f"$.get({name!r}, MISSING)", name)
            if value is not MISSING:
                return value
        return UNKNOWN

    def imported(self, frame: types.FrameType, name: str, level: int, members: Any) -> Any:
        package = frame.f_globals.get("__package__")
        if level and not package:
            return UNKNOWN
        name = importlib.util.resolve_name("." * level + name, package)
        modules = self.snapshot.fix(sys.modules, "sys.modules")
        given = name if members else name.partition(".")[0]
        found = {each: self.snapshot.link(modules, f"$.get({each!r}, MISSING)", each) for each in (name, given)}
        return UNKNOWN if _among(MISSING, list(found.values())) else found[given]

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if owner is UNKNOWN or kind is Method:
            return self.unknown_attribute(owner, name)
        if kind is types.ModuleType:
            return self._of_module(owner, name)
        if kind is np.ndarray and name in _ARRAY_FACTS:
            return self._fact(owner, f"$.{name}")
        if kind is np.ndarray and name == "flat":  # it stays on the stack as a method does, for `item` to find
            return Method(np.ndarray.flat, owner)
        if kind is types.FunctionType and name == "__globals__":
            return self.snapshot.fix(owner.__globals__, "globals()").value
        if issubclass(kind, type):
            return self._of_class(owner, name)
        base = purity.native_base(kind)
        has_own_lookup = type(self._peek_member(kind, "__getattribute__")) is not types.WrapperDescriptorType
        is_plain = base in (object, types.SimpleNamespace, types.FunctionType, np.ndarray, str, *CONTAINERS)
        if has_own_lookup or not (is_plain or purity.is_atom(owner)):
            return self.unknown_attribute(owner, name)
        return self._of_instance(owner, name)

    def unknown_attribute(self, owner: Any, name: str) -> Any:
        self.use(owner)
        if name in purity.IMPURE_ATTRIBUTES:
            self.snapshot.refuse(f"it uses the attribute {name}")
        if name in NAMES_FOR_ANY_NAME:
            self._expose(owner)
        self.snapshot.happened(name)
        return UNKNOWN

    def _expose(self, owner: Any) -> None:
        if owner is UNKNOWN or type(owner) in (super, Method):
            self.snapshot.expose_all()
        else:  # if the call made it, its class may still be from outside
            self.snapshot.expose(owner)
            self.snapshot.expose(type(owner))

    def set_attribute(self, owner: Any, name: str) -> None:
        """The link to the old value is what later shows the change."""
        self.changes(owner)
        self.attribute(owner, name)
        self.use(owner)

    def _fact(self, owner: Any, template: str) -> Any:
        if id(owner) in self.snapshot.seen:
            return self.snapshot.link(self.snapshot.seen[id(owner)], template, whole=True)
        return self.snapshot.peek(owner, template)

    def _of_module(self, module: types.ModuleType, name: str) -> Any:
        if name not in vars(module) and purity.role_of(vars(module)) is not purity.Role.FOLLOWED:
            getattr(module, name, None)  # NumPy imports its parts when they are first named
        value = self._get(module, own_attribute(name), f"$.{name}")
        if value is MISSING:
            self.snapshot.happened("__getattr__")
            return self.unknown_attribute(module, name)
        return value

    @staticmethod
    def _peek_member(kind: type, name: str) -> Any:
        return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)

    def _member(self, kind: type, name: str) -> Any:
        for base in kind.__mro__:
            member = self._get(base, own_attribute(name), f"{base.__name__}.{name}")
            if member is not MISSING:
                if name in purity.IMPURE_ATTRIBUTES and id(base) not in self.snapshot.seen:
                    self.snapshot.refuse(f"it uses {base.__name__}.{name}")
                return member
        return MISSING

    def _bound(self, member: Any, owner: Any, kind: type) -> Any:
        """What a member of a class gives, unless it is a descriptor that computes its value."""
        if type(member) in (staticmethod, classmethod):
            function = self._get(member, "$.__func__", "$")
            return function if type(member) is staticmethod else Method(function, kind)
        if type(member) in _METHODS:
            return member if owner is kind else Method(member, owner)
        return member if self._peek_member(type(member), "__get__") is MISSING else UNKNOWN

    def _of_class(self, kind: type, name: str) -> Any:
        is_hidden = type(self._peek_member(type(kind), name)) not in (type(MISSING), *_METHODS)
        if is_hidden or (purity.is_native(kind) and not purity.is_constant(kind)):
            return self.unknown_attribute(kind, name)
        member = self._member(kind, name)
        value = UNKNOWN if member is MISSING else self._bound(member, kind, kind)
        return self.unknown_attribute(kind, name) if value is UNKNOWN else value

    def _of_instance(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if name == "__class__":
            return kind
        if name == "__dict__" and has_dict(owner) and not issubclass(kind, Tensor):
            return self._get(owner, "$.__dict__")
        member = self._member(kind, name)
        if type(member) is types.MemberDescriptorType and id(member.__objclass__) in self.snapshot.seen:
            value = self._get(owner, f"$.{name}")
            return self.use(owner) if value is MISSING else value
        takes_precedence = self._peek_member(type(member), "__set__") is not MISSING
        is_of_all_tensors = issubclass(kind, Tensor) and hasattr(Tensor, name)
        if is_of_all_tensors or kind is np.ndarray:
            self.snapshot.happened(name)
        if has_dict(owner) and not takes_precedence and not is_of_all_tensors:
            value = self._get(owner, own_attribute(name), f"$.{name}")
            if value is not MISSING:
                return value
        if member is MISSING:
            return self._absent(owner, name)
        if type(member) is property and purity.is_followed(member.fget):
            self._get(member, "$.fget", "$")
            return UNKNOWN
        value = self._bound(member, owner, kind)
        if value is not UNKNOWN and not (is_of_all_tensors and value is member):
            return value
        if name == "__dict__" or kind is types.FunctionType:
            return self.unknown_attribute(owner, name)
        return self.use(member, owner)

    def _absent(self, owner: Any, name: str) -> Any:
        fallback = self._member(type(owner), "__getattr__")
        if fallback is Module.__getattr__ and "_modules" in vars(owner):
            for registry in ("_parameters", "_buffers", "_modules"):
                table = self._get(owner, own_attribute(registry), f"$.{registry}")
                if name in table:
                    self.use(owner)
                    return table[name]
        return self.use(fallback, owner)

    # Items

    def item(self, owner: Any, key: Any) -> Any:
        kind, seen = type(owner), self.snapshot.seen.get(id(owner))
        key = plain_int(key)
        if type(key) is str:
            self.snapshot.keys_read.add(key)
        if kind in _TABLES and (spelled := self._spelled(key)) is not None:
            value = self._entry(owner, f"$.get({spelled}, MISSING)", f"$[{key!r}]")
            return value if value is not MISSING else self.use(owner) if kind is defaultdict else UNKNOWN
        if kind is Method and owner.function is np.ndarray.flat and type(key) is int:
            return self.element(owner.owner, [key])
        if kind is np.ndarray and seen is not None and not seen.is_used:
            return self._part_of_array(seen, key)
        if kind in (list, tuple) and type(key) is slice and is_literal(key) and key.step != 0:
            places = range(self.length(owner))[key]
            if len(places) <= MAX_ITEMS:
                return self.use(*(self.item(owner, place) for place in places))
        if kind in SEQUENCES and type(key) is int:
            value = self._entry(owner, f"$[{key}]", f"$[{key}]")
            return UNKNOWN if value is MISSING else value
        return self.use(owner, key)

    def _part_of_array(self, array: Seen, key: Any) -> Any:
        if type(key) is np.ndarray:  # if it comes from outside, the guard holds it to these values
            part: str | None = f"$[{self.snapshot.keep_key(key.copy())}]"
        else:
            part = f"$[{key!r}]" if is_literal(key) else None
        if part is None or self.snapshot.peek(array.value, part) is MISSING:
            return self.use(array.value, key)
        self.snapshot.link_contents(array, part)
        return self.use(key)

    def element(self, array: Any, index: list[Any]) -> Any:
        """`array.item(i, j)`, or `array.item(i)` and `array.flat[i]`, which count through all dimensions."""
        seen, index = self.snapshot.seen.get(id(array)), list(map(plain_int, index))
        if seen is not None and index and all(type(each) is int for each in index):
            part = f"$.flat[{index[0]}]" if len(index) == 1 else f"$[{tuple(index)}]"
            if self.snapshot.peek(array, part) is not MISSING:
                self.snapshot.link_contents(seen, part)
                return UNKNOWN
        return self.use(array, *index)

    def _spelled(self, key: Any) -> str | None:
        """An expression for the key of a table, if every call that passes the guard has this same key."""
        if is_literal(key):
            return None if type(key) is slice else repr(key)
        is_unique = type(key) is type or (issubclass(type(key), enum.Enum) and type(key).__hash__ is enum.Enum.__hash__)
        return self.snapshot.keep_key(key) if is_unique else None

    def _entry(self, container: Any, template: str, shown: str) -> Any:
        """A container that was used is linked as it was then, and may now hold what the call has made."""
        seen = self.snapshot.seen.get(id(container))
        if seen is not None and seen.is_used:
            return self.snapshot.peek(container, template)
        return self._get(container, template, shown)

    def contains(self, container: Any, key: Any) -> Any:
        if type(container) in (*_TABLES, set, frozenset) and (spelled := self._spelled(key)) is not None:
            self._entry(container, f"$.__contains__({spelled})", "the keys of $")
            return UNKNOWN
        return self.use(container, key)

    def length(self, value: Any) -> Any:
        """Also stands for a test of truth."""
        if type(value) in CONTAINERS:
            return self._entry(value, "len($)", "len($)")
        return self.use(value)

    def compare_identities(self, a: Any, b: Any) -> Any:
        if all(each is UNKNOWN or isinstance(each, CONTAINERS) for each in (a, b)):
            self.snapshot.compares_containers = True
        return UNKNOWN

    # Items that go into variables. Each is linked only if its variable is read.

    def unpack(self, sequence: Any, targets: tuple[Target, ...]) -> None:
        if not self._is_unread(sequence, (list, tuple)) or self.length(sequence) != len(targets):
            self.use(sequence)
            return
        for index, target in enumerate(targets):
            self._assign(sequence, f"$[{index}]", target)

    def loop(self, iterable: Any, target: Target) -> None:
        if type(iterable) in (dict, OrderedDict):
            self.loop_over_view(iterable, "keys", target)
        elif self._is_unread(iterable, (list, tuple)):
            self.unpack(iterable, (target,) * len(iterable))
        elif type(iterable) is list and isinstance(target, str):  # the variable will show what becomes of each item
            self.snapshot.use(iterable)
        else:
            self.use(iterable)

    def loop_over_view(self, table: Any, view: str, target: Target) -> None:
        """Of `table.keys()`, `table.values()` or `table.items()`."""
        if not (self._is_unread(table, (dict, OrderedDict)) and all(type(key) in (str, int) for key in table)):
            self.use(table)
            return
        self.snapshot.link(self.snapshot.seen[id(table)], "tuple($)", "the keys of $", whole=True)
        if view == "items":
            target = target[1] if type(target) is tuple and len(target) == 2 else None
        for key in () if view == "keys" else table:
            self.snapshot.keys_read.add(key)
            self._assign(table, f"$[{key!r}]", target)

    def _is_unread(self, container: Any, kinds: tuple[type, ...]) -> bool:
        seen = self.snapshot.seen.get(id(container))
        return type(container) in kinds and seen is not None and not seen.is_used and len(container) <= MAX_ITEMS

    def _assign(self, container: Any, template: str, target: Target) -> None:
        if isinstance(target, str):
            self.snapshot.wait(self.snapshot.seen[id(container)], template, template, Variable(target))
        elif target is None:
            self.use(self._get(container, template))
        else:
            self.unpack(self._get(container, template), target)

    # Calls

    def _function_behind(self, callee: Any) -> tuple[Any, int]:
        """The followed function that gets a call's arguments as they are, and how many others come before them."""
        kind, bound = type(callee), 0
        if kind is types.MethodType:
            callee = Method(self._get(callee, "$.__func__", "$"), self._get(callee, "$.__self__"))
        elif kind is functools.partial:
            function, bound = self._function_behind(self._get(callee, "$.func", "$"))
            args, keywords = self._get(callee, "$.args"), self._get(callee, "$.keywords")
            self.use(keywords)
            self._fact(args, "len($)")
            given = [self._entry(args, f"$[{index}]", f"$[{index}]") for index in range(len(args))]
            if function is None:
                self.use(*given)
            return function, bound + len(args)
        elif issubclass(kind, Module) and self._member(kind, "__call__") is Module.__call__:
            self.use(callee)
            if not any(map(vars(callee).get, _HOOKS)):
                callee = self.attribute(callee, "forward")
        elif not purity.is_native(kind) and not issubclass(kind, type) and callee is not UNKNOWN and kind is not Method:
            member = self._member(kind, "__call__")
            callee = Method(member, callee) if purity.is_followed(member) else callee
        function, bound = (callee.function, 1) if type(callee) is Method else (callee, 0)
        if purity.is_followed(function) and not function.__code__.co_flags & _COLLECTS_ARGUMENTS:
            return function, bound
        self.use(callee)
        return None, 0

    def call(self, frame: types.FrameType, callee: Any, args: list[Any]) -> Any:
        """Keyword arguments are among `args`. The functions that are treated here match only without them."""
        if type(callee) is Method and _among(callee.function, (*_BY_NAME, dict.get)):
            callee, args = callee.function, [callee.owner, *args]
        first = args[0] if args else UNKNOWN
        if _among(callee, _BY_NAME) and len(args) > 1:
            return self._by_name(callee, *args)
        if callee is dict.get and len(args) > 1 and type(first) in (dict, OrderedDict):
            self.use(*args[2:])
            return self.item(first, args[1])
        if type(callee) is Method and callee.function is np.ndarray.item:
            return self.element(callee.owner, args)
        if _among(callee, (int, min, max)) and args and all(type(arg) in (int, float) for arg in args):
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # these are foreseen, as they make indices
                return callee(*args)
        if (callee is isinstance or callee is issubclass) and len(args) == 2:
            return self._is_instance(first if callee is isinstance else self.use(first), args[1])
        if callee is sys.getrecursionlimit:  # `inspect.signature` asks for it
            return self.snapshot.link(self.snapshot.fix(sys, "sys"), "$.getrecursionlimit()")
        if (callee is vars or callee is dir) and not args:
            self.snapshot.refuse(f"it calls {callee.__name__}() on its own variables")
        elif callee is super and frame.f_code.co_argcount:
            self.variable(frame.f_code.co_varnames[0])
            self.use(frame.f_locals.get(frame.f_code.co_varnames[0]))
        elif callee is globals:
            return self.snapshot.fix(frame.f_globals, "globals()").value
        elif len(args) == 1 and first is not UNKNOWN and type(first) is not Method:
            if callee is len:
                return self._fact(first, "len($)") if type(first) is np.ndarray and first.ndim else self.length(first)
            if (callee is from_numpy or callee is as_tensor) and self.snapshot.lend(first):
                return UNKNOWN
            if purity.makes_seeded_generator(callee, first):
                return UNKNOWN
            if callee is type:
                return type(first)
            if callee is vars:
                return self.attribute(first, "__dict__")
            if callee is id or callee is hash:
                self.snapshot.pin(first)
                return self.use(first) if callee is hash else UNKNOWN
        function, _ = self._function_behind(callee)
        return self.use(*(arg for arg in args if function is None or type(arg) is Method))

    def _is_instance(self, value: Any, classes: Any) -> Any:
        for kind in classes if type(classes) is tuple else (classes,):
            if issubclass(type(kind), abc.ABCMeta):
                self.snapshot.asks_abstract_classes = True
                if vars(kind).get("_is_protocol"):  # it asks which attributes there are
                    self.use(value)
        return UNKNOWN if type(classes) is type else self.use(classes)

    def _by_name(self, function: Any, owner: Any, name: Any, *rest: Any) -> Any:
        self.use(*rest)
        self.snapshot.asks_tensors |= owner is UNKNOWN
        if type(name) is not str:
            self._expose(owner)
            return self.use(owner)
        if function is getattr or function is hasattr:
            value = self.attribute(owner, name)
            return value if function is getattr else UNKNOWN
        self.set_attribute(owner, name)
        return self.unknown_attribute(owner, name) if function is object.__getattribute__ else UNKNOWN
