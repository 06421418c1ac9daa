"""Observers, which are told what a thread does, and effects, which are what it does besides running primitives.

The tracers of `compile` and `make_graph`, the profiler, anomaly detection and `utils.checkpoint` are observers. None of
them changes a result: the call runs eagerly, and each step is reported once it is done.

A primitive computes a new tensor from its operands, so a list of primitives describes a pure function. Real code also
writes to tensors, sets `.grad` and reads values into Python. Each function that does such a thing is marked as an
`effect`. The invariant is that **primitives and effects together are all that a call does to tensors**, so that whoever
repeats both, in order, repeats the call. For `y = x * 2; y.add_(1); y.item()` an observer hears:

    ran(mul, (x, 2), y)
    ran(add, (y, 1), t)
    caused(copy_, (y, t, ...), None)
    caused(values_of, (y,), array)

An effect is one step: the primitives that it runs inside are not reported, or a replay would run them twice. Inside a
transform it is not reported. A level rewrites it into primitives and effects on plain tensors, and those are.

While nobody observes, an op pays one test of `observed`. Fast paths that skip the dispatcher, such as an in-place
kernel or an optimiser's fused update, must make that test too, and take the general path if it is true.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numtensor.base.interrupts import AtomicBlock, append_to, set_attribute, temporarily
from numtensor.core.state import state, switched

if TYPE_CHECKING:
    from numtensor.core.primitive import Plan
    from numtensor.core.tape import Node
    from numtensor.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


class Observer:
    """Is told what its thread does, for as long as it is `observing`. A subclass overrides what it wants to hear."""

    # Whether it records the steps to run them again on other values. Then no shortcut may depend on a tensor's values.
    traces = False
    keeps_steps_for_transforms = False  # so even the steps of a backward pass must have derivatives
    # The effects whose inner steps it wants in place of the effect. It gets them if all observers of the thread agree.
    opens: tuple[Callable[..., Any], ...] = ()

    def starts(self) -> None:
        """A kernel or an `effect` is about to run."""

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        """A primitive ran, at any level. Where `out._level` is None, it ran on plain tensors."""

    def references_to(self, storage: Any) -> int | None:
        """How many it holds that need not keep a write from reusing the memory, or None if it must stay as it is.

        The result of such a write has the storage of its target. See `core/reuse.py`.
        """
        return 0

    def failed(self) -> None:
        """A kernel raised."""

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        """An `effect` ran outside all transforms."""

    def borrowed(self, tensor: Tensor) -> None:
        """A tensor was made over a NumPy array."""

    def derived(self, view: Tensor) -> None:
        """A transform takes a plain view from its base again, so no step will name the view itself."""

    def writes_back(self, target: Tensor) -> None:
        """A level has ended, and its writes are about to reach this tensor from outside."""

    def attached(self, name: str, args: Sequence[Any], out: Any) -> None:
        """A result of a user's Function got its node."""

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        """The engine computed the gradients of a node's operands."""

    def pass_ended(self) -> None:
        """The backward pass that a `hooks.Recomputation` gave this observer for has ended."""


# The observers of all threads; `state.observers` has those of this one. A global list is the cheaper to test.
# `core/lent_conjugates.py` adds one of no thread, just to turn the fast paths off.
observed: list[Observer] = []


def observing(observer: Observer) -> AtomicBlock:
    """A `with` block in which `observer` is told what the thread does."""
    return temporarily(append_to(observed, observer), set_attribute(state, "observers", (*state.observers, observer)))


def effect(function: F) -> F:
    """Marks a function that reads or changes state which primitives do not see. Observers get it as one step.

    A new effect needs a handler in `compilation/tracing.py`, which says how a replay repeats it or why it cannot.
    """

    @wraps(function)
    def run(*args: Any) -> Any:
        if not observed or state.level is not None:
            return function(*args)
        observers = state.observers
        if observers and all(run in observer.opens for observer in observers):
            return function(*args)
        for observer in observers:
            observer.starts()
        with switched(observers=()):
            out = function(*args)
        for observer in observers:
            observer.caused(run, args, out)
        return out

    return cast(F, run)


def may_be_transformed_later() -> bool:
    """Whether ops are recorded for a replay under transforms, where a kernel with no derivative would be a constant."""
    return bool(observed) and any(observer.keeps_steps_for_transforms for observer in state.observers)
