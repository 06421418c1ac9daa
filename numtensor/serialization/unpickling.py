"""Runs the part of the pickle language that describes data.

Python's own Unpickler is not safe even with an allow-list: its BUILD sets any attribute of any object, such as a
tensor's address, and a few bytes make it allocate gigabytes or overflow the C stack. Here a file can only call the
builders that it is offered, and what it makes stays in proportion to its size.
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

from numtensor.serialization.tensors import CheckpointError, expect, set_attributes, with_metadata

MAX_KEY_PARTS = 256  # hashing recurses through a tuple, and visits a shared part again each time
MAX_NESTINGS = 200  # see `_count_nesting`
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
    """What a name on the allow-list stands for."""

    def __init__(self, name: str, build: Callable[..., Any] | None) -> None:
        self.name, self.build = name, build


class Unfinished(Internal):
    """An object that a later BUILD completes, by `finish(state)`."""

    def __init__(self, finish: Callable[[Any], Any]) -> None:
        self.finish = finish
        self.value: Any = self


def keys(values: Iterable[Any]) -> list[Any]:
    """The values, once they are known to be safe to hash."""
    checked = list(values)
    for value in checked:
        parts = [value]
        for part in parts:
            if isinstance(part, (tuple, frozenset)):
                parts += part
            if len(parts) > MAX_KEY_PARTS or (type(part) is int and part.bit_length() > 64 * MAX_KEY_PARTS):
                raise CheckpointError(f"it is damaged: a key has more than {MAX_KEY_PARTS} parts")
    return checked


def _python_2_string(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


class Unpickler:
    """`find(module, name)` and `persistent(id)` give all objects other than plain containers and values."""

    def __init__(self, stream: io.BytesIO, find: Callable[[str, str], Any], persistent: Callable[[Any], Any]) -> None:
        self.stream, self.find, self.persistent = stream, find, persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.start = stream.tell()
        self.charged = 0  # a file can pass one long value to a builder again and again
        self.nestings: dict[int, Any] = {}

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
            expect(stack[-1], (list, deque), "a list").extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(2 if name == "SETITEM" else 0)
            self._count_nesting(stack[-1], items)
            for key, value in zip(keys(items[::2]), items[1::2], strict=True):
                expect(stack[-1], _DICTS, "a dict")[key] = value
        elif name == "ADDITEMS":
            items = self._take(0)
            expect(stack[-1], set, "a set").update(keys(items))
        elif name == "FROZENSET":
            stack.append(frozenset(keys(self._take(0))))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            parts = argument.split(" ", 1) if name == "GLOBAL" else self._take(2)
            stack.append(self.find(*(expect(part, str, "a name") for part in parts)))
        elif name in ("REDUCE", "NEWOBJ"):
            stack.append(self.call(*self._take(2)))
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

    def _count_nesting(self, container: Any, items: Any) -> None:
        """Freeing a long chain of these overflows the stack. None is longer than the number of such containers."""
        if type(container) in _FREED_BY_RECURSION and any(type(item) in _FREED_BY_RECURSION for item in items):
            self.nestings[id(container)] = container
            if len(self.nestings) > MAX_NESTINGS:
                raise CheckpointError(
                    f"over {MAX_NESTINGS} of its deques and defaultdicts hold another directly; use lists and dicts"
                )

    def _charge(self, arguments: Any) -> None:
        for each in (arguments, *arguments) if isinstance(arguments, tuple) else (arguments,):
            self.charged += len(each) if isinstance(each, (str, bytes, bytearray, tuple, list, dict)) else 0
            self.charged += each.bit_length() // 8 if type(each) is int else 0
        if self.charged > 16 * (self.stream.tell() - self.start) + 4096:
            raise CheckpointError("it is damaged: its pickle describes far more data than it holds")

    def call(self, builder: Any, arguments: Any) -> Any:
        if expect(builder, Builder, "a constructor").build is None:
            raise CheckpointError(f"its pickle calls {builder.name}, which is not allowed")
        self._charge(expect(arguments, tuple, "a list of arguments"))
        value = builder.build(*arguments)
        self._count_nesting(value, value)  # a deque may get its items as an argument
        return value

    def _finish(self, target: Any, state: Any) -> Any:
        if type(target) is OrderedDict:
            metadata = expect(state, dict, "the attributes of an OrderedDict").get("_metadata")
            self._charge(metadata)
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
            raise CheckpointError(f"it holds a bare {value.name}, which is not allowed")
        if isinstance(value, (list, tuple, set, frozenset, dict, deque)):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
        if not isinstance(value, (enum.Enum, type)):  # whose attributes are the program's
            waiting += getattr(value, "__dict__", {}).values()
