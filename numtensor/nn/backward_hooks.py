"""Runs a module's backward hooks, from nodes that it puts on the module's inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numtensor.autograd.function import Function
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import write
from numtensor.history.taps import as_tap, takes_recorded_writes
from numtensor.primitives.copies import clone

if TYPE_CHECKING:
    from numtensor.nn.hooks import Hook
    from numtensor.nn.module import Module

Gradients = tuple[Tensor | None, ...]


class _Tap(Function):
    """The identity on several tensors, whose gradients go through a callback together."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Gradients], Gradients], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        return None, *ctx.callback(grads)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Gradients:
        return tangents


class _TapInPlace(_Tap):
    """Its results have the memory of its operands, as in PyTorch, where libraries match them by `data_ptr()`."""

    _ties_aliases = True


def _taps_of(tensors: list[Tensor], callback: Callable[[Gradients], Gradients]) -> tuple[Tensor, ...]:
    """Inside a transform or a trace, which have no addresses to show, these are copies."""
    if state.level is not None or any(observer.traces for observer in state.observers):
        return tuple(_Tap.apply(callback, *tensors))
    sources = [x if takes_recorded_writes(x) else clone(x) for x in tensors]
    taps = tuple(_TapInPlace.apply(callback, *sources))
    for tap, source in zip(taps, sources):
        as_tap(tap, source)
    return taps


def _tapped(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`callback` gets a gradient or None for each of `values`. If none needs one, they come back themselves."""
    places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad and state.grad_enabled]
    count = len(values)

    def spread(grads: Gradients) -> Gradients:
        changed = callback(tuple(map(dict(zip(places, grads)).get, range(count))))
        return tuple(changed[place] for place in places)

    if not places:
        return values
    tapped = dict(zip(places, _taps_of([values[place] for place in places], spread)))
    return tuple(tapped.get(place, value) for place, value in enumerate(values))


class BackwardHooks:
    """Runs a module's backward hooks for one call of it."""

    def __init__(self, module: Module, before: list[Hook], after: list[Hook]) -> None:
        self.module = module
        self.grad_output: Gradients | None = None
        self.before, self.after = before, after

    def _through(self, hooks: list[Hook], grads: Gradients, *rest: Any) -> Gradients:
        for hook in hooks:
            result = hook.function(self.module, grads, *rest)
            if result is not None and (not isinstance(result, tuple) or len(result) != len(grads)):
                raise RuntimeError(f"a backward hook returns None or a tuple of {len(grads)} gradients")
            grads = grads if result is None else result
        return grads

    def _at_inputs(self, grads: Gradients) -> Gradients:
        # A pass through the graph of a gradient can reach the inputs without coming by the outputs.
        grad_output, self.grad_output = self.grad_output, None
        return grads if grad_output is None else self._through(self.after, grads, grad_output)

    def _at_outputs(self, grads: Gradients) -> Gradients:
        grads = self._through(self.before, grads)
        if self.reaches_inputs:
            self.grad_output = grads
        else:
            self._through(self.after, (None,) * self.inputs, grads)
        return grads

    def entering(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tapped(args, self._at_inputs) if self.after else args
        self.inputs, self.reaches_inputs = len(args), tapped is not args
        pairs = [(x, tap) for x, tap in zip(args, tapped) if tap is not x]
        self.copies = [(x, tap, tap._storage.version) for x, tap in pairs if tap._storage is not x._storage]
        return tapped

    def _write_back(self) -> None:
        """The caller's tensors get what an in-place module wrote to their copies, if they can take it."""
        copies, self.copies = self.copies, []
        for x, copy, version in copies:
            if copy._storage.version != version and (x._level is not None or takes_recorded_writes(x)):
                write(type(self.module).__name__, x, copy)

    def leaving(self, output: Any) -> Any:
        self._write_back()
        if isinstance(output, tuple):
            return getattr(output, "_make", tuple)(_tapped(output, self._at_outputs))
        if not isinstance(output, Tensor):
            raise TypeError(f"backward hooks need a module that returns tensors, not a {type(output).__name__}")
        return _tapped((output,), self._at_outputs)[0]
