"""Cuts the memory of the tensors that are saved into blocks, so that what they share is written once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numtensor.base import dtypes
from numtensor.core.dispatch import current
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor, handle
from numtensor.interop.exchange import Array, read
from numtensor.serialization.container import Entry


class Block(NamedTuple):
    members: list[int]  # the numbers of the tensors that lie in it
    whole: int | None  # the member that has all of its elements, packed in the order of that member's dims
    origin: int  # the address at which it starts
    entry: Entry  # shaped like `whole`, or else flat


def memory_of(tensor: Tensor) -> Tensor:
    """What the tensor holds now, even if another thread gives it new memory later."""
    plain = current(tensor)
    if plain._level is not None:
        read(tensor, "save")  # which refuses a batched one
    while plain._level is not None:
        plain = plain._inner
    if watched:
        catch_up([plain])
    return handle(plain._layout, plain._storage, plain._address)


def own_attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).copy().items() if not hasattr(type(tensor), name)}


def blocks_of(memories: list[Tensor], mixes_dtypes: bool) -> Iterator[Block]:
    for numbers in _neighbours(memories, mixes_dtypes):
        yield from _blocks({number: memories[number] for number in numbers})


def _values(memory: Tensor) -> Array:
    with switched(level=None):
        return read(memory, "save", as_stored=True)


def _width(memory: Tensor) -> int:
    return memory._layout.dtype.itemsize


def _end(memory: Tensor) -> int:
    return memory._address + memory._layout.span * _width(memory)


def _neighbours(memories: list[Tensor], mixes_dtypes: bool) -> list[list[int]]:
    """Groups of tensors whose ranges of addresses meet, all in the order of their numbers."""

    def place(memory: Tensor) -> tuple[str, str, int]:
        dtype = memory._layout.dtype
        # Bools stay apart, since `load` rewrites their bytes to 0 and 1.
        return memory._layout.device, "" if mixes_dtypes and dtype is not dtypes.bool else dtype.name, memory._address

    groups: list[list[int]] = []
    empty = [[number] for number, memory in enumerate(memories) if not memory._layout.numel]
    space, end = None, 0
    for where, number in sorted((place(each), number) for number, each in enumerate(memories) if each._layout.numel):
        if where[:2] != space or where[2] >= end:
            groups.append([])
            space, end = where[:2], 0
        groups[-1].append(number)
        end = max(end, _end(memories[number]))
    return sorted(map(sorted, groups + empty))


def _blocks(group: dict[int, Tensor]) -> Iterator[Block]:
    """A file counts offsets in elements. So tensors that lie half an element apart cannot share a block."""
    widest = max(group.values(), key=_width)
    aligned = {number: each for number, each in group.items() if not (each._address - widest._address) % _width(each)}
    yield from _aligned_blocks(aligned, widest)
    if len(aligned) < len(group):
        yield from _blocks({number: each for number, each in group.items() if number not in aligned})


def _aligned_blocks(group: dict[int, Tensor], widest: Tensor) -> Iterator[Block]:
    start, end = min(each._address for each in group.values()), max(map(_end, group.values()))
    origin = start - (start - widest._address) % _width(widest)
    for number, each in group.items():
        if each._layout.is_dense and (each._address, _end(each)) == (origin, end):
            yield Block(list(group), number, origin, Entry(_values(each)))
            return
    narrowest = min(group.values(), key=_width)
    unit = _width(narrowest)
    if len(group) == 1 and not widest._layout.repeats_elements():
        is_used = None
    else:
        is_used = _used_units(list(group.values()), start, end, unit)
    needed = sum(each._layout.numel * _width(each) // unit for each in group.values())
    if is_used is None or np.count_nonzero(is_used) == needed:
        for number, each in group.items():
            yield Block([number], number, each._address, Entry(_values(each)))
        return
    first = min(group.values(), key=lambda each: each._address)
    flat = _values(handle(narrowest._layout.resized(is_used.shape), first._storage, start))
    yield Block(list(group), None, origin, Entry(flat, is_used, list(group.values()), (start - origin) // unit))


def _used_units(group: list[Tensor], start: int, end: int, unit: int) -> Array:
    """For each `unit` bytes from `start` to `end`, whether one of the tensors has them."""
    is_used = np.zeros((end - start) // unit, bool)
    for each in group:
        layout, units = each._layout, _width(each) // unit
        dims = [(size, stride * units) for size, stride in zip(layout.shape, layout.strides) if stride and size > 1]
        shape, strides = zip(*dims, (units, 1))
        as_strided(is_used[(each._address - start) // unit :], shape, strides)[...] = True
    return is_used
