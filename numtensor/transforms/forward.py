"""Forward mode: a level whose tensors carry tangents."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base import pytree
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, current
from numtensor.core.level import ForwardRule, Level, Tensors
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.masks import rules
from numtensor.history.masks.masked import Masked, cleaned
from numtensor.primitives.copies import cast, clone, full
from numtensor.primitives.views import expand
from numtensor.primitives.writes import OVERWRITE
from numtensor.transforms.running import matching_leaves, run_at, split_aux, tensor_leaves, unwrap_results


def fitted(tangent: Any, layout: Layout) -> Any:
    """A tangent, which may be `Masked`, in the shape and dtype of its tensor."""
    if type(tangent) is Masked:
        return Masked(fitted(tangent.value, layout), tangent.mask, True)
    return expand(cast(tangent, layout.dtype), layout.shape)


class TangentLevel(Level):
    """A tensor's `_tangent` is a tensor one level down, a clean `Masked` one, or None for zero."""

    def enter(self, source: Tensor, tangent: Tensor | Masked) -> Tensor:
        tensor = self.stand_in(source)
        tensor._tangent = fitted(tangent if isinstance(tangent, Masked) else current(tangent), source._layout)
        return tensor

    def masked_tangents(self, values: Values) -> list[Any]:
        return [each._tangent if isinstance(each, Tensor) and each._level is self else None for each in values]

    def tangents(self, values: Values) -> list[Tensor | None]:
        return list(map(cleaned, self.masked_tangents(values)))

    def carries_tangents(self) -> bool:
        return True

    def process(self, plan: Plan, args: Values) -> Tensor:
        primitive, layout, inner = plan.primitive, plan.layout, self.unwrap(args)
        out = self.wrap(apply(primitive, *inner, params=plan.params), layout)
        if primitive.differentiable and layout.dtype.has_gradients and self.carries_tangents():
            tangents = self.masked_tangents(args)
            if any([tangent is not None for tangent in tangents]):
                tangent = rules.push_forward(plan, tangents, inner, out._inner)
                out._tangent = None if tangent is None else fitted(tangent, layout)
        return out

    def carry_through(self, rule: ForwardRule, inputs: Values, reads: Tensors, results: Tensors) -> None:
        found = self.tangents(inputs) if self.carries_tangents() else ()
        if tangents := {place: tangent for place, tangent in enumerate(found) if tangent is not None}:
            for place, tangent in rule(dict(zip(reads, self.unwrap(list(reads.values())))), tangents).items():
                results[place]._tangent = cast(tangent, results[place]._layout.dtype)

    def binds(self, tensor: Tensor) -> bool:
        return tensor._tangent is not None


class RecordedTangentLevel(TangentLevel):
    """Tangents flow only where a tape records, so `no_grad` makes constants as it does in reverse mode."""

    def carries_tangents(self) -> bool:
        return state.grad_enabled

    def process(self, plan: Plan, args: Values) -> Tensor:
        out = super().process(plan, args)
        if plan.primitive is OVERWRITE:
            out._tangent = self.masked_tangents(args)[0]
        return out


def push_forward(
    level: TangentLevel, func: Callable[..., Any], primals: tuple[Any, ...], tangents: Values, has_aux: bool,
    strict: bool,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """The output, its tangents and any aux, given a tangent for each leaf of `primals`."""
    op = level.name
    sources = tensor_leaves(op, "differentiated inputs", primals, floats=True)
    inputs = [level.enter(current(x), tangent) for x, tangent in zip(sources, tangents)]
    output, aux = split_aux(op, run_at(level, func, pytree.rebuild(primals, inputs), {}), has_aux)
    outputs, found = tensor_leaves(op, "the function's results", output), []
    seen = {id(cleaned(tangent)._storage) for tangent in tangents}
    for y, tangent in zip(outputs, level.tangents(outputs)):
        if tangent is None:
            if strict:
                raise RuntimeError(f"{op}: a result does not depend on the inputs, which strict=True forbids")
            tangent = full(y._layout.dense(), 0)
        elif id(tangent._storage) in seen or not tangent._layout.is_dense:  # rules pass tangents on unchanged
            tangent = clone(tangent)
        seen.add(id(tangent._storage))
        found.append(tangent)
    return unwrap_results(level, output), pytree.rebuild(output, found), unwrap_results(level, aux)


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: `func(*primals)` and its derivative along `tangents`. With `has_aux`, the aux comes third.

    >>> import numtensor as torch
    >>> torch.func.jvp(lambda x: x * x, (torch.tensor(3.0),), (torch.tensor(1.0),))
    (tensor(9.), tensor(6.))
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple of arguments, not a {type(primals).__name__}; write (x,)")
    tensor_leaves("jvp", "differentiated inputs", primals, floats=True)
    directions = matching_leaves("jvp", "tangents", tangents, "the primals", primals)
    results = push_forward(TangentLevel("jvp"), func, primals, directions, has_aux, strict)
    return results if has_aux else results[:2]
