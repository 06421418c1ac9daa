"""The objects from outside that a call has reached, each with the expressions that it has evaluated on them.

These are its *links*. A link is made before the call can change its value. There are two ways to one:

- `link`, when it is known what is read of which object, as in `config["scale"]`. The rest of `config` is then free to
  change, and to hold anything.
- `use`, when an object goes where it cannot be followed, as in `sum(values)` or `[a, b]`. All items of a container are
  then linked and used. An attribute waits until its name is read from an object that is not known.
"""

from __future__ import annotations

import math
import operator
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numtensor.base.namespaces import defining_module
from numtensor.compilation.reads import arrays, purity
from numtensor.compilation.reads.links import CONTAINERS, MISSING, SEQUENCES, evaluate, same
from numtensor.compilation.reads.objects import (
    BY_ANY_NAME_IDS,
    attributes_of,
    cell,
    contents_of,
    functions_of,
    has_dict,
    is_unique,
    scope_of,
)
from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.operations.random import Generator

MAX_ITEMS = 4096  # of one container that is read whole
MAX_VALUES = 200_000
_MODULE_TABLES = frozenset(vars(Module()))


class Seen:
    """A value, and what its links gave. One that is not in `Snapshot.seen` is compared whole."""

    __slots__ = ("is_exposed", "is_used", "links", "path", "value")

    def __init__(self, value: Any, path: str) -> None:
        self.value, self.path = value, path
        self.links: dict[str, Seen] = {}
        self.is_used = False
        self.is_exposed = False  # all its attributes are linked


class Waiting(NamedTuple):
    """A link that is not needed yet, and the value that it had before anything could change it."""

    owner: Seen
    template: str
    path: str
    value: Any


class Variable(NamedTuple):
    """What the link to an argument, a default or a closure's cell waits for: a function reads this name."""

    name: str


class Change(NamedTuple):
    owner: Any
    path: str
    before: Any

    def is_a_tally(self) -> bool:
        """Whether a number has changed, or the length of a list. That goes on for ever, unlike setting up state."""
        is_size = self.path.startswith(("len(", "the attributes of"))
        return type(self.before) in (int, float) and (not is_size or issubclass(type(self.owner), SEQUENCES))


