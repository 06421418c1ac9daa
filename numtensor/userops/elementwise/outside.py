"""The values that an elementwise function reads from outside itself. Its kernel has them built in."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any


class OutsideValues:
    """What some expressions, such as `GAIN` or `config.limit`, gave in the scope of a function."""

    def __init__(self, function: FunctionType, expressions: Sequence[ast.expr]) -> None:
        self._read = _reader(function, expressions)
        self._values = self._read()

    def have_changed(self) -> bool:
        return not all(map(_is_same, self._read(), self._values))


def _is_same(a: Any, b: Any) -> bool:
    """`==` would take 1 for 1.0 and 0.0 for -0.0."""
    return a is b or (type(a) is type(b) and repr(a) == repr(b))


def _reader(function: FunctionType, expressions: Sequence[ast.expr]) -> FunctionType:
    """A function with the user's globals and closure, so that `compile` guards what it reads as it does their code."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    source = f"lambda {', '.join(cells)}: lambda: ({', '.join(map(ast.unparse, expressions))},)"
    outer = _inner_code(compile(source, function.__code__.co_filename, "eval"))
    code = _inner_code(outer).replace(co_firstlineno=function.__code__.co_firstlineno)
    return FunctionType(
        code, function.__globals__, function.__name__, None, tuple(map(cells.__getitem__, code.co_freevars))
    )


def _inner_code(code: CodeType) -> CodeType:
    return next(each for each in code.co_consts if isinstance(each, CodeType))
