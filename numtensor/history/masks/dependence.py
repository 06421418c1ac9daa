"""How masks pass through pointwise and linear primitives."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply_view
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import (
    Branch,
    Mask,
    Masked,
    as_tensor,
    cleaned,
    derived,
    known,
    mask_of,
    masked,
    tensor_of,
)
from numtensor.history.masks.sparse import SPARSE, added, placed
from numtensor.history.masks.tensors import (
    any_over,
    as_counts,
    both,
    from_counts,
    reshaped,
    unless_full,
    with_rank,
    without_repeats,
)
from numtensor.history.sparse_gradients import dense
from numtensor.primitives.copies import clone
from numtensor.primitives.indexing import GATHER, gather
from numtensor.primitives.labels import PICK
from numtensor.primitives.pointwise import DIV, MUL
from numtensor.primitives.softmax import LOG_SOFTMAX
from numtensor.primitives.views import expand, reshape


def alone(values: Values, position: int, value: Any) -> list[Any]:
    """Like `values`, with None for all but one."""
    return [value if each == position else None for each in range(len(values))]


def present(values: Values) -> Iterator[tuple[int, Any]]:
    return ((position, value) for position, value in enumerate(values) if value is not None)


def total(terms: Values) -> Any:
    found = [term for term in terms if term is not None]
    return reduce(partial(added, in_place=False), found) if found else None


class Dependence:
    """Which elements of a primitive's result depend on which of its operands'.

    This one knows nothing, as for a user's rule, which might even turn a zero into something. So the mask ends here.
    """

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        """`vjp`, with masks."""
        return plan.primitive.vjp(plan, as_tensor(g), saved, edges)

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        """`jvp`, with masks. The tangents are clean."""
        return plan.primitive.jvp(plan, list(map(cleaned, tangents)), args, out)


class Forwarding(Dependence):
    """Its rule only hands the gradient on, and so can take it with its mask."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        return plan.primitive.vjp(plan, masked(as_tensor(g), mask_of(g), True), saved, edges)


class ElementwiseDependence(Dependence):
    """Each element depends on the one at its own place, so the mask stays as it is, and need not be applied yet."""

    def keeps_zeros(self, plan: Plan, operands: Values) -> bool:
        """Whether all slopes are sure to be finite."""
        if plan.primitive in (MUL, DIV) and type(plan.operands[1]) is not Layout:
            return 1e-30 < math.fabs(operands[1]) < 1e30
        return not plan.saves

    def narrowed(self, plan: Plan, position: int, mask: Mask | None, operands: Values) -> Mask | None:
        """The mask of the path between one operand and the result. `operands` is laid out as `saved` is."""
        return mask

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        mask, is_masked = mask_of(g), type(g) is Masked
        value = dense(g.value if is_masked else g)
        is_clean = not is_masked or (g.is_clean and self.keeps_zeros(plan, saved))
        grads = list(plan.primitive.vjp(plan, value, saved, edges))
        for position, grad in enumerate(grads):
            if grad is None:
                continue
            own = self.narrowed(plan, position, mask, saved)
            is_unchanged = is_masked and grad is g.value and own is mask  # then one `where` serves all that share it
            grads[position] = g if is_unchanged else masked(grad, own, is_clean)
        return grads

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        terms, is_clean = [], self.keeps_zeros(plan, args)
        for position, tangent in present(tangents):
            term = plan.primitive.jvp(plan, alone(tangents, position, cleaned(tangent)), args, out)
            terms.append(masked(term, self.narrowed(plan, position, mask_of(tangent), (*args, out)), is_clean))
        return total(terms)


class Piecewise(ElementwiseDependence):
    """A fused composite, which may have selections inside. Its rule gives exactly 0 outside an operand's `reach`."""

    def keeps_zeros(self, plan: Plan, operands: Values) -> bool:
        return plan.primitive.has_finite_slopes(plan)

    def narrowed(self, plan: Plan, position: int, mask: Mask | None, operands: Values) -> Mask | None:
        if not plan.primitive.selects(position):
            return mask

        def reached(tensor: Tensor | None) -> Tensor | None:
            reach = plan.primitive.reach(position, operands)
            return tensor if reach is None else both(tensor, reach)

        return Mask(reached, mask).within(mask)


