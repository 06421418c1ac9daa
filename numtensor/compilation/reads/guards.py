"""A generated function that checks that all which a call has read is still as it was."""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Sequence
from typing import Any

from numtensor.compilation.reads import arrays, purity
from numtensor.compilation.reads.links import CONTAINERS, HELPERS, evaluate
from numtensor.compilation.reads.snapshot import Seen, Snapshot
from numtensor.core.tensor import Tensor

Setting = tuple[Any, str, int | None]  # an optimiser's group, a key, and the place in a pair such as `betas`


@functools.lru_cache(maxsize=32)
def _code(source: str) -> types.CodeType:
    """The variants of a function mostly differ in their constants alone."""
    return compile(source, "<guard>", "exec")


class _Source:
    """The lines of a check. Each object gets a variable, and each of its links a condition."""

    def __init__(self, snapshot: Snapshot, free: set[tuple[int, str]], compares_large_arrays: bool) -> None:
        self.snapshot, self.free, self.compares_large_arrays = snapshot, free, compares_large_arrays
        self.lines: list[str] = []
        self.paths: list[str] = []  # what each condition is about
        self.constants: dict[str, Any] = HELPERS | {"keys": snapshot.keys}
        self.names: dict[int, str] = {}
        self.held: set[int] = set()  # the objects that are constants of the check
        self._queue: deque[tuple[str, Seen]] = deque()

    def constant(self, value: Any) -> str:
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name

    def require(self, condition: str, path: str) -> None:
        self.lines.append(f"if not ({condition}): return {len(self.paths)}")
        self.paths.append(path)

    def hold(self, seen: Seen) -> None:
        """Checks the links of this very object."""
        if seen.links and id(seen.value) not in self.names:
            self.names[id(seen.value)] = self.constant(seen.value)
            self.held.add(id(seen.value))
            self._queue.append((self.names[id(seen.value)], seen))

    def visit(self, text: str, seen: Seen) -> None:
        """Checks that an expression gives a value like the one seen."""
        value = seen.value
        if "$" in seen.links:
            self.hold(seen)
        if seen.links and id(value) in self.names:
            self.require(f"{text} is {self.names[id(value)]}", seen.path)
        elif seen.links:
            name = self.names[id(value)] = f"v{len(self.lines)}"
            self.lines.append(f"{name} = {text}")
            self._queue.append((name, seen))
        elif purity.is_atom(value) or type(value) is tuple:
            name = self.constant(value)
            self.require(f"(v := {text}) is {name} or same(v, {name})", seen.path)
        else:
            self.require(f"{text} is {self.constant(value)}", seen.path)

    def drain(self) -> None:
        while self._queue:
            name, owner = self._queue.popleft()
            for template, seen in owner.links.items():
                if self._is_needed(owner, template):
                    self._check_link(name, owner, template, seen)

    def _is_needed(self, owner: Seen, template: str) -> bool:
        if template == "extras($)":
            return self.snapshot.asks_tensors
        if template.startswith("digest("):
            return self.compares_large_arrays
        if template == "type($)" and id(owner.value) in self.held and type(owner.value) is dict:
            return False
        return template != "$" and (id(owner.value), template) not in self.free

    def _check_link(self, name: str, owner: Seen, template: str, seen: Seen) -> None:
        text = template.replace("$", name, 1)
        if template.startswith("digest("):
            part = template.removeprefix("digest")
            kept = self.constant(arrays.contents(evaluate(part, owner.value, self.snapshot.keys)))
            self.require(f"holds({text.removeprefix('digest')}, {kept})", seen.path)
        elif template.startswith(("len(", "id(", "history_of(")) or _is_names(template, seen.value):
            self.require(f"{text} == {self.constant(seen.value)}", seen.path)
        else:
            self.visit(text, seen)

    def require_distinct(self) -> None:
        """Objects are compared by their contents, but `is` and `in` can tell that two have become one."""
        ignored = (type, types.ModuleType, tuple, *(() if self.snapshot.compares_containers else CONTAINERS))
        apart = [name for at, name in self.names.items() if not issubclass(type(self.snapshot.seen[at].value), ignored)]
        ids = ", ".join(f"id({name})" for name in apart)
        self.require(f"len({{{ids}}}) == {len(apart)}", "which objects are the same")


def _is_names(template: str, value: Any) -> bool:
    """Whether it is a tuple for which `==` is exact."""
    return template.startswith(("tuple(", "extras(")) and all(type(each) is str for each in value)


class Guard:
    """It also fetches `tensors` and `numbers`, as they are on each call. A case that runs eagerly has none."""

    def __init__(
        self, snapshot: Snapshot, tensors: Sequence[Tensor] | None = None, grads_read: Sequence[Tensor] = (),
        numbers: Sequence[Setting] = (), written: Sequence[Tensor] = (),
    ) -> None:  # fmt: skip
        free = {(id(group), f"$[{key!r}]") for group, key, _ in numbers if not snapshot.has_read(group, key)}
        source = _Source(snapshot, free, compares_large_arrays=tensors is not None)
        for seen in snapshot.fixed.values():
            source.hold(seen)
        for text, root in zip(("func", "args", "kwargs"), snapshot.roots):
            source.visit(text, root)
        source.drain()
        for owner in grads_read:
            grad = snapshot.see(snapshot.grads[id(owner)], f"{snapshot.seen[id(owner)].path}.grad")
            source.visit(f"{source.names[id(owner)]}._grad", grad)
            source.drain()
        source.require_distinct()
        if written and snapshot.arrays_read:
            read = ", ".join(source.names[at] for at in snapshot.arrays_read)
            changed = ", ".join(source.names[id(tensor)] for tensor in written)
            source.require(f"not overlap([{read}], [{changed}])", "which arrays share memory with tensors")
        floats = []
        for group, key, index in numbers:
            text = f"{source.names[id(group)]}[{key!r}]{'' if index is None else [index]}"
            floats.append(f"float({text})")
            if key == "momentum":  # without it, an optimiser takes other steps
                source.require(f"bool({text}) is {bool(group[key])}", "an optimiser's momentum")
        found = [source.names[id(tensor)] for tensor in tensors or ()]
        lines = ["def check(func, args, kwargs):", *source.lines, f"return [{', '.join(found)}], [{', '.join(floats)}]"]
        exec(_code("\n    ".join(lines)), source.constants)
        self._check, self._paths = source.constants.pop("check"), source.paths

    def __call__(self, func: Any, args: Any, kwargs: Any) -> tuple[list[Tensor], list[float]] | str:
        """The tensors and numbers for this call, or the name of something that differs."""
        try:
            found = self._check(func, args, kwargs)
        except (LookupError, AttributeError, TypeError, ValueError):
            return "the structure of an object"
        return self._paths[found] if type(found) is int else found
