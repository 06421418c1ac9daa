"""From a Python function to a self-contained object file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba import njit
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

from numtensor.kernels.cpu.native.frontend.emission import module_of
from numtensor.kernels.cpu.native.frontend.whole_pipeline import OPTIONS, optimised_by_numba

_ENTRY = "kernel"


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


def _optimised(function: Callable[..., Any], count: int, machine: Any) -> tuple[Any, str]:
    """The LLVM module of a function of `count` words, and the name there of its entry for C."""
    with global_compiler_lock:
        try:
            module = llvm.parse_assembly(str(module_of(function, count, _ENTRY)))
            module.verify()
        except Exception:
            return optimised_by_numba(function, count, _ENTRY, machine), _ENTRY
    tuning = llvm.create_pipeline_tuning_options(int(config.OPT))
    tuning.loop_vectorization, tuning.slp_vectorization = config.LOOP_VECTORIZE, config.SLP_VECTORIZE
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module, _ENTRY


def object_code(function: Callable[..., Any], symbol: str, machine: Any) -> bytes:
    """Compile `function` and give it the C calling convention under the name `symbol`."""
    module, entry = _optimised(function, function.__code__.co_argcount, machine)
    module.get_function(entry).name = symbol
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
