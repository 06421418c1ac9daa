"""An optimiser's step. Both kernels do nothing while a bad index waits to be raised, since it spoilt the gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.fused import rounded_function
from numtensor.kernels.cuda.native.intrinsics import element_type, from_word, load, registers, store, word
from numtensor.kernels.cuda.native.target import block, blocks, grid_thread, grid_threads, inline, thread
from numtensor.kernels.cuda.native.walk import row_of_tile
from numtensor.kernels.cuda.runtime.abi import THREADS, TILE, UNROLL
from numtensor.kernels.cuda.update_trace import ELEMENTS, NUMBERS, ScalarCall, traced

# Words of a parameter's row, after its first tile. ADDRESSES is the first of those of ELEMENTS.
COUNT, ADDRESSES, STEP, ROW_BYTES = 1, 2, 7, 64

_PREPARE = """
def prepare(count, rows, coefficients, fault, step_bytes, {number_bits}):
    {numbers}
    item = grid_thread()
    while item < count and not word(fault, 0):
        step = next_step(word(rows + item * ROW_BYTES, STEP), step_bytes)
        {work}
        {stores}
        item += grid_threads()
"""
_APPLY = """
def apply(tiles, count, rows, coefficients, fault):
    {declarations}
    tile = block()
    while tile < tiles and not word(fault, 0):
        item = row_of_tile(tile, rows, count, ROW_BYTES)
        row = rows + item * ROW_BYTES
        first, end = (tile - word(row, 0)) * TILE + thread(), word(row, COUNT)
        {setup}
        for i in range(UNROLL):
            offset = min(first + i * THREADS, end - 1) * size
            {loads}
        for i in range(UNROLL):
            if first + i * THREADS < end:
                offset = (first + i * THREADS) * size
                {work}
                {stores}
        tile += blocks()
"""


@inline
def _next_step(address: int, nbytes: int) -> Any:
    """Adds 1 to a count of steps, if there is one."""
    if nbytes == 4:
        store(np.float32, address, load(np.float32, address) + np.float32(1))
        return np.float64(load(np.float32, address))
    if nbytes == 8:
        store(np.float64, address, load(np.float64, address) + 1.0)
        return load(np.float64, address)
    return np.float64(1)


def _scope(dtype: str) -> dict[str, Any]:
    element = element_type(dtype)
    scope: dict[str, Any] = {"__name__": __name__, "T": element, "size": np.dtype(element).itemsize}
    scope.update(float64=np.float64, from_word=from_word, load=load, registers=registers, store=store, word=word)
    scope.update(block=block, blocks=blocks, thread=thread, grid_thread=grid_thread, grid_threads=grid_threads)
    scope.update(next_step=_next_step, row_of_tile=row_of_tile, COUNT=COUNT, STEP=STEP, ROW_BYTES=ROW_BYTES)
    scope.update(THREADS=THREADS, TILE=TILE, UNROLL=UNROLL)
    return scope


def _lines(statements: Sequence[ScalarCall], dtype: str, scope: dict[str, Any]) -> list[str]:
    """The statements as Python. Their functions go into `scope`."""
    scope["computed"] = element_type(dtype)
    lines = []
    for result, function, arguments in statements:
        scope[function] = rounded_function(function, dtype, [dtype] * len(arguments))
        lines.append(f"{result} = {function}({', '.join(f'computed({each})' for each in arguments)})")
    return lines


def prepare(name: str, dtype: str, *options: str) -> Any:
    trace = traced(name, options)
    scope = _scope(dtype)
    count = len(trace.coefficients)
    source = _PREPARE.format(
        number_bits=", ".join(f"{each}_bits" for each in NUMBERS),
        numbers="; ".join(f"{each} = from_word(float64, {each}_bits)" for each in NUMBERS),
        work="; ".join(_lines(trace.per_parameter, "float64", scope)),
        stores="; ".join(
            f"store(T, coefficients + (item * {count} + {k}) * size, T({value}))"
            for k, value in enumerate(trace.coefficients)
        ),
    )
    exec(source, scope)
    return scope["prepare"]


def apply(name: str, dtype: str, uses_a: int, uses_b: int, uses_c: int, *options: str) -> Any:
    trace = traced(name, options)
    scope = _scope(dtype)
    count = len(trace.coefficients)
    used = [each for each, is_used in zip(ELEMENTS, (1, 1, uses_a, uses_b, uses_c)) if is_used]
    setup = [f"{each}_start = word(row, {ADDRESSES + ELEMENTS.index(each)})" for each in used]
    setup += [f"coefficient{k} = load(T, coefficients + (item * {count} + {k}) * size)" for k in range(count)]
    source = _APPLY.format(
        declarations="; ".join(f"{each}_loaded = registers(T, UNROLL)" for each in used),
        setup="; ".join(setup),
        loads="; ".join(f"{each}_loaded[i] = load(T, {each}_start + offset)" for each in used),
        work="; ".join([f"{each} = {each}_loaded[i]" for each in used] + _lines(trace.per_element, dtype, scope)),
        stores="; ".join(f"store(T, {each}_start + offset, {trace.results[each]})" for each in used if each != "g"),
    )
    exec(source, scope)
    return scope["apply"]
