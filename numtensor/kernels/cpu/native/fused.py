"""Fused kernels: a generated loop over contiguous operands, and one driver for every layout."""

from __future__ import annotations

from functools import cache
from typing import Any

from llvmlite import ir
from numba import float64, types
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import element_type, float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, call, interleave, pointer, read, stack, words, write
from numtensor.kernels.cpu.native.pointwise import WAYS, find_tile
from numtensor.kernels.cpu.native.workspace import workspace
from numtensor.kernels.cpu.runtime.abi import FUSED_OPERANDS, NO_MEMORY
from numtensor.kernels.formats import ELEMENTWISE, HALVES, NUMBERS
from numtensor.kernels.planning.fusion import FORMULAS
from numtensor.kernels.scalar.halves import decoder, encoder
from numtensor.kernels.scalar.lookup import scalar_function, usual_case

LIST_BYTES = 8 * FUSED_OPERANDS
BY_ROWS, OPERANDS, OPERAND_WORDS = 7, 8, 6


def _set_apart(access: Any, operand: int) -> Any:
    """Promise LLVM that no other operand reaches this one's memory, so that it vectorises without tests."""
    module = access.module
    domain = module.add_metadata([ir.MetaDataString(module, "fused")])
    scopes = [module.add_metadata([ir.MetaDataString(module, f"x{k}"), domain]) for k in range(FUSED_OPERANDS)]
    access.set_metadata("alias.scope", module.add_metadata([scopes.pop(operand)]))
    access.set_metadata("noalias", module.add_metadata(scopes))
    return access


