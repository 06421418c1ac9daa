"""Pointwise ops. The helpers compile once for each dtype, so that the part made for each function is tiny."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.kernels.cpu.pointwise import pointwise as on_cpu
from numtensor.kernels.cuda.native.intrinsics import INT64, element_type, from_word, load, registers, store
from numtensor.kernels.cuda.native.target import block, blocks, inline, thread
from numtensor.kernels.cuda.native.walk import locator
from numtensor.kernels.cuda.runtime.abi import SIMULATED, THREADS, TILE, UNROLL
from numtensor.kernels.formats import ELEMENTWISE, kernel_dtype
from numtensor.kernels.scalar.halves import decoder, on_elements
from numtensor.kernels.scalar.lookup import scalar_function


def _stand_in(name: str, result: str, *operands: str) -> Any:
    """The CPU's build of a scalar function. Run as Python it would raise for log(0), and have Python's types."""
    out = contiguous((), dtypes.BY_NAME[result], "cpu")
    run = on_cpu(name, out, [dtypes.BY_NAME[each] for each in operands])
    element = element_type(result, ELEMENTWISE)

    def function(*values: Any) -> Any:
        value = np.empty(1, element)
        run(value.ctypes.data, *(decoder(stored)(each).item() for stored, each in zip(operands, values)))
        return value[0]

    return function


def typed_function(name: str, result: str, *operands: str) -> Any:
    if SIMULATED:
        return _stand_in(name, result, *operands)
    return on_elements(scalar_function(name), result, *operands)


@cache
def finisher(name: str) -> Any:
    """What a function's value goes through before it is converted to this dtype."""
    if name == "bool":
        return inline(lambda value: value != 0)
    # Through int64, a float wraps round into a narrow integer as on the CPU, and does not saturate.
    return inline(
        (lambda value: np.int64(value)) if kernel_dtype(name, ELEMENTWISE).is_exact else (lambda value: value)
    )


@cache
def _placer(operands: int) -> Any:
    locate = locator("int64", operands, UNROLL)

    @inline
    def place(offsets: Any, first: int, count: int, walk: int) -> None:
        numbers = registers(INT64, UNROLL)
        for k in range(UNROLL):
            numbers[k] = min(first + k * THREADS, count - 1)
        locate(offsets, numbers, walk)

    return place


@cache
def _fetcher(name: str, operands: int) -> Any:
    element = element_type(name, ELEMENTWISE)
    size = np.dtype(element).itemsize

    @inline
    def fetch(values: Any, offsets: Any, j: int, address: int, numbers: int) -> None:
        """Operand j, counting the output as 0. If its bit in `numbers` is set, `address` is its value."""
        is_number = (numbers >> (j - 1)) & 1
        for k in range(UNROLL):
            if is_number:
                values[k] = from_word(element, address)
            else:
                values[k] = load(element, address + offsets[k * operands + j] * size)

    return fetch


@cache
def _putter(name: str, operands: int) -> Any:
    element = element_type(name, ELEMENTWISE)
    size = np.dtype(element).itemsize
    finish = finisher(name)

    @inline
    def put(out: int, offsets: Any, k: int, value: Any) -> None:
        store(element, out + offsets[k * operands] * size, finish(value))

    return put


# Numba cannot loop over operands of different types, so a kernel is written out for their number.
_LOOP = """
def loop(count, walk, numbers, out, {addresses}):
    offsets = registers(INT64, offset_count)
    {declarations}
    first = block() * TILE + thread()
    while first < count:
        place(offsets, first, count, walk)
        {fetches}
        for k in range(UNROLL):
            if first + k * THREADS < count:
                put(out, offsets, k, function({values}))
        first += blocks() * TILE
"""


def loop(name: str, result: str, *operands: str) -> Any:
    function = typed_function(name, result, *operands)
    arrays = 1 + len(operands)
    numbered = dict(enumerate(operands, 1))
    scope: dict[str, Any] = {"__name__": __name__, "function": function, "offset_count": arrays * UNROLL}
    scope.update(place=_placer(arrays), put=_putter(result, arrays), registers=registers, INT64=INT64)
    scope.update(block=block, blocks=blocks, thread=thread, THREADS=THREADS, TILE=TILE, UNROLL=UNROLL)
    for j, each in numbered.items():
        scope[f"T{j}"], scope[f"fetch{j}"] = element_type(each, ELEMENTWISE), _fetcher(each, arrays)
    source = _LOOP.format(
        addresses=", ".join(f"a{j}" for j in numbered),
        declarations="; ".join(f"x{j} = registers(T{j}, UNROLL)" for j in numbered),
        fetches="; ".join(f"fetch{j}(x{j}, offsets, {j}, a{j}, numbers)" for j in numbered),
        values=", ".join(f"x{j}[k]" for j in numbered),
    )
    exec(source, scope)
    return scope["loop"]
