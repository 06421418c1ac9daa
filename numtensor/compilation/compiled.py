"""`compile`, and the choice on each call between a replay, a new trace and the eager function.

A compiled function keeps *cases*. Each is what one trace found: a guard, and either a variant to replay or the reason
to run eagerly. `Compiled.__call__` takes the first of these that applies:

1. Inside a transform or a user's `Function.forward`, or under any observer, such as another trace, the function runs
   eagerly, without a word.
2. A case suits the call: its modes are the same, its guard passes, and the inputs alias as they did. Its variant is
   replayed, or the function runs eagerly if it has none. A replay that finds other gradients to be None than its
   trace did is undone, and the case for those is tried.
3. Tracing has stopped paying, by one of the limits below (`_reason_not_to_trace`). The function runs eagerly.
4. The function runs eagerly and is traced (`_trace`). That ends in one of three ways:
   - It did something that no replay can repeat: an eager case is kept.
   - It changed Python's state, as a first call often does: nothing is kept, so the next call is traced too.
   - Otherwise a case with a variant is kept.

The first time that 3 applies or an eager case is made, there is a warning. With `fullgraph` each raises.
"""

from __future__ import annotations

import functools
import os
import threading
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from numtensor.autograd.outcomes import OtherGradientsError
from numtensor.base import dtypes
from numtensor.base.interrupts import QuietWeakSet
from numtensor.compilation.building import build_variant
from numtensor.compilation.checking import checked
from numtensor.compilation.reads import hooks
from numtensor.compilation.reads.changes import Change, changes_since, lazy_states
from numtensor.compilation.reads.guards import Guard, Mismatch
from numtensor.compilation.reads.watching import Watcher
from numtensor.compilation.tracing import CallTracer, Untraceable
from numtensor.compilation.traits import GLOBAL_HOOKS, WRAPPED, traits_of
from numtensor.compilation.variant import Variant
from numtensor.core.observers import observed, observing
from numtensor.core.overriding.protocol import has_mode
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.kernels import BACKENDS
from numtensor.operations.random import default_generator
from numtensor.primitives.indexing import StaleTraceError

MAX_CASES = 16  # cases that are kept; the one that has gone unused for longest makes room
MAX_IDLE_TRACES = 32  # cases that no later call has used, as when a number changes on each call
MAX_UNSETTLED_CALLS = 3  # traces in a row that change Python's state, as a counter does
MAX_STALE_TRACES = 32  # traces that were dropped, since values that they assumed had changed
MAX_OUTCOMES = MAX_CASES  # cases that suit one call but for which gradients are None
MAX_SETUP_TRACES = 256  # traces that change any state, even an object's lazy state, with no case used between

_OTHER_MODES = Mismatch(
    "the grad mode, autocast, the default dtype or device, a global hook, parametrize.cached, or the GPU's generator"
)
_OTHER_ALIASING = Mismatch("how its inputs share memory or history")
_OTHER_GRADIENTS = Mismatch("which gradients are None")
_TOO_MANY_OUTCOMES = (
    "its branches leave too many different sets of gradients at None. If zeros will do, give each parameter a .grad "
    "and clear it by zero_grad(set_to_none=False), or pass materialize_grads=True to autograd.grad"
)
_all_compiled = QuietWeakSet()


class _Case(NamedTuple):
    modes: Hashable  # the global switches that ops depend on, which no guard sees since numtensor itself reads them
    guard: Guard
    variant: Variant | None  # None to run eagerly
    reason: str = ""  # for that


class _Miss(NamedTuple):
    """A replay that was undone, since other gradients are None than in its trace."""

    variant: Variant
    error: OtherGradientsError

    def rules_out(self, other: Variant | None) -> bool:
        return other is not None and not self.error.leads_to(self.variant.outcomes, other.outcomes)


class _TraceHistory:
    """What the traces of one function have shown so far."""

    def __init__(self) -> None:
        self.idle: list[Guard] = []  # of the cases that no later call has used, also those that were evicted
        self.is_first = True  # whether no call has been traced yet
        self.unsettled_calls = 0
        self.unsettled_reason = ""
        self.setup_traces = 0
        self.stale_traces = 0
        self.set_up_last = "object"  # the noun for what last filled its lazy state, such as "optimiser"
        self.was_impure = False  # the latest trace
        self.changed_settings: set[str] = set()  # the keys of those that have caused a trace, and are now inputs


