"""cross_entropy and nll_loss with their weights, smoothing and reduction. params: a ClassLoss.

The operands are contiguous: the scores, their labels or probabilities, a weight for each class or 0, and the smoothing.
Only the scores have derivatives. Inside a transform the losses take their composite form, so there is no batch rule.

Cross entropy does not change when all logits of a sample move by a constant. `normalized_logits` moves them to their
log_softmax, and has the derivative of adding a constant. So `class_loss` may read log-probabilities, while its rules
are those for logits, and a later write to the user's logits spoils nothing.
"""

from __future__ import annotations

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, ShortCut, Values
from numtensor.core.tensor import Tensor
from numtensor.errors import BadIndexError
from numtensor.kernels.backend import Backend, Complain, Run
from numtensor.kernels.planning.sets import ClassLoss
from numtensor.primitives.copies import contiguous_copy
from numtensor.primitives.labels import PICK, PLACE, bad_label_message, labelling_of
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import SUM
from numtensor.primitives.rule_helpers import is_final_pass
from numtensor.primitives.softmax import LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD
from numtensor.primitives.views import constant, expand, reshape


class NormalizedLogits(ShortCut):
    """(logits). params: how many dims come after the classes."""

    dependence = DependenceKind.ELEMENTWISE

    def layout(self, operands: Values, params: int) -> Layout:
        return operands[0].resized(operands[0].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.softmax.planners(out.dtype).softmax(out, operands[0], True, params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return tangents[0]


def in_order(x: Tensor) -> Tensor:
    return x if x._layout.is_contiguous else contiguous_copy(x)


def _are_contiguous(operands: Values) -> bool:
    return all(each.is_contiguous for each in operands if type(each) is Layout)


def _complaint(classes: int) -> Complain:
    return lambda label: BadIndexError(bad_label_message(classes).format(label))


def _samples_shape(scores: Layout, dim: int) -> Ints:
    return scores.shape[:dim] + scores.shape[dim + 1 :]


def _gradient_by_ops(plan: Plan, g: Tensor, saved: Values) -> Tensor:
    scores, target, weight, smoothing = saved[:4]
    layout, loss, labelling = plan.operands[0], plan.params, labelling_of(plan.operands[0], plan.params)
    later_dims, samples = layout.ndim - 1 - loss.dim, _samples_shape(layout, loss.dim)
    by_sample = labelling._replace(classes=1).scores_shape(samples)
    weight = reshape(weight, (labelling.classes,) + (1,) * later_dims) if isinstance(weight, Tensor) else None
    has_labels = target._layout.dtype is dtypes.int64
    if loss.reduction == "mean" and has_labels:
        weights = constant(1, layout) if weight is None else expand(weight, layout.shape)
        g = g / apply2(PICK, weights, target, labelling).sum()
    elif loss.reduction == "mean":
        g = g / (layout.numel // labelling.classes)
    g = -expand(g, samples)
    if has_labels:
        g = where(target != loss.ignored, g, 0)
    found = apply2(PLACE, g, target, labelling) if has_labels else reshape(g, by_sample) * target
    if loss.smooths:
        found = found * (1 - smoothing) + reshape(g, by_sample) * (smoothing / labelling.classes)
    found = found if weight is None else found * weight
    if not loss.takes_logits:
        return found
    if has_labels:
        scores = where(reshape(target != loss.ignored, by_sample), scores, 0)
    return apply2(LOG_SOFTMAX_BACKWARD, found, apply1(LOG_SOFTMAX, scores, later_dims or None), later_dims or None)


class ClassLossForward(ShortCut):
    """(scores, target, weight, smoothing)"""

    dependence = DependenceKind.CLASS_LOSS
    drops = may_raise = True

    def layout(self, operands: Values, params: ClassLoss) -> Layout:
        scores, target, weight = operands[:3]
        samples = _samples_shape(scores, params.dim)
        fits = (target.shape, target.dtype) in ((samples, dtypes.int64), (scores.shape, scores.dtype))
        if type(weight) is Layout:
            fits = fits and (weight.shape, weight.dtype) == (scores.shape[params.dim :][:1], scores.dtype)
        if not fits or not scores.numel or not _are_contiguous(operands):
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit {params}")
        return scores.resized(samples if params.reduction == "none" else ())

    def _make_plan(self, params: ClassLoss, operands: tuple[Layout, ...]) -> Plan:
        plan = super()._make_plan(params, operands)
        plan.saves = ((0, 1, 2, 3) if params.takes_logits else (1, 2, 3),)
        return plan

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: ClassLoss) -> Run:
        complain = _complaint(operands[0].shape[params.dim])
        return backend.class_losses.planners(out.dtype).forward(out, operands, params, complain)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if not is_final_pass():
            return _gradient_by_ops(plan, g, saved), None, None, None
        operands = saved[0] if plan.params.takes_logits else 0, *saved[1:4], g
        # An unpack hook may give a saved tensor back with other strides.
        dense = [in_order(each) if isinstance(each, Tensor) else each for each in operands]
        return apply(CLASS_LOSS_BACKWARD, *dense, params=(plan.params, plan.operands[0])), None, None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        slopes = _gradient_by_ops(plan, constant(1, plan.layout), args)
        dims = (plan.params.dim,) if plan.params.reduction == "none" else tuple(range(slopes._layout.ndim))
        return apply1(SUM, slopes * tangents[0], (dims, False))


class ClassLossBackward(ShortCut):
    """(scores or 0, target, weight, smoothing, g), on plain tensors. params: a ClassLoss, and the scores' layout."""

    differentiable = False

    def layout(self, operands: Values, params: tuple[ClassLoss, Layout]) -> Layout:
        if not _are_contiguous(operands):
            raise RuntimeError(f"{self.name}: expected contiguous operands, got {list(operands)}")
        return params[1].resized(params[1].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[ClassLoss, Layout]) -> Run:
        complain = _complaint(out.shape[params[0].dim])
        return backend.class_losses.planners(out.dtype).backward(out, operands, params[0], complain)


NORMALIZED_LOGITS = NormalizedLogits("normalized_logits")
CLASS_LOSS = ClassLossForward("class_loss")
CLASS_LOSS_BACKWARD = ClassLossBackward("class_loss_backward")
