"""From a Python function to a self-contained object file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba import njit, types

OPTIONS = {"error_model": "numpy", "boundscheck": False, "_nrt": False}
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


def inline(function: Callable[..., Any]) -> Any:
    """Decorate a helper of kernels."""
    return njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def object_code(function: Callable[..., Any], symbol: str, machine: Any) -> bytes:
    """Compile `function` and give it the C calling convention under the name `symbol`."""
    count = function.__code__.co_argcount
    signature = types.int64(*[types.int64] * count)
    compiled = njit(signature, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    inner = compiled.overloads[signature.args].fndesc.mangled_name
    module = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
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
