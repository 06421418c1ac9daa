"""A trace: the primitives and effects that a call ran, as a list of steps that can be printed and run again.

`make_graph` and `compile` both start from one. Tracing is an ordinary eager call with a `Tracer` as its observer.
Transforms leave no mark on the steps, since only the ops that reach plain tensors are recorded.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import printed_names, pytree
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply
from numtensor.core.observers import Observer
from numtensor.core.primitive import Plan, Primitive
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import accumulate_grad, get_grad, set_leaf
from numtensor.history.mutation import copy_
from numtensor.interop.exchange import lent, read, values_of
from numtensor.primitives.copies import COPY, FULL
from numtensor.primitives.views import SLICE


class TracedTensor:
    """A tensor in a graph."""

    __slots__ = ("layout", "name")

    def __init__(self, name: str, layout: Layout) -> None:
        self.name = name
        self.layout = layout

    def __repr__(self) -> str:
        return self.name


class Step(NamedTuple):
    """`out = op(*args, params)` for a primitive, or `op(*args)` for an effect."""

    op: Primitive | Callable[..., Any]
    args: tuple[Any, ...]
    params: Any
    out: Any  # a TracedTensor, a tuple of them, or None
    records: bool  # grad mode was on

    @property
    def name(self) -> str:
        return self.op.name if isinstance(self.op, Primitive) else self.op.__name__

    def __str__(self) -> str:
        if self.op is values_of:
            values = np.array2string(self.params, separator=", ").replace("\n", "")
            return f"assert {self.args[0]}.tolist() == {values}"
        if self.out is None:
            return self._call()
        note = f"  # {self.out.layout}" if isinstance(self.out, TracedTensor) else ""
        return f"{self.out} = {self._call()}{note}"

    def _call(self) -> str:
        """The call as Python, less the arguments that tell a reader nothing."""
        shown = list(map(repr, self.args[:2] if self.op in (copy_, accumulate_grad) else self.args))
        if self.op is SLICE and (index := _as_subscript(*self.params)) is not None:
            return f"{shown[0]}[{index}]"
        params = self.params
        if self.op is COPY:
            params = params[0]
        elif self.op is FULL:
            params = params.shape
        if params is not None:
            shown.append(_spelled(params))
        return f"{self.name}({', '.join(shown)})"


def _spelled(params: Any) -> str:
    return repr(params.shape if isinstance(params, Layout) else params).replace(f"{printed_names.package}.", "")


def _as_subscript(starts: Sequence[int], dims: Sequence[Any]) -> str | None:
    """The params of a slice as Python's index, unless it is a diagonal or a sliding window."""
    parts, done = [], 0
    for size, *moves in dims:
        if not moves:
            parts.append("None")
            continue
        dim, step = moves[0]
        if len(moves) > 1 or dim < done:
            return None
        parts += map(str, starts[done:dim])
        parts.append(f"{starts[dim]}:{starts[dim] + size * step}" + (f":{step}" if step != 1 else ""))
        done = dim + 1
    return ", ".join(parts + list(map(str, starts[done:]))) or "..."


def replay(steps: Sequence[Step], values: dict[TracedTensor, Tensor]) -> None:
    """Run the steps eagerly, and add what they give to `values`."""
    recording = state.grad_enabled
    result: Any
    for op, operands, params, out, records in steps:
        given = [values[item] if isinstance(item, TracedTensor) else item for item in operands]
        with switched(grad_enabled=recording and records):
            if op is values_of:
                if not np.array_equal(read(given[0], "a graph's check of a value"), params, equal_nan=True):
                    raise RuntimeError(
                        f"graph: the function read the value of {operands[0]} in Python (an `if`, item() or a "
                        "mask), and it has changed. Trace again, or use numtensor.cond, while_loop or where."
                    )
                continue
            result = apply(op, *given, params=params) if isinstance(op, Primitive) else op(*given)
        if op is get_grad and (result is None) != (out is None):
            raise RuntimeError(f"graph: {operands[0]}.grad was{' not' * (out is not None)} None when it was traced")
        if out is not None:
            values.update(zip(out, result) if type(out) is tuple else [(out, result)])


class Tracer(Observer):
    """Collects the steps. A tensor that a step reads, and that was neither named as an input nor made, is captured."""

    traces = True

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.captured: dict[TracedTensor, Tensor] = {}
        self.known: dict[Any, tuple[TracedTensor, Tensor]] = {}  # holds the tensors, so that their ids stay theirs
        self.numbers = itertools.count()

    def define(self, tensor: Tensor, name: str = "") -> TracedTensor:
        entry = self.known[id(tensor)] = TracedTensor(name or f"v{next(self.numbers)}", tensor._layout), tensor
        if not name:  # the tape keeps a result under another handle
            self.known.setdefault((id(tensor._storage), tensor._address, tensor._layout), entry)
        return entry[0]

    def refer(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        entry = self.known.get(id(item)) or self.known.get((id(item._storage), item._address, item._layout))
        if entry is not None:
            return entry[0]
        variable = self.define(item, f"c{len(self.captured)}")
        self.captured[variable] = item
        return variable

    def add(self, op: Any, args: Sequence[Any], params: Any, out: Any) -> None:
        operands = tuple(map(self.refer, args))
        defined = None if out is None else pytree.tree_map(self.define, out)
        self.steps.append(Step(op, operands, params, defined, state.grad_enabled))

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._level is None:
            self.add(plan.primitive, args, plan.params, out)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is values_of:
            self.add(effect, args, out.copy(), None)
        elif effect is accumulate_grad:
            self.add(effect, (*args[:2], False), None, None)
        elif effect is copy_:
            self.add(effect, (*args[:3], False), None, None)
        elif effect not in (set_leaf, lent):  # the backward passes that needed a leaf are in the graph already
            self.add(effect, args, None, out)