class Compiled:
    """What `compile` makes of a function."""

    __slots__ = ("__dict__", "__weakref__", "_cases", "_check", "_fullgraph", "_history", "_lock", "_warned")

    def __init__(self, func: Callable[..., Any], fullgraph: bool, check: bool = False) -> None:
        functools.update_wrapper(self, func, updated=())
        self.func = func
        self._fullgraph = fullgraph
        self._check = check
        self._cases: tuple[_Case, ...] = ()  # the last one used comes first
        self._history = _TraceHistory()
        self._warned = False
        self._lock = threading.Lock()
        _all_compiled.add(self)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.func, self._fullgraph, self._check)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.level is not None or (observed and state.observers) or state.on_read is not None:
            return self.func(*args, **kwargs)

        modes: tuple[Hashable, ...] = (
            state.grad_enabled, state.autocast, dtypes.default, state.default_device, default_generator._is_split,
            state.overriding, state.parametrization_cache is None,
        )  # fmt: skip
        if GLOBAL_HOOKS:
            modes += (frozenset(GLOBAL_HOOKS.values()),)
        mismatch = None  # with the case that was used last
        misses: tuple[_Miss, ...] = ()
        for case in self._cases:
            if misses and any(miss.rules_out(case.variant) for miss in misses):
                continue
            found = case.guard(self.func, args, kwargs) if case.modes == modes else _OTHER_MODES
            if isinstance(found, Mismatch):
                mismatch = mismatch or found
                continue
            tensors, numbers = found
            variant = case.variant
            if variant is not None and not variant.aliasing.fits(tensors):
                mismatch = mismatch or _OTHER_ALIASING
                continue
            if variant is not None and (self._check or variant.may_catch or variant.backward_runs_users_code):
                results = self._replay_with_care(case.guard, variant, tensors, numbers, args, kwargs)
                if type(results) is not _Miss:
                    self._note_use(case)
                    return results
                mismatch = _OTHER_GRADIENTS
                misses += (results,)
                continue
            if mismatch or self._history.idle or self._history.setup_traces:
                self._note_use(case)
            return self.func(*args, **kwargs) if variant is None else variant(tensors, numbers)

        if misses and len(suiting := self._cases_with_outcomes(modes, args, kwargs)) >= MAX_OUTCOMES:
            self._fall_back(_TOO_MANY_OUTCOMES)
            self._add(suiting[0]._replace(variant=None, reason=_TOO_MANY_OUTCOMES))
            return self.func(*args, **kwargs)
        mismatch = mismatch or _OTHER_MODES
        if reason := self._reason_not_to_trace(mismatch):
            self._fall_back(reason)
            return self.func(*args, **kwargs)
        if mismatch.setting_key is not None:
            self._history.changed_settings.add(mismatch.setting_key)
        return self._trace(modes, args, kwargs)

    def _cases_with_outcomes(self, modes: Hashable, args: Any, kwargs: Any) -> list[_Case]:
        """Those whose guards pass, and one for each set of outcomes, since threads may have traced it at once."""
        found = {}
        for case in self._cases:
            outcomes = case.variant.outcomes if case.variant and case.modes == modes else []
            if outcomes and not isinstance(case.guard(self.func, args, kwargs), Mismatch):
                found[tuple(outcomes)] = case
        return list(found.values())

    def _reason_not_to_trace(self, mismatch: Mismatch) -> str | None:
        history = self._history
        if has_mode():
            return "a TorchFunctionMode is running, which must hear of each op"
        if len(history.idle) >= MAX_IDLE_TRACES and mismatch is _OTHER_GRADIENTS:
            return _TOO_MANY_OUTCOMES
        if len(history.idle) >= MAX_IDLE_TRACES:
            return f"{mismatch.name} keeps changing; pass what changes as a tensor"
        if history.stale_traces >= MAX_STALE_TRACES:
            return "the rank behind a determinant, or the indices, masks or zeros behind a sparse pattern keep changing"
        if history.setup_traces >= MAX_SETUP_TRACES:
            return f"each call brings a new {history.set_up_last}"
        if history.unsettled_calls >= MAX_UNSETTLED_CALLS:
            return history.unsettled_reason
        return hooks.obstacle()

    def _trace(self, modes: Hashable, args: Any, kwargs: Any) -> Any:
        """Runs the function, and keeps a case if the call was one that could come again."""
        history = self._history
        grad_mode = state.grad_enabled
        autocast = state.autocast
        default_dtype = dtypes.default
        default_device = state.default_device
        reasons: list[str] = []  # against a replay; the first is the one that is told

        def refuse(reason: str) -> None:
            reasons.append(reason)
            if self._fullgraph:
                self._fall_back(reason)

        watcher = Watcher(self.func, args, kwargs)
        tracer = CallTracer(watcher, refuse, frozenset(history.changed_settings), history.is_first)
        history.is_first = False
        try:
            with observing(tracer):
                results = watcher.run(functools.partial(self.func, *args, **kwargs))
        except KeyboardInterrupt:  # in followed code it can strike at any instruction, even just before an `__exit__`
            state.grad_enabled = grad_mode
            state.autocast = autocast
            raise
        if "cuda" in BACKENDS:
            BACKENDS["cuda"].faults.raise_pending()  # or the result of a bad index could become a constant

        changes = list(changes_since(watcher.snapshot))
        unsettling = self._count_changes(changes, lazy_states(watcher.snapshot))
        # A call that sets up state is not replayed anyway, so once it may do anything, such as read a file.
        is_excused = not history.was_impure and any(not change.is_counting() for change in unsettling)
        is_excused |= watcher.has_given_up and len(changes) > len(unsettling)  # a branch has filled lazy state
        history.was_impure = watcher.reason is not None
        if watcher.reason is not None and not is_excused:
            reasons.append(watcher.reason)
        if state.grad_enabled != grad_mode or dtypes.default is not default_dtype:
            reasons.append("it leaves the grad mode or the default dtype changed")
        if state.default_device != default_device:
            reasons.append("it leaves the default device changed")
        if state.level is not None:
            reasons.append("it leaves a dual level open")
        if state.autocast != autocast:
            reasons.append("it leaves autocast changed")
        if history.unsettled_calls >= MAX_UNSETTLED_CALLS and unsettling:
            changed = unsettling[0].name
            reasons.append(f"each call changes {changed}; do that outside, or keep it in a tensor and write in place")
            history.unsettled_reason = reasons[0]

        variant = None
        if not (reasons or changes or tracer.has_stopped):
            try:
                variant = build_variant(tracer, results, fuses_sums=not self._check)
            except Untraceable as error:
                reasons.append(str(error))
        watcher.finish()
        if reasons:
            self._fall_back(reasons[0])
            self._add(_Case(modes, Guard(watcher.snapshot), None, reasons[0]))
        elif variant is not None:
            self._add(_Case(modes, Guard(watcher.snapshot, tracer.replay_needs()), variant))
        return results

    def _count_changes(self, changes: list[Change], lazy_states: dict[int, str]) -> list[Change]:
        """Returns those that must stop if the function is ever to be replayed. Lazy state is filled only once."""
        history = self._history
        unsettling = []
        for change in changes:
            if id(change.owner) in lazy_states:
                history.set_up_last = lazy_states[id(change.owner)]
            else:
                unsettling.append(change)
        history.unsettled_calls = history.unsettled_calls + 1 if unsettling else 0
        history.setup_traces += bool(changes)
        return unsettling

    def _add(self, case: _Case) -> None:
        self._put_first(case)
        self._history.idle.append(case.guard)

    def _note_use(self, case: _Case) -> None:
        self._history.setup_traces = 0
        if any(each is case for each in self._cases):  # unless it has turned out to be stale
            self._put_first(case)

    def _drop_stale(self, guard: Guard) -> None:
        """Its guard passes, but values that its trace relies on have changed. So the next call is traced."""
        with self._lock:
            self._cases = tuple(case for case in self._cases if case.guard is not guard)
            self._history.stale_traces += 1

    def _put_first(self, case: _Case) -> None:
        with self._lock:
            self._cases = (case, *[each for each in self._cases if each is not case])[:MAX_CASES]
            self._history.idle = [guard for guard in self._history.idle if guard is not case.guard]

    def _fall_back(self, reason: str) -> None:
        name = self._name
        if self._fullgraph:
            raise RuntimeError(f"compile: {name} cannot be replayed, which fullgraph=True demands, because {reason}")
        if not self._warned:
            self._warned = True
            warnings.warn(f"compile: {name} runs eagerly, because {reason}", stacklevel=2)

    @property
    def _name(self) -> str:
        return getattr(self.func, "__name__", type(self.func).__name__)

    def _replay_with_care(
        self, guard: Guard, variant: Variant, tensors: list[Tensor], numbers: list[float], args: Any, kwargs: Any
    ) -> Any:
        """For a replay that is checked, that may have to start again, or whose backward pass needs the guard.

        If it returns a `_Miss`, it has changed nothing.
        """
        eager = functools.partial(self.func, *args, **kwargs)
        if self._check:
            try:
                return checked(self._name, variant, tensors, numbers, eager)
            except OtherGradientsError as error:
                return _Miss(variant, error.with_traceback(None))

        autocast = state.autocast

        def is_unchanged() -> bool:
            return state.autocast == autocast and not isinstance(guard(self.func, args, kwargs), Mismatch)

        places = [(stream, stream.place()) for stream in variant.advances]
        miss = None
        try:
            return variant(tensors, numbers, is_unchanged if variant.backward_runs_users_code else None)
        except OtherGradientsError as error:
            miss = _Miss(variant, error.with_traceback(None))  # whose frames would keep the replay's memory
        except StaleTraceError:
            self._drop_stale(guard)
        except Exception as error:
            if not variant.may_catch or getattr(error, "is_from_earlier_op", False):  # which would not come again
                raise
        for stream, place in places:  # its writes are undone, so the function can start again and meet the error
            stream.restart(*place)
        return miss or eager()

    def explain(self) -> str:
        """The traced graph and the kernels of the variant that ran last, or why it runs eagerly."""
        if not self._cases:
            return "# nothing is compiled yet: call it, and once more if the first call set up state"
        case = self._cases[0]
        return f"# runs eagerly, because {case.reason}" if case.variant is None else str(case.variant)


