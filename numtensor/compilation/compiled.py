"""`compile`, and the choice on each call between a replay, a new trace and the eager function."""

from __future__ import annotations

import functools
import os
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.namespaces import load_deferred
from numtensor.compilation.checking import checked
from numtensor.compilation.reads import hooks
from numtensor.compilation.reads.guards import Guard
from numtensor.compilation.reads.watching import Watcher
from numtensor.compilation.tracing import CallTracer
from numtensor.compilation.variant import Untraceable, Variant
from numtensor.core.observers import observed, observing
from numtensor.core.state import state
from numtensor.kernels import BACKENDS
from numtensor.nn.module import Module
from numtensor.operations.random import default_generator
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
        "__dict__", "__weakref__", "_cases", "_check", "_first_steps", "_fullgraph", "_idle", "_lock", "_scheduled",
        "_unsettled", "_unsettled_by", "_warned", "_was_impure",
    )  # fmt: skip

    def __init__(self, func: Callable[..., Any], fullgraph: bool, check: bool = False) -> None:
        load_deferred()
        functools.update_wrapper(self, func, updated=())
        self.func, self._fullgraph, self._check = func, fullgraph, check
        self._cases: tuple[_Case, ...] = ()  # the last one used comes first
        self._idle: list[Guard] = []
        self._scheduled = {"lr"}
        self._unsettled_by = ""  # what the latest trace changed
        self._was_impure = False  # the latest trace
        self._unsettled, self._first_steps, self._warned, self._lock = 0, 0, False, threading.Lock()

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.func, self._fullgraph, self._check)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.level is not None or (observed and state.observers) or state.on_read is not None:
            return self.func(*args, **kwargs)
        modes = state.grad_enabled, dtypes.default, default_generator._is_split
        difference = "the grad mode, the default dtype or the GPU's generator"
        for case in self._cases:
            found = case.guard(self.func, args, kwargs) if case.modes == modes else difference
            if isinstance(found, str) or not (case.variant is None or case.variant.fits(found[0])):
                if case is self._cases[0]:
                    difference = found if isinstance(found, str) else "how its inputs share memory or history"
                continue
            if case is not self._cases[0] or self._idle:
                self._use(case)
            self._first_steps = 0
            if case.variant is None:
                return self.func(*args, **kwargs)
            if self._check or case.variant.may_catch or case.variant.backward_reads_state:
                return self._replay_with_care(case, *found, args, kwargs)
            return case.variant(*found)
        if len(self._idle) >= MAX_IDLE_TRACES:
            self._fall_back(f"{difference} keeps changing; pass what changes as a tensor")
        elif self._first_steps >= MAX_FIRST_STEPS:
            self._fall_back("each call brings a new optimiser")
        elif self._unsettled >= MAX_UNSETTLED_CALLS:
            self._fall_back(self._unsettled_by)
        elif obstacle := hooks.obstacle():
            self._fall_back(obstacle)
        else:
            self._scheduled |= {key for key in ("betas", "momentum") if repr(key) in difference}  # as OneCycleLR does
            return self._trace(modes, args, kwargs)
        return self.func(*args, **kwargs)

    @property
    def _name(self) -> str:
        return getattr(self.func, "__name__", type(self.func).__name__)

    def _replay_with_care(self, case: _Case, tensors: Any, numbers: Any, args: Any, kwargs: Any) -> Any:
        variant, eager = case.variant, functools.partial(self.func, *args, **kwargs)
        assert variant is not None
        if self._check:
            return checked(self._name, variant, tensors, numbers, eager)

        def is_unchanged() -> bool:
            return not isinstance(case.guard(self.func, args, kwargs), str)

        places = [(stream, stream.place()) for stream in variant.advances]
        try:
            return variant(tensors, numbers, is_unchanged if variant.backward_reads_state else None)
        except Exception:
            if not variant.may_catch:
                raise
        for stream, place in places:  # nothing has been written, so the function can start again and meet the error
            stream.restart(*place)
        return eager()

    def _use(self, case: _Case) -> None:
        with self._lock:
            self._cases = (case, *[each for each in self._cases if each is not case])[:MAX_VARIANTS]
            self._idle = [guard for guard in self._idle if guard is not case.guard]

    def _fall_back(self, reason: str) -> None:
        name = self._name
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

        watcher = Watcher(self.func, args, kwargs)
        tracer, snapshot, variant = CallTracer(watcher, refuse, frozenset(self._scheduled)), watcher.snapshot, None
        try:
            with observing(tracer):
                results = watcher.run(functools.partial(self.func, *args, **kwargs))
        except KeyboardInterrupt:  # in followed code it can strike at any instruction, even just before an `__exit__`
            state.grad_enabled = modes[0]
            raise
        if "cuda" in BACKENDS:
            BACKENDS["cuda"].faults.raise_pending()  # or the result of a bad index could become a constant
        changes = list(snapshot.changes())
        states = {id(seen.value.state) for seen in snapshot.seen.values() if issubclass(type(seen.value), Optimizer)}
        changed = next((change.path for change in changes if id(change.owner) not in states), None)
        self._unsettled = self._unsettled + 1 if changed else 0
        self._first_steps += bool(changes)
        # A call that sets up state is not replayed anyway, so it may do anything, such as load weights from a file.
        is_setting_up = any(not change.is_a_tally() for change in changes if id(change.owner) not in states)
        if watcher.reason is not None and (self._was_impure or not is_setting_up):
            reasons.append(watcher.reason)
        self._was_impure = watcher.reason is not None
        if modes[:2] != (state.grad_enabled, dtypes.default):
            reasons.append("it leaves the grad mode or the default dtype changed")
        try:
            variant = None if reasons or changes else Variant(tracer, results, fuses_sums=not self._check)
        except Untraceable as error:
            reasons.append(str(error))
        if self._unsettled >= MAX_UNSETTLED_CALLS:
            reasons.append(f"each call changes {changed}; do that outside, or keep it in a tensor and write in place")
            self._unsettled_by = reasons[0]
        watcher.finish()
        if reasons:
            self._fall_back(reasons[0])
            self._use(_Case(modes, guard := Guard(snapshot), None, f"# runs eagerly, because {reasons[0]}"))
            self._idle.append(guard)
        elif variant is not None:
            guard = Guard(snapshot, variant.outside, list(tracer.grads_read), variant.numbers, tracer.inputs_written())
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
        compiled = self._compiled
        return functools.partial(compile, fullgraph=compiled._fullgraph, check=compiled._check), (compiled.func,)

    members = {"__slots__": ("_compiled",), "__call__": call, "__reduce_ex__": reduce, "__module__": __name__}
    members["_orig_mod"] = property(lambda self: self._compiled.func)
    members["explain"] = lambda self: self._compiled.explain()
    return type(kind.__name__, (kind,), members)


