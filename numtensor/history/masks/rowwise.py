"""How masks pass through primitives that mix the elements of a row, a set or a matrix, with slopes of any size."""

from __future__ import annotations

from typing import Any

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import SUMMING, Dependence, alone, present, total
from numtensor.history.masks.masked import Mask, as_tensor, cleaned, derived, known, mask_of, masked
from numtensor.history.masks.tensors import as_counts, blanked, from_counts, reshaped, unless_full, varying, with_rank
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT
from numtensor.primitives.convolution import CONVOLUTIONS
from numtensor.primitives.reductions import CUMSUM
from numtensor.primitives.shape import flip
from numtensor.primitives.views import constant, reshape, swap

_BIAS = 2  # its position among the operands of a linear layer, or of a convolution that has one


def _layout(plan: Plan, position: int) -> Layout:
    return plan.layout if position == OUT else plan.operands[position]


def _is_on_gpu(plan: Plan) -> bool:
    return not plan.layout.is_on_cpu


def _blanked(plan: Plan, values: Values, position: int, mask: Tensor) -> Tensor:
    def is_largest() -> bool:
        others = [each for place, each in enumerate(plan.operands) if place != position and type(each) is Layout]
        return all(each.numel < _layout(plan, position).numel for each in (plan.layout, *others))

    return blanked(values[position], mask, is_largest)


class Rowwise(Dependence):
    """A row counts if any of its elements does. The derivative of one that does not may come out as NaN.

    Where a rule adds up over rows, as for the gradient of a weight, that NaN would spread. Such a primitive `blanks`:
    its rule gets zeros for the rows that do not count.
    """

    blanks = False

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        """The elements of `target` that meet those of `source` in the mask. Both are operands' positions, or OUT."""
        raise NotImplementedError

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        value, mask = as_tensor(g), mask_of(g)
        if mask is None:
            return plan.primitive.vjp(plan, value, saved, edges)
        factors = list(saved)
        masks: list[Tensor | None] = [None] * len(edges)
        for position, edge in enumerate(edges):
            is_factor = self.blanks and isinstance(factors[position], Tensor)
            if edge is not None or is_factor:
                own = masks[position] = self.reached(plan, mask, OUT, position)
                if is_factor and own is not None:
                    factors[position] = _blanked(plan, saved, position, own)
        grads = plan.primitive.vjp(plan, value, factors, edges)
        return [masked(grad, known(own, drops_rows=True), False) for grad, own in zip(grads, masks)]

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        unmasked = [None if mask_of(tangent) else cleaned(tangent) for tangent in tangents]
        terms = [plan.primitive.jvp(plan, unmasked, args, out)] if any(present(unmasked)) else []
        for source, tangent in present(tangents):
            if (mask := mask_of(tangent)) is None:
                continue
            factors = list(args)
            for target, factor in enumerate(args if self.blanks else ()):
                if target != source and isinstance(factor, Tensor):
                    own = self.reached(plan, mask, source, target)
                    factors[target] = factor if own is None else _blanked(plan, args, target, own)
            term = plan.primitive.jvp(plan, alone(tangents, source, cleaned(tangent)), factors, out)
            terms.append(masked(term, known(self.reached(plan, mask, source, OUT)), False))
        return total(terms)


class AlongRows(Rowwise):
    """softmax and its derivatives."""

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        return mask.over((-1 - (plan.params or 0),))


class AlongDims(Rowwise):
    """Fourier transforms."""

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        return mask.over(plan.params.dims)


class Reducing(Rowwise):
    """Products and norms over dims."""

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        move = SUMMING.to_result if target == OUT else SUMMING.to_operand
        return derived(lambda tensor: move(plan, tensor), mask).tensor()


class Scanning(Rowwise):
    """Running products and recurrences: an element depends on those up to it."""

    blanks = True

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        if (tensor := mask.tensor()) is None:
            return None
        dim, counts = plan.params, as_counts(tensor, plan.layout)
        if source == OUT:
            return unless_full(flip(from_counts(apply1(CUMSUM, flip(counts, (dim,)), dim)), (dim,)))
        return unless_full(from_counts(apply1(CUMSUM, counts, dim)))


class PerMatrix(Rowwise):
    """Factorisations of a stack of matrices, which give a matrix or a number for each."""

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        stack = plan.operands[0].shape[:-2]
        own, wanted = (_layout(plan, position).ndim - len(stack) for position in (source, target))
        tensor = mask.over(tuple(range(-own, 0)))
        return None if tensor is None else reshaped(tensor, stack + (1,) * own, stack + (1,) * wanted)


