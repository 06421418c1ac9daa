"""Patterns of the primitives that combine elements: of their operands, of a row, of a set or of a matrix.

Each rule takes one operand, and gives sets that broadcast to the result. It follows what the primitive declares as its
`dependence`.
"""

from __future__ import annotations

import math

import numpy as np

from numtensor.kernels.planning.attention import KEY, VALUE
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT
from numtensor.primitives.convolution import AXES
from numtensor.primitives.families.pointwise import Pointwise, flat
from numtensor.primitives.labels import PICK
from numtensor.transforms.sparse.facts import Role
from numtensor.transforms.sparse.index_sets import (
    EMPTY,
    IndexSets,
    collected,
    numbered,
    over_all,
    over_dims,
    require_room,
    union,
)
from numtensor.transforms.sparse.moving import Applied, over_windows, tap_places


def unknown(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """Any element may depend on any."""
    return over_all(sets)


def elementwise(step: Applied, position: int, sets: IndexSets) -> IndexSets | None:
    partials = dict(enumerate(step.primitive.partials)) if isinstance(step.primitive, Pointwise) else {}
    return None if partials.get(position) is flat else sets


def where(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    condition = step.ask(0, Role.MASK)
    if not isinstance(condition, np.ndarray):
        return sets
    return sets.at(np.where(condition == (position == 1), sets.ids, EMPTY))


def pairing(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """A complex number has one set for both its parts."""
    if step.operands[0].dtype.is_complex:
        return sets.at(sets.ids[..., None])
    return over_dims(sets, [-1]).reshaped(step.shape)


def reduction(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    return over_dims(sets, step.params[0]).reshaped(step.shape) if position == 0 else over_all(sets)


def scan(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """Each round doubles how far back the unions reach."""
    dim, length = step.params, step.shape[step.params]
    require_room(np.minimum(sets.sizes().cumsum(dim), sets.table.shape[1]).sum())
    reach = 1
    while reach < length:
        earlier = np.roll(sets.ids, reach, dim)
        np.moveaxis(earlier, dim, 0)[:reach] = EMPTY
        sets = union([sets, sets.at(earlier)], step.shape)
        reach *= 2
    return sets


def softmax(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    return over_dims(sets, [-1 - (step.params or 0)])


def attention(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """A row of the result meets its own query and row of the mask, and a column only its own column of the values."""
    if position not in (KEY, VALUE):
        return over_dims(sets, [-1])
    sets = over_dims(sets, [-1]) if position == KEY else sets
    if not step.params.is_causal:
        return over_dims(sets, [-2])
    shape = sets.ids.shape
    so_far = scan(step._replace(params=len(shape) - 2, shape=shape), position, sets)
    return so_far.at(so_far.ids[..., np.arange(step.shape[-2]).clip(max=shape[-2] - 1), :])


def fourier(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    return over_dims(sets, step.params.dims)


def labels(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    if step.primitive is PICK:
        return over_dims(sets, [step.params.dim]).reshaped(step.shape)
    return sets.at(np.expand_dims(sets.ids, step.params.dim))


def recurrence(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """The sequences of a batch are apart."""
    dim = step.primitive.batch_dims[position]
    if dim is None:
        return over_all(sets)
    return over_dims(sets, [each for each in range(sets.ids.ndim) if each != dim]).reshaped((-1, 1))


def _over_sets(sets: IndexSets, shape: tuple[int, ...]) -> IndexSets:
    return over_dims(sets.reshaped(shape), [1, 3]).broadcast(shape).reshaped(sets.ids.shape)


def standardization(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    return _over_sets(sets, step.params) if position < step.primitive.inputs else over_all(sets)


def affine_standardization(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    norm, inputs = step.params, step.primitive.inputs
    if position < inputs:
        return _over_sets(sets, norm.sets()).reshaped(step.shape)
    if position not in (inputs + 1, inputs + 2):  # the weight and the bias
        return over_all(sets)
    channels = sets.reshaped((norm.groups, norm.members, 1))
    if inputs > 1:  # in the backward op the weight comes before the sums over a set
        channels = over_dims(channels, [1])
    return channels.broadcast(norm[:4]).reshaped(step.shape)


def per_matrix(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    stack = step.operands[0].shape[:-2]
    return over_dims(sets, range(len(stack), sets.ids.ndim)).reshaped(stack + (1,) * (len(step.shape) - len(stack)))


def solve(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    return over_dims(sets, [-2]) if position == step.primitive.like else per_matrix(step, position, sets)


def matrix_product(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """It is worked out for `factor @ operand`. With the operand on the left, that is the transposed product."""

    def oriented(array: np.ndarray, place: int) -> np.ndarray:
        is_read_transposed = bool(step.params and step.params[place])
        return array.mT if is_read_transposed != (position == 0) else array

    other = 1 - position
    sets = sets.at(oriented(sets.ids, position))
    nonzero = step.ask(other, Role.FACTOR)
    if isinstance(nonzero, np.ndarray):
        sets = _through_nonzeros(oriented(np.broadcast_to(nonzero, step.operands[other].shape), other), sets)
    else:
        sets = over_dims(sets, [-2])
    return sets.at(sets.ids.mT) if position == 0 else sets


def _through_nonzeros(factor: np.ndarray, sets: IndexSets) -> IndexSets:
    stack = np.broadcast_shapes(factor.shape[:-2], sets.ids.shape[:-2])
    shape = (*stack, factor.shape[-2], sets.ids.shape[-1])
    factor = np.broadcast_to(factor, stack + factor.shape[-2:])
    require_room(np.count_nonzero(factor) * shape[-1])
    *matrix, row, inner = np.nonzero(factor)
    sources = np.broadcast_to(sets.ids, stack + sets.ids.shape[-2:])[(*matrix, inner)]
    return collected(sets.at(sources), numbered(shape)[(*matrix, row)], shape)


def pairs(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    points = over_dims(sets, [-1])
    return points.at(points.ids.mT) if position else points


def convolution(step: Applied, position: int, sets: IndexSets) -> IndexSets:
    """Each tensor is seen with the three axes that `AXES` names, and one flat dim for its space."""
    windows, groups = step.params
    source, target = step.primitive.roles[position], step.primitive.result
    shapes = dict(zip(step.primitive.roles, (each.shape for each in step.operands))) | {target: step.shape}
    sizes = {"n": shapes[IMAGE][0], "g": groups, "c": shapes[WEIGHT][1], "o": shapes[WEIGHT][0] // groups}
    seen = {role: (*(sizes[axis] for axis in axes), math.prod(windows[role])) for role, axes in AXES.items()}
    sets = sets.reshaped(seen[source])

    if WEIGHT in (source, target):  # a tap meets nearly all places
        (summed,) = set(AXES[source]) - set(AXES[target])
        sets = over_dims(sets, [AXES[source].index(summed), 3])
        order = [AXES[source].index(axis if axis in AXES[source] else summed) for axis in AXES[target]]
        sets = sets.at(sets.ids.transpose(*order, 3))
    elif isinstance(nonzero := step.ask(1 - position, Role.FACTOR), np.ndarray):
        weight = np.broadcast_to(nonzero, shapes[WEIGHT]).reshape(seen[WEIGHT])
        sets = _through_taps(weight, tap_places(windows), sets, source, seen[target])
    else:
        shape = (sizes["n"], groups, 1, seen[target][3])
        sets = over_windows(over_dims(sets, [2]), windows, source == RESPONSE, shape)
    return sets.broadcast(seen[target]).reshaped(step.shape)


def _through_taps(
    weight: np.ndarray, places: np.ndarray, sets: IndexSets, source: int, shape: tuple[int, ...]
) -> IndexSets:
    """Between the image and the response, by the taps that are not zero."""
    group, output, channel, tap = (index[:, None] for index in np.nonzero(weight))
    require_room(shape[0] * len(tap) * places.shape[1])
    pixels = places[tap[:, 0]]
    in_image = slice(None), group, channel, pixels
    in_response = slice(None), group, output, np.arange(places.shape[1])
    read, written = (in_image, in_response) if source == IMAGE else (in_response, in_image)
    return collected(sets.at(sets.ids[read]), np.where(pixels < 0, -1, numbered(shape)[written]), shape)