@cache
def _accessors(operand: int) -> dict[str, Any]:
    @intrinsic
    def load(typing: Any, source: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _set_apart(builder.load(builder.gep(args[0], [args[1]])), operand)

        return source.dtype(source, types.int64), generate

    @intrinsic
    def store(typing: Any, target: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            _set_apart(builder.store(args[2], builder.gep(args[0], [args[1]])), operand)

        return types.void(target, types.int64, target.dtype), generate

    return {f"load{operand}": load, f"store{operand}": store}


def _loop(lines: list[str]) -> list[str]:
    return ["for i in range(count):", *(f"    {line}" for line in lines)]


def body(name: str, interleaved: int) -> Any:
    formula = FORMULAS[name]
    names = {"words": words, "pointer": pointer, "uint16": types.uint16, "interleave": interleave}
    for half in HALVES:
        names |= {half.name: encoder(half.name), f"from_{half.name}": decoder(half.name)}
    names |= {each.name: element_type(each.name) for each in NUMBERS}
    names |= {function: scalar_function(function) for function, _, _ in formula.statements}
    lines = ["at = words(addresses)"]
    for k, dtype in enumerate(formula.operands):
        address = f"pointer(at[{k}], {element_type(dtype, ELEMENTWISE)})"
        lines.append(f"x{k} = {address}[0]" if k in formula.uniform else f"p{k} = {address}")
        names |= _accessors(k)
    loads = [f"x{k} = load{k}(p{k}, i)" for k in formula.loads]
    stores = [f"store{k}(p{k}, i, {value})" for k, value in formula.stores]
    statements = list(formula.statements)
    tests = []
    screened = 0
    for place, (function, dtype, args) in enumerate(statements):
        if forms := usual_case(function):
            names[f"usual_{function}"], names[f"is_rare_{function}"] = forms
            statements[place], screened = (f"usual_{function}", dtype, args), place
            tests.append(f"found |= is_rare_{function}({', '.join(formula.numbers(args))})")
    usual = formula._replace(statements=tuple(statements)).lines()
    if tests:  # a rare case would keep the loop from vectorising, so look for it first; both loops give the same bits
        lines += ["found = False", *_loop(loads + usual[:screened] + tests), "if found:"]
        lines += [f"    {line}" for line in (*_loop(loads + formula.lines() + stores), "return 0")]
    hints = [f"interleave({WAYS})"] if interleaved else []
    lines += [*_loop(loads + usual + stores + hints), "return 0"]
    exec("\n    ".join(["def run(count, addresses):", *lines]), names)
    return names["run"]


def accumulator(name: str) -> Any:
    """Like a copier from a tile, but adds to float64s, which the target's strides may repeat.

    As in eager sums, a row is first added up in its own dtype.
    """
    element = float_type(name)

    def add(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        for k in range(n2):
            for j in range(n1):
                to = dst + k * d2 + j * d1
                row = pointer(src + k * s2 + j * s1, element)
                totals = pointer(to, float64)
                if d0 == 0:
                    short = element(0)
                    for i in range(n0):
                        short = add_any_order(short, row[i])
                    if short - short == 0:
                        totals[0] += short
                        continue
                    for i in range(n0):  # float64 may have the range for it
                        totals[0] += row[i]
                elif d0 == 8:
                    for i in range(n0):
                        write(totals, i, totals[i] + read(row, i))
                else:
                    for i in range(n0):
                        pointer(to + i * d0, float64)[0] += row[i]
        return 0

    return add


def finish(name: str) -> Any:
    """Adds up the blocks' partial sums, in order."""
    element = float_type(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out = pointer(args[plan[0]], element)
        partials = pointer(args[plan[1]] + plan[2], float64)
        count = plan[3]
        for block in range(1, plan[4]):
            for i in range(count):
                write(partials, i, partials[i] + read(partials, block * count + i))
        divisor = plan[5]
        for i in range(count):
            write(out, i, read(partials, i) / divisor)
        return 0

    return run


def driver() -> Any:
    """A block is some tiles of the three innermost dims. An operand that is not dense there goes through a buffer.

    With BY_ROWS, a tile has two dims and the body is called for each row, so an operand need only be dense along that.
    An operand's words are: the movers into and out of its buffer, its itemsize, and for a total the count of a block's
    sums, the place of all, and how far apart the blocks' origins lie. A dim's words are: size, tile, tiles, strides.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        count, ndim, per_block = plan[1], plan[2], plan[4]
        width = 3 + count
        inner = OPERANDS + OPERAND_WORDS * count + (ndim - 1) * width
        buffers = workspace(plan[6])
        if not buffers:
            return NO_MEMORY
        addresses = stack(LIST_BYTES)
        origins, staged = words(stack(LIST_BYTES)), words(stack(LIST_BYTES))
        previous = 0
        for tile in range(start * per_block, min(stop * per_block, plan[3])):
            for k in range(count):
                own = OPERANDS + OPERAND_WORDS * k
                origins[k], partials = args[k], plan[own + 3]
                if partials:
                    block, earlier_tiles = divide(tile, per_block)
                    sums = args[count] + plan[own + 4]
                    origins[k] = sums + 8 * block * plan[own + 5]
                    for i in range(0 if earlier_tiles else partials):
                        words(sums)[block * partials + i] = 0
            n0, n1, n2 = find_tile(plan, inner, ndim, count, tile, origins)
            for k in range(count):
                own = OPERANDS + OPERAND_WORDS * k
                words(addresses)[k] = buffer = buffers + k * plan[5] if plan[own] | plan[own + 1] else origins[k]
                if plan[own] and (previous != n0 * n1 * n2 or staged[k] != origins[k]):
                    size, staged[k] = plan[own + 2], origins[k]
                    s0, s1, s2 = plan[inner + 3 + k], plan[inner - width + 3 + k], plan[inner - 2 * width + 3 + k]
                    call(plan[own], (buffer, origins[k], n2, n1 * n0 * size, s2, n1, n0 * size, s1, n0, size, s0))
            previous = n0 * n1 * n2
            rows = n1 if plan[BY_ROWS] else 1
            call(plan[0], (n0 if plan[BY_ROWS] else previous, addresses))
            while rows > 1:
                k = 0
                while k < count:
                    own = OPERANDS + OPERAND_WORDS * k
                    is_buffered = plan[own] | plan[own + 1]
                    words(addresses)[k] += n0 * plan[own + 2] if is_buffered else plan[inner - width + 3 + k]
                    k += 1
                call(plan[0], (n0, addresses))
                rows -= 1
            for k in range(count):
                own = OPERANDS + OPERAND_WORDS * k
                if plan[own + 1]:
                    size = plan[own + 2]
                    buffer = buffers + k * plan[5]
                    d0, d1, d2 = plan[inner + 3 + k], plan[inner - width + 3 + k], plan[inner - 2 * width + 3 + k]
                    call(plan[own + 1], (origins[k], buffer, n2, d2, n1 * n0 * size, n1, d1, n0 * size, n0, d0, size))
        return 0

    return run