def forget_all_traces() -> None:
    for each in _all_compiled.members():
        with each._lock:
            each._cases = ()
            each._history = _TraceHistory()
            each._warned = False


@functools.cache
def _compiled_class(kind: type) -> type:
    """A subclass whose instances share all attributes with another object, and whose call is compiled."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        compiled = self._compiled
        return functools.partial(compile, fullgraph=compiled._fullgraph, check=compiled._check), (compiled.func,)

    members = {"__slots__": ("_compiled",), "__call__": call, "__reduce_ex__": reduce, "__module__": __name__}
    members[WRAPPED] = property(lambda self: self._compiled.func)
    members["explain"] = lambda self: self._compiled.explain()
    return type(kind.__name__, (kind,), members)


def compile(
    model: Callable[..., Any] | None = None, *, fullgraph: bool = False, dynamic: bool | None = None,
    backend: Any = None, mode: str | None = None, options: Any = None, disable: bool = False,
    check: bool | None = None,
) -> Any:  # fmt: skip
    """Speed up a function or Module by tracing its ops once, and replaying them as fused kernels in later calls.

    The results and side effects are those of `model`. A call is traced again when anything that it read has changed.
    Code that cannot be replayed, such as an `if` on a tensor's value, runs eagerly with one warning, or raises with
    `fullgraph=True`. `explain()` on the result shows the graph and the kernels.

    With `check=True`, or NUMTENSOR_CHECK_COMPILED=1, each replay is compared with eager code. `dynamic`, `backend`,
    `mode` and `options` have no effect.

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
    traits = traits_of(type(model))
    if traits is None or traits.call_target is None:
        return Compiled(model, fullgraph, check)
    model = getattr(model, WRAPPED, model)
    wrapper: Any = object.__new__(_compiled_class(type(model)))  # type: ignore[arg-type]
    object.__setattr__(wrapper, "__dict__", vars(model))
    object.__setattr__(wrapper, "_compiled", Compiled(model, fullgraph, check))
    return wrapper
