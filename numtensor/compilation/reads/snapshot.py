"""The objects from outside that a call has reached, each with the links that it has read of them.

There are two ways to a link:

- `link`, when it is known what is read of which object, as in `config["scale"]`. The rest of `config` is then free to
  change, and to hold anything.
- `use`, when an object goes where it cannot be followed, as in `sum(values)` or `[a, b]`. See `escapes`.

Two invariants make a guard sound. **A link is made before the call can change its value**, so the snapshot shows the
state on entry, and reading the links again afterwards shows what the call changed. And **each object in `seen` can be
reached by links** from the function, its arguments or a `fixed` object, so a guard finds the object that plays the same
part in a later call. An object that is not in `seen` was made by the call, or can never change.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.compilation.reads import events, links, purity
from numtensor.compilation.reads.array_reads import ArrayReads
from numtensor.compilation.reads.escapes import Escapes
from numtensor.compilation.reads.events import EventKind, ReadEvent, WaitingLink, WaitingList
from numtensor.compilation.reads.links import History
from numtensor.compilation.reads.objects import is_unique
from numtensor.compilation.reads.paths import ABSENCE, MISSING, AccessPath, CompareBy, Dot, PassTo, Subscript
from numtensor.compilation.traits import TRAITS
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator

MAX_VALUES = 200_000
_BASES = AccessPath(Dot("__mro__"), label="the bases of $", comparison=CompareBy.WHOLE)
_CODE = AccessPath(Dot("__code__"))
_GLOBALS = AccessPath(Dot("__globals__"), PassTo(id), comparison=CompareBy.ID)
_DEFAULTS = AccessPath(Dot("__defaults__"))


class Seen:
    """A value, and what its links gave. One that is not in `Snapshot.seen` is compared whole."""

    __slots__ = ("is_exposed", "is_used", "links", "name", "value")

    def __init__(self, value: Any, name: str) -> None:
        self.value = value
        self.name = name  # for messages: the way by which it was first reached
        self.links: dict[AccessPath, Seen] = {}
        self.is_used = False  # it has gone where it cannot be followed
        self.is_exposed = False  # all its attributes are linked


class TensorOnEntry(NamedTuple):
    """A tensor from outside, as it was before the call could change it."""

    layout: Layout
    history: History
    node: Node | None
    grad: Tensor | None
    storage: Any
    address: int


class GeneratorOnEntry(NamedTuple):
    seedings: int  # how often it had been seeded
    position: int  # in its stream

    @classmethod
    def of(cls, generator: Generator) -> GeneratorOnEntry:
        return cls(generator._seedings, generator._stream.position)


class Snapshot:
    """`refuse(reason)` is called for an object that is used and cannot be checked."""

    def __init__(self, func: Any, args: Any, kwargs: Any, refuse: Callable[[str], None]) -> None:
        self._refuse = refuse
        self.has_refused = False
        self.is_read_only = False  # the call is refused before it changes anything

        # These are all by the id of the object.
        self.seen: dict[int, Seen] = {}
        self.fixed: dict[int, Seen] = {}  # those that a guard holds itself, such as a module's globals
        self.tensors: dict[int, TensorOnEntry] = {}
        self.storages: set[int] = set()  # of those tensors
        self.used_by_followed_code: set[int] = set()
        self._codes: dict[int, types.CodeType] = {}

        self.generators: dict[Generator, GeneratorOnEntry] = {}
        self.keys_read: set[str] = set()  # strings that followed code may have used as a key
        self.waiting = WaitingList(self._release)
        self.escapes = Escapes(self)
        self.arrays = ArrayReads(self)

        # A guard makes some checks only if the call did what they are for.
        self.compares_containers = False  # with `is`
        self.asks_tensors = False  # for attributes that they may lack
        self.asks_abstract_classes = False  # whether something belongs to one, which `register` can change
        self.uses_numpy = False

        self.func = self.see(func, "function")
        self.args = self.see(args, "args")
        self.kwargs = self.see(kwargs, "kwargs")

    def refuse(self, reason: str) -> None:
        self.has_refused = True
        self._refuse(reason)

    # Objects

    def see(self, value: Any, name: str) -> Seen:
        if id(value) in self.seen:
            return self.seen[id(value)]
        seen = Seen(value, name)
        self.uses_numpy |= purity.is_of_numpy(value)
        if not (purity.is_atom(value) or purity.is_constant(value)):
            self.seen[id(value)] = seen
            if len(self.seen) > MAX_VALUES:
                self.refuse(f"it reads more than {MAX_VALUES} Python objects")
            else:
                self._identify(seen, value)
        return seen

    def fix(self, value: Any, name: str) -> Seen:
        """For an object that no link leads to."""
        return self.fixed.setdefault(id(value), self.see(value, name))

    def fix_class(self, kind: type) -> Seen:
        """For a trusted class, which `see` passes over."""
        return self.seen.setdefault(id(kind), self.fixed.setdefault(id(kind), Seen(kind, kind.__name__)))

    def use(self, value: Any) -> None:
        """The value goes where it cannot be followed."""
        self.escapes.use(value)

    def pin(self, value: Any) -> None:
        """Its `id()` was taken, so an equal object would not do."""
        if id(value) in self.seen:
            self.link(self.seen[id(value)], links.IDENTITY)

    def _identify(self, seen: Seen, value: Any) -> None:
        """The links that every object has, however little of it is read."""
        kind = type(value)
        if is_unique(value):
            self.link(seen, links.ITSELF)
        if kind is types.FunctionType:
            return self._identify_function(seen, value)
        if issubclass(kind, type):
            self.link(seen, _BASES)
            for base in value.__bases__:
                self.fix(base, base.__name__)
        if kind is not type and kind is not types.ModuleType:
            self.link(seen, links.TYPE)
        if issubclass(kind, Generator):
            self.generators[value] = GeneratorOnEntry.of(value)
        elif issubclass(kind, Tensor):
            self._identify_tensor(seen, value)

    def _identify_tensor(self, seen: Seen, tensor: Tensor) -> None:
        history = self.link(seen, links.HISTORY)  # first, since it brings a view up to date
        layout = self.link(seen, links.LAYOUT)
        self.link(seen, links.EXTRAS)
        self.wait(seen, links.GRAD_FN_NAME, events.attribute_read("grad_fn"))
        self.wait(seen, links.IS_NO_VIEW, events.attribute_read("_base"))
        on_entry = TensorOnEntry(layout, history, tensor._node, tensor._grad, tensor._storage, tensor._address)
        self.tensors[id(tensor)] = on_entry
        self.storages.add(id(on_entry.storage))
        if on_entry.grad is not None:  # only the tracer learns whether it is read, and then the guard adds the link
            self.see(on_entry.grad, links.GRAD.describe(seen.name))

    def _identify_function(self, seen: Seen, function: types.FunctionType) -> None:
        code = self.link(seen, _CODE)
        self.learn(code)
        self.link(seen, _GLOBALS)
        if not purity.is_followed(function):
            return
        for index, name in enumerate(code.co_freevars):
            self.wait(seen, links.cell(index, name), events.variable_read(name))
        if function.__defaults__:
            defaults = self.seen[id(self.link(seen, _DEFAULTS))]
            last_first = reversed(code.co_varnames[: code.co_argcount])
            for back, name in zip(range(1, len(defaults.value) + 1), last_first):
                self.wait(defaults, AccessPath(Subscript(-back), label=name), events.variable_read(name))
        for name in function.__kwdefaults__ or ():
            self.wait(seen, AccessPath(Dot("__kwdefaults__"), Subscript(name), label=name), events.variable_read(name))

    # Links

    def link(self, owner: Seen, link: AccessPath, label: str = "") -> Any:
        """Returns the value that it has now, or MISSING. `label` replaces the link's own."""
        try:
            value = link.read(owner.value)
        except ABSENCE:
            absence = link.absence()
            self._add(owner, absence, absence.describe(owner.name, label), True)
            return MISSING
        if link not in owner.links:
            self._add(owner, link, link.describe(owner.name, label), value)
        return value

    def wait(self, owner: Seen, link: AccessPath, *awaited: ReadEvent) -> None:
        """The link is made, with the value that it has now, if one of the events happens."""
        name = link.describe(owner.name)
        try:
            waiting = WaitingLink(owner, link, name, link.read(owner.value))
        except ABSENCE:
            waiting = WaitingLink(owner, link.absence(), name, True)
        self.waiting.add(waiting, awaited)

    def _release(self, waiting: WaitingLink, event: ReadEvent) -> None:
        self._add(waiting.owner, waiting.link, waiting.name, waiting.value)
        if event.kind is not EventKind.VARIABLE:  # whoever reads a variable knows its value, and says where it goes
            self.use(waiting.value)

    def _add(self, owner: Seen, link: AccessPath, name: str, value: Any) -> None:
        if link not in owner.links:
            has_links = link.comparison in (CompareBy.LINKS, CompareBy.NEW_LIST)
            owner.links[link] = self.see(value, name) if has_links else Seen(value, name)

    # Code

    def learn(self, code: types.CodeType) -> None:
        """Notes a function's code, and that of the functions that it can make."""
        if id(code) not in self._codes:
            self._codes[id(code)] = code
            for constant in code.co_consts:
                if type(constant) is types.CodeType:
                    self.learn(constant)

    def knows(self, code: types.CodeType) -> bool:
        return id(code) in self._codes or self.waiting.awaits(events.code_runs(code))

    # What may have been read where no link shows it

    def may_have_read_attribute(self, name: str) -> bool:
        """Of any object, by followed code or by that of a package with traits."""
        possible = [events.attribute_read(name), *(events.library_mentions(package, name) for package in TRAITS)]
        return self.escapes.exposes_all or any(map(self.waiting.has_happened, possible))

    def may_have_read_item(self, table: dict[str, Any], key: str) -> bool:
        """By code other than numtensor's."""
        if key in self.keys_read or id(table) in self.used_by_followed_code:
            return True
        # A list that holds the table may have gone where it was not followed, and the table be read with no key.
        if not any(self.waiting.has_happened(events.attribute_read(name)) for name in ("items", "values")):
            return False
        used = (self.seen[at].value for at in self.used_by_followed_code)
        return any(item is table for each in used if type(each) is list for item in each)
