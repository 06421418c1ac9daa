"""A norm together with its weight and bias, which spares passes over memory and a saved tensor.

params: a Norm. Below, y is the standardised x. As for `standardize`, the moments are an operand with no derivative of
its own: the derivatives by x include its effect on them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import Plan, Primitive, Values, backend_of
from numtensor.core.state import state
from numtensor.core.tensor import Tensor, allocate
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.norms import Norm
from numtensor.primitives.copies import clone
from numtensor.primitives.normalization import AFFINE, standardizing
from numtensor.primitives.reductions import SUM
from numtensor.primitives.rule_helpers import all_batched, is_unseen, or_zeros, sum_of_terms
from numtensor.primitives.shape import cat
from numtensor.primitives.views import detach, narrow, reshape, zeros

if TYPE_CHECKING:
    from numtensor.kernels.protocols import AffineNormPlanners


def _split(x: Tensor, norm: Norm, lead: int = 1) -> Tensor:
    return reshape(x, (lead, *norm[:4]))


def _spread(values: Tensor, norm: Norm, lead: int = 1) -> Tensor:
    """One value for each channel, ready to broadcast over what `_split` gives."""
    return reshape(values, (lead, 1, norm.groups, norm.members, 1))


def _weighted(x: Tensor, weight: Tensor, norm: Norm) -> Tensor:
    return reshape(_split(x, norm) * _spread(weight, norm), x._layout.shape)


def _per_channel(x: Tensor, norm: Norm, shape: Ints, lead: int = 1) -> Tensor:
    return reshape(apply1(SUM, _split(x, norm, lead), ((1, 4), False)), shape)


def _own_row(sums: Tensor, row: int, shape: Ints) -> Tensor:
    """A copy, or a write to one gradient would count as a write to the other."""
    return clone(reshape(narrow(sums, 0, row, None), shape))


def _along(direction: Tensor, x: Tensor, moments: Tensor, eps: float, norm: Norm) -> Tensor:
    """The derivative of y along a direction. It is its own transpose."""
    return standardizing(norm.centres).along(direction, (x, moments, eps), norm.sets())


@lru_cache(maxsize=1024)
def _gradient_kernel(is_second: bool, norm: Norm, *tensors: Layout) -> Run:
    planners = BACKENDS[tensors[0].device].whole_norm.planners(tensors[0].dtype)
    return planners.double_backward(tensors, norm) if is_second else planners.backward(tensors, norm)


def _gradients_at_once(plan: Plan, tensors: Values, eps: float, positions: Ints) -> list[Tensor | None] | None:
    """Those by three operands from one kernel, unless they need derivatives of their own. That by x comes first."""
    if state.grad_enabled or not is_unseen(*tensors):
        return None
    if plan.layout.dtype not in backend_of(tensors[0]).whole_norm.dtypes:
        return None
    run = _gradient_kernel(plan.primitive is NORMALIZE_BACKWARD, plan.params, *[each._layout for each in tensors])
    by_x, second, third = [allocate(plan.layout.resized(plan.operands[each].shape)) for each in positions]
    run(by_x._address, *[each._address for each in tensors], eps, second._address, third._address)
    found: list[Tensor | None] = [None] * len(plan.operands)
    for position, gradient in zip(positions, (by_x, second, third)):
        found[position] = gradient
    return found


class _AffineNorm(Primitive):
    """Takes one or two tensors like the input, the moments, tensors with a value for each channel, and eps."""

    inputs: int

    def layout(self, operands: Values, params: Norm) -> Layout:
        tensors = operands[: operands.index(float)]
        _, _, sets, _ = params.sets()
        sizes = [math.prod(params[:4])] * self.inputs + [2 * sets] + [params.groups * params.members] * 2
        if not sizes[0] or any(each.numel != size for each, size in zip(tensors, sizes)):
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit {params}")
        if any(each.dtype is not tensors[0].dtype for each in tensors):
            raise RuntimeError(f"{self.name}: the dtypes of {list(operands)} differ")
        return tensors[0].resized(tensors[0].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Norm) -> Run:
        tensors = [each for each in operands if type(each) is Layout]
        return self._planned(backend.affine_norm.planners(out.dtype), tensors, params)

    def _planned(self, planners: AffineNormPlanners, tensors: Sequence[Layout], norm: Norm) -> Run:
        raise NotImplementedError

    def composite(self, norm: Norm, lead: int, eps: float, tensors: Values) -> Tensor:
        """The results for `lead` of each operand, in any shape."""
        raise NotImplementedError

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        count = plan.operands.index(float)
        out = self.composite(plan.params, size, args[count], all_batched(args[:count], batched, size))
        return reshape(out, (size, *plan.layout.shape))


class Normalize(_AffineNorm):
    """(x, moments, weight, bias, eps): y * weight + bias"""

    dependence = DependenceKind.AFFINE_STANDARDIZATION
    layer_role = LayerRole.LAYER
    inputs = 1
    saves = ((0, 1, 2, 4), (), (0, 1, 4))

    def _planned(self, planners: AffineNormPlanners, tensors: Sequence[Layout], norm: Norm) -> Run:
        return planners.normalize(tensors, norm)

    def composite(self, norm: Norm, lead: int, eps: float, tensors: Values) -> Tensor:
        x, moments, weight, bias = tensors
        y = apply(standardizing(norm.centres), _split(x, norm, lead), moments, eps, params=norm.sets(lead))
        return apply(AFFINE, y, _spread(weight, norm, lead), _spread(bias, norm, lead))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        norm = plan.params
        weight_shape = plan.operands[2].shape
        bias_shape = plan.operands[3].shape
        if wanted[0] and wanted[2] and (found := _gradients_at_once(plan, (g, *saved[:3]), saved[4], (0, 2, 3))):
            return found
        by_x = by_weight = by_bias = sums = None
        if wanted[2]:
            sums = apply(CHANNEL_SUMS, g, saved[0], saved[1], saved[4], params=norm)
            by_weight = _own_row(sums, 1, weight_shape)
        if wanted[3]:
            by_bias = _per_channel(g, norm, bias_shape) if sums is None else _own_row(sums, 0, bias_shape)
        if wanted[0]:
            known = [detach(sums)] if sums is not None and norm.pools_samples and norm.members == 1 else []
            by_x = apply(NORMALIZE_BACKWARD, g, *saved[:3], saved[4], *known, params=norm)
        return by_x, None, by_weight, by_bias, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        x, moments, weight, _, eps = args
        norm = plan.params
        by_x = by_rest = None
        if tangents[0] is not None:
            by_x = _weighted(_along(tangents[0], x, moments, eps, norm), weight, norm)
        if tangents[2] is not None or tangents[3] is not None:
            by_rest = apply(self, x, moments, *or_zeros(tangents[2:4], args[2:4]), eps, params=norm)
        return sum_of_terms(by_x, by_rest)


class ChannelSums(_AffineNorm):
    """(g, x, moments, eps): in two rows, each channel's sums of g and of g * y: the gradients of bias and weight."""

    inputs = 2
    saves = ((1, 2, 3), (0, 1, 2, 3))

    def _planned(self, planners: AffineNormPlanners, tensors: Sequence[Layout], norm: Norm) -> Run:
        return planners.channel_sums(tensors, norm)

    def layout(self, operands: Values, params: Norm) -> Layout:
        return super().layout(operands, params).resized((2, params.groups * params.members))

    def composite(self, norm: Norm, lead: int, eps: float, tensors: Values) -> Tensor:
        g, x, moments = tensors
        y = apply(standardizing(norm.centres), x, moments, eps, params=norm.sets(lead))
        row = (lead, norm.groups * norm.members)
        return cat([_per_channel(g, norm, row, lead), _per_channel(g * y, norm, row, lead)], 1)

    def vjp(self, plan: Plan, h: Tensor, saved: Values, wanted: Values) -> Values:
        g, x, moments, eps = saved[:4]
        norm = plan.params
        offset, factor = narrow(h, 0, 0, None), narrow(h, 0, 1, None)
        by_g = wanted[0] and apply(NORMALIZE, x, moments, factor, offset, eps, params=norm)
        return by_g, wanted[1] and apply(NORMALIZE_BACKWARD, g, x, moments, factor, eps, params=norm), None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        g, x, moments, eps = args
        norm = plan.params
        by_g = by_x = None
        if tangents[0] is not None:
            by_g = apply(self, tangents[0], x, moments, eps, params=norm)
        if tangents[1] is not None:
            row = _per_channel(g * _along(tangents[1], x, moments, eps, norm), norm, (1, plan.layout.shape[1]))
            by_x = cat([zeros(row._layout), row], 0)
        return sum_of_terms(by_g, by_x)


