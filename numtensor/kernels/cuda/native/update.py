"""An optimiser's step. Both kernels do nothing while a bad index waits to be raised, since it spoilt the gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor.base.dtypes import BY_NAME
from numtensor.kernels.cuda.native.fused import rounded_function
from numtensor.kernels.cuda.native.intrinsics import element_type, from_word, load, registers, store, word
from numtensor.kernels.cuda.native.target import block, blocks, grid_thread, grid_threads, inline, thread
from numtensor.kernels.cuda.native.walk import row_of_tile
from numtensor.kernels.cuda.runtime.abi import THREADS, TILE, UNROLL
from numtensor.kernels.cuda.update_trace import AS_STORED, ELEMENTS, NUMBERS, ScalarCall, Trace, traced
from numtensor.kernels.formats import ELEMENTWISE

# Words of a parameter's row, after its first tile. ADDRESSES is the first of those of ELEMENTS, and SCALARS that
# of the 0-d state, which has the dtype of the step.
COUNT, ADDRESSES, STEP, SCALARS = 1, 2, 7, 8

# Bit k of `addressed` says that the word of number k is the address of a float64, and not its bits.
_PREPARE = """
def prepare(count, rows, coefficients, fault, step_bytes, addressed, {number_words}):
    {numbers}
    item = grid_thread()
    while item < count and not word(fault, 0):
        row = rows + item * ROW_BYTES
        step = next_step(word(row, STEP), step_bytes)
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
            place = min(first + i * THREADS, end - 1)
            {loads}
        for i in range(UNROLL):
            if first + i * THREADS < end:
                place = first + i * THREADS
                {work}
                {stores}
        tile += blocks()
"""


@inline
def _load_scalar(address: int, nbytes: int) -> Any:
    return np.float64(load(np.float32, address)) if nbytes == 4 else load(np.float64, address)


@inline
def _store_scalar(address: int, nbytes: int, value: Any) -> None:
    if nbytes == 4:
        store(np.float32, address, np.float32(value))
    else:
        store(np.float64, address, value)


@inline
def _as_stored(value: Any, nbytes: int) -> Any:
    return np.float64(np.float32(value)) if nbytes == 4 else value


@inline
def _next_step(address: int, nbytes: int) -> Any:
    """Adds 1 to a count of steps, if there is one."""
    if not nbytes:
        return np.float64(1)
    step = _as_stored(_load_scalar(address, nbytes) + 1.0, nbytes)
    _store_scalar(address, nbytes, step)
    return step


@inline
def _number(given: int, is_address: int) -> Any:
    return load(np.float64, given) if is_address else from_word(np.float64, given)


def _scope(dtype: str, trace: Trace) -> dict[str, Any]:
    """`T` is the type of the state and of the coefficients."""
    element = element_type(dtype)
    scope: dict[str, Any] = {"__name__": __name__, "T": element, "size": np.dtype(element).itemsize}
    scope.update(number=_number, load=load, registers=registers, store=store, word=word)
    scope.update(load_scalar=_load_scalar, store_scalar=_store_scalar, as_stored=_as_stored)
    scope.update(block=block, blocks=blocks, thread=thread, grid_thread=grid_thread, grid_threads=grid_threads)
    scope.update(next_step=_next_step, row_of_tile=row_of_tile, COUNT=COUNT, STEP=STEP)
    scope.update(THREADS=THREADS, TILE=TILE, UNROLL=UNROLL, ROW_BYTES=8 * (SCALARS + len(trace.scalars)))
    return scope


def _lines(statements: Sequence[ScalarCall], dtype: str, scope: dict[str, Any]) -> list[str]:
    """The statements as Python. Their functions go into `scope`."""
    scope["computed"] = element_type(dtype)
    lines = []
    for result, function, arguments in statements:
        if function == AS_STORED:
            lines.append(f"{result} = as_stored({arguments[0]}, step_bytes)")
            continue
        scope[function] = rounded_function(function, dtype, [dtype] * len(arguments))
        lines.append(f"{result} = {function}({', '.join(f'computed({each})' for each in arguments)})")
    return lines


def prepare(name: str, dtype: str, *options: str) -> Any:
    """`dtype` is that of the state."""
    trace = traced(name, options)
    scope = _scope(dtype, trace)
    count = len(trace.coefficients)
    scalars = [f"word(row, {SCALARS + k})" for k in range(len(trace.scalars))]
    loads = [f"scalar{k} = load_scalar({address}, step_bytes)" for k, address in enumerate(scalars)]
    stores = [f"store_scalar({address}, step_bytes, {value})" for address, value in zip(scalars, trace.scalars)]
    for k, value in enumerate(trace.coefficients):
        stores.append(f"store(T, coefficients + (item * {count} + {k}) * size, T({value}))")
    source = _PREPARE.format(
        number_words=", ".join(f"{each}_word" for each in NUMBERS),
        numbers="; ".join(f"{each} = number({each}_word, addressed >> {k} & 1)" for k, each in enumerate(NUMBERS)),
        work="; ".join(loads + _lines(trace.per_parameter, "float64", scope)),
        stores="; ".join(stores),
    )
    exec(source, scope)
    return scope["prepare"]


def apply(name: str, dtype: str, uses_a: int, uses_b: int, uses_c: int, *options: str) -> Any:
    """`dtype` is that of the parameter and its gradient. For a 16-bit float, the state and the work are float32."""
    trace, given = traced(name, options), BY_NAME[dtype]
    wide = given.compute.name
    scope = _scope(wide, trace)
    scope["P"] = element_type(dtype, ELEMENTWISE)
    count = len(trace.coefficients)
    used = [each for each, is_used in zip(ELEMENTS, (1, 1, uses_a, uses_b, uses_c)) if is_used]
    types = {each: "P" if each in ("p", "g") else "T" for each in used}
    sizes = {"P": given.itemsize, "T": given.compute.itemsize}
    addresses = {each: f"{each}_start + place * {sizes[types[each]]}" for each in used}
    values = {each: f"{each}_loaded[i]" for each in used}
    results = {each: trace.results[each] for each in used if each != "g"}
    if given.is_half:
        scope.update(widen=rounded_function("cast", wide, [dtype]), narrow=rounded_function("cast", dtype, [wide]))
        values.update(p=f"T(widen({values['p']}))", g=f"T(widen({values['g']}))")
        results.update(p=f"P(narrow({results['p']}))")
    setup = [f"{each}_start = word(row, {ADDRESSES + ELEMENTS.index(each)})" for each in used]
    setup += [f"coefficient{k} = load(T, coefficients + (item * {count} + {k}) * size)" for k in range(count)]
    source = _APPLY.format(
        declarations="; ".join(f"{each}_loaded = registers({types[each]}, UNROLL)" for each in used),
        setup="; ".join(setup),
        loads="; ".join(f"{each}_loaded[i] = load({types[each]}, {addresses[each]})" for each in used),
        work="; ".join([f"{each} = {values[each]}" for each in used] + _lines(trace.per_element, wide, scope)),
        stores="; ".join(f"store({types[each]}, {addresses[each]}, {value})" for each, value in results.items()),
    )
    exec(source, scope)
    return scope["apply"]
