"""Pointwise ops: a tiny contiguous loop for each function and dtype, and one driver for every layout."""

from __future__ import annotations

from typing import Any

import numba

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import call, interleave, pointer, read, stack, words, write
from numtensor.kernels.cpu.native.workspace import workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY, STAGED_OPERANDS, TILE_BYTES
from numtensor.kernels.formats import ELEMENTWISE, kernel_dtype
from numtensor.kernels.planning.fusion import NARROW_INTEGERS
from numtensor.kernels.scalar.halves import on_elements
from numtensor.kernels.scalar.lookup import scalar_function, usual_case

LIST_BYTES = 8 * STAGED_OPERANDS
WAYS = 4  # vectors that a loop interleaves; with 8, most functions run out of registers


# Numba cannot loop over operands of different types, so a loop is written out for their number.
_LOOP = """
def loop(count, addresses):
    at = words(addresses)
    out, {names} = {pointers}
{screen}
    for i in range(count):
        write(out, i, finish(usual({values})))
        {hint}
    return 0
"""
_ROWS = """
def loop(count, addresses, rows, steps_address):
    at, steps = words(addresses), words(steps_address)
    for row in range(rows):
        out, {names} = {pointers}
        for i in range(count):
            write(out, i, finish(usual({values})))
    return 0
"""
# The rare case would keep the loop from vectorising, so look for it first. Both loops give the same bits.
_SCREEN = """
    found = False
    for i in range(count):
        found |= is_rare({values})
    if found:
        for i in range(count):
            write(out, i, finish(function({values})))
        return 0
"""


def _finisher(result: str, *operands: str) -> Any:
    """What a function's value goes through before it is converted to the result's dtype."""
    if result == "bool":
        return inline(lambda value: value != 0)
    if result in NARROW_INTEGERS and any(kernel_dtype(each, ELEMENTWISE).is_real_float for each in operands):
        return inline(lambda value: numba.int32(value))
    return inline(lambda value: value)


def _written_out(source: str, type_names: tuple[str, ...], **functions: Any) -> Any:
    finish = _finisher(*type_names)
    scope = {f"T{k}": element_type(each, ELEMENTWISE) for k, each in enumerate(type_names)} | functions
    scope.update(__name__=__name__, finish=finish, pointer=pointer, read=read, words=words, write=write)
    exec(source, scope)
    return scope["loop"]


def loop(name: str, interleaved: int, result: str, *operands: str) -> Any:
    """A polynomial is a chain of steps that each wait for the last. Interleaving several vectors fills the waits."""
    function = scalar_function(name)
    usual, is_rare = usual_case(name) or (function, None)
    names = [f"a{k}" for k in range(len(operands))]
    values = ", ".join(f"read({each}, i)" for each in names)
    source = _LOOP.format(
        names=", ".join(names),
        pointers=", ".join(f"pointer(at[{k}], T{k})" for k in range(1 + len(operands))),
        screen=_SCREEN.format(values=values) if is_rare else "",
        values=values,
        hint=f"interleave({WAYS})" if interleaved else "",
    )
    return _written_out(
        source,
        (result, *operands),
        function=on_elements(function, result, *operands),
        usual=on_elements(usual, result, *operands),
        is_rare=is_rare and on_elements(is_rare, "bool", *operands),
        interleave=interleave,
    )


def row_loop(name: str, uniform: int, result: str, *operands: str) -> Any:
    """A loop over rows. Operand k is dense along them, or has one value to a row if bit k of `uniform` is set."""
    count = len(operands)
    source = _ROWS.format(
        names=", ".join(f"a{k}" for k in range(count)),
        pointers=", ".join(f"pointer(at[{k}] + row * steps[{k}], T{k})" for k in range(1 + count)),
        values=", ".join(f"read(a{k}, {'0' if uniform >> k & 1 else 'i'})" for k in range(count)),
    )
    return _written_out(source, (result, *operands), usual=on_elements(scalar_function(name), result, *operands))


@inline
def find_tile(plan: Any, inner: int, ndim: int, count: int, tile: int, origins: Any) -> tuple[int, int, int]:
    """Moves `count` addresses to a tile, and gives its sizes from the innermost. That dim's words start at `inner`."""
    sizes = words(stack(24))
    for back in range(ndim):
        dim = inner - back * (3 + count)
        first = 0
        if tile:
            tile, index = divide(tile, plan[dim + 2])
            first = index * plan[dim + 1]
            for k in range(count):
                origins[k] += first * plan[dim + 3 + k]
        if back < 3:
            sizes[back] = min(plan[dim + 1], plan[dim] - first)
    return sizes[0], sizes[1], sizes[2]


def driver() -> Any:
    """A block is a tile of the three innermost dims. An operand that is not dense there goes through a buffer."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        body, by_rows, count, ndim = plan[0], plan[1], plan[2], plan[3]
        copiers, dims, width = 5, 5 + 2 * count, 3 + count  # a dim is: size, tile, tiles, strides
        inner = dims + (ndim - 1) * width
        buffers = workspace(plan[4])
        if not buffers:
            return NO_MEMORY
        addresses = stack(LIST_BYTES)
        origins, staged = words(addresses), words(stack(LIST_BYTES))
        previous = 0
        for block in range(start, stop):
            for k in range(count):
                origins[k] = args[k]
            n0, n1, n2 = find_tile(plan, inner, ndim, count, block, origins)
            target = origins[0]
            if by_rows:
                call(body, (n0, addresses, n1, plan_address + 8 * (inner - width + 3)))
                continue
            for k in range(count):
                copier, size = plan[copiers + 2 * k], plan[copiers + 2 * k + 1]
                origin = origins[k]
                buffer = buffers + k * TILE_BYTES
                # A broadcast operand often needs the tile that the buffer already holds.
                if copier and k and (previous != n0 * n1 * n2 or staged[k] != origin):
                    s0, s1, s2 = plan[inner + 3 + k], plan[inner - width + 3 + k], plan[inner - 2 * width + 3 + k]
                    call(copier, (buffer, origin, n2, n1 * n0 * size, s2, n1, n0 * size, s1, n0, size, s0))
                    staged[k] = origin
                origins[k] = buffer if copier else origin
            previous = n0 * n1 * n2
            call(body, (previous, addresses))
            copier, size = plan[copiers], plan[copiers + 1]
            if copier:
                d0, d1, d2 = plan[inner + 3], plan[inner - width + 3], plan[inner - 2 * width + 3]
                call(copier, (target, buffers, n2, d2, n1 * n0 * size, n1, d1, n0 * size, n0, d0, size))
        return 0

    return run
