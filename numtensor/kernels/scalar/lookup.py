"""Scalar functions by name, for the builders of kernels. This imports Numba, so only builders may import it."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import Any

import numpy as np

import numtensor.kernels.scalar.deferred as deferred
import numtensor.kernels.scalar.elementary as elementary
import numtensor.kernels.scalar.instructions as instructions
import numtensor.kernels.scalar.pointwise as scalar
from numtensor.kernels.scalar.generated import SOURCES
from numtensor.kernels.scalar.jitable import by_kind, jitable

# What generated sources may use.
_NAMES = {name: value for name, value in vars(scalar).items() if not name.startswith("_")} | {
    "inf": math.inf,
    "nan": math.nan,
    "pick": instructions.pick,
    "widened": by_kind(floats=lambda x: x, integers=lambda x: np.int64(x)),
}


def _names_for(generated: str) -> dict[str, Any]:
    return _NAMES | {each: deferred.load(each) for each in deferred.called_by(generated)}


def _defined(name: str, source: str, names: dict[str, Any]) -> Any:
    scope = {"__name__": __name__, **names}
    exec(compile(source, f"<{name}>", "exec"), scope)
    function = scope["function"]
    function.__name__ = function.__qualname__ = name
    return jitable(function)


@cache
def scalar_function(name: str) -> Any:
    """The jitable function with this name: one that `generated` or `deferred` knows, or else that of `pointwise`."""
    if name in SOURCES:
        return _defined(name, SOURCES[name], _names_for(name))
    return deferred.load(name) if name in deferred.HOMES else getattr(scalar, name)


@cache
def usual_case(name: str) -> tuple[Any, Any] | None:
    """For a function that branches: a form that does not, and a test for the arguments on which the two differ."""
    if name not in SOURCES:
        return elementary.USUAL_CASES.get(scalar_function(name))
    source = SOURCES[name]
    names = _names_for(name)
    screened = {each: elementary.USUAL_CASES[value] for each, value in names.items() if value in elementary.USUAL_CASES}
    calls = re.findall(rf"= ({'|'.join(screened)})\((.*)\)$", source, re.MULTILINE)
    if not calls:
        return None
    names |= {each: usual for each, (usual, _) in screened.items()}
    names |= {f"is_rare_{each}": is_rare for each, (_, is_rare) in screened.items()}
    test = " | ".join(f"is_rare_{callee}({argument})" for callee, argument in calls)
    screen = f"{source.rpartition('return ')[0]}return {test}\n"
    return _defined(f"{name}_usual", source, names), _defined(f"{name}_is_rare", screen, names)
