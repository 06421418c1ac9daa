"""Machine code by name: from memory, else from the disk cache, else from Numba.

The cache holds object files, one to a file, named by a hash of all that went into them. Loading one
needs LLVM's linker but not Numba, which is most of what makes a warm start quick.
"""

from __future__ import annotations

import gc
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from numtensor.base.interrupts import uninterrupted
from numtensor.kernels.cpu.runtime.cpython import immortal
from numtensor.kernels.disk_cache import directory, read, write
from numtensor.kernels.host import host_cpu
from numtensor.kernels.stacks import on_large_stack

NATIVE = "numtensor.kernels.cpu.native"
_ROOT = Path(__file__).parents[4]
_addresses: dict[tuple[Any, ...], int] = {}
lock = threading.RLock()
# A fork in the middle of a compilation would leave LLVM's locks held in the child.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def address(name: str, *arguments: str | int) -> int:
    """The address of the function that `native.<name>(*arguments)` builds, such as ("copy.mover", 4)."""
    key = (name, *arguments)
    if key not in _addresses:
        with lock:
            if key not in _addresses:
                _addresses[key] = uninterrupted(on_large_stack, _load, name, arguments)
    return _addresses[key]


def _load(name: str, arguments: tuple[str | int, ...]) -> int:
    module, _, builder = f"{NATIVE}.{name}".rpartition(".")
    recipe = repr((name, arguments, _toolchain(), _source_digest(module), _source_digest(f"{NATIVE}.build")))
    label = "_".join(map(str, (name.replace(".", "_"), *arguments)))
    symbol = f"{label}_{hashlib.sha256(recipe.encode()).hexdigest()[:24]}"
    path = directory() / f"{symbol}.kernel"
    code = read(path)
    if code is None:
        tracer, collects = sys.gettrace(), gc.isenabled()
        gc.disable()  # Numba makes so many objects that collecting takes a tenth of its time
        sys.settrace(None)  # `compile` and debuggers watch every call, and Numba makes millions
        try:
            build = importlib.import_module(f"{NATIVE}.build")
            with build.jit_enabled():
                function = getattr(importlib.import_module(module), builder)(*arguments)
                code = build.object_code(function, symbol, target_machine())
        finally:
            sys.settrace(tracer)
            if collects:
                gc.enable()
        write(path, code)
    return _link(code, symbol)


@cache
def _source_digest(module: str) -> str:
    """A hash of a module and of all that it imports from the package, so that a changed callee is noticed."""
    source = _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")
    imported = re.findall(r"^(?:from|import) (numtensor[\w.]+)", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_source_digest, imported)]).encode()).hexdigest()


@cache
def _toolchain() -> tuple[Any, ...]:
    import llvmlite

    numba = importlib.util.find_spec("numba")
    if numba is None or numba.origin is None:
        raise ImportError("numtensor needs Numba: pip install numba")
    version = Path(numba.origin).with_name("_version.py").read_text(encoding="utf-8")
    settings = [os.environ.get(f"NUMBA_{name}") for name in ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO")]
    return version, llvmlite.__version__, sys.platform, host_cpu(), settings


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = host_cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True)


@cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    # Idle workers and dying storages still run its code while Python shuts down.
    return immortal(llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine()))


def _link(code: bytes, symbol: str) -> int:
    import llvmlite.binding as llvm

    engine = _linker()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))
