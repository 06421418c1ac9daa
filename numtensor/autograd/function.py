"""autograd.Function: an op whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

from numtensor.autograd.context import ForwardRun, FunctionCtx, Slot, alike, emptied, filled, slots
from numtensor.autograd.custom import STALE, Rule, Tensors, attach
from numtensor.autograd.opaque import LinearMap, Opaque, apply_linear, detached, over_samples, transparently, transposed
from numtensor.base import dtypes, pytree
from numtensor.base.layout import contiguous
from numtensor.base.namespaces import publish
from numtensor.core.dispatch import current
from numtensor.core.observers import F
from numtensor.core.overriding.classes import copy_class
from numtensor.core.overriding.diverting import DIVERSIONS
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.mutation import write
from numtensor.operations.random import default_generator
from numtensor.primitives.copies import cast, clone, full
from numtensor.primitives.random import replaying
from numtensor.primitives.reductions import sum_to
from numtensor.primitives.views import detach

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


def once_differentiable(backward: F, /) -> F:
    """Marks a `backward` as not differentiable. It runs with grad mode off, and a second derivative raises."""

    @functools.wraps(backward)
    def once(*args: Any) -> Any:
        with switched(grad_enabled=False):
            return backward(*args)

    vars(once)["is_once_differentiable"] = True
    return once  # type: ignore[return-value]


class Function:
    """The base class for an op with a custom derivative.

    Define a static `forward`, and a static `backward`, `jvp` or both; then call `apply`. `forward` takes a `ctx` first,
    unless there is a static `setup_context(ctx, inputs, output)`. The op works under every transform, to any order.
    Under `vmap`, a `forward` that uses NumPy runs once for each sample.

    >>> import numtensor as torch
    >>> class Cube(torch.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return torch.from_numpy(x.numpy() ** 3)
    ...
    ...     @staticmethod
    ...     def backward(ctx, g):
    ...         return 3 * ctx.saved_tensors[0] ** 2 * g
    >>> torch.vmap(torch.func.hessian(Cube.apply))(torch.tensor([[1.0], [2.0]])).flatten()
    tensor([ 6., 12.])
    """

    forward: ClassVar[Any] = None
    setup_context: ClassVar[Any] = None
    backward: ClassVar[Any] = None
    vjp: ClassVar[Any] = None  # another name for `backward`
    jvp: ClassVar[Any] = None
    _ties_aliases: ClassVar[bool] = False  # the caller sees to results that share an input's memory, so none is copied

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"a Function is not instantiated; call {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record the call for the derivatives."""
        if cls.forward is None:
            raise NotImplementedError(f"{cls.__name__}: define a static method `forward`")
        if kwargs or cls.setup_context is not None:
            skipped = [None] * (cls.setup_context is None)
            bound = inspect.signature(cls.forward).bind(*skipped, *args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(
                    f"{cls.__name__}: `forward` can have no keyword-only parameter, as {list(bound.kwargs)}"
                )
            args = bound.args[len(skipped) :]
        return _Call(cls).forward(args)


class _Call(Rule):
    """One use of a Function. It keeps no tensor that a transform could have wrapped."""

    def __init__(self, function: type[Function]) -> None:
        self.function = function
        self.name = function.__name__
        self.pull_back = function.backward or function.vjp
        self.is_once = hasattr(self.pull_back, "is_once_differentiable")
        self.runs: list[ForwardRun] = []  # several, if `forward` ran for each sample and left different things in ctx
        self.draws = [(stream, stream.place()) for stream in default_generator._streams()]
        self.autocast = state.autocast
        self.overriding = state.overriding
        self.in_transform = state.level is not None
        # Otherwise the rule may later run on other tensors, so ctx must hold none by reference.
        self.is_eager = not (self.in_transform or any(observer.traces for observer in state.observers))

    def _run(self, inputs: Tensors, originals: Sequence[Any] | None = None) -> ForwardRun:
        return ForwardRun(self.function, self.arguments, inputs, self.needs, originals)

    def _run_for_one_sample(self, inputs: Tensors) -> Tensors:
        run = self._run(inputs)
        run.reads_values = True
        outputs = {place: run.tensors.pop(place) for place in slots(run.results)}
        number = full(contiguous((), dtypes.int64, "cpu"), len(self.runs))
        self.runs.append(run)
        if not alike(run.results, self.runs[0].results) or run.layouts.keys() != self.runs[0].layouts.keys():
            raise RuntimeError(f"{self.name}: under vmap, the results that are no tensors must be equal in all samples")
        return outputs | {len(run.layouts): number}

    def _compute(self, inputs: Tensors, args: Sequence[Any]) -> Tensors:
        """The tensors that `forward` makes, without derivatives."""
        try:
            with switched(grad_enabled=False, on_read=None):
                run = transparently(self._run, detached(inputs)) if self.in_transform else self._run(inputs, args)
            if not self.is_eager:
                run.live = {}
            if any(x._level is not None for x in run.hidden):  # the transforms cannot unwrap it there
                raise Opaque
        except Opaque:
            for stream, place in self.draws:
                stream.restart(*place)
            made = over_samples(self._run_for_one_sample, detached(inputs))
            first = self.runs[0]
            if all(not run.tensors and alike(run.fields, first.fields) for run in self.runs[1:]):
                del self.runs[1:], made[len(first.layouts)]
            self.saves = {place for run in self.runs for place in run.saves if place < len(run.layouts)}
            self.saves |= {len(first.layouts)} & made.keys()
            return made
        made = run.tensors
        run.tensors = {}
        self.runs = [run]
        self.saves = run.saves
        return made

    def forward(self, args: Sequence[Any]) -> Any:
        given: list[Tensor] = []
        self.arguments = emptied(args, given)
        inputs = dict(enumerate(given))
        self.needs = tuple(any(has_derivatives(given[place], True) for place in slots(arg)) for arg in self.arguments)
        made = self._compute(inputs, args)
        run = self.runs[0]
        self.inputs = len(given)
        self.outputs = run.outputs
        self.has_inner_graph = any(current(made[place])._node for place in run.intermediates & made.keys())
        self.has_opaque_ctx = self._is_ctx_opaque(made)
        if self.has_opaque_ctx or run.intermediates or self.is_once:
            self.holds = list(inputs)
        # Memory that a result shared with an input or another result would have two histories.
        storages = {id(x._storage) for x in given}
        returned = dict(made)
        for place in slots(run.results):
            value = detach(made[place])
            is_shared = id(value._storage) in storages and not self.function._ties_aliases
            made[place] = clone(value) if is_shared else value
            storages.add(id(value._storage))
        made.update(zip(self.outputs, attach(self, *given, *made.values())))
        for place in self.outputs if DIVERSIONS else ():
            copy_class(returned[place], made[place])
        for observer in state.observers:
            for place in self.outputs:
                observer.attached(self.name, given, made[place])
        for output, place in run.dirty.items():
            write(self.name, given[place], made[output])
            made[output] = given[place]
        results = filled(run.results, made)
        return results[0] if run.kind is None else getattr(run.kind, "_make", tuple)(results)

    def _is_ctx_opaque(self, made: Tensors) -> bool:
        """Whether ctx may hold something that depends on the inputs in a way that `_context` cannot rebuild.

        A derivative of the user's `backward` by the inputs would then lack a term, so it raises instead.
        """
        run = self.runs[0]
        differs_by_sample = len(self.runs) > 1
        hides_intermediate = any(x._node is None and x._layout.dtype.has_gradients for x in run.hidden)
        shares_result = any(place in made for name in run.live for place in slots(run.fields[name]))
        cannot_run_again = bool(run.intermediates and run.dirty)
        may_keep_read_values = run.reads_values and bool(run.intermediates or run.keeps_objects)
        return differs_by_sample or hides_intermediate or shares_result or cannot_run_again or may_keep_read_values

    def _context(self, values: Tensors) -> FunctionCtx:
        """Saved intermediates have no history, so `forward` runs again where that history is needed."""
        run = self.runs[int(values[len(self.runs[0].layouts)]) if len(self.runs) > 1 else 0]
        inputs = {place: values[place] for place in self.holds}
        if run.intermediates and not self.has_opaque_ctx:
            lost_graph = self.has_inner_graph and (self.in_transform or state.level is not None)
            if lost_graph or any(map(has_derivatives, inputs.values())):
                if STALE in values:
                    raise RuntimeError(
                        f"{self.name}: an input has been modified by an inplace operation, and the derivative of an "
                        "intermediate in ctx needs it. Change a clone() of it."
                    )
                with replaying(*self.draws), switched(autocast=self.autocast, overriding=self.overriding):
                    again = self._run(inputs).tensors
                values = values | {place: again[place] for place in run.intermediates}
        return run.context(values | run.tensors)

    def _call(self, which: str, rule: Callable[..., Any], ctx: FunctionCtx, given: Tensors) -> Tensors:
        """Call the user's `backward` or `jvp`, and check what it returns."""
        run = self.runs[0]
        takes, gives = (run.results, self.arguments) if which == "backward" else (self.arguments, run.results)
        if ctx._materializes:
            given = {place: full(run.layouts[place].dense(), 0) for place in slots(takes) if place not in given} | given
        returned = rule(ctx, *[each if slots(tree) else None for tree, each in zip(takes, filled(takes, given))])
        returned = returned if isinstance(returned, tuple) else (returned,)
        if len(returned) < len(gives) or any(each is not None for each in returned[len(gives) :]):
            raise RuntimeError(
                f"{self.name}.{which} returned an incorrect number of gradients (expected {len(gives)}, got "
                f"{len(returned)}); return None for each argument that has none"
            )
        found = {}
        for index, (tree, result) in enumerate(zip(gives, returned)):
            for slot, value in zip(pytree.leaves(tree), pytree.spread(result, tree) or [result]):
                if value is None:
                    continue
                if type(slot) is not Slot or not isinstance(value, Tensor):
                    error = TypeError if type(slot) is Slot else RuntimeError
                    raise error(f"{self.name}.{which}: result {index} must be None, or a tensor for a tensor")
                layout, shape = run.layouts[slot.place], value._layout.shape
                if len(shape) < layout.ndim or any(a not in (1, b) for a, b in zip(layout.shape[::-1], shape[::-1])):
                    raise RuntimeError(
                        f"{self.name}.{which} returned an invalid gradient at index {index}: got shape {list(shape)} "
                        f"for a tensor of shape {list(layout.shape)}"
                    )
                if layout.dtype.has_gradients:
                    found[slot.place] = cast(sum_to(value, layout.shape), layout.dtype)
        return found

    def _user_backward(self, wanted: Collection[int]) -> LinearMap:
        def linear(values: Tensors, grads: Tensors) -> Tensors:
            ctx = self._context(values)
            ctx.needs_input_grad = tuple(any(place in wanted for place in slots(arg)) for arg in self.arguments)
            before = dict(vars(ctx))
            found = self._call("backward", self.pull_back, ctx, grads)
            if self.is_eager and state.level is None:
                self.runs[0].live |= {name: x for name, x in vars(ctx).items() if before.get(name, ctx) is not x}
            return {place: grad for place, grad in found.items() if place in wanted}

        return linear

    def _user_jvp(self, values: Tensors, tangents: Tensors) -> Tensors:
        if self.function.jvp is None:
            raise NotImplementedError(f"{self.name} has no derivative; define a static method `backward` or `jvp`")
        ctx = self._context(values)
        ctx.saved_tensors = ctx.saved_tensors if ctx._saved_for_forward is None else ctx._saved_for_forward
        found = self._call("jvp", self.function.jvp, ctx, tangents)
        return {place: tangent for place, tangent in found.items() if place in self.outputs}

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        if self.pull_back is None:
            linear = transposed(self.name, self._user_jvp, {place: self.runs[0].layouts[place] for place in wanted})
        else:
            linear = self._user_backward(wanted)
        opaque_values = self.has_opaque_ctx or self.is_once
        # The user's code may write to its gradients, which other nodes share.
        return apply_linear(self.name, linear, values, {place: clone(g) for place, g in grads.items()}, opaque_values)

    def jvp(self, values: Tensors, tangents: Tensors) -> Tensors:
        if self.function.jvp is not None or self.pull_back is None:
            tangents = {place: clone(tangent) for place, tangent in tangents.items()}
            return apply_linear(self.name, self._user_jvp, values, tangents, self.has_opaque_ctx)
        layouts = {place: self.runs[0].layouts[place] for place in self.outputs}
        linear = transposed(self.name, self._user_backward(tangents.keys()), layouts)
        opaque_values = self.has_opaque_ctx or self.is_once
        return apply_linear(self.name, linear, values, tangents, opaque_values)


publish(__name__)
