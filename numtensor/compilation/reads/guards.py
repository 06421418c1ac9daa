"""A guard: one generated function that checks that all which a call has read is still as it was.

It walks the snapshot from the function, the arguments and the fixed objects. For `lambda x: x * config["scale"]`, with
a global `config`, some of its lines are:

    v1 = k0.get('config', k1)                                    # k0 is the globals, k1 is MISSING
    if not ((v := v1.get('scale', k1)) is k2 or same(v, k2)): return mismatches[4]
    v5 = args[0]
    if not (v5._layout is k3): return mismatches[6]
    return [v5], []

So objects are compared by what was read of them: another dict with the same `scale` passes. On its way the guard finds
the tensors that play the traced ones' parts in this call, and returns them as the inputs of the replay.
"""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from numtensor.compilation.reads import arrays, links, purity
from numtensor.compilation.reads.paths import AccessPath, CompareBy
from numtensor.compilation.reads.snapshot import Seen, Snapshot
from numtensor.compilation.settings import Setting
from numtensor.core.tensor import Tensor


class Mismatch(NamedTuple):
    """Why a variant does not suit a call."""

    name: str  # of what differs, for messages
    setting_key: str | None = None  # if that is a `Setting` which the trace took as a constant


class ReplayNeeds(NamedTuple):
    """What a guard must fetch, and check besides the snapshot, for a replay. The tensors are those of the trace."""

    tensors: Sequence[Tensor]
    settings: Sequence[Setting]  # that are inputs
    constant_settings: Sequence[Setting]
    grads_read: Collection[Tensor]  # the tensors whose `.grad` was read
    written: Sequence[Tensor]


Inputs = tuple[list[Tensor], list[float]]  # for `ReplayNeeds.tensors` and `.settings`; a record would slow each replay
_STRUCTURE = Mismatch("the structure of an object")
_NO_NEEDS = ReplayNeeds((), (), (), (), ())


class Guard:
    """Without `needs` it is for a case that runs eagerly. A wrong match is then harmless, so it skips large arrays."""

    def __init__(self, snapshot: Snapshot, needs: ReplayNeeds | None = None) -> None:
        self._check = _GuardWriter(snapshot, needs).function()

    def __call__(self, func: Any, args: Any, kwargs: Any) -> Inputs | Mismatch:
        try:
            return self._check(func, args, kwargs)
        except (LookupError, AttributeError, TypeError, ValueError):
            return _STRUCTURE


@functools.lru_cache(maxsize=32)
def _code(source: str) -> types.CodeType:
    """The variants of a function mostly differ in their constants alone."""
    return compile(source, "<guard>", "exec")


class _Pending(NamedTuple):
    """An object that has a variable, and whose links are still to be checked."""

    variable: str
    seen: Seen
    setting_key: str | None  # if it is the value of a constant setting, such as a pair of numbers