class Selecting(ElementwiseDependence):
    """Each element is taken from one operand, or is constant nearby. The rule itself shows where its slope is 0."""

    def keeps_zeros(self, plan: Plan, operands: Values) -> bool:
        return True

    def chosen(self, plan: Plan, position: int, operands: Values) -> Tensor:
        one = as_counts(None, plan.layout.resized(()))
        return from_counts(plan.primitive.vjp(plan, one, operands, alone(plan.operands, position, True))[position])

    def narrowed(self, plan: Plan, position: int, mask: Mask | None, operands: Values) -> Mask:
        return Mask(lambda tensor: both(tensor, self.chosen(plan, position, operands)), mask).within(mask)

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        if sum(type(tangent) is Tensor for tangent in tangents) == 2:  # either choice has a tangent
            return plan.primitive.jvp(plan, tangents, args, out)
        return super().push_forward(plan, tangents, args, out)


class Choosing(Selecting):
    """`where`, whose condition is the mask."""

    def narrowed(self, plan: Plan, position: int, mask: Mask | None, operands: Values) -> Mask:
        condition, holds = operands[0], position == 1
        if type(mask) is Branch and mask.condition is condition and mask.holds == holds:
            return mask
        branch = Branch(mask, condition, holds)
        if plan.layout.ndim < 2 or condition._layout.broadcast_strides(plan.layout.shape)[-1] == 0:
            branch.drops_rows = True
        else:
            branch.within(mask)
        if holds and mask is None:  # that runs no op, and if it drops nothing then no mask need travel
            branch.found = branch.evaluate()
        return branch

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        condition = clone(without_repeats(args[0]))  # the mask outlives this op, and NumPy could change the original
        return super().push_forward(plan, tangents, (condition, *args[1:]), out)


