"""pad, cat, flip and roll: linear primitives that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.padding import Widths
from numtensor.primitives.rule_helpers import all_batched, or_zeros
from numtensor.primitives.views import dims_in_batch, narrow


class Pad(LinearPrimitive):
    """(x, fill). params: a (before, after) for every dim, and the mode. It pads first, then crops."""

    has_constant_parts = True

    def _make_plan(self, params: tuple[Widths, str], operands: tuple[Any, ...]) -> Plan:
        plan = super()._make_plan(params, operands)
        # What one map drops, its transpose has to fill in.
        plan.drops = (UNPAD if self is PAD else PAD).fills(params)
        return plan

    def fills(self, params: tuple[Widths, str]) -> bool:
        widths, mode = params
        return mode == "constant" and any(max(pair) > 0 for pair in widths)

    def takes_halves(self, params: tuple[Widths, str]) -> bool:
        """The transpose of any other mode adds."""
        return self is PAD or params[1] == "constant"

    def layout(self, operands: Values, params: tuple[Widths, str]) -> Layout:
        x = operands[0]
        widths, mode = params
        for dim, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
            if size + before + after < 0:
                raise RuntimeError(
                    f"pad: widths ({before}, {after}) crop more than the {size} elements of dim {dim} "
                    f"of shape {list(x.shape)}"
                )
            if not size and before + after and mode != "constant":
                raise RuntimeError(
                    f"pad: mode {mode!r} has nothing to repeat in the empty dim {dim} of shape {list(x.shape)}; "
                    "use mode 'constant'"
                )
        return x.resized(size + before + after for size, (before, after) in zip(x.shape, widths))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Widths, str]) -> Run:
        if self is UNPAD and out.dtype.is_half:  # it only crops, for which `pad` needs no arithmetic
            opposite = tuple((-before, -after) for before, after in params[0])
            return backend.pad.pad(out, operands[0], opposite, "constant")
        plan = backend.pad.pad if self is PAD else backend.pad.unpad
        return plan(out, operands[0], *params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return apply2(UNPAD if self is PAD else PAD, g, 0, plan.params), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply2(self, tangents[0], 0, plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        widths, mode = plan.params
        return apply2(self, args[0], args[1], (((0, 0), *widths), mode))


class Unpad(Pad):
    """(x, 0). The transpose of pad, which folds the borders back in."""

    def fills(self, params: tuple[Widths, str]) -> bool:
        return any(min(pair) < 0 for pair in params[0])

    def layout(self, operands: Values, params: tuple[Widths, str]) -> Layout:
        x = operands[0]
        return x.resized(size - before - after for size, (before, after) in zip(x.shape, params[0], strict=True))


class Cat(LinearPrimitive):
    """Parts of one dtype and rank. params: the dim."""

    has_constant_parts = True

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: int) -> Layout:
        first = operands[0]
        dim = params
        for index, part in enumerate(operands):
            if part is not first and (
                (part.ndim, part.dtype) != (first.ndim, first.dtype)
                or part.shape[:dim] != first.shape[:dim]
                or part.shape[dim + 1 :] != first.shape[dim + 1 :]
            ):
                raise RuntimeError(
                    f"cat: sizes must match except in dim {dim}, but tensor 0 has shape {list(first.shape)} "
                    f"and tensor {index} has shape {list(part.shape)}"
                )
        return first.resized((*first.shape[:dim], sum(part.shape[dim] for part in operands), *first.shape[dim + 1 :]))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.copy.cat(out, operands, params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        dim = plan.params
        start = 0
        grads = []
        for part, want in zip(plan.operands, wanted):
            grads.append(want and narrow(g, dim, start, part.shape[dim]))
            start += part.shape[dim]
        return grads

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return cat(or_zeros(tangents, args), plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return cat(all_batched(args, batched, size), plan.params + 1)


class Flip(LinearPrimitive):
    """params: the dims to reverse. It is its own transpose."""

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: Ints) -> Layout:
        return operands[0].dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Ints) -> Run:
        return backend.copy.flip(out, operands[0], params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (flip(g, plan.params),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return flip(args[0], dims_in_batch(plan.params))


class Roll(LinearPrimitive):
    """(x, 0), as for the circular pad that is its kernel. params: for each dim, a shift between 0 and its size."""

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: Ints) -> Layout:
        return operands[0].resized(operands[0].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Ints) -> Run:
        return backend.pad.pad(out, operands[0], tuple((steps, -steps) for steps in params), "circular")

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        back = [steps and size - steps for steps, size in zip(plan.params, plan.layout.shape)]
        return apply2(self, g, 0, tuple(back)), None

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply2(self, args[0], 0, (0, *plan.params))


PAD = Pad("pad")
UNPAD = Unpad("unpad")
CAT = Cat("cat")
FLIP = Flip("flip")
ROLL = Roll("roll")


def cat(parts: Sequence[Tensor], dim: int) -> Tensor:
    return apply2(CAT, parts[0], parts[1], dim) if len(parts) == 2 else apply(CAT, *parts, params=dim)


def flip(x: Tensor, dims: Ints) -> Tensor:
    return apply1(FLIP, x, dims)


def shift_along(x: Tensor, dim: int, steps: int, fill: float) -> Tensor:
    """`x` moved `steps` places up along `dim`, with `fill` coming in."""
    widths = tuple((steps, -steps) if each == dim else (0, 0) for each in range(x._layout.ndim))
    return apply2(PAD, x, fill, (widths, "constant"))