class _GuardWriter:
    """Each object gets a variable, and each of its links a condition."""

    def __init__(self, snapshot: Snapshot, needs: ReplayNeeds | None) -> None:
        self._snapshot = snapshot
        self._needs = needs or _NO_NEEDS
        self._compares_large_arrays = needs is not None
        # These two go by the id of a table and the link to an item.
        self._unchecked = {
            _entry(each) for each in self._needs.settings if not snapshot.may_have_read_item(each.table, each.key)
        }
        self._setting_keys = {_entry(each): each.key for each in self._needs.constant_settings}

        self._lines: list[str] = []
        self._mismatches: list[Mismatch] = []
        self._namespace = {
            "mismatches": self._mismatches, "same": links.same, "holds": arrays.holds, "overlap": arrays.overlap,
        }  # fmt: skip
        self._spellings: dict[int, str] = {}  # by id: the constants that links mention
        self._variables: dict[int, str] = {}  # by id: the objects of the snapshot
        self._held: set[int] = set()  # those of them that are constants of the guard
        self._pending: deque[_Pending] = deque()

    def function(self) -> Any:
        snapshot = self._snapshot
        for seen in snapshot.fixed.values():
            self._hold(seen)
        self._check_value("func", snapshot.func)
        self._check_value("args", snapshot.args)
        self._check_value("kwargs", snapshot.kwargs)
        self._check_pending()
        self._check_grads()
        self._check_distinct()
        self._check_arrays_apart()
        numbers = ", ".join(map(self._fetch_setting, self._needs.settings))
        tensors = ", ".join(self._variables[id(tensor)] for tensor in self._needs.tensors)
        lines = ["def check(func, args, kwargs):", *self._lines, f"return [{tensors}], [{numbers}]"]
        exec(_code("\n    ".join(lines)), self._namespace)
        return self._namespace.pop("check")

    # Pieces of source

    def _constant(self, value: Any) -> str:
        name = f"k{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def _spell(self, value: Any) -> str:
        """The one way by which a key or a name enters the source. The repr() of a plain str or int is a literal."""
        if type(value) in (str, int):
            return repr(value)
        if id(value) not in self._spellings:
            self._spellings[id(value)] = self._constant(value)
        return self._spellings[id(value)]

    def _require(self, condition: str, mismatch: Mismatch) -> None:
        self._lines.append(f"if not ({condition}): return mismatches[{len(self._mismatches)}]")
        self._mismatches.append(mismatch)

    # The snapshot

    def _hold(self, seen: Seen) -> None:
        """Checks the links of this very object."""
        if seen.links and id(seen.value) not in self._variables:
            variable = self._variables[id(seen.value)] = self._constant(seen.value)
            self._held.add(id(seen.value))
            self._pending.append(_Pending(variable, seen, None))

    def _check_value(self, expression: str, seen: Seen, setting_key: str | None = None) -> None:
        """Checks that an expression gives a value like the one seen."""
        value = seen.value
        mismatch = Mismatch(seen.name, setting_key)
        if links.ITSELF in seen.links:
            self._hold(seen)
        if seen.links and id(value) in self._variables:
            self._require(f"{expression} is {self._variables[id(value)]}", mismatch)
        elif seen.links:
            variable = self._variables[id(value)] = f"v{len(self._lines)}"
            self._lines.append(f"{variable} = {expression}")
            self._pending.append(_Pending(variable, seen, setting_key))
        elif purity.is_atom(value) or type(value) is tuple:
            constant = self._constant(value)
            self._require(f"(v := {expression}) is {constant} or same(v, {constant})", mismatch)
        else:
            self._require(f"{expression} is {self._constant(value)}", mismatch)

    def _check_pending(self) -> None:
        while self._pending:
            owner = self._pending.popleft()
            for link, seen in owner.seen.links.items():
                if self._is_needed(owner.seen.value, link):
                    self._check_link(owner, link, seen)

    def _is_needed(self, owner: Any, link: AccessPath) -> bool:
        if link == links.EXTRAS:
            return self._snapshot.asks_tensors
        if link.comparison is CompareBy.ARRAY_CONTENTS:
            return self._compares_large_arrays
        if link == links.TYPE and id(owner) in self._held and type(owner) is dict:
            return False
        return link != links.ITSELF and (id(owner), link) not in self._unchecked

    def _check_link(self, owner: _Pending, link: AccessPath, seen: Seen) -> None:
        setting_key = self._setting_keys.get((id(owner.seen.value), link), owner.setting_key)
        mismatch = Mismatch(seen.name, setting_key)
        if link.comparison is CompareBy.ARRAY_CONTENTS:
            part = AccessPath(*link.steps[:-1])
            contents = self._constant(arrays.contents(part.read(owner.seen.value)))
            self._require(f"holds({part.source(owner.variable, self._spell)}, {contents})", mismatch)
            return
        expression = link.source(owner.variable, self._spell)
        if _is_equality_exact(link, seen.value):
            self._require(f"{expression} == {self._constant(seen.value)}", mismatch)
        else:
            self._check_value(expression, seen, setting_key)

    def _check_distinct(self) -> None:
        """Objects are compared by their contents, but `is` and `in` can tell that two have become one."""
        ignored: tuple[type, ...] = (type, types.ModuleType, tuple)
        if not self._snapshot.compares_containers:
            ignored += links.CONTAINERS
        seen = self._snapshot.seen
        apart = [variable for at, variable in self._variables.items() if not issubclass(type(seen[at].value), ignored)]
        ids = ", ".join(f"id({variable})" for variable in apart)
        self._require(f"len({{{ids}}}) == {len(apart)}", Mismatch("which objects are the same"))

    # What the tracer adds

    def _check_grads(self) -> None:
        snapshot = self._snapshot
        for owner in map(id, self._needs.grads_read):
            grad = snapshot.see(snapshot.tensors[owner].grad, links.GRAD.describe(snapshot.seen[owner].name))
            self._check_value(links.GRAD.source(self._variables[owner], self._spell), grad)
            self._check_pending()

    def _check_arrays_apart(self) -> None:
        """An array's values are constants of the trace, so the replay must not write to them through a tensor."""
        if self._needs.written and self._snapshot.arrays.read:
            read = ", ".join(self._variables[at] for at in self._snapshot.arrays.read)
            written = ", ".join(self._variables[id(tensor)] for tensor in self._needs.written)
            self._require(f"not overlap([{read}], [{written}])", Mismatch("which arrays share memory with tensors"))

    def _fetch_setting(self, setting: Setting) -> str:
        expression = links.item_at(setting.key).source(self._variables[id(setting.table)], self._spell)
        if setting.place is not None:
            expression = links.item_at(setting.place).source(expression, self._spell)
        if setting.is_switch:
            self._require(f"bool({expression}) is {bool(setting.value)}", Mismatch(f"whether {setting.key} is zero"))
        return f"float({expression})"


def _entry(setting: Setting) -> tuple[int, AccessPath]:
    return id(setting.table), links.item_at(setting.key)


def _is_equality_exact(link: AccessPath, value: Any) -> bool:
    """`==` is faster than `same`, but takes 1.0 for 1. It serves for sizes, ids and tuples of names."""
    if link.comparison is CompareBy.WHOLE:
        return type(value) is tuple and all(type(each) is str for each in value)
    return link.comparison in (CompareBy.SIZE, CompareBy.ID)