class LinearDependence(Dependence):
    """It moves and adds elements, so a zero stays one. Its own rule, run on ones and zeros, shows where masks go."""

    def _operand_masks(self, plan: Plan, mask: Mask | None, saved: Values, edges: Values) -> Values:
        counts: list[Tensor] = []  # of all operands, once the first is asked for

        def of_operand(position: int, tensor: Tensor | None) -> Tensor | None:
            if tensor is None and not plan.drops:
                return None
            if not counts:
                counts.extend(plan.primitive.vjp(plan, as_counts(tensor, plan.layout), saved, edges))
            return from_counts(counts[position])

        return [Mask(partial(of_operand, position), mask) for position in range(len(edges))]

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        grads, mask = plan.primitive.vjp(plan, as_tensor(g), saved, edges), mask_of(g)
        if type(grads[0]) in SPARSE:
            return (placed(grads[0], mask, edges[0]),)
        if mask is None and not plan.drops:
            return grads
        return [masked(grad, own, True) for grad, own in zip(grads, self._operand_masks(plan, mask, saved, edges))]

    def _result_mask(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        if plan.primitive is GATHER:  # which must not cost as much as its source
            return gather(expand(tangents[0].mask.tensor(), plan.operands[0].shape), args[1], plan.params)
        counts = list(tangents)
        for position, tangent in present(tangents):
            counts[position] = as_counts(tensor_of(mask_of(tangent)), plan.operands[position])
        return from_counts(plan.primitive.jvp(plan, counts, args, out))

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        tangent = super().push_forward(plan, tangents, args, out)
        is_full = [
            type(each) is Tensor
            for each, operand in zip(tangents, plan.operands)
            if type(operand) is Layout and operand.dtype.has_gradients
        ]
        if tangent is None or (all(is_full) and not plan.primitive.fills(plan.params)):
            return tangent
        return masked(tangent, known(unless_full(self._result_mask(plan, tangents, args, out))), True)


class Weighing(LinearDependence):
    """Negative weights could make zeros of the ones, so masks go through the primitive's `unsigned` plan."""

    def _operand_masks(self, plan: Plan, mask: Mask | None, saved: Values, edges: Values) -> Values:
        return super()._operand_masks(plan.primitive.unsigned(plan), mask, saved, edges)

    def _result_mask(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        return super()._result_mask(plan.primitive.unsigned(plan), tangents, args, out)


class Picking(LinearDependence):
    """`log_softmax` keeps a row if any element counts, so before it the labels alone give the mask, in one kernel."""

    def _operand_masks(self, plan: Plan, mask: Mask | None, saved: Values, edges: Values) -> Values:
        labelling, before = plan.params, edges[0].plan
        later_dims = plan.layout.ndim - labelling.dim
        follows_softmax = before is not None and before.primitive is LOG_SOFTMAX and (before.params or 0) == later_dims
        if plan.primitive is not PICK or not follows_softmax:
            return super()._operand_masks(plan, mask, saved, edges)

        def labelled_rows(tensor: Tensor | None) -> Tensor:
            counted = both(tensor, saved[1] != labelling.ignored)
            assert counted is not None
            return reshape(counted, labelling._replace(classes=1).scores_shape(plan.layout.shape))

        return Mask(labelled_rows, mask), None


class Rearranging(LinearDependence):
    """It has one operand, and can move a mask without spreading it over the dims along which it is constant."""

    def to_operand(self, plan: Plan, mask: Tensor) -> Tensor:
        return without_repeats(plan.primitive.vjp(plan, expand(mask, plan.layout.shape), (), ())[0])

    def to_result(self, plan: Plan, mask: Tensor) -> Tensor:
        return without_repeats(apply_view(plan.primitive, expand(mask, plan.operands[0].shape), plan.params))

    def _operand_masks(self, plan: Plan, mask: Mask | None, saved: Values, edges: Values) -> Values:
        return (mask and derived(partial(self.to_operand, plan), mask),)

    def _result_mask(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        return self.to_result(plan, tangents[0].mask.tensor())


class Reshaping(Rearranging):
    def to_operand(self, plan: Plan, mask: Tensor) -> Tensor:
        return reshaped(mask, plan.layout.shape, plan.operands[0].shape)

    def to_result(self, plan: Plan, mask: Tensor) -> Tensor:
        return reshaped(mask, plan.operands[0].shape, plan.layout.shape)


class Pairing(Rearranging):
    """A complex number counts if either of its parts does."""

    def _moved(self, mask: Tensor, to: Layout) -> Tensor:
        shape = mask._layout.shape
        return reshape(any_over(mask, [-1]), shape[:-1]) if to.dtype.is_complex else reshape(mask, (*shape, 1))

    def to_operand(self, plan: Plan, mask: Tensor) -> Tensor:
        return self._moved(mask, plan.operands[0])

    def to_result(self, plan: Plan, mask: Tensor) -> Tensor:
        return self._moved(mask, plan.layout)


def reduced_dims(plan: Plan) -> Ints:
    """Of a reduction, from the end."""
    return tuple([dim - plan.operands[0].ndim for dim in plan.params[0]])


class Summing(Rearranging):
    """Its params start with the dims and keepdim."""

    def _operand_masks(self, plan: Plan, mask: Mask | None, saved: Values, edges: Values) -> Values:
        if mask is None:
            return (None,)
        spread = derived(partial(self.to_operand, plan), mask)
        if -1 in reduced_dims(plan):
            spread.drops_rows, spread.wider = True, None
        return (spread,)

    def to_operand(self, plan: Plan, mask: Tensor) -> Tensor:
        dims, keepdim = plan.params[:2]
        if keepdim:
            return mask
        sizes = iter(with_rank(mask, plan.layout.ndim)._layout.shape)
        return reshape(mask, tuple([1 if dim in dims else next(sizes) for dim in range(plan.operands[0].ndim)]))

    def to_result(self, plan: Plan, mask: Tensor) -> Tensor:
        dims, keepdim = plan.params[:2]
        kept = with_rank(any_over(mask, reduced_dims(plan)), plan.operands[0].ndim)
        return reshape(kept, tuple([size for dim, size in enumerate(kept._layout.shape) if keepdim or dim not in dims]))


SUMMING = Summing()