class Snapshot:
    """`refuse(reason)` is called for an object that is used and cannot be checked."""

    def __init__(self, func: Any, args: Any, kwargs: Any, refuse: Callable[[str], None]) -> None:
        self._refuse, self._has_refused = refuse, False
        self.seen: dict[int, Seen] = {}
        self.fixed: dict[int, Seen] = {}  # those that a guard holds itself, such as a module's globals
        self.generators: dict[Generator, tuple[int, int, int]] = {}
        self.grads: dict[int, Tensor | None] = {}
        self.nodes: dict[int, Any] = {}
        self.places: dict[int, tuple[int, int, int]] = {}
        self.storages: dict[int, Any] = {}  # held, so that their ids stay theirs
        self.large_arrays: dict[str, int] = {}  # the bytes that a guard must compare, by path
        self.keys: list[Any] = []
        self._key_places: dict[int, int] = {}
        self.keys_read: set[str] = set()  # strings that followed code may have used as a key
        self.handled: set[int] = set()  # the objects that followed code itself has used
        self.compares_containers = False  # with `is`
        self.is_read_only = False  # the call is refused before it changes anything
        self.asks_tensors = False  # for attributes that they may lack
        self.asks_abstract_classes = False  # whether something belongs to one, which `register` can change
        self.uses_numpy = False
        self._lent: dict[range, Seen] = {}  # large arrays that tensors were made over, by their addresses
        self.arrays_read: dict[int, Seen] = {}
        self._codes: dict[int, types.CodeType] = {}
        self._events: set[Hashable] = set()
        self._waiting: dict[Hashable, list[Waiting]] = defaultdict(list)
        self._unused: list[Any] = []
        self._exposes_all = self._pins_all = False
        self.roots = [self.see(*root) for root in ((func, "function"), (args, "args"), (kwargs, "kwargs"))]

    def refuse(self, reason: str) -> None:
        self._has_refused = True
        self._refuse(reason)

    # Links

    def see(self, value: Any, path: str) -> Seen:
        if id(value) in self.seen:
            return self.seen[id(value)]
        seen = Seen(value, path)
        self.uses_numpy |= purity.is_of_numpy(value)
        if not (purity.is_atom(value) or purity.is_constant(value)):
            self.seen[id(value)] = seen
            if len(self.seen) > MAX_VALUES:
                self.refuse(f"it reads more than {MAX_VALUES} Python objects")
            else:
                self._identify(seen, value)
        return seen

    def fix(self, value: Any, path: str) -> Seen:
        """For an object that no link leads to."""
        return self.fixed.setdefault(id(value), self.see(value, path))

    def fix_class(self, kind: type) -> Seen:
        """For a trusted class, which `see` passes over."""
        return self.seen.setdefault(id(kind), self.fixed.setdefault(id(kind), Seen(kind, kind.__name__)))

    def link(self, owner: Seen, template: str, shown: str | None = None, whole: bool = False) -> Any:
        """Returns the value that it has now, or MISSING."""
        try:
            value = evaluate(template, owner.value, self.keys)
        except (AttributeError, LookupError, ValueError):  # an empty cell or slot, or an index out of range
            self._add(owner, f"lacks($, {template!r})", shown or "$", True)
            return MISSING
        self._add(owner, template, shown or template, value, whole)
        return value

    def peek(self, owner: Any, template: str) -> Any:
        """What `link` would return."""
        try:
            return evaluate(template, owner, self.keys)
        except (AttributeError, LookupError, ValueError):
            return MISSING

    def _add(self, owner: Seen, template: str, shown: str, value: Any, whole: bool = False) -> None:
        if template not in owner.links:
            path = shown.replace("$", owner.path, 1)
            owner.links[template] = Seen(value, path) if whole else self.see(value, path)

    def _identify(self, seen: Seen, value: Any) -> None:
        """The links that every object has, however little of it is read."""
        kind = type(value)
        if is_unique(value):
            self.link(seen, "$", whole=True)
        if kind is types.FunctionType:
            return self._identify_function(seen, value)
        if issubclass(kind, type):
            self.link(seen, "$.__mro__", "the bases of $", whole=True)
            for base in value.__bases__:
                self.fix(base, base.__name__)
        if kind is not type and kind is not types.ModuleType:
            self.link(seen, "type($)")
        if issubclass(kind, Generator):
            self.generators[value] = (value._seedings, *value._stream.place())
        elif issubclass(kind, Tensor):
            self.link(seen, "history_of($)", "$.requires_grad")
            self.link(seen, "$._layout", "the shape, strides or dtype of $")
            self.link(seen, "extras($)", "the attributes of $", whole=True)
            self.wait(seen, "made_by($)", "$.grad_fn", "grad_fn")
            self.wait(seen, "($._base is None)", "$._base", "_base")
            self.grads[id(value)], self.nodes[id(value)] = value._grad, value._node
            self.places[id(value)] = id(value._storage), value._address, id(value)
            self.storages[id(value._storage)] = value._storage
            if value._grad is not None:
                self.see(value._grad, f"{seen.path}.grad")

    def _identify_function(self, seen: Seen, function: types.FunctionType) -> None:
        code = self.link(seen, "$.__code__")
        self.learn(code)
        self.link(seen, "id($.__globals__)")
        if not purity.is_followed(function):
            return
        for index, name in enumerate(code.co_freevars):
            self.wait(seen, cell(index), name, Variable(name))
        if function.__defaults__:
            defaults = self.seen[id(self.link(seen, "$.__defaults__"))]
            for back, name in zip(range(1, len(defaults.value) + 1), reversed(code.co_varnames[: code.co_argcount])):
                self.wait(defaults, f"$[-{back}]", name, Variable(name))
        for name in function.__kwdefaults__ or ():
            self.wait(seen, f"$.__kwdefaults__[{name!r}]", name, Variable(name))

    def keep_key(self, key: Any) -> str:
        """An expression for a key that has no literal."""
        if id(key) not in self._key_places:
            self._key_places[id(key)] = len(self.keys)
            self.keys.append(key)
        return f"keys[{self._key_places[id(key)]}]"

    def pin(self, value: Any) -> None:
        """Its `id()` was taken, so an equal object would not do."""
        if id(value) in self.seen:
            self.link(self.seen[id(value)], "id($)", "which object $ is")

    def link_contents(self, seen: Seen, part: str) -> None:
        """Of a NumPy array, or of a subscript of it."""
        for template in ("$.shape", "$.strides", "$.dtype"):
            self.link(seen, template, "$", whole=True)
        if seen.value.dtype.hasobject:
            return self.refuse(f"it reads {seen.path}, an array of Python objects")
        values = evaluate(part, seen.value, self.keys)
        self.wait(seen, "whole($)", "$.base", "base")
        self.arrays_read[id(seen.value)] = seen
        if values.nbytes <= arrays.SMALL_BYTES:
            self.link(seen, f"{part}.tobytes()", "$", whole=True)
        elif f"digest({part})" not in seen.links:
            self.large_arrays[part.replace("$", seen.path, 1)] = values.nbytes
            self.link(seen, f"digest({part})", "$", whole=True)

    def lend(self, array: Any) -> bool:
        """A tensor is about to share an array's memory. If this accepts, `link_memory` must hear what is read of it."""
        seen = self.seen.get(id(array))
        if seen is None or type(array) is not np.ndarray or array.nbytes <= arrays.SMALL_BYTES:
            return False
        if not (self.link(seen, "$.flags.carray", "$") and array.dtype.isnative):  # it may be copied
            return False
        self.link_contents(seen, "$[:0]")
        self._lent[arrays.addresses(array)] = seen
        return True

    def link_memory(self, read: range) -> None:
        for addresses, seen in self._lent.items():
            if read.start in addresses:
                size, start, stop = seen.value.itemsize, read.start - addresses.start, read.stop - addresses.start
                self.link_contents(seen, f"$.reshape(-1)[{start // size}:{math.ceil(stop / size)}]")

    # Links that wait. An event is an attribute's name, a name within a part of numtensor, a Variable, or a function's
    # code that starts to run.

    def wait(self, owner: Seen, template: str, shown: str, *events: Hashable) -> None:
        try:
            entry = Waiting(owner, template, shown, evaluate(template, owner.value))
        except (AttributeError, ValueError):  # an empty cell or slot
            entry = Waiting(owner, f"lacks($, {template!r})", shown, True)
        for event in events:
            if event in self._events:
                self._release(event, entry)
            else:
                self._waiting[event].append(entry)

    def _release(self, event: Hashable, entry: Waiting) -> None:
        self._add(*entry)
        if type(event) is not Variable:  # whoever reads a variable knows its value, and says what becomes of it
            self.use(entry.value)

    def happened(self, event: Hashable) -> None:
        if event not in self._events:
            self._events.add(event)
            for entry in self._waiting.pop(event, ()):
                self._release(event, entry)

    def has_named(self, name: str) -> bool:
        """Whether followed code, or that of a layer or an optimiser, may have read an attribute of this name."""
        return self._exposes_all or not self._events.isdisjoint((name, ("nn", name), ("optim", name)))

    def use_variable(self, name: str) -> None:
        """A variable of this name is read, and its value is not known."""
        self.happened(Variable(name))
        for seen in list(self.seen.values()):
            if type(seen.value) is types.FunctionType and name in seen.value.__code__.co_freevars:
                index = seen.value.__code__.co_freevars.index(name)
                self.use(self.link(seen, cell(index), name))

    def learn(self, code: types.CodeType) -> None:
        """Notes a function's code, and that of the functions that it can make."""
        if id(code) not in self._codes:
            self._codes[id(code)] = code
            for constant in code.co_consts:
                if type(constant) is types.CodeType:
                    self.learn(constant)

    def knows(self, code: types.CodeType) -> bool:
        return id(code) in self._codes or id(code) in self._waiting

    # Objects that go where they cannot be followed

    def use(self, value: Any) -> None:
        self._unused.append(value)
        if len(self._unused) > 1:
            return  # the loop below is running, and recursion would overflow on a long chain
        try:
            for each in self._unused:
                seen = self.seen.get(id(each))
                if self._has_refused:
                    return
                if seen is not None and not seen.is_used:
                    self._open(seen, each)
                elif id(each) in BY_ANY_NAME_IDS:
                    self.expose_all()
                elif each is id or each is hash:
                    self.pin_all()
                elif each is globals:
                    self.refuse("it passes `globals` on")
        finally:
            self._unused.clear()

    def expose_all(self) -> None:
        if not self._exposes_all:
            self._exposes_all = self.asks_tensors = True
            for seen in [seen for seen in self.seen.values() if seen.is_used]:
                self.expose(seen.value)

    def expose(self, value: Any) -> None:
        """Any attribute of this object may be read."""
        seen = self.seen.get(id(value))
        if seen is None or seen.is_exposed:
            return
        seen.is_exposed = True
        self.use(value)
        if self._has_refused or (
            type(value) is types.ModuleType and purity.role_of(vars(value)) is purity.Role.LIBRARY
        ):
            return  # numtensor's functions are judged when they run
        self.asks_tensors |= isinstance(value, Tensor)
        for name, template in attributes_of(value).items():
            if not (name.startswith("__") and isinstance(value, (type, types.ModuleType, types.FunctionType))):
                self.use(self.link(seen, template, f"$.{name}"))
        for kind in value.__bases__ if isinstance(value, type) else [type(value)]:
            self.expose(kind)

    def pin_all(self) -> None:
        if not self._pins_all:
            self._pins_all = True
            for seen in [seen for seen in self.seen.values() if seen.is_used]:
                self.pin(seen.value)

    def _open(self, seen: Seen, value: Any) -> None:
        seen.is_used = True
        kind = type(value)
        base = purity.native_base(kind)
        if base in CONTAINERS and base.__len__(value) > MAX_ITEMS:
            return self.refuse(f"it reads all of {seen.path}, which has more than {MAX_ITEMS} items to check")
        if base is np.ndarray:
            self.link_contents(seen, "$")
        elif (contents := contents_of(value)) is None:
            what = "is not known to be pure" if callable(value) else "has a state that cannot be checked"
            return self.refuse(f"it uses {seen.path}, a {kind.__name__} that {what}")
        else:
            for link in contents:
                self.use(self.link(seen, *link))
        for each in value.__bases__ if issubclass(kind, type) else ():
            self.use(each)
        if kind is operator.attrgetter:
            self.expose_all()
        if not purity.is_native(kind):
            self.use(kind)
        if self._pins_all:
            self.pin(value)
        self._open_attributes(seen, value)
        if isinstance(value, Module) and hasattr(kind, "_orig_mod"):
            self.use(self.link(seen, "$._orig_mod", "$"))
        if self._exposes_all or kind.__module__.startswith("numpy"):  # NumPy's code is not followed
            self.expose(value)
        elif base is types.SimpleNamespace:  # `==` and repr() read all its attributes, but call none
            for name, template in attributes_of(value).items():
                member = self.link(seen, template, f"$.{name}")
                if type(member) is np.ndarray or contents_of(member) is not None:
                    self.use(member)

    def _open_attributes(self, seen: Seen, value: Any) -> None:
        is_class = isinstance(value, type)
        bases = [base for base in (value if is_class else type(value)).__mro__ if purity.is_trusted_class(base)]
        scopes = {scope_of(defining_module(base)) for base in bases} - {None}
        if not is_class and not isinstance(value, Tensor):
            if has_dict(value):
                is_large = isinstance(value, (Module, types.ModuleType, types.FunctionType))
                self.link(seen, "len($.__dict__)" if is_large else "tuple($.__dict__)", "the attributes of $", True)
        elif is_class:
            self.link(seen, "len($.__dict__)", "the attributes of $")
        for name, template in attributes_of(value).items():
            events: list[Hashable] = [name, *((scope, name) for scope in scopes)]
            if "optim" in scopes:  # `state_dict` hands out all attributes
                events.append(("optim", "vars"))
            if isinstance(value, Module) and name in type(value)._shown:  # the template of its repr()
                events.append(("nn", "_shown"))
            is_needed = name in _MODULE_TABLES and isinstance(value, Module)
            if is_class or isinstance(value, types.ModuleType):
                member = vars(value).get(name)
                functions = functions_of(member)
                if all(map(purity.is_followed, functions)):  # Python itself calls methods such as __getitem__
                    events += [id(function.__code__) for function in functions]
                elif is_class and name.startswith("__") and type(member) is not types.GetSetDescriptorType:
                    is_needed = callable(functions[0]) and not purity.is_constant(functions[0])
            if is_needed:
                self.use(self.link(seen, template, f"$.{name}"))
            else:
                self.wait(seen, template, f"$.{name}", *events)

    # Afterwards

    def has_read(self, table: dict[str, Any], key: str) -> bool:
        """Whether code other than numtensor's may have read an item."""
        if key in self.keys_read or id(table) in self.handled:
            return True
        # Its list, such as `param_groups`, may have gone where it was not followed, and have been read with no key.
        needs_no_key = not self._events.isdisjoint(("items", "values"))
        lists = (self.seen[at].value for at in self.handled if type(self.seen[at].value) is list)
        return needs_no_key and any(item is table for each in lists for item in each)

    def changes(self) -> Iterator[Change]:
        """The objects that the call itself has changed, and where. What it did to tensors is the tracer's matter."""
        for owner in self.seen.values():
            for template, before in owner.links.items():
                if template not in ("history_of($)", "$._layout") and self._differs(owner, template, before.value):
                    yield Change(owner.value, before.path, before.value)
        for event, entries in self._waiting.items():
            for owner, template, shown, value in entries if type(event) is tuple else ():
                if self._differs(owner, template, value):  # numtensor has set it by a name that it computed
                    yield Change(owner.value, shown.replace("$", owner.path, 1), value)

    def _differs(self, owner: Seen, template: str, before: Any) -> bool:
        try:
            now = evaluate(template, owner.value, self.keys)
        except (LookupError, AttributeError, ValueError):
            return True
        if template.startswith("["):  # a new list each time
            return not same(tuple(now), tuple(before))
        return not same(now, before)
