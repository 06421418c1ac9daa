"""The rules of all primitives, with masks: what the engine and forward mode call."""

from __future__ import annotations

from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.reuse import is_large
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.masks import attending, class_losses, dependence, pairs, recurrent, rowwise, sampling
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Masked, as_tensor, cleaned, known, mask_of, masked, tensor_of
from numtensor.history.masks.sparse import placed, through_to_the_base
from numtensor.history.masks.tensors import unless_full
from numtensor.history.masks.writes import is_in_chain, moves_counts, through_write, with_counts
from numtensor.primitives import views
from numtensor.primitives.labels import PICK
from numtensor.primitives.pointwise import DIV, MUL, NE, OR, RELU, RELU_BACKWARD

# How masks pass through each kind of primitive. A primitive names its kind itself.
_DEPENDENCES: dict[DependenceKind, Dependence] = {
    DependenceKind.UNKNOWN: Dependence(),
    DependenceKind.FORWARDING: dependence.Forwarding(),
    DependenceKind.ELEMENTWISE: dependence.ElementwiseDependence(),
    DependenceKind.PIECEWISE: dependence.Piecewise(),
    DependenceKind.SELECTION: dependence.Selecting(),
    DependenceKind.WHERE: dependence.Choosing(),
    DependenceKind.LINEAR: dependence.LinearDependence(),
    DependenceKind.WEIGHTED: dependence.Weighing(),
    DependenceKind.REARRANGEMENT: dependence.Rearranging(),
    DependenceKind.RESHAPE: dependence.Reshaping(),
    DependenceKind.PAIRING: dependence.Pairing(),
    DependenceKind.SUM: dependence.SUMMING,
    DependenceKind.LABELS: dependence.Picking(),
    DependenceKind.REDUCTION: rowwise.Reducing(),
    DependenceKind.SCAN: rowwise.Scanning(),
    DependenceKind.RECURRENCE: recurrent.Recurring(),
    DependenceKind.SOFTMAX: rowwise.AlongRows(),
    DependenceKind.CLASS_LOSS: class_losses.OverClasses(),
    DependenceKind.ATTENTION: attending.Attending(),
    DependenceKind.FOURIER: rowwise.AlongDims(),
    DependenceKind.STANDARDIZATION: rowwise.Standardizing(),
    DependenceKind.AFFINE_STANDARDIZATION: rowwise.AffineStandardizing(),
    DependenceKind.MATRIX_PRODUCT: rowwise.Multiplying(),
    DependenceKind.LINEAR_MAP: rowwise.Mapping(),
    DependenceKind.PAIRS: pairs.BetweenPairs(),
    DependenceKind.CONVOLUTION: rowwise.Convolving(),
    DependenceKind.SAMPLING: sampling.Sampling(),
    DependenceKind.BILINEAR: sampling.BilinearSampling(),
    DependenceKind.PER_MATRIX: rowwise.PerMatrix(),
    DependenceKind.SPECTRUM: rowwise.Decomposing(),
    DependenceKind.SOLVE: rowwise.Solving(),
}
_SELECTING = DependenceKind.SELECTION, DependenceKind.PIECEWISE
_LONGEST_SEARCH = 24  # nodes


def _is_part_of_layer(plan: Plan, edges: Values) -> bool:
    if plan.primitive is MUL:  # by a constant, as in dropout
        return None in edges
    if plan.primitive is DIV:  # by a number, such as a temperature
        return type(plan.operands[1]) is not Layout
    return plan.primitive.layer_role is LayerRole.PART


def _follows_layers(primitive: Primitive, edges: Values) -> bool:
    """Whether all operands of a primitive that routinely drops come from layers, so that it need start no mask."""
    if primitive is RELU_BACKWARD:  # it is as routine as the relu whose result it takes
        return edges[1] is not None and _follows_layers(RELU, edges[1].edges)
    nodes, has_layer = list(filter(None, edges)), False
    for each in nodes:
        if each.plan is None or not each.edges:  # a bias
            continue
        if each.plan.primitive.layer_role in (LayerRole.LAYER, LayerRole.ROUTINELY_DROPS):
            has_layer = True
        elif _is_part_of_layer(each.plan, each.edges) and len(nodes) < _LONGEST_SEARCH:
            nodes += filter(None, each.edges)
        else:
            return False
    return has_layer


def pull_back(plan: Plan, g: Any, saved: Values, edges: Values, in_place: bool) -> Values:
    """The gradients of a node's operands, for a gradient that is no plain tensor or a plan that `drops` elements."""
    primitive = plan.primitive
    if primitive is views.SLICE and type(g) is Tensor:  # a short cut for loops over rows
        return (placed(primitive.vjp(plan, g, saved, edges)[0], None, edges[0]),)
    if type(g) is Tensor and primitive.dependence in _SELECTING and not any([edge.edges for edge in edges if edge]):
        return primitive.vjp(plan, g, saved, edges)  # its zeros are exact, and a mask would end at these leaves
    mask = mask_of(g)
    if primitive.writes and is_in_chain(plan, saved, edges, in_place):
        return through_write(plan, g, saved, edges, in_place)
    may_stay_sparse = primitive.passes_sparse_gradients and (in_place or is_large(plan.operands[0]))
    if may_stay_sparse and type(g) is not Tensor and (by_base := through_to_the_base(plan, g, edges[0])):
        return (by_base,)
    is_routine = primitive.layer_role is LayerRole.ROUTINELY_DROPS and _follows_layers(primitive, edges)
    if primitive is PICK and plan.layout.is_on_cpu:  # there the mask of ignored labels is seen to be full, or is needed
        is_routine = False
    if mask is None and (is_routine or not plan.drops):
        return primitive.vjp(plan, as_tensor(g), saved, edges)
    if is_routine and primitive.dependence in _SELECTING:
        return _DEPENDENCES[DependenceKind.ELEMENTWISE].pull_back(plan, g, saved, edges)
    return _DEPENDENCES[primitive.dependence].pull_back(plan, g, saved, edges)


def push_forward(plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
    """The tangent of a result. It is clean, and its mask needs nothing that the user's code could change."""
    primitive = plan.primitive
    if not (primitive.has_constant_parts or Masked in map(type, tangents)):
        return primitive.jvp(plan, tangents, args, out)
    if moves_counts(plan, tangents, args):
        return with_counts(plan, tangents, args, out)
    # The mask of a written tangent is found only here, and may turn out to be full.
    tangents = [each.value if type(each) is Masked and each.mask.tensor() is None else each for each in tangents]
    if not (primitive.has_constant_parts or Masked in map(type, tangents)):
        return primitive.jvp(plan, tangents, args, out)
    tangent = _DEPENDENCES[primitive.dependence].push_forward(plan, tangents, args, out)
    return masked(cleaned(tangent), known(tensor_of(mask_of(tangent))), True)


def after_hooks(g: Any, replacement: Tensor, is_changed: bool) -> Any:
    """An element that a hook has made anything but zero counts, and so does a zero that may have a derivative."""
    if not is_changed:
        return masked(replacement, mask_of(g), True)
    tensor = tensor_of(mask_of(g))
    if tensor is None or has_derivatives(replacement):
        return replacement
    return masked(replacement, known(unless_full(apply2(OR, tensor, apply2(NE, replacement, 0)))), True)
