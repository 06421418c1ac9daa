"""Each sample's score for its own label, which is the core of `nll_loss`, and the transpose of taking it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.errors import BadIndexError
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.sets import ClassLoss
from numtensor.primitives.rule_helpers import all_batched


class Labelling(NamedTuple):
    dim: int  # of the scores, along which the classes lie
    classes: int
    ignored: int  # a sample with this label gives 0
    negates: bool

    def scores_shape(self, samples: Ints) -> Ints:
        return (*samples[: self.dim], self.classes, *samples[self.dim :])


def labelling_of(scores: Layout, loss: ClassLoss) -> Labelling:
    return Labelling(loss.dim, scores.shape[loss.dim], loss.ignored, negates=False)


def bad_label_message(classes: int) -> str:
    return f"target {{}} is out of bounds for {classes} classes"


class PickLabelled(LinearPrimitive):
    """(scores, labels). params: a Labelling. The kernel checks the labels."""

    may_raise = True
    dependence = DependenceKind.LABELS
    layer_role = LayerRole.ROUTINELY_DROPS
    saves = ((1,),)
    drops = has_constant_parts = True

    def fills(self, params: Labelling) -> bool:
        return True

    def _shapes(self, samples: Ints, params: Labelling) -> tuple[Ints, Ints]:
        """Those of the first operand and of the result."""
        return params.scores_shape(samples), samples

    def layout(self, operands: Values, params: Labelling) -> Layout:
        values, labels = operands
        expected, result = self._shapes(labels.shape, params)
        if values.shape != expected or labels.dtype is not dtypes.int64:
            raise RuntimeError(f"{self.name}: {values} and labels like {labels} do not fit {params}")
        return values.resized(result)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Labelling) -> Run:
        message = bad_label_message(params.classes)
        planners = backend.labels.planners(out.dtype)
        planner = planners.pick if self is PICK else planners.place
        return planner(
            out,
            operands[0],
            operands[1],
            params.dim,
            params.ignored,
            params.negates,
            lambda label: BadIndexError(message.format(label)),
        )

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return apply2(PLACE if self is PICK else PICK, g, saved[1], plan.params), None

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        values, labels = all_batched(args, batched, size)
        return apply2(self, values, labels, plan.params._replace(dim=plan.params.dim + 1))


class PlaceLabelled(PickLabelled):
    """(values, labels): scores that are zero but for each sample's value at its label."""

    may_raise = False  # it only follows a `PickLabelled` with the same labels
    layer_role = LayerRole.NONE

    def _shapes(self, samples: Ints, params: Labelling) -> tuple[Ints, Ints]:
        return samples, params.scores_shape(samples)


PICK = PickLabelled("pick_labelled")
PLACE = PlaceLabelled("place_labelled")
