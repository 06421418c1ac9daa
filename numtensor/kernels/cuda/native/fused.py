"""The kernel of a formula. A thread loads all that it needs before it stores, so an operand may be read and written."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.abi import SIMULATED, THREADS, fused_unroll
from numtensor.kernels.cuda.native.intrinsics import INT64, element_type, from_word, load, registers, store, word
from numtensor.kernels.cuda.native.pointwise import finisher, typed_function
from numtensor.kernels.cuda.native.target import block, blocks, cuda, inline, thread
from numtensor.kernels.cuda.native.walk import locator
from numtensor.kernels.fusion import FORMULAS

_LOOP = """
def loop(count, walk, numbers, fault, {addresses}):
    if fault and word(fault, 0):
        return
    items, offsets = registers(INT64, {unroll}), registers(INT64, {offset_count})
    {setup}
    first = block() * {tile} + thread()
    while first < count:
        for i in range({unroll}):
            items[i] = min(first + i * {threads}, count - 1)
        locate(offsets, items, walk)
        for i in range({unroll}):
            {loads}
        for i in range({unroll}):
            if first + i * {threads} < count:
                {work}
        first += blocks() * {tile}
"""


def rounded_function(name: str, result: str, operands: list[str]) -> Any:
    """The compiler would join a product and a sum and round once, and `a * b - a * b` would then not be 0."""
    if not SIMULATED and name in ("add", "sub", "mul") and result.startswith("float"):
        rounded = getattr(cuda.libdevice, f"{'f' if result == 'float32' else 'd'}{name.replace('sub', 'add')}_rn")
        return inline(lambda a, b: rounded(a, -b)) if name == "sub" else rounded
    return typed_function(name, result, *operands)


def loop(key: str) -> Any:
    formula = FORMULAS[key]
    walked, unroll = formula.walked, fused_unroll(len(formula.walked))
    types = {f"x{k}": name for k, name in enumerate(formula.operands)}
    types |= {f"t{k}": name for k, (_, name, _) in enumerate(formula.statements)}
    scope: dict[str, Any] = {"__name__": __name__, "locate": locator("int64", len(walked), unroll), "INT64": INT64}
    scope.update(block=block, blocks=blocks, thread=thread)
    scope.update(from_word=from_word, load=load, registers=registers, store=store, word=word)
    scope.update({f"T{value}": element_type(name) for value, name in types.items()})

    def address(k: int) -> str:
        size = np.dtype(scope[f"Tx{k}"]).itemsize
        return f"a{k} + offsets[i * {len(walked)} + {walked.index(k)}] * {size}"

    setup = [f"x{k} = from_word(Tx{k}, a{k}) if numbers >> {k} & 1 else load(Tx{k}, a{k})" for k in formula.uniform]
    setup += [f"loaded{k} = registers(Tx{k}, {unroll})" for k in formula.loads]
    work = [f"x{k} = loaded{k}[i]" for k in formula.loads]
    for k, (name, result, args) in enumerate(formula.statements):
        scope[f"function{k}"] = rounded_function(name, result, [types[each] for each in args])
        scope[f"finish{k}"] = finisher(result)
        work.append(f"t{k} = Tt{k}(finish{k}(function{k}({', '.join(args)})))")
    work += [f"store(Tx{k}, {address(k)}, {value})" for k, value in formula.stores]
    source = _LOOP.format(
        addresses=", ".join(f"a{k}" for k in range(len(formula.operands))), unroll=unroll, threads=THREADS,
        tile=unroll * THREADS, offset_count=unroll * len(walked), setup="; ".join(setup), work="; ".join(work),
        loads="; ".join(f"loaded{k}[i] = load(Tx{k}, {address(k)})" for k in formula.loads) or "pass",
    )  # fmt: skip
    exec(source, scope)
    return scope["loop"]
