"""How masks pass through cross_entropy and nll_loss."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Mask, as_tensor, mask_of, masked
from numtensor.history.masks.tensors import as_counts, both, from_counts, unless_full
from numtensor.primitives.labels import PLACE, labelling_of
from numtensor.primitives.pointwise import NE
from numtensor.primitives.rule_helpers import is_final_pass
from numtensor.primitives.softmax import LOG_SOFTMAX
from numtensor.primitives.views import expand, reshape


class OverClasses(Dependence):
    """A sample counts unless its label is ignored. Of its logits all count, and of its log-probabilities one."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        grad, *others = plan.primitive.vjp(plan, as_tensor(g), saved, edges)
        loss, target, mask = plan.params, saved[1], mask_of(g)
        has_labels = target._layout.dtype is dtypes.int64
        if mask is None and not has_labels:
            return grad, *others

        def of_scores(samples: Tensor | None) -> Tensor | None:
            if has_labels:
                samples = both(samples, apply2(NE, target, loss.ignored))
            scores, before = plan.operands[0], edges[0].plan
            labelling = labelling_of(scores, loss)
            later_dims = scores.ndim - 1 - loss.dim
            follows_softmax = (
                before is not None and before.primitive is LOG_SOFTMAX and (before.params or 0) == later_dims
            )
            if not (loss.takes_logits or follows_softmax):
                counts = as_counts(samples, target._layout.resized(target._layout.shape, scores.dtype))
                return from_counts(apply2(PLACE, counts, target, labelling))
            if (samples := unless_full(samples)) is None:
                return None
            shape = scores.shape[: loss.dim] + scores.shape[loss.dim + 1 :]
            return reshape(expand(samples, shape), labelling._replace(classes=1).scores_shape(shape))

        # The kernel leaves zeros for ignored labels. A pass that is differentiated again needs the `where` anyway.
        is_clean = mask is None and is_final_pass()
        return masked(grad, Mask(of_scores, mask), is_clean), *others