def compile(
    model: Callable[..., Any] | None = None, *, fullgraph: bool = False, dynamic: bool | None = None,
    backend: Any = None, mode: str | None = None, options: Any = None, disable: bool = False,
    check: bool | None = None,
) -> Any:  # fmt: skip
    """A function or Module with the results and effects of `model`, which replays fused kernels with no Python between.

    A call is traced again when anything that it read has changed. What cannot be replayed, such as an `if` on a
    tensor's value, runs eagerly with one warning, or raises with `fullgraph`. `explain()` on the result shows the graph
    and the kernels. With `check`, or NUMTENSOR_CHECK_COMPILED=1, each replay is compared with eager code.
    `dynamic`, `backend`, `mode` and `options` are PyTorch's, and change nothing here.

    >>> import numtensor as torch
    >>> @torch.compile
    ... def slope(x):
    ...     x = x.detach().requires_grad_()
    ...     return torch.autograd.grad((x * x + x).sum(), x)[0]
    >>> slope(torch.ones(2)), slope(torch.zeros(2))
    (tensor([3., 3.]), tensor([1., 1.]))
    """
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, disable=disable, check=check)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a Module, got {type(model).__name__}")
    if disable:
        return model
    if check is None:
        check = os.environ.get("NUMTENSOR_CHECK_COMPILED", "") not in ("", "0")
    if not isinstance(model, Module):
        return Compiled(model, fullgraph, check)
    model = getattr(model, "_orig_mod", model)
    wrapper: Any = object.__new__(_compiled_class(type(model)))  # type: ignore[arg-type]
    object.__setattr__(wrapper, "__dict__", vars(model))
    object.__setattr__(wrapper, "_compiled", Compiled(model, fullgraph, check))
    return wrapper
