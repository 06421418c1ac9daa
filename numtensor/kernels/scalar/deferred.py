"""Scalar functions whose modules only the kernels that call them import. Nothing here imports Numba.

The special functions are long and have large tables. If `lookup` imported them, every first compilation would load
them, and every warm start would hash them. So their primitives say here where each one lives, and a kernel's key in the
disk cache covers just the modules that the kernel uses.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterable
from typing import Any

from numtensor.kernels.planning.fusion import FORMULAS
from numtensor.kernels.scalar.generated import SOURCES

HOMES: dict[str, str] = {}  # a function's name, and its module


def load(name: str) -> Any:
    return getattr(importlib.import_module(HOMES[name]), name)


def called_by(name: str) -> list[str]:
    """The deferred functions behind the name of a scalar function, a generated source or a fused formula."""
    if name in FORMULAS:
        return [each for function, _, _ in FORMULAS[name].statements for each in called_by(function)]
    callees = re.findall(r"(\w+)\(", SOURCES[name]) if name in SOURCES else [name]
    return [each for each in callees if each in HOMES]


def modules_for(arguments: Iterable[Any]) -> list[str]:
    """The modules that a kernel's builder loads for these arguments, beyond those that it imports."""
    return sorted({HOMES[each] for argument in arguments for each in called_by(str(argument))})
