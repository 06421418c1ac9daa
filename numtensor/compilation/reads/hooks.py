"""Has Python report to a listener each function that one thread starts, and each instruction of those it asks for.

From Python 3.12 on this takes `sys.monitoring`, since `sys.settrace` there loses instructions when two threads run the
same function.
"""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, Protocol

from numtensor.base.interrupts import set_item, set_with, temporarily

Frame = types.FrameType
Step = Callable[[Frame], None]  # is called before each instruction of one frame


class Listener(Protocol):
    def started(self, frame: Frame, can_step: bool) -> Step | None:
        """A function starts, or a generator goes on."""

    def stop(self, reason: str) -> None: ...


if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    _STARTS = (_EVENTS.PY_START, _EVENTS.PY_RESUME, _EVENTS.PY_THROW)
    _listening: dict[int, tuple[Listener, dict[int, Step | None]]] = {}  # by thread, with the steps by id of frame
    _stepped: dict[int, types.CodeType] = {}
    _lock = threading.Lock()

    def _on_start(code: types.CodeType, *_: Any) -> None:
        entry = _listening.get(threading.get_ident())
        if entry is not None:
            listener, steps = entry
            frame = sys._getframe(1)
            step = listener.started(frame, True)
            if step is not None and id(code) not in _stepped:
                sys.monitoring.set_local_events(_tool(), code, _EVENTS.INSTRUCTION)
                _stepped[id(code)] = code
            if id(code) in _stepped:
                steps[id(frame)] = step

    def _on_instruction(*_: Any) -> None:
        entry, frame = _listening.get(threading.get_ident()), sys._getframe(1)
        if entry is not None and (step := entry[1].get(id(frame))) is not None:
            step(frame)

    @functools.cache
    def _tool() -> int:
        """The numbers that Python does not suggest for debuggers, coverage and profilers come first."""
        for tool in (4, 3, 5, 2, 1, 0):
            if sys.monitoring.get_tool(tool) is None:
                sys.monitoring.use_tool_id(tool, "numtensor.compile")
                for event in _STARTS:
                    sys.monitoring.register_callback(tool, event, _on_start)
                sys.monitoring.register_callback(tool, _EVENTS.INSTRUCTION, _on_instruction)
                return tool
        return -1

    def obstacle() -> str | None:
        """Why no call can be listened to now."""
        with _lock:
            return "other tools have taken all of sys.monitoring" if _tool() < 0 else None

    def listen(listener: Listener, function: Callable[[], Any]) -> Any:
        try:
            with temporarily(set_item(_listening, threading.get_ident(), (listener, {}))):
                with _lock:
                    sys.monitoring.set_events(_tool(), sum(_STARTS))
                return function()
        finally:
            with _lock:
                if not _listening:
                    sys.monitoring.set_events(_tool(), 0)
                    while _stepped:
                        sys.monitoring.set_local_events(_tool(), _stepped.popitem()[1], 0)

else:

    def obstacle() -> str | None:
        """Why no call can be listened to now."""
        are_taken = sys.gettrace() is not None and sys.getprofile() is not None
        return "a debugger and a profiler are both on, which leaves no way to see what it reads" if are_taken else None

    def listen(listener: Listener, function: Callable[[], Any]) -> Any:
        """If a debugger has `sys.settrace`, this takes `sys.setprofile`, which reports no instructions."""
        can_step = sys.gettrace() is None
        install, installed = (sys.settrace, sys.gettrace) if can_step else (sys.setprofile, sys.getprofile)

        def on_start(frame: Frame, event: str, _: Any) -> Any:
            step = listener.started(frame, can_step) if event == "call" else None
            if step is None:
                return None
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return functools.partial(on_event, step)

        def on_event(step: Step, frame: Frame, event: str, _: Any) -> None:
            if event == "opcode":
                step(frame)
            elif event == "return":  # a generator may go on when nobody listens
                frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = None, True, False
            # Python writes this dict back to the frame. Stale, it would undo what another thread has just assigned to
            # a closure's variable, and keep tensors alive.
            frame.f_locals  # noqa: B018

        with temporarily(set_with(install, on_start, afterwards=None)):
            result = function()
            if installed() is not on_start:
                listener.stop("a debugger or a profiler has started in it")
        return result