class Decomposing(PerMatrix):
    """Eigenvectors and singular vectors. Those that do not count may share a value, and so have no derivative."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        mask = mask_of(g)
        if mask is None:
            return super().pull_back(plan, g, saved, edges)
        (grad,) = plan.primitive.vjp(plan, as_tensor(g), saved, edges, mask.tensor())
        return [masked(grad, known(self.reached(plan, mask, OUT, 0), drops_rows=True), False)]


class Solving(PerMatrix):
    """(a, b). Each column of the result depends on that column of b, and the gradient of a adds up over them."""

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        return super().reached(plan, mask, source, target) if 0 in (source, target) else mask.over((-2,))

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        mask = mask_of(g)
        if mask is not None and edges[0] is not None and (columns := mask.over((-2,))) is not None:
            saved = (*saved[:OUT], _blanked(plan, saved, OUT, columns))
        return super().pull_back(plan, g, saved, edges)


class Standardizing(Rowwise):
    """The primitive's first `inputs` operands have the shape of the result, and the next holds the sets' moments."""

    def sets(self, plan: Plan) -> Ints:
        return plan.params

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        inputs = plan.primitive.inputs
        if source >= inputs or target > inputs:
            return None
        shape, sets = plan.layout.shape, self.sets(plan)
        by_set = derived(lambda tensor: reshaped(tensor, shape, sets), mask).over((-3, -1), _is_on_gpu(plan))
        if by_set is None:
            return None
        if target == inputs:
            return reshaped(by_set, (sets[0], 1, sets[2], 1), (sets[0] * sets[2], 1))
        return reshaped(by_set, sets, shape)


class AffineStandardizing(Standardizing):
    """The gradient of its weight adds up over the sets."""

    blanks = True

    def sets(self, plan: Plan) -> Ints:
        return plan.params.sets()

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        is_by_channel = plan.primitive.inputs == 1 and source == OUT and target in (2, 3)  # the weight and the bias
        if not is_by_channel or _is_on_gpu(plan):
            return super().reached(plan, mask, source, target)
        norm = plan.params
        channels = derived(lambda tensor: reshaped(tensor, plan.layout.shape, norm[:4]), mask).over((-4, -1))
        if channels is None:
            return None
        return reshaped(channels, (1, norm.groups, norm.members, 1), plan.operands[target].shape)


class Multiplying(Rowwise):
    """A matrix product. Any two of its three matrices share one axis."""

    blanks = True

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        turns_a, turns_b = plan.params or (False, False)
        axes = {0: "ki" if turns_a else "ik", 1: "jk" if turns_b else "kj", OUT: "ij"}
        shared = 0 if axes[source][0] in axes[target] else 1
        tensor = mask.over((-1,) if shared == 0 else (-2,), _is_on_gpu(plan))
        if tensor is None or axes[target][shared] == axes[source][shared]:
            return tensor
        return swap(with_rank(tensor, plan.layout.ndim))


class Mapping(Rowwise):
    """Vectors times one matrix, of which one axis meets their elements and the other those of the result."""

    blanks = True

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        if {source, target} == {0, OUT}:
            return mask.over((-1,), _is_on_gpu(plan))
        meets_first_axis = (OUT in (source, target)) == plan.params
        others = (-1 if meets_first_axis else -2,) if source == 1 else tuple(range(-plan.layout.ndim, -1))
        if (line := mask.over(others, _is_on_gpu(plan))) is None:
            return None
        length = line._layout.numel
        return reshape(line, (length, 1) if target == 1 and meets_first_axis else (length,))


class Convolving(Rowwise):
    """The image and the response share samples and windows, and the response and the weight share channels."""

    blanks = True

    def reached(self, plan: Plan, mask: Mask, source: int, target: int) -> Tensor | None:
        roles = (*plan.primitive.roles, plan.primitive.result)
        ndim, windows = plan.layout.ndim, plan.params[0]
        samples, channels, *space = range(-ndim, 0)
        if _BIAS in (source, target):
            by_channel = mask.over((samples, *space)) if source == OUT else None
            return None if by_channel is None else reshape(by_channel, (by_channel._layout.numel,))
        if (roles[source], roles[target]) == (RESPONSE, WEIGHT):
            by_channel = mask.over((samples, *space), _is_on_gpu(plan))
            return None if by_channel is None else swap(with_rank(by_channel, ndim), 0, 1)
        if WEIGHT in (roles[source], roles[target]):
            return None
        places = mask.over((channels,) if plan.layout.is_on_cpu else (channels, *space), _is_on_gpu(plan))
        if places is None or not varying(places, space):
            return places
        places = with_rank(places, ndim)
        counts = as_counts(places, plan.layout.resized((places._layout.shape[0], 1, *windows[roles[source]])))
        taps = constant(1, plan.layout.resized((1, 1, *windows.taps)))
        a, b = (counts, taps) if roles[source] == IMAGE else (taps, counts)
        return unless_full(from_counts(apply2(CONVOLUTIONS[roles[target]], a, b, (windows, 1))))
