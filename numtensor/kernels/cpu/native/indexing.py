"""Kernels that move the elements which an index names. One that meets a bad index returns that index's address.

`gather` and `scatter` are row functions, as `native.rows` defines them. Their extra words are the size and the stride
of the indexed dim, and then what to load ahead, or zeros: the distances for the two operands that are walked in order,
and for a gather the distance and the bytes of the source's next row.

The other two serve an index that names whole *slices*, each of adjacent elements, as for an embedding.
`cpu/slices.py` lays out their plans.
"""

from __future__ import annotations

from typing import Any

from numba import types, uint64
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import bits_type, element_type
from numtensor.kernels.cpu.native.intrinsics import LINE, interleave, move, pointer, read, stack, words, write
from numtensor.kernels.cpu.native.rows import COMBINE
from numtensor.kernels.cpu.native.vectors import Vectors

TILE = 512  # indices that are sifted at a time
TILE_BYTES = 8 * TILE
AHEAD = 8  # slices between the request for one and its use
MOST_FETCHED = 16 * LINE  # of a stretch; the CPU follows a longer one by itself


def _combiner(op: str, name: str) -> Any:
    return inline(COMBINE["amax" if (op, name) == ("sum", "bool") else op])


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = Vectors(builder, "float32", 1)
        vectors.prefetch(vectors.address(args[0]))

    return types.void(types.int64), generate


@inline
def _request(address: int, nbytes: int) -> None:
    """Starts to load a stretch of memory. Any address is safe."""
    for offset in range(0, min(nbytes, MOST_FETCHED), LINE):
        _prefetch(address + offset)


@inline
def _four_indices(address: int, limit: int) -> Any:
    """And whether all are below `limit`. LLVM unrolls no loop that may end at any element."""
    a, b, c, d = words(address)[0], words(address)[1], words(address)[2], words(address)[3]
    return a, b, c, d, max(max(uint64(a), uint64(b)), max(uint64(c), uint64(d))) < uint64(limit)


def gather(size: int) -> Any:
    element = bits_type(size)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step, index_step, limit, stride = w[0], w[1], w[2], w[3], w[4], w[5]
        out, source, indices = at[0], at[1], at[2]
        if index_step == 0 and out_step == size and step == size and 0 <= words(indices)[0] < limit:
            chosen = pointer(source + words(indices)[0] * stride, element)
            for i in range(length):
                write(pointer(out, element), i, read(chosen, i))
            return 0
        done = 0
        if index_step == 8 and out_step == size and step == 0 and stride == size:
            for offset in range(0, w[9], LINE):
                _prefetch(source + w[8] + offset)
            taken, values = pointer(out, element), pointer(source, element)
            while done + 4 <= length:
                a, b, c, d, are_inside = _four_indices(indices + 8 * done, limit)
                if not are_inside:
                    break
                taken[done], taken[done + 1] = values[a], values[b]
                taken[done + 2], taken[done + 3] = values[c], values[d]
                done += 4
        if w[6]:
            _request(out + w[6], length * out_step)
            _request(indices + w[7], length * index_step)
        for i in range(done, length):
            index = words(indices + i * index_step)[0]
            if uint64(index) >= uint64(limit):
                return indices + i * index_step
            pointer(out + i * out_step, element)[0] = pointer(source + i * step + index * stride, element)[0]
        return 0

    return run


