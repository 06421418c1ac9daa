"""Access paths from an object to a value. One that a trace has read of an object is a *link*, which a guard repeats.

`config.scale` is `AccessPath(Dot("__dict__"), DictGet("scale"))` on the object `config`. Each step can `read` its
value, and can write the `source` that gives the same value, since a guard is one generated function.

**Nothing of the user's becomes code.** Only `Dot` and `CallMethod` put a name into the source, and those names are
numtensor's own. A key, or the name of a user's attribute, goes through `spell`, which gives either a literal
or the name of a constant. So `table["x']; boom(); ['"]` is guarded like any other item.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

MISSING = object()
Spell = Callable[[Any], str]  # gives an expression for a value


class Dot(NamedTuple):
    """An attribute whose name numtensor has chosen."""

    name: str

    def read(self, owner: Any) -> Any:
        return getattr(owner, self.name)

    def source(self, owner: str, spell: Spell) -> str:
        return f"{owner}.{self.name}"


class GetAttr(NamedTuple):
    """An attribute whose name is the user's, and may be any text."""

    name: str

    def read(self, owner: Any) -> Any:
        return getattr(owner, self.name)

    def source(self, owner: str, spell: Spell) -> str:
        return f"getattr({owner}, {spell(self.name)})"


class Subscript(NamedTuple):
    key: Any

    def read(self, owner: Any) -> Any:
        return owner[self.key]

    def source(self, owner: str, spell: Spell) -> str:
        return f"{owner}[{spell(self.key)}]"


class DictGet(NamedTuple):
    """An entry of a dict, or MISSING."""

    key: Any

    def read(self, owner: Any) -> Any:
        return owner.get(self.key, MISSING)

    def source(self, owner: str, spell: Spell) -> str:
        return f"{owner}.get({spell(self.key)}, {spell(MISSING)})"


class CallMethod(NamedTuple):
    """A method whose name numtensor has chosen."""

    name: str
    args: tuple[Any, ...] = ()

    def read(self, owner: Any) -> Any:
        return getattr(owner, self.name)(*self.args)

    def source(self, owner: str, spell: Spell) -> str:
        return f"{owner}.{self.name}({', '.join(map(spell, self.args))})"


class PassTo(NamedTuple):
    """`function(owner, *args)`."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()

    def read(self, owner: Any) -> Any:
        return self.function(owner, *self.args)

    def source(self, owner: str, spell: Spell) -> str:
        return f"{spell(self.function)}({', '.join([owner, *map(spell, self.args)])})"


PathStep = Dot | GetAttr | Subscript | DictGet | CallMethod | PassTo


class CompareBy(enum.Enum):
    """How a guard compares a link's value with the one that the trace saw."""

    LINKS = enum.auto()  # an object that can change is compared by its own links, and anything else as WHOLE
    NEW_LIST = enum.auto()  # likewise, for a list that each reading makes anew
    WHOLE = enum.auto()  # it is the very object, or an equal number, string or tuple
    SIZE = enum.auto()  # with `==`
    ID = enum.auto()  # with `==`
    ARRAY_CONTENTS = enum.auto()  # the last step takes a digest, in place of which a guard compares the bytes


class AccessPath:
    """Two paths are equal if their steps are. `label` is only for messages; there `$` stands for the object's name."""

    __slots__ = ("_identity", "comparison", "label", "steps")

    def __init__(self, *steps: PathStep, label: str = "", comparison: CompareBy = CompareBy.LINKS) -> None:
        self.steps = steps
        self.label = label
        self.comparison = comparison
        # Comparing the steps as tuples would not do: 1 equals True, a slice has no hash, and an array has no `==`.
        self._identity = self.source("$", _spell_exactly)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccessPath) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return self.label or self.source("$", _spell_for_people)

    def read(self, owner: Any) -> Any:
        for step in self.steps:
            owner = step.read(owner)
        return owner

    def peek(self, owner: Any) -> Any:
        """Its value, or MISSING if it has none."""
        try:
            return self.read(owner)
        except ABSENCE:
            return MISSING

    def source(self, owner: str, spell: Spell) -> str:
        for step in self.steps:
            owner = step.source(owner, spell)
        return owner

    def describe(self, owner_name: str, label: str = "") -> str:
        return (label or repr(self)).replace("$", owner_name, 1)

    def whole(self) -> AccessPath:
        return AccessPath(*self.steps, label=self.label, comparison=CompareBy.WHOLE)

    def absence(self) -> AccessPath:
        """The link that is true while this one has no value."""
        return AccessPath(PassTo(_lacks, (self,)), label=repr(self))


# What a link raises if it has no value: for an empty cell or slot, or an index that is out of range.
ABSENCE = (AttributeError, LookupError, ValueError)


def _lacks(owner: Any, link: AccessPath) -> bool:
    try:
        link.read(owner)
    except ABSENCE:
        return True
    return False


def is_literal(key: Any) -> bool:
    """Whether its repr() says all about it."""
    if type(key) is tuple:
        return all(map(is_literal, key))
    if type(key) is slice:
        return all(map(is_literal, (key.start, key.stop, key.step)))
    return type(key) in (str, bytes, int, bool, type(None), type(...))


def _spell_exactly(value: Any) -> str:
    """A link holds its values, so no other object can take the id of one."""
    if type(value) is AccessPath:
        return f"<{value._identity}>"
    return repr(value) if is_literal(value) else f"<{id(value)}>"


def _spell_for_people(value: Any) -> str:
    return repr(value) if is_literal(value) else getattr(value, "__name__", "...")
