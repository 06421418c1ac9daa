"""Machine code by name: from memory, else from the disk cache, else from Numba.

The cache holds object files, one to a file, named by a hash of all that went into them. Loading one
needs LLVM's linker but not Numba, which is most of what makes a warm start quick.
"""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from numtensor.base import system
from numtensor.base.interrupts import AtomicBlock, set_attribute, temporarily, uninterrupted
from numtensor.kernels import disk_cache, sources
from numtensor.kernels.cpu.runtime.cpython import immortal
from numtensor.kernels.host import host_cpu
from numtensor.kernels.scalar import deferred
from numtensor.kernels.stacks import on_large_stack

NATIVE = "numtensor.kernels.cpu.native"
# Nearly every program needs these. At level 3, LLVM copies their loops for each test inside, which gains them nothing.
_AT_LEVEL_2 = {
    "copy.copier",
    "copy.copy_pieces",
    "matmul.driver",
    "matmul.total",
    "pointwise.driver",
    "sorting.argsort",
}
_addresses: dict[tuple[Any, ...], int] = {}
lock = threading.RLock()
system.hold_across_fork(lock)  # a fork in the middle of a compilation would leave LLVM's locks held in the child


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
    source_digest = sources.digest(module, f"{NATIVE}.build", *deferred.modules_for(arguments))
    level = [2] if name in _AT_LEVEL_2 else []
    path = disk_cache.path_for(name, arguments, _toolchain(), source_digest, *level)
    symbol = path.stem
    bind_c_functions()
    code = disk_cache.read(path)
    if code is None:
        code = _build(module, builder, arguments, symbol)
        disk_cache.write(path, code)
    return _link(code, symbol)


def _build(module: str, builder: str, arguments: tuple[str | int, ...], symbol: str) -> bytes:
    tracer = sys.gettrace()
    was_collecting = gc.isenabled()
    gc.disable()  # Numba makes so many objects that collecting takes a tenth of its time
    sys.settrace(None)  # `compile` and debuggers watch every call, and Numba makes millions
    try:
        from numtensor.kernels import notice

        notice.before_compiling()
        from numba.core.compiler_lock import global_compiler_lock

        with global_compiler_lock:  # a thread that compiles the user's own function imports the same parts of Numba
            build = importlib.import_module(f"{NATIVE}.build")
            with build.jit_enabled(), _optimisation_level(f"{module}.{builder}"):
                function = getattr(importlib.import_module(module), builder)(*arguments)
                return bytes(build.object_code(function, symbol, _compiling_machine()))
    finally:
        sys.settrace(tracer)
        if was_collecting:
            gc.enable()


def _optimisation_level(builder: str) -> AtomicBlock:
    """Lowers Numba's setting, which `build` follows. The user's functions wait for the lock, and keep theirs."""
    from numba.core import config

    is_lowered = builder.removeprefix(f"{NATIVE}.") in _AT_LEVEL_2 and config.OPT > 2
    return temporarily(set_attribute(config, "OPT", type(config.OPT)(2) if is_lowered else config.OPT))


@cache
def _toolchain() -> tuple[Any, ...]:
    import llvmlite

    numba = importlib.util.find_spec("numba")
    if numba is None or numba.origin is None:
        raise ImportError("numtensor needs Numba: pip install numba")
    version = Path(numba.origin).with_name("_version.py").read_text(encoding="utf-8")
    settings = [os.environ.get(f"NUMBA_{name}") for name in ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO")]
    return version, llvmlite.__version__, system.NAME, host_cpu(), settings


@cache
def bind_c_functions() -> None:
    import llvmlite.binding as llvm

    for name, function in system.c_functions().items():
        llvm.add_symbol(name, function)


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = host_cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True)


_compiling_machine = cache(target_machine)  # LLVM fills its tables on first use. The linker must own another.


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
