"""From a Python function to PTX, and from that to a cubin. Neither step needs a GPU or its driver."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core.compiler_lock import global_compiler_lock

from numtensor.kernels.cuda.native.target import cuda, row_stack


def ptx(function: Callable[..., Any], capability: tuple[int, int]) -> str:
    # numba.cuda compiles device functions for its own current device, whatever `cc` says.
    dispatcher: Any = importlib.import_module("numba.cuda.dispatcher")
    signature = types.void(*[types.int64] * function.__code__.co_argcount)
    with global_compiler_lock, row_stack():
        original = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        try:
            code = str(cuda.compile_ptx(function, signature, cc=capability)[0])
        finally:
            dispatcher.get_current_device = original
    # A kernel sets this attribute so that a certain number of its blocks fit on a multiprocessor.
    if limit := getattr(function, "max_registers", None):
        return re.sub(r"\.entry[^)]*\)", rf"\g<0>\n.maxnreg {limit}", code)
    return code


def entry_name(code: str) -> str:
    (name,) = re.findall(r"\.entry\s+([\w$]+)", code)
    return str(name)


def cubin(code: str, capability: tuple[int, int]) -> bytes:
    """The driver could do this too, but refuses PTX from a compiler that is newer than itself."""
    linker = importlib.import_module("cuda.bindings.nvjitlink")
    handle = linker.create(1, ["-arch=sm_{}{}".format(*capability)])
    text = code.encode() + b"\0"
    try:
        linker.add_data(handle, linker.InputType.PTX, text, len(text), "kernel.ptx")
        linker.complete(handle)
        result = bytearray(linker.get_linked_cubin_size(handle))
        linker.get_linked_cubin(handle, result)
        return bytes(result)
    except linker.nvJitLinkError as error:
        log = bytearray(linker.get_error_log_size(handle))
        linker.get_error_log(handle, log)
        raise RuntimeError(f"{error}: {log.decode(errors='replace').strip(chr(0)).strip()}") from None
    finally:
        linker.destroy(handle)
