"""The rules of all primitives, with masks: what the engine and forward mode call."""

from __future__ import annotations

from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply2
from numtensor.core.primitive import Plan, Primitive, Values, View
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.masks import dependence, rowwise
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Masked, as_tensor, cleaned, known, mask_of, masked, tensor_of
from numtensor.history.masks.sparse import SPARSE, Placed, placed
from numtensor.history.masks.tensors import unless_full
from numtensor.history.masks.writes import through_write
from numtensor.history.sparse_gradients import through_view
from numtensor.primitives import activations, affine_norm, linalg, normalization, norms, pointwise, reductions, views
from numtensor.primitives.convolution import Convolution
from numtensor.primitives.indexing import Gather, Scatter
from numtensor.primitives.labels import PICK, Pick
from numtensor.primitives.pointwise import MUL, NE, OR, RELU, RELU_BACKWARD, Pointwise, Selection, Where
from numtensor.primitives.pooling import GATHER_MAXIMA, POOL_TAKE, Pool
from numtensor.primitives.shape import Cat, Flip, Pad
from numtensor.primitives.softmax import LOG_SOFTMAX, Softmax, SoftmaxBackward
from numtensor.primitives.transfer import Transfer

ELEMENTWISE, LINEAR = dependence.ElementwiseDependence(), dependence.LinearDependence()

# A primitive takes the entry of its nearest class.
DEPENDENCES: dict[type, Dependence] = {
    Primitive: Dependence(),
    **dict.fromkeys((Pointwise, views.Copy, views.Expand), ELEMENTWISE),
    Selection: dependence.Selecting(),
    Where: dependence.Choosing(),
    **dict.fromkeys((View, views.Put, views.Assemble, views.Overwrite, Pad, Cat, Flip, Transfer), LINEAR),
    **dict.fromkeys((Gather, Scatter, Pool, reductions.Cumsum, reductions.Extreme), LINEAR),
    Pick: dependence.Picking(),
    **dict.fromkeys((views.Permute, views.Slice), dependence.Rearranging()),
    views.Reshape: dependence.Reshaping(),
    reductions.Sum: dependence.SUMMING,
    **dict.fromkeys((reductions.Prod, norms.Length, norms.PowerNorm), rowwise.Reducing()),
    **dict.fromkeys((reductions.Cumprod, reductions.Recurrence), rowwise.Scanning()),
    **dict.fromkeys((Softmax, SoftmaxBackward), rowwise.AlongRows()),
    normalization.Standardize: rowwise.Standardizing(inputs=1),
    normalization.StandardizeBackward: rowwise.Standardizing(inputs=2),
    affine_norm.Normalize: rowwise.AffineStandardizing(inputs=1),
    affine_norm.NormalizeBackward: rowwise.AffineStandardizing(inputs=2),
    linalg.Matmul: rowwise.Multiplying(),
    linalg.Factorisation: rowwise.PerMatrix(),
    **dict.fromkeys((linalg.Solve, linalg.SolveTriangular), rowwise.Solving()),
    Convolution: rowwise.Convolving(),
}

# These drop elements in every step of ordinary training. Right after a layer they start no mask, since it would cost
# each step several passes, and could drop only a row that the layer had made from values that are not finite.
_ROUTINE = frozenset((RELU, RELU_BACKWARD, GATHER_MAXIMA, POOL_TAKE, PICK))
_LAYERS = (linalg.Matmul, Convolution, normalization.Standardize, affine_norm.Normalize)
_PARTS_OF_LAYERS = frozenset(
    (views.RESHAPE, views.PERMUTE, views.SLICE, views.COPY, reductions.SUM, reductions.MEAN,
     pointwise.ADD, normalization.AFFINE, LOG_SOFTMAX, pointwise.TANH, pointwise.SIGMOID,
     activations.GELU, activations.GELU_TANH, activations.SILU, activations.ELU, activations.LEAKY_RELU)
)  # fmt: skip
_LONGEST_SEARCH = 24  # nodes


def _dependence_of(primitive: Primitive) -> Dependence:
    kind = type(primitive)
    if kind not in DEPENDENCES:
        DEPENDENCES[kind] = next(DEPENDENCES[base] for base in kind.__mro__ if base in DEPENDENCES)
    return DEPENDENCES[kind]


def _is_part_of_layer(plan: Plan, edges: Values) -> bool:
    if plan.primitive is MUL:  # by a constant, as in dropout
        return None in edges
    if plan.primitive is pointwise.DIV:  # by a number, such as a temperature
        return type(plan.operands[1]) is not Layout
    return plan.primitive in _PARTS_OF_LAYERS


def _follows_layers(primitive: Primitive, edges: Values) -> bool:
    if primitive is RELU_BACKWARD:  # it is as routine as the relu whose result it takes
        return edges[1] is not None and _follows_layers(RELU, edges[1].edges)
    nodes, has_layer = list(filter(None, edges)), False
    for each in nodes:
        if each.plan is None or not each.edges:  # a bias
            continue
        if isinstance(each.plan.primitive, _LAYERS) or each.plan.primitive in _ROUTINE:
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
    mask = mask_of(g)
    if in_place and primitive.writes:
        return through_write(plan, g, saved, edges)
    if in_place and type(g) is not Tensor:
        part = g.value if type(g) is Masked else g
        if type(part) in SPARSE and (viewed := through_view(plan, part, edges[0])):
            return (placed(viewed, mask.inner, edges[0]) if type(mask) is Placed else viewed,)
    is_routine = primitive in _ROUTINE and _follows_layers(primitive, edges)
    if mask is None and (is_routine or not plan.drops):
        return primitive.vjp(plan, as_tensor(g), saved, edges)
    if is_routine and isinstance(primitive, Selection):
        return ELEMENTWISE.pull_back(plan, g, saved, edges)
    return _dependence_of(primitive).pull_back(plan, g, saved, edges)


def push_forward(plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
    """The tangent of a result. It is clean and its mask is found, since the user's code runs before the next op."""
    primitive = plan.primitive
    if not (primitive.has_constant_parts or Masked in map(type, tangents)):
        return primitive.jvp(plan, tangents, args, out)
    tangent = _dependence_of(primitive).push_forward(plan, tangents, args, out)
    return masked(cleaned(tangent), known(tensor_of(mask_of(tangent))), True)


def after_hooks(g: Any, replacement: Tensor, is_changed: bool) -> Any:
    """An element that a hook has made anything but zero counts, and so does a zero that may have a derivative."""
    if not is_changed:
        return masked(replacement, mask_of(g), True)
    tensor = tensor_of(mask_of(g))
    if tensor is None or has_derivatives(replacement):
        return replacement
    return masked(replacement, known(unless_full(apply2(OR, tensor, apply2(NE, replacement, 0)))), True)
