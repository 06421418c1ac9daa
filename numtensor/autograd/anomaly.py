"""detect_anomaly: finds where a NaN in a backward pass came from."""

from __future__ import annotations

import functools
import linecache
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.core.frames import users_frame
from numtensor.core.observers import F, Observer, observed
from numtensor.core.primitive import Plan
from numtensor.core.state import state
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import peek
from numtensor.primitives.indexing import Scattered
from numtensor.primitives.views import Patch


def users_line() -> str:
    frame = users_frame()
    name, number = frame.f_code.co_filename, frame.f_lineno
    return f'\n  File "{name}", line {number}, in {frame.f_code.co_name}\n    {linecache.getline(name, number).strip()}'


def _has_nan(value: Any) -> bool:
    value = value.value if type(value) in (Patch, Scattered) else value
    return isinstance(value, Tensor) and not value._layout.dtype.is_exact and bool(np.isnan(peek(value)[0]).any())


class _Origin(NamedTuple):
    line: str
    nan: str | None  # where a NaN in the op's result was made


class _Detector(Observer):
    def __init__(self) -> None:
        self.origins: weakref.WeakKeyDictionary[Node, _Origin] = weakref.WeakKeyDictionary()

    def _note(self, name: str, node: Node, out: Tensor, args: Sequence[Any]) -> None:
        line, nan = users_line(), None
        if _has_nan(out):
            earlier = [self.origins[edge].nan for edge in node.edges if edge is not None and edge in self.origins]
            verb = "was given" if any(map(_has_nan, args)) else "made"
            nan = next(filter(None, earlier), f"'{name}' {verb} nan in the forward pass, called from{line}")
        self.origins[node] = _Origin(line, nan)

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._node is not None:
            self._note(plan.primitive.title, out._node, out, args)

    def attached(self, name: str, args: Sequence[Any], out: Tensor) -> None:
        for node in (*out._node.edges, out._node) if out._node else ():
            assert node is not None
            self._note(name, node, out, args)

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        origin = self.origins.get(node, _Origin(" an in-place op, or outside detect_anomaly", None))
        earlier = f"\nBefore that, {origin.nan}" if origin.nan else ""
        for index, grad in enumerate(grads):
            if _has_nan(grad):
                assert node.plan is not None
                raise RuntimeError(
                    f"Function '{node.name()}' returned nan values in its {index}th output. It is the derivative of "
                    f"'{node.plan.primitive.title}', called from{origin.line}{earlier}"
                )
        if origin.nan and not node.layout.ndim:
            raise RuntimeError(f"backward: the value being differentiated is nan. {origin.nan}")


def is_anomaly_enabled() -> bool:
    """Whether this thread is inside `detect_anomaly`."""
    return any(isinstance(observer, _Detector) for observer in state.observers)


def _switch(on: bool) -> None:
    if on and not is_anomaly_enabled():
        state.observers += (_Detector(),)
        observed.append(state.observers[-1])
    for observer in state.observers:
        if not on and isinstance(observer, _Detector):
            state.observers = tuple(each for each in state.observers if each is not observer)
            observed.remove(observer)


class detect_anomaly:
    """A context manager or decorator that makes a backward pass raise at its first NaN.

    The error names the op and the line that called it, so the forward pass must run inside too. It inspects every
    result and is slow, so use it only for debugging.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self.mode = check_nan

    def __enter__(self) -> None:
        self.outer = is_anomaly_enabled()
        _switch(self.mode)

    def __exit__(self, *_: object) -> None:
        _switch(self.outer)

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with detect_anomaly(self.mode):
                return function(*args, **kwargs)

        return call  # type: ignore[return-value]


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off. As a context manager, it restores the mode afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.outer = is_anomaly_enabled()
        _switch(mode and check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self.outer)
