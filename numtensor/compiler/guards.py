"""What a call could read of Python's state, and a generated check that it is still so.

It starts from the function and its arguments, and follows containers and closures. Globals and attributes are followed
once code that names them begins to run, which is before that code can change them.
"""

from __future__ import annotations

import array
import dis
import enum
import functools
import importlib.util
import random
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from numtensor import devices, dtypes
from numtensor.core.dispatch import current
from numtensor.core.primitive import Primitive
from numtensor.core.tensor import Tensor
from numtensor.interrupts import Bracket, bracket
from numtensor.layout import Layout
from numtensor.nn.module import Module
from numtensor.ops.random import Generator

MAX_ITEMS = 4096  # in one container
MAX_VALUES = 200_000
ATOMS = (
    type(None), int, float, complex, str, bytes, range, type(...), np.generic, np.dtype, enum.Enum, dtypes.dtype,
    devices.device,
)  # fmt: skip
_FIXED_PACKAGES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite", "numtensor"}
_BY_ANY_NAME = frozenset(("getattr", "setattr", "vars", "__dict__", "asdict", "astuple", "globals"))
_FUNCTION_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    slice: ("start", "stop", "step"),
}
_MISSING = object()
Setting = tuple[Any, str, int | None]  # an optimiser's group, a key, and the place in a pair such as `betas`
_CONTAINERS = (list, tuple, deque, dict, set, frozenset)
_ATTRIBUTE_STEPS = frozenset(
    ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM")
)


def same(a: Any, b: Any) -> bool:
    """Equal in every way that can reach a result, so 1 is not 1.0 and 0.0 is not -0.0."""
    if type(a) is not type(b) or not isinstance(b, (*ATOMS, tuple, frozenset)):
        return a is b
    return repr(a) == repr(b) if isinstance(b, (float, np.floating)) else bool(a == b)


def _same_item(a: Any, b: Any) -> bool:
    """`items()` makes new pairs each time."""
    return len(a) == len(b) and all(map(_same_item, a, b)) if type(a) is type(b) is tuple else a is b or same(a, b)


def history_of(tensor: Tensor) -> int:
    """0 without a gradient, 1 for a leaf, 2 for a result; and 3 if a backward pass would call or fill something."""
    node = (tensor if tensor._base is None and tensor._level is None else current(tensor))._node
    if node is None:
        return 0
    return 3 if node.hooks or tensor._after_backward or (node.plan and node.tensor) else 2 if node.plan else 1


def _extras(tensor: Tensor) -> tuple[str, ...]:
    """The attributes that a user gave it."""
    return tuple(name for name in vars(tensor) if not hasattr(Tensor, name))


def _lacks(owner: Any, template: str) -> bool:
    try:
        _getter(template)(owner)
    except (AttributeError, KeyError, ValueError):
        return True
    return False


_HELPERS = {"same": same, "history_of": history_of, "extras": _extras, "lacks": _lacks, "MISSING": _MISSING}


@functools.lru_cache(maxsize=4096)
def _getter(template: str) -> Callable[[Any], Any]:
    return eval("lambda x: " + template.replace("$", "x", 1), dict(_HELPERS))


@functools.lru_cache(maxsize=32)
def _code(source: str) -> types.CodeType:
    """The variants of a function mostly differ in their constants alone."""
    return compile(source, "<guard>", "exec")