class NormalizeBackward(_AffineNorm):
    """(g, x, moments, weight, eps[, channel sums]): the derivative of y along g * weight.

    Where the sets are the channels, the channel sums of g and x spare the kernel a pass. They have no derivative.
    """

    dependence = DependenceKind.AFFINE_STANDARDIZATION
    inputs = 2
    saves = ((1, 2, 3, 4), (0, 1, 2, 3, 4), (), (0, 1, 2, 4))

    def _planned(self, planners: AffineNormPlanners, tensors: Sequence[Layout], norm: Norm) -> Run:
        return planners.normalize_backward(tensors, norm)

    def layout(self, operands: Values, params: Norm) -> Layout:
        out = super().layout(operands, params)
        if any(sums is not out.resized((2, params.groups)) for sums in operands[5:]):
            raise RuntimeError(f"{self.name}: {operands[5]} are not the channel sums for {params}")
        return out

    def composite(self, norm: Norm, lead: int, eps: float, tensors: Values) -> Tensor:
        g, x, moments, weight = tensors
        weighted = _split(g, norm, lead) * _spread(weight, norm, lead)
        return standardizing(norm.centres).along(weighted, (_split(x, norm, lead), moments, eps), norm.sets(lead))

    def _by_x(self, norm: Norm, h: Tensor, g: Tensor, x: Tensor, moments: Tensor, weight: Tensor, eps: float) -> Tensor:
        return standardizing(norm.centres).backward.by_x(norm.sets(), h, _weighted(g, weight, norm), x, moments, eps)

    def vjp(self, plan: Plan, h: Tensor, saved: Values, wanted: Values) -> Values:
        g, x, moments, weight, eps = saved[:5]
        norm = plan.params
        if wanted[1] and (found := _gradients_at_once(plan, (h, g, x, moments, weight), eps, (1, 0, 3))):
            return found
        along = (wanted[0] or wanted[3]) and _along(h, x, moments, eps, norm)
        by_g = wanted[0] and _weighted(along, weight, norm)
        by_weight = wanted[3] and _per_channel(along * g, norm, plan.operands[3].shape)
        return by_g, wanted[1] and self._by_x(norm, h, *saved[:5]), None, by_weight

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        g, x, moments, weight, eps = args[:5]
        norm = plan.params
        return sum_of_terms(
            None if tangents[0] is None else apply(self, tangents[0], x, moments, weight, eps, params=norm),
            None if tangents[1] is None else self._by_x(norm, tangents[1], *args[:5]),
            None if tangents[3] is None else apply(self, g, x, moments, tangents[3], eps, params=norm),
        )


NORMALIZE = Normalize("normalize")
NORMALIZE_BACKWARD = NormalizeBackward("normalize_backward")
CHANNEL_SUMS = ChannelSums("channel_sums")


def has_affine_norm(x: Tensor) -> bool:
    return x._layout.dtype in backend_of(x).affine_norm.dtypes and x._layout.numel > 0
