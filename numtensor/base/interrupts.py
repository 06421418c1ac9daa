"""Keeps the promise that Ctrl-C leaves no mode switched on. Every trick that this takes is in this file.

**The problem.** Python turns a signal into KeyboardInterrupt where a Python function starts, a loop turns or a call
returns. So an ordinary context manager has two gaps: its `__enter__` may be cut off after it has set the mode, and its
`__exit__` before its first line. After a hit in either, `no_grad` would stay on at the user's prompt.

**The remedy.** Python does not look for signals inside a call of a built-in, nor between the call of `__enter__` and
the body of a `with`. So the blocks here work out in advance what to do and to undo, each as one call that runs no
Python code. `partial`, `map` and `operator.call` are written in C, and serve as the glue. An interrupt during the
preparation finds nothing changed, and one after it finds a block that will close.

    with temporarily(set_item(module._parameters, "weight", other), set_attribute(stream, "position", 0)):
        ...

| to                                           | use                                  |
| -------------------------------------------- | ------------------------------------ |
| change fields of the thread's state          | `core.state.switched`                |
| change anything else for one block           | `temporarily`, with `Undoable`s      |
| give users a block that they can enter again | `ReusableBlock`                      |
| the same, with any changes for each entry    | `PreparedBlock`                      |
| finish code that cannot recover half-way     | `uninterrupted`                      |
| hold objects weakly                          | `QuietWeakSet`                       |
| clean up when an object dies                 | `QuietFinaliser`                     |

A block costs about as much as a small op. So the dispatcher and the engine, which would pay that for each op or pass,
assign to the thread's state themselves and put it back in a `finally`. That is safe as long as the `finally` starts
with that assignment, since Python looks for no signal before it comes to a call.

`tests/base/test_interrupts.py` sends the signal at each point where Python looks for it.
"""

from __future__ import annotations

import signal
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter, call, is_not, setitem
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

T = TypeVar("T")
NativeCall = Callable[[], Any]  # it runs no Python code

# An `__exit__` must take three arguments, and return something false or it swallows the exception. `str.format` is the
# built-in that can be made to: it ignores spare arguments, and `.0` cuts its result to "". To fill in `{0[step]}` it
# looks up a missing key in its first argument, and if that is a defaultdict, this calls the factory. So
# `partial(_CALL_FACTORY, defaultdict(undo))` is an `__exit__`, for one use, that calls `undo`.
_CALL_FACTORY = "{0[step]!s:.0}".format
_NO_VALUE = object()


def _in_one_call(calls: Iterable[NativeCall]) -> NativeCall:
    """The loop over the calls runs in C, as a deque without room consumes their results."""
    return partial(deque(maxlen=0).extend, map(call, calls))


class AtomicBlock:
    """A `with` block for one use. Its two methods are slots, which hold native calls."""

    __slots__ = ("__enter__", "__exit__")
    if TYPE_CHECKING:

        def __enter__(self) -> None: ...

        def __exit__(self, *_: object) -> None: ...


class Undoable(NamedTuple):
    """Something for `temporarily` to do and to undo. Making one changes nothing yet."""

    do: NativeCall
    undo: NativeCall


def temporarily(*changes: Undoable) -> AtomicBlock:
    """A block that makes all of the changes or none, and then undoes all that it made."""
    block: Any = AtomicBlock()
    block.__enter__ = _in_one_call([change.do for change in changes])
    undo = _in_one_call([change.undo for change in reversed(changes)])
    block.__exit__ = partial(_CALL_FACTORY, defaultdict(undo))
    return block


def temporarily_updated(table: dict[str, Any], values: dict[str, Any]) -> AtomicBlock:
    """`temporarily` with a `set_item` for each value, at a fraction of the cost. The keys must exist."""
    before = {}
    for key in values:
        before[key] = table[key]
    block: Any = AtomicBlock()
    block.__enter__ = partial(table.update, values)
    block.__exit__ = partial(_CALL_FACTORY, defaultdict(partial(table.update, before)))
    return block


def set_item(table: dict[Any, Any], key: Any, value: Any) -> Undoable:
    """`table[key] = value`. A key that was missing is removed again."""
    undo = partial(setitem, table, key, table[key]) if key in table else partial(table.pop, key, None)
    return Undoable(partial(setitem, table, key, value), undo)


def set_attribute(owner: Any, name: str, value: Any) -> Undoable:
    """`owner.name = value`, for an owner with no `__setattr__` in Python."""
    return Undoable(partial(setattr, owner, name, value), partial(setattr, owner, name, getattr(owner, name)))


def append_to(items: list[Any], item: Any) -> Undoable:
    return Undoable(partial(items.append, item), partial(items.remove, item))