def scatter(op: str, name: str) -> Any:
    element = element_type(name)
    combine = _combiner(op, name)
    size = element.bitwidth // 8

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, index_step, step, limit, stride = w[0], w[1], w[2], w[3], w[4], w[5]
        out, indices, source = at[0], at[1], at[2]
        if index_step == 0 and out_step == size and step == size and 0 <= words(indices)[0] < limit:
            chosen = pointer(out + words(indices)[0] * stride, element)
            for i in range(length):
                write(chosen, i, combine(chosen[i], read(pointer(source, element), i)))
            return 0
        done = 0
        if index_step == 8 and out_step == 0 and stride == size:
            targets = pointer(out, element)
            while done + 4 <= length:
                a, b, c, d, are_inside = _four_indices(indices + 8 * done, limit)
                if not are_inside:
                    break
                if (a ^ b) | (a ^ c) | (a ^ d) == 0:  # through memory, each element of a run would wait for the last
                    total = targets[a]
                    while done < length and words(indices)[done] == a:
                        total = element(combine(total, pointer(source + done * step, element)[0]))
                        done += 1
                    targets[a] = total
                    continue
                values = source + done * step
                targets[a] = combine(targets[a], pointer(values, element)[0])
                targets[b] = combine(targets[b], pointer(values + step, element)[0])
                targets[c] = combine(targets[c], pointer(values + 2 * step, element)[0])
                targets[d] = combine(targets[d], pointer(values + 3 * step, element)[0])
                done += 4
        if w[6]:
            _request(indices + w[6], length * index_step)
            _request(source + w[7], length * step)
        for i in range(done, length):
            index = words(indices + i * index_step)[0]
            if uint64(index) >= uint64(limit):
                return indices + i * index_step
            target = pointer(out + i * out_step + index * stride, element)
            target[0] = combine(target[0], pointer(source + i * step, element)[0])
        return 0

    return run


@inline
def _copy_slice(target: int, source: int, nbytes: int) -> None:
    """Of at least 16 bytes. The last move overlaps the one before it."""
    if nbytes >= 64:
        for offset in range(0, nbytes - 64, 64):
            move(target + offset, source + offset, 64)
        move(target + nbytes - 64, source + nbytes - 64, 64)
    else:
        for offset in range(0, nbytes - 16, 16):
            move(target + offset, source + offset, 16)
        move(target + nbytes - 16, source + nbytes - 16, 16)


def take_slices() -> Any:
    """A block copies `share` consecutive slices of one sample's result."""

    def run(plan: int, args: int, start: int, stop: int) -> int:
        w, at = words(plan), words(args)
        count, limit, nbytes, share, shares = w[0], w[1], w[2], w[3], w[4]
        out_step, stride, index_step = w[5], w[6], w[7]
        for block in range(start, stop):
            sample, part = divide(block, shares)
            out = at[0] + sample * w[8]
            source = at[1] + sample * w[9]
            indices = at[2] + sample * w[10]
            for i in range(part * share, min(part * share + share, count)):
                index = words(indices + i * index_step)[0]
                if uint64(index) >= uint64(limit):
                    return indices + i * index_step
                _request(source + words(indices + min(i + AHEAD, count - 1) * index_step)[0] * stride, nbytes)
                _copy_slice(out + i * out_step, source + index * stride, nbytes)
        return 0

    return run


def put_slices(op: str, name: str) -> Any:
    """A block owns `share` consecutive slices of one sample's result, and takes their values in the index's order."""
    element = element_type(name)
    combine = _combiner(op, name)
    size = element.bitwidth // 8

    def run(plan: int, args: int, start: int, stop: int) -> int:
        w, at = words(plan), words(args)
        count, limit, nbytes, share, shares = w[0], w[1], w[2], w[3], w[4]
        stride, step, index_step = w[5], w[6], w[7]
        width = divide(nbytes, size)[0]
        owned = words(stack(TILE_BYTES))
        block = start
        while block < stop:  # one scan of the index serves all the neighbouring blocks of a sample
            sample, part = divide(block, shares)
            parts = min(stop - block, shares - part)
            block += parts
            out = at[0] + sample * w[8]
            source = at[3] + sample * w[9]
            indices = at[2] + sample * w[10]
            for first in range(0, count, TILE):
                found = 0
                for i in range(first, min(first + TILE, count)):
                    index = words(indices + i * index_step)[0]
                    if uint64(index) >= uint64(limit):
                        return indices + i * index_step
                    owned[found] = i
                    found += uint64(index - part * share) < uint64(parts * share)
                for k in range(found):
                    later = owned[min(k + AHEAD, found - 1)]
                    _request(source + later * step, nbytes)
                    _request(out + words(indices + later * index_step)[0] * stride, nbytes)
                    target = pointer(out + words(indices + owned[k] * index_step)[0] * stride, element)
                    values = pointer(source + owned[k] * step, element)
                    for j in range(width):
                        write(target, j, combine(target[j], read(values, j)))
                        interleave(1)
        return 0

    return run
