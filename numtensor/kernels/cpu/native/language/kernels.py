"""Makes a kernel of a function that writes into a `Code`. They differ in the memory that they get."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import int64
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.intrinsics import LINE, words
from numtensor.kernels.cpu.native.language.code import ARGUMENTS, Code, Settings
from numtensor.kernels.cpu.native.language.values import Value
from numtensor.kernels.cpu.native.vectors import I64
from numtensor.kernels.cpu.native.workspace import allocate, free, workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY, WORKSPACE_BYTES

Emit = Callable[[Code], None]


def _function(module: Any, name: str, count: int) -> Any:
    """Of so many words. It stays a call, since LLVM would optimise it again in each caller."""
    function = ir.Function(module, ir.FunctionType(I64, [I64] * count), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function


def subroutine(emit: Callable[..., Value | None]) -> Callable[..., Value]:
    """Decorates `emit(code, *words)`, so that a kernel has its code only once. It may return a truth value."""

    def call(code: Code, *arguments: Value | int) -> Value:
        raws = [code.integer(each).raw for each in (*code.arguments[:ARGUMENTS], *arguments)]
        function = code.builder.module.globals.get(emit.__name__)
        if function is None:
            function = _function(code.builder.module, emit.__name__, len(raws))
            inner = Code(function, code.settings)
            result = emit(inner, *inner.arguments[ARGUMENTS:])
            inner.finish(0 if result is None else Value(inner, inner.builder.zext(result.raw, I64)))
        return Value(code, code.builder.call(function, raws)) > 0

    return call


def emitted(emit: Emit, settings: Settings) -> Any:
    """What `emit` writes, as a function that Numba's code can call. It returns a status."""

    @intrinsic
    def call(typing: Any, plan: Any, args: Any, memory: Any, start: Any, stop: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            function = _function(builder.module, "emitted", ARGUMENTS)
            code = Code(function, settings)
            emit(code)
            code.finish()
            return builder.call(function, args)

        return int64(int64, int64, int64, int64, int64), generate

    return call


def kernel(emit: Emit, name: str, lanes: int) -> Any:
    """`emit` walks its blocks itself, and has no `memory`."""
    some_blocks = emitted(emit, Settings(name, lanes, is_relaxed=False))

    def run(plan: int, args: int, start: int, stop: int) -> int:
        return some_blocks(plan, args, 0, start, stop)

    return run


def kernel_with_workspace(emit: Emit, name: str, lanes: int) -> Any:
    """The same, but `memory` is the thread's workspace. A plan starts with its key."""
    some_blocks = emitted(emit, Settings(name, lanes, is_relaxed=False))

    def run(plan: int, args: int, start: int, stop: int) -> int:
        memory = workspace(words(plan)[0])
        return some_blocks(plan, args, memory, start, stop) if memory else NO_MEMORY

    return run


def kernel_by_blocks(emit: Emit, name: str, lanes: int) -> Any:
    """`emit` writes one `block`, in relaxed code, with `memory` of any size that starts a cache line.

    A plan starts with the workspace's key and the bytes of that memory. `code.plan` is the address after them.
    """
    one_block = emitted(emit, Settings(name, lanes, is_relaxed=True))

    def run(plan: int, args: int, start: int, stop: int) -> int:
        nbytes = words(plan)[1]
        memory = allocate(nbytes + LINE) if nbytes > WORKSPACE_BYTES else workspace(words(plan)[0])
        if not memory:
            return NO_MEMORY
        status = 0
        while start < stop and not status:
            status = one_block(plan + 16, args, (memory + LINE - 1) & -LINE, start, stop)
            start += 1
        if nbytes > WORKSPACE_BYTES:
            free(memory)
        return status

    return run
