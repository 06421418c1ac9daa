"""Decides of each Python function that a call runs whether it is followed, trusted or refused."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any

from numtensor.base import first_use
from numtensor.base.interrupts import append_to, prepend_to, set_attribute, temporarily
from numtensor.compilation.reads import events, hooks, purity
from numtensor.compilation.reads.access import calls
from numtensor.compilation.reads.bytecode import parsed
from numtensor.compilation.reads.follower import Follower
from numtensor.compilation.reads.library import TrustedFunction, link_library
from numtensor.compilation.reads.paths import AccessPath, Dot
from numtensor.compilation.reads.purity import Role
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.compilation.traits import TRAITS, package_of
from numtensor.interop.exchange import lendable
from numtensor.interop.mpi import world
from numtensor.operations import printing

# Functions of numtensor that hand out what a tensor holds without telling the tracer.
_LEAKS = {
    id(printing.describe.__code__): "Python reads the value of a tensor to format it",
    id(printing.formatted.__code__): "Python reads the value of a tensor to format it",
    id(lendable.__code__): "it hands out the address of a tensor",
}
_GROUP_IS_OPEN = AccessPath(Dot("_is_open"), label="whether a process group is open")


class _BrokenOff(BaseException):
    """Ends a rehearsal."""


class Watcher:
    """Runs one call, and fills `snapshot`. It stops at the first `reason` against a replay."""

    def __init__(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        first_use.complete_all()  # a guard must not see a namespace or Tensor change when a name is first used
        self.reason: str | None = None
        self.has_given_up = False  # on tracing the body of a branch or a loop
        self.is_paused = False  # while a kernel runs, which each replay runs again
        self._frame: types.FrameType | None = None  # the one that is being looked at
        self._followed: dict[int, types.CodeType] = {}
        self._trusted: dict[int, TrustedFunction] = {}
        self.calls_followed = 0
        self._hears_starts = False
        self._is_collecting = False  # garbage
        self.snapshot = Snapshot(func, args, kwargs, self.stop)
        self._safely(None, calls.start, self.snapshot, func, args, kwargs)

    def stop(self, reason: str) -> None:
        if self.reason is None:
            self.reason = reason + self._place()

    def _place(self) -> str:
        """The innermost line that is neither numtensor's nor the standard library's."""
        frame = self._frame
        while frame is not None and (
            purity.role_of(frame.f_globals) is not Role.FOLLOWED or purity.is_standard(frame.f_code, frame.f_globals)
        ):
            frame = frame.f_back
        return "" if frame is None else f", at\n{traceback.format_stack(frame, limit=1)[0].rstrip()}"

    def run(self, function: Callable[[], Any]) -> Any:
        thread = threading.get_ident()

        def on_collection(when: str, phase: str, _: Any) -> None:
            if phase == when and threading.get_ident() == thread:
                self._is_collecting = phase == "start"

        # What the garbage collector runs is no part of the call. These two stand before and after its other callbacks.
        first, last = functools.partial(on_collection, "start"), functools.partial(on_collection, "stop")
        with temporarily(prepend_to(gc.callbacks, first), append_to(gc.callbacks, last)):
            return hooks.listen(self, functools.partial(self._call, function))

    def rehearse(self, function: Callable[[], Any]) -> Any:
        """For a call that eager code would not make. It is broken off before it does anything that could be noticed."""
        self.snapshot.is_read_only = True
        with contextlib.suppress(_BrokenOff):
            return self.run(function)

    def tentatively(self, function: Callable[[], Any]) -> Any:
        """For a part of the call that eager code might not run. It is broken off as a rehearsal is, with a `reason`."""
        if self.snapshot.is_read_only:
            return function()
        with contextlib.suppress(_BrokenOff), temporarily(set_attribute(self.snapshot, "is_read_only", True)):
            return function()

    def give_up(self, reason: str) -> None:
        """`stop`, for numtensor's own code. It ends a rehearsal."""
        self.has_given_up = True
        self._safely(None, self.stop, reason)

    def finish(self) -> None:
        """Before a guard is made of the snapshot."""
        link_library(self.snapshot, self._trusted.values())

    def _call(self, function: Callable[[], Any]) -> Any:
        if not self._hears_starts:  # or this function would have been the first
            self.stop("it was called from a debugger's prompt, where Python reports nothing")
        return function()

    def _safely(self, frame: types.FrameType | None, function: Callable[..., Any], *args: Any) -> Any:
        """An error of ours must not reach the traced code, which might catch it and go on unwatched."""
        self._frame = frame
        try:
            result = function(*args)
        except Exception as error:
            result = None
            self.stop(f"its Python code could not be followed ({error!r})")
        finally:
            self._frame = None
        if self.snapshot.is_read_only and self.reason is not None:
            raise _BrokenOff
        return result

    def started(self, frame: types.FrameType, can_step: bool) -> hooks.Step | None:
        self._hears_starts = True
        if id(frame.f_code) in self._trusted or self.is_paused or self._is_collecting or self.reason is not None:
            return None
        if first_use.is_loading():  # a namespace loads once, and is then as if it had always been there
            return None
        return self._safely(frame, self._enter, frame, can_step)

    def _advance(self, follower: Follower, frame: types.FrameType) -> None:
        if self.reason is None:
            self._safely(frame, follower.advance, frame)

    def _enter(self, frame: types.FrameType, can_step: bool) -> Any:
        code = frame.f_code
        role = purity.role_of(frame.f_globals)
        if role is not Role.FOLLOWED:
            return self._enter_trusted(frame, role)
        if not self._belongs_to_the_call(frame):
            return None
        self.calls_followed += 1
        is_new = id(code) not in self._followed
        if is_new:
            self._followed[id(code)] = code
            if not self.snapshot.knows(code):
                self._adopt(code)
            self.snapshot.waiting.announce(events.code_runs(code))
        follower = Follower(self.snapshot, parsed(code))
        if can_step:
            return functools.partial(self._advance, follower)
        return follower.assume_all(frame) if is_new else None

    def _enter_trusted(self, frame: types.FrameType, role: Role) -> None:
        code = frame.f_code
        module = frame.f_globals["__name__"]
        if id(code) in _LEAKS:
            return self.stop(_LEAKS[id(code)])
        if purity.is_impure(module, code.co_name):
            return self.stop(f"it calls {code.co_qualname} of {module}, which is not pure")
        self._trusted[id(code)] = TrustedFunction(code, frame.f_globals)
        if frame.f_globals is vars(world):
            self.snapshot.link(self.snapshot.fix(world, "world"), _GROUP_IS_OPEN)
        if role is Role.LIBRARY and (package := package_of(module)) is not None:
            self._assume_names_read(package, code)

    def _assume_names_read(self, package: str, code: types.CodeType) -> None:
        """numtensor's code is not followed. It is taken to read each attribute that it names, also in a string."""
        strings = [each for constant in code.co_consts for each in _flat(constant) if type(each) is str]
        for name in (*code.co_names, *strings):
            self.snapshot.waiting.announce(events.library_mentions(package, name))
        traits = TRAITS.get(package)
        if traits is not None and code.co_name in traits.setting_readers:
            self.snapshot.keys_read.update(traits.setting_keys)

    def _belongs_to_the_call(self, frame: types.FrameType) -> bool:
        """Not so the helpers of trusted code, as when Numba compiles, nor the finalisers of other code's garbage."""
        code = frame.f_code
        caller = frame.f_back
        is_known = self.snapshot.knows(code)
        is_standard = purity.is_standard(code, frame.f_globals)
        if is_known and not is_standard:
            return True
        if caller is None or (not is_known and (is_standard or code.co_name == "__del__")):
            return False
        role = purity.role_of(caller.f_globals)
        if role is Role.FOLLOWED:
            return id(caller.f_code) in self._followed
        return role is not Role.KERNELS

    def _adopt(self, code: types.CodeType) -> None:
        """For a function that trusted code holds, such as the rule of a custom op."""
        self.snapshot.learn(code)
        for holder in gc.get_referrers(code):
            if type(holder) is types.FunctionType:
                self.snapshot.fix(holder, holder.__name__)

    def may_catch(self) -> bool:
        """Whether an error raised now would meet an `except`, or an `__exit__` that is not known to let it pass."""
        frame: types.FrameType | None = sys._getframe()
        has_exit = any(code.co_name in ("__enter__", "__exit__") for code in self._followed.values())
        while frame is not None and frame.f_code is not Watcher._call.__code__:
            if id(frame.f_code) in self._followed:
                code = parsed(frame.f_code)
                if (code.has_except or has_exit) and code.has_handler_at(frame.f_lasti):
                    return True
            frame = frame.f_back
        return False


def _flat(constant: Any) -> tuple[Any, ...]:
    return constant if type(constant) is tuple else (constant,)
