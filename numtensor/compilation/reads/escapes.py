"""Objects that go where they cannot be followed: into a built-in function, into numtensor, or into a new container.

Such an object is *used*. Whatever receives it may read all its contents, so each item is linked, and used in turn. Its
attributes are treated more finely, since code that reads one nearly always names it: each link waits for that name (see
`events`). Code such as `getattr(x, name)` or `vars(x)` can read any attribute, and *exposes* the object, which links
them all. An object whose contents cannot be listed, such as a file, makes the call run eagerly.
"""

from __future__ import annotations

import operator
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from numtensor.compilation.reads import events, links, purity
from numtensor.compilation.reads.events import ReadEvent
from numtensor.compilation.reads.objects import BY_ANY_NAME_IDS, attributes_of, contents_of, functions_of, has_dict
from numtensor.compilation.reads.paths import AccessPath, Dot
from numtensor.compilation.traits import TRAITS, WRAPPED, package_of, traits_of
from numtensor.core.tensor import Tensor

if TYPE_CHECKING:
    from numtensor.compilation.reads.snapshot import Seen, Snapshot

MAX_ITEMS = 4096  # of one container that is read whole
_ORIGINAL = AccessPath(Dot(WRAPPED), label="$")


class Escapes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._queue: list[Any] = []
        self.exposes_all = False  # each used object is exposed, since `getattr` or its like has itself escaped
        self._pins_all = False  # each used object is pinned, since `id` or `hash` has

    def use(self, value: Any) -> None:
        self._queue.append(value)
        if len(self._queue) > 1:
            return  # the loop below is running, and recursion would overflow on a long chain
        try:
            for each in self._queue:
                if self._snapshot.has_refused:
                    return
                self._use_one(each)
        finally:
            self._queue.clear()

    def _use_one(self, value: Any) -> None:
        seen = self._snapshot.seen.get(id(value))
        if seen is not None and not seen.is_used:
            self._open(seen)
        elif id(value) in BY_ANY_NAME_IDS:
            self.expose_all()
        elif value is id or value is hash:
            self._pin_all()
        elif value is globals:
            self._snapshot.refuse("it passes `globals` on")

    def _used_so_far(self) -> list[Any]:
        return [seen.value for seen in self._snapshot.seen.values() if seen.is_used]

    def _pin_all(self) -> None:
        if not self._pins_all:
            self._pins_all = True
            for value in self._used_so_far():
                self._snapshot.pin(value)

    def expose_all(self) -> None:
        if not self.exposes_all:
            self.exposes_all = True
            self._snapshot.asks_tensors = True
            for value in self._used_so_far():
                self.expose(value)

    def expose(self, value: Any) -> None:
        """Any attribute of this object may be read."""
        snapshot = self._snapshot
        seen = snapshot.seen.get(id(value))
        if seen is None or seen.is_exposed:
            return
        seen.is_exposed = True
        self.use(value)
        if snapshot.has_refused:
            return
        if type(value) is types.ModuleType and purity.role_of(vars(value)) is purity.Role.LIBRARY:
            return  # numtensor's functions are judged when they run
        snapshot.asks_tensors |= isinstance(value, Tensor)
        for name, link in attributes_of(value).items():
            if not (name.startswith("__") and isinstance(value, (type, types.ModuleType, types.FunctionType))):
                self.use(snapshot.link(seen, link))
        for kind in value.__bases__ if isinstance(value, type) else [type(value)]:
            self.expose(kind)

    def _open(self, seen: Seen) -> None:
        """Links all that an object holds, when it is first used."""
        seen.is_used = True
        value = seen.value
        kind = type(value)
        base = purity.native_base(kind)
        if reason := self._link_contents(seen, base):
            return self._snapshot.refuse(reason)
        if issubclass(kind, type):
            for each in value.__bases__:
                self.use(each)
        if kind is operator.attrgetter:
            self.expose_all()
        if not purity.is_native(kind):
            self.use(kind)
        if self._pins_all:
            self._snapshot.pin(value)
        self._link_attribute_names(seen)
        self._link_attributes(seen)
        if traits_of(kind) is not None and hasattr(kind, WRAPPED):
            self.use(self._snapshot.link(seen, _ORIGINAL))
        if self.exposes_all or kind.__module__.startswith("numpy"):  # NumPy's code is not followed
            self.expose(value)
        elif base is types.SimpleNamespace:  # `==` and repr() read all its attributes, but call none
            for link in attributes_of(value).values():
                member = self._snapshot.link(seen, link)
                if type(member) is np.ndarray or contents_of(member) is not None:
                    self.use(member)

    def _link_contents(self, seen: Seen, base: type) -> str | None:
        """All that it holds besides attributes. Returns the reason if that cannot be done."""
        value = seen.value
        if base in links.CONTAINERS and base.__len__(value) > MAX_ITEMS:
            return f"it reads all of {seen.name}, which has more than {MAX_ITEMS} items to check"
        if base is np.ndarray:
            self._snapshot.arrays.link_part(seen, links.ITSELF)
            return None
        contents = contents_of(value)
        if contents is None:
            what = "is not known to be pure" if callable(value) else "has a state that cannot be checked"
            return f"it uses {seen.name}, a {type(value).__name__} that {what}"
        for link in contents:
            self.use(self._snapshot.link(seen, link))
        return None

    def _link_attribute_names(self, seen: Seen) -> None:
        """So that the guard notices an attribute that has been added."""
        value = seen.value
        if isinstance(value, Tensor) or not has_dict(value):
            return
        traits = traits_of(type(value))
        has_many = traits is not None and traits.has_many_attributes
        if has_many or isinstance(value, (type, types.ModuleType, types.FunctionType)):
            self._snapshot.link(seen, links.ATTRIBUTE_COUNT)
        else:
            self._snapshot.link(seen, links.ATTRIBUTE_NAMES)

    def _link_attributes(self, seen: Seen) -> None:
        value = seen.value
        is_class = isinstance(value, type)
        packages = _packages_behind(value if is_class else type(value))
        traits = traits_of(type(value))
        for name, link in attributes_of(value).items():
            awaited = _events_that_read(type(value), name, packages)
            is_needed = traits is not None and name in traits.always_read
            if is_class or isinstance(value, types.ModuleType):
                member = vars(value).get(name)
                functions = functions_of(member)
                if all(map(purity.is_followed, functions)):  # Python itself calls methods such as __getitem__
                    awaited += [events.code_runs(function.__code__) for function in functions]
                elif is_class and name.startswith("__") and type(member) is not types.GetSetDescriptorType:
                    is_needed = callable(functions[0]) and not purity.is_constant(functions[0])
            if is_needed:
                self.use(self._snapshot.link(seen, link))
            else:
                self._snapshot.wait(seen, link, *awaited)


def _packages_behind(kind: type) -> set[str]:
    """The packages of numtensor that define a base of this class. Their code may read its attributes."""
    packages = (package_of(base.__module__) for base in kind.__mro__ if purity.is_trusted_class(base))
    return {package for package in packages if package is not None}


def _events_that_read(kind: type, attribute: str, packages: set[str]) -> list[ReadEvent]:
    found = [events.attribute_read(attribute)]
    for package in packages:
        indirect = TRAITS[package].indirect_names(kind, attribute) if package in TRAITS else ()
        found += [events.library_mentions(package, name) for name in (attribute, *indirect)]
    return found
