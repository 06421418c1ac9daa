"""`compile`, and the choice on each call between a replay, a new trace and the eager function."""

from __future__ import annotations

import functools
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from numtensor import dtypes
from numtensor.compiler.guards import Guard, Snapshot
from numtensor.compiler.tracing import CallTracer
from numtensor.compiler.variant import Untraceable, Variant
from numtensor.core.state import observed, observing, state
from numtensor.kernels import BACKENDS
from numtensor.nn.module import Module
from numtensor.optim.optimizer import Optimizer

MAX_VARIANTS = 16
MAX_IDLE_TRACES = 32  # traces that no call has used; after so many, new cases run eagerly
MAX_UNSETTLED_CALLS = 3  # traces in a row that change Python's state, as filling a cache does
MAX_FIRST_STEPS = 256  # of new optimisers, with no replay between


class _Case(NamedTuple):
    modes: tuple[Any, ...]
    guard: Guard
    variant: Variant | None  # None to run eagerly
    text: str


class Compiled:
    """What `compile` makes of a function."""

    __slots__ = (
        "__dict__", "__weakref__", "_cases", "_first_steps", "_fullgraph", "_idle", "_lock", "_scheduled",
        "_unsettled", "_warned",
    )  # fmt: skip

    def __init__(self, func: Callable[..., Any], fullgraph: bool) -> None:
        functools.update_wrapper(self, func, updated=())
        self.func, self._fullgraph = func, fullgraph
        self._cases: tuple[_Case, ...] = ()  # the last one used comes first
        self._idle: list[Guard] = []
        self._scheduled = {"lr"}
        self._unsettled, self._first_steps, self._warned, self._lock = 0, 0, False, threading.Lock()

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.func, self._fullgraph)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.level is not None or (observed and state.observers) or state.on_read is not None:
            return self.func(*args, **kwargs)
        modes, difference = (state.grad_enabled, dtypes.default), "the grad mode or the default dtype"
        for case in self._cases:
            found = case.guard(self.func, args, kwargs) if case.modes == modes else difference
            if isinstance(found, str) or not (case.variant is None or case.variant.fits(found[0])):
                if case is self._cases[0]:
                    difference = found if isinstance(found, str) else "how its inputs share memory or history"
                continue
            if case is not self._cases[0] or self._idle:
                self._use(case)
            self._first_steps = 0
            return self.func(*args, **kwargs) if case.variant is None else case.variant(*found)
        if len(self._idle) >= MAX_IDLE_TRACES:
            self._fall_back(f"{difference} keeps changing; pass what changes as a tensor")
        elif self._first_steps >= MAX_FIRST_STEPS:
            self._fall_back("each call brings a new optimiser")
        elif self._unsettled < MAX_UNSETTLED_CALLS and Snapshot.can_watch():
            self._scheduled |= {key for key in ("betas", "momentum") if repr(key) in difference}  # as OneCycleLR does
            return self._trace(modes, args, kwargs)
        return self.func(*args, **kwargs)

    def _use(self, case: _Case) -> None:
        with self._lock:
            self._cases = (case, *[each for each in self._cases if each is not case])[:MAX_VARIANTS]
            self._idle = [guard for guard in self._idle if guard is not case.guard]

    def _fall_back(self, reason: str) -> None:
        name = getattr(self.func, "__name__", type(self.func).__name__)
        if self._fullgraph:
            raise RuntimeError(f"compile: {name} cannot be replayed, which fullgraph=True demands, because {reason}")
        if not self._warned:
            self._warned = True
            warnings.warn(f"compile: {name} runs eagerly, because {reason}", stacklevel=2)

    def _trace(self, modes: tuple[Any, ...], args: Any, kwargs: Any) -> Any:
        reasons: list[str] = []

        def refuse(reason: str) -> None:
            reasons.append(reason)
            if self._fullgraph:
                self._fall_back(reason)

        snapshot = Snapshot(self.func, args, kwargs)
        tracer, variant = CallTracer(snapshot, refuse, frozenset(self._scheduled)), None
        with observing(tracer), snapshot.watching():
            results = self.func(*args, **kwargs)
        if "cuda" in BACKENDS:
            BACKENDS["cuda"].faults.raise_pending()  # or the result of a bad index could become a constant
        changes = list(snapshot.changes())
        states = {id(seen.value.state) for seen in snapshot.seen.values() if isinstance(seen.value, Optimizer)}
        changed = next((path for owner, path in changes if id(owner) not in states), None)
        if modes != (state.grad_enabled, dtypes.default):
            reasons.append("it leaves the grad mode or the default dtype changed")
        try:
            variant = None if reasons or changes else Variant(tracer, results)
        except Untraceable as error:
            reasons.append(str(error))
        reasons += filter(None, [snapshot.fault()])
        self._unsettled = self._unsettled + 1 if changed else 0
        self._first_steps += bool(changes)
        if self._unsettled >= MAX_UNSETTLED_CALLS:
            reasons.append(f"each call changes {changed}; do that outside, or keep it in a tensor and write in place")
        if reasons:
            self._fall_back(reasons[0])
            self._use(_Case(modes, guard := snapshot.guard([], [], []), None, f"# runs eagerly, because {reasons[0]}"))
            self._idle.append(guard)
        elif variant is not None:
            guard = snapshot.guard(variant.outside, list(tracer.grads_read), variant.numbers)
            del variant.outside, variant.numbers
            self._use(_Case(modes, guard, variant, "\n".join(map(str, variant.steps))))
            self._idle.append(guard)
        return results

    def explain(self) -> str:
        """The traced graph and the kernels of the variant that ran last, or why it runs eagerly."""
        if not self._cases:
            return "# nothing is compiled yet: call it, and once more if the first call set up state"
        case = self._cases[0]
        return case.text if case.variant is None else f"# traced\n{case.text}\n{case.variant}"


