"""GPU machine code by name: from the disk cache, which it shares with the CPU's kernels, else from numba.cuda."""

from __future__ import annotations

import ast
import hashlib
import importlib
import importlib.metadata
import sys
from functools import cache
from pathlib import Path
from typing import Any

from numtensor.base.interrupts import uninterrupted
from numtensor.kernels import disk_cache as disk
from numtensor.kernels.cpu.runtime.cache import lock
from numtensor.kernels.stacks import on_large_stack

NATIVE = "numtensor.kernels.cuda.native"


def body(name: str, arguments: tuple[Any, ...]) -> Any:
    """The Python function that `native.<name>(*arguments)` builds, such as ("copy.mosaic", (16, "int32"))."""
    module, _, builder = f"{NATIVE}.{name}".rpartition(".")
    return getattr(importlib.import_module(module), builder)(*arguments)


def _build(name: str, arguments: tuple[Any, ...], capability: tuple[int, int]) -> bytes:
    tracer = sys.gettrace()
    sys.settrace(None)  # `compile` and debuggers watch every call, and Numba makes millions
    try:
        build, function = importlib.import_module(f"{NATIVE}.build"), body(name, arguments)
        ptx = build.ptx(function, capability)
        header = f"{build.entry_name(ptx)} {function.__code__.co_argcount}\n"
        return bytes(header.encode() + build.cubin(ptx, capability))
    finally:
        sys.settrace(tracer)


def compiled(name: str, arguments: tuple[Any, ...], capability: tuple[int, int]) -> tuple[bytes, str, int]:
    """A kernel's cubin, the name of its entry, and the number of words that it takes."""
    recipe = repr((name, arguments, capability, _ingredients(name.rpartition(".")[0])))
    label = "_".join(map(str, ("cuda", name.replace(".", "_"), *arguments)))
    path = disk.directory() / f"{label}_{hashlib.sha256(recipe.encode()).hexdigest()[:24]}.kernel"
    content = disk.read(path)
    if content is None:
        with lock:
            content = uninterrupted(on_large_stack, _build, name, arguments, capability)
        disk.write(path, content)
    first_line, _, cubin = content.partition(b"\n")
    entry, count = first_line.decode().split()
    return cubin, entry, int(count)


@cache
def _imported(path: Path) -> list[Path]:
    """The files of the kernels' package that a file imports, whether as modules or for names in them."""
    names: list[str] = []
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [each.name for each in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names += [f"{statement.module}", *(f"{statement.module}.{each.name}" for each in statement.names)]
    return [_file(name) for name in names if name.startswith("numtensor.kernels.") and _file(name).is_file()]


def _file(module: str) -> Path:
    return Path(__file__).parents[4].joinpath(*module.split(".")).with_suffix(".py")


@cache
def _ingredients(family: str) -> tuple[str, ...]:
    """All that the kernels of `native.<family>` are made from. The version of the bindings stands for that of CUDA."""
    sources = [_file(f"{NATIVE}.{family}"), _file(f"{NATIVE}.build")]
    for path in sources:  # the list grows on the way
        sources += [each for each in dict.fromkeys(_imported(path)) if each not in sources]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return digest, *map(importlib.metadata.version, ("numba", "numba-cuda", "cuda-bindings"))
