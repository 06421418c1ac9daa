"""Follows a running function instruction by instruction, to learn which object each one acts on.

Python tells which instruction comes next, but does not show its stack. So a Follower keeps a copy of the top of that
stack, with UNKNOWN for each value that it cannot foresee. For `self.config["scale"] * x` the copy holds `self`, then
the config, then its item. Only that item is used by the product, and so only it must stay the same.

Bytecode changes with each version of Python. An instruction that is not listed here uses everything on the copy and
empties it, which costs precision and never correctness.
"""

from __future__ import annotations

import dis
import functools
import operator
import sys
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from numtensor.compilation.reads.access import attributes, calls, items, variables
from numtensor.compilation.reads.access.values import UNKNOWN, BoundMethod, about_to_change, use
from numtensor.compilation.reads.bytecode import ParsedCode, Target, parsed, stack_effect, variables_of
from numtensor.compilation.reads.paths import is_literal
from numtensor.compilation.reads.snapshot import Snapshot

_NULL: Any = object()  # stands beside a callable that is no method
_NULL_COMES_FIRST = sys.version_info < (3, 13)
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_IDLE = (
    "NOP", "RESUME", "PRECALL", "KW_NAMES", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS", "JUMP_FORWARD", "JUMP_BACKWARD",
    "DELETE_FAST", "RETURN_CONST",
)  # fmt: skip
# These use the values that they take off the stack, and leave one new value there.
_COMPUTING = (
    "COMPARE_OP", "UNARY_POSITIVE", "UNARY_INVERT", "BUILD_LIST", "BUILD_SET", "BUILD_MAP",
    "BUILD_CONST_KEY_MAP", "LIST_TO_TUPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE",
)  # fmt: skip
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_VIEWS = tuple(getattr(kind, name) for kind in (dict, OrderedDict) for name in ("keys", "values", "items"))


class _Comprehension(NamedTuple):
    """Stands on the stack for the function that Python makes of one."""

    target: Target


