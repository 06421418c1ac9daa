"""Decorators for scalar functions that any Numba target can compile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic, overload

_OPTIONS = {"error_model": "numpy", "forceinline": True}


def select(choose: Callable[..., Callable[..., Any]], plain: Callable[..., Any]) -> Any:
    """Make `plain` callable from kernels, where `choose(*Numba types)` picks the body."""
    overload(plain, jit_options=_OPTIONS, strict=False)(choose)
    return plain


def jitable(function: Callable[..., Any]) -> Any:
    return select(lambda *_: function, function)


def by_kind(floats: Callable[..., Any], integers: Callable[..., Any]) -> Any:
    """A function with one body for floats and another for integers, chosen by its first argument."""

    def choose(*args: Any) -> Callable[..., Any]:
        if isinstance(args[0], types.Float):
            return floats
        if isinstance(args[0], (types.Integer, types.Boolean)):
            return integers
        raise TypeError(f"there is no kernel for {args[0]}")

    return select(choose, lambda *args: (integers if hasattr(args[0], "__index__") else floats)(*args))


def primitive(signature: Callable[..., Any], emit: Callable[..., Any], plain: Callable[..., Any]) -> Any:
    """Make `plain` callable from kernels, as the LLVM value that `emit(builder, *values)` gives.

    The arguments are first converted to `signature(*Numba types)`.
    """

    @intrinsic
    def native(typing: Any, arguments: Any) -> Any:
        wanted = signature(*arguments)

        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            given = [builder.extract_value(args[0], i) for i in range(len(arguments))]
            return emit(builder, *(context.cast(builder, *each) for each in zip(given, arguments, wanted.args)))

        return wanted.return_type(arguments), generate

    return select(lambda *_: lambda *args: native(args), plain)
