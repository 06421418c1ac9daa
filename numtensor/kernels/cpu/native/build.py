"""From a Python function to a self-contained object file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba import njit, types
from numba.core import compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

OPTIONS = {"error_model": "numpy", "boundscheck": False, "_nrt": False}
OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_ENTRY = """
declare i32 @"{inner}"(ptr, ptr{types})
define i64 @"{symbol}"({parameters}) {{
  %result = alloca i64
  %error = alloca ptr
  call i32 @"{inner}"(ptr %result, ptr %error, {parameters})
  %value = load i64, ptr %result
  ret i64 %value
}}
"""


@contextmanager
def jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's own functions. Kernels cannot run as Python."""
    settings = vars(config)
    before, settings["DISABLE_JIT"] = settings["DISABLE_JIT"], False
    try:
        yield
    finally:
        settings["DISABLE_JIT"] = before


def inline(function: Callable[..., Any]) -> Any:
    """Decorate a helper of kernels."""
    return njit(forceinline=True, **OPTIONS)(function)


@contextmanager
def _optimising_for(machine: Any) -> Iterator[None]:
    """Numba vectorises for a machine of its own. The user's functions, which wait for the lock, keep that one."""
    with global_compiler_lock:
        codegen = cpu_target.target_context.codegen()
        before, codegen._tm = codegen._tm, machine
        try:
            yield
        finally:
            codegen._tm = before


def _optimised(function: Callable[..., Any], count: int, machine: Any) -> tuple[Any, str]:
    """The LLVM module of a function of `count` words, and its name there. Unlike `njit`, it makes no machine code."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {**OPTIONS, "nopython": True})
    flags.no_compile = True
    with _optimising_for(machine):
        contexts = cpu_target.typing_context, cpu_target.target_context
        result = compiler.compile_extra(*contexts, function, (types.int64,) * count, types.int64, flags, {})
        result.library._finalize_final_module = lambda: None  # this step would hand the module to Numba's own JIT
        result.library.finalize()
    return result.library._final_module, result.fndesc.mangled_name


def object_code(function: Callable[..., Any], symbol: str, machine: Any) -> bytes:
    """Compile `function` and give it the C calling convention under the name `symbol`."""
    count = function.__code__.co_argcount
    module, inner = _optimised(function, count, machine)
    parameters = ", ".join(f"i64 %a{i}" for i in range(count))
    entry = llvm.parse_assembly(_ENTRY.format(inner=inner, symbol=symbol, types=", i64" * count, parameters=parameters))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    for value in module.functions:
        if value.is_declaration and value.name.startswith(("numba_", "NRT_")):
            raise RuntimeError(f"kernel {symbol} calls {value.name}, which a process without Numba cannot link")
    return bytes(machine.emit_object(module))
