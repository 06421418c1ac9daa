"""Patterns of the primitives that move elements, and at most add up those that meet. They are exact."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numtensor.base.layout import Ints, Layout
from numtensor.interop.exchange import Array
from numtensor.kernels.planning.padding import spans
from numtensor.kernels.planning.windows import Windows
from numtensor.primitives.views import SLICE, Region
from numtensor.transforms.sparse.facts import Answer, Role
from numtensor.transforms.sparse.index_sets import (
    EMPTY,
    IndexSets,
    collected,
    in_one_table,
    numbered,
    over_dims,
    require_room,
    union,
)


class Applied(NamedTuple):
    """One step, as its pattern rule sees it."""

    primitive: Any
    params: Any
    operands: Any  # their layouts
    shape: Ints  # of the result
    sets: dict[int, IndexSets]  # by position, of the operands that depend on an input
    ask: Callable[[int, Role], Answer]  # about the operand at a position

    def ids_in_one_table(self, *positions: int) -> tuple[list[Array], IndexSets]:
        """The ids of these operands, also of constant ones, and sets in whose table they lie."""
        shared = dict(zip(self.sets, in_one_table(list(self.sets.values()))))
        ids = [
            shared[position].ids if position in shared else np.broadcast_to(EMPTY, self.operands[position].shape)
            for position in positions
        ]
        return ids, next(iter(shared.values()))


def _strided(first: Array, layout: Layout) -> Array:
    """The view that starts at the first element of `first`."""
    return as_strided(first, layout.shape, [stride * first.itemsize for stride in layout.strides])


def _in_memory(ids: Array, frame: Layout) -> Array:
    """Flat, in the order of a dense layout."""
    return ids.transpose(frame.order).ravel()


def _places(region: Region) -> Array:
    """Where the elements of a region lie in the memory of its frame."""
    indices = np.indices(region.layout.shape, sparse=True)
    return sum((index * stride for index, stride in zip(indices, region.layout.strides)), np.array(region.offset))


def reshape(step: Applied) -> IndexSets:
    return step.sets[0].reshaped(step.shape)


def permute(step: Applied) -> IndexSets:
    return step.sets[0].at(step.sets[0].ids.transpose(step.params))


def flip(step: Applied) -> IndexSets:
    return step.sets[0].at(np.flip(step.sets[0].ids, step.params).copy())  # `slice_` takes no negative strides


def roll(step: Applied) -> IndexSets:
    return step.sets[0].at(np.roll(step.sets[0].ids, step.params, range(len(step.params))))


def slice_(step: Applied) -> IndexSets:
    ids = step.sets[0].ids
    source = step.operands[0].restrided(ids.shape, [stride // ids.itemsize for stride in ids.strides])
    starts: Any = (*(slice(start, None) for start in step.params[0]), ...)
    return step.sets[0].at(_strided(ids[starts], SLICE.view(source, step.params)[0]))


def _window(sets: IndexSets, region: Region) -> IndexSets:
    return sets.at(_strided(_in_memory(sets.ids, region.frame)[region.offset :], region.layout))


def window(step: Applied) -> IndexSets:
    return _window(step.sets[0], step.params)


def alias(step: Applied) -> IndexSets:
    return _window(step.sets[0], step.params.region)


def relocate(step: Applied) -> IndexSets:
    own, read = step.params.regions()
    memory = np.full(own.frame.numel, EMPTY)
    memory[_places(own)] = step.sets[0].ids
    return _window(step.sets[0].at(memory), read)


def put(step: Applied) -> IndexSets:
    (base, value), sets = step.ids_in_one_table(0, 1)
    memory = _in_memory(base, step.params.frame).copy()
    memory[_places(step.params)] = value
    return sets.at(_strided(memory, step.params.frame))


def overwrite(step: Applied) -> IndexSets | None:
    """No tape has seen the write, so the history is that of the old values."""
    return step.sets.get(0)


def assemble(step: Applied) -> IndexSets:
    ids, sets = step.ids_in_one_table(*step.sets)
    targets = np.concatenate([_places(step.params[position - 1]).ravel() for position in step.sets])
    frame = step.params[0].frame
    memory = collected(sets.at(np.concatenate([each.ravel() for each in ids])), targets, (frame.numel,))
    return memory.at(_strided(memory.ids, frame))


def cat(step: Applied) -> IndexSets:
    ids, sets = step.ids_in_one_table(*range(len(step.operands)))
    return sets.at(np.concatenate(ids, step.params))


def _padded_places(shape: Ints, widths: Any, mode: str) -> Array:
    """For each element of the padded tensor the flat place of its source, or -1 for the fill."""
    places = numbered(shape)
    for dim, (size, (before, after)) in enumerate(zip(shape, widths)):
        sources = np.full(size + before + after, size)
        for span in spans(size, before, after, mode) if size else ():
            along = np.arange(span.length)
            targets = span.target + span.period * np.arange(span.repeats)[:, None] + along
            sources[targets] = span.source + span.step * along
        places = np.insert(places, size, -1, dim).take(sources, dim)
    return places


def _taken(sets: IndexSets, places: Array) -> IndexSets:
    """The sets at these flat places, and an empty one for -1."""
    return sets.at(np.append(sets.ids, EMPTY)[places])


def pad(step: Applied) -> IndexSets:
    return _taken(step.sets[0], _padded_places(step.operands[0].shape, *step.params))


def unpad(step: Applied) -> IndexSets:
    return collected(step.sets[0], _padded_places(step.shape, *step.params), step.shape)


def tap_places(windows: Windows) -> Array:
    """By flat tap and flat window, the flat place in the image, or -1 outside it."""
    rank = len(windows.image)
    require_room(math.prod(windows.taps) * math.prod(windows.counts))
    indices = np.indices((*windows.taps, *windows.counts), sparse=True)
    places = np.array(0)
    is_inside = np.array(True)
    for dim, size in enumerate(windows.image):
        along = indices[dim] * windows.dilation[dim] + indices[rank + dim] * windows.stride[dim] - windows.padding[dim]
        places = places * size + along
        is_inside = is_inside & (along >= 0) & (along < size)
    return np.where(is_inside, places, -1).reshape(math.prod(windows.taps), math.prod(windows.counts))


def over_windows(sets: IndexSets, windows: Windows, is_transposed: bool, shape: Ints) -> IndexSets:
    """From each of a stack of images to its windows, or the other way."""
    pixels, count = math.prod(windows.image), math.prod(windows.counts)
    images = math.prod(shape) // (pixels if is_transposed else count)
    taps = tap_places(windows)
    require_room(images * taps.size)
    in_images = np.where(taps < 0, -1, numbered((images, 1, 1)) * pixels + taps)
    if is_transposed:
        return collected(sets.reshaped((images, 1, count)), in_images, shape)
    return collected(_taken(sets, in_images), numbered((images, 1, count)), shape)


def pool(step: Applied) -> IndexSets:
    return over_windows(step.sets[0], step.params[0], step.primitive.is_transposed, step.shape)


def resample(step: Applied) -> IndexSets:
    sets = step.sets[0]
    for dim, axis in enumerate(step.params, len(step.shape) - len(step.params)):
        if axis is not None:
            shape = (*sets.ids.shape[:dim], axis.count, *sets.ids.shape[dim + 1 :])
            require_room(sets.ids.size // axis.size * len(axis.places))
            sets = collected(sets.at(sets.ids.take(axis.places, dim)), numbered(shape).take(axis.owners, dim), shape)
    return sets


def _points_into(answer: Answer, index: Layout, target: Layout, dim: int) -> bool:
    """Whether the index has a place for each of these windows, along a last dim that has their images."""
    if not isinstance(answer, Windows) or dim != index.ndim - 1:
        return False
    return (index.shape[dim], target.shape[dim]) == (math.prod(answer.counts), math.prod(answer.image))


def gather(step: Applied) -> IndexSets:
    sets, dim = step.sets[0], step.params
    index: Any = step.ask(1, Role.INDEX)
    if isinstance(index, np.ndarray):
        return sets.at(np.take_along_axis(sets.ids, np.broadcast_to(index, step.shape), dim))
    if _points_into(index, step.operands[1], step.operands[0], dim):
        return over_windows(sets, index, False, step.shape)
    return over_dims(sets, [dim]).broadcast(step.shape)


def scatter(step: Applied) -> IndexSets:
    dim, combine = step.params
    if 2 not in step.sets and combine != "set":
        return step.sets[0]
    index: Any = step.ask(1, Role.INDEX)
    parts = [step.sets[0]] if 0 in step.sets else []
    if isinstance(index, np.ndarray):
        targets = np.take_along_axis(numbered(step.shape), np.broadcast_to(index, step.operands[1].shape), dim)
        if combine == "set":
            (base, source), sets = step.ids_in_one_table(0, 2)
            last = np.full(base.size, -1)  # of the sources that go to one place, the last stays
            np.maximum.at(last, targets.ravel(), np.arange(targets.size))
            last = last.reshape(step.shape)
            return sets.at(np.where(last < 0, base, np.append(source, EMPTY)[last]))
        parts.append(collected(step.sets[2], targets, step.shape))
    elif 2 in step.sets and _points_into(index, step.operands[1], step.operands[0], dim):
        parts.append(over_windows(step.sets[2], index, True, step.shape))
    elif 2 in step.sets:
        parts.append(over_dims(step.sets[2], [dim]))
    return union(parts, step.shape)


def scatter_into(step: Applied) -> IndexSets:
    """A scatter into a window of the base, and a put of the outcome."""
    region, dim, combine = step.params
    base = {0: step.sets[0]} if 0 in step.sets else {}
    in_window = step.sets | {0: _window(base[0], region)} if base else step.sets
    operands = (region.layout, *step.operands[1:])
    part = scatter(step._replace(params=(dim, combine), operands=operands, shape=region.layout.shape, sets=in_window))
    return put(step._replace(params=region, operands=(step.operands[0], region.layout), sets=base | {1: part}))
