"""Numba's two contexts, with only the registries that kernels need. All of them take long to load."""

from __future__ import annotations

from copy import copy
from functools import cache
from typing import Any

from numba.core import callconv, cpu, typing
from numba.core.typing import cmathdecl, mathdecl, npydecl
from numba.cpython import cmathimpl, iterators, mathimpl, numbers, rangeobj, tupleobj  # noqa: F401


@cache
def _without_methods(registry: Any) -> Any:
    """Numba loads everything as soon as it installs an `overload_method`. The copy shares the list of functions."""
    smaller = copy(registry)
    smaller.attributes = [each for each in registry.attributes if not hasattr(each, "_overload_func")]
    return smaller


class _TypingContext(typing.Context):
    def install_registry(self, registry: Any) -> None:
        super().install_registry(_without_methods(registry))

    def load_additional_registries(self) -> None:
        for module in (cmathdecl, mathdecl, npydecl):
            self.install_registry(module.registry)


class _NoExceptions:
    """Nothing catches an exception, so kernels must cause none. Where Numba would raise, the function returns zero."""

    def return_user_exc(self, builder: Any, *_: Any, **__: Any) -> None:
        builder.ret(builder.function.return_value.type(None))


class _TargetContext(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        for module in (cmathimpl, mathimpl):
            self.install_registry(module.registry)

    call_conv = _NoExceptions()

    def add_linking_libs(self, libraries: Any) -> None:
        if libraries:
            raise NotImplementedError("a kernel is one module, and links no library")

    def compile_internal(self, builder: Any, function: Any, signature: Any, args: Any, locals: Any = None) -> Any:
        """Numba calls this for the operators that it implements in Python."""
        return builder.module.call_python(builder, function, signature, args)


TYPING = _TypingContext()
TARGET = _TargetContext(TYPING, "cpu")
TARGET.error_model = callconv.NumpyErrorModel(None)
TARGET.refresh()