def _is_fixed(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _FIXED_PACKAGES


def _is_library(module_name: Any) -> bool:
    """Whether its code reads attributes on the user's behalf, as `UserDict` does."""
    return str(module_name).partition(".")[0] in ("numtensor", "collections")


@functools.lru_cache(maxsize=4096)
def _named_by(code: types.CodeType) -> tuple[set[str], set[str], set[str]]:
    """The attributes, globals and modules that some code names. Any string may be an attribute's name."""
    constants = [item for each in code.co_consts for item in (each if type(each) is tuple else (each,))]
    attributes = {each for each in constants if type(each) is str and each.isidentifier()}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    attributes |= {step.argval for step in steps if step.opname in _ATTRIBUTE_STEPS}
    variables = {step.argval for step in steps if step.opname.endswith("_GLOBAL") or step.opname == "LOAD_NAME"}
    imports = zip(steps, steps[2:])  # the level comes two steps earlier
    modules = {"." * level.argval + step.argval for level, step in imports if step.opname == "IMPORT_NAME"}
    return attributes | (variables & (_BY_ANY_NAME | {"hasattr"})), variables, modules


class Seen:
    """A value, and what expressions on it gave. `$` stands for the value. One without `links` is compared whole."""

    __slots__ = ("fault", "links", "path", "value")

    def __init__(self, value: Any, path: str) -> None:
        self.value, self.path = value, path
        self.links: dict[str, Seen] = {}
        self.fault: str | None = None  # why it cannot be checked


class Snapshot:
    def __init__(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.seen: dict[int, Seen] = {}
        self.generators: dict[Generator, tuple[int, int, int]] = {}
        self.grads: dict[int, Tensor | None] = {}
        self.nodes: dict[int, Any] = {}
        self.places: dict[int, tuple[int, int, int]] = {}
        self._storages: list[Any] = []  # so that their ids stay theirs
        self._codes: set[types.CodeType] = set()
        self.users_names: set[str] = set()
        self._names: set[str] = set()  # the library's too
        self._waiting: dict[tuple[str, bool], list[tuple[Seen, str]]] = defaultdict(list)
        self._queue: deque[Seen] = deque()
        self.namespaces: dict[int, Seen] = {}
        self.roots = [self._see(*root) for root in ((func, "function"), (args, "args"), (kwargs, "kwargs"))]
        self._walk()

    def _see(self, value: Any, path: str) -> Seen:
        if isinstance(value, ATOMS):
            return Seen(value, path)
        if id(value) not in self.seen:
            self._queue.append(self.seen.setdefault(id(value), Seen(value, path)))
        return self.seen[id(value)]

    def _link(self, owner: Seen, template: str, shown: str | None = None, whole: bool = False) -> None:
        try:
            value = _getter(template)(owner.value)
        except (AttributeError, KeyError, ValueError):  # an empty cell or slot
            template, value = f"lacks($, {template!r})", True
        path = (shown or template).replace("$", owner.path, 1)
        owner.links[template] = Seen(value, path) if whole else self._see(value, path)

    def _attributes(self, owner: Seen, templates: dict[str, str], by_library: bool) -> None:
        names = self._names if by_library else self.users_names
        for name, template in templates.items():
            is_table = name[0] == "_" and isinstance(owner.value, Module)
            if name in names or is_table or (name[:2] != "__" and not _BY_ANY_NAME.isdisjoint(self.users_names)):
                self._link(owner, template, f"$.{name}")
            else:
                self._waiting[name, by_library].append((owner, template))

    def _walk(self) -> None:
        while self._queue:
            seen = self._queue.popleft()
            if len(self.seen) > MAX_VALUES:
                seen.fault = f"it can reach more than {MAX_VALUES} Python objects"
            else:
                self._open(seen, seen.value)

    def _open(self, seen: Seen, value: Any) -> None:
        kind = type(value)
        if isinstance(value, (Iterator, np.random.Generator, np.random.RandomState, random.Random)):
            seen.fault = f"it can draw from {seen.path}, a {kind.__name__} whose state cannot be checked"
        elif isinstance(value, Generator):
            self.generators[value] = (value._seedings, *value._stream.place())
        elif isinstance(value, (type, types.ModuleType)):
            if not _is_fixed(value.__name__ if kind is types.ModuleType else value.__module__):
                self._open_namespace(seen, value)
        elif kind is types.FunctionType:
            self._open_function(seen, value)
        elif isinstance(value, types.BuiltinMethodType) and not isinstance(value.__self__, types.ModuleType):
            self._link(seen, "$.__name__")
            self._link(seen, "$.__self__")
        elif not isinstance(value, (Primitive, Layout, types.CodeType)):
            self._open_object(seen, value)

    def _open_namespace(self, seen: Seen, value: Any) -> None:
        self._link(seen, "id($)")
        self._open_attributes(seen, isinstance(value, type) and issubclass(value, Module))
        if isinstance(value, type):
            self._link(seen, "$.__bases__")
            for name in {"forward", "backward", "jvp", "__call__"} & vars(value).keys():  # the library calls these
                self._link(seen, f"$.__dict__[{name!r}]", f"$.{name}")

    def _open_function(self, seen: Seen, value: types.FunctionType) -> None:
        if _is_fixed(value.__globals__.get("__name__")) and not value.__closure__:
            return
        self._link(seen, "$.__code__")
        self._link(seen, "id($.__globals__)")
        for part in ("__defaults__", "__kwdefaults__"):
            self._link(seen, f"$.{part}")
        for index, name in enumerate(value.__code__.co_freevars):
            self._link(seen, f"$.__closure__[{index}].cell_contents", name)
        self._open_attributes(seen, by_library=False)

    def _open_attributes(self, seen: Seen, by_library: bool) -> None:
        self._link(seen, "len($.__dict__)", "the attributes of $")
        self._attributes(seen, {name: f"$.__dict__[{name!r}]" for name in vars(seen.value)}, by_library)

    def _open_object(self, seen: Seen, value: Any) -> None:
        kind = type(value)
        if isinstance(value, _CONTAINERS) and len(value) > MAX_ITEMS:
            seen.fault = f"it can read {seen.path}, which has more than {MAX_ITEMS} items to check"
        elif isinstance(value, Tensor):
            self._link(seen, "history_of($)", "$.requires_grad")
            self._link(seen, "$._layout", "the shape, strides or dtype of $")
            self._link(seen, "extras($)", "the attributes of $", whole=True)
            self.grads[id(value)], self.nodes[id(value)] = value._grad, value._node
            self.places[id(value)] = id(value._storage), value._address, id(value)
            self._storages.append(value._storage)
            if value._grad is not None:
                self._see(value._grad, f"{seen.path}.grad")
        elif isinstance(value, dict) and all(type(key) in (str, int) for key in value):
            self._link(seen, "tuple($)", "the keys of $", whole=True)
            for key in value:
                self._link(seen, f"$[{key!r}]")
        elif isinstance(value, (dict, types.MappingProxyType)):
            self._link(seen, "[*$]", "the keys of $")
            self._link(seen, "[*$.values()]", "$.values()")
        elif isinstance(value, (set, frozenset, KeysView, ValuesView, ItemsView)):
            self._link(seen, "[*$]", "the items of $")
        elif isinstance(value, (bytearray, memoryview, array.array)):
            self._link(seen, "bytes($)", "$", whole=True)
        elif kind is weakref.ref:
            self._link(seen, "$()")
        elif isinstance(value, (list, tuple, deque)):
            for template in ("len($)", *(f"$[{index}]" for index in range(len(value)))):
                self._link(seen, template)
        elif isinstance(value, np.ndarray):
            for template in ("$.shape", "$.dtype", "$.tobytes()"):
                self._link(seen, template, "$", whole=True)
        for part in _FUNCTION_PARTS.get(kind, ()):
            self._link(seen, f"$.{part}")
        slots = [
            name for base in kind.__mro__ if not _is_fixed(base.__module__) for name in vars(base).get("__slots__", ())
        ]
        if isinstance(value, Module) and hasattr(kind, "_orig_mod"):
            self._link(seen, "$._orig_mod", "$")
        own = {name: f"$.{name}" for name in slots if name.isidentifier() and name[:2] != "__"}
        if isinstance(value, Tensor):
            own |= {name: f"$.{name}" for name in _extras(value)}
        elif isinstance(getattr(value, "__dict__", None), dict):
            own |= {name: f"$.__dict__[{name!r}]" for name in vars(value) if name}
            self._link(seen, "len($.__dict__)", "the attributes of $")
        if seen.links or own:
            seen.links = {"type($)": self._see(kind, f"type({seen.path})")} | seen.links
            self._attributes(seen, own, any(_is_library(base.__module__) for base in kind.__mro__))

    def _entered(self, frame: types.FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if code in self._codes or event != "call":
            return
        self._codes.add(code)
        module = str(frame.f_globals.get("__name__"))
        if _is_fixed(module) and not _is_library(module):
            return
        names, variables, modules = _named_by(code)
        if not _is_fixed(module):
            names = names | {code.co_name}  # Python itself calls methods such as __getitem__
            self.users_names |= names
            self._link_globals(frame.f_globals, module, variables)
            self._link_imports(modules, frame.f_globals.get("__package__"))
        self._names |= names
        keys = [(name, by_library) for name in names for by_library in (True, False)]
        if not _is_fixed(module) and not _BY_ANY_NAME.isdisjoint(names):
            keys += [key for key in self._waiting if key[0][:2] != "__"]
        for name, by_library in keys:
            for owner, template in (
                self._waiting.pop((name, by_library), ()) if by_library or not _is_fixed(module) else ()
            ):
                self._link(owner, template, f"$.{name}")
        self._walk()

    def _link_globals(self, namespace: dict[str, Any], path: str, names: set[str]) -> None:
        space = self.namespaces.setdefault(id(namespace), Seen(namespace, path))
        for name in names:
            if (template := f"$.get({name!r}, MISSING)") not in space.links:
                self._link(space, template, name)

    def _link_imports(self, modules: set[str], package: str | None) -> None:
        for module in modules:
            if (package or module[0] != ".") and not _is_fixed(name := importlib.util.resolve_name(module, package)):
                self._link_globals(sys.modules, "sys.modules", {name, name.partition(".")[0]})

    @staticmethod
    def can_watch() -> bool:
        """A debugger and a profiler together leave no hook to learn which code runs."""
        return sys.gettrace() is None or sys.getprofile() is None

    def watching(self) -> Bracket:
        install: Any = sys.settrace if sys.gettrace() is None else sys.setprofile
        return bracket(functools.partial(install, self._entered), functools.partial(install, None))

    def fault(self) -> str | None:
        return next((seen.fault for seen in self.seen.values() if seen.fault), None)

    def changes(self) -> Iterator[tuple[Any, str]]:
        """The objects that the call itself has changed, and where. What it did to tensors is the tracer's matter."""
        for owner in (*self.seen.values(), *self.namespaces.values()):
            for template, before in owner.links.items():
                if template in ("history_of($)", "$._layout"):
                    continue
                try:
                    now = _getter(template)(owner.value)
                except (LookupError, AttributeError, ValueError):
                    yield owner.value, before.path
                    continue
                if template[0] == "[":  # a new list each time
                    if len(now) != len(before.value) or not all(map(_same_item, now, before.value)):
                        yield owner.value, before.path
                elif now is not before.value and not same(now, before.value):
                    yield owner.value, before.path

    def guard(self, tensors: list[Tensor], grads_read: list[Tensor], numbers: list[Setting]) -> Guard:
        """It gives `tensors` and `numbers` as they are then."""
        lines, constants = [], dict(_HELPERS)
        paths: list[str] = []
        names: dict[int, str] = {}
        free = {(id(group), f"$[{key!r}]") for group, key, _ in numbers if key not in self.users_names}
        unasked = "extras($)" if self.users_names.isdisjoint(_BY_ANY_NAME | {"hasattr"}) else None

        def constant(value: Any) -> str:
            constants[name := f"k{len(constants)}"] = value
            return name

        def require(condition: str, path: str) -> None:
            lines.append(f"if not ({condition}): return {len(paths)}")
            paths.append(path)

        def visit(text: str, seen: Seen) -> None:
            if not seen.links:
                value = constant(seen.value)
                require(f"(v := {text}) is {value} or same(v, {value})", seen.path)
            elif id(seen.value) in names:
                require(f"{text} is {names[id(seen.value)]}", seen.path)
            else:
                queue.append((names.setdefault(id(seen.value), fetch(text)), seen))

        def fetch(text: str) -> str:
            lines.append(f"v{len(lines)} = {text}")
            return f"v{len(lines) - 1}"

        def drain() -> None:
            while queue:
                name, owner = queue.popleft()
                for template, seen in owner.links.items():
                    if (id(owner.value), template) not in free and template != unasked:
                        visit(template.replace("$", name, 1), seen)

        queue: deque[tuple[str, Seen]] = deque((constant(space.value), space) for space in self.namespaces.values())
        for text, root in zip(("func", "args", "kwargs"), self.roots):
            visit(text, root)
        drain()
        for owner in grads_read:
            grad = self.grads[id(owner)]
            visit(f"{names[id(owner)]}._grad", self._see(grad, f"{self.seen[id(owner)].path}.grad"))
            drain()
        # Objects are compared by their contents, but `is` and `in` can tell that two have become one.
        apart = [name for at, name in names.items() if not isinstance(self.seen[at].value, (*_CONTAINERS, type))]
        require(f"len({{{', '.join(f'id({name})' for name in apart)}}}) == {len(apart)}", "which objects are the same")
        found = [names[id(tensor)] for tensor in tensors]
        floats = [f"{names[id(group)]}[{key!r}]{'' if at is None else [at]}" for group, key, at in numbers]
        for text, (group, key, _) in zip(floats, numbers):
            if key == "momentum":  # without it, an optimiser takes other steps
                require(f"bool({text}) is {bool(group[key])}", "an optimiser's momentum")
        floats = [f"float({text})" for text in floats]
        source = ["def check(func, args, kwargs):", *lines, f"return [{', '.join(found)}], [{', '.join(floats)}]"]
        exec(_code("\n    ".join(source)), constants)
        return Guard(constants.pop("check"), paths)


class Guard:
    def __init__(self, check: Any, paths: list[str]) -> None:
        self._check, self._paths = check, paths

    def __call__(self, func: Any, args: Any, kwargs: Any) -> tuple[list[Tensor], list[float]] | str:
        """The tensors and numbers for this call, or the name of something that differs."""
        try:
            found = self._check(func, args, kwargs)
        except (LookupError, AttributeError, TypeError, ValueError):
            return "the structure of an object"
        return self._paths[found] if type(found) is int else found
