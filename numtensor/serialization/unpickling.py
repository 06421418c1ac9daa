"""Runs the part of the pickle language that describes data.

Python's own Unpickler is not safe even with an allow-list: its BUILD sets any attribute of any object, such as a
tensor's address, and a few bytes make it allocate gigabytes or overflow the C stack. Here a file can only call the
builders that it is offered and what the program has admitted. What the builders make stays in proportion to its size.
"""

from __future__ import annotations

import enum
import io
import pickletools
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.serialization.tensors import (
    CheckpointError,
    expect,
    set_attributes,
    set_attributes_of_dict,
    with_metadata,
)
from numtensor.serialization.values import attributes_of, is_plain_dataclass

FREE_KEY_PARTS = 256  # see `keys`
MAX_NESTINGS = 200  # of keys, and see `_count_nesting`
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY: dict[str, Any] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "INT", "LONG",
}  # fmt: skip
_DICTS = (dict, OrderedDict, Counter, defaultdict)
_FREED_BY_RECURSION = (deque, defaultdict)  # Python frees a chain of other containers in a loop


class Internal:
    """What exists only while a file is read, and must not be in the result."""

    name = "unfinished object"


class Builder(Internal):
    """What a name on the allow-list stands for.

    One that `hashes` gets `Unpickler.keys` as its first argument. One that `only_holds` its arguments does no work that
    grows with their sizes. `cls` is the program's enum, if it stands for one.
    """

    def __init__(
        self, name: str, build: Callable[..., Any] | None, hashes: bool = False, only_holds: bool = False,
        cls: Any = None,
    ) -> None:  # fmt: skip
        self.name, self.build, self.hashes, self.only_holds, self.cls = name, build, hashes, only_holds, cls


class Unfinished(Internal):
    """An object that a later BUILD completes, by `finish(state)`."""

    def __init__(self, finish: Callable[[Any], Any]) -> None:
        self.finish = finish
        self.value: Any = self


def _hashed_parts(value: Any) -> Iterable[Any]:
    if isinstance(value, (tuple, frozenset)):
        return value
    return attributes_of(value).values() if is_plain_dataclass(type(value)) else ()


def _restore(target: Any, state: Any) -> None:
    """Give its state to an object of an admitted class, by the protocol of `pickle`."""
    if isinstance(target, Tensor):
        set_attributes(target, state)
    elif hasattr(type(target), "__setstate__"):
        target.__setstate__(state)
    else:
        in_dict, in_slots = state if type(state) is tuple else (state, None)
        if in_dict:
            vars(target).update(in_dict)
        for name, value in (in_slots or {}).items():
            object.__setattr__(target, name, value)


