"""GPU machine code by name: from the disk cache, which it shares with the CPU's kernels, else from numba.cuda."""

from __future__ import annotations

import importlib
import importlib.metadata
import sys
from functools import cache
from typing import Any

from numtensor.base.interrupts import uninterrupted
from numtensor.kernels import disk_cache, notice, sources
from numtensor.kernels.cpu.runtime.cache import lock
from numtensor.kernels.scalar import deferred
from numtensor.kernels.stacks import on_large_stack

NATIVE = "numtensor.kernels.cuda.native"


def body(name: str, arguments: tuple[Any, ...]) -> Any:
    """The Python function that `native.<name>(*arguments)` builds, such as ("copy.copy_pieces", (16, "int32"))."""
    module, _, builder = f"{NATIVE}.{name}".rpartition(".")
    return getattr(importlib.import_module(module), builder)(*arguments)


def _build(name: str, arguments: tuple[Any, ...], capability: tuple[int, int]) -> bytes:
    tracer = sys.gettrace()
    sys.settrace(None)  # `compile` and debuggers watch every call, and Numba makes millions
    try:
        notice.before_compiling()
        build = importlib.import_module(f"{NATIVE}.build")
        function = body(name, arguments)
        ptx = build.ptx(function, capability)
        header = f"{build.entry_name(ptx)} {function.__code__.co_argcount}\n"
        return bytes(header.encode() + build.cubin(ptx, capability))
    finally:
        sys.settrace(tracer)


def compiled(name: str, arguments: tuple[Any, ...], capability: tuple[int, int]) -> tuple[bytes, str, int]:
    """A kernel's cubin, the name of its entry, and the number of words that it takes."""
    module = f"{NATIVE}.{name}".rpartition(".")[0]
    source_digest = sources.digest(module, f"{NATIVE}.build", *deferred.modules_for(arguments))
    path = disk_cache.path_for(f"cuda.{name}", arguments, capability, _toolchain(), source_digest)
    content = disk_cache.read(path)
    if content is None:
        with lock:
            content = uninterrupted(on_large_stack, _build, name, arguments, capability)
        disk_cache.write(path, content)
    first_line, _, cubin = content.partition(b"\n")
    entry, count = first_line.decode().split()
    return cubin, entry, int(count)


@cache
def _toolchain() -> list[str]:
    """The version of the bindings stands for that of CUDA."""
    return [importlib.metadata.version(package) for package in ("numba", "numba-cuda", "cuda-bindings")]
