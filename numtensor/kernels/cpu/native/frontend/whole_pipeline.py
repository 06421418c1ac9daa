"""Numba's own way from Python to LLVM IR. It takes several times as long, but knows more and explains its errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import compiler, entrypoints
from numba.core.registry import cpu_target

from numtensor.base import system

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
def _set_up_for(machine: Any) -> Iterator[None]:
    """Numba vectorises for a machine of its own. And its first compilation imports every package that extends it, as
    rocket-fft does with all of `scipy.fft`. The user's functions, which wait for the lock, still get both."""
    for name, address in system.c_functions().items():
        llvm.add_symbol(name, address)  # helpers pass through Numba's own JIT, which aborts on an unknown symbol
    codegen = cpu_target.target_context.codegen()
    before = codegen._tm, entrypoints._already_initialized
    codegen._tm, entrypoints._already_initialized = machine, True
    try:
        yield
    finally:
        codegen._tm, entrypoints._already_initialized = before


def optimised_by_numba(function: Callable[..., Any], count: int, symbol: str, machine: Any) -> Any:
    """A module that defines `symbol` as a C function of `count` words. The caller holds Numba's lock."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {**OPTIONS, "nopython": True})
    flags.no_compile = True
    with _set_up_for(machine):
        contexts = cpu_target.typing_context, cpu_target.target_context
        result = compiler.compile_extra(*contexts, function, (types.int64,) * count, types.int64, flags, {})
        result.library._finalize_final_module = lambda: None  # this step would hand the module to Numba's own JIT
        result.library.finalize()
    module, inner = result.library._final_module, result.fndesc.mangled_name
    parameters = ", ".join(f"i64 %a{i}" for i in range(count))
    entry = llvm.parse_assembly(_ENTRY.format(inner=inner, symbol=symbol, types=", i64" * count, parameters=parameters))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    return module
