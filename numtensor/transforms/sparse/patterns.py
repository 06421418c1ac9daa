"""The pattern of a recording: which results may depend on which inputs, for any values of those.

A primitive needs no rule here. One that moves elements has an exact rule, any other is judged by the `dependence` that
it declares, and if that says too little, each element of its result depends on all of its operands.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from numtensor.core.mask_traits import DependenceKind
from numtensor.errors import OutOfMemoryError
from numtensor.primitives import indexing, pooling, reductions, resampling, shape, strides, transfer, views, writes
from numtensor.primitives.markers import RuleCall, RuleOutput
from numtensor.primitives.scatter_into import ScatterInto
from numtensor.primitives.view_copies import ViewCopy
from numtensor.transforms.sparse import index_sets, mixing, moving
from numtensor.transforms.sparse.facts import Answer, Facts, Question, Role
from numtensor.transforms.sparse.index_sets import IndexSets, TooDense
from numtensor.transforms.sparse.moving import Applied
from numtensor.transforms.sparse.recording import Recording, Step, last_uses

OperandRule = Callable[[Applied, int, IndexSets], IndexSets | None]

_MOVES: dict[Any, Callable[[Applied], IndexSets | None]] = {
    views.Reshape: moving.reshape,
    views.Permute: moving.permute,
    views.Slice: moving.slice_,
    views.Window: moving.window,
    views.Alias: moving.alias,
    strides.AsStrided: moving.relocate,
    writes.Put: moving.put,
    writes.Assemble: moving.assemble,
    writes.UnrecordedWrite: moving.overwrite,
    shape.Cat: moving.cat,
    shape.Flip: moving.flip,
    shape.Roll: moving.roll,
    shape.Pad: moving.pad,
    shape.Unpad: moving.unpad,
    indexing.Gather: moving.gather,
    indexing.Scatter: moving.scatter,
    ScatterInto: moving.scatter_into,
    pooling.GatherMaxima: moving.gather,
    pooling.Pool: moving.pool,
    resampling.Resample: moving.resample,
}
# These declare themselves linear, which says nothing of a pattern.
_BY_CLASS: dict[Any, OperandRule] = {
    reductions.Extreme: mixing.reduction,
    reductions.Cumsum: mixing.scan,
    transfer.Transfer: mixing.elementwise,
}
_BY_DEPENDENCE: dict[DependenceKind, OperandRule] = {
    DependenceKind.ELEMENTWISE: mixing.elementwise,
    DependenceKind.PIECEWISE: mixing.elementwise,
    DependenceKind.SELECTION: mixing.elementwise,
    DependenceKind.WHERE: mixing.where,
    DependenceKind.PAIRING: mixing.pairing,
    DependenceKind.SUM: mixing.reduction,
    DependenceKind.LABELS: mixing.labels,
    DependenceKind.REDUCTION: mixing.reduction,
    DependenceKind.SCAN: mixing.scan,
    DependenceKind.RECURRENCE: mixing.recurrence,
    DependenceKind.SOFTMAX: mixing.softmax,
    DependenceKind.ATTENTION: mixing.attention,
    DependenceKind.FOURIER: mixing.fourier,
    DependenceKind.STANDARDIZATION: mixing.standardization,
    DependenceKind.AFFINE_STANDARDIZATION: mixing.affine_standardization,
    DependenceKind.MATRIX_PRODUCT: mixing.matrix_product,
    DependenceKind.PAIRS: mixing.pairs,
    DependenceKind.CONVOLUTION: mixing.convolution,
    DependenceKind.PER_MATRIX: mixing.per_matrix,
    DependenceKind.SPECTRUM: mixing.per_matrix,
    DependenceKind.SOLVE: mixing.solve,
}


def _through(step: Step, operands: list[IndexSets | None], ask: Callable[[int, Role], Answer]) -> IndexSets | None:
    """None if no element of the result depends on an input."""
    primitive: Any = step.primitive.view if isinstance(step.primitive, ViewCopy) else step.primitive
    present = {position: sets for position, sets in enumerate(operands) if sets is not None and sets.ids.size}
    if not present:
        return None
    if primitive is RuleCall:  # it has one set for all its results
        return index_sets.union(list(map(index_sets.over_all, present.values())), ())
    if not step.layout.numel:
        return None
    if primitive is RuleOutput:
        return present[0].broadcast(step.layout.shape)
    applied = Applied(primitive, step.params, step.operands, step.layout.shape, present, ask)
    if move := _MOVES.get(type(primitive)):
        return move(applied)
    rule = _BY_CLASS.get(type(primitive)) or _BY_DEPENDENCE.get(primitive.dependence, mixing.unknown)
    parts = [part for position, sets in present.items() if (part := rule(applied, position, sets)) is not None]
    return index_sets.union(parts, applied.shape) if parts else None


def detect(recording: Recording, facts: Facts) -> Any:
    """A csr_array of bools with sorted rows. The results and the inputs are flat, and laid end to end."""
    structure = recording.structure
    found: list[IndexSets | None] = list(index_sets.of_inputs([layout.shape for layout in structure.inputs]))
    columns = sum(layout.numel for layout in structure.inputs)

    def ask(step: int, position: int, role: Role) -> Answer:
        return facts.ask(recording, Question(step, position, role))

    culprit = "its results"
    try:
        for number, (step, finished) in enumerate(zip(structure.steps, last_uses(structure.steps, structure.results))):
            culprit = f"its {recording.nodes[number].plan.primitive.name}"  # type: ignore[union-attr]
            operands = [None if source is None else found[source] for source in step.sources]
            found.append(_through(step, operands, partial(ask, number)))
            for source in finished:
                found[source] = None
        blocks = []
        for result, layout in zip(structure.results, structure.outputs):
            sets = None if result is None else found[result]
            blocks.append(sparse.csr_array((layout.numel, columns), dtype=np.bool) if sets is None else sets.rows()[1:])
    except TooDense as error:
        raise OutOfMemoryError(
            f"{recording.level.name}: the function is not sparse. At {culprit} the pattern would grow to about "
            f"{error.args[0]:.1e} entries, which do not fit in memory. Multiply by the matrix with jvp or vjp instead."
        ) from None
    pattern = sparse.vstack(blocks, format="csr")
    pattern.sort_indices()
    return pattern