class Follower:
    def __init__(self, snapshot: Snapshot, code: ParsedCode) -> None:
        self.snapshot = snapshot
        self.code = code
        self.stack: list[Any] = []
        self.last = -1  # the index of the latest instruction
        self.knows_locals = True

    def advance(self, frame: types.FrameType) -> None:
        """Just before the frame runs its next instruction."""
        index = self.code.index[frame.f_lasti]
        if index == self.last:
            return
        previous = self.code.steps[self.last]
        if index != self.last + 1 and not (previous.opcode in _JUMPS and self.code.index[previous.argval] == index):
            self.forget()
        elif index == self.last + 1 and previous.opname.endswith("_OR_POP"):
            self._pop()
        elif previous.opname == "STORE_FAST_LOAD_FAST" and self.stack:  # only now can it be seen what that loaded
            self.stack[-1] = self._value_of(frame, previous.argval[1])
        self.last = index
        self._run(frame, self.code.steps[index])

    def assume_all(self, frame: types.FrameType) -> None:
        """For a frame that cannot be followed as it runs. Every branch counts, and no local variable is known."""
        self.knows_locals = False
        for name, value in frame.f_locals.items():
            variables.read_local(self.snapshot, name)
            use(self.snapshot, value)
        for step in self.code.steps:
            if step.is_jump_target:
                self.forget()
            self._run(frame, step)
            if step.opcode in _JUMPS:
                self.forget()

    def forget(self) -> None:
        use(self.snapshot, *self.stack)
        self.stack.clear()

    def _run(self, frame: types.FrameType, step: dis.Instruction) -> None:
        _handler(step.opname)(self, frame, step)

    def _pop(self) -> Any:
        return self.stack.pop() if self.stack else UNKNOWN

    def _pop_several(self, count: int) -> list[Any]:
        return [self._pop() for _ in range(count)][::-1]

    def _push_callable(self, value: Any) -> None:
        self.stack += [_NULL, value] if _NULL_COMES_FIRST else [value, _NULL]

    # The instructions

    def _idle(self, frame: types.FrameType, step: dis.Instruction) -> None:
        pass

    def _unlisted(self, frame: types.FrameType, step: dis.Instruction) -> None:
        if step.opname == "STORE_GLOBAL":
            about_to_change(self.snapshot, self.snapshot.fix(frame.f_globals, "a global").value)
        if step.opcode in dis.hasname:
            owner = variables.read_global(self.snapshot, frame, step.argval)
            attributes.read_unknown(self.snapshot, owner, step.argval)
        elif step.opcode in dis.haslocal or step.opcode in dis.hasfree:
            self._load_variable(frame, step)
        self.forget()

    def _compute(self, frame: types.FrameType, step: dis.Instruction) -> None:
        if stack_effect(step) > 0:
            return self.forget()
        self.stack.append(use(self.snapshot, *self._pop_several(1 - stack_effect(step))))

    def _drop(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self._pop()

    def _push_null(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self.stack.append(_NULL)

    def _copy(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self.stack.append(self.stack[-step.argval] if len(self.stack) >= step.argval else UNKNOWN)

    def _load_constant(self, frame: types.FrameType, step: dis.Instruction) -> None:
        constants = step.argval if type(step.argval) is tuple else (step.argval,)
        self.snapshot.keys_read.update(each for each in constants if type(each) is str)
        self.stack.append(step.argval)

    def _load_variable(self, frame: types.FrameType, step: dis.Instruction) -> None:
        for name in variables_of(step):
            is_the_cell_itself = name in self.code.cells and step.opname.startswith(("LOAD_FAST", "LOAD_CLOSURE"))
            self.stack.append(UNKNOWN if is_the_cell_itself else self._value_of(frame, name))

    def _value_of(self, frame: types.FrameType, name: str) -> Any:
        variables.read_local(self.snapshot, name)
        return frame.f_locals.get(name, UNKNOWN) if self.knows_locals else UNKNOWN

    def _store_variable(self, frame: types.FrameType, step: dis.Instruction) -> None:
        for name in variables_of(step):
            value = self._pop()
            if step.opname == "STORE_DEREF":  # the link to a closure's old value is what later shows the change
                variables.read_local(self.snapshot, name)
                if self.snapshot.is_read_only and name in frame.f_code.co_freevars:
                    self.snapshot.refuse(f"it changes {name}")
            if type(value) is BoundMethod or not self.knows_locals:
                use(self.snapshot, value)

    def _store_and_load(self, frame: types.FrameType, step: dis.Instruction) -> None:
        use(self.snapshot, self._pop())
        variables.read_local(self.snapshot, step.argval[1])
        self.stack.append(UNKNOWN)  # `advance` fills it in

    def _load_global(self, frame: types.FrameType, step: dis.Instruction) -> None:
        value = variables.read_global(self.snapshot, frame, step.argval)
        if stack_effect(step) == 2:
            self._push_callable(value)
        else:
            self.stack.append(value)

    def _load_in_class_body(self, frame: types.FrameType, step: dis.Instruction) -> None:
        """A class body does not show the variables that it takes from the function around it."""
        variables.read_unseen(self.snapshot, step.argval)
        self.forget()

    def _load_attribute(self, frame: types.FrameType, step: dis.Instruction) -> None:
        value = attributes.read(self.snapshot, self._pop(), step.argval)
        if stack_effect(step) == 1:
            self._push_callable(value)
        else:
            self.stack.append(value)

    def _load_inherited(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self.forget()
        attributes.read_unknown(self.snapshot, UNKNOWN, step.argval)

    def _store_attribute(self, frame: types.FrameType, step: dis.Instruction) -> None:
        attributes.write(self.snapshot, self._pop(), step.argval)
        use(self.snapshot, *self._pop_several(-1 - stack_effect(step)))

    def _import(self, frame: types.FrameType, step: dis.Instruction) -> None:
        level, members = self._pop_several(2)
        self.stack.append(variables.read_import(self.snapshot, frame, step.argval, level, members))

    def _import_member(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self.stack.append(attributes.read(self.snapshot, self.stack[-1] if self.stack else UNKNOWN, step.argval))

    def _match_class(self, frame: types.FrameType, step: dis.Instruction) -> None:
        subject = self._pop_several(3)
        use(self.snapshot, *subject)
        calls.call(self.snapshot, frame, getattr, [subject[0], UNKNOWN])
        self.forget()

    def _make_function(self, frame: types.FrameType, step: dis.Instruction) -> None:
        *parts, made = self._pop_several(1 - stack_effect(step))
        use(self.snapshot, *parts)
        if type(made) is types.CodeType and made.co_name in _COMPREHENSIONS:
            code = parsed(made)
            loop = next((at for at, each in enumerate(code.steps) if each.opname == "FOR_ITER"), None)
            made = _Comprehension(None if loop is None else code.target_after(loop))
        self.stack.append(made if type(made) is _Comprehension else use(self.snapshot, made))

    def _unpack(self, frame: types.FrameType, step: dis.Instruction) -> None:
        targets = self.code.target_after(self.last - 1) if self.knows_locals else None
        items.unpack(self.snapshot, self._pop(), targets if type(targets) is tuple else ())
        self.stack += [UNKNOWN] * step.argval

    def _iterate(self, frame: types.FrameType, step: dis.Instruction) -> None:
        iterable = self._pop()
        items.loop(self.snapshot, iterable, self._loop_target(self.last))
        self.stack.append(UNKNOWN)

    def _loop_target(self, index: int) -> Target:
        """Of the GET_ITER at this index, once its operand is off the stack."""
        if not self.knows_locals:
            return None
        if (loop := self.code.loop_after(index)) is not None:
            return self.code.target_after(loop)
        return self.stack[-1].target if self.stack and type(self.stack[-1]) is _Comprehension else None

    def _subscript(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self.stack.append(items.read(self.snapshot, *self._pop_several(2)))

    def _store_item(self, frame: types.FrameType, step: dis.Instruction) -> None:
        owner, key = self._pop_several(2)
        about_to_change(self.snapshot, owner)
        use(self.snapshot, owner, key, *self._pop_several(-2 - stack_effect(step)))

    def _slice(self, frame: types.FrameType, step: dis.Instruction) -> None:
        owner, start, stop = self._pop_several(3)
        key = self._literal(slice(items.plain_int(start), items.plain_int(stop)), start, stop)
        self.stack.append(items.read(self.snapshot, owner, key))

    def _build_slice(self, frame: types.FrameType, step: dis.Instruction) -> None:
        parts = self._pop_several(1 - stack_effect(step))
        self.stack.append(self._literal(slice(*map(items.plain_int, parts)), *parts))

    def _build_tuple(self, frame: types.FrameType, step: dis.Instruction) -> None:
        parts = self._pop_several(step.argval)
        self.stack.append(self._literal(tuple(parts), *parts))

    def _literal(self, value: Any, *parts: Any) -> Any:
        use(self.snapshot, *parts)
        return value if is_literal(value) else UNKNOWN

    def _binary(self, frame: types.FrameType, step: dis.Instruction) -> None:
        """Sums and products of ints are foreseen, since they make indices; and sums of strings, which make names."""
        if step.argrepr == "[]":
            return self._subscript(frame, step)
        a, b = self._pop_several(2)
        result = use(self.snapshot, a, b)
        are_ints = type(a) is type(b) is int and (b != 0 or step.argrepr not in ("//", "%"))
        if step.argrepr in _ARITHMETIC and (are_ints or (type(a) is type(b) is str and step.argrepr == "+")):
            result = _ARITHMETIC[step.argrepr](a, b)
        self.stack.append(result)

    def _negate(self, frame: types.FrameType, step: dis.Instruction) -> None:
        value = self._pop()
        self.stack.append(-value if type(value) is int else use(self.snapshot, value))

    def _format(self, frame: types.FrameType, step: dis.Instruction) -> None:
        if step.arg or not self.stack or type(self.stack[-1]) not in (int, str):
            return self._compute(frame, step)
        self.stack.append(str(self._pop()))

    def _build_string(self, frame: types.FrameType, step: dis.Instruction) -> None:
        parts = self._pop_several(step.argval)
        self.stack.append("".join(parts) if all(type(part) is str for part in parts) else UNKNOWN)

    def _contains(self, frame: types.FrameType, step: dis.Instruction) -> None:
        key, container = self._pop_several(2)
        self.stack.append(items.contains(self.snapshot, container, key))

    def _is(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self.stack.append(items.compare_identities(self.snapshot, *self._pop_several(2)))

    def _branch(self, frame: types.FrameType, step: dis.Instruction) -> None:
        items.length(self.snapshot, self._pop())

    def _short_circuit(self, frame: types.FrameType, step: dis.Instruction) -> None:
        """`and` and `or`. The value stays if the jump is taken, which `advance` sees next."""
        items.length(self.snapshot, self.stack[-1] if self.stack else UNKNOWN)

    def _truth(self, frame: types.FrameType, step: dis.Instruction) -> None:
        self._branch(frame, step)
        self.stack.append(UNKNOWN)

    def _call(self, frame: types.FrameType, step: dis.Instruction) -> None:
        if step.opname == "CALL_KW":
            self._pop()
        first, second, *args = self._pop_several(step.argval + 2)
        callee, *args = [each for each in (first, second) if each is not _NULL] + args
        if self.knows_locals and self._starts_a_loop_over_a_view(callee):
            target = self._loop_target(self.last + 1)
            items.loop_over_view(self.snapshot, callee.owner, callee.function.__name__, target)
            self.stack.append(UNKNOWN)
        else:
            callee = UNKNOWN if type(callee) is _Comprehension else callee
            self.stack.append(calls.call(self.snapshot, frame, callee, args))

    def _starts_a_loop_over_a_view(self, callee: Any) -> bool:
        is_view = type(callee) is BoundMethod and any(callee.function is view for view in _VIEWS)
        return is_view and self.code.steps[self.last + 1].opname == "GET_ITER"


_Handler = Callable[[Follower, types.FrameType, dis.Instruction], None]
_HANDLERS: dict[tuple[str, ...], _Handler] = {
    _IDLE: Follower._idle,
    _COMPUTING: Follower._compute,
    ("POP_TOP",): Follower._drop,
    ("PUSH_NULL",): Follower._push_null,
    ("COPY",): Follower._copy,
    ("LOAD_CONST", "LOAD_SMALL_INT"): Follower._load_constant,
    ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_CLOSURE"): Follower._load_variable,
    ("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"): Follower._load_variable,
    ("STORE_FAST", "STORE_FAST_STORE_FAST", "STORE_DEREF"): Follower._store_variable,
    ("STORE_FAST_LOAD_FAST",): Follower._store_and_load,
    ("LOAD_GLOBAL",): Follower._load_global,
    ("LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"): Follower._load_in_class_body,
    ("LOAD_ATTR", "LOAD_METHOD"): Follower._load_attribute,
    ("LOAD_SUPER_ATTR",): Follower._load_inherited,
    ("STORE_ATTR", "DELETE_ATTR"): Follower._store_attribute,
    ("IMPORT_NAME",): Follower._import,
    ("IMPORT_FROM",): Follower._import_member,
    ("MATCH_CLASS",): Follower._match_class,
    ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"): Follower._make_function,
    ("UNPACK_SEQUENCE",): Follower._unpack,
    ("GET_ITER",): Follower._iterate,
    ("BINARY_SUBSCR",): Follower._subscript,
    ("STORE_SUBSCR", "DELETE_SUBSCR"): Follower._store_item,
    ("BINARY_SLICE",): Follower._slice,
    ("BUILD_SLICE",): Follower._build_slice,
    ("BUILD_TUPLE",): Follower._build_tuple,
    ("BINARY_OP",): Follower._binary,
    ("UNARY_NEGATIVE",): Follower._negate,
    ("FORMAT_VALUE", "FORMAT_SIMPLE"): Follower._format,
    ("BUILD_STRING",): Follower._build_string,
    ("CONTAINS_OP",): Follower._contains,
    ("IS_OP",): Follower._is,
    ("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"): Follower._short_circuit,
    ("TO_BOOL", "UNARY_NOT"): Follower._truth,
    ("CALL", "CALL_KW"): Follower._call,
}


@functools.cache
def _handler(name: str) -> _Handler:
    if name.startswith("POP_JUMP_"):
        return Follower._drop if name.endswith("NONE") else Follower._branch
    return next((handler for names, handler in _HANDLERS.items() if name in names), Follower._unlisted)