def prepend_to(items: list[Any], item: Any) -> Undoable:
    return Undoable(partial(items.insert, 0, item), partial(items.remove, item))


def add_to_tuple(owner: Any, name: str, item: Any) -> Undoable:
    """`owner.name += (item,)`. Undoing it takes out this item alone, whatever the tuple has become."""
    then = map(attrgetter(name), [owner])  # lazy, so it is read when undoing
    without_item = map(tuple, map(partial(filter, partial(is_not, item)), then))
    do = partial(setattr, owner, name, (*getattr(owner, name), item))
    return Undoable(do, map(partial(setattr, owner, name), without_item).__next__)


def set_with(setter: Callable[[Any], Any], value: Any, afterwards: Any) -> Undoable:
    """`setter(value)`, for a native function such as `sys.settrace`."""
    return Undoable(partial(setter, value), partial(setter, afterwards))


def push_with(push: Callable[[Any], Any], value: Any, pop: NativeCall) -> Undoable:
    """`push(value)`, for the native functions of a stack that a library keeps."""
    return Undoable(partial(push, value), pop)


class _PreparedMethod(property):
    """An `__enter__` or `__exit__` whose getter, in Python, returns the native call that does the work.

    A `with` statement looks up both methods before it calls the first, so both getters run while nothing has changed.
    """

    def __call__(self, block: Any, *args: Any) -> Any:  # ExitStack takes the method from the class
        return self.__get__(block)(*args)


class ReusableBlock:
    """A block that sets `_owner.<_attribute>` to `_value`. One instance may be entered again, even inside itself."""

    _owner: ClassVar[Any]
    _attribute: ClassVar[str]
    _value: Any

    if TYPE_CHECKING:

        def __enter__(self) -> None: ...

        def __exit__(self, *_: object) -> None: ...

    else:

        @_PreparedMethod
        def __enter__(self) -> NativeCall:
            outer_values = vars(self).setdefault("_outer_values", [])
            remember = partial(outer_values.append, getattr(self._owner, self._attribute))
            return _in_one_call((remember, partial(setattr, self._owner, self._attribute, self._value)))

        @_PreparedMethod
        def __exit__(self) -> NativeCall:
            # The value to restore is not on the list yet, so the pop must wait: both iterators are lazy.
            popped = iter(vars(self).setdefault("_outer_values", []).pop, _NO_VALUE)
            restore = map(partial(setattr, self._owner, self._attribute), popped).__next__
            return partial(_CALL_FACTORY, defaultdict(restore))


class PreparedBlock(Generic[T]):
    """A block that works out its changes anew for each entry. Several threads may be inside one instance."""

    def _prepare(self) -> tuple[T, Sequence[Undoable]]:
        """What `as` gets, and the changes. The first one is undone last, so that step alone may run Python code."""
        raise NotImplementedError

    def _undos(self) -> list[NativeCall]:
        return vars(self).setdefault("_undos_by_thread", {}).setdefault(threading.get_ident(), [])

    if TYPE_CHECKING:

        def __enter__(self) -> T: ...

        def __exit__(self, *_: object) -> None: ...

    else:

        @_PreparedMethod
        def __enter__(self) -> NativeCall:
            value, changes = self._prepare()
            remember = partial(self._undos().append, _in_one_call([change.undo for change in reversed(changes)]))
            do = _in_one_call([remember, *(change.do for change in changes)])
            return map({None: value}.get, map(call, [do])).__next__  # `do` gives None

        @_PreparedMethod
        def __exit__(self) -> NativeCall:
            undo_latest = map(call, iter(self._undos().pop, _NO_VALUE)).__next__
            return partial(_CALL_FACTORY, defaultdict(undo_latest))


def uninterrupted(function: Callable[..., T], *args: Any) -> T:
    """Ctrl-C takes effect once `function` has ended. Numba and half-run imports do not recover from it."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return function(*args)
    pressed = []
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        return function(*args)
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed[0])


class QuietFinaliser:
    """Makes a native call when it dies. Python drops an interrupt in a `__del__` method or a `weakref.finalize`."""

    __slots__ = ("__del__",)

    def __init__(self, clean_up: NativeCall) -> None:
        self.__del__ = clean_up


class QuietWeakSet(dict[weakref.ref[Any], None]):
    """Unlike `weakref.WeakSet`, it runs no Python code when a member dies. Python drops an interrupt in such code."""

    def add(self, member: Any) -> None:
        self[weakref.ref(member, self.pop)] = None

    def members(self) -> list[Any]:
        return [member for each in self.copy() if (member := each()) is not None]
