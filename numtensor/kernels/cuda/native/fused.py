"""The kernel of a formula. A thread loads all that it needs before it stores, so an operand may be read and written."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import (
    element_type,
    from_word,
    index_type,
    load,
    load_wide,
    registers,
    store_wide,
    word,
)
from numtensor.kernels.cuda.native.pointwise import finisher, typed_function
from numtensor.kernels.cuda.native.target import block, blocks, cuda, inline, thread
from numtensor.kernels.cuda.native.walk import locator
from numtensor.kernels.cuda.runtime.abi import SIMULATED, THREADS, fused_unroll
from numtensor.kernels.formats import ELEMENTWISE, FLOATS, float_format, kernel_dtype
from numtensor.kernels.planning.fusion import FORMULAS

# Bit k of `repeating` says that operand k has one value for a whole pack, and that of `numbers` that it is a number.
_LOOP = """
def loop(count, walk, repeating, numbers, fault, {addresses}):
    if fault and word(fault, 0):
        return
    items, offsets = registers(Index, {unroll}), registers(Index, {offset_count})
    {setup}
    first = block() * {tile} + thread()
    while first < count:
        for i in range({unroll}):
            items[i] = min(Index(first + i * {threads}), Index(count - 1))
        locate(offsets, items, walk)
        for i in range({unroll}):
            {loads}
        for i in range({unroll}):
            if Index(first + i * {threads}) < Index(count):
                for j in range({length}):
                    {work}
                {stores}
        first += blocks() * {tile}
"""


@cache
def _pack_reader(element: Any, length: int) -> Any:
    @inline
    def read(values: Any, first: int, address: int, repeats: int) -> None:
        if length == 1 or repeats:
            value = load(element, address)
            for j in range(length):
                values[first + j] = value
        else:
            load_wide(values, first, length, address)

    return read


def rounded_function(name: str, result: str, operands: list[str]) -> Any:
    """The compiler would join a product and a sum and round once, and `a * b - a * b` would then not be 0."""
    if not SIMULATED and name in ("add", "sub", "mul") and kernel_dtype(result, ELEMENTWISE) in FLOATS:
        rounded = getattr(cuda.libdevice, f"{float_format(result).libdevice_prefix}{name.replace('sub', 'add')}_rn")
        return inline(lambda a, b: rounded(a, -b)) if name == "sub" else rounded
    return typed_function(name, result, *operands)


def loop(key: str, length: int, index: str) -> Any:
    """The kernel that takes packs of `length` elements, and counts them and their offsets in the type `index`."""
    formula = FORMULAS[key]
    walked = formula.walked
    unroll = fused_unroll(len(formula.walked), length)
    types = {f"x{k}": name for k, name in enumerate(formula.operands)}
    types |= {f"t{k}": name for k, (_, name, _) in enumerate(formula.statements)}
    scope: dict[str, Any] = {"__name__": __name__, "locate": locator(index, len(walked), unroll)}
    scope.update(Index=index_type(index), block=block, blocks=blocks, thread=thread)
    scope.update(from_word=from_word, load=load, registers=registers, store_wide=store_wide, word=word)
    scope.update({f"T{value}": element_type(name, ELEMENTWISE) for value, name in types.items()})
    scope.update({f"read{k}": _pack_reader(scope[f"Tx{k}"], length) for k in formula.loads})

    def address(k: int) -> str:
        size = np.dtype(scope[f"Tx{k}"]).itemsize
        return f"a{k} + offsets[i * {len(walked)} + {walked.index(k)}] * {size}"

    setup = [f"x{k} = from_word(Tx{k}, a{k}) if numbers >> {k} & 1 else load(Tx{k}, a{k})" for k in formula.uniform]
    setup += [f"loaded{k} = registers(Tx{k}, {unroll * length})" for k in formula.loads]
    setup += [f"made{k} = registers(Tx{k}, {length})" for k, _ in formula.stores]
    loads = [f"read{k}(loaded{k}, i * {length}, {address(k)}, repeating >> {k} & 1)" for k in formula.loads]
    work = [f"x{k} = loaded{k}[i * {length} + j]" for k in formula.loads]
    for k, (name, result, args) in enumerate(formula.statements):
        scope[f"function{k}"] = rounded_function(name, result, [types[each] for each in args])
        scope[f"finish{k}"] = finisher(result)
        work.append(f"t{k} = Tt{k}(finish{k}(function{k}({', '.join(args)})))")
    work += [f"made{k}[j] = {value}" for k, value in formula.stores]
    stores = [f"store_wide(made{k}, 0, {length}, {address(k)})" for k, _ in formula.stores]
    source = _LOOP.format(
        addresses=", ".join(f"a{k}" for k in range(len(formula.operands))), unroll=unroll, threads=THREADS,
        length=length, tile=unroll * THREADS, offset_count=unroll * len(walked), setup="; ".join(setup),
        loads="; ".join(loads) or "pass", work="; ".join(work), stores="; ".join(stores),
    )  # fmt: skip
    exec(source, scope)
    return scope["loop"]