def _python_2_string(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


class Unpickler:
    """`find(module, name)` and `persistent(id)` give all objects other than plain containers and values."""

    def __init__(
        self, stream: io.BytesIO, find: Callable[[str, str], Any], persistent: Callable[[Any], Any],
        admitted: Iterable[Any],
    ) -> None:  # fmt: skip
        self.admitted = {id(each) for each in admitted}
        self.instances: dict[int, Any] = {}  # of the program's classes; only these can be changed by their own methods
        self.stream, self.find, self.persistent = stream, find, persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.start = stream.tell()
        self.charged = 0  # a file can pass one long value to a builder again and again
        self.heights: dict[int, tuple[int, Any]] = {}
        self.held: dict[int, Any] = {}
        self.late_growth = 0

    def run(self) -> Any:
        for opcode, argument, _ in pickletools.genops(self.stream):
            self._execute(opcode.name, argument)
        (result,) = self.stack
        return result

    def _execute(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("BINSTRING", "SHORT_BINSTRING"):
            stack.append(_python_2_string(argument.encode("latin1")))
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self.memo[len(self.memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            value = self.memo[argument]
            stack.append(value.value if isinstance(value, Unfinished) else value)
        elif name == "MARK":
            self.marks.append(len(stack))
        elif name in _EMPTY:
            stack.append(_EMPTY[name]())
        elif name.startswith("TUPLE"):
            stack.append(tuple(self._take(int(name[5:] or 0))))
        elif name in ("APPEND", "APPENDS"):
            items = self._take(1 if name == "APPEND" else 0)
            self._count_nesting(stack[-1], items)
            self._changeable((list, deque), "a list").extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(2 if name == "SETITEM" else 0)
            self._count_nesting(stack[-1], items)
            for key, value in zip(self.keys(items[::2]), items[1::2], strict=True):
                self._changeable(_DICTS, "a dict")[key] = value
        elif name == "ADDITEMS":
            items = self._take(0)
            expect(stack[-1], set, "a set").update(self.keys(items))
        elif name == "FROZENSET":
            stack.append(frozenset(self.keys(self._take(0))))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            parts = argument.split(" ", 1) if name == "GLOBAL" else self._take(2)
            stack.append(self.find(*(expect(part, str, "a name") for part in parts)))
        elif name in ("REDUCE", "NEWOBJ"):
            stack.append(self._make(name == "NEWOBJ", *self._take(2)))
        elif name == "BUILD":
            stack.append(self._finish(*self._take(2)))
        elif name == "BINPERSID":
            stack.append(self.persistent(stack.pop()))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise CheckpointError(f"its pickle uses the instruction {name}, which checkpoints have no need of")

    def _take(self, count: int) -> list[Any]:
        """The top `count` values of the stack, or for 0 those above the last mark."""
        start = len(self.stack) - count if count else self.marks.pop()
        if not 0 <= start <= len(self.stack):
            raise CheckpointError("it is damaged: its pickle takes more from the stack than is there")
        taken = self.stack[start:]
        del self.stack[start:]
        return taken

    def _changeable(self, kinds: tuple[type, ...], what: str) -> Any:
        top = self.stack[-1]
        return top if id(top) in self.instances and isinstance(top, kinds) else expect(top, kinds, what)

    def keys(self, values: Iterable[Any]) -> list[Any]:
        """The values, once they are safe to hash. Hashing recurses, and visits a shared part again each time."""
        checked = list(values)
        for value in checked:
            parts = [] if type(value) is str else [(value, 0)]
            for part, depth in parts:
                parts += [(each, depth + 1) for each in _hashed_parts(part)]
                self.charged += part.bit_length() // 1024 if type(part) is int else 0
                if depth > MAX_NESTINGS or self.charged + len(parts) > self._credit() + FREE_KEY_PARTS:
                    raise CheckpointError(
                        f"it is damaged: a key has more than {MAX_NESTINGS} levels, or more parts than the file"
                    )
            self.charged += max(0, len(parts) - FREE_KEY_PARTS)
        return checked

    def _count_nesting(self, container: Any, items: Any) -> None:
        """Freeing a long chain of these overflows the stack.

        Each knows the length of the chain below it. That is too low for the holders of one that grows later, so all
        such growth is limited as well.
        """
        if type(container) not in _FREED_BY_RECURSION:
            return
        inner = {id(item): item for item in items if type(item) in _FREED_BY_RECURSION}
        self.held |= inner
        height = max((1 + self.heights.get(key, (0,))[0] for key in inner), default=0)
        growth = height - self.heights.get(id(container), (0,))[0]
        if growth > 0:
            self.heights[id(container)] = height, container
            self.late_growth += growth if id(container) in self.held else 0
        if max(height, self.late_growth) > MAX_NESTINGS:
            raise CheckpointError(
                f"over {MAX_NESTINGS} of its deques and defaultdicts hold another directly; use lists and dicts"
            )

    def _credit(self) -> int:
        return 16 * (self.stream.tell() - self.start) + 4096

    def _charge(self, arguments: Any) -> None:
        for each in (arguments, *arguments) if isinstance(arguments, tuple) else (arguments,):
            self.charged += len(each) if isinstance(each, (str, bytes, bytearray, tuple, list, dict)) else 0
            self.charged += each.bit_length() // 8 if type(each) is int else 0
        if self.charged > self._credit():
            raise CheckpointError("it is damaged: its pickle describes far more data than it holds")

    def _make(self, is_new: bool, maker: Any, arguments: Any) -> Any:
        expect(arguments, tuple, "a list of arguments")
        if id(maker) in self.admitted:
            instance = maker.__new__(maker, *arguments) if is_new else maker(*arguments)
        elif is_new and isinstance(maker, type) and issubclass(maker, Module) and not arguments:
            instance = object.__new__(maker)
        else:
            return self._build(maker, arguments)
        if not isinstance(instance, (type, Internal)):
            self.instances[id(instance)] = instance
        return instance

    def _build(self, builder: Any, arguments: Any) -> Any:
        if expect(builder, Builder, "a constructor").build is None:
            raise CheckpointError(f"its pickle calls {builder.name}, which is not allowed")
        self._charge([*arguments] if builder.only_holds else arguments)
        value = builder.build(self.keys, *arguments) if builder.hashes else builder.build(*arguments)
        self._count_nesting(value, value)  # a deque may get its items as an argument
        return value

    def _finish(self, target: Any, state: Any) -> Any:
        if id(target) in self.instances:
            _restore(target, state)
            return target
        if type(target) is OrderedDict:
            metadata = expect(state, dict, "the attributes of an OrderedDict").get("_metadata")
            self._charge((state, metadata))
            set_attributes_of_dict(target, state)
            return target if metadata is None else with_metadata(target, metadata)
        if type(target) in (Namespace, SimpleNamespace):
            self._charge(state)
            set_attributes(target, state)
            return target
        if not isinstance(target, Unfinished):
            raise CheckpointError(f"its pickle sets the state of a {type(target).__name__}, which is not allowed")
        self._charge(state)
        target.value = target.finish(state)
        return target.value


def check_finished(result: Any) -> None:
    seen, waiting = set(), [result]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Internal):
            raise CheckpointError(
                f"it holds a bare {value.name}, which is not allowed; if that is yours, see safe_globals"
            )
        if isinstance(value, (list, tuple, set, frozenset, dict, deque)):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
        if not isinstance(value, (enum.Enum, type)):  # whose attributes are the program's
            waiting += getattr(value, "__dict__", {}).values()