@functools.cache
def _compiled_class(kind: type) -> type:
    """A subclass whose instances share all attributes with a module, and whose call is compiled."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return functools.partial(compile, fullgraph=self._compiled._fullgraph), (self._compiled.func,)

    members = {"__slots__": ("_compiled",), "__call__": call, "__reduce_ex__": reduce, "__module__": __name__}
    members["_orig_mod"] = property(lambda self: self._compiled.func)
    members["explain"] = lambda self: self._compiled.explain()
    return type(kind.__name__, (kind,), members)


def compile(
    model: Callable[..., Any] | None = None, *, fullgraph: bool = False, dynamic: bool | None = None,
    backend: Any = None, mode: str | None = None, options: Any = None, disable: bool = False,
) -> Any:  # fmt: skip
    """A function or Module with the results and effects of `model`, which replays fused kernels with no Python between.

    A call is traced again when anything that it read has changed. What cannot be replayed, such as an `if` on a
    tensor's value, runs eagerly with one warning, or raises with `fullgraph`. `explain()` on the result shows the graph
    and the kernels. `dynamic`, `backend`, `mode` and `options` are PyTorch's, and change nothing here.

    >>> import numtensor as torch
    >>> @torch.compile
    ... def slope(x):
    ...     x = x.detach().requires_grad_()
    ...     return torch.autograd.grad((x * x + x).sum(), x)[0]
    >>> slope(torch.ones(2)), slope(torch.zeros(2))
    (tensor([3., 3.]), tensor([1., 1.]))
    """
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a Module, got {type(model).__name__}")
    if disable:
        return model
    if not isinstance(model, Module):
        return Compiled(model, fullgraph)
    model = getattr(model, "_orig_mod", model)
    wrapper: Any = object.__new__(_compiled_class(type(model)))  # type: ignore[arg-type]
    object.__setattr__(wrapper, "__dict__", vars(model))
    object.__setattr__(wrapper, "_compiled", Compiled(model, fullgraph))
    return wrapper
