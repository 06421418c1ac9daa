"""What every planner needs: kernels bound to their words, tables, divisors, and numbers as bits."""

from __future__ import annotations

import ctypes
import operator
import struct
from array import array
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from numtensor.base import dtypes
from numtensor.base.halves import bits_of
from numtensor.base.layout import Ints, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import MAX_BLOCKS, THREADS, TILE
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.recording import Launch, active
from numtensor.kernels.formats import no_kernel, require_kernel

NARROW_LIMIT = (1 << 31) - 2 * TILE  # the last tile may count past the end


def nothing(*_: Any) -> None:
    """The program for an empty result."""


@cache
def _launcher(name: str, *arguments: str | int) -> Run:
    return gpu().kernel(name, arguments)


def bind(kernel: tuple[Any, ...], tiles: int, *words: int | memory.DeviceBlock) -> Run:
    """`run(*rest)`, which launches `kernel` over `tiles` on these words, then the rest. A table gives its address."""
    if not tiles:
        return nothing
    launch = _launcher(*kernel)
    blocks = min(tiles, MAX_BLOCKS)
    fixed: Ints = tuple([getattr(each, "address", each) for each in words])

    def run(*rest: int, tables: Any = words) -> None:  # the default keeps them alive
        if active.recording is not None:
            active.recording.launches.append(Launch(kernel, blocks, fixed + rest))
        elif status := launch(blocks, *fixed, *rest):
            raise gpu().error(status)  # type: ignore[union-attr]

    return run


def for_each(kernel: tuple[Any, ...], count: int, *words: int | memory.DeviceBlock) -> Run:
    """Binds a kernel that takes `count` first, and has a thread for each."""
    return bind(kernel, ceil_div(count, THREADS), count, *words)


def upload(words: Iterable[int]) -> memory.DeviceBlock:
    data = array("q", words).tobytes()
    block = memory.tables.allocate(len(data))
    gpu().upload_bytes(block.address, data)
    hold(block)
    return block


def hold(block: memory.DeviceBlock) -> None:
    """If launches are being recorded, keep a table for as long as they may run."""
    if active.recording is not None:
        active.recording.tables.append(block)


@lru_cache(maxsize=1024)
def table(*words: int) -> memory.DeviceBlock:
    """Words that never change. Many plans have the same ones."""
    return upload(words)


def index_type(*reaches: int) -> str:
    """The integer in which a kernel can count and offset this far."""
    return "int32" if max(reaches) < NARROW_LIMIT else "int64"


def divisor(value: int, index: str = "int64") -> Ints:
    """The value, a multiplier and a shift, with which `native.intrinsics.quotient` needs no division instruction.

    It is Granlund and Montgomery's method, exact for every dividend that `index` can hold.
    """
    bits = int(index[3:])
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << bits) // value + 1
    return value, multiplier - (multiplier >> bits - 1 << bits), shift


def walk_words(dims: Iterable[Sequence[int]], operands: int, index: str = "int64") -> list[int]:
    """What `native.walk.locator` reads, for dims of (size, stride of each operand) with the outermost first.

    The words are the outermost strides; then from the innermost dim outwards, a divisor and strides; then a 0.
    """
    (_, *strides), *inner = collapse((size or 1, *strides) for size, *strides in dims) or [(1,) + (0,) * operands]
    words = list(strides)
    for size, *strides in reversed(inner):
        words += (*divisor(size, index), *strides)
    return [*words, 0]


def walk(dims: Iterable[Sequence[int]], operands: int, index: str = "int64") -> memory.DeviceBlock:
    return table(*walk_words(dims, operands, index))


def bits(number: Any, element: dtypes.dtype) -> int:
    """A word whose low bytes are `number` as an `element`. A complex128 does not fit, so its word is an address.

    That address is good for the next launch, and for a recording of it.
    """
    if element is dtypes.complex128:
        hold(parts := table(bits(number.real, dtypes.float64), bits(number.imag, dtypes.float64)))
        return parts.address
    if element is dtypes.complex64:
        return int.from_bytes(array("f", [number.real, number.imag]), "little", signed=True)
    if element is dtypes.float32:
        return int.from_bytes(ctypes.c_float(number), "little")
    if element is dtypes.float64:
        return int.from_bytes(struct.pack("<d", number), "little", signed=True)
    if element.is_half:
        return bits_of(number, element)
    if not element.is_exact:
        raise no_kernel(element)
    if not -(1 << 63) <= number < 1 << 63:
        raise OverflowError(f"{number} does not fit in int64; use a float")
    return operator.index(number)


def stored_as(element: dtypes.dtype) -> str:
    """The dtype of the kernel for `element`, where a bool needs none of its own."""
    return require_kernel(element).storage.name
